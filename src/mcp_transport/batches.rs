//! The replies to a JSON-RPC batch, which go out together as one array.

use std::collections::HashSet;

use rmcp::model::RequestId;

#[derive(Default)]
pub struct Batches(Vec<Batch>);

struct Batch {
    unanswered: HashSet<RequestId>,
    replies: Vec<String>,
}

impl Batches {
    /// Returns the line to write, if the batch has nothing to wait for.
    pub fn open(&mut self, requests: Vec<RequestId>, replies: Vec<String>) -> Option<String> {
        self.0.push(Batch {
            unanswered: requests.into_iter().collect(),
            replies,
        });
        self.close_if_answered(self.0.len() - 1)
    }

    /// Returns the line to write now: the reply itself if it is in no batch, or the whole batch.
    pub fn settle(&mut self, id: &RequestId, reply: Option<String>) -> Option<String> {
        let mut open = self.0.iter_mut();
        let Some(place) = open.position(|batch| batch.unanswered.remove(id)) else {
            return reply;
        };
        self.0[place].replies.extend(reply);
        self.close_if_answered(place)
    }

    fn close_if_answered(&mut self, place: usize) -> Option<String> {
        if !self.0[place].unanswered.is_empty() {
            return None;
        }
        let replies = self.0.remove(place).replies;
        // JSON-RPC forbids an empty array as a reply.
        (!replies.is_empty()).then(|| format!("[{}]", replies.join(",")))
    }
}
