//! Reads the command line, and hands it to a front end.

use clap::{CommandFactory, Parser, Subcommand};
use futures::FutureExt;
use futures::future::LocalBoxFuture;

use crate::cli::{operator, run};
use crate::console::{Failure, print};
use crate::{config, mcp, rpc};

/// Sandboxed Python, JavaScript and bash kernels whose cells detach, stop and keep their variables
#[derive(Parser)]
#[command(name = "cellkeep", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Whether a failure is printed as JSON too.
    #[arg(skip)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Run a Markdown file, script or notebook
    Run(run::Args),
    /// Serve the eval tool to an MCP client on standard input and output
    Mcp(mcp::Args),
    /// Serve JSON-RPC: as the daemon, on its socket, or privately with --stdio
    Serve(rpc::Args),
    #[command(flatten)]
    Operator(operator::Command),
    /// Print a script that completes cellkeep's commands and flags in a shell
    #[command(after_help = "For bash, add this to ~/.bashrc: source <(cellkeep completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

pub fn parse() -> Cli {
    let words = config::join_switch_values(std::env::args_os());
    // The words are read by hand, since they may not parse. `run` has JSON events of its own.
    let mut flags = words.iter().take_while(|word| *word != "--");
    let json = flags.any(|word| word == "--json") && words.get(1).is_some_and(|it| it != "run");
    match Cli::try_parse_from(words) {
        Ok(cli) => Cli { json, ..cli },
        Err(error) => {
            if json && error.use_stderr() {
                let text = error.to_string();
                let cause = text.split("\n\n").next().unwrap_or_default();
                Failure::usage(cause.trim_start_matches("error: ")).print_json();
            }
            error.exit()
        }
    }
}

impl Cli {
    /// Returns the exit code.
    pub async fn run(self) -> u8 {
        self.command.run().await.unwrap_or_else(|failure| {
            if self.json {
                failure.print_json();
            }
            failure.report()
        })
    }
}

impl Command {
    /// Unboxed, every command would be compiled again for each way in which tokio polls it.
    fn run(self) -> LocalBoxFuture<'static, Result<u8, Failure>> {
        match self {
            Self::Run(args) => run::run(args).boxed_local(),
            Self::Mcp(args) => mcp::run(args).boxed_local(),
            Self::Serve(args) => rpc::run(args, mcp::serve_in_daemon).boxed_local(),
            Self::Operator(command) => command.run().boxed_local(),
            Self::Completions { shell } => completions(shell).boxed_local(),
        }
    }
}

async fn completions(shell: clap_complete::Shell) -> Result<u8, Failure> {
    // The generator panics when a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "cellkeep", &mut script);
    print(&String::from_utf8_lossy(&script)).await?;
    Ok(0)
}
