//! Why a file could not be found, read or written, as Node would say it.

use cellkeep_sandbox::FileError;
use wasmtime::Result;

use crate::engine::{HostState, Js, Value};

/// A message, and the `code` that Node would give it.
pub(crate) struct Failure(pub String, pub &'static str);

impl From<FileError> for Failure {
    fn from(error: FileError) -> Self {
        Self(error.to_string(), error.code())
    }
}

impl Failure {
    pub fn into_error(self, js: &mut Js<'_, impl HostState>) -> Result<Value> {
        js.new_error(&self.0, self.1)
    }
}

/// UTF-8, without the byte order mark that some editors write.
pub(crate) fn decode(path: &str, mut bytes: Vec<u8>) -> std::result::Result<String, Failure> {
    if bytes.starts_with("\u{feff}".as_bytes()) {
        bytes.drain(..3);
    }
    String::from_utf8(bytes)
        .map_err(|error| Failure(format!("{path} is not UTF-8 text: {error}"), "EILSEQ"))
}
