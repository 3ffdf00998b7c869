//! Calls to host tools that have no answer yet.

use std::collections::{BTreeMap, VecDeque};
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use cellkeep_kernel::BoxFuture;
use futures::FutureExt;
use futures::stream::FuturesUnordered;

use crate::engine::{Owner, Value};

/// What a promise has waited for, or the message of its error.
pub(crate) type Answer = Result<Reply, String>;

pub(crate) enum Reply {
    Text(String),
    Bytes(Bytes),
    End,
}

/// The function that takes an answer, to which this holds a reference, and the cell that waits.
#[derive(Clone, Copy)]
pub(crate) struct Waiter {
    pub settle: Value,
    pub owner: Owner,
}

/// Holds a reference to each of its values.
#[derive(Clone, Copy)]
pub(crate) struct ToolCall {
    pub name: Value,
    /// JSON text, which waits in the kernel's memory, within its limit, until the call starts.
    pub arguments: Value,
    pub waiter: Waiter,
}

impl ToolCall {
    pub fn values(self) -> [Value; 3] {
        [self.name, self.arguments, self.waiter.settle]
    }
}

/// The calls whose promises are pending.
pub(crate) type ToolCalls = BTreeMap<u64, ToolCall>;

/// The calls' progress outside the kernel.
#[derive(Default)]
pub(crate) struct OpenCalls {
    pub started: FuturesUnordered<Started>,
    pub waiting: VecDeque<u64>,
    pub count: u64,
}

pub(crate) struct Started {
    pub id: u64,
    pub answer: BoxFuture<'static, Answer>,
}

impl Future for Started {
    type Output = (u64, Answer);

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let id = self.id;
        self.answer.poll_unpin(context).map(|answer| (id, answer))
    }
}
