//! Copies small functions into their callers. wasmtime's own inliner gains less, and makes the
//! first launch three times as slow.

use std::collections::HashMap;
use std::mem::take;

use wasm_encoder::Instruction::{
    self, Block, Br, Call, End, F32Const, F64Const, I32Const, I64Const, If, LocalGet, LocalSet,
    LocalTee, Loop, Return, Unreachable,
};
use wasm_encoder::{BlockType, FuncType, ValType};

use super::program::{Code, Function, Program, nesting};

/// The longest function, in instructions, that each round inlines: anywhere, and in a loop.
const ROUNDS: [(usize, usize); 2] = [(30, 30), (50, 100)];

pub fn inline_small_functions(program: &mut Program) {
    for (anywhere, in_a_loop) in ROUNDS {
        // One that never returns reports a failed assertion.
        let callees: HashMap<u32, (Function, FuncType)> = (program.indices())
            .map(|index| (index, &program[index]))
            .filter(|(_, it)| it.code.len() <= in_a_loop)
            .filter(|(_, it)| !matches!(it.code.last(), Some(Unreachable)) || has_return(it))
            .map(|(index, it)| (index, (it.clone(), program.signature(it).clone())))
            .collect();
        for caller in &mut program.functions {
            inline_into(caller, &callees, anywhere);
        }
    }
}

fn has_return(function: &Function) -> bool {
    function.code.iter().any(|it| matches!(it, Return))
}

fn inline_into(
    caller: &mut Function,
    callees: &HashMap<u32, (Function, FuncType)>,
    longest_outside_loops: usize,
) {
    let mut open_blocks_loop = Vec::new();
    // Copies of one callee never overlap, so they share their locals.
    let mut first_locals = HashMap::new();
    for instruction in take(&mut caller.code) {
        match instruction {
            Block(_) | If(_) => open_blocks_loop.push(false),
            Loop(_) => open_blocks_loop.push(true),
            End => _ = open_blocks_loop.pop(),
            _ => {}
        }
        if let Call(index) = instruction
            && let Some((callee, signature)) = callees.get(&index)
            && (callee.code.len() <= longest_outside_loops || open_blocks_loop.contains(&true))
        {
            let first_local = *first_locals.entry(index).or_insert_with(|| {
                caller.locals.extend(&callee.locals);
                (caller.locals.len() - callee.locals.len()) as u32
            });
            copy(callee, signature, first_local, &mut caller.code);
        } else {
            caller.code.push(instruction);
        }
    }
}

fn copy(callee: &Function, signature: &FuncType, first_local: u32, code: &mut Code) {
    for (number, kind) in callee.locals.iter().enumerate().rev() {
        code.extend((number >= signature.params().len()).then(|| zero(*kind)));
        code.push(LocalSet(first_local + number as u32));
    }
    code.push(Block(match signature.results() {
        [] => BlockType::Empty,
        [result] => BlockType::Result(*result),
        _ => unreachable!("a C function has one result at most"),
    }));
    let mut depth = 0;
    for instruction in &callee.code {
        depth += nesting(instruction);
        code.push(match instruction {
            LocalGet(local) => LocalGet(first_local + local),
            LocalSet(local) => LocalSet(first_local + local),
            LocalTee(local) => LocalTee(first_local + local),
            Return => Br(depth as u32),
            other => other.clone(),
        });
    }
    code.push(End);
}

fn zero(kind: ValType) -> Instruction<'static> {
    match kind {
        ValType::I32 => I32Const(0),
        ValType::I64 => I64Const(0),
        ValType::F32 => F32Const(0.0.into()),
        ValType::F64 => F64Const(0.0.into()),
        _ => unreachable!("the engine's locals are all numbers"),
    }
}
