//! Settings from flags, the environment and the config file, in that order of precedence.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use cellkeep::{Builder, Settings};
use cellkeep_manager::{FIELDS, Field, FieldKind};
use clap::builder::PossibleValuesParser;
use clap::{Arg, ArgAction, ArgMatches, Command, ValueHint};
use etcetera::BaseStrategy;
use etcetera::base_strategy::Xdg;
use serde_json::{Map, Value};

use super::Failure;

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
    pub fn load(&self) -> Result<Config, Failure> {
        let mut config = read_file(self.config.as_deref())?;
        for field in FIELDS {
            let variable = format!("CELLKEEP_{}", field.name.to_uppercase());
            if let Some(text) = std::env::var_os(&variable).filter(|text| !text.is_empty()) {
                let text = text
                    .into_string()
                    .map_err(|_| Failure::usage(format!("{variable} is not UTF-8.")))?;
                let words = match field.kind {
                    FieldKind::Paths => text
                        .split(':')
                        .filter(|path| !path.is_empty())
                        .map(Into::into)
                        .collect(),
                    _ => vec![text],
                };
                config.settings =
                    one(field, &variable, from_words(field, &words))?.or(config.settings);
            }
        }
        for (field, words) in &self.flags {
            config.settings = one(
                field,
                &format!("--{}", flag(field)),
                from_words(field, words),
            )?
            .or(config.settings);
        }
        Ok(config)
    }

    fn fields() -> impl Iterator<Item = &'static Field> {
        FIELDS
            .iter()
            .filter(|field| ALL || field.name == "state_dir")
    }
}

fn read_file(given: Option<&Path>) -> Result<Config, Failure> {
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
        read => read.map_err(|error| Failure::usage(format!("Cannot read {path:?}: {error}.")))?,
    };
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    // The parser's own report quotes the line, which may hold a credential.
    let table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
        let before = error
            .span()
            .and_then(|span| text.get(..span.start))
            .unwrap_or_default();
        Failure::usage(format!(
            "{path:?}, line {}: {}.",
            before.split('\n').count(),
            error.message().trim()
        ))
    })?;
    let mut config = Config {
        file: Some(std::path::absolute(&path)?),
        ..Config::default()
    };
    for (name, value) in table {
        let origin = format!("{name} in {path:?}");
        match (FIELDS.iter().find(|field| field.name == name), value) {
            (None, toml::Value::Table(servers)) if name == "mcp" => config.mcp = servers,
            (None, _) => {
                let names: Vec<_> = FIELDS.iter().map(|field| field.name).collect();
                return Err(Failure::usage(format!(
                    "Unknown setting {origin}. There are: {}.",
                    names.join(", ")
                )));
            }
            (Some(field), value) => {
                let mut value = serde_json::to_value(value).unwrap_or_default();
                if matches!(field.kind, FieldKind::Path | FieldKind::Paths) {
                    anchor(
                        field,
                        &mut value,
                        config
                            .file
                            .as_deref()
                            .and_then(Path::parent)
                            .unwrap_or(&path),
                    );
                }
                config.settings = one(field, &origin, value)?.or(config.settings);
            }
        }
    }
    Ok(config)
}

/// A path in the file may start with `~/`, and is otherwise relative to the file's folder.
fn anchor(field: &Field, value: &mut Value, folder: &Path) {
    match value {
        Value::Array(paths) => paths
            .iter_mut()
            .for_each(|path| anchor(field, path, folder)),
        Value::String(path) if path == Settings::PRIVATE_WORKSPACE => {}
        Value::String(name) if field.name == "python" && !name.contains('/') => {}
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
        FieldKind::Seconds => word
            .parse()
            .ok()
            .and_then(serde_json::Number::from_f64)
            .map(Value::Number),
        FieldKind::Count => word.parse::<u64>().ok().map(Value::from),
        FieldKind::Switch => switch(word).map(Value::from),
        FieldKind::Paths => Some(words.into()),
        FieldKind::Names => Some(
            words
                .iter()
                .flat_map(|names| names.split(','))
                .map(str::trim)
                .collect(),
        ),
        FieldKind::Choice(_) | FieldKind::Path => None,
    };
    typed.unwrap_or_else(|| word.into())
}

fn switch(word: &str) -> Option<bool> {
    match word.to_ascii_lowercase().as_str() {
        "true" | "1" | "yes" | "on" => Some(true),
        "false" | "0" | "no" | "off" => Some(false),
        _ => None,
    }
}

fn one(field: &Field, origin: &str, value: Value) -> Result<Settings, Failure> {
    let mut words = field.name.split('_');
    let first = words.next().unwrap_or_default().to_owned();
    let camel_case = words.fold(first, |name, word| {
        name + &word[..1].to_uppercase() + &word[1..]
    });
    serde_json::from_value(Map::from_iter([(camel_case, value)]).into())
        .map_err(|error| cellkeep::Error::bad_value(origin, &error).into())
}

fn flag(field: &Field) -> String {
    field.name.replace('_', "-")
}

/// Lets `--rollback false` mean `--rollback=false`, while `--network FILE` leaves the file alone.
pub fn join_switch_values(arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let switches: Vec<OsString> = FIELDS
        .iter()
        .filter(|field| field.kind == FieldKind::Switch)
        .map(|field| format!("--{}", flag(field)).into())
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
        .long(flag(field))
        .help(field.help)
        .action(ArgAction::Append);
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
        FieldKind::Path | FieldKind::Paths => {
            argument.value_name("PATH").value_hint(ValueHint::AnyPath)
        }
        FieldKind::Names => argument.value_name("NAME"),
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
