//! The commands for operators and pollers. They speak the protocol to running managers.

mod attach;
mod cell_text;
mod cells;
mod close;
mod copies;
mod doctor;
mod eval;
mod exit_codes;
mod files;
mod health;
mod managers;
mod notice_command;
mod notices;
mod saves;
mod sessions;
mod staged;
mod streaming;
mod table;
mod top;
mod transcript;

use self::exit_codes::{CELL_EXITS, EXITS};
use crate::console::Failure;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run one cell in the daemon, which is started if need be
    ///
    /// Variables last from one call to the next. A new session takes the current folder, your
    /// interpreter and the settings given here; --timeout, --on-timeout and --hard-limit apply to
    /// this cell alone. A cell that outlasts its timeout goes on in the background. With
    /// `--timeout 0` it does so at once, its run id is printed, and the exit code is 0.
    #[command(after_help = CELL_EXITS)]
    Eval(eval::Args),
    /// List the live cells of the daemon and of your private managers
    ///
    /// CPU and MEMORY are those of the cell's kernel, and CPU counts from the kernel's start.
    /// MANAGER is `daemon`, or the process id of a `run`, `mcp` or `serve --stdio`.
    #[command(after_help = EXITS)]
    Ps(cells::Ps),
    /// Watch cells and their output live, and stop one with a key
    #[command(after_help = EXITS)]
    Top(managers::Scope),
    #[command(flatten)]
    Sessions(sessions::Command),
    /// Show a cell's state and its output so far
    #[command(after_help = EXITS)]
    Peek(cells::Peek),
    /// Wait for a cell to end, and print its result
    #[command(after_help = CELL_EXITS)]
    Wait(cells::Wait),
    /// Replay a cell's whole output, then follow it to its end
    ///
    /// With --json, it prints a line for each piece of output and one for the cell's end.
    #[command(after_help = CELL_EXITS)]
    Attach(cells::Target),
    /// Stop cells, and say what became of their variables
    #[command(after_help = EXITS)]
    Stop(cells::Stop),
    /// Feed a cell that was run with --stdin
    #[command(after_help = EXITS)]
    Send(cells::Send),
    /// Write, read, list and remove files as a session's cells could
    ///
    /// Like `eval`, it starts the daemon and opens the session if need be.
    #[command(subcommand)]
    File(files::Command),
    #[command(flatten)]
    Copies(copies::Command),
    #[command(flatten)]
    Staged(staged::Command),
    /// Write a session's variables to a file
    ///
    /// It waits for no cell. What cannot be saved is named on standard error.
    #[command(after_help = EXITS)]
    Save(saves::Save),
    /// Open a session of the daemon with the variables of a save
    ///
    /// The session is set up as by `eval`, and must have no variables yet. Loading runs code from
    /// the file, in the session's sandbox. What is missing is named on standard error.
    #[command(after_help = EXITS)]
    Load(saves::Load),
    /// Count the daemon's detached cells and unacknowledged notices
    #[command(after_help = EXITS)]
    Status(notices::StatusArgs),
    /// Print the daemon's unacknowledged notices
    ///
    /// Every cell that detached yields one notice, which stays until it is acknowledged. If the
    /// daemon is down, they are read from its store.
    #[command(after_help = EXITS)]
    Notices(notices::NoticesArgs),
    /// Acknowledge notices that you have dealt with
    #[command(after_help = EXITS)]
    Ack(notices::AckArgs),
    /// End one of the daemon's sessions, with its cells and variables
    ///
    /// A staged workspace is synced first. If any change is not applied, the exit code is 1.
    #[command(after_help = EXITS)]
    Close(close::Close),
    /// Stop the daemon's cells and end it; their notices are kept
    #[command(after_help = EXITS)]
    Shutdown(close::Shutdown),
    /// Check that the daemon is running and answers
    #[command(after_help = "Exit codes: 0 it answers, 1 it does not, 2 bad usage.")]
    Health(health::Args),
    /// Check the sandbox, the interpreter and the folders, and say what is in force
    #[command(after_help = "Exit codes: 0 no check failed, 1 one did, 2 bad usage.")]
    Doctor(doctor::Args),
}

impl Command {
    pub async fn run(self) -> Result<u8, Failure> {
        match self {
            Self::Eval(args) => eval::run(args).await,
            Self::Ps(args) => cells::ps(args).await,
            Self::Top(args) => top::run(args).await,
            Self::Sessions(command) => command.run().await,
            Self::Peek(args) => cells::peek(args).await,
            Self::Wait(args) => cells::wait(args).await,
            Self::Attach(args) => attach::run(args).await,
            Self::Stop(args) => cells::stop(args).await,
            Self::Send(args) => cells::send(args).await,
            Self::File(command) => command.run().await,
            Self::Copies(command) => command.run().await,
            Self::Save(args) => saves::save(args).await,
            Self::Load(args) => saves::load(args).await,
            Self::Staged(command) => command.run().await,
            Self::Status(args) => notices::status(args).await,
            Self::Notices(args) => notices::notices(args).await,
            Self::Ack(args) => notices::ack(args).await,
            Self::Close(args) => close::close(args).await,
            Self::Shutdown(args) => close::shutdown(args).await,
            Self::Health(args) => health::run(args).await,
            Self::Doctor(args) => doctor::run(args).await,
        }
    }
}
