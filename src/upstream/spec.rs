//! An `[mcp.NAME]` table. It is read by hand, since serde's errors quote values, which may be credentials.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cellkeep::Settings;
use toml::Value;

use crate::config::{Config, warn_of_unset};
use crate::console::Failure;

const KEYS: &str = "command, args, env, approval, tools, start_timeout, call_timeout";
/// Time for npx or uvx to fetch a server.
const START_TIMEOUT: Duration = Duration::from_secs(60);
const CALL_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Approval {
    Allow,
    Ask,
    Deny,
}

pub struct Spec {
    pub name: String,
    /// Absolute, or a bare name to look for on PATH.
    pub command: PathBuf,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub approval: Approval,
    /// The tools that have an approval of their own.
    pub tools: BTreeMap<String, Approval>,
    pub start_timeout: Duration,
    pub call_timeout: Duration,
}

pub fn read_all(config: &Config) -> Result<Vec<Spec>, Failure> {
    let file = config.file.clone().unwrap_or_default();
    let read = |(name, table): (&String, &Value)| {
        Spec::read(name, table, file.parent().unwrap_or(&file))
            .map_err(|fault| Failure::usage(format!("Bad [mcp.{name}] in {file:?}: {fault}.")))
    };
    config.mcp.iter().map(read).collect()
}

impl super::Upstreams {
    /// The names of the servers, if their tables would let a manager start. It starts none.
    pub fn check(config: &Config) -> Result<Vec<String>, Failure> {
        Ok(read_all(config)?.into_iter().map(|it| it.name).collect())
    }
}

impl Spec {
    pub fn approval_of(&self, tool: &str) -> Approval {
        self.tools.get(tool).copied().unwrap_or(self.approval)
    }

    pub fn denies_all(&self) -> bool {
        self.tools
            .values()
            .chain([&self.approval])
            .all(|approval| *approval == Approval::Deny)
    }

    fn read(name: &str, table: &Value, folder: &Path) -> Result<Self, String> {
        let is_plain =
            |character: char| character.is_ascii_alphanumeric() || "_-".contains(character);
        if !(1..=64).contains(&name.len()) || !name.chars().all(is_plain) {
            return Err("a server's name is up to 64 letters, digits, _ and -".into());
        }
        let table = table
            .as_table()
            .ok_or("it must be a table with a command")?;
        if let Some(key) = table
            .keys()
            .find(|key| !KEYS.split(", ").any(|known| known == *key))
        {
            return Err(format!("{key} is unknown. There are: {KEYS}"));
        }
        let command = table
            .get("command")
            .and_then(Value::as_str)
            .filter(|command| !command.is_empty());
        let command = command.ok_or("command must name a program")?;
        let seconds = |key: &str, usual| match table.get(key) {
            None => Ok(usual),
            Some(value) => (value
                .as_float()
                .or(value.as_integer().map(|whole| whole as f64)))
            .and_then(|seconds| Settings::seconds(key, seconds).ok())
            .filter(|time| !time.is_zero())
            .ok_or(format!("{key} must be seconds, more than 0")),
        };
        Ok(Self {
            name: name.to_owned(),
            command: match (command.strip_prefix("~/"), std::env::home_dir()) {
                (Some(rest), Some(home)) => home.join(rest),
                _ if command.contains('/') => folder.join(command),
                _ => command.into(),
            },
            args: table
                .get("args")
                .map_or(Some(Vec::new()), strings)
                .ok_or("args must be a list of strings")?,
            env: (table.get("env")).map_or(Ok(BTreeMap::new()), |env| variables(name, env))?,
            approval: table.get("approval").map_or(Ok(Approval::Ask), approval)?,
            tools: table.get("tools").map_or(Ok(BTreeMap::new()), tools)?,
            start_timeout: seconds("start_timeout", START_TIMEOUT)?,
            call_timeout: seconds("call_timeout", CALL_TIMEOUT)?,
        })
    }
}

fn strings(value: &Value) -> Option<Vec<String>> {
    value
        .as_array()?
        .iter()
        .map(|item| item.as_str().map(str::to_owned))
        .collect()
}

/// A table of values, or a list of names whose values come from cellkeep's own environment.
fn variables(server: &str, value: &Value) -> Result<BTreeMap<String, String>, String> {
    let shape = "env must be a table of strings, or a list of the names of variables to pass on";
    if let Some(table) = value.as_table() {
        let pair =
            |(name, value): (&String, &Value)| Some((name.clone(), value.as_str()?.to_owned()));
        return table
            .iter()
            .map(pair)
            .collect::<Option<_>>()
            .ok_or(shape.into());
    }
    let names = strings(value)
        .filter(|names| !names.iter().any(|name| name.contains('=')))
        .ok_or(shape)?;
    warn_of_unset(&format!("env in [mcp.{server}]"), &names);
    Ok(names
        .into_iter()
        .filter_map(|name| std::env::var(&name).ok().map(|value| (name, value)))
        .collect())
}

fn approval(value: &Value) -> Result<Approval, String> {
    match value.as_str() {
        Some("allow") => Ok(Approval::Allow),
        Some("ask") => Ok(Approval::Ask),
        Some("deny") => Ok(Approval::Deny),
        _ => Err(r#"approval must be "allow", "ask" or "deny". For one tool, write tools.TOOL.approval = "allow""#.into()),
    }
}

fn tools(value: &Value) -> Result<BTreeMap<String, Approval>, String> {
    let shape = r#"tools takes lines such as tools.TOOL.approval = "allow""#;
    let one = |(name, tool): (&String, &Value)| {
        let only = tool
            .as_table()
            .filter(|tool| tool.len() == 1)
            .and_then(|tool| tool.get("approval"));
        Ok((name.clone(), approval(only.ok_or(shape)?)?))
    };
    value.as_table().ok_or(shape)?.iter().map(one).collect()
}
