//! Settings from flags, the environment and the config file, in that order of precedence.

pub mod duration;
pub mod flag_names;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::path::{Path, PathBuf};

use cellkeep::{Builder, Settings};
use cellkeep_manager::{FIELDS, Field, FieldKind, variable_for};
use clap::builder::PossibleValuesParser;
use clap::{Arg, ArgAction, ArgMatches, Command, ValueHint};
use etcetera::BaseStrategy;
use etcetera::base_strategy::Xdg;
use serde_json::{Map, Value};

use crate::console::Failure;

/// It governs the command line alone, so it is not among the manager's settings.
const AUTO_START: &str = "auto_start";

/// Is given each fault in the settings, and returns it if it is to end the command.
type OnFault<'a> = &'a mut dyn FnMut(Failure) -> Result<(), Failure>;

/// `--config`, and a flag for every setting or, without `ALL`, only for `--state-dir`.
#[derive(Debug, Clone, Default)]
pub struct SettingsArgs<const ALL: bool = true> {
    config: Option<PathBuf>,
    flags: Vec<(&'static Field, Vec<String>)>,
}

/// What the user has set, at any level.
#[derive(Debug, Clone, Default)]
pub struct Config {
    pub settings: Settings,
    /// The config file, if there is one.
    pub file: Option<PathBuf>,
    /// The file's `[mcp.NAME]` tables, which may hold credentials.
    pub mcp: toml::Table,
    /// Whether `auto_start` is false, so that `eval` may not start a daemon.
    pub forbids_auto_start: bool,
    /// A digest of each of the file's entries, by which a change shows without the value.
    pub digests: BTreeMap<String, u64>,
}

impl Config {
    pub fn builder(&self) -> Builder {
        self.file.iter().fold(
            Builder::new().settings(self.settings.clone()),
            Builder::hide,
        )
    }
}

/// A client may start cellkeep with less than the user's environment, as Codex does.
pub fn warn_of_unset(setting: &str, names: &[String]) {
    // An entry with `=` may hold a credential, and is refused elsewhere without being quoted.
    let names = names.iter().filter(|name| !name.contains('='));
    for name in names.filter(|name| std::env::var_os(name).is_none()) {
        tracing::warn!("{setting} names {name:?}, which is not set in cellkeep's environment");
    }
}

impl<const ALL: bool> SettingsArgs<ALL> {
    /// A command without `ALL` starts nothing, and a typo must not keep it from stopping a cell.
    pub fn load(&self) -> Result<Config, Failure> {
        let on_fault: OnFault = &mut |fault| {
            if ALL {
                return Err(fault);
            }
            Failure::new(format!("warning: {} Going on without it.", fault.message)).report();
            Ok(())
        };
        let mut config = read_file(self.config.as_deref(), on_fault)?;
        for field in FIELDS.iter() {
            match from_environment(field) {
                Ok(given) => config.settings = given.or(config.settings),
                Err(fault) => on_fault(fault)?,
            }
        }
        match auto_start_from_environment() {
            Ok(Some(is_allowed)) => config.forbids_auto_start = !is_allowed,
            Ok(None) => {}
            Err(fault) => on_fault(fault)?,
        }
        for (field, words) in &self.flags {
            config.settings = one(
                field,
                &format!("--{}", field.flag()),
                from_words(field, words),
            )?
            .or(config.settings);
        }
        Ok(config)
    }

    /// Whether the command line itself gives this setting.
    pub fn has_flag(&self, name: &str) -> bool {
        self.flags.iter().any(|(field, _)| field.name == name)
    }

    fn fields() -> impl Iterator<Item = &'static Field> {
        FIELDS
            .iter()
            .filter(|field| ALL || field.name == "state_dir")
    }
}

/// The name and the value of a setting's variable, if it is set.
fn variable(setting: &str) -> Result<Option<(String, String)>, Failure> {
    let name = variable_for(setting);
    let text = std::env::var_os(&name).filter(|text| !text.is_empty());
    match text.map(OsString::into_string).transpose() {
        Ok(text) => Ok(text.map(|text| (name, text))),
        Err(_) => Err(Failure::usage(format!("{name} is not UTF-8."))),
    }
}

fn from_environment(field: &Field) -> Result<Settings, Failure> {
    let Some((name, text)) = variable(field.name)? else {
        return Ok(Settings::default());
    };
    let words = match field.kind {
        FieldKind::Paths => text
            .split(':')
            .filter(|path| !path.is_empty())
            .map(Into::into)
            .collect(),
        _ => vec![text],
    };
    one(field, &name, from_words(field, &words))
}

fn auto_start_from_environment() -> Result<Option<bool>, Failure> {
    let read = |(name, text): (String, String)| switch(&text).ok_or_else(|| not_a_switch(&name));
    variable(AUTO_START)?.map(read).transpose()
}

fn not_a_switch(origin: &str) -> Failure {
    Failure::usage(format!("Bad {origin}: give true or false."))
}

/// Reads the given config file, or else the user's own.
pub fn read_file(given: Option<&Path>, on_fault: OnFault) -> Result<Config, Failure> {
    let usual = || Some(Xdg::new().ok()?.config_dir().join("cellkeep/config.toml"));
    let Some(path) = given.map(Path::to_owned).or_else(usual) else {
        return Ok(Config::default());
    };
    let is_absent = |error: &io::Error| {
        // A home folder that this user cannot enter holds no file of theirs.
        error.kind() == io::ErrorKind::NotFound || path.symlink_metadata().is_err()
    };
    let bytes = match std::fs::read(&path) {
        Err(error) if given.is_none() && is_absent(&error) => return Ok(Config::default()),
        Err(error) => {
            let fault = Failure::usage(format!("Cannot read {path:?}: {error}."));
            return match given {
                Some(_) => Err(fault),
                None => on_fault(fault).map(|()| Config::default()),
            };
        }
        Ok(bytes) => bytes,
    };
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    // The parser's own report quotes the line, which may hold a credential.
    let table: toml::Table = text.parse().or_else(|error: toml::de::Error| {
        let before = error
            .span()
            .and_then(|span| text.get(..span.start))
            .unwrap_or_default();
        on_fault(Failure::usage(format!(
            "{path:?}, line {}: {}.",
            before.split('\n').count(),
            error.message().trim()
        )))
        .map(|()| sound_lines(&text))
    })?;
    let mut config = Config {
        file: Some(std::path::absolute(&path)?),
        ..Config::default()
    };
    for (name, value) in table {
        take_entry(&mut config, &path, &name, value).or_else(&mut *on_fault)?;
    }
    Ok(config)
}

/// The settings that can still be read in a file that does not parse. `state_dir` may be one.
fn sound_lines(text: &str) -> toml::Table {
    text.lines()
        .take_while(|line| !line.trim_start().starts_with('['))
        .filter_map(|line| line.parse::<toml::Table>().ok())
        .flatten()
        .collect()
}

fn take_entry(
    config: &mut Config,
    path: &Path,
    name: &str,
    value: toml::Value,
) -> Result<(), Failure> {
    let origin = format!("{name} in {path:?}");
    match (FIELDS.iter().find(|field| field.name == name), &value) {
        (None, toml::Value::Table(servers)) if name == "mcp" => {
            let entry = |(name, table)| (format!("mcp.{name}"), digest(table));
            config.digests.extend(servers.iter().map(entry));
            config.mcp = servers.clone();
            return Ok(());
        }
        (None, _) if name == AUTO_START => {
            config.forbids_auto_start = !value.as_bool().ok_or_else(|| not_a_switch(&origin))?;
        }
        (None, _) => {
            let names: Vec<_> = FIELDS.iter().map(|field| field.name).collect();
            return Err(Failure::usage(format!(
                "Unknown setting {origin}. There are: {}, {AUTO_START}.",
                names.join(", ")
            )));
        }
        (Some(field), _) => {
            let mut value = serde_json::to_value(&value).unwrap_or_default();
            match (field.kind, &value) {
                (FieldKind::Path | FieldKind::Program | FieldKind::Paths, _) => {
                    let folder = config.file.as_deref().and_then(Path::parent);
                    anchor(field, &mut value, folder.unwrap_or(path));
                }
                (FieldKind::Seconds, Value::String(time)) => {
                    value = from_words(field, std::slice::from_ref(time));
                }
                _ => {}
            }
            config.settings = one(field, &origin, value)?.or(std::mem::take(&mut config.settings));
        }
    }
    config.digests.insert(name.to_owned(), digest(&value));
    Ok(())
}

fn digest(value: &toml::Value) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.to_string().hash(&mut hasher);
    hasher.finish()
}

/// A path in the file may start with `~/`, and is otherwise relative to the file's folder.
fn anchor(field: &Field, value: &mut Value, folder: &Path) {
    match value {
        Value::Array(paths) => paths
            .iter_mut()
            .for_each(|path| anchor(field, path, folder)),
        Value::String(path) if path == Settings::PRIVATE_WORKSPACE => {}
        Value::String(name) if field.kind == FieldKind::Program && !name.contains('/') => {}
        Value::String(path) => {
            let anchored = match (Path::new(path).strip_prefix("~"), std::env::home_dir()) {
                (Ok(rest), Some(home)) => home.join(rest),
                _ => folder.join(&path),
            };
            *path = anchored.to_string_lossy().into_owned();
        }
        _ => {}
    }
}

/// Words that do not fit the setting stay text, and are refused with every other bad value.
fn from_words(field: &Field, words: &[String]) -> Value {
    let word = words.last().map_or("", String::as_str);
    let typed = match field.kind {
        FieldKind::Seconds => duration::parse(word)
            .and_then(serde_json::Number::from_f64)
            .map(Value::Number),
        FieldKind::Count => word.parse::<u64>().ok().map(Value::from),
        FieldKind::Switch => switch(word).map(Value::from),
        FieldKind::Paths => Some(words.into()),
        FieldKind::TextByName => words.iter().map(|word| word.split_once('=')).collect(),
        FieldKind::HostsByName => Some(hosts_by_name(words)),
        FieldKind::Names | FieldKind::Hosts => Some(
            words
                .iter()
                .flat_map(|names| names.split(','))
                .map(str::trim)
                .collect(),
        ),
        FieldKind::Choice(_) | FieldKind::Path | FieldKind::Program => None,
    };
    typed.unwrap_or_else(|| word.into())
}

/// Reads `A=one,two,B=three`. A name may come more than once.
fn hosts_by_name(words: &[String]) -> Value {
    let mut by_name = BTreeMap::<&str, Vec<&str>>::new();
    for word in words {
        let mut name = None;
        for item in word.split(',').map(str::trim) {
            let (owner, host) = match (item.split_once('='), name) {
                (Some((owner, host)), _) => (owner, Some(host)),
                (None, Some(owner)) => (owner, Some(item)),
                (None, None) => (item, None),
            };
            by_name.entry(*name.insert(owner)).or_default().extend(host);
        }
    }
    by_name.into_iter().collect()
}

fn switch(word: &str) -> Option<bool> {
    match word.to_ascii_lowercase().as_str() {
        "true" | "1" | "yes" | "on" => Some(true),
        "false" | "0" | "no" | "off" => Some(false),
        _ => None,
    }
}

fn one(field: &Field, origin: &str, value: Value) -> Result<Settings, Failure> {
    serde_json::from_value(Map::from_iter([(field.protocol_name.clone(), value)]).into())
        .map_err(|error| cellkeep::Error::bad_value(origin, &error).into())
}

/// Lets `--rollback false` mean `--rollback=false`, while `--network FILE` leaves the file alone.
pub fn join_switch_values(arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let switches: Vec<OsString> = FIELDS
        .iter()
        .filter(|field| field.kind == FieldKind::Switch)
        .map(|field| format!("--{}", field.flag()).into())
        .collect();
    let mut joined: Vec<OsString> = Vec::new();
    for argument in arguments {
        match joined.last_mut() {
            Some(last)
                if switches.contains(last) && (argument == "true" || argument == "false") =>
            {
                last.push("=");
                last.push(argument);
            }
            _ => joined.push(argument),
        }
    }
    joined
}

fn argument(field: &Field) -> Arg {
    let argument = Arg::new(field.name)
        .long(field.flag())
        .help(format!("{} (default {})", field.meaning, field.default).replace('`', ""))
        .action(ArgAction::Append);
    let singular = field.flag().trim_end_matches('s').to_owned();
    match field.kind {
        FieldKind::Seconds => argument.value_name("SECONDS").allow_negative_numbers(true),
        FieldKind::Count => argument.value_name("N"),
        FieldKind::Switch => argument
            .value_name("BOOL")
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true"),
        FieldKind::Choice(choices) => argument
            .value_name("CHOICE")
            .value_parser(PossibleValuesParser::new(choices)),
        FieldKind::Path | FieldKind::Program | FieldKind::Paths => {
            argument.value_name("PATH").value_hint(ValueHint::AnyPath)
        }
        FieldKind::Names => argument.value_name("NAME"),
        FieldKind::TextByName => argument.value_name("NAME=TEXT"),
        FieldKind::Hosts => argument.value_name("HOST").alias(singular),
        FieldKind::HostsByName => argument.value_name("NAME=HOST").visible_alias(singular),
    }
}

impl<const ALL: bool> clap::Args for SettingsArgs<ALL> {
    fn augment_args(command: Command) -> Command {
        let config = Arg::new("config")
            .long("config")
            .value_name("FILE")
            .value_parser(clap::value_parser!(PathBuf))
            .help("Read this file in place of the user's cellkeep/config.toml");
        let arguments = [config].into_iter().chain(Self::fields().map(argument));
        command.args(arguments.map(|argument| argument.help_heading("Settings")))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<const ALL: bool> clap::FromArgMatches for SettingsArgs<ALL> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given =
            |field: &'static Field| Some((field, matches.get_many(field.name)?.cloned().collect()));
        Ok(Self {
            config: matches.get_one("config").cloned(),
            flags: Self::fields().filter_map(given).collect(),
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
