//! Finds the live objects of some types.
//!
//! Python code cannot do that beside other threads. It would let them run while it holds a list of
//! all objects, and a tuple that one is still building breaks if anything else refers to it.

use pyo3::ffi::PyType_IsSubtype;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple, PyType};

/// `among` is `youngest` or `tracked`, of the collector's objects, or `held`, by any of those.
pub fn find<'py>(
    kinds: &[Bound<'py, PyType>],
    among: &str,
    gc: &Bound<'py, PyModule>,
) -> PyResult<Vec<Bound<'py, PyAny>>> {
    let generation = (among == "youngest").then_some(0);
    let mut objects = gc.call_method1("get_objects", (generation,))?;
    if among == "held" {
        let holders: Bound<'_, PyTuple> = objects.cast::<PyList>()?.to_tuple();
        objects = gc.call_method1("get_referents", holders)?;
    }
    // SAFETY: both are types. Unlike `isinstance`, this runs no code of theirs.
    let is_a = |kind, wanted| unsafe { PyType_IsSubtype(kind, wanted) != 0 };
    let objects = objects.cast::<PyList>()?.iter();
    let is_wanted = |it: &Bound<'_, PyAny>| {
        (kinds.iter()).any(|kind| is_a(it.get_type_ptr(), kind.as_type_ptr()))
    };
    Ok(objects.filter(is_wanted).collect())
}
