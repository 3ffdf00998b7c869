//! Jupyter notebooks, of format 4.

use cellkeep::Language;
use serde::Deserialize;
use serde_json::Value;

use super::{Block, Options, language_named, markdown, with_line_feeds};

#[derive(Deserialize)]
#[serde(expecting = "an object with cells")]
struct Notebook {
    cells: Option<Vec<NotebookCell>>,
    #[serde(default)]
    metadata: Value,
    #[serde(default)]
    nbformat: Value,
}

#[derive(Deserialize)]
#[serde(expecting = "a cell")]
struct NotebookCell {
    cell_type: String,
    source: Option<Source>,
    #[serde(default)]
    metadata: Value,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "a cell's source must be text or a list of lines"
)]
enum Source {
    Whole(String),
    Lines(Vec<String>),
}

/// Jupyter writes `NaN` and `Infinity`, which JSON lacks. Each becomes an empty object of the same
/// length, so that errors keep their columns and no option takes it for a number.
fn without_non_finite(text: &str) -> String {
    let mut json = text.to_owned();
    let (mut in_string, mut bytes) = (false, text.bytes().enumerate());
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' if in_string => drop(bytes.next()),
            b'N' | b'I' | b'-' if !in_string => {
                let mut words = ["NaN", "Infinity", "-Infinity"].into_iter();
                if let Some(length) = words
                    .find(|word| text[at..].starts_with(word))
                    .map(str::len)
                {
                    json.replace_range(at..at + length, &format!("{:length$}", "{}"));
                    bytes.nth(length - 2);
                }
            }
            _ => {}
        }
    }
    json
}

/// Python, JavaScript and bash run in cellkeep's own kernels, whichever one the notebook names.
fn language_of(name: &str, metadata: &Value) -> Result<Language, String> {
    let kernelspec = &metadata["kernelspec"];
    let kernel = kernelspec["name"].as_str().and_then(language_named);
    let named = [&kernelspec["language"], &metadata["language_info"]["name"]];
    let mut named = named.into_iter().filter_map(Value::as_str);
    let Some(named) = named.find(|name| !name.is_empty()) else {
        return Ok(kernel.unwrap_or(Language::Python));
    };
    let installed = kernel.filter(|it| matches!(it, Language::Added { .. }));
    match language_named(named) {
        Some(own @ (Language::Python | Language::JavaScript | Language::Bash)) => Ok(own),
        other => installed.or(other).ok_or_else(|| {
            format!("{name} is a notebook in {named:.40}, and no Jupyter kernel for that is installed. cellkeep doctor lists those that are.")
        }),
    }
}

pub fn parse(name: &str, text: &str) -> Result<Vec<Block>, String> {
    let Notebook {
        cells,
        metadata,
        nbformat,
    } = serde_json::from_str(&without_non_finite(text))
        .map_err(|error| format!("{name} is not a valid notebook: {error}."))?;
    let cells = cells.ok_or_else(|| match nbformat.as_u64() {
        Some(old @ ..4) => {
            format!("{name} has notebook format {old}. Save it again with Jupyter, as format 4.")
        }
        _ => format!("{name} is not a valid notebook: it has no list of cells."),
    })?;
    let language = language_of(name, &metadata)?;
    let (mut blocks, mut heading) = (Vec::new(), None);
    for (index, cell) in cells.into_iter().enumerate() {
        let place = format!("{name}#{}", index + 1);
        let source = match cell.source {
            Some(Source::Whole(text)) => with_line_feeds(&text),
            Some(Source::Lines(lines)) => with_line_feeds(&lines.concat()),
            None if cell.cell_type == "code" => {
                return Err(format!("{place}: the cell has no source."));
            }
            None => continue,
        };
        match cell.cell_type.as_str() {
            "markdown" => heading = markdown::last_heading(&source).or(heading),
            "code" => {
                let mut options = Options::of_metadata(&cell.metadata)
                    .map_err(|fault| format!("{place}: {fault}"))?;
                options.summary = options.summary.or_else(|| heading.clone());
                blocks.push(match source.split_once('\n') {
                    Some((magic, code)) if matches!(magic.trim(), "%%js" | "%%javascript") => {
                        Block {
                            first_line: 2,
                            ..Block::new(place, Language::JavaScript, code.into(), options)
                        }
                    }
                    _ => Block::new(place, language, source, options),
                });
            }
            "raw" => {}
            other => {
                return Err(format!(
                    "{place}: the cell_type is \"{other:.40}\", not code, markdown or raw."
                ));
            }
        }
    }
    Ok(blocks)
}
