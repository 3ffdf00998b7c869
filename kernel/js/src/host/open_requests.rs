//! The requests of `fetch`. Unlike a tool call, one may outlive the cell that made it.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::Instant;

use futures::stream::BoxStream;

use super::pending_calls::{Answer, Waiter};
use crate::engine::{Owner, Value};

/// The promises that wait for the network. Each holds a reference to its values.
#[derive(Default, Clone)]
pub(crate) struct RequestWaits {
    pub unsent: BTreeMap<i32, Unsent>,
    /// Who waits for the next part of which response, longest first.
    pub reads: VecDeque<(i32, Waiter)>,
}

/// It waits in the kernel's memory, within its limit, until it is sent.
#[derive(Clone, Copy)]
pub(crate) struct Unsent {
    /// JSON text.
    pub head: Value,
    pub body: Value,
    pub waiter: Waiter,
}

impl RequestWaits {
    pub fn is_empty(&self) -> bool {
        self.unsent.is_empty() && self.reads.is_empty()
    }

    pub fn owners(&self) -> impl Iterator<Item = Owner> {
        let unsent = self.unsent.values().map(|unsent| unsent.waiter.owner);
        unsent.chain(self.reads.iter().map(|(_, waiter)| waiter.owner))
    }
}

/// The requests' progress outside the kernel.
#[derive(Default)]
pub(crate) struct OpenRequests {
    pub by_id: HashMap<i32, OpenRequest>,
    pub last_id: i32,
}

/// Dropping it cancels it.
pub(crate) struct OpenRequest {
    /// The response's head as JSON, and then its body's chunks.
    pub parts: BoxStream<'static, Answer>,
    /// The cell that last asked for a part, and when.
    pub owner: Owner,
    pub asked: Instant,
}
