//! The guest: the extension module that cellkeep loads into the user's interpreter.
//!
//! `../runtime/_guest.pyi` states what Python sees of it.

mod checkpoint;
mod instances;
mod kernel;
mod link;
mod memory_reserve;
mod process_limit;
mod signals;

#[pyo3::pymodule]
mod _guest {
    use std::io;

    use pyo3::exceptions::PyKeyboardInterrupt;
    use pyo3::prelude::*;
    use pyo3::types::{PyDict, PyType};

    use crate::{checkpoint, kernel, link, signals};
    use cellkeep_keeper::wire::{Answer, FromKernel, ToStarter};
    use cellkeep_keeper::{numbers, os, socket, supervisor};

    #[pymodule_export]
    const STOP_SIGNAL: i32 = numbers::STOP_SIGNAL;
    #[pymodule_export]
    const STACK_SIGNAL: i32 = numbers::STACK_SIGNAL;
    #[pymodule_export]
    const DUMP_SIGNAL: i32 = numbers::DUMP_SIGNAL;
    #[pymodule_export]
    const CROWDED_SIGNAL: i32 = numbers::CROWDED_SIGNAL;
    #[pymodule_export]
    const DUMP_DESCRIPTOR: i32 = numbers::DUMP;

    /// Serves as a zygote until the manager goes. Returns only in a new, confined kernel.
    #[pyfunction]
    fn fork_kernels() -> io::Result<()> {
        os::set_ignored(libc::SIGCHLD, true);
        while let Ok((ToStarter::Keeper(outline), descriptors)) = socket::next_request() {
            if let Ok(Some(_)) = supervisor::spawn(outline, descriptors) {
                return Ok(());
            }
        }
        os::exit(0)
    }

    /// Takes over the kernel's descriptors, and returns its settings.
    #[pyfunction]
    fn connect(py: Python<'_>) -> PyResult<Bound<'_, PyDict>> {
        let setup = kernel::connect()?;
        let settings = PyDict::new(py);
        settings.set_item("executable", setup.executable.as_os_str())?;
        settings.set_item("venv", setup.venv.as_ref().map(|venv| venv.as_os_str()))?;
        settings.set_item("environment", &setup.environment)?;
        settings.set_item("workspace", setup.workspace.as_os_str())?;
        settings.set_item("scratch", setup.scratch.as_os_str())?;
        settings.set_item("is_confined", setup.level.confines())?;
        settings.set_item("has_namespaces", setup.level.has_namespaces())?;
        settings.set_item("is_judged", setup.level.needs_judge())?;
        settings.set_item("network", setup.network)?;
        settings.set_item("memory_mb", setup.memory_mb)?;
        settings.set_item("max_processes", setup.max_processes)?;
        settings.set_item("parallel_width", setup.parallel_width)?;
        Ok(settings)
    }

    #[pyfunction]
    fn serve(runtime: Bound<'_, PyAny>) {
        kernel::serve(runtime)
    }

    /// `sys.flags` is read-only to Python, yet `site` and `multiprocessing` go by it.
    #[pyfunction]
    fn set_flag(py: Python<'_>, name: &str, value: Bound<'_, PyAny>) -> PyResult<()> {
        let flags = py.import("sys")?.getattr("flags")?;
        let names: Vec<String> = flags.getattr("__match_args__")?.extract()?;
        if let Some(index) = names.iter().position(|known| known == name) {
            // SAFETY: `sys.flags` is a struct sequence with this field, and takes the reference.
            unsafe {
                pyo3::ffi::PyStructSequence_SetItem(flags.as_ptr(), index as _, value.into_ptr());
            }
        }
        Ok(())
    }

    #[pyfunction]
    fn cell() -> u64 {
        kernel::cell()
    }

    #[pyfunction]
    fn stop_requested() -> bool {
        kernel::stop_requested()
    }

    #[pyfunction]
    fn claim_process_place(py: Python<'_>) -> PyResult<Option<u32>> {
        kernel::claim_process_place(py)
    }

    #[pyfunction]
    fn keep_process_place(ticket: u32) {
        kernel::keep_process_place(ticket);
    }

    #[pyfunction]
    fn sigint_was_sent() -> bool {
        signals::sigint_was_sent()
    }

    /// Python drops what a finaliser raises, a stop's interrupt included. A hook that was written in
    /// Python would itself be hit by the next one.
    #[pyfunction]
    fn on_unraisable(report: Bound<'_, PyAny>) -> PyResult<()> {
        let error = report.getattr("exc_value")?;
        if error.is_instance_of::<PyKeyboardInterrupt>() && signals::interrupt_again() {
            return Ok(());
        }
        // SAFETY: the GIL is held, and the result is borrowed or null. An import could run a cell's code.
        let usual = unsafe {
            let usual = pyo3::ffi::PySys_GetObject(c"__unraisablehook__".as_ptr());
            Bound::from_borrowed_ptr_or_opt(report.py(), usual)
        };
        usual.map_or(Ok(()), |usual| usual.call1((report,)).map(drop))
    }

    #[pyfunction]
    fn raise_in_thread(ident: u64, exception: Bound<'_, PyType>) {
        // SAFETY: the GIL is held, and an unknown thread is ignored.
        unsafe { pyo3::ffi::PyThreadState_SetAsyncExc(ident as _, exception.as_ptr()) };
    }

    /// Whether these threads all sleep although the GIL is free.
    #[pyfunction]
    fn are_asleep(py: Python<'_>, native_ids: Vec<i32>) -> bool {
        py.detach(|| native_ids.into_iter().all(checkpoint::is_asleep))
    }

    #[pyfunction]
    fn instances<'py>(
        gc: Bound<'py, PyModule>,
        kinds: Vec<Bound<'py, PyType>>,
        among: &str,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        crate::instances::find(&kinds, among, &gc)
    }

    #[pyfunction]
    fn globals_with<'py>(
        modules: &Bound<'py, PyDict>,
        name: &Bound<'py, pyo3::types::PyString>,
        value: &Bound<'py, PyAny>,
    ) -> Vec<Bound<'py, PyAny>> {
        crate::instances::globals_with(modules, name, value)
    }

    #[pyfunction]
    fn display(
        py: Python<'_>,
        mime_type: String,
        data: String,
        text: Option<String>,
    ) -> io::Result<()> {
        link::send(
            py,
            &FromKernel::Display {
                mime_type,
                data,
                text,
            },
        )
    }

    #[pyfunction]
    fn phase(py: Python<'_>, title: String) -> io::Result<()> {
        link::send(py, &FromKernel::Phase(title))
    }

    #[pyfunction]
    fn note_compiled(py: Python<'_>, path: std::path::PathBuf) -> io::Result<()> {
        link::send(py, &FromKernel::Compiled(path.to_string_lossy().into()))
    }

    #[pyfunction]
    fn send_data(py: Python<'_>, is_json: bool, text: String, is_finished: bool) -> io::Result<()> {
        let json = if is_json { Ok(text) } else { Err(text) };
        link::send(py, &FromKernel::Data { json, is_finished })
    }

    #[pyfunction]
    fn send_stack(py: Python<'_>, text: String) -> io::Result<()> {
        link::send(py, &FromKernel::Stack(text))
    }

    #[pyfunction]
    fn tools(py: Python<'_>) -> PyResult<String> {
        let (listed, json) = unpack(link::ask(py, |id| FromKernel::ListTools { id })?)?;
        Ok(if listed { json } else { "[]".into() })
    }

    #[pyfunction]
    fn call_tool(py: Python<'_>, name: String, arguments: String) -> PyResult<(bool, String)> {
        unpack(link::ask(py, |id| FromKernel::CallTool {
            id,
            name,
            arguments,
        })?)
    }

    fn unpack(answer: Answer) -> PyResult<(bool, String)> {
        match answer {
            Answer::Json(json) => Ok((true, json)),
            Answer::Error(message) => Ok((false, message)),
            Answer::Stopped => Err(PyKeyboardInterrupt::new_err(())),
        }
    }
}
