//! Up to 3.11, asyncio notes the process id beside each thread's running loop, and finds no loop
//! once that has changed. Python code cannot reach another thread's note.

use cellkeep_keeper::os;
use pyo3::{Python, ffi};

unsafe extern "C" {
    // Every version has these, though the stable ABI leaves them out.
    fn PyInterpreterState_ThreadHead(of: *mut ffi::PyInterpreterState) -> *mut ffi::PyThreadState;
    fn PyThreadState_Next(after: *mut ffi::PyThreadState) -> *mut ffi::PyThreadState;
}

/// `RunningLoopHolder` of `_asynciomodule.c`.
#[repr(C)]
struct Note {
    head: ffi::PyObject,
    event_loop: *mut ffi::PyObject,
    process: libc::pid_t,
}

/// Called before any other thread has had the GIL.
pub fn adopt(py: Python<'_>, old_process: i32) {
    if py.version_info() >= (3, 12) {
        return;
    }
    // SAFETY: in these versions a swap only changes whose state is current, and the GIL stays held.
    // A thread's state leaves the list only under the GIL.
    unsafe {
        let mut thread = PyInterpreterState_ThreadHead(ffi::PyInterpreterState_Get());
        while !thread.is_null() {
            let own = ffi::PyThreadState_Swap(thread);
            let values = ffi::PyThreadState_GetDict();
            ffi::PyThreadState_Swap(own);
            let key = c"__asyncio_running_event_loop__";
            let note = (!values.is_null()).then(|| ffi::PyDict_GetItemString(values, key.as_ptr()));
            let note = note.and_then(|note| note.cast::<Note>().as_mut());
            if let Some(note) = note.filter(|note| note.process == old_process) {
                note.process = os::pid();
            }
            thread = PyThreadState_Next(thread);
        }
    }
}
