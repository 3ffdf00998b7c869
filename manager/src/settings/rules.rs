//! The kinds of setting: what each accepts, and what it is once it is checked.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cellkeep_gateway::HostRule;
use cellkeep_kernel::Language;

use crate::limits::CODE_BYTES;
use crate::{Error, Result};

/// Ten years: as good as for ever, and safe to add to any instant.
const LONGEST: Duration = Duration::from_secs(10 * 365 * 86_400);
pub(super) const PRIVATE_WORKSPACE: &str = ":private";

/// How a front end reads a setting from words.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FieldKind {
    Seconds,
    Count,
    Switch,
    Choice(&'static [&'static str]),
    Path,
    /// A path, or a bare name for a search of PATH.
    Program,
    Paths,
    Names,
    Hosts,
    /// Names, each with its hosts.
    HostsByName,
    /// Names, each with a text.
    TextByName,
}

pub(crate) trait Rule<Given> {
    type Value;

    fn kind(&self) -> FieldKind;

    /// A refusal names the setting as `name`.
    fn check(&self, name: &str, given: Given) -> Result<Self::Value>;

    /// What gives `value` when it is checked again.
    fn restate(value: &Self::Value) -> Given;
}

/// The rest of a rule whose value has the type that was given.
macro_rules! keeps_type {
    ($type:ty, $kind:ident) => {
        type Value = $type;

        fn kind(&self) -> FieldKind {
            FieldKind::$kind
        }

        fn restate(value: &$type) -> $type {
            <$type>::clone(value)
        }
    };
}

/// 0 or more. A huge time is capped.
pub(crate) struct Seconds;

impl Rule<f64> for Seconds {
    type Value = Duration;

    fn kind(&self) -> FieldKind {
        FieldKind::Seconds
    }

    fn check(&self, name: &str, seconds: f64) -> Result<Duration> {
        if seconds >= 0.0 {
            let capped = seconds.abs().min(LONGEST.as_secs_f64());
            Ok(Duration::from_secs_f64(capped))
        } else {
            Err(Error::invalid(format!(
                "{name} is {seconds}; give seconds, 0 or more."
            )))
        }
    }

    fn restate(time: &Duration) -> f64 {
        time.as_secs_f64()
    }
}

pub(crate) struct PositiveSeconds;

impl Rule<f64> for PositiveSeconds {
    type Value = Duration;

    fn kind(&self) -> FieldKind {
        FieldKind::Seconds
    }

    fn check(&self, name: &str, seconds: f64) -> Result<Duration> {
        match Seconds.check(name, seconds)? {
            Duration::ZERO => Err(Error::invalid(format!("{name} must be more than 0."))),
            time => Ok(time),
        }
    }

    fn restate(time: &Duration) -> f64 {
        time.as_secs_f64()
    }
}

/// The least and the most.
pub(crate) struct Count(pub u64, pub u64);

impl<T: Copy + TryInto<u64> + std::fmt::Display> Rule<T> for Count {
    keeps_type!(T, Count);

    fn check(&self, name: &str, value: T) -> Result<T> {
        let Self(least, most) = *self;
        match value.try_into() {
            Ok(count) if (least..=most).contains(&count) => Ok(value),
            _ => Err(Error::invalid(format!(
                "{name} is {value}; give a number from {least} to {most}."
            ))),
        }
    }
}

pub(crate) struct Switch;

impl Rule<bool> for Switch {
    keeps_type!(bool, Switch);

    fn check(&self, _: &str, is_on: bool) -> Result<bool> {
        Ok(is_on)
    }
}

/// The names of an enum's variants.
pub(crate) struct Choice(pub &'static [&'static str]);

impl<T: Copy> Rule<T> for Choice {
    type Value = T;

    fn kind(&self) -> FieldKind {
        FieldKind::Choice(self.0)
    }

    fn check(&self, _: &str, choice: T) -> Result<T> {
        Ok(choice)
    }

    fn restate(choice: &T) -> T {
        *choice
    }
}

pub(crate) struct AnyPath;

impl Rule<PathBuf> for AnyPath {
    keeps_type!(PathBuf, Path);

    fn check(&self, _: &str, path: PathBuf) -> Result<PathBuf> {
        Ok(path)
    }
}

/// A folder that exists, or the word for a private one.
pub(crate) struct Workspace;

impl Rule<PathBuf> for Workspace {
    keeps_type!(PathBuf, Path);

    fn check(&self, name: &str, folder: PathBuf) -> Result<PathBuf> {
        if folder == Path::new(PRIVATE_WORKSPACE) {
            return Ok(folder);
        }
        let folder = existing(name, &folder)?;
        if !folder.is_dir() {
            return Err(Error::invalid(format!(
                "{name} {folder:?} is a file; give a folder."
            )));
        }
        Ok(folder)
    }
}

pub(crate) struct ExistingPath;

impl Rule<PathBuf> for ExistingPath {
    keeps_type!(PathBuf, Path);

    fn check(&self, name: &str, path: PathBuf) -> Result<PathBuf> {
        existing(name, &path)
    }
}

pub(crate) struct ExistingPaths;

impl Rule<Vec<PathBuf>> for ExistingPaths {
    keeps_type!(Vec<PathBuf>, Paths);

    fn check(&self, name: &str, paths: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
        paths.iter().map(|path| existing(name, path)).collect()
    }
}

/// A bare name is left for a search of PATH. Links stay, since a venv's interpreter is one.
pub(crate) struct Program;

impl Rule<PathBuf> for Program {
    keeps_type!(PathBuf, Program);

    fn check(&self, name: &str, program: PathBuf) -> Result<PathBuf> {
        if program.components().count() == 1 && program.file_name().is_some() {
            return Ok(program);
        }
        std::path::absolute(&program)
            .map_err(|error| Error::invalid(format!("{name} is {program:?}: {error}.")))
    }
}

pub(crate) struct Hosts;

impl Rule<Vec<String>> for Hosts {
    type Value = Vec<HostRule>;

    fn kind(&self) -> FieldKind {
        FieldKind::Hosts
    }

    fn check(&self, name: &str, entries: Vec<String>) -> Result<Vec<HostRule>> {
        check_length(name, entries.len())?;
        // The entry is not quoted back: by mistake it may be a secret, or a URL with a password.
        let read = |(entry, number): (&String, usize)| {
            let refuse =
                |remedy| Error::invalid(format!("Host {number} of {name} is no host; {remedy}."));
            entry
                .trim()
                .parse()
                .map_err(|remedy: String| refuse(remedy))
        };
        entries.iter().zip(1..).map(read).collect()
    }

    fn restate(rules: &Vec<HostRule>) -> Vec<String> {
        rules.iter().map(HostRule::to_string).collect()
    }
}

pub(crate) struct HostsByVariable;

impl Rule<BTreeMap<String, Vec<String>>> for HostsByVariable {
    type Value = BTreeMap<String, Vec<HostRule>>;

    fn kind(&self) -> FieldKind {
        FieldKind::HostsByName
    }

    fn check(&self, name: &str, given: BTreeMap<String, Vec<String>>) -> Result<Self::Value> {
        check_length(name, given.len())?;
        VariableNames.check(name, given.keys().cloned().collect())?;
        let read = |(variable, hosts): (String, Vec<String>)| match hosts.is_empty() {
            true => Err(Error::invalid(format!(
                "{name} has a variable with no host; give NAME=HOST, and never the value."
            ))),
            false => Ok((variable, Hosts.check(name, hosts)?)),
        };
        given.into_iter().map(read).collect()
    }

    fn restate(value: &Self::Value) -> BTreeMap<String, Vec<String>> {
        let entries = value.iter();
        entries
            .map(|(name, hosts)| (name.clone(), Hosts::restate(hosts)))
            .collect()
    }
}

pub(crate) struct TextByVariable;

impl Rule<BTreeMap<String, String>> for TextByVariable {
    keeps_type!(BTreeMap<String, String>, TextByName);

    fn check(&self, name: &str, given: BTreeMap<String, String>) -> Result<Self::Value> {
        /// Linux passes a program no longer variable.
        const BYTES: usize = 127 * 1024;
        check_length(name, given.len())?;
        VariableNames.check(name, given.keys().cloned().collect())?;
        if given.values().any(|text| text.contains('\0')) {
            return Err(Error::invalid(format!(
                "A value in {name} has a NUL, which no variable can hold."
            )));
        }
        if given
            .iter()
            .map(|(name, text)| name.len() + text.len())
            .sum::<usize>()
            > BYTES
        {
            return Err(Error::limit(format!(
                "{name} may have {} KiB in all.",
                BYTES >> 10
            )));
        }
        Ok(given)
    }
}

pub(crate) struct CodeByLanguage;

impl Rule<BTreeMap<String, String>> for CodeByLanguage {
    type Value = BTreeMap<Language, String>;

    fn kind(&self) -> FieldKind {
        FieldKind::TextByName
    }

    fn check(&self, name: &str, given: BTreeMap<String, String>) -> Result<Self::Value> {
        let read = |(language, code): (String, String)| {
            let language = (language.parse())
                .map_err(|why| Error::invalid(format!("{name} has an {why}.")))?;
            match code.len() {
                ..=CODE_BYTES => Ok((language, code)),
                _ => Err(Error::limit(format!(
                    "{name} may have {} MiB of code.",
                    CODE_BYTES >> 20
                ))),
            }
        };
        given.into_iter().map(read).collect()
    }

    fn restate(value: &Self::Value) -> BTreeMap<String, String> {
        value
            .iter()
            .map(|(language, code)| (language.to_string(), code.clone()))
            .collect()
    }
}

fn check_length(name: &str, length: usize) -> Result<()> {
    const MOST: usize = 1000;
    match length {
        ..=MOST => Ok(()),
        _ => Err(Error::limit(format!(
            "{name} has {length} entries, and may have {MOST}."
        ))),
    }
}

pub(crate) struct VariableNames;

impl Rule<Vec<String>> for VariableNames {
    keeps_type!(Vec<String>, Names);

    fn check(&self, name: &str, names: Vec<String>) -> Result<Vec<String>> {
        // The entry is not quoted back: it may hold a secret.
        if (names.iter()).any(|entry| entry.is_empty() || entry.contains(['=', '\0'])) {
            return Err(Error::invalid(format!(
                "{name} takes the names of variables to pass on, with no values."
            )));
        }
        Ok(names)
    }
}

pub(super) fn existing(setting: &str, path: &Path) -> Result<PathBuf> {
    let bad = |cause: &dyn std::fmt::Display| {
        Error::invalid(format!(
            "{setting} names {path:?}: {cause}. Give a path that exists."
        ))
    };
    let resolved = path.canonicalize().map_err(|error| bad(&error))?;
    // Settings travel as JSON.
    resolved
        .to_str()
        .ok_or_else(|| bad(&"the name is not UTF-8"))?;
    Ok(resolved)
}
