//! One pass over the statements of a cell, which finds its names and the edits that it needs.
//!
//! It enters no function and no expression, so a chain of any length costs it no stack.

use std::collections::HashSet;

use oxc_ast::ast::{
    BindingIdentifier, CatchParameter, Class, Declaration, ExportDefaultDeclaration,
    ExportDefaultDeclarationKind, Expression, ForStatementInit, ForStatementLeft, Function,
    Program, ReturnStatement, Statement, VariableDeclaration, VariableDeclarationKind,
};
use oxc_ast_visit::Visit;
use oxc_span::{GetSpan, Span};

use super::edits::{Edit, RUNTIME};
use super::imports;
use super::syntax_error::Fault;

#[derive(Debug, Default)]
pub(super) struct Plan {
    pub(super) strict: bool,
    pub(super) lexical: Vec<Lexical>,
    /// The names that become properties of the global object: `var`s and functions.
    pub(super) hoisted: Vec<String>,
    pub(super) edits: Vec<Edit>,
}

/// A top-level `let`, `const` or `class`.
#[derive(Debug)]
pub(super) struct Lexical {
    pub(super) names: Vec<String>,
    /// Makes it a `var`. A function's global can never be deleted, and forbids a lexical of its name.
    pub(super) as_var: Vec<Edit>,
}

impl Plan {
    pub(super) fn of(code: &str, program: &Program<'_>) -> Result<Self, Fault> {
        let strict = (program.directives.iter()).any(|it| {
            matches!(
                it.expression.span.source_text(code),
                "'use strict'" | "\"use strict\""
            )
        });
        let mut plan = Self {
            strict,
            ..Self::default()
        };
        if program.hashbang.is_some() {
            plan.edits.push(Edit::replace(Span::sized(0, 2), "//"));
        }
        plan.hoist_imports(code, program)?;
        for statement in &program.body {
            match statement {
                Statement::ImportDeclaration(_)
                | Statement::ExportAllDeclaration(_)
                | Statement::ExportFromDeclaration(_) => {}
                Statement::ExportNamedDeclaration(export) => plan.drop_span(export.span),
                Statement::ExportDefaultDeclaration(export) => plan.export_default(code, export),
                Statement::ExportDeclaration(export) => {
                    plan.drop_span(Span::new(
                        export.span.start,
                        export.declaration.span().start,
                    ));
                    plan.declaration(&export.declaration);
                }
                _ => match statement.as_declaration() {
                    Some(declaration) => plan.declaration(declaration),
                    None => plan.other_statement(code, statement),
                },
            }
        }
        plan.check_imported_names(program)?;
        Ok(plan)
    }

    /// Imports at the top run in place. Later ones move up to the first other statement.
    fn hoist_imports(&mut self, code: &str, program: &Program<'_>) -> Result<(), Fault> {
        let mut first_other = None;
        for statement in &program.body {
            let text = match statement {
                Statement::ImportDeclaration(import) => imports::link(code, import)?,
                Statement::ExportAllDeclaration(export) => imports::load(code, &export.source)?,
                Statement::ExportFromDeclaration(export) => imports::load(code, &export.source)?,
                _ => {
                    first_other.get_or_insert(statement.span().start);
                    continue;
                }
            };
            match first_other {
                None => self.edits.push(Edit::replace(statement.span(), text)),
                Some(offset) => {
                    self.edits.push(Edit::insert(offset, text));
                    self.drop_span(statement.span());
                }
            }
        }
        Ok(())
    }

    /// The engine sees no import, so it cannot make this check itself.
    fn check_imported_names(&self, program: &Program<'_>) -> Result<(), Fault> {
        let imports = program.body.iter().filter_map(|statement| match statement {
            Statement::ImportDeclaration(import) => Some(import),
            _ => None,
        });
        let mut imported = imports
            .flat_map(|import| imports::bound_names(import))
            .peekable();
        if imported.peek().is_none() {
            return Ok(());
        }
        let lexical = self
            .lexical
            .iter()
            .flat_map(|declaration| &declaration.names);
        let declared: HashSet<&str> = lexical.chain(&self.hoisted).map(String::as_str).collect();
        match imported.find(|id| declared.contains(id.name.as_str())) {
            Some(id) => Err(Fault::new(
                format!("'{}' is both imported and declared in this cell", id.name),
                id.span.start as usize,
            )),
            None => Ok(()),
        }
    }

    /// The semicolon keeps the neighbours from joining into one statement.
    fn drop_span(&mut self, span: Span) {
        self.edits.push(Edit::replace(span, ";"));
    }

    fn export_default(&mut self, code: &str, export: &ExportDefaultDeclaration<'_>) {
        let inner = export.declaration.span();
        let keywords = Span::new(export.span.start, inner.start);
        match &export.declaration {
            ExportDefaultDeclarationKind::FunctionDeclaration(function)
                if function.id.is_some() =>
            {
                self.drop_span(keywords);
                self.function(function);
            }
            ExportDefaultDeclarationKind::ClassDeclaration(class) if class.id.is_some() => {
                self.drop_span(keywords);
                self.class(class);
            }
            _ => self.edits.extend([
                Edit::replace(keywords, ";("),
                Edit::replace(terminator(code, export.span), ");"),
            ]),
        }
    }

    fn declaration(&mut self, declaration: &Declaration<'_>) {
        match declaration {
            Declaration::VariableDeclaration(variables) => self.variables(variables),
            Declaration::FunctionDeclaration(function) => self.function(function),
            Declaration::ClassDeclaration(class) => self.class(class),
            _ => {}
        }
    }

    fn variables(&mut self, variables: &VariableDeclaration<'_>) {
        let keyword = match variables.kind {
            VariableDeclarationKind::Var => return self.hoisted.extend(names(variables)),
            VariableDeclarationKind::Let | VariableDeclarationKind::Const => {
                variables.kind.as_str()
            }
            VariableDeclarationKind::Using | VariableDeclarationKind::AwaitUsing => return,
        };
        let mut as_var = vec![Edit::replace(
            Span::sized(variables.span.start, keyword.len() as u32),
            "var",
        )];
        let bare = variables.declarations.iter().filter(|it| it.init.is_none());
        as_var.extend(bare.map(|it| Edit::insert(it.span.end, "=void 0")));
        // Otherwise a next line in parentheses would call that `void 0`.
        as_var.push(Edit::insert(variables.span.end, ";"));
        self.lexical.push(Lexical {
            names: names(variables).collect(),
            as_var,
        });
    }

    fn function(&mut self, function: &Function<'_>) {
        self.hoisted.extend(function.id.as_ref().map(name));
    }

    fn class(&mut self, class: &Class<'_>) {
        let Some(name) = class.id.as_ref().map(name) else {
            return;
        };
        let as_var = vec![
            Edit::insert(class.span.start, format!("var {name}=")),
            Edit::insert(class.span.end, ";"),
        ];
        self.lexical.push(Lexical {
            names: vec![name],
            as_var,
        });
    }

    /// A `return` breaks out of its top-level statement, which runs `finally` blocks and closes
    /// iterators. Only then, where no `catch` can see it, is the marker thrown that ends the cell.
    fn other_statement(&mut self, code: &str, statement: &Statement<'_>) {
        let mut nested = Nested {
            code,
            strict: self.strict,
            hoisted: &mut self.hoisted,
            returns: Vec::new(),
        };
        nested.visit_statement(statement);
        let returns = nested.returns;
        if returns.is_empty() {
            return;
        }
        let span = statement.span();
        self.edits.push(Edit::insert(
            span.start,
            format!("{RUNTIME}_next:{{{RUNTIME}_return:{{"),
        ));
        self.edits.extend(returns);
        self.edits.push(Edit::insert(
            span.end,
            format!(";break {RUNTIME}_next}}throw {RUNTIME}.exit()}}"),
        ));
    }
}

/// Finds what reaches the top level from inside blocks and loops.
struct Nested<'p> {
    code: &'p str,
    strict: bool,
    hoisted: &'p mut Vec<String>,
    returns: Vec<Edit>,
}

impl<'a> Visit<'a> for Nested<'_> {
    fn visit_expression(&mut self, _: &Expression<'a>) {}

    fn visit_declaration(&mut self, declaration: &Declaration<'a>) {
        match declaration {
            Declaration::VariableDeclaration(variables) => {
                self.visit_variable_declaration(variables)
            }
            // In sloppy mode a plain function in a block is also a `var`.
            Declaration::FunctionDeclaration(function)
                if !(self.strict || function.r#async || function.generator) =>
            {
                self.hoisted.extend(function.id.as_ref().map(name));
            }
            _ => {}
        }
    }

    fn visit_for_statement_init(&mut self, init: &ForStatementInit<'a>) {
        if let ForStatementInit::VariableDeclaration(variables) = init {
            self.visit_variable_declaration(variables);
        }
    }

    fn visit_variable_declaration(&mut self, variables: &VariableDeclaration<'a>) {
        if variables.kind.is_var() {
            self.hoisted.extend(names(variables));
        }
    }

    fn visit_for_statement_left(&mut self, left: &ForStatementLeft<'a>) {
        if let ForStatementLeft::VariableDeclaration(variables) = left {
            self.visit_variable_declaration(variables);
        }
    }

    fn visit_catch_parameter(&mut self, _: &CatchParameter<'a>) {}

    fn visit_return_statement(&mut self, statement: &ReturnStatement<'a>) {
        let keyword = Span::sized(statement.span.start, "return".len() as u32);
        let absent = if statement.argument.is_none() {
            "void 0"
        } else {
            ""
        };
        self.returns.extend([
            Edit::replace(keyword, format!("{{{RUNTIME}.hold(({absent}")),
            Edit::replace(
                terminator(self.code, statement.span),
                format!("));break {RUNTIME}_return}}"),
            ),
        ]);
    }
}

/// The statement's semicolon, or the place for one.
fn terminator(code: &str, statement: Span) -> Span {
    let width = u32::from(statement.source_text(code).ends_with(';'));
    Span::new(statement.end - width, statement.end)
}

fn name(id: &BindingIdentifier<'_>) -> String {
    id.name.as_str().to_owned()
}

fn names(variables: &VariableDeclaration<'_>) -> impl Iterator<Item = String> {
    variables
        .declarations
        .iter()
        .flat_map(|it| it.id.get_binding_identifiers())
        .map(name)
}
