//! Feeds the manager's frame reader what a cell could write to its control descriptor.
//!
//!     fuzz/run frames -max_total_time=600

#![no_main]

use cellkeep_keeper::wire::{self, FrameError, FrameReader, FromKernel};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((piece, stream)) = input.split_first() else {
        return;
    };
    // Guessing lengths is slow, so the lines of the input are also tried as bodies of frames.
    let mut framed = Vec::new();
    for body in stream.split(|byte| *byte == b'\n') {
        framed.extend([b"\xC7ckf", &(body.len() as u32).to_le_bytes(), body].concat());
    }
    for stream in [stream, &framed] {
        let whole = read(stream, usize::MAX);
        assert_eq!(whole, read(stream, usize::from(*piece) + 1));
        for message in whole.0 {
            let again = read(&wire::encode(&message).unwrap(), usize::MAX);
            assert_eq!(again, (vec![message], None));
        }
    }
});

fn read(stream: &[u8], piece: usize) -> (Vec<FromKernel>, Option<FrameError>) {
    let (mut reader, mut messages) = (FrameReader::new(), Vec::new());
    for bytes in stream.chunks(piece) {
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
