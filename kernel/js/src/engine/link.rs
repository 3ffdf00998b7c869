//! Instantiates the engine and links its extensions, which are `dylink.0` side modules.
//!
//! Every instance lays out its function table alike, so one instance's memory fits any other.

use std::sync::Arc;

use wasmtime::{
    Extern, ExternType, Func, FuncType, Global, GlobalType, ImportType, Instance, Memory,
    Mutability, Ref, Result, Store, Table, Val, ValType, WasmParams, WasmResults, ensure,
    format_err,
};

use super::api::{Api, HostState, Js};
use super::code::{Code, GUEST_STACK, MAIN, Part, STACK_SLACK};
use super::heap::Slot;
use super::memory_image::PAGE;
use super::placement::Placement;
use super::system;
use super::value::Value;

/// The host's functions that the engine calls, each with the signature that its caller expects.
pub(crate) struct Callbacks {
    pub tick: Func,
    pub native: Func,
    pub interrupt: Func,
    pub promise_event: Func,
    pub rejection: Func,
    pub resolve_module: Func,
    pub load_module: Func,
}

/// Ties a new store to its host, before any code runs in it.
pub(crate) type Connect<H> = fn(&mut Store<H>) -> Callbacks;

/// They are in the order of [`Slot`].
fn slot_functions<H: HostState>(store: &mut Store<H>, connect: Connect<H>) -> [Func; 8] {
    let callbacks = connect(store);
    [
        callbacks.tick,
        callbacks.native,
        callbacks.interrupt,
        callbacks.promise_event,
        callbacks.rejection,
        callbacks.resolve_module,
        callbacks.load_module,
        Func::wrap(store, |_: u32, _: u32, _: u32| Value::UNDEFINED.0),
    ]
}

/// Starts the first instance from nothing.
pub(super) fn boot<H: HostState>(
    code: &Code,
    store: &mut Store<H>,
    connect: Connect<H>,
) -> Result<Placement> {
    let mut placement = Placement::default();
    let main = Main::new(code, store, connect, &placement)?;
    write_data(store, &MAIN, 0)?;
    main.call::<_, ()>(store, "_initialize", ())?;

    // The stack that the engine was linked with holds too few calls.
    let stack_size = STACK_SLACK + GUEST_STACK;
    let block: u32 = main.call(store, "calloc", (stack_size + PAGE as u32, 1))?;
    let start = (block as usize).next_multiple_of(PAGE);
    placement.stack = start..start + stack_size as usize;
    main.use_stack(store, &placement)?;

    let failed: i32 = main.call(store, "qjs_init", ())?;
    ensure!(block != 0 && failed == 0, "the engine did not start");
    let runtime = main.call(store, "qjs_get_runtime_ptr", ())?;
    let context = main.call(store, "qjs_get_context_ptr", ())?;
    (placement.runtime, placement.context) = (runtime, context);
    placement.scratch = main.call(store, "malloc", 8)?;
    main.bind(store, &placement)?;

    for (part, module) in &code.extensions {
        let base = main.call(store, "calloc", (part.memory_size, 1))?;
        placement.extension_bases.push(base);
        let extension = main.link(store, part, module, base)?;
        write_data(store, part, base)?;
        for name in ["__wasm_apply_data_relocs", "__wasm_call_ctors"] {
            if let Some(setup) = extension.get_func(&mut *store, name) {
                setup.call(&mut *store, &[], &mut [])?;
            }
        }
        let init = format!("qjs_ext_{}_init", part.name);
        let init = extension.get_typed_func::<_, i32>(&mut *store, &init)?;
        let failed = init.call(&mut *store, (context, runtime))?;
        ensure!(failed == 0, "the {} extension did not start", part.name);
    }

    main.call::<_, ()>(store, "JS_SetMaxStackSize", (runtime, GUEST_STACK))?;
    for (setter, slot) in [
        ("JS_SetInterruptHandler", Slot::Interrupt),
        ("JS_SetPromiseHook", Slot::PromiseEvent),
        ("JS_SetHostPromiseRejectionTracker", Slot::Rejection),
    ] {
        main.call::<_, ()>(store, setter, (runtime, slot as u32, 0))?;
    }
    let (resolve, load) = (Slot::ResolveModule as u32, Slot::LoadModule as u32);
    main.call::<_, ()>(store, "JS_SetModuleLoaderFunc", (runtime, resolve, load, 0))?;
    Ok(placement)
}

/// Makes an instance that runs nothing until its memory, of `size` bytes, has been filled in.
pub(super) fn attach<H: HostState>(
    code: &Code,
    store: &mut Store<H>,
    connect: Connect<H>,
    placement: &Placement,
    size: usize,
) -> Result<Memory> {
    let main = Main::new(code, store, connect, placement)?;
    let missing = size - main.memory.data_size(&*store);
    main.memory.grow(&mut *store, (missing / PAGE) as u64)?;
    main.use_stack(store, placement)?;
    for ((part, module), base) in code.extensions.iter().zip(&placement.extension_bases) {
        main.link(store, part, module, *base)?;
    }
    Ok(main.memory)
}

fn write_data(store: &mut Store<impl HostState>, part: &Part, base: u32) -> Result<()> {
    Js::of(store).write(base + part.data_offset, part.data)
}

/// The engine's main module, instantiated.
struct Main {
    instance: Instance,
    memory: Memory,
    table: Table,
}

impl Main {
    fn new<H: HostState>(
        code: &Code,
        store: &mut Store<H>,
        connect: Connect<H>,
        placement: &Placement,
    ) -> Result<Self> {
        let functions = slot_functions(store, connect);
        let imports = (code.main.imports())
            .map(|import| host_import(store, &import))
            .collect::<Result<Vec<_>>>()?;
        let instance = Instance::new(&mut *store, &code.main, &imports)?;
        let memory = instance.get_memory(&mut *store, "memory");
        let table = instance.get_table(&mut *store, "__indirect_function_table");
        let (memory, table) = memory.zip(table).ok_or_else(|| missing("memory"))?;
        let main = Self {
            instance,
            memory,
            table,
        };
        ensure!(table.size(&*store) == Slot::Tick as u64);
        for function in functions {
            table.grow(&mut *store, 1, function.into())?;
        }
        main.bind(store, placement)?;
        Ok(main)
    }

    fn bind(&self, store: &mut Store<impl HostState>, placement: &Placement) -> Result<()> {
        let api = Api::new(store, self.instance, self.memory, placement)?;
        *store.data_mut().api() = Some(Arc::new(api));
        Ok(())
    }

    fn call<P: WasmParams, R: WasmResults>(
        &self,
        store: &mut Store<impl HostState>,
        name: &str,
        parameters: P,
    ) -> Result<R> {
        let function = self.instance.get_typed_func(&mut *store, name)?;
        function.call(store, parameters)
    }

    fn use_stack(&self, store: &mut Store<impl HostState>, placement: &Placement) -> Result<()> {
        let pointer = self.instance.get_global(&mut *store, "__stack_pointer");
        let pointer = pointer.ok_or_else(|| missing("__stack_pointer"))?;
        pointer.set(store, Val::I32(placement.stack.end as i32))
    }

    fn link(
        &self,
        store: &mut Store<impl HostState>,
        part: &Part,
        module: &wasmtime::Module,
        memory_base: u32,
    ) -> Result<Instance> {
        let table_base = (self.table).grow(&mut *store, part.table_size.into(), Ref::Func(None))?;
        let mut imports = Vec::new();
        for import in module.imports() {
            let exported = self.instance.get_export(&mut *store, import.name());
            imports.push(match (import.module(), import.name(), exported) {
                ("env", "__memory_base", _) => {
                    global(store, Mutability::Const, memory_base.into())?
                }
                ("env", "__table_base", _) => global(store, Mutability::Const, table_base)?,
                ("GOT.func", _, Some(Extern::Func(function))) => {
                    let index = self.table.grow(&mut *store, 1, function.into())?;
                    global(store, Mutability::Var, index)?
                }
                // The package leaves the addresses of symbols that nothing defines null.
                ("GOT.func" | "GOT.mem", ..) => global(store, Mutability::Var, 0)?,
                (_, _, Some(exported)) => exported,
                (_, _, None) => host_import(store, &import)?,
            });
        }
        Instance::new(store, module, &imports)
    }
}

fn global(store: &mut Store<impl HostState>, mutability: Mutability, value: u64) -> Result<Extern> {
    let kind = GlobalType::new(ValType::I32, mutability);
    Ok(Global::new(store, kind, Val::I32(value as i32))?.into())
}

fn host_import(store: &mut Store<impl HostState>, import: &ImportType<'_>) -> Result<Extern> {
    let ExternType::Func(signature) = import.ty() else {
        return Err(missing(import.name()));
    };
    let function = system::import(store, import.name())
        .unwrap_or_else(|| own_export(store, signature, import.name().to_owned()));
    Ok(function.into())
}

/// A C++ extension imports weak symbols that it defines itself. Any other import traps if called.
fn own_export(store: &mut Store<impl HostState>, signature: FuncType, name: String) -> Func {
    Func::new(store, signature, move |mut caller, parameters, results| {
        let function = caller.get_export(&name).and_then(Extern::into_func);
        (function.ok_or_else(|| missing(&name))?).call(caller, parameters, results)
    })
}

fn missing(name: &str) -> wasmtime::Error {
    format_err!("the engine lacks {name}")
}
