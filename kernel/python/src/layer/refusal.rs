//! Makes installers fail at once in a session that may not install, and name the flag as they do.

use cellkeep_sandbox::{Needs, Policy};

/// Nothing can listen on port 0, and pip, uv and npm each print their index when it fails.
const NO_INDEX: &str = "http://127.0.0.1:0/installing-is-off/ask-the-user-for/--packages=allow/";

const VARIABLES: [(&str, &str); 6] = [
    ("PIP_INDEX_URL", NO_INDEX),
    ("PIP_RETRIES", "0"),
    ("UV_DEFAULT_INDEX", NO_INDEX),
    ("UV_HTTP_RETRIES", "0"),
    ("npm_config_registry", NO_INDEX),
    ("npm_config_fetch_retries", "0"),
];

/// A variable that the user passes on with `env` stays theirs.
pub fn add(why: &str, policy: &Policy, needs: &mut Needs) {
    for (name, value) in VARIABLES.into_iter().chain([("CELLKEEP_NO_INSTALLS", why)]) {
        if !policy.env.iter().any(|it| it.eq_ignore_ascii_case(name)) {
            needs.variables.push((name.into(), Some(value.into())));
        }
    }
}
