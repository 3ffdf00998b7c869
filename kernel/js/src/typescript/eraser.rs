//! The pass that finds the edits for statements, expressions and functions.

use std::collections::HashSet;

use oxc_allocator::Vec as ArenaVec;
use oxc_ast::ast::*;
use oxc_ast_visit::{Visit, walk};
use oxc_span::{GetSpan, Span};
use oxc_syntax::precedence::GetPrecedence;

use super::{classes, enums};
use crate::rewrite::Fault;
use crate::rewrite::edits::Edit;

const NAMESPACE: &str = "A namespace that holds values is not supported. Use a module or an object";
const EXPORT_ASSIGNMENT: &str = "`export =` is not supported. Use `export default`";
const NESTED_IMPORT: &str = "An import or export must stand at the top level";

pub(super) struct Eraser<'a> {
    pub code: &'a str,
    /// The outline of `code`, in which no comment or string can be taken for a token.
    pub text: &'a str,
    /// The names that are still declared once the types are gone.
    pub values: HashSet<&'a str>,
    /// The enums of the innermost list of statements.
    enums: HashSet<&'a str>,
    edits: Vec<Edit>,
    erased_up_to: u32,
    is_in_statement: bool,
    fault: Option<Fault>,
}

impl<'a> Eraser<'a> {
    pub fn new(code: &'a str, text: &'a str) -> Self {
        Self {
            code,
            text,
            values: HashSet::new(),
            enums: HashSet::new(),
            edits: Vec::new(),
            erased_up_to: 0,
            is_in_statement: false,
            fault: None,
        }
    }

    pub fn finish(self) -> Result<Vec<Edit>, Fault> {
        self.fault.map_or(Ok(self.edits), Err)
    }

    pub fn refuse(&mut self, message: &str, span: Span) {
        (self.fault).get_or_insert_with(|| Fault::new(message, span.start as usize));
    }

    pub fn replace(&mut self, span: Span, text: impl Into<String>) {
        self.edits.push(Edit::replace(span, text));
    }

    pub fn insert(&mut self, offset: u32, text: impl Into<String>) {
        self.edits.push(Edit::insert(offset, text));
    }

    pub fn erase(&mut self, span: Span) {
        self.replace(span, "");
        self.erased_up_to = span.end;
    }

    /// Erases one of these marks if it is the first token from `offset` on.
    pub fn erase_next(&mut self, offset: u32, marks: &[char]) {
        let rest = self.text[offset as usize..].trim_start();
        if rest.starts_with(marks) {
            self.erase(Span::sized((self.text.len() - rest.len()) as u32, 1));
        }
    }

    /// Where a type ended a statement or a field, the next line must not go on with it.
    pub fn terminate(&mut self, span: Span) {
        if self.erased_up_to == span.end {
            self.erased_up_to = 0;
            self.insert(span.end, ";");
        }
    }

    fn erase_after(&mut self, expression: &Expression<'a>, whole: Span) {
        self.visit_expression(expression);
        self.erase(Span::new(expression.span().end, whole.end));
    }

    fn spans_lines(&self, span: Span) -> bool {
        span.source_text(self.code).contains('\n')
    }
}

impl<'a> Visit<'a> for Eraser<'a> {
    fn visit_statements(&mut self, it: &ArenaVec<'a, Statement<'a>>) {
        let outer = std::mem::take(&mut self.enums);
        walk::walk_statements(self, it);
        self.enums = outer;
    }

    fn visit_statement(&mut self, it: &Statement<'a>) {
        if is_only_types(it) {
            return self.replace(it.span(), ";");
        }
        let is_nested = std::mem::replace(&mut self.is_in_statement, true);
        match declaration_of(it) {
            _ if is_nested && it.is_module_declaration() => self.refuse(NESTED_IMPORT, it.span()),
            Some(Declaration::TSEnumDeclaration(declaration)) => {
                let name = declaration.id.name.as_str();
                self.values.insert(name);
                let is_first = self.enums.insert(name);
                enums::spell_out(self, declaration, it.span(), is_first);
            }
            Some(Declaration::TSNamespaceDeclaration(_)) => self.refuse(NAMESPACE, it.span()),
            _ => walk::walk_statement(self, it),
        }
        self.is_in_statement = is_nested;
        self.terminate(it.span());
    }

    fn visit_ts_export_assignment(&mut self, it: &TSExportAssignment<'a>) {
        self.refuse(EXPORT_ASSIGNMENT, it.span);
    }

    fn visit_ts_import_equals_declaration(&mut self, it: &TSImportEqualsDeclaration<'a>) {
        self.visit_binding_identifier(&it.id);
        self.replace(Span::new(it.span.start, it.id.span.start), "const ");
    }

    /// `modules` sees to imports, once all other names are known.
    fn visit_import_declaration(&mut self, _: &ImportDeclaration<'a>) {}

    fn visit_binding_identifier(&mut self, it: &BindingIdentifier<'a>) {
        self.values.insert(it.name.as_str());
    }

    fn visit_ts_type_annotation(&mut self, it: &TSTypeAnnotation<'a>) {
        self.erase(it.span);
    }

    fn visit_ts_type_parameter_declaration(&mut self, it: &TSTypeParameterDeclaration<'a>) {
        self.erase(it.span);
    }

    fn visit_ts_type_parameter_instantiation(&mut self, it: &TSTypeParameterInstantiation<'a>) {
        self.erase(it.span);
    }

    fn visit_ts_as_expression(&mut self, it: &TSAsExpression<'a>) {
        self.erase_after(&it.expression, it.span);
    }

    fn visit_ts_satisfies_expression(&mut self, it: &TSSatisfiesExpression<'a>) {
        self.erase_after(&it.expression, it.span);
    }

    fn visit_ts_non_null_expression(&mut self, it: &TSNonNullExpression<'a>) {
        self.erase_after(&it.expression, it.span);
    }

    /// Without parentheses, `() => <T>{}` would return nothing.
    fn visit_ts_type_assertion(&mut self, it: &TSTypeAssertion<'a>) {
        self.replace(Span::new(it.span.start, it.expression.span().start), "(");
        self.visit_expression(&it.expression);
        self.insert(it.span.end, ")");
    }

    /// `a + b as T * c` multiplies the sum.
    fn visit_binary_expression(&mut self, it: &BinaryExpression<'a>) {
        let mut left = &it.left;
        while let Some(inner) = without_cast(left) {
            left = inner;
        }
        if matches!(left, Expression::BinaryExpression(inner)
            if inner.operator.precedence() < it.operator.precedence())
        {
            self.insert(left.span().start, "(");
            self.insert(it.left.span().end, ")");
        }
        walk::walk_binary_expression(self, it);
    }

    fn visit_variable_declarator(&mut self, it: &VariableDeclarator<'a>) {
        if it.definite {
            self.erase_next(it.id.span().end, &['!']);
        }
        walk::walk_variable_declarator(self, it);
    }

    fn visit_ts_this_parameter(&mut self, it: &TSThisParameter<'a>) {
        self.erase(it.span);
        self.erase_next(it.span.end, &[',']);
    }

    fn visit_formal_parameter(&mut self, it: &FormalParameter<'a>) {
        let pattern = it.pattern.span();
        if it.has_modifier() {
            self.erase(Span::new(it.span.start, pattern.start));
        }
        if it.optional {
            self.erase_next(pattern.end, &['?']);
        }
        walk::walk_formal_parameter(self, it);
    }

    /// No line may break after `async` or `return`, or before `=>`. So the parentheses move.
    fn visit_arrow_function_expression(&mut self, it: &ArrowFunctionExpression<'a>) {
        let parentheses = it.params.span;
        if let Some(types) = &it.type_parameters {
            let opening = Span::new(types.span.start, parentheses.start + 1);
            match self.spans_lines(opening) {
                true => self.replace(opening, "("),
                false => self.erase(types.span),
            }
        }
        self.visit_formal_parameters(&it.params);
        if let Some(returned) = &it.return_type {
            let closing = Span::new(parentheses.end - 1, returned.span.end);
            if self.spans_lines(closing) {
                self.erase(closing);
                self.insert(closing.end, ")");
            } else {
                self.erase(returned.span);
            }
        }
        self.visit_arrow_function_body(&it.body);
    }

    fn visit_class(&mut self, it: &Class<'a>) {
        classes::erase_types(self, it);
    }
}

fn without_cast<'e, 'a>(expression: &'e Expression<'a>) -> Option<&'e Expression<'a>> {
    match expression {
        Expression::TSAsExpression(cast) => Some(&cast.expression),
        Expression::TSSatisfiesExpression(cast) => Some(&cast.expression),
        _ => None,
    }
}

fn declaration_of<'s, 'a>(statement: &'s Statement<'a>) -> Option<&'s Declaration<'a>> {
    match statement {
        Statement::ExportDeclaration(export) => Some(&export.declaration),
        _ => statement.as_declaration(),
    }
}

/// Whether nothing of the statement is left to run.
fn is_only_types(statement: &Statement<'_>) -> bool {
    match (statement, declaration_of(statement)) {
        (_, Some(declaration)) => match declaration {
            Declaration::VariableDeclaration(it) => it.declare,
            Declaration::FunctionDeclaration(it) => it.body.is_none(),
            Declaration::ClassDeclaration(it) => it.declare,
            Declaration::TSEnumDeclaration(it) => it.declare,
            Declaration::TSImportEqualsDeclaration(it) => it.import_kind.is_type(),
            Declaration::TSNamespaceDeclaration(it) => it.declare || holds_only_types(it),
            _ => true,
        },
        (Statement::ExportDefaultDeclaration(export), _) => match &export.declaration {
            ExportDefaultDeclarationKind::FunctionDeclaration(it) => it.body.is_none(),
            ExportDefaultDeclarationKind::TSInterfaceDeclaration(_) => true,
            _ => false,
        },
        (Statement::ExportAllDeclaration(export), _) => export.export_kind.is_type(),
        (Statement::TSNamespaceExportDeclaration(_), _) => true,
        _ => false,
    }
}

fn holds_only_types(namespace: &TSNamespaceDeclaration<'_>) -> bool {
    match &namespace.body {
        TSNamespaceDeclarationBody::TSNamespaceDeclaration(inner) => holds_only_types(inner),
        TSNamespaceDeclarationBody::TSModuleBlock(block) => block.body.iter().all(is_only_types),
    }
}
