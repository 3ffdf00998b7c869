//! How a source uses its names, in whatever scope.

use std::collections::HashSet;

use oxc_ast::ast::{
    BindingIdentifier, Expression, IdentifierReference, Program, TSType, TSTypeName, TSTypeQuery,
};
use oxc_ast_visit::{Visit, walk};
use oxc_span::{GetSpan, Span};

use crate::rewrite::{Fault, TOO_DEEP};

/// The parser reads a chain such as `a + b + c` in a loop, but a visitor recurses for each link.
const MAX_TREE_DEPTH: usize = 5000;

#[derive(Default)]
pub(super) struct Names<'a> {
    pub declared: HashSet<&'a str>,
    as_types: HashSet<&'a str>,
    as_values: HashSet<&'a str>,
    depth: usize,
    too_deep: Option<Span>,
}

impl<'a> Names<'a> {
    /// It refuses a tree that is too deep for any later visitor.
    pub fn of(program: &Program<'a>, object: Option<&Expression<'a>>) -> Result<Self, Fault> {
        let mut names = Self::default();
        names.visit_program(program);
        object.iter().for_each(|it| names.visit_expression(it));
        match names.too_deep {
            Some(span) => Err(Fault::new(TOO_DEEP, span.start as usize)),
            None => Ok(names),
        }
    }

    pub fn is_only_a_type(&self, name: &str) -> bool {
        self.as_types.contains(name) && !self.as_values.contains(name)
    }

    fn descend(&mut self, span: Span, walk: impl FnOnce(&mut Self)) {
        if self.depth == MAX_TREE_DEPTH {
            return self.too_deep = Some(span);
        }
        self.depth += 1;
        walk(self);
        self.depth -= 1;
    }
}

impl<'a> Visit<'a> for Names<'a> {
    fn visit_expression(&mut self, it: &Expression<'a>) {
        self.descend(it.span(), |names| walk::walk_expression(names, it));
    }

    fn visit_ts_type(&mut self, it: &TSType<'a>) {
        self.descend(it.span(), |names| walk::walk_ts_type(names, it));
    }

    fn visit_binding_identifier(&mut self, it: &BindingIdentifier<'a>) {
        self.declared.insert(it.name.as_str());
    }

    fn visit_identifier_reference(&mut self, it: &IdentifierReference<'a>) {
        self.as_values.insert(it.name.as_str());
    }

    fn visit_ts_type_name(&mut self, it: &TSTypeName<'a>) {
        if let TSTypeName::IdentifierReference(id) = it {
            self.as_types.insert(id.name.as_str());
        }
    }

    /// What follows `typeof` is a value, though nothing needs it to run.
    fn visit_ts_type_query(&mut self, _: &TSTypeQuery<'a>) {}
}
