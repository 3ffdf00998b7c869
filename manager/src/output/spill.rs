//! Output on disk, within a cap for each cell and one for the manager.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use super::write_behind::WriteBehind;

const LARGE_BYTES: u64 = 16 * 1024 * 1024;
/// Output of all cells that may wait in memory for the disk. One cell is held back long before.
const BACKLOG_BYTES: usize = 256 * 1024 * 1024;

/// The manager's spill folder.
pub(crate) struct Spills {
    folder: PathBuf,
    most_bytes: u64,
    files: Mutex<Files>,
    runtime: Handle,
    backlog: Arc<Semaphore>,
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
    writer: Option<WriteBehind>,
    written: u64,
    /// Why the file is not all of the output.
    stopped: Option<String>,
}

impl Spills {
    pub fn new(folder: PathBuf, most_bytes: u64, runtime: Handle) -> Arc<Self> {
        Arc::new(Self {
            folder,
            most_bytes,
            files: Mutex::default(),
            runtime,
            backlog: Arc::new(Semaphore::new(BACKLOG_BYTES)),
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
        if !fitting.is_empty()
            && let Err(error) = self.write(fitting)
        {
            self.give_up(&error.to_string());
        }
        self.notice_failure();
        if fitting.len() < text.len() && self.stopped.is_none() {
            self.stopped = Some(format!(
                "the spill is full after the first {} bytes",
                self.written
            ));
            self.close();
        }
    }

    pub fn flush(&mut self) {
        self.writer.iter().for_each(WriteBehind::flush);
        self.notice_failure();
    }

    /// Nothing more is written. The future, if there is a file, resolves once that is whole.
    pub fn close(&self) -> Option<impl Future<Output = ()> + use<>> {
        let writer = self.writer.as_ref()?;
        writer.close();
        Some(writer.written())
    }

    pub fn is_behind(&self) -> bool {
        self.writer.as_ref().is_some_and(WriteBehind::is_behind)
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
        let path = self.path().filter(|_| offset < self.written)?;
        let end = self.written.min(offset.saturating_add(most as u64));
        let (in_file, unwritten) = match &self.writer {
            Some(writer) => writer.unwritten(self.written, offset, end),
            None => (self.written, Vec::new()),
        };
        let mut bytes = vec![0; end.min(in_file).saturating_sub(offset) as usize];
        if !bytes.is_empty() {
            let file = File::open(path).ok()?;
            file.read_exact_at(&mut bytes, offset).ok()?;
        }
        bytes.extend(unwritten);
        Some(bytes)
    }

    fn write(&mut self, text: &str) -> io::Result<()> {
        let spills = &self.spills;
        let writer = match &self.writer {
            Some(writer) => writer,
            None => {
                let file = File::options()
                    .write(true)
                    .create_new(true)
                    .mode(0o600)
                    .open(spills.path_of(&self.run_id))?;
                self.ticket = Some(spills.enrol(&self.run_id));
                let (runtime, backlog) = (spills.runtime.clone(), spills.backlog.clone());
                self.writer.insert(WriteBehind::new(file, runtime, backlog))
            }
        };
        let bytes = text.len() as u64;
        if !self.ticket.is_some_and(|ticket| spills.grow(ticket, bytes)) {
            self.stopped = self.shortfall();
            self.writer = None;
        } else if writer.append(text.as_bytes()) {
            self.written += bytes;
        } else {
            writer.close();
            self.stopped = Some(format!(
                "the disk fell too far behind after the first {} bytes",
                self.written
            ));
        }
        Ok(())
    }

    fn notice_failure(&mut self) {
        if let Some(error) = self.writer.as_ref().and_then(WriteBehind::failure) {
            self.give_up(&error);
        }
    }

    /// A failed write costs the whole file, which also gives a full disk its room back.
    fn give_up(&mut self, error: &str) {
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
