//! Whether a session's cells may install packages, and asks the user if that is up to them.

use std::sync::{Arc, OnceLock, Weak};

use cellkeep_gateway::Relay;
use cellkeep_kernel::{BoxFuture, Installs, Language, Policy};
use tokio::sync::Mutex;

use super::SessionCore;
use crate::settings::{NetworkMax, Packages, Resolved};

const REMEDY: &str =
    "Ask the user to start cellkeep with `--packages allow`, or to turn on the `network` setting.";

enum Answer {
    NotAsked,
    /// For the rest of the session.
    Yes,
    /// For the rest of the cell with this run id, whose installer may have many requests waiting.
    No(String),
}

/// `session` is filled in once that exists.
pub(super) fn relay(
    policy: &Policy,
    settings: &Resolved,
    session: Arc<OnceLock<Weak<SessionCore>>>,
) -> Relay {
    let answer = Arc::new(Mutex::new(Answer::NotAsked));
    let approve = move |language, package: String| -> BoxFuture<'static, Result<(), String>> {
        let (session, answer) = (session.get().and_then(Weak::upgrade), answer.clone());
        Box::pin(async move {
            let session = session.ok_or("the session has closed")?;
            session.approve_install(language, &package, &answer).await
        })
    };
    Relay::new(policy.clone(), settings.python.clone(), Box::new(approve))
}

impl SessionCore {
    /// What a kernel that starts now gets.
    pub(super) fn installs(&self, is_confined: bool) -> Installs {
        let can_ask =
            || (self.services.install_approver()).is_some_and(|it| it.can_ask(&self.name));
        Installs::Refused(match self.settings.packages {
            Packages::Allow => return Installs::Layered,
            _ if !is_confined => return Installs::Unmanaged,
            Packages::Ask if can_ask() => return Installs::Layered,
            Packages::Ask => {
                format!("installing packages needs approval, and there is nobody to ask. {REMEDY}")
            }
            _ if self.settings.network_max == NetworkMax::None => {
                "the operator's `networkMax` forbids installing packages. Do without.".into()
            }
            _ => format!("installing packages is not allowed in this session. {REMEDY}"),
        })
    }

    async fn approve_install(
        &self,
        language: Language,
        package: &str,
        answer: &Mutex<Answer>,
    ) -> Result<(), String> {
        if self.settings.packages == Packages::Allow {
            return Ok(());
        }
        let mut answer = answer.lock().await;
        let running = self.cells.lock().in_line(language).next().cloned();
        let refusal = || format!("the user did not approve installing packages. {REMEDY}");
        let (record, approver) = match (&*answer, running, self.services.install_approver()) {
            (Answer::Yes, ..) => return Ok(()),
            (Answer::No(run_id), Some(record), _) if *run_id == record.run_id => {
                return Err(refusal());
            }
            (_, Some(record), Some(approver)) => (record, approver),
            _ => return Err("the user can approve an install only while its cell runs".into()),
        };
        let asking = approver.ask(&self.name, record.run_id.clone(), package.into());
        if record.wait_for_user(asking).await == Some(true) {
            *answer = Answer::Yes;
            return Ok(());
        }
        *answer = Answer::No(record.run_id.clone());
        Err(refusal())
    }
}
