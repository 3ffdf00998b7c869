//! What a cell could write to its control descriptor.

use std::slice::Chunks;

use cellkeep_keeper::wire::{self, FrameError, FrameReader, FromKernel};

/// A stream reads the same however it is cut, and each message survives being written again.
pub fn frames(input: &[u8]) {
    // Guessing lengths is slow, so the lines of the input are also tried as bodies of frames.
    let mut framed = Vec::new();
    for body in input.split(|byte| *byte == b'\n') {
        framed.extend([b"\xC7ckf", &(body.len() as u32).to_le_bytes(), body].concat());
    }
    for stream in [input, &framed] {
        let [whole, others @ ..] = crate::cuts(stream).map(read);
        assert!(others.iter().all(|other| *other == whole));
        for message in whole.0 {
            let again = read(wire::encode(&message).unwrap().chunks(usize::MAX));
            assert_eq!(again, (vec![message], None));
        }
    }
}

fn read(pieces: Chunks<u8>) -> (Vec<FromKernel>, Option<FrameError>) {
    let (mut reader, mut messages) = (FrameReader::new(), Vec::new());
    for bytes in pieces {
        reader.feed(bytes);
        while let Some(taken) = reader.take().transpose() {
            match taken {
                Ok(message) => messages.push(message),
                Err(error) => return (messages, Some(error)),
            }
        }
    }
    (messages, None)
}
