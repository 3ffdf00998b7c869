//! `file`: moves files into and out of a session of the daemon.

use std::io::IsTerminal;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use cellkeep::{FileEntry, FileKind};
use rustix::fs::{fstat, stat};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::eval::{enter, folder_session};
use super::exit_codes::EXITS;
use crate::config::SettingsArgs;
use crate::console::terminal::{safe, safe_line};
use crate::console::{Failure, Printer, print};
use crate::daemon::client::Client;

const PIECE_BYTES: u64 = 1024 * 1024;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write standard input to a file, making the folders above it
    #[command(after_help = EXITS)]
    Write {
        /// Add to what the file holds
        #[arg(long)]
        append: bool,
        #[command(flatten)]
        args: Args,
    },
    /// Copy a file to standard output
    ///
    /// A terminal gets it as harmless text. With --json, it prints a line for each MiB, in base64.
    #[command(after_help = EXITS)]
    Read(Args),
    /// List a folder
    #[command(after_help = EXITS)]
    List(Args),
    /// Remove a file, a link or an empty folder
    #[command(after_help = EXITS)]
    Remove(Args),
}

#[derive(clap::Args)]
pub struct Args {
    /// As the session's cells would give it: from the workspace, absolute, or local://NAME
    path: String,
    /// The session [default: the current folder's own]
    #[arg(short, long, value_name = "NAME")]
    session: Option<String>,
    #[command(flatten)]
    printer: Printer,
    #[command(flatten)]
    settings: SettingsArgs,
}

/// One path in one session.
struct Target {
    daemon: Client,
    session: String,
    path: String,
    printer: Printer,
}

impl Command {
    pub async fn run(self) -> Result<u8, Failure> {
        match self {
            Self::Write { append, args } => Target::reach(args).await?.write(append).await?,
            Self::Read(args) => Target::reach(args).await?.read().await?,
            Self::List(args) => Target::reach(args).await?.list().await?,
            Self::Remove(args) => Target::reach(args).await?.remove().await?,
        }
        Ok(0)
    }
}

impl Target {
    async fn reach(args: Args) -> Result<Self, Failure> {
        let session = args.session.map_or_else(folder_session, Ok)?;
        Ok(Self {
            daemon: enter(&args.settings.load()?, &session).await?.daemon,
            session,
            path: args.path,
            printer: args.printer,
        })
    }

    /// Never repeats a request, since an append is not harmless to repeat.
    async fn call<T: DeserializeOwned>(
        &mut self,
        method: &str,
        mut params: Value,
    ) -> Result<T, Failure> {
        params["session"] = json!(self.session);
        params["path"] = json!(self.path);
        let outcome = self.daemon.connection().await?.call(method, &params).await;
        // A file that is missing or out of reach is no bad usage.
        outcome.map_err(|error| Failure {
            exit_code: 1,
            ..error.into()
        })
    }

    /// The workspace is often the current folder, so `write a < a` is an easy slip.
    async fn is_standard_input(&mut self) -> Result<bool, Failure> {
        let open: Value = self.daemon.ask("session.list", json!({})).await?;
        let mut sessions = open["sessions"].as_array().into_iter().flatten();
        let own = sessions.find(|it| it["session"] == self.session);
        let workspace = own.and_then(|it| it["settings"]["workspace"].as_str());
        let target = workspace.and_then(|it| stat(Path::new(it).join(&self.path)).ok());
        let pair = target.zip(fstat(std::io::stdin()).ok());
        Ok(pair
            .is_some_and(|(one, other)| (one.st_dev, one.st_ino) == (other.st_dev, other.st_ino)))
    }

    async fn write(mut self, mut append: bool) -> Result<(), Failure> {
        if self.is_standard_input().await? {
            return Err(Failure::usage(
                "Standard input is that file itself, so the session has it already.",
            ));
        }
        loop {
            let (mut piece, mut input) = (Vec::new(), tokio::io::stdin().take(PIECE_BYTES));
            let length = input.read_to_end(&mut piece).await?;
            let params = json!({ "data": BASE64_STANDARD.encode(piece), "append": append });
            let done: Value = self.call("file.write", params).await?;
            if (length as u64) < PIECE_BYTES {
                return self.printer.show(&done, String::new).await;
            }
            append = true;
        }
    }

    async fn read(mut self) -> Result<(), Failure> {
        #[derive(Serialize, Deserialize)]
        struct Piece {
            data: String,
            size: u64,
        }
        let (mut offset, mut end) = (0, u64::MAX);
        // The first size holds, or a file that keeps growing would have no end.
        while offset < end {
            let params = json!({ "offset": offset, "limit": PIECE_BYTES.min(end - offset) });
            let piece: Piece = self.call("file.read", params).await?;
            if offset == 0 {
                end = piece.size;
            } else if piece.size < end {
                return Err(Failure::new("The file shrank while it was read."));
            }
            offset += PIECE_BYTES;
            if self.printer.json {
                self.printer.show(&piece, String::new).await?;
            } else {
                let bytes = BASE64_STANDARD.decode(piece.data);
                print_bytes(&bytes.map_err(std::io::Error::other)?).await?;
            }
        }
        Ok(())
    }

    async fn list(mut self) -> Result<(), Failure> {
        #[derive(Serialize, Deserialize)]
        struct Listing {
            entries: Vec<FileEntry>,
        }
        let listing: Listing = self.call("file.list", json!({})).await?;
        let row = |entry: &FileEntry| {
            let size_or_kind = match entry.kind {
                FileKind::File => entry.size.to_string(),
                FileKind::Directory => "directory".into(),
                FileKind::Symlink => "symlink".into(),
                _ => "other".into(),
            };
            format!("{size_or_kind:>12}  {}\n", safe_line(&entry.name))
        };
        let text = || listing.entries.iter().map(row).collect();
        self.printer.show(&listing, text).await
    }

    async fn remove(mut self) -> Result<(), Failure> {
        let done: Value = self.call("file.remove", json!({})).await?;
        self.printer.show(&done, String::new).await
    }
}

async fn print_bytes(bytes: &[u8]) -> Result<(), Failure> {
    if std::io::stdout().is_terminal() {
        return print(&safe(&String::from_utf8_lossy(bytes))).await;
    }
    let mut output = tokio::io::stdout();
    output.write_all(bytes).await.map_err(Failure::of_output)?;
    output.flush().await.map_err(Failure::of_output)
}
