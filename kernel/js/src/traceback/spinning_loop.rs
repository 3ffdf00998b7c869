//! Finds the loop that a cell spins in. The engine records no position for a loop as such, so in
//! `f(); while (true) {}` its latest is still that of `f()`.

use oxc_ast::AstKind;
use oxc_ast::ast::Expression;
use oxc_ast_visit::{Visit, walk};
use oxc_span::{GetSpan, Span};

use crate::engine::Frame;
use crate::rewrite;

/// The parser builds chains of operators and members without recursion, so to any depth.
const MAX_DEPTH: usize = 200;

/// Moves a frame that is known to be looping to the next loop of its function, unless it already
/// lies in one.
pub(crate) fn move_into_loop(frame: &mut Frame, code: &str) -> Option<()> {
    let lines_before = (code.split_inclusive('\n')).take((frame.line as usize).checked_sub(1)?);
    let offset = lines_before.map(str::len).sum::<usize>() as u32;
    let offset = offset.checked_add(frame.column.saturating_sub(1))?;
    let mut found = Loops::default();
    rewrite::with_program(code, |program| found.visit_program(program))?;

    let holds_frame = |span: &Span| (span.start..span.end).contains(&offset);
    let function = match frame.is_top_level() {
        true => None,
        false => Some(found.functions.into_iter().rfind(holds_frame)?),
    };
    let mut loops =
        (found.loops.into_iter()).filter_map(|(span, of)| (of == function).then_some(span));
    let next = loops.find(|span| span.end > offset)?;
    if !holds_frame(&next) {
        let before = code.get(..next.start as usize)?;
        frame.line = before.split('\n').count() as u32;
        frame.column = before.rsplit('\n').next()?.len() as u32 + 1;
    }
    Some(())
}

/// Both lists are in the order of the source.
#[derive(Default)]
struct Loops {
    functions: Vec<Span>,
    /// Each with the function that it is in.
    loops: Vec<(Span, Option<Span>)>,
    open_functions: Vec<Span>,
    /// To the engine, a method begins at its name.
    method_start: Option<u32>,
    depth: usize,
}

impl<'a> Visit<'a> for Loops {
    fn enter_node(&mut self, node: AstKind<'a>) {
        let mut span = node.span();
        match node {
            AstKind::MethodDefinition(_) => self.method_start = Some(span.start),
            AstKind::ObjectProperty(property) if property.method => {
                self.method_start = Some(span.start);
            }
            _ if node.is_function_like() => {
                span.start = self.method_start.take().unwrap_or(span.start);
                self.functions.push(span);
                self.open_functions.push(span);
            }
            _ if node.is_iteration_statement() => {
                self.loops.push((span, self.open_functions.last().copied()));
            }
            _ => {}
        }
    }

    fn leave_node(&mut self, node: AstKind<'a>) {
        if node.is_function_like() {
            self.open_functions.pop();
        }
    }

    fn visit_expression(&mut self, expression: &Expression<'a>) {
        self.depth += 1;
        if self.depth <= MAX_DEPTH {
            walk::walk_expression(self, expression);
        }
        self.depth -= 1;
    }
}
