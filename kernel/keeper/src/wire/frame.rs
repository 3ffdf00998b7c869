//! Frames on a byte stream: a mark, a length and that much JSON.

use std::fmt;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Starts every frame, so that stray bytes are noticed at once and never taken for a length.
const MARK: [u8; 4] = *b"\xC7ckf";
const HEADER_BYTES: usize = MARK.len() + size_of::<u32>();
/// Room for the largest cell, display or tool result, with its JSON escapes.
pub const FRAME_BYTES: usize = 40 * 1024 * 1024;
/// A buffer that one large frame grew is given back once it is empty.
const RESTING_BYTES: usize = 16 * 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FrameError {
    NotAFrame,
    TooLong,
    UnknownMessage,
}

impl fmt::Display for FrameError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::NotAFrame => "bytes that are no message",
            Self::TooLong => "a message that is too long",
            Self::UnknownMessage => "an unknown message",
        })
    }
}

impl std::error::Error for FrameError {}

pub fn encode(message: &impl Serialize) -> Result<Vec<u8>, FrameError> {
    let mut frame = Vec::with_capacity(128);
    frame.extend(MARK);
    frame.resize(HEADER_BYTES, 0);
    serde_json::to_writer(&mut frame, message).map_err(|_| FrameError::UnknownMessage)?;
    let length = frame.len() - HEADER_BYTES;
    if length > FRAME_BYTES {
        return Err(FrameError::TooLong);
    }
    frame[MARK.len()..HEADER_BYTES].copy_from_slice(&(length as u32).to_le_bytes());
    Ok(frame)
}

/// Takes a stream in any pieces. Drained after each piece, it holds less than one frame.
#[derive(Debug, Default)]
pub struct FrameReader {
    buffer: Vec<u8>,
    consumed: usize,
}

impl FrameReader {
    pub const fn new() -> Self {
        Self {
            buffer: Vec::new(),
            consumed: 0,
        }
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        self.buffer.drain(..self.consumed);
        self.consumed = 0;
        self.buffer.extend_from_slice(bytes);
    }

    /// The next whole message. After an error the stream is beyond repair.
    pub fn take<T: DeserializeOwned>(&mut self) -> Result<Option<T>, FrameError> {
        let unread = &self.buffer[self.consumed..];
        if unread.iter().zip(MARK).any(|(seen, due)| *seen != due) {
            return Err(FrameError::NotAFrame);
        }
        let Some(([_, _, _, _, length @ ..], rest)) = unread.split_first_chunk::<HEADER_BYTES>()
        else {
            return Ok(None);
        };
        let length = u32::from_le_bytes(*length) as usize;
        if length > FRAME_BYTES {
            return Err(FrameError::TooLong);
        }
        let Some(body) = rest.get(..length) else {
            return Ok(None);
        };
        let message = serde_json::from_slice(body).map_err(|_| FrameError::UnknownMessage)?;
        self.consumed += HEADER_BYTES + length;
        if self.consumed == self.buffer.len() {
            self.consumed = 0;
            self.buffer.clear();
            self.buffer.shrink_to(RESTING_BYTES);
        }
        Ok(Some(message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_survive_any_split_of_the_stream() {
        let mut random = fastrand::Rng::with_seed(1);
        let sent: Vec<String> = (0..200)
            .map(|_| "é\n".repeat(random.usize(..300)))
            .collect();
        let stream: Vec<u8> = sent.iter().flat_map(|text| encode(text).unwrap()).collect();
        let (mut reader, mut received) = (FrameReader::new(), Vec::<String>::new());
        let mut rest = &stream[..];
        while !rest.is_empty() {
            let size = random.usize(1..=rest.len().min(20));
            reader.feed(rest.split_off(..size).unwrap());
            received.extend(std::iter::from_fn(|| reader.take::<String>().unwrap()));
        }
        assert_eq!(received, sent);
    }

    #[test]
    fn one_stray_byte_is_noticed_at_once() {
        let mut reader = FrameReader::new();
        reader.feed(b"x");
        assert_eq!(reader.take::<String>(), Err(FrameError::NotAFrame));
    }

    #[test]
    fn a_length_over_the_limit_is_refused_before_its_body_comes() {
        let mut reader = FrameReader::new();
        reader.feed(&[MARK, (FRAME_BYTES as u32 + 1).to_le_bytes()].concat());
        assert_eq!(reader.take::<String>(), Err(FrameError::TooLong));
    }

    #[test]
    fn the_room_for_a_large_frame_is_given_back() {
        let mut reader = FrameReader::new();
        reader.feed(&encode(&"x".repeat(1 << 20)).unwrap());
        assert_eq!(reader.take::<String>().unwrap().unwrap().len(), 1 << 20);
        assert!(reader.buffer.capacity() <= RESTING_BYTES);
    }
}
