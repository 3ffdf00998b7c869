//! Turns a cell into a script for the engine.
//!
//! Declarations stay as they were written, so the engine itself gives them their scope, dead zone
//! and constness. This module only lists the declared names, for `prelude/scope.js` to make room
//! for them, and replaces what a script cannot hold: imports, exports, a top-level `return` and a
//! final object literal. No line moves.
//!
//! Parsing needs up to 48 MiB of stack.

pub(crate) mod edits;
mod imports;
mod nesting;
pub(crate) mod outline;
mod statements;
mod syntax_error;
#[cfg(test)]
pub(crate) mod tests;

use std::borrow::Cow;

use oxc_allocator::Allocator;
use oxc_ast::ast::{Expression, ObjectPropertyKind, Program, Statement};
use oxc_parser::{ParseOptions, Parser};
use oxc_span::{SourceType, Span};
use serde::Deserialize;

use self::edits::{Edit, RUNTIME};
pub(crate) use self::nesting::{Syntax, TOO_DEEP};
use self::outline::Outline;
use self::statements::Plan;
pub(crate) use self::syntax_error::{Fault, SyntaxError};

/// Source this short cannot nest deeply enough to matter, so it is parsed as it is.
const SHORT_SOURCE: usize = 1024;

/// What `declare` in `prelude/scope.js` found out about the names of a cell.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Answer {
    /// Some name has a value already, which it keeps until its declaration runs.
    redeclares: bool,
    /// The lexical declarations, by index, that name a function of an earlier cell.
    as_var: Vec<usize>,
}

/// A cell without syntax errors, as far as they show without looking at scopes.
#[derive(Debug)]
pub(crate) struct ParsedCell<'a> {
    code: &'a str,
    plan: Plan,
}

impl<'a> ParsedCell<'a> {
    /// The argument for `declare`, unless the cell declares nothing.
    pub(crate) fn declarations(&self) -> Option<String> {
        let Plan {
            lexical, hoisted, ..
        } = &self.plan;
        if lexical.is_empty() && hoisted.is_empty() {
            return None;
        }
        let lexical: Vec<_> = lexical
            .iter()
            .map(|declaration| &declaration.names)
            .collect();
        Some(serde_json::json!({ "lexical": lexical, "hoisted": hoisted }).to_string())
    }

    /// The script to evaluate, given what `declare` answered, or `""` if it was not called.
    pub(crate) fn script(&self, answer: &str) -> Cow<'a, str> {
        let answer: Answer = serde_json::from_str(answer).unwrap_or_default();
        let opening = answer.redeclares.then(|| {
            let directive = if self.plan.strict {
                "'use strict';"
            } else {
                ""
            };
            Edit::insert(0, format!("{directive}{RUNTIME}.begin();"))
        });
        let as_var = (self.plan.lexical.iter().enumerate())
            .filter(|(index, _)| answer.as_var.binary_search(index).is_ok())
            .flat_map(|(_, declaration)| &declaration.as_var);
        edits::apply(
            self.code,
            opening
                .iter()
                .chain(as_var)
                .chain(&self.plan.edits)
                .collect(),
        )
    }
}

pub(crate) fn parse(code: &str) -> Result<ParsedCell<'_>, SyntaxError> {
    let plan = if needs_no_outline(code) {
        plan(code, code, || {
            outline::of(code, Syntax::JavaScript).ok()?.last_braces
        })
    } else {
        outline::of(code, Syntax::JavaScript)
            .and_then(|Outline { text, last_braces }| plan(code, &text, || last_braces))
    };
    plan.map(|plan| ParsedCell { code, plan })
        .map_err(|fault| fault.locate(code))
}

/// Lets `look` see the tree of any source that parses. Literals may be blank in it.
///
/// Chains of members and operators nest without limit there, so `look` must bound its own recursion.
pub(crate) fn with_program<T>(code: &str, look: impl FnOnce(&Program<'_>) -> T) -> Option<T> {
    let text = match needs_no_outline(code) {
        true => Cow::Borrowed(code),
        false => Cow::Owned(outline::of(code, Syntax::JavaScript).ok()?.text),
    };
    let arena = Allocator::default();
    let program = parse_program(&arena, &text, Syntax::JavaScript).ok()?;
    Some(look(&program))
}

/// To the engine `<!--` opens a comment, which the parser learns only from an outline.
fn needs_no_outline(code: &str) -> bool {
    code.len() <= SHORT_SOURCE && !code.contains("<!--")
}

/// `text` is `code` or its outline. Both have the same offsets.
fn plan(code: &str, text: &str, last_braces: impl FnOnce() -> Option<Span>) -> Result<Plan, Fault> {
    let arena = Allocator::default();
    let (program, object) = parse_cell(&arena, text, Syntax::JavaScript, last_braces)?;
    let object = object.or_else(|| final_block_as_object(&arena, text, &program));
    let mut plan = Plan::of(code, &program)?;
    plan.edits.extend(imports::metas(text, object));
    if let Some(braces) = object {
        plan.edits.extend([
            Edit::insert(braces.start, ";("),
            Edit::insert(braces.end, ")"),
        ]);
    }
    Ok(plan)
}

/// A final object literal that is no block is left out of the program, and its place is returned.
pub(crate) fn parse_cell<'a>(
    arena: &'a Allocator,
    text: &'a str,
    syntax: Syntax,
    last_braces: impl FnOnce() -> Option<Span>,
) -> Result<(Program<'a>, Option<Span>), Fault> {
    let fault = match parse_program(arena, text, syntax) {
        Ok(program) => return Ok((program, None)),
        Err(fault) => fault,
    };
    let braces = last_braces()
        .filter(|span| is_object(arena, span.source_text(text), syntax, Methods::Allowed))
        .ok_or(fault)?;
    let program = parse_program(arena, &text[..braces.start as usize], syntax)?;
    Ok((program, Some(braces)))
}

pub(crate) fn parser<'a>(arena: &'a Allocator, text: &'a str, syntax: Syntax) -> Parser<'a> {
    let options = ParseOptions {
        allow_return_outside_function: true,
        ..ParseOptions::default()
    };
    let kind = SourceType::mjs().with_typescript(syntax == Syntax::TypeScript);
    Parser::new(arena, text, kind).with_options(options)
}

fn parse_program<'a>(
    arena: &'a Allocator,
    text: &'a str,
    syntax: Syntax,
) -> Result<Program<'a>, Fault> {
    let parsed = parser(arena, text, syntax).parse();
    let Some(error) = parsed.diagnostics.first() else {
        return Ok(parsed.program);
    };
    let label = error
        .labels
        .iter()
        .find(|label| label.primary())
        .or(error.labels.first());
    let offset = label.map_or(text.len(), |label| label.offset() as usize);
    let mut message = error.message.to_string();
    if syntax == Syntax::JavaScript && looks_like_a_type(text, offset) {
        message.push_str(". If this is TypeScript, run it with the language ts");
    }
    Err(Fault::new(message, offset))
}

/// Whether an error is at a type annotation, or after a word that opens a type's declaration.
fn looks_like_a_type(text: &str, offset: usize) -> bool {
    let Some((before, after)) = text.split_at_checked(offset) else {
        return false;
    };
    let after_name = after.trim_start_matches(char::is_alphanumeric);
    after_name.starts_with(':') && !before.ends_with(['\'', '"'])
        || after.trim_start().starts_with("as ")
        || matches!(
            before.split_whitespace().next_back(),
            Some("interface" | "type")
        )
}

/// `{ a }` and `{ a: 1 }` are blocks too, but at the end of a cell nobody means that.
fn final_block_as_object(arena: &Allocator, text: &str, program: &Program<'_>) -> Option<Span> {
    let mut statements =
        (program.body.iter().rev()).filter(|it| !matches!(it, Statement::EmptyStatement(_)));
    let Statement::BlockStatement(block) = statements.next()? else {
        return None;
    };
    let has_purpose = !block.body.is_empty() || statements.next().is_none();
    (has_purpose
        && is_object(
            arena,
            block.span.source_text(text),
            Syntax::JavaScript,
            Methods::Refused,
        ))
    .then_some(block.span)
}

#[derive(PartialEq)]
enum Methods {
    Allowed,
    /// For text that is a good block: `{ if (a) { b } }` also reads as an object with a method `if`.
    Refused,
}

fn is_object(arena: &Allocator, braces: &str, syntax: Syntax, methods: Methods) -> bool {
    let Ok(Expression::ObjectExpression(object)) = parser(arena, braces, syntax).parse_expression()
    else {
        return false;
    };
    let is_method = |it: &ObjectPropertyKind<'_>| {
        it.as_property()
            .is_some_and(|property| property.method || property.kind.is_accessor())
    };
    object.span.size() as usize == braces.len()
        && (methods == Methods::Allowed || !object.properties.iter().any(is_method))
}
