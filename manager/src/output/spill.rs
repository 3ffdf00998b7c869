//! Output on disk, within a cap for each cell and one for the manager.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

const LARGE_BYTES: u64 = 16 * 1024 * 1024;

/// The manager's spill folder.
pub(crate) struct Spills {
    folder: PathBuf,
    most_bytes: u64,
    files: Mutex<Files>,
}

#[derive(Default)]
struct Files {
    /// Path and size by ticket, so oldest first.
    by_age: BTreeMap<u64, (PathBuf, u64)>,
    last_ticket: u64,
    total_bytes: u64,
    outlive_cells: bool,
}

/// One cell's file, made at the first write and removed with the cell.
pub(super) struct Spill {
    spills: Arc<Spills>,
    run_id: String,
    most_bytes: u64,
    ticket: Option<u64>,
    writer: Option<BufWriter<File>>,
    written: u64,
    /// Why the file is not all of the output.
    stopped: Option<String>,
}

impl Spills {
    pub fn new(folder: PathBuf, most_bytes: u64) -> Arc<Self> {
        Arc::new(Self {
            folder,
            most_bytes,
            files: Mutex::default(),
        })
    }

    /// From now on files stay when their cells are dropped, for the next daemon to adopt.
    pub fn outlive_cells(&self) {
        self.files.lock().outlive_cells = true;
    }

    /// Removes the files that no stored cell has adopted.
    pub fn remove_strays(&self) {
        let files = self.files.lock();
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let path = entry.path();
            let ours = path
                .extension()
                .is_some_and(|extension| extension == "spill");
            if ours && !files.by_age.values().any(|(adopted, _)| *adopted == path) {
                let _ = fs::remove_file(path);
            }
        }
    }

    fn path_of(&self, run_id: &str) -> PathBuf {
        self.folder.join(format!("{run_id}.spill"))
    }

    fn enrol(&self, run_id: &str) -> u64 {
        let mut files = self.files.lock();
        files.last_ticket += 1;
        let ticket = files.last_ticket;
        files.by_age.insert(ticket, (self.path_of(run_id), 0));
        ticket
    }

    /// Makes room by dropping the oldest other files. False if this one was dropped itself.
    fn grow(&self, ticket: u64, bytes: u64) -> bool {
        let mut files = self.files.lock();
        let Some((_, size)) = files.by_age.get_mut(&ticket) else {
            return false;
        };
        *size += bytes;
        files.total_bytes += bytes;
        while files.total_bytes > self.most_bytes {
            let oldest = files.by_age.keys().copied().find(|other| *other != ticket);
            files.remove(oldest.unwrap_or(ticket));
        }
        files.by_age.contains_key(&ticket)
    }
}

impl Files {
    fn remove(&mut self, ticket: u64) {
        if let Some((path, size)) = self.by_age.remove(&ticket) {
            self.total_bytes -= size;
            // A file's blocks are freed by its last close, which for a large one takes long.
            let large = (size >= LARGE_BYTES).then(|| File::open(&path));
            let _ = fs::remove_file(path);
            if let Some(Ok(file)) = large {
                let _ = std::thread::Builder::new().spawn(move || drop(file));
            }
        }
    }
}

impl Spill {
    pub fn new(spills: &Arc<Spills>, run_id: &str, most_bytes: u64) -> Self {
        Self {
            spills: spills.clone(),
            run_id: run_id.to_owned(),
            most_bytes: most_bytes.min(spills.most_bytes),
            ticket: None,
            writer: None,
            written: 0,
            stopped: None,
        }
    }

    /// Takes over what an earlier daemon wrote of `total_bytes` of output.
    pub fn adopt(spills: &Arc<Spills>, run_id: &str, total_bytes: u64) -> Self {
        let mut spill = Self::new(spills, run_id, 0);
        if let Ok(file) = fs::metadata(spills.path_of(run_id)) {
            let ticket = spills.enrol(run_id);
            spills.grow(ticket, file.len());
            spill.ticket = Some(ticket);
            spill.written = file.len().min(total_bytes);
        }
        if spill.written < total_bytes {
            spill.stopped = Some("the spill does not hold them all".into());
        }
        spill
    }

    pub fn append(&mut self, text: &str) {
        if self.stopped.is_some() {
            return;
        }
        let room = usize::try_from(self.most_bytes - self.written).unwrap_or(usize::MAX);
        let fitting = &text[..text.floor_char_boundary(room)];
        if !fitting.is_empty() {
            let written = self.write(fitting);
            self.give_up_on(written);
        }
        if fitting.len() < text.len() && self.stopped.is_none() {
            self.stopped = Some(format!(
                "the spill is full after the first {} bytes",
                self.written
            ));
            self.close();
        }
    }

    pub fn flush(&mut self) {
        let flushed = self.writer.as_mut().map_or(Ok(()), Write::flush);
        self.give_up_on(flushed);
    }

    pub fn close(&mut self) {
        self.flush();
        self.writer = None;
    }

    /// The file's path, while there is one.
    pub fn path(&self) -> Option<PathBuf> {
        Some(
            self.spills
                .files
                .lock()
                .by_age
                .get(&self.ticket?)?
                .0
                .clone(),
        )
    }

    pub fn len(&self) -> u64 {
        self.path().map_or(0, |_| self.written)
    }

    pub fn shortfall(&self) -> Option<String> {
        if self.ticket.is_some() && self.path().is_none() {
            return Some("the spill was dropped to stay within spillTotalMb".into());
        }
        self.stopped.clone()
    }

    pub fn read(&self, offset: u64, most: usize) -> Option<Vec<u8>> {
        let available = self
            .written
            .checked_sub(offset)
            .filter(|bytes| *bytes > 0)?;
        let mut bytes = vec![0; available.min(most as u64) as usize];
        File::open(self.path()?)
            .ok()?
            .read_exact_at(&mut bytes, offset)
            .ok()?;
        Some(bytes)
    }

    fn write(&mut self, text: &str) -> io::Result<()> {
        let writer = match &mut self.writer {
            Some(writer) => writer,
            None => {
                let path = self.spills.path_of(&self.run_id);
                let file = File::options()
                    .write(true)
                    .create_new(true)
                    .mode(0o600)
                    .open(path)?;
                self.ticket = Some(self.spills.enrol(&self.run_id));
                self.writer
                    .insert(BufWriter::with_capacity(32 * 1024, file))
            }
        };
        if self
            .ticket
            .is_some_and(|ticket| self.spills.grow(ticket, text.len() as u64))
        {
            self.written += text.len() as u64;
            return writer.write_all(text.as_bytes());
        }
        self.stopped = self.shortfall();
        self.writer = None;
        Ok(())
    }

    /// A failed write costs the whole file, which also gives a full disk its room back.
    fn give_up_on(&mut self, result: io::Result<()>) {
        let Err(error) = result else { return };
        tracing::warn!("cannot spill the output of cell {}: {error}", self.run_id);
        self.stopped = Some(format!(
            "they are lost, as the spill could not be written to disk: {error}"
        ));
        self.writer = None;
        if let Some(ticket) = self.ticket.take() {
            self.spills.files.lock().remove(ticket);
        }
    }
}

impl Drop for Spill {
    fn drop(&mut self) {
        let Some(ticket) = self.ticket else { return };
        let mut files = self.spills.files.lock();
        if !files.outlive_cells {
            files.remove(ticket);
        }
    }
}
