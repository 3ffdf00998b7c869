//! Makes running code call the host once a word of its memory is set. src/engine/ticker.rs sets it.
//!
//! Code can run for long only by going round a loop or a circle of calls, so only those look.

use std::collections::{HashMap, HashSet};
use std::mem::take;

use wasm_encoder::BlockType;
use wasm_encoder::Instruction::{
    self, Call, CallIndirect, End, I32Const, I32Load, I32Store, If, Loop,
};

use super::program::{Function, Program, at_offset};
use crate::Result;

/// It lies in the stack that the engine was linked with, which goes unused.
pub const TICK_ADDRESS: u32 = 512 << 10;
/// What the word is set to. It is above every opcode, for the interpreter's sake.
pub const TICK: u32 = 1 << 8;
/// The host's function, just past the engine's own in the function table.
pub const TICK_SLOT: u32 = 533;

pub const READ_TICK: [Instruction<'static>; 2] = [I32Const(0), I32Load(at_offset(TICK_ADDRESS))];
/// In instructions.
pub const CHECK_LENGTH: usize = 5;

pub fn add_checks(program: &mut Program) -> Result<()> {
    let mut walk = Walk::default();
    let checked = program.indices();
    checked.clone().for_each(|it| walk.visit(program, it));

    let heed = add_host_call(program)?;
    let [base, load] = READ_TICK;
    let check: [_; CHECK_LENGTH] = [base, load, If(BlockType::Empty), Call(heed), End];
    for caller in checked {
        let function = &mut program[caller];
        for instruction in take(&mut function.code) {
            // A circle through the table, or through another module, has an indirect call in it.
            let may_recur = match instruction {
                Call(callee) => walk.closing_calls.contains(&(caller, callee)),
                CallIndirect { .. } => true,
                _ => false,
            };
            let is_loop = matches!(instruction, Loop(_));
            if may_recur {
                function.code.extend_from_slice(&check);
            }
            function.code.push(instruction);
            if is_loop {
                function.code.extend_from_slice(&check);
            }
        }
    }
    Ok(())
}

/// Clears the word and calls the host. That goes through the table, since an import would
/// renumber every function.
fn add_host_call(program: &mut Program) -> Result<u32> {
    let type_index = (program.types.iter())
        .position(|it| it.params().is_empty() && it.results().is_empty())
        .ok_or("the module has no type for a function without arguments")?
        as u32;
    let call = CallIndirect {
        type_index,
        table_index: 0,
    };
    Ok(program.add(Function {
        type_index,
        locals: Vec::new(),
        code: vec![
            I32Const(0),
            I32Const(0),
            I32Store(at_offset(TICK_ADDRESS)),
            I32Const(TICK_SLOT as i32),
            call,
        ],
    }))
}

/// Walks the direct calls depth first. Each circle of them holds one that leads back into the path.
#[derive(Default)]
struct Walk {
    is_on_path: HashMap<u32, bool>,
    /// From caller to callee.
    closing_calls: HashSet<(u32, u32)>,
}

impl Walk {
    fn visit(&mut self, program: &Program, caller: u32) {
        if self.is_on_path.contains_key(&caller) || !program.indices().contains(&caller) {
            return;
        }
        self.is_on_path.insert(caller, true);
        for instruction in &program[caller].code {
            if let Call(callee) = *instruction {
                self.visit(program, callee);
                if self.is_on_path.get(&callee) == Some(&true) {
                    self.closing_calls.insert((caller, callee));
                }
            }
        }
        self.is_on_path.insert(caller, false);
    }
}
