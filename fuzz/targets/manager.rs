//! What the manager reads of a save, and of a cell's output.

#[path = "../../manager/src/session/saving/format.rs"]
mod format;
#[path = "../../manager/src/screen.rs"]
mod screen;

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;

use rustix::fs::{MemfdFlags, memfd_create};

/// The input is a file, and then an index in a file with a good checksum. No part lies outside
/// its file, an index survives being written again, and a changed byte is noticed.
pub fn save_file(input: &[u8]) {
    let file_of = |bytes: &[u8]| {
        let mut file = File::from(memfd_create("save", MemfdFlags::empty()).unwrap());
        file.write_all(bytes).unwrap();
        file
    };
    let _ = format::read_index(&file_of(input));

    let start = format!("{}{:100}", format::FIRST_LINE, "parts");
    let mut bytes = [start.as_bytes(), input].concat();
    bytes.extend(
        format!(
            "\nend {:08x} {:08x}\n",
            input.len(),
            crc32fast::hash(&bytes)
        )
        .bytes(),
    );
    let Ok(index) = format::read_index(&file_of(&bytes)) else {
        return;
    };
    assert!(
        index
            .parts
            .iter()
            .all(|it| it.offset + it.length <= start.len() as u64)
    );

    let mut file = file_of(start.as_bytes());
    let ending = format::ending(&file, &index).unwrap();
    file.write_all(&ending).unwrap();
    let again = format::read_index(&file).unwrap();
    assert_eq!(serde_json::json!(again), serde_json::json!(index));
    file.write_all_at(b"\xFF", (input.len() % (start.len() + ending.len())) as u64)
        .unwrap();
    assert!(format::read_index(&file).is_err());
}

/// No code is left, little text cannot make much, and colour changes nothing.
pub fn screen(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let shown = screen::screen(&text);
    assert!(!shown.contains(['\r', '\x08', '\x1b']));
    assert!(shown.len() <= text.len() + 201 * text.split(['\n', '\x1b']).count());
    let plain = text.replace(['\r', '\x07', '\x08', '\x1b'], "");
    assert_eq!(screen::screen(&format!("\x1b[31m{plain}")), plain);
}
