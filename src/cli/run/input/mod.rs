//! Reads files into cells. Every fault in them is found here, before anything runs.

mod markdown;
mod notebook;
mod options;
mod script;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use cellkeep::{Language, Run};
use cellkeep_manager::limits::{CODE_BYTES, ID_BYTES};
pub use options::Options;

/// Room for a notebook that was saved with its plots.
const FILE_BYTES: u64 = 256 << 20;
/// Code is padded so that tracebacks give the file's line numbers. Kernels keep the lines of every
/// cell, so the padding has a bound.
const PADDED_LINES: usize = 5000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Kind {
    #[value(alias = "markdown")]
    Md,
    #[value(alias = "python")]
    Py,
    #[value(alias = "javascript")]
    Js,
    #[value(alias = "typescript")]
    Ts,
    #[value(alias = "sh", alias = "shell")]
    Bash,
    #[value(alias = "notebook")]
    Ipynb,
}

/// One cell of a file.
#[derive(Debug, Clone)]
pub struct Block {
    /// Such as `tour.md:12`.
    pub place: String,
    pub language: Language,
    pub code: String,
    pub first_line: usize,
    pub options: Options,
    /// Whether it is the last cell of a script, where `sys.exit(0)` is no failure.
    pub ends_script: bool,
}

impl Block {
    fn new(place: String, language: Language, code: String, options: Options) -> Self {
        Self {
            place,
            language,
            code,
            first_line: 1,
            options,
            ends_script: false,
        }
    }

    /// The place without the file's folders.
    pub fn short_place(&self) -> &str {
        self.place.rsplit('/').next().unwrap_or_default()
    }

    pub fn id(&self) -> &str {
        &self.place[self
            .place
            .ceil_char_boundary(self.place.len().saturating_sub(ID_BYTES))..]
    }

    pub fn to_run(&self) -> Run {
        let is_padded = self.first_line <= PADDED_LINES
            && self.first_line + self.code.len() <= CODE_BYTES
            && !self.code.starts_with("#!");
        let padding = "\n".repeat(if is_padded { self.first_line - 1 } else { 0 });
        self.options
            .apply(Run::new(self.language, padding + &self.code).cell_id(self.id()))
    }
}

/// How to read the files.
#[derive(Clone, clap::Args)]
pub struct Reading {
    /// Read the input as this, whatever its name and content suggest
    #[arg(
        long = "as",
        short = 'l',
        alias = "language",
        value_name = "KIND",
        ignore_case = true
    )]
    kind: Option<Kind>,
    /// Run Markdown's blocks in these languages too, such as ts, bash or r
    #[arg(long, value_name = "LANGUAGE", value_delimiter = ',')]
    fences: Vec<String>,
    /// The same as --fences bash
    #[arg(long)]
    shell: bool,
}

impl Reading {
    /// Blocks in other languages are often only shown, so they run only if they are asked for.
    fn runs_fence(&self, language: Language) -> bool {
        matches!(language, Language::Python | Language::JavaScript)
            || (self.fences.iter()).any(|label| language_named(label) == Some(language))
            || self.shell && language == Language::Bash
    }
}

/// The cells of a file, or of standard input for `-`. It blocks.
pub fn load(path: &Path, reading: &Reading) -> Result<Vec<Block>, String> {
    for label in reading
        .fences
        .iter()
        .filter(|it| language_named(it).is_none())
    {
        (label.parse::<Language>()).map_err(|why| format!("--fences has an {why}."))?;
    }
    let is_stdin = path == "-";
    let name = if is_stdin {
        "stdin".into()
    } else {
        path.to_string_lossy()
    };
    let bytes = if is_stdin {
        read(io::stdin())
    } else {
        File::open(path).and_then(read)
    };
    let bytes = bytes.map_err(|error| format!("Cannot read {name}: {error}."))?;
    let text = decode(&name, &bytes)?;
    let kind = (reading.kind)
        .or_else(|| kind_by_name(path))
        .or_else(|| kind_by_content(&text));
    let kind = kind.or(path.extension().is_none().then_some(Kind::Py)).ok_or_else(|| {
        format!("{name} is not Markdown, Python, JavaScript, TypeScript, bash or a notebook by its name. If it is one, add --as md, py, js, ts, bash or ipynb.")
    })?;
    let mut blocks = match kind {
        Kind::Md => markdown::parse(&name, &text, |language| reading.runs_fence(language)),
        Kind::Py => script::parse(&name, &text, Language::Python),
        Kind::Js => script::parse(&name, &text, Language::JavaScript),
        Kind::Ts => script::parse(&name, &text, Language::TypeScript),
        // A here-document can hold any line, so no marker splits a shell script.
        Kind::Bash => Ok(vec![Block::new(
            format!("{name}:1"),
            Language::Bash,
            text,
            Options::default(),
        )]),
        Kind::Ipynb => notebook::parse(&name, &text),
    }?;
    blocks.retain(|block| !block.options.skip && !block.code.trim().is_empty());
    if let Some(Block { place, code, .. }) =
        blocks.iter().find(|block| block.code.len() > CODE_BYTES)
    {
        return Err(format!(
            "{place}: the cell has {} bytes, and a cell may have {} MiB. Put data in a file and read it.",
            code.len(),
            CODE_BYTES >> 20,
        ));
    }
    if blocks.is_empty() {
        let advice = if kind == Kind::Md {
            " A cell is a fenced block labelled py or js, or in a language that --fences names."
        } else {
            ""
        };
        return Err(format!("{name} has no cells to run.{advice}"));
    }
    Ok(blocks)
}

fn read(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if source.take(FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > FILE_BYTES {
        return Err(io::Error::other(format!(
            "it is larger than {} MiB",
            FILE_BYTES >> 20
        )));
    }
    Ok(bytes)
}

fn decode(name: &str, bytes: &[u8]) -> Result<String, String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let text = with_line_feeds(&text);
    match text
        .find(char::REPLACEMENT_CHARACTER)
        .filter(|_| is_malformed)
    {
        Some(at) => {
            let line = 1 + count_lines(&text[..at]);
            Err(format!(
                "{name}:{line}: this is not UTF-8 text. Save the file with the UTF-8 encoding."
            ))
        }
        None => Ok(text),
    }
}

fn with_line_feeds(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

fn count_lines(text: &str) -> usize {
    text.matches('\n').count()
}

fn kind_by_name(path: &Path) -> Option<Kind> {
    match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
        "md" | "markdown" | "mdx" | "qmd" | "rmd" => Some(Kind::Md),
        "py" | "pyw" | "ipy" => Some(Kind::Py),
        "js" | "mjs" | "cjs" => Some(Kind::Js),
        "ts" | "mts" | "cts" => Some(Kind::Ts),
        "sh" | "bash" => Some(Kind::Bash),
        "ipynb" => Some(Kind::Ipynb),
        _ => None,
    }
}

fn kind_by_content(text: &str) -> Option<Kind> {
    let interpreter = text
        .lines()
        .next()
        .and_then(|line| line.strip_prefix("#!"))
        .unwrap_or_default();
    if interpreter.contains("python") {
        return Some(Kind::Py);
    }
    if interpreter.contains("node") {
        return Some(Kind::Js);
    }
    let mut words = interpreter.split(['/', ' ']);
    if words.any(|word| matches!(word, "bash" | "sh")) {
        return Some(Kind::Bash);
    }
    if text.trim_start().starts_with('{') && text.contains("\"cell_type\"") {
        return Some(Kind::Ipynb);
    }
    // A fence inside a docstring does not make a script Markdown.
    script::lines(text, Language::Python).find_map(|(line, is_code)| match line {
        _ if !is_code => None,
        _ if script::marker(line, Language::Python).is_some() => Some(Kind::Py),
        _ if script::marker(line, Language::JavaScript).is_some() => Some(Kind::Js),
        _ => {
            let line = line.trim_start_matches([' ', '\t', '>']);
            (line.starts_with("```") || line.starts_with("~~~")).then_some(Kind::Md)
        }
    })
}

/// The language that a fence's label or a notebook's kernel names.
fn language_named(label: &str) -> Option<Language> {
    match label.to_ascii_lowercase().as_str() {
        "py" | "py3" | "python" | "python3" | "ipython" | "ipython3" => Some(Language::Python),
        "js" | "javascript" | "mjs" | "cjs" | "node" | "nodejs" => Some(Language::JavaScript),
        "mts" | "cts" => Some(Language::TypeScript),
        other => other.parse().ok(),
    }
}
