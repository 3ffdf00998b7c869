//! What a call of `eval` does.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use cellkeep::{Cell, CellHandle, CellState, Language, Manager, PendingRun, Session, Settings};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use rmcp::RoleServer;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, InputRequiredResult, ProgressNotificationParam, Tool,
};
use rmcp::service::RequestContext;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::news::News;
use super::reply::{self, Reply};
use super::request::{Request, RunRequest};
use super::tasks::Tasks;
use super::{Upstreams, description};
use crate::upstream::Attendance;
use crate::upstream::questions::Questions;

/// How far past the limit a run may be held while a cell that timed out there is being stopped.
const SETTLING: Duration = Duration::from_secs(2);
const PROGRESS_PERIOD: Duration = Duration::from_secs(1);
/// Clients give up on a call after ten rounds of "input required".
const MOST_ROUNDS: usize = 8;
const MOST_PARKED: usize = 64;

type Context = RequestContext<RoleServer>;

/// What one client asks of its server.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Terms {
    pub session: String,
    /// The session's own settings, whenever it has to be opened.
    pub opening: Settings,
    /// The longest that a call is held.
    pub limit: Duration,
    pub is_auto: bool,
}

pub struct Eval {
    upstreams: Upstreams,
    pub tasks: Tasks,
    /// The longest that a call is held.
    limit: Duration,
    manager: Manager,
    session: Session,
    opening: Settings,
    questions: Arc<Questions>,
    _attendance: Attendance,
    news: Arc<News>,
    languages: OnceCell<Vec<Language>>,
    /// Calls that answered "input required" and will come again, by the question's number.
    parked: Mutex<VecDeque<(u64, Follow)>>,
}

/// A call that blocks on a cell.
struct Follow {
    cell: CellHandle,
    goal: Goal,
    patience: Duration,
    rounds: usize,
}

enum Goal {
    Run {
        pending: PendingRun,
        timeout: Option<Duration>,
    },
    Wait,
    Stop,
}

/// What a call comes to, short of the news.
enum Outcome {
    Reply(Reply),
    /// Carries no content, so the news has to wait.
    Other(CallToolResponse),
}

impl Eval {
    /// Once `leaving` is cancelled, a reply may go unread, so its notices stay for the next server.
    pub fn new(
        manager: &Manager,
        upstreams: Upstreams,
        terms: Terms,
        leaving: CancellationToken,
    ) -> Self {
        let session = manager.session(terms.session);
        let news = Arc::new(News::new(manager.clone(), session.clone(), leaving));
        let questions = Arc::new(Questions::default());
        Self {
            _attendance: upstreams.attend(session.name(), questions.clone(), terms.is_auto),
            upstreams,
            tasks: Tasks::new(manager.clone(), questions.clone(), news.clone()),
            limit: terms.limit,
            opening: terms.opening,
            manager: manager.clone(),
            session,
            questions,
            news,
            languages: OnceCell::new(),
            parked: Mutex::default(),
        }
    }

    /// Those that can start. If none can, these two: a run then says what is wrong.
    pub async fn languages(&self) -> &[Language] {
        let look = || async {
            let (manager, session) = (self.manager.clone(), self.session.clone());
            let found = tokio::task::spawn_blocking(move || {
                // The session's interpreter need not be the manager's.
                let python = session.check(Language::Python).map(|_| Language::Python);
                let others = manager.info().languages.into_iter();
                let others = others.filter(|language| *language != Language::Python);
                python.into_iter().chain(others).collect::<Vec<_>>()
            });
            found
                .await
                .ok()
                .filter(|found| !found.is_empty())
                .unwrap_or(vec![Language::Python, Language::JavaScript])
        };
        self.languages.get_or_init(look).await
    }

    /// The `eval` tool, described as this session has it.
    pub async fn tool(&self, given: &Settings) -> Tool {
        let (in_force, session) = (self.open(), self.session.clone());
        let python = tokio::task::spawn_blocking(move || session.check(Language::Python)).await;
        let facts = description::Facts {
            languages: self.languages().await,
            settings: in_force.as_ref().unwrap_or(given),
            python: python.ok().and_then(Result::ok),
            limit: self.limit,
            servers: &self.upstreams.names(),
        };
        description::tool(&facts)
    }

    /// The settings in force. A run alone would open a closed session with the manager's defaults.
    fn open(&self) -> cellkeep::Result<Settings> {
        let open = || self.session.open(self.opening.clone(), Vec::new());
        self.session.settings().map_or_else(open, Ok)
    }

    /// Unboxed, this would be compiled again for each way in which rmcp and tokio poll it.
    pub fn call(
        &self,
        call: CallToolRequestParams,
        context: Context,
    ) -> BoxFuture<'_, CallToolResponse> {
        Box::pin(async move { self.respond(call, &context).await })
    }

    async fn respond(&self, call: CallToolRequestParams, context: &Context) -> CallToolResponse {
        self.questions.note_client(context);
        let outcome = match call.request_state.as_deref() {
            Some(state) => self.resume(state, &call, context).await,
            None => self.begin(&call, context).await,
        };
        match outcome.unwrap_or_else(Outcome::Reply) {
            Outcome::Other(response) => response,
            // rmcp drops the answer to a cancelled request, and the news would go with it.
            Outcome::Reply(reply) if context.ct.is_cancelled() => {
                if let Some(cell) = reply.result_of.and_then(|id| self.manager.cell(&id).ok()) {
                    self.news.owe(cell).await;
                }
                unread()
            }
            Outcome::Reply(reply) => self.news.deliver(reply).await.into(),
        }
    }

    async fn begin(
        &self,
        call: &CallToolRequestParams,
        context: &Context,
    ) -> Result<Outcome, Reply> {
        let began = Instant::now();
        let request = Request::parse(call.arguments.as_ref().unwrap_or(&Default::default()));
        let (cell, goal, patience) = match request.map_err(Reply::refusal)? {
            Request::Run(run) => {
                let timeout = run.timeout;
                let pending = self.start(run).await?;
                let patience = (self.limit + SETTLING).saturating_sub(began.elapsed());
                (
                    pending.cell().clone(),
                    Goal::Run { pending, timeout },
                    patience,
                )
            }
            Request::Wait { cell, timeout } => (
                self.find(cell)?,
                Goal::Wait,
                timeout.unwrap_or(self.limit).min(self.limit),
            ),
            Request::Stop { cell } => {
                let cell = self.find(cell)?;
                drop(cell.stop(None));
                (cell, Goal::Stop, self.limit)
            }
            Request::Peek { cell } => {
                let handle = self.find(cell)?;
                let stack = tokio::time::timeout(self.limit, handle.stack()).await;
                let mut cell = handle.peek().await;
                cell.stack = stack.ok().flatten();
                return Ok(Outcome::Reply(self.show(cell).await));
            }
            Request::Output { cell, offset } => {
                let handle = self.find(Some(cell))?;
                let cell = handle.peek().await;
                return Ok(Outcome::Reply(Reply::page(&cell, &handle, offset)));
            }
            Request::Variables(language) => {
                let language = self.or_default(language).await;
                let variables = self.session.variables(language).await?;
                return Ok(Outcome::Reply(Reply::variables(language, &variables)));
            }
            Request::Undo(language) => {
                let language = language.or_else(|| self.last_language());
                let undone = self.session.undo(self.or_default(language).await).await?;
                return Ok(Outcome::Reply(Reply::saying(undone.describe())));
            }
            Request::List => {
                return Ok(Outcome::Reply(Reply::list(
                    &self.session.list(Some(reply::LISTED_CELLS + 1)),
                )));
            }
        };
        self.follow(
            Follow {
                cell,
                goal,
                patience,
                rounds: 0,
            },
            context,
        )
        .await
    }

    /// A model that says just "undo" means what it did last.
    fn last_language(&self) -> Option<Language> {
        let mut cells = self.session.list(Some(reply::LISTED_CELLS)).into_iter();
        let last = cells.find(|cell| cell.is_settled() && !cell.scratch);
        last.map(|cell| cell.language)
    }

    async fn or_default(&self, language: Option<Language>) -> Language {
        match language {
            Some(language) => language,
            None => self.languages().await[0],
        }
    }

    async fn start(&self, run: RunRequest) -> cellkeep::Result<PendingRun> {
        let language = self.or_default(run.language).await;
        let _ = tokio::time::timeout(self.limit / 2, self.upstreams.ready_for(&run.code)).await;
        self.open()?;
        self.session.start(run.into_run(language))
    }

    /// The client has come back with the user's answer. The code is not run again.
    async fn resume(
        &self,
        state: &str,
        call: &CallToolRequestParams,
        context: &Context,
    ) -> Result<Outcome, Reply> {
        let found = {
            let mut parked = self.parked.lock();
            let place = parked
                .iter()
                .position(|(number, _)| number.to_string() == state);
            place.and_then(|place| parked.remove(place))
        };
        let (number, mut follow) = found.ok_or_else(|| {
            Reply::refusal("This answer belongs to no open call. Use list to see the cells.".into())
        })?;
        let answer = call
            .input_responses
            .as_ref()
            .and_then(|answers| answers.get(state));
        if let Some(answer) = answer {
            self.questions.answer(number, answer.clone());
        }
        // If the cell detached while the user thought, the run's own answer is stale.
        if matches!(follow.goal, Goal::Run { .. })
            && follow.cell.peek().await.state != CellState::Running
        {
            (follow.goal, follow.patience) = (Goal::Wait, self.limit);
        }
        self.follow(follow, context).await
    }

    async fn follow(&self, mut follow: Follow, context: &Context) -> Result<Outcome, Reply> {
        let handle = follow.cell.clone();
        let is_run = matches!(follow.goal, Goal::Run { .. });
        let is_stop = matches!(follow.goal, Goal::Stop);
        let deadline = Instant::now() + follow.patience;
        let answer = async {
            match &mut follow.goal {
                Goal::Run { pending, .. } => pending.await,
                Goal::Wait | Goal::Stop => handle.wait().await,
            }
        };
        let answered = tokio::select! {
            biased;
            () = context.ct.cancelled() => {
                // A client's time-out looks the same, so the cell detaches and is not stopped.
                drop(follow);
                if is_run {
                    self.news.owe(handle).await;
                }
                return Ok(Outcome::Other(unread()));
            }
            cell = answer => Some(cell?),
            (number, question) = self.questions.next(handle.run_id()), if !is_stop => {
                if follow.rounds < MOST_ROUNDS {
                    self.park(number, follow);
                    let questions = [(number.to_string(), question)].into();
                    let required = InputRequiredResult::new(Some(questions), Some(number.to_string()));
                    return Ok(Outcome::Other(required.into()));
                }
                None
            }
            () = self.news.until_nudge(&handle), if !is_run && !is_stop => None,
            () = sleep_until(deadline) => None,
            () = report_progress(&handle, context) => None,
        };
        let cell = match answered {
            Some(cell) => cell,
            None if is_run => handle.detach().await,
            None => handle.peek().await,
        };
        if is_run && cell.queued && cell.state == CellState::Running {
            // Leaving takes it out of the queue.
            return Err(Reply::refusal(
                "The kernel stayed busy, so this code did not run. Run it again.".into(),
            ));
        }
        let takes_tasks = context
            .client_capabilities()
            .is_some_and(|client| client.supports_tasks());
        if let Goal::Run { timeout, .. } = follow.goal
            && cell.state == CellState::Detached
            && takes_tasks
        {
            return Ok(Outcome::Other(
                self.tasks.adopt(handle, &cell, timeout).into(),
            ));
        }
        if is_run && cell.state.is_terminal() && !cell.is_settled() {
            self.news.owe(handle).await;
        }
        let did_as_asked = is_stop && cell.state == CellState::Cancelled;
        let mut reply = self.show(cell).await;
        reply.is_error &= !did_as_asked;
        Ok(Outcome::Reply(reply))
    }

    fn park(&self, number: u64, follow: Follow) {
        let mut parked = self.parked.lock();
        parked.retain(|(earlier, _)| *earlier != number);
        if parked.len() == MOST_PARKED {
            parked.pop_front();
        }
        parked.push_back((
            number,
            Follow {
                rounds: follow.rounds + 1,
                ..follow
            },
        ));
    }

    async fn show(&self, cell: Cell) -> Reply {
        let awaits_user = self.questions.has_question(&cell.run_id);
        Reply::cell(&self.manager, cell, awaits_user).await
    }

    fn only_live_cell(&self) -> Result<String, Reply> {
        let mut live = self.session.list(Some(reply::LISTED_CELLS));
        live.retain(|cell| !cell.is_settled());
        let ids: Vec<_> = live.iter().map(|cell| cell.run_id.as_str()).collect();
        match ids[..] {
            [id] => Ok(id.into()),
            [] => Err("No cell is running. Use list to see the cells.".into()),
            _ => Err(format!(
                "Several cells are running: {}. Give one as cell_id.",
                ids.join(", ")
            )),
        }
        .map_err(Reply::refusal)
    }

    fn find(&self, id: Option<String>) -> Result<CellHandle, Reply> {
        let id = &id.map_or_else(|| self.only_live_cell(), Ok)?;
        // A run id would also find the cell of another of the daemon's sessions.
        let found = self.session.cell(id).ok();
        let own = found.filter(|cell| cell.session_name() == self.session.name());
        own.ok_or_else(|| {
            Reply::refusal(format!(
                "There is no cell {:?}. Use list to see the cells.",
                cellkeep_manager::clip(id, 100, 0)
            ))
        })
    }
}

/// The answer to a cancelled request, which is never sent.
fn unread() -> CallToolResponse {
    rmcp::model::CallToolResult::error(Vec::new()).into()
}

/// Never ends. With a progress token, it reports the cell's phase or latest line.
async fn report_progress(handle: &CellHandle, context: &Context) {
    let Some(token) = context.meta.get_progress_token() else {
        return std::future::pending().await;
    };
    loop {
        sleep(PROGRESS_PERIOD).await;
        let cell = handle.peek().await;
        let shown = cellkeep_manager::screen(&cell.output);
        let latest = shown.lines().rfind(|line| !line.trim().is_empty());
        let message = match cell.phase.as_deref().or(latest) {
            Some(doing) => {
                crate::console::terminal::safe_line(&cellkeep_manager::clip(doing, 200, 0))
            }
            None => cell.headline(),
        };
        let seconds = cell.duration_ms as f64 / 1000.0;
        let progress = ProgressNotificationParam::new(token.clone(), seconds).with_message(message);
        let _ = context.peer.notify_progress(progress).await;
    }
}
