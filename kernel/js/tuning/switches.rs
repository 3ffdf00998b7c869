//! Turns a jump table with few cases into comparisons, which are faster.

use std::mem::take;

use wasm_encoder::Instruction::{Br, BrIf, BrTable, I32Const, I32Eq, LocalGet, LocalSet};
use wasm_encoder::ValType;

use super::program::Program;

const MOST_CASES: usize = 4;

pub fn shorten(program: &mut Program) {
    for function in &mut program.functions {
        for instruction in take(&mut function.code) {
            let BrTable(targets, default) = &instruction else {
                function.code.push(instruction);
                continue;
            };
            let cases = (0..).zip(targets.iter()).filter(|(_, it)| *it != default);
            if cases.clone().count() > MOST_CASES {
                function.code.push(instruction);
                continue;
            }
            let value = function.add_local(ValType::I32);
            function.code.push(LocalSet(value));
            for (case, target) in cases {
                (function.code).extend([LocalGet(value), I32Const(case), I32Eq, BrIf(*target)]);
            }
            function.code.push(Br(*default));
        }
    }
}
