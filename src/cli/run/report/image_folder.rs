//! Saves the displays that cannot be printed.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use cellkeep::Display;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use crate::cli::run::input::Block;

#[derive(Default)]
pub struct ImageFolder {
    /// Held open, since a cell may be able to put a link in the folder's place.
    folder: Option<(PathBuf, File)>,
    was_chosen: bool,
}

impl ImageFolder {
    /// Saves in `folder`. The default makes a temporary one for its first image, and leaves it.
    pub fn in_folder(folder: &Path) -> Result<Self, String> {
        let opened = std::fs::create_dir_all(folder).and_then(|()| File::open(folder));
        let opened = opened
            .map_err(|error| format!("Cannot save images in {}: {error}.", folder.display()))?;
        Ok(Self {
            folder: Some((folder.into(), opened)),
            was_chosen: true,
        })
    }

    pub fn was_chosen(&self) -> bool {
        self.was_chosen
    }

    /// `None` for a display that is best read as text.
    pub fn save(&mut self, block: &Block, display: &Display) -> Result<Option<PathBuf>, String> {
        let data = display.data.as_str().unwrap_or_default();
        let decoded = || {
            BASE64_STANDARD
                .decode(data.replace(['\n', '\r'], ""))
                .map_err(io::Error::other)
        };
        let (extension, bytes) = match display.mime_type.as_str() {
            "image/svg+xml" => ("svg", Ok(data.into())),
            "text/html" => ("html", Ok(data.into())),
            "image/png" => ("png", decoded()),
            "image/jpeg" => ("jpg", decoded()),
            "image/gif" => ("gif", decoded()),
            "image/webp" => ("webp", decoded()),
            "application/pdf" => ("pdf", decoded()),
            other if other.starts_with("image/") => ("bin", decoded()),
            _ => return Ok(None),
        };
        let name = block.short_place();
        let stem =
            format!("{name:.50}").replace(|character: char| !character.is_alphanumeric(), "-");
        let saved = bytes.and_then(|bytes| self.write(&stem, extension, &bytes));
        saved.map(Some).map_err(|error| {
            format!(
                "Cannot save the {} of {}: {error}.",
                display.mime_type, block.place
            )
        })
    }

    /// Never replaces a file, and never follows a link.
    fn write(&mut self, stem: &str, extension: &str, bytes: &[u8]) -> io::Result<PathBuf> {
        let (path, folder) = match &self.folder {
            Some(folder) => folder,
            None => {
                let mut builder = tempfile::Builder::new();
                let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
                let path = builder
                    .prefix("cellkeep-images-")
                    .permissions(private)
                    .tempdir()?
                    .keep();
                let opened = File::open(&path)?;
                self.folder.insert((path, opened))
            }
        };
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut number = 0;
        loop {
            number += 1;
            let name = format!("{stem}-{number}.{extension}");
            match rustix::fs::openat(folder, &name, flags, Mode::from(0o666)) {
                Err(Errno::EXIST) => {}
                file => return File::from(file?).write_all(bytes).map(|()| path.join(name)),
            }
        }
    }
}
