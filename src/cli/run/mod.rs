//! `cellkeep run`: the cells of files, in a private manager, with an exit code that CI can trust.
//!
//! `input` reads the files, `runner` runs their cells, and `report` writes to `stdout_writer`. This
//! module sees to it that every run ends, and ends once.

mod feed;
mod input;
mod live_cell;
mod outcome;
mod report;
mod runner;
mod signals;
mod stdout_writer;

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::ValueHint;
use tokio::time::{sleep, timeout};

use self::input::{Block, Reading};
use self::outcome::{Fault, Outcome, Reason};
use self::report::{ImageFolder, Json, Plain};
use self::runner::{OnFailure, Record, Runner};
use self::signals::Signals;
use self::stdout_writer::StdoutWriter;
use crate::config::SettingsArgs;
use crate::console::Failure;
use crate::console::terminal::safe;
use crate::upstream::Approver;

/// How long cells and kernels get to end.
const GRACE: Duration = Duration::from_secs(5);
/// How long the last lines get to be written after a signal, and after a second one.
const LAST_WORDS: Duration = Duration::from_secs(2);
const LAST_BREATH: Duration = Duration::from_millis(200);

const MORE_HELP: &str = "\
A cell is a fenced py or js block of a Markdown file, a `# %%` or `// %%` section of a script, a
whole script, or a code cell of a notebook. Options follow the fence's label or the marker:

  ```py timeout=0.5 on_timeout=detach hard_limit=2 expect=error

Exit codes:
  0    every cell completed, or failed as it said it would
  1    a cell failed or was cancelled, a staged change was not applied, or standard output
       closed or stalled
  2    bad usage, settings or input; nothing ran
  130  SIGINT
  143  SIGTERM";

#[derive(clap::Args)]
#[command(after_help = MORE_HELP)]
pub struct Args {
    /// Files to run in order, in the same kernels; - or none reads standard input
    #[arg(value_name = "FILE", value_hint = ValueHint::FilePath)]
    files: Vec<PathBuf>,
    /// Write a report for people, or one JSON event a line
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// Run the remaining cells after one fails
    #[arg(short, long)]
    keep_going: bool,
    /// Allow the calls to MCP servers that would need approval
    #[arg(long)]
    auto: bool,
    #[command(flatten)]
    reading: Reading,
    /// Save images here (default a new temporary folder)
    #[arg(long, value_name = "FOLDER", value_hint = ValueHint::DirPath)]
    images: Option<PathBuf>,
    #[command(flatten)]
    settings: SettingsArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    #[value(alias = "plain")]
    Text,
    Json,
}

pub async fn run(args: Args) -> Result<u8, Failure> {
    let mut signals = Signals::listen()?;
    let began = Instant::now();
    let writer = StdoutWriter::open()?;
    let mut record = open_record(&args, &writer);
    let mut runner = None;

    let mut signal_code = None;
    let fault = tokio::select! {
        biased;
        signal = signals.next() => {
            signal_code = Some(signal.exit_code);
            Some(signal)
        }
        why = writer.broken() => Some(Fault::of_output(why)),
        done = work(&args, &mut runner, &mut record) => done.err().map(Fault::from),
    };
    fault
        .into_iter()
        .for_each(|fault| record.outcome.fail(fault));

    // The result is now fixed, and signals can only hurry the end.
    if let Some(runner) = &mut runner {
        tokio::select! {
            () = runner.close(&mut record) => {}
            () = signals.second() => {}
            () = sleep(GRACE) => if record.outcome.cause().is_some() && !runner.is_syncing() {
                let message = format!("The cells had not stopped after {} s, so they were killed.", GRACE.as_secs());
                record.outcome.fail(Fault::new(Reason::Unknown, "grace", message));
            },
        }
        // A sync takes as long as it takes.
        tokio::select! {
            biased;
            () = runner.report_sync(&mut record) => {}
            () = signals.second() => {
                let message = "The sync was cut short. `cellkeep recoveries` lists what is left of it.";
                record.outcome.fail_last(Fault::new(Reason::Unknown, "sync", message.into()));
            }
        }
    }
    let Record {
        mut report,
        mut outcome,
        ..
    } = record;
    report.finish(&outcome, began.elapsed());
    tokio::select! {
        flushed = writer.flush() => if let Err(why) = flushed && outcome.cause().is_none() {
            outcome.fail(Fault::of_output(why));
        },
        () = sleep(LAST_WORDS), if signal_code.is_some() => {}
        () = async { signals.second().await; sleep(LAST_BREATH).await } => {}
    }
    log(&outcome).await;
    Ok(signal_code
        .or(outcome.cause().map(|fault| fault.exit_code))
        .unwrap_or(0))
}

fn open_record(args: &Args, writer: &StdoutWriter) -> Record {
    let mut outcome = Outcome::default();
    let image_folder = args
        .images
        .as_deref()
        .map_or_else(|| Ok(ImageFolder::default()), ImageFolder::in_folder);
    let image_folder = image_folder
        .map_err(|why| outcome.fail(Failure::usage(why).into()))
        .unwrap_or_default();
    Record {
        writer: writer.clone(),
        outcome,
        report: if args.json || args.format == Format::Json {
            Box::new(Json::begin(writer.clone(), image_folder))
        } else {
            Box::new(Plain::new(writer.clone(), image_folder))
        },
    }
}

/// Leaves the runner with the caller, who must close it even if this is cancelled.
async fn work(
    args: &Args,
    runner: &mut Option<Runner>,
    record: &mut Record,
) -> Result<(), Failure> {
    if record.outcome.cause().is_some() {
        return Ok(());
    }
    let mut config = args.settings.load()?;
    // The files may name them.
    config.builder().jupyter_kernels();
    let blocks = load(args).await?;
    if blocks.iter().any(|block| block.options.undoes) {
        config.settings.undo_depth.get_or_insert(1);
    }
    record.outcome.planned_cells = blocks.len();
    let approver = match args.auto {
        true => Approver::Auto,
        false if std::io::stdin().is_terminal() && std::io::stderr().is_terminal() => {
            Approver::Terminal
        }
        false => Approver::Nobody,
    };
    let runner = runner.insert(Runner::start(config, approver)?);
    // Lets in a signal that came meanwhile, before any cell starts.
    tokio::task::yield_now().await;
    runner
        .run(
            blocks,
            if args.keep_going {
                OnFailure::KeepGoing
            } else {
                OnFailure::Stop
            },
            record,
        )
        .await
}

async fn load(args: &Args) -> Result<Vec<Block>, Failure> {
    let files = match args.files.as_slice() {
        [] if std::io::stdin().is_terminal() => {
            return Err(Failure::usage(
                "Give a file to run, or - for standard input.",
            ));
        }
        [] => vec!["-".into()],
        files => files.to_vec(),
    };
    let reading = args.reading.clone();
    let loading = tokio::task::spawn_blocking(move || {
        files
            .iter()
            .map(|file| input::load(file, &reading))
            .collect::<Result<Vec<_>, _>>()
    });
    let loaded = loading
        .await
        .map_err(std::io::Error::from)?
        .map_err(Failure::usage)?;
    Ok(loaded.into_iter().flatten().collect())
}

/// Standard error may be the same stalled pipe as standard output.
async fn log(outcome: &Outcome) {
    let Some(cause) = outcome.cause() else { return };
    let mut text = format!("cellkeep: {}\n", cause.message);
    text.extend(
        outcome
            .later_faults()
            .iter()
            .map(|fault| format!("cellkeep: Later: {}\n", fault.message)),
    );
    let writing =
        tokio::task::spawn_blocking(move || std::io::stderr().write_all(safe(&text).as_bytes()));
    let _ = timeout(Duration::from_secs(1), writing).await;
}
