//! A WebAssembly module whose functions can be edited, and added to.

use std::collections::HashMap;
use std::ops::{Index, IndexMut, Range};

use wasm_encoder::reencode::{Reencode, RoundtripReencoder};
use wasm_encoder::{
    CodeSection, FuncType, FunctionSection, Instruction, MemArg, Module, RawSection, ValType,
};
use wasmparser::{ExternalKind, FunctionBody, Parser, Payload, TypeRef};

use crate::Result;

pub type Code = Vec<Instruction<'static>>;

#[derive(Clone)]
pub struct Function {
    pub type_index: u32,
    /// The parameters come first.
    pub locals: Vec<ValType>,
    /// It lacks the final `end`.
    pub code: Code,
}

impl Function {
    pub fn add_local(&mut self, kind: ValType) -> u32 {
        self.locals.push(kind);
        self.locals.len() as u32 - 1
    }
}

pub struct Program {
    wasm: &'static [u8],
    pub types: Vec<FuncType>,
    exports: HashMap<&'static str, u32>,
    /// Imported functions take the first indices.
    imported: u32,
    pub functions: Vec<Function>,
}

impl Program {
    pub fn read(wasm: &'static [u8]) -> Result<Self> {
        let mut program = Self {
            wasm,
            types: Vec::new(),
            exports: HashMap::new(),
            imported: 0,
            functions: Vec::new(),
        };
        let mut type_indices: Vec<u32> = Vec::new();
        for payload in Parser::new(0).parse_all(wasm) {
            match payload? {
                Payload::TypeSection(types) => {
                    for kind in types.into_iter_err_on_gc_types() {
                        program.types.push(RoundtripReencoder.func_type(kind?)?);
                    }
                }
                Payload::ImportSection(imports) => {
                    for import in imports.into_imports() {
                        program.imported += u32::from(matches!(import?.ty, TypeRef::Func(_)));
                    }
                }
                Payload::FunctionSection(indices) => {
                    type_indices = indices.into_iter().collect::<wasmparser::Result<_>>()?;
                }
                Payload::ExportSection(exports) => {
                    for export in exports {
                        let export = export?;
                        if export.kind == ExternalKind::Func {
                            program.exports.insert(export.name, export.index);
                        }
                    }
                }
                Payload::CodeSectionEntry(body) => {
                    program.read_function(type_indices[program.functions.len()], &body)?;
                }
                _ => {}
            }
        }
        Ok(program)
    }

    fn read_function(&mut self, type_index: u32, body: &FunctionBody<'static>) -> Result<()> {
        let mut locals = self.types[type_index as usize].params().to_vec();
        for run in body.get_locals_reader()? {
            let (count, kind) = run?;
            locals.extend(vec![RoundtripReencoder.val_type(kind)?; count as usize]);
        }
        let mut code = Code::new();
        for operator in body.get_operators_reader()? {
            code.push(RoundtripReencoder.instruction(operator?)?);
        }
        code.pop();
        self.add(Function {
            type_index,
            locals,
            code,
        });
        Ok(())
    }

    pub fn write(&self) -> Result<Vec<u8>> {
        let (mut type_indices, mut bodies) = (FunctionSection::new(), CodeSection::new());
        for function in &self.functions {
            let own_locals = &function.locals[self.signature(function).params().len()..];
            let mut body = wasm_encoder::Function::new_with_locals_types(own_locals.to_vec());
            for instruction in function.code.iter().chain([&Instruction::End]) {
                body.instruction(instruction);
            }
            type_indices.function(function.type_index);
            bodies.function(&body);
        }
        let mut module = Module::new();
        for payload in Parser::new(0).parse_all(self.wasm) {
            let payload = payload?;
            match (&payload, payload.as_section()) {
                (Payload::FunctionSection(_), _) => module.section(&type_indices),
                (Payload::CodeSectionStart { .. }, _) => module.section(&bodies),
                (_, Some((id, range))) => {
                    let data = &self.wasm[range];
                    module.section(&RawSection { id, data })
                }
                (_, None) => continue,
            };
        }
        Ok(module.finish())
    }

    pub fn add(&mut self, function: Function) -> u32 {
        self.functions.push(function);
        self.indices().end - 1
    }

    /// Of the functions that are not imported.
    pub fn indices(&self) -> Range<u32> {
        self.imported..self.imported + self.functions.len() as u32
    }

    pub fn signature(&self, function: &Function) -> &FuncType {
        &self.types[function.type_index as usize]
    }

    pub fn export(&self, name: &str) -> Result<u32> {
        Ok(*(self.exports.get(name)).ok_or(format!("the engine lacks {name}"))?)
    }
}

impl Index<u32> for Program {
    type Output = Function;

    fn index(&self, index: u32) -> &Function {
        &self.functions[(index - self.imported) as usize]
    }
}

impl IndexMut<u32> for Program {
    fn index_mut(&mut self, index: u32) -> &mut Function {
        &mut self.functions[(index - self.imported) as usize]
    }
}

/// Of an access to 32 bits.
pub const fn at_offset(offset: u32) -> MemArg {
    MemArg {
        offset: offset as u64,
        align: 2,
        memory_index: 0,
    }
}

/// How an instruction changes the number of open blocks.
pub fn nesting(instruction: &Instruction<'_>) -> i32 {
    match instruction {
        Instruction::Block(_) | Instruction::Loop(_) | Instruction::If(_) => 1,
        Instruction::End => -1,
        _ => 0,
    }
}
