//! Turns the table of settings into types, and into descriptions for front ends.

use serde_json::Value;

use super::rules::FieldKind;

/// One setting, for front ends that offer them all.
#[derive(Debug, Clone)]
pub struct Field {
    /// In snake_case, as in the config file.
    pub name: &'static str,
    /// In camelCase, as in the protocol.
    pub protocol_name: String,
    pub kind: FieldKind,
    /// Markdown, as is `default`.
    pub meaning: &'static str,
    pub default: String,
    /// A page of the docs.
    pub see: Option<&'static str>,
    pub is_operator_only: bool,
}

impl Field {
    /// Without its dashes.
    pub fn flag(&self) -> String {
        self.name.replace('_', "-")
    }
}

/// The name of a setting's environment variable.
pub fn variable_for(setting: &str) -> String {
    format!("CELLKEEP_{}", setting.to_uppercase())
}

pub(super) fn describe_default(default: Option<Value>, note: Option<&str>) -> String {
    let default = default.map(|value| match value {
        Value::String(word) => format!("`{word}`"),
        Value::Array(items) if items.is_empty() => "none".into(),
        Value::Object(entries) if entries.is_empty() => "none".into(),
        other => other.to_string().trim_end_matches(".0").into(),
    });
    match (default, note) {
        (Some(default), Some(note)) => format!("{default}; {note}"),
        (default, note) => default.unwrap_or_else(|| note.unwrap_or("none").into()),
    }
}

/// The type of a setting's value in force.
macro_rules! in_force {
    ($value:ty) => { Option<$value> };
    ($value:ty, $default:expr) => { $value };
}

macro_rules! settings {
    ($(
        $(#[doc = $meaning:literal])+
        $name:ident: $type:ty {
            rule: $rule:ident $(($($argument:expr),*))?
            $(, default: $default:expr)?
            $(, note: $note:literal)?
            $(, see: $see:literal)?
            $(, operator_only: $operator_only:literal)?
            $(,)?
        }
    )*) => {
        use std::sync::LazyLock;

        use heck::ToLowerCamelCase;

        use $crate::settings::declare::{Field, describe_default, in_force};

        /// Settings for a manager or a session. What is left `None` comes from the layer below: the
        /// manager's settings, then the defaults.
        #[derive(Debug, Clone, Default, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        #[non_exhaustive]
        pub struct Settings {
            $(
                $(#[doc = $meaning])+
                #[doc = ""]
                #[doc = concat!("Default: " $(, "`", stringify!($default), "` ")? $(, "(", $note, ")")?)]
                #[serde(skip_serializing_if = "Option::is_none")]
                pub $name: Option<$type>,
            )*
        }

        /// Each setting as its rule gives it, with its default filled in.
        #[derive(Debug, Clone, PartialEq)]
        pub(crate) struct Values {
            $(pub $name: in_force!(<$rule as Rule<$type>>::Value $(, $default)?),)*
        }

        pub static FIELDS: LazyLock<Vec<Field>> = LazyLock::new(|| vec![$(
            Field {
                name: stringify!($name),
                protocol_name: stringify!($name).to_lower_camel_case(),
                kind: Rule::<$type>::kind(&$rule $(($($argument),*))?),
                meaning: concat!($($meaning),+).trim_ascii(),
                default: describe_default(
                    None $(.or(serde_json::to_value::<$type>($default).ok()))?,
                    None $(.or(Some($note)))?,
                ),
                see: None $(.or(Some($see)))?,
                is_operator_only: false $(| $operator_only)?,
            }
        ),*]);

        impl Settings {
            /// These settings, with `lower` filling what they leave unset.
            #[must_use]
            pub fn or(self, lower: Self) -> Self {
                Self { $($name: self.$name.or(lower.$name)),* }
            }

            /// These settings, where `given` sets any value.
            pub(crate) fn only_those_in(self, given: &Self) -> Self {
                Self { $($name: self.$name.filter(|_| given.$name.is_some())),* }
            }

            pub(super) fn only(self, is_kept: impl Fn(&Field) -> bool) -> Self {
                let mut kept = FIELDS.iter().map(is_kept);
                Self { $($name: kept.next().filter(|it| *it).and(self.$name)),* }
            }

            pub(super) fn given_fields(&self) -> impl Iterator<Item = &'static Field> {
                let fields = FIELDS.iter().zip([$(self.$name.is_some()),*]);
                fields.filter_map(|(field, is_given)| is_given.then_some(field))
            }
        }

        impl Values {
            pub(super) fn check(given: Settings) -> $crate::Result<Self> {
                Ok(Self {$(
                    $name: {
                        let rule = $rule $(($($argument),*))?;
                        let name = stringify!($name).to_lower_camel_case();
                        let check = |value: $type| rule.check(&name, value);
                        given.$name.map(check).transpose()? $(.map_or_else(|| check($default), Ok)?)?
                    }
                ),*})
            }

            /// Those that a session may set, as they would be given.
            pub(super) fn restate(&self) -> Settings {
                Settings {$(
                    $name: Option::<&<$rule as Rule<$type>>::Value>::from(&self.$name)
                        $(.filter(|_| !$operator_only))?
                        .map(<$rule as Rule<$type>>::restate)
                ),*}
            }
        }
    };
}

pub(super) use {in_force, settings};
