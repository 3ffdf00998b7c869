//! The engine's C interface. An `Err` is a trap, after which the instance must not run again.

use std::sync::Arc;
use std::time::Duration;

use wasmtime::{
    AsContextMut, Instance, Memory, Result, Store, StoreContextMut, TypedFunc, bail, ensure,
    format_err,
};

use super::heap::{self, Heap, Slot};
use super::placement::Placement;
use super::value::{Completion, Value};

/// What the engine needs of the state that is kept beside each instance.
pub(crate) trait HostState: Default + 'static {
    /// Where linking leaves the instance's exports.
    fn api(&mut self) -> &mut Option<Arc<Api>>;

    /// What `performance.now()` reads.
    fn uptime(&self) -> Duration;
}

/// The one error that leaves an instance sound: it had no room for something of ours.
#[derive(Debug, thiserror::Error)]
#[error("out of memory")]
pub(crate) struct AllocationFailed;

#[derive(PartialEq)]
pub(crate) enum PromiseState {
    Pending,
    Fulfilled,
    Rejected,
}

macro_rules! exports {
    ($($field:ident = $name:literal: $parameters:ty => $result:ty;)*) => {
        /// One instance's exports.
        pub(crate) struct Api {
            memory: Memory,
            runtime: u32,
            context: u32,
            scratch: u32,
            $($field: TypedFunc<$parameters, $result>,)*
        }

        impl Api {
            pub(super) fn new(
                store: &mut Store<impl HostState>,
                instance: Instance,
                memory: Memory,
                placement: &Placement,
            ) -> Result<Self> {
                Ok(Self {
                    memory,
                    runtime: placement.runtime,
                    context: placement.context,
                    scratch: placement.scratch,
                    $($field: instance.get_typed_func(&mut *store, $name)?,)*
                })
            }
        }
    };
}

exports! {
    malloc = "malloc": u32 => u32;
    free = "free": u32 => ();
    free_value = "JS_FreeValue": (u32, u64) => ();
    eval = "JS_Eval": (u32, u32, u32, u32, u32) => u64;
    evaluate = "JS_EvalFunction": (u32, u64) => u64;
    namespace = "JS_GetModuleNamespace": (u32, u32) => u64;
    call = "JS_Call": (u32, u64, u64, u32, u32) => u64;
    run_job = "JS_ExecutePendingJob": (u32, u32) => i32;
    take_exception = "JS_GetException": u32 => u64;
    throw = "JS_Throw": (u32, u64) => u64;
    throw_out_of_memory = "JS_ThrowOutOfMemory": u32 => u64;
    new_object = "JS_NewObject": u32 => u64;
    new_error = "JS_NewError": u32 => u64;
    new_string = "JS_NewStringLen": (u32, u32, u32) => u64;
    new_bytes = "JS_NewUint8ArrayCopy": (u32, u32, u32) => u64;
    find_bytes = "JS_GetUint8Array": (u32, u32, u64) => u32;
    new_function = "JS_NewCFunction2": (u32, u32, u32, u32, u32, u32) => u64;
    duplicate_c_string = "js_strdup": (u32, u32) => u32;
    to_c_string = "JS_ToCStringLen2": (u32, u32, u64, u32) => u32;
    free_c_string = "JS_FreeCString": (u32, u32) => ();
    get = "JS_GetPropertyStr": (u32, u64, u32) => u64;
    define = "JS_DefinePropertyValueStr": (u32, u64, u32, u64, u32) => i32;
    promise_state = "JS_PromiseState": (u32, u64) => i32;
    promise_result = "JS_PromiseResult": (u32, u64) => u64;
    mark_handled = "JS_PromiseMarkAsHandled": (u32, u64) => ();
    proxy_target = "JS_GetProxyTarget": (u32, u64) => u64;
    proxy_handler = "JS_GetProxyHandler": (u32, u64) => u64;
    class_name = "JS_GetClassName": (u32, u32) => u32;
    atom_to_string = "JS_AtomToString": (u32, u32) => u64;
    free_atom = "JS_FreeAtom": (u32, u32) => ();
    import_meta = "JS_GetImportMeta": (u32, u32) => u64;
    run_gc = "JS_RunGC": u32 => ();
}

const EVAL_MODULE: u32 = 1;
const EVAL_COMPILE_ONLY: u32 = 1 << 5;
const EVAL_ASYNC: u32 = 1 << 7;
const CONFIGURABLE_WRITABLE: u32 = 3;
const FUNCTION_WITH_MAGIC: u32 = 1;

/// An instance, borrowed from its store or from a call to the host.
pub(crate) struct Js<'a, H: HostState> {
    store: StoreContextMut<'a, H>,
    api: Arc<Api>,
}

/// Calls an export whose first parameter is the context.
macro_rules! in_context {
    ($js:ident.$function:ident($($argument:expr),+)) => {
        $js.api.$function.call(&mut $js.store, ($js.api.context, $($argument),+))
    };
}

impl<'a, H: HostState> Js<'a, H> {
    pub fn of(store: &'a mut impl AsContextMut<Data = H>) -> Self {
        let mut store = store.as_context_mut();
        let api =
            (store.data_mut().api().clone()).expect("linking binds the exports before any call");
        Self { store, api }
    }

    pub fn host(&mut self) -> &mut H {
        self.store.data_mut()
    }

    pub fn memory(&self) -> &[u8] {
        self.api.memory.data(&self.store)
    }

    pub fn memory_mut(&mut self) -> &mut [u8] {
        self.api.memory.data_mut(&mut self.store)
    }

    pub fn heap(&mut self) -> Heap<'_> {
        let (runtime, context) = (self.api.runtime, self.api.context);
        Heap::new(self.memory_mut(), runtime, context)
    }

    pub fn bytes_mut(&mut self, address: u32, len: u32) -> Result<&mut [u8]> {
        let range = address as usize..address as usize + len as usize;
        (self.memory_mut().get_mut(range)).ok_or_else(|| format_err!("a wild pointer"))
    }

    pub fn write(&mut self, address: u32, bytes: &[u8]) -> Result<()> {
        Ok((self.api.memory).write(&mut self.store, address as usize, bytes)?)
    }

    pub fn c_string(&self, address: u32) -> Result<String> {
        let rest = self.memory().get(address as usize..).unwrap_or_default();
        let text = std::ffi::CStr::from_bytes_until_nul(rest)?;
        Ok(text.to_string_lossy().into_owned())
    }

    /// Lends `bytes` to the engine, with a zero after them.
    fn lend<T>(&mut self, bytes: &[u8], to: impl FnOnce(&mut Self, u32) -> Result<T>) -> Result<T> {
        let len = u32::try_from(bytes.len())?;
        let address = self.api.malloc.call(&mut self.store, len + 1)?;
        if address == 0 {
            bail!(AllocationFailed);
        }
        self.write(address, bytes)?;
        self.write(address + len, &[0])?;
        let result = to(self, address)?;
        self.api.free.call(&mut self.store, address)?;
        Ok(result)
    }

    pub fn duplicate(&mut self, value: Value) -> Value {
        if value.is_counted() {
            self.heap().add_reference(value);
        }
        value
    }

    pub fn free(&mut self, value: Value) -> Result<()> {
        if value.is_counted() {
            in_context!(self.free_value(value.0))?;
        }
        Ok(())
    }

    pub fn discard(&mut self, completion: Completion) -> Result<()> {
        let (Ok(value) | Err(value)) = completion;
        self.free(value)
    }

    fn complete(&mut self, result: u64) -> Result<Completion> {
        if result != Value::EXCEPTION.0 {
            return Ok(Ok(Value(result)));
        }
        let thrown = (self.api.take_exception).call(&mut self.store, self.api.context)?;
        Ok(Err(Value(thrown)))
    }

    fn eval(&mut self, source: &str, file: &str, flags: u32) -> Result<Completion> {
        let result = self.lend(source.as_bytes(), |js, text| {
            js.lend(file.as_bytes(), |js, file| {
                in_context!(js.eval(text, source.len() as u32, file, flags))
            })
        })?;
        self.complete(result)
    }

    /// Runs a script that may await. Gives a promise of `{ value }`.
    pub fn eval_cell(&mut self, source: &str, file: &str) -> Result<Completion> {
        let result = self.eval(source, file, EVAL_ASYNC)?;
        if result.is_ok() {
            return Ok(result);
        }
        // A bad regular expression gets its position only if the error has no stack by then.
        self.heap().set_stacks_deferred(true);
        let compiled = self.eval(source, file, EVAL_ASYNC | EVAL_COMPILE_ONLY)?;
        self.heap().set_stacks_deferred(false);
        let (kept, spare) = match compiled {
            Ok(_) => (result, compiled),
            Err(_) => (compiled, result),
        };
        self.discard(spare).map(|()| kept)
    }

    pub fn eval_script(&mut self, source: &str, file: &str) -> Result<Completion> {
        self.eval(source, file, 0)
    }

    pub fn eval_module(&mut self, source: &str, file: &str) -> Result<Completion> {
        self.eval(source, file, EVAL_MODULE)
    }

    pub fn compile_module(&mut self, source: &str, file: &str) -> Result<Completion> {
        self.eval(source, file, EVAL_MODULE | EVAL_COMPILE_ONLY)
    }

    /// Takes a compiled module, and gives the promise of its end.
    pub fn evaluate(&mut self, module: Value) -> Result<Completion> {
        let result = in_context!(self.evaluate(module.0))?;
        self.complete(result)
    }

    pub fn namespace(&mut self, module: Value) -> Result<Completion> {
        let namespace = in_context!(self.namespace(module.address()))?;
        self.complete(namespace)
    }

    /// The arguments are only borrowed.
    pub fn call(&mut self, function: Value, arguments: &[Value]) -> Result<Completion> {
        let bytes: Vec<u8> = (arguments.iter())
            .flat_map(|argument| argument.0.to_le_bytes())
            .collect();
        let (this, count) = (Value::UNDEFINED.0, arguments.len() as u32);
        let result = self.lend(&bytes, |js, list| {
            in_context!(js.call(function.0, this, count, list))
        })?;
        self.complete(result)
    }

    /// Runs the first job of the microtask queue.
    pub fn run_job(&mut self) -> Result<Completion> {
        let parameters = (self.api.runtime, self.api.scratch);
        match self.api.run_job.call(&mut self.store, parameters)? {
            ..0 => self.complete(Value::EXCEPTION.0),
            _ => Ok(Ok(Value::UNDEFINED)),
        }
    }

    /// Drops an exception that a built-in function left pending when it was interrupted.
    pub fn clear_exception(&mut self) -> Result<()> {
        let pending = self.complete(Value::EXCEPTION.0)?;
        self.discard(pending)
    }

    /// Takes `thrown`. A native function must return the result.
    pub fn throw(&mut self, thrown: Value) -> Result<Value> {
        in_context!(self.throw(thrown.0)).map(Value)
    }

    pub fn new_object(&mut self) -> Result<Value> {
        (self.api.new_object.call(&mut self.store, self.api.context)).map(Value)
    }

    /// An `Error` with Node's kind of `code`, traced to the code that runs now.
    pub fn new_error(&mut self, message: &str, code: &str) -> Result<Value> {
        let error = Value((self.api.new_error).call(&mut self.store, self.api.context)?);
        if error == Value::EXCEPTION {
            bail!(AllocationFailed);
        }
        for (key, text) in [("message", message), ("code", code)] {
            let text = self.new_string(text)?;
            self.define(error, key, text)?;
        }
        Ok(error)
    }

    pub fn new_string(&mut self, text: &str) -> Result<Value> {
        let string = self.lend(text.as_bytes(), |js, address| {
            in_context!(js.new_string(address, text.len() as u32))
        })?;
        if string == Value::EXCEPTION.0 {
            bail!(AllocationFailed);
        }
        Ok(Value(string))
    }

    /// A `Uint8Array` with a copy of `bytes`.
    pub fn new_bytes(&mut self, bytes: &[u8]) -> Result<Value> {
        let array = self.lend(bytes, |js, address| {
            in_context!(js.new_bytes(address, bytes.len() as u32))
        })?;
        if array == Value::EXCEPTION.0 {
            bail!(AllocationFailed);
        }
        Ok(Value(array))
    }

    /// What a `Uint8Array` holds; `None` for any other value.
    pub fn copy_bytes(&mut self, array: Value) -> Result<Option<Vec<u8>>> {
        self.with_array(array, |bytes, _| bytes.to_vec())
    }

    /// Lends what a `Uint8Array` holds; `None` for any other value.
    pub fn with_array<T>(
        &mut self,
        array: Value,
        work: impl FnOnce(&mut [u8], &mut H) -> T,
    ) -> Result<Option<T>> {
        let address = in_context!(self.find_bytes(self.api.scratch, array.0))?;
        if address == 0 {
            return self.clear_exception().map(|()| None);
        }
        let (memory, host) = self.api.memory.data_and_store_mut(&mut self.store);
        let len = heap::word(memory, self.api.scratch).unwrap_or(0) as usize;
        let bytes = (memory.get_mut(address as usize..address as usize + len))
            .ok_or_else(|| format_err!("a wild pointer"))?;
        Ok(Some(work(bytes, host)))
    }

    /// Throws the engine's own error for a failed allocation.
    pub fn throw_out_of_memory(&mut self) -> Result<Value> {
        let throw = &self.api.throw_out_of_memory;
        throw.call(&mut self.store, self.api.context).map(Value)
    }

    /// A C string that the engine will free, or null after it threw.
    pub fn new_c_string(&mut self, text: &str) -> Result<u32> {
        self.lend(text.as_bytes(), |js, address| {
            in_context!(js.duplicate_c_string(address))
        })
    }

    /// A function that reaches the host's dispatcher with `index` and at least `arity` arguments.
    pub fn new_native(&mut self, name: &str, arity: u32, index: u32) -> Result<Value> {
        self.lend(name.as_bytes(), |js, name| {
            let slot = Slot::Native as u32;
            in_context!(js.new_function(slot, name, arity, FUNCTION_WITH_MAGIC, index)).map(Value)
        })
    }

    /// Shows a string's bytes, in which a lone surrogate is not valid UTF-8. `None` for any other
    /// value, so that no conversion runs a cell's code.
    pub fn with_bytes<T>(
        &mut self,
        string: Value,
        read: impl FnOnce(&[u8], &mut H) -> T,
    ) -> Result<Option<T>> {
        if !string.is_string() {
            return Ok(None);
        }
        let address = in_context!(self.to_c_string(self.api.scratch, string.0, 0))?;
        if address == 0 {
            bail!(AllocationFailed);
        }
        let (memory, host) = self.api.memory.data_and_store_mut(&mut self.store);
        let bytes = heap::word(memory, self.api.scratch)
            .and_then(|len| memory.get(address as usize..)?.get(..len as usize));
        let result = bytes.map(|bytes| read(bytes, host));
        in_context!(self.free_c_string(address))?;
        Ok(result)
    }

    /// A string, cut to about `max_bytes`.
    pub fn text(&mut self, string: Value, max_bytes: usize) -> Result<Option<String>> {
        self.with_bytes(string, |bytes, _| {
            String::from_utf8_lossy(&bytes[..bytes.len().min(max_bytes)]).into_owned()
        })
    }

    pub fn try_get(&mut self, object: Value, key: &str) -> Result<Completion> {
        let value = self.lend(key.as_bytes(), |js, key| in_context!(js.get(object.0, key)))?;
        self.complete(value)
    }

    /// Reads a data property of an object that the prelude made.
    pub fn get(&mut self, object: Value, key: &str) -> Result<Value> {
        (self.try_get(object, key)?).map_err(|_| format_err!("cannot read {key}"))
    }

    /// Takes `value`.
    pub fn define(&mut self, object: Value, key: &str, value: Value) -> Result<()> {
        let defined = self.lend(key.as_bytes(), |js, key| {
            in_context!(js.define(object.0, key, value.0, CONFIGURABLE_WRITABLE))
        })?;
        ensure!(defined >= 0, "cannot define {key}");
        Ok(())
    }

    /// `None` for what is not a promise.
    pub fn promise_state(&mut self, value: Value) -> Result<Option<PromiseState>> {
        Ok(match in_context!(self.promise_state(value.0))? {
            0 => Some(PromiseState::Pending),
            1 => Some(PromiseState::Fulfilled),
            2 => Some(PromiseState::Rejected),
            _ => None,
        })
    }

    pub fn promise_result(&mut self, promise: Value) -> Result<Value> {
        in_context!(self.promise_result(promise.0)).map(Value)
    }

    pub fn mark_handled(&mut self, promise: Value) -> Result<()> {
        in_context!(self.mark_handled(promise.0))
    }

    pub fn proxy_target(&mut self, proxy: Value) -> Result<Completion> {
        let target = in_context!(self.proxy_target(proxy.0))?;
        self.complete(target)
    }

    pub fn proxy_handler(&mut self, proxy: Value) -> Result<Completion> {
        let handler = in_context!(self.proxy_handler(proxy.0))?;
        self.complete(handler)
    }

    pub fn class_name(&mut self, class: u16) -> Result<Value> {
        let parameters = (self.api.runtime, class.into());
        let atom = self.api.class_name.call(&mut self.store, parameters)?;
        let name = in_context!(self.atom_to_string(atom))?;
        in_context!(self.free_atom(atom))?;
        Ok(Value(name))
    }

    pub fn import_meta(&mut self, module: Value) -> Result<Value> {
        in_context!(self.import_meta(module.address())).map(Value)
    }

    pub fn collect_garbage(&mut self) -> Result<()> {
        self.api.run_gc.call(&mut self.store, self.api.runtime)
    }
}
