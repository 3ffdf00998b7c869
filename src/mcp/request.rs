//! The arguments of `eval`, read as models really send them.
//!
//! They are not validated against the schema, which would refuse "5" for a number, a blank for an
//! unused field, or `cellId` for `cell_id`, and so cost the model a turn.

use std::time::Duration;

use cellkeep::{CopyFiles, Language, OnTimeout, Run, Settings};
use cellkeep_manager::clip;
use serde_json::{Map, Value};

pub const ACTIONS: [&str; 8] = [
    "run",
    "peek",
    "wait",
    "stop",
    "output",
    "list",
    "variables",
    "undo",
];

pub enum Request {
    Run(RunRequest),
    /// Without an id, these three mean the one live cell.
    Peek {
        cell: Option<String>,
    },
    Wait {
        cell: Option<String>,
        timeout: Option<Duration>,
    },
    Stop {
        cell: Option<String>,
    },
    Output {
        cell: String,
        offset: u64,
    },
    List,
    Variables(Option<Language>),
    Undo(Option<Language>),
}

pub struct RunRequest {
    pub language: Option<Language>,
    pub code: String,
    pub timeout: Option<Duration>,
    on_timeout: Option<OnTimeout>,
    summary: Option<String>,
    cell_id: Option<String>,
    reset: bool,
    scratch: bool,
}

impl Request {
    /// Fields that the action does not use are not looked at. The error is for the model.
    pub fn parse(arguments: &Map<String, Value>) -> Result<Self, String> {
        let fields = Fields(arguments);
        let action = fields.word("action").unwrap_or_else(|| "run".into());
        let cell = fields.text("cell_id").map(|id| id.trim().to_owned());
        Ok(match action.as_str() {
            "run" => Self::Run(RunRequest::parse(&fields)?),
            "peek" => Self::Peek { cell },
            "wait" => Self::Wait {
                cell,
                timeout: fields.timeout()?,
            },
            "stop" => Self::Stop { cell },
            "output" => Self::Output {
                cell: cell.ok_or("output needs cell_id. Use list to see the cells.")?,
                offset: fields.offset()?,
            },
            "list" => Self::List,
            "variables" => Self::Variables(fields.language()?),
            "undo" => Self::Undo(fields.language()?),
            _ => return Err(fields.bad("action", &format!("one of {}", ACTIONS.join(", ")))),
        })
    }
}

impl RunRequest {
    fn parse(fields: &Fields<'_>) -> Result<Self, String> {
        let reset = fields.flag("reset")?;
        let code = match fields.get("code") {
            Some(Value::Array(_) | Value::Object(_)) => {
                return Err(fields.bad("code", "one string"));
            }
            None if !reset => return Err("run needs code. Give code, or another action.".into()),
            _ => fields.text("code").unwrap_or_default(),
        };
        Ok(Self {
            language: fields.language()?,
            code,
            timeout: fields.timeout()?,
            on_timeout: fields.read("on_timeout", "detach or error", |word| {
                serde_json::from_value(word.into()).ok()
            })?,
            summary: fields.text("summary"),
            cell_id: fields.text("cell_id").map(|id| id.trim().to_owned()),
            reset,
            scratch: fields.flag("scratch")?,
        })
    }

    pub fn into_run(self, language: Language) -> Run {
        let mut run = Run::new(language, self.code);
        run = self.timeout.into_iter().fold(run, Run::timeout);
        run = self.on_timeout.into_iter().fold(run, Run::on_timeout);
        run = self.summary.into_iter().fold(run, Run::summary);
        run = self.cell_id.into_iter().fold(run, Run::cell_id);
        if self.scratch {
            run = run.scratch(CopyFiles::Shared);
        }
        if self.reset { run.reset() } else { run }
    }
}

struct Fields<'a>(&'a Map<String, Value>);

impl Fields<'_> {
    /// Null and blank text stand for a field that is not used. `cellId` is `cell_id`.
    fn get(&self, name: &str) -> Option<&Value> {
        let unbroken = name.replace('_', "");
        let is_named = |key: &str| key == name || key.eq_ignore_ascii_case(&unbroken);
        let is_blank = |value: &Value| {
            value.is_null() || value.as_str().is_some_and(|text| text.trim().is_empty())
        };
        let found = self
            .0
            .iter()
            .find(|(key, value)| is_named(key) && !is_blank(value));
        found.map(|(_, value)| value)
    }

    fn text(&self, name: &str) -> Option<String> {
        let value = self.get(name)?;
        Some(
            value
                .as_str()
                .map_or_else(|| value.to_string(), str::to_owned),
        )
    }

    fn word(&self, name: &str) -> Option<String> {
        Some(self.text(name)?.trim().to_lowercase())
    }

    fn read<T>(
        &self,
        name: &str,
        wanted: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, String> {
        let parsed = self
            .word(name)
            .map(|word| parse(&word).ok_or_else(|| self.bad(name, wanted)));
        parsed.transpose()
    }

    fn flag(&self, name: &str) -> Result<bool, String> {
        let flag = self.read(name, "true or false", |word| match word {
            "true" | "1" => Some(true),
            "false" | "0" => Some(false),
            _ => None,
        });
        Ok(flag?.unwrap_or(false))
    }

    fn language(&self) -> Result<Option<Language>, String> {
        self.read(
            "language",
            "py, js, ts, bash or an installed Jupyter kernel",
            |word| word.parse().ok(),
        )
    }

    fn timeout(&self) -> Result<Option<Duration>, String> {
        self.read("timeout", "seconds, 0 or more", |word| {
            Settings::seconds("timeout", word.parse().ok()?).ok()
        })
    }

    fn offset(&self) -> Result<u64, String> {
        let offset = self.read("offset", "a number of bytes, 0 or more", |word| {
            word.parse::<f64>().ok().filter(|offset| *offset >= 0.0)
        })?;
        Ok(offset.unwrap_or(0.0) as u64)
    }

    fn bad(&self, name: &str, wanted: &str) -> String {
        let given = self.get(name).map(Value::to_string).unwrap_or_default();
        format!("{name} is {}; give {wanted}.", clip(&given, 100, 0))
    }
}
