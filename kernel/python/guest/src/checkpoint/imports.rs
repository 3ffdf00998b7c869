//! The slots through which loaded libraries call the C library, and which can be pointed elsewhere.
//!
//! Only a promoted checkpoint does that, before its threads run.

use std::ffi::{CStr, c_char, c_int};

use libc::{Elf64_Rela, Elf64_Sym};
use rustix::mm::{MprotectFlags, mprotect};

// The tags of elf(5).
const NAMES: usize = 5;
const SYMBOLS: usize = 6;
/// Each table of relocations, with its size and the count of those at its start that have no name.
const TABLES: [(usize, usize, Option<usize>); 2] = [(7, 8, Some(0x6fff_fff9)), (23, 2, None)];

/// The public start of the loader's `link_map`.
#[repr(C)]
pub struct Library {
    base: usize,
    name: *const c_char,
    /// Tags, each with its value. The loader has turned offsets into addresses.
    dynamic: *const [usize; 2],
    next: *const Library,
}

#[repr(C)]
struct LoaderState {
    version: c_int,
    first: *const Library,
}

unsafe extern "C" {
    /// The list that debuggers read. `dl_iterate_phdr` takes a lock, which a thread may hold.
    static _r_debug: LoaderState;
    /// The guest's own tags.
    static _DYNAMIC: [usize; 2];
}

/// A function that a library takes from another.
pub struct Import {
    pub name: &'static [u8],
    slot: *mut usize,
}

/// All but the guest, whose stand-ins call the originals.
///
/// # Safety
/// No other thread may run until the caller is done with them.
pub unsafe fn libraries() -> impl Iterator<Item = &'static Library> {
    // SAFETY: the loader keeps its list well formed at every step.
    let all = unsafe { std::iter::successors(_r_debug.first.as_ref(), |it| it.next.as_ref()) };
    all.filter(|library| library.dynamic != &raw const _DYNAMIC)
}

impl Library {
    pub fn is_named(&self, part: &str) -> bool {
        // SAFETY: the loader gives each library a path, if only an empty one.
        let path = unsafe { CStr::from_ptr(self.name) };
        path.to_string_lossy().contains(part)
    }

    pub fn imports(&self) -> impl Iterator<Item = Import> {
        let tables = self.address(SYMBOLS).zip(self.address(NAMES));
        let relocations = TABLES
            .into_iter()
            .filter_map(|table| self.relocations(table));
        relocations.flatten().filter_map(move |relocation| {
            let (symbols, names) = tables?;
            let slot = (self.base + relocation.r_offset as usize) as *mut usize;
            // SAFETY: the loader has mapped the tables, and each relocation points into them.
            unsafe {
                let symbol = *(symbols as *const Elf64_Sym).add((relocation.r_info >> 32) as usize);
                let is_import = symbol.st_shndx == 0 && symbol.st_name != 0;
                // A smaller value is an offset still, in a library that a thread is loading.
                let is_ready = || slot.is_aligned() && *slot >= self.base.min(1 << 32);
                (is_import && relocation.r_addend == 0 && is_ready()).then(|| Import {
                    name: CStr::from_ptr((names + symbol.st_name as usize) as _).to_bytes(),
                    slot,
                })
            }
        })
    }

    fn relocations(&self, table: (usize, usize, Option<usize>)) -> Option<&[Elf64_Rela]> {
        let (start, bytes, nameless) = table;
        let count = self.value(bytes)? / size_of::<Elf64_Rela>();
        // SAFETY: the loader has mapped the table.
        let all = unsafe { std::slice::from_raw_parts(self.address(start)? as _, count) };
        all.get(nameless.and_then(|tag| self.value(tag)).unwrap_or(0)..)
    }

    fn address(&self, tag: usize) -> Option<usize> {
        self.value(tag).filter(|address| *address >= self.base)
    }

    fn value(&self, tag: usize) -> Option<usize> {
        let first = (!self.dynamic.is_null()).then_some(self.dynamic)?;
        // SAFETY: a tag of 0 ends them.
        let entries = (0..).map(|index| unsafe { *first.add(index) });
        let mut entries = entries.take_while(|[found, _]| *found != 0);
        entries.find(|[found, _]| *found == tag).map(|[_, it]| it)
    }
}

impl Import {
    pub fn target(&self) -> *const () {
        // SAFETY: `imports` has read it.
        unsafe { *self.slot as _ }
    }

    /// # Safety
    /// `function` must have the signature of the one that it replaces.
    pub unsafe fn divert(&self, function: *const ()) -> rustix::io::Result<()> {
        let page = rustix::param::page_size();
        let start = self.slot.map_addr(|address| address - address % page);
        // SAFETY: the page holds data, and the caller vouches for the function.
        unsafe {
            mprotect(
                start.cast(),
                page,
                MprotectFlags::READ | MprotectFlags::WRITE,
            )?;
            *self.slot = function.addr();
        }
        Ok(())
    }
}
