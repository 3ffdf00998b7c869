//! TypeScript as JavaScript. Nothing is checked, and no line moves.
//!
//! Types are overwritten with spaces, and enums and parameter properties are spelled out in place.
//! oxc's transformer would print the code anew, and it needs the real text where only an outline
//! is safe to parse.

mod classes;
mod enums;
mod eraser;
mod modules;
mod names;
#[cfg(test)]
mod tests;

use oxc_allocator::Allocator;
use oxc_ast_visit::Visit;

use self::eraser::Eraser;
use self::names::Names;
use crate::rewrite::{self, Fault, Syntax, SyntaxError, edits, outline};

/// The JavaScript for a cell or a module. It needs up to 48 MiB of stack.
pub(crate) fn strip(code: &str) -> Result<String, SyntaxError> {
    erase(code).map_err(|fault| fault.locate(code))
}

fn erase(code: &str) -> Result<String, Fault> {
    // Even short TypeScript can make the parser read it over and over, so all of it gets an outline.
    let outline = outline::of(code, Syntax::TypeScript)?;
    let (arena, text) = (Allocator::default(), outline.text.as_str());
    let (program, braces) =
        rewrite::parse_cell(&arena, text, Syntax::TypeScript, || outline.last_braces)?;
    let object = braces.and_then(|braces| {
        let padded = " ".repeat(braces.start as usize) + braces.source_text(text);
        let parser = rewrite::parser(&arena, arena.alloc_str(&padded), Syntax::TypeScript);
        parser.parse_expression().ok()
    });

    let names = Names::of(&program, object.as_ref())?;
    let mut eraser = Eraser::new(code, text);
    eraser.visit_program(&program);
    object.iter().for_each(|it| eraser.visit_expression(it));
    modules::erase_types(&mut eraser, &program, &names);
    Ok(edits::apply(code, eraser.finish()?.iter().collect()).into_owned())
}
