//! Whether a session's cells may install packages, and asks the user if that is up to them.

use std::sync::Arc;

use cellkeep_gateway::Approve;
use cellkeep_kernel::Installs;
use tokio::sync::Mutex;

use super::SessionCore;
use super::home::Resident;
use crate::cell::Record;
use crate::settings::{NetworkMax, Packages};

const REMEDY: &str =
    "Ask the user to start cellkeep with `--packages allow`, or to turn on the `network` setting.";

/// What the user has answered. It holds for the session's forks too.
pub(super) type Approval = Arc<Mutex<Answer>>;

#[derive(Default)]
pub(crate) enum Answer {
    #[default]
    NotAsked,
    /// For the rest of the session.
    Yes,
    /// For the rest of the cell with this run id, whose installer may have many requests waiting.
    No(String),
}

pub(super) fn approve(resident: Arc<Resident>, answer: Approval) -> Approve {
    Box::new(move |language, package| {
        let (resident, answer) = (resident.clone(), answer.clone());
        Box::pin(async move {
            let session = resident.session().ok_or("the session has closed")?;
            let running = || resident.running_cell(language);
            session.approve_install(running, &package, &answer).await
        })
    })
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
        running: impl FnOnce() -> Option<Arc<Record>>,
        package: &str,
        answer: &Mutex<Answer>,
    ) -> Result<(), String> {
        if self.settings.packages == Packages::Allow {
            return Ok(());
        }
        let mut answer = answer.lock().await;
        let refusal = || format!("the user did not approve installing packages. {REMEDY}");
        let (record, approver) = match (&*answer, running(), self.services.install_approver()) {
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
