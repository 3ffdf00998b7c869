//! Edits that hold for the one build of QuickJS whose checksum build.rs accepts.

use std::mem::take;

use wasm_encoder::Instruction::*;
use wasm_encoder::{BlockType, MemArg, ValType};

use super::program::{Code, Function, Program, at_offset, nesting};
use super::ticks::{CHECK_LENGTH, READ_TICK, TICK};
use crate::Result;

const CONTEXT_RUNTIME: u32 = 8;
const CONTEXT_POLL_COUNTDOWN: u32 = 292;
/// The low byte of `dump_flags`, which nothing sets.
const RUNTIME_DUMP_FLAGS: u64 = 761;
const DUMP_BYTECODE_STEP: i32 = 0x80;
const REFERENCE_COUNT_BEFORE: i32 = 4;
/// Compared without sign, this value and all above it have a reference count.
const FIRST_COUNTED_VALUE: i64 = -9 << 32;
/// They fill in the arguments that were given, the missing ones, variables, and captured variables.
const SETUP_LOOPS: usize = 4;

/// `JS_CallInternal`, which runs bytecode.
fn interpreter(program: &Program) -> Result<u32> {
    first_callee(program, program.export("JS_Call")?)
}

fn first_callee(program: &Program, caller: u32) -> Result<u32> {
    let callee = program[caller].code.iter().find_map(|it| match it {
        Call(callee) => Some(*callee),
        _ => None,
    });
    Ok(callee.ok_or("the engine's calls are not where they were")?)
}

/// After every opcode, the interpreter asks whether it should print the next.
pub fn drop_tracing(program: &mut Program) -> Result<()> {
    let interpreter = interpreter(program)?;
    let code = &mut program[interpreter].code;
    let mut rest = take(code).into_iter();
    while let Some(instruction) = rest.next() {
        code.push(instruction);
        let [
            ..,
            I32Load8U(flags),
            I32Const(DUMP_BYTECODE_STEP),
            I32And,
            If(BlockType::Empty),
        ] = code[..]
        else {
            continue;
        };
        if flags.offset != RUNTIME_DUMP_FLAGS {
            continue;
        }
        code.truncate(code.len() - 4);
        // The compiler would keep the loads that lead to the flags, since a load can trap.
        while let [kept @ .., I32Load(_)] | [kept @ .., I32Const(_), I32Add] = &code[..] {
            code.truncate(kept.len());
        }
        code.push(Drop);
        let mut depth = 1;
        while depth > 0 {
            match rest.next() {
                Some(Else) if depth == 1 => return Err("the engine's tracing has changed".into()),
                skipped => depth += nesting(&skipped.unwrap_or(End)),
            }
        }
    }
    Ok(())
}

/// Freeing a value and polling for an interrupt mostly just lower a count. That part becomes a
/// function small enough to inline, which calls the original for all else.
pub fn split_off_fast_paths(program: &mut Program) -> Result<()> {
    let free_in_runtime = program.export("JS_FreeValueRT")?;
    let original = program.add(program[free_in_runtime].clone());
    replace_code(program, free_in_runtime, free_value(&[], original));
    let to_runtime = [I32Load(at_offset(CONTEXT_RUNTIME))];
    let free_in_context = program.export("JS_FreeValue")?;
    replace_code(program, free_in_context, free_value(&to_runtime, original));

    let poll = first_callee(program, interpreter(program)?)?;
    let original = program.add(program[poll].clone());
    replace_code(program, poll, poll_interrupts(original));
    Ok(())
}

/// `code` has two locals of 32 bits, after the parameters.
fn replace_code(program: &mut Program, index: u32, code: Code) {
    let parameters = program.signature(&program[index]).params();
    let locals = [parameters, &[ValType::I32; 2]].concat();
    let type_index = program[index].type_index;
    program[index] = Function {
        type_index,
        locals,
        code,
    };
}

#[rustfmt::skip]
fn free_value(to_runtime: &[wasm_encoder::Instruction<'static>], original: u32) -> Code {
    let (owner, value, address, count) = (0, 1, 2, 3);
    [
        &[
            LocalGet(value), I64Const(FIRST_COUNTED_VALUE), I64GeU, If(BlockType::Empty),
                LocalGet(value), I32WrapI64, I32Const(REFERENCE_COUNT_BEFORE), I32Sub,
                LocalTee(address), I32Load(at_offset(0)),
                LocalTee(count), I32Const(1), I32GtS, If(BlockType::Empty),
                    LocalGet(address), LocalGet(count), I32Const(1), I32Sub, I32Store(at_offset(0)),
                Else,
                    LocalGet(owner),
        ][..],
        to_runtime,
        &[LocalGet(value), Call(original), End, End],
    ]
    .concat()
}

#[rustfmt::skip]
fn poll_interrupts(original: u32) -> Code {
    let (context, count) = (0, 1);
    let countdown = at_offset(CONTEXT_POLL_COUNTDOWN);
    vec![
        LocalGet(context), I32Load(countdown),
        LocalTee(count), I32Const(1), I32GtS, If(BlockType::Result(ValType::I32)),
            LocalGet(context), LocalGet(count), I32Const(1), I32Sub, I32Store(countdown),
            I32Const(0),
        Else,
            LocalGet(context), Call(original),
        End,
    ]
}

/// The loops that set up a call are short, and the dispatch loop that follows them has a check.
pub fn drop_checks_of_setup(program: &mut Program) -> Result<()> {
    let interpreter = interpreter(program)?;
    let code = &mut program[interpreter].code;
    let heads: Vec<_> = (0..code.len())
        .filter(|it| matches!(code[*it], Loop(_)))
        .take(SETUP_LOOPS)
        .collect();
    for head in heads.into_iter().rev() {
        code.drain(head + 1..=head + CHECK_LENGTH);
    }
    Ok(())
}

/// The interpreter looks an opcode up in a table of labels, and that label in a jump table. Now
/// one jump table does both. It also does the work of the loop's check, since a tick makes any
/// opcode fall to the default case.
pub fn shorten_dispatch(program: &mut Program, memory: &[u8]) -> Result<()> {
    const CHANGED: &str = "the engine's dispatch of opcodes has changed";
    let interpreter = interpreter(program)?;
    let code = &mut program[interpreter].code;
    let (start, opcode, targets) = (code.windows(7).enumerate())
        .find_map(|(start, window)| match window {
            [
                LocalTee(opcode),
                I32Const(2),
                I32Shl,
                I32Load(labels),
                I32Const(first),
                I32Sub,
                BrTable(targets, default),
            ] => {
                let targets = targets_by_opcode(memory, *labels, *first, targets, *default);
                Some((start, *opcode, targets))
            }
            _ => None,
        })
        .ok_or(CHANGED)?;
    let head = (code[..start].iter().rposition(|it| matches!(it, Loop(_)))).ok_or(CHANGED)?;
    let depth: i32 = code[head + 1..start].iter().map(nesting).sum();
    let check = head + 1..head + 1 + CHECK_LENGTH;

    let mut dispatch = vec![LocalSet(opcode), Block(BlockType::Empty), LocalGet(opcode)];
    dispatch.extend(READ_TICK);
    dispatch.extend([I32Or, BrTable(targets.into(), 0), End]);
    dispatch.extend_from_slice(&code[check.clone()]);
    dispatch.push(Br(depth as u32));
    code.splice(start..start + 7, dispatch);

    // Every case computes the address after its next opcode. Doing it here frees a register.
    let step @ [LocalGet(_), I32Const(1), I32Add, LocalSet(_)] = &code[head - 5..head - 1] else {
        return Err(CHANGED.into());
    };
    code.splice(check, step.to_vec());
    Ok(())
}

/// As seen from inside one more block.
fn targets_by_opcode(
    memory: &[u8],
    labels: MemArg,
    first_label: i32,
    targets: &[u32],
    default: u32,
) -> Vec<u32> {
    let (labels, _) = memory[labels.offset as usize..].as_chunks();
    (labels[..TICK as usize].iter())
        .map(|label| (i32::from_le_bytes(*label) - first_label) as usize)
        .map(|case| targets.get(case).unwrap_or(&default) + 1)
        .collect()
}
