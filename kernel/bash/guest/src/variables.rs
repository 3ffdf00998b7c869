//! The names that cells have defined, read from the state that the shell reported.

use std::collections::{BTreeMap, HashSet};

use serde_json::{Value, json};

const LISTED: usize = 1000;
const SUMMARY_CHARS: usize = 100;
/// Bash changes these by itself.
const BASHS_OWN: &str = "BASH BASHOPTS BASHPID COLUMNS COMP_WORDBREAKS DIRSTACK EPOCHREALTIME EPOCHSECONDS FUNCNAME \
    GROUPS HISTCMD LINENO LINES OLDPWD OPTIND PIPESTATUS PPID PWD RANDOM SECONDS SHELLOPTS SRANDOM";

/// As JSON: those of `state` that differ from a new shell's.
pub fn describe(state: &[u8], first_state: &[u8]) -> String {
    let (state, first_state) = (
        String::from_utf8_lossy(state),
        String::from_utf8_lossy(first_state),
    );
    let usual: HashSet<_> = first_state.lines().collect();
    // The text of a function may hold anything, so their names come before it, in a quotation.
    let (variables, rest) = state.split_once("\n: '\n").unwrap_or_default();
    let (variables, names) = (variables.lines(), rest.lines().take_while(|it| *it != "'"));
    let is_own = |line: &&str| !usual.contains(line);
    let functions = names.filter(is_own).filter_map(|it| it.rsplit(' ').next());
    let own = (variables.filter(is_own).filter_map(variable_on))
        .chain(functions.map(|name| (name, ("function", ""))));
    let is_bashs = |name: &str| {
        name.starts_with("BASH_")
            || name.starts_with('_')
            || BASHS_OWN.split(' ').any(|it| it == name)
    };
    let by_name: BTreeMap<_, _> = own.filter(|(name, _)| !is_bashs(name)).collect();
    let listed = by_name
        .into_iter()
        .take(LISTED)
        .map(|(name, (kind, value))| {
            let summary: String = value.chars().take(SUMMARY_CHARS).collect();
            json!({ "name": name, "type": kind, "summary": summary })
        });
    listed.collect::<Value>().to_string()
}

/// Reads `declare -FLAGS NAME=VALUE`.
fn variable_on(line: &str) -> Option<(&str, (&str, &str))> {
    let (flags, rest) = line.strip_prefix("declare -")?.split_once(' ')?;
    let kind = match flags.chars().next()? {
        'a' => "array",
        'A' => "associative array",
        'i' => "integer",
        _ => "string",
    };
    let (name, value) = rest.split_once('=').unwrap_or((rest, ""));
    Some((name, (kind, value)))
}
