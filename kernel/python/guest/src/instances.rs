//! Finds the live objects of some types, and the modules that hold an object.
//!
//! Python code cannot do that beside other threads. It would let them run while it holds a list of
//! all objects, and a tuple that one is still building breaks if anything else refers to it.

use std::ptr::null_mut;

use pyo3::ffi::{self, PyType_IsSubtype};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString, PyTuple, PyType};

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

/// The globals of each module in which `name` is `value`. It counts no other reference, since in a
/// new copy that would copy a page for each module.
pub fn globals_with<'py>(
    modules: &Bound<'py, PyDict>,
    name: &Bound<'py, PyString>,
    value: &Bound<'py, PyAny>,
) -> Vec<Bound<'py, PyAny>> {
    let (mut found, mut place, mut module) = (Vec::new(), 0, null_mut());
    // SAFETY: the GIL is held, and `modules` keeps alive all that is borrowed from it.
    unsafe {
        while ffi::PyDict_Next(
            modules.as_ptr(),
            &raw mut place,
            null_mut(),
            &raw mut module,
        ) != 0
        {
            if ffi::PyModule_CheckExact(module) != 0 {
                let globals = ffi::PyModule_GetDict(module);
                if ffi::PyDict_GetItem(globals, name.as_ptr()) == value.as_ptr() {
                    found.push(Bound::from_borrowed_ptr(modules.py(), globals));
                }
            }
        }
    }
    found
}
