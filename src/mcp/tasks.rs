//! Detached cells as tasks, for clients that declare the tasks extension.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use cellkeep::{Cell, CellHandle, CellState, Manager};
use parking_lot::Mutex;
use rmcp::ErrorData;
use rmcp::model::{CallToolResult, CreateTaskResult, DetailedTask, InputResponses, TaskStatus};
use rmcp::task_manager::{TaskContext, TaskExit, TaskManager, TaskOptions};

use super::news::News;
use super::reply::Reply;
use crate::upstream::questions::Questions;

/// How long a task outlives its cell's hard limit. rmcp fails a task when its time is up.
const AFTERLIFE: Duration = Duration::from_secs(600);
const POLL_MS: u64 = 500;

#[derive(Clone)]
pub struct Tasks {
    manager: Manager,
    questions: Arc<Questions>,
    news: Arc<News>,
    tasks: TaskManager,
    /// By task id, the notices that count as told once the task's result is fetched.
    unfetched: Arc<Mutex<HashMap<String, Vec<u64>>>>,
}

impl Tasks {
    pub fn new(manager: Manager, questions: Arc<Questions>, news: Arc<News>) -> Self {
        Self {
            manager,
            questions,
            news,
            tasks: TaskManager::new(),
            unfetched: Arc::default(),
        }
    }

    /// `timeout` is the run's own, which may have raised its hard limit.
    pub fn adopt(
        &self,
        handle: CellHandle,
        cell: &Cell,
        timeout: Option<Duration>,
    ) -> CreateTaskResult {
        let settings = self.manager.session(&cell.session).settings().into_iter();
        let limits = settings.flat_map(|it| [it.hard_limit, it.timeout]);
        let hard_limit = limits
            .flatten()
            .map(Duration::from_secs_f64)
            .chain(timeout)
            .max();
        let options = TaskOptions::new()
            .with_ttl_ms(hard_limit.map(|limit| (limit + AFTERLIFE).as_millis() as u64))
            .with_poll_interval_ms(POLL_MS)
            .with_status_message(format!("Cell {} is running.", cell.run_id));
        self.unfetched
            .lock()
            .retain(|id, _| self.tasks.get_task(id).is_ok());
        let tasks = self.clone();
        CreateTaskResult::new(
            self.tasks
                .spawn(options, |task| Box::pin(tasks.follow(handle, task))),
        )
    }

    pub async fn get(&self, id: &str) -> Result<DetailedTask, ErrorData> {
        let task = self.tasks.get_task(id)?;
        if task.status() == TaskStatus::Completed {
            let seqs = self.unfetched.lock().remove(id);
            self.news.acknowledge(&seqs.unwrap_or_default()).await;
        }
        Ok(task)
    }

    pub fn update(&self, id: &str, answers: InputResponses) -> Result<(), ErrorData> {
        self.tasks.update_task(id, answers)
    }

    pub fn cancel(&self, id: &str) -> Result<(), ErrorData> {
        self.tasks.cancel_task(id)
    }

    async fn follow(
        self,
        handle: CellHandle,
        task: TaskContext,
    ) -> Result<CallToolResult, TaskExit> {
        let settled = tokio::select! {
            biased;
            cell = handle.wait() => cell,
            () = task.cancelled() => handle.stop(None).await,
            () = self.relay_questions(&handle, &task) => handle.wait().await,
        };
        let cell = settled.map_err(|error| ErrorData::internal_error(error.message, None))?;
        task.set_status_message(format!(
            "{} {}",
            cell.headline(),
            cell.verdict().unwrap_or_default()
        ));
        // A cancelled task has no result, so the cell's notice rides on the next reply.
        if task.is_cancel_requested() && cell.state == CellState::Cancelled {
            return Err(TaskExit::Cancelled);
        }
        let (result, seqs) = self
            .news
            .enclose(Reply::cell(&self.manager, cell, false).await)
            .await;
        self.unfetched
            .lock()
            .insert(task.task_id().to_owned(), seqs);
        Ok(result)
    }

    async fn relay_questions(&self, handle: &CellHandle, task: &TaskContext) {
        loop {
            let (number, question) = self.questions.next(handle.run_id()).await;
            tokio::select! {
                answer = task.request_input(number.to_string(), question) => {
                    self.questions.answer(number, answer.unwrap_or_default());
                }
                () = self.questions.closed(number) => {}
            }
        }
    }
}
