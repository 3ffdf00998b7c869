//! Every coverage-guided fuzzer. `CELLKEEP_FUZZ_TARGET` names the one to run.
//!
//! The product's parsers are private, so their files are compiled again here. Each module that
//! does so also has stand-ins for the little that they import from their neighbours.

#![no_main]
#![allow(dead_code, clippy::duplicate_mod)]

extern crate self as cellkeep;
extern crate self as rmcp;
extern crate url as reqwest;

mod bash;
mod command;
mod frames;
mod gateway;
mod javascript;
mod json;
mod jupyter;
mod manager;
mod stage;

use std::sync::LazyLock;

use self::command::{Settings, model};
use self::javascript::product::rewrite;
use self::jupyter::product::implementation;
use self::jupyter::{client, link};
use self::stage::{Error, Result, clip};

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| {
    let name = std::env::var("CELLKEEP_FUZZ_TARGET").unwrap_or_default();
    match name.as_str() {
        "bash_reports" => bash::reports,
        "dates" => javascript::dates,
        "durations" => command::durations,
        "frames" => frames::frames,
        "hosts" => gateway::hosts,
        "index_pages" => gateway::index_pages,
        "json" => json::json,
        "jupyter_outputs" => jupyter::outputs,
        "kernelspec_variables" => jupyter::kernelspec_variables,
        "mcp_lines" => command::mcp_lines,
        "package_paths" => gateway::package_paths,
        "save_file" => manager::save_file,
        "screen" => manager::screen,
        "secrets" => gateway::secrets,
        "staged_links" => stage::links,
        "typescript" => javascript::typescript,
        "uv_settings" => gateway::uv_settings,
        _ => panic!("there is no target {name:?}"),
    }
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));

/// A stream whole, and cut in two ways.
fn cuts(stream: &[u8]) -> [std::slice::Chunks<'_, u8>; 3] {
    [usize::MAX, 1, 2 + stream.len() % 13].map(|size| stream.chunks(size))
}
