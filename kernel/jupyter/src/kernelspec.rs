//! A `kernel.json`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::Deserialize;

pub(crate) const FILE: &str = "kernel.json";
const FILE_KIB: u64 = 64;

#[derive(Deserialize)]
#[serde(expecting = "an object with argv")]
pub(crate) struct Kernelspec {
    /// Not empty.
    pub argv: Vec<String>,
    pub display_name: Option<String>,
    pub language: Option<String>,
    interrupt_mode: Option<String>,
    pub env: Option<BTreeMap<String, String>>,
}

impl Kernelspec {
    pub fn read(file: &Path) -> Result<Self, String> {
        Self::parse(file).map_err(|why| format!("{} is no kernelspec: {why}", file.display()))
    }

    fn parse(file: &Path) -> Result<Self, Box<dyn std::error::Error>> {
        let mut bytes = Vec::new();
        let mut start = File::open(file)?.take((FILE_KIB << 10) + 1);
        if start.read_to_end(&mut bytes)? as u64 > FILE_KIB << 10 {
            return Err(format!("it is larger than {FILE_KIB} KiB").into());
        }
        let spec: Self = serde_json::from_str(&encoding_rs::UTF_8.decode(&bytes).0)?;
        if spec.argv.first().is_none_or(String::is_empty) {
            return Err("its argv names no program".into());
        }
        if !spec.interrupts_by("signal") && !spec.interrupts_by("message") {
            return Err("its interrupt_mode is neither signal nor message".into());
        }
        Ok(spec)
    }

    pub fn interrupts_by(&self, mode: &str) -> bool {
        let own = self.interrupt_mode.as_deref().unwrap_or("signal");
        own.eq_ignore_ascii_case(mode)
    }
}

/// Fills in `$NAME` and `${NAME}` as Jupyter does: an unknown name stays, and `$$` is `$`.
pub(crate) fn substitute(template: &str, variables: &[(String, String)]) -> String {
    let (mut text, mut rest) = (String::new(), template);
    while let Some((before, after)) = rest.split_once('$') {
        text += before;
        let braced = after.strip_prefix('{').and_then(|it| it.split_once('}'));
        let end = after.find(|it: char| !it.is_ascii_alphanumeric() && it != '_');
        let (name, tail) = braced.unwrap_or(after.split_at(end.unwrap_or(after.len())));
        match variables.iter().find(|(known, _)| known == name) {
            Some((_, value)) => (text += value, rest = tail),
            None => (text += "$", rest = after.strip_prefix('$').unwrap_or(after)),
        };
    }
    text + rest
}
