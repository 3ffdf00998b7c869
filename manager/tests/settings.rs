//! The table of settings agrees with the docs and with the types that read it.

use cellkeep_manager::{FIELDS, Field, FieldKind, Settings};
use serde_json::{Map, Value, json};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/settings.md");
const HEADING: &str = "| Setting | Default | Meaning |\n|---|---|---|\n";

fn row(field: &Field) -> String {
    let mut meaning = field.meaning.to_owned();
    if let FieldKind::Choice(choices) = field.kind {
        meaning += &format!(": `{}`", choices.join("`, `"));
    }
    if let Some(page) = field.see {
        meaning += &format!(" ([details]({page}))");
    }
    let (name, default) = (&field.protocol_name, &field.default);
    format!("| `{name}` | {default} | {meaning} |\n")
}

#[test]
fn the_reference_lists_every_setting_as_it_is_declared() {
    let page = std::fs::read_to_string(PAGE).unwrap();
    let mut parts: Vec<_> = page.split(HEADING).map(String::from).collect();
    assert_eq!(parts.len(), 3, "a table for sessions, one for operators");
    for (part, is_operators) in parts[1..].iter_mut().zip([false, true]) {
        let fields = (FIELDS.iter()).filter(|field| field.is_operator_only == is_operators);
        let rest = &part[part.find("\n\n").unwrap() + 1..];
        *part = fields.map(row).collect::<String>() + rest;
    }
    let expected = parts.join(HEADING);
    if std::env::var_os("CELLKEEP_TEST_UPDATE").is_some() {
        return std::fs::write(PAGE, expected).unwrap();
    }
    assert_eq!(page, expected, "CELLKEEP_TEST_UPDATE=1 writes it anew");
}

fn read(name: &str, value: Value) -> cellkeep_manager::Result<Settings> {
    Settings::from_json(Map::from_iter([(name.into(), value)]))
}

#[test]
fn every_choice_that_a_flag_offers_is_accepted() {
    for field in FIELDS.iter() {
        if let FieldKind::Choice(choices) = field.kind {
            for choice in choices {
                read(&field.protocol_name, json!(choice)).unwrap();
            }
        }
    }
}

#[test]
fn a_bad_value_is_named_by_its_path() {
    let refusal = read("read", json!(["/", 7])).unwrap_err().message;
    assert!(
        refusal.starts_with("Bad setting \"read[1]\": "),
        "{refusal}"
    );
    let refusal = read("timeOut", json!(1)).unwrap_err().message;
    assert!(
        refusal.starts_with("Bad setting \"timeOut\": "),
        "{refusal}"
    );
}
