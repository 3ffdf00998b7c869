//! Finds out whom a message was for, when it is too long or too broken to parse.

use rmcp::model::RequestId;

/// A batch of more is refused, since each member costs a reply.
pub const MOST_IN_BATCH: usize = 1024;
/// Enough for any key that matters, and for an id.
const TOKEN_BYTES: usize = 256;

/// What a message's top-level keys say of it.
#[derive(Default)]
pub struct Envelope {
    pub id: Option<RequestId>,
    /// Also if the id cannot be read.
    pub has_id: bool,
    pub has_method: bool,
    /// A line of a JSON log may have an `id` too, but has none of JSON-RPC's other keys.
    pub has_protocol_key: bool,
}

/// Takes a line in pieces, and keeps only the envelopes of its messages.
#[derive(Default)]
pub struct Scanner {
    pub envelopes: Vec<Envelope>,
    /// The line's first byte that is not white space.
    opening: Option<u8>,
    depth: usize,
    in_string: bool,
    is_escaped: bool,
    /// The text of the top-level key or value being read.
    token: Vec<u8>,
    is_at_id: bool,
}

impl Scanner {
    pub fn is_batch(&self) -> bool {
        self.opening == Some(b'[')
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            if self.opening.is_none() && byte.is_ascii_graphic() {
                self.opening = Some(byte);
            }
            match self.opening {
                Some(b'{') => self.step(byte, 1),
                Some(b'[') => self.step(byte, 2),
                _ => {}
            }
        }
    }

    /// `top` is the depth of a message's own keys.
    fn step(&mut self, byte: u8, top: usize) {
        let is_at_top = self.depth == top && self.envelopes.len() <= MOST_IN_BATCH;
        match byte {
            _ if self.is_escaped => self.is_escaped = false,
            b'"' => self.in_string = !self.in_string,
            _ if self.in_string => self.is_escaped = byte == b'\\',
            b'{' | b'[' => {
                self.depth += 1;
                if self.depth == top && self.envelopes.len() <= MOST_IN_BATCH {
                    self.envelopes.push(Envelope::default());
                }
                return;
            }
            b':' | b',' | b'}' | b']' => {
                if is_at_top {
                    self.end_token(byte);
                }
                if matches!(byte, b'}' | b']') {
                    self.depth = self.depth.saturating_sub(1);
                }
                return;
            }
            _ => {}
        }
        if is_at_top && self.token.len() < TOKEN_BYTES {
            self.token.push(byte);
        }
    }

    fn end_token(&mut self, delimiter: u8) {
        let token = std::mem::take(&mut self.token);
        let was_at_id = std::mem::take(&mut self.is_at_id);
        let Some(envelope) = self.envelopes.last_mut() else {
            return;
        };
        match (token.trim_ascii(), delimiter) {
            (br#""id""#, b':') => (self.is_at_id, envelope.has_id) = (true, true),
            (br#""method""#, b':') => envelope.has_method = true,
            (br#""jsonrpc""# | br#""result""#, b':') => envelope.has_protocol_key = true,
            (id, _) if was_at_id => envelope.id = serde_json::from_slice(id).ok(),
            _ => {}
        }
    }
}
