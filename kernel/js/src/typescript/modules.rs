//! Imports and exports of what is only a type.

use oxc_ast::ast::{
    ExportSpecifier, Expression, ImportDeclaration, ImportDeclarationSpecifier, Program, Statement,
};
use oxc_span::{GetSpan, Span};

use super::eraser::Eraser;
use super::names::Names;

/// The eraser must have seen the whole program.
pub(super) fn erase_types<'a>(eraser: &mut Eraser<'a>, program: &Program<'a>, names: &Names<'a>) {
    for statement in &program.body {
        if let Statement::ImportDeclaration(import) = statement {
            erase_in_import(eraser, import, names);
        }
    }
    let values = std::mem::take(&mut eraser.values);
    let is_gone = |name: &str| names.declared.contains(name) && !values.contains(name);
    for statement in &program.body {
        let (kind, specifiers, is_local) = match statement {
            Statement::ExportNamedDeclaration(it) => (it.export_kind, &it.specifiers, true),
            Statement::ExportFromDeclaration(it) => (it.export_kind, &it.specifiers, false),
            Statement::ExportDefaultDeclaration(it) => {
                let exported = it.declaration.as_expression();
                if matches!(exported, Some(Expression::Identifier(id)) if is_gone(&id.name)) {
                    eraser.replace(it.span, ";");
                }
                continue;
            }
            _ => continue,
        };
        let is_type = |it: &&ExportSpecifier<'_>| {
            it.export_kind.is_type() || is_local && is_gone(&it.local.name())
        };
        let types: Vec<Span> = specifiers
            .iter()
            .filter(is_type)
            .map(|it| it.span)
            .collect();
        match kind.is_type() {
            true => eraser.replace(statement.span(), ";"),
            false => erase_specifiers(eraser, statement.span(), &types, specifiers.len()),
        }
    }
}

/// A name that is not used at all stays, since a later cell may use it.
fn erase_in_import<'a>(eraser: &mut Eraser<'a>, import: &ImportDeclaration<'a>, names: &Names<'a>) {
    if import.import_kind.is_type() {
        return eraser.replace(import.span, ";");
    }
    let (mut types, mut count) = (Vec::new(), 0);
    for specifier in import.specifiers.iter().flatten() {
        let name = specifier.local().name.as_str();
        count += 1;
        match specifier {
            ImportDeclarationSpecifier::ImportSpecifier(it)
                if it.import_kind.is_type() || names.is_only_a_type(name) =>
            {
                types.push(it.span);
            }
            _ => _ = eraser.values.insert(name),
        }
    }
    erase_specifiers(eraser, import.span, &types, count);
}

/// If all `count` are types, their module is not loaded.
fn erase_specifiers(eraser: &mut Eraser<'_>, statement: Span, types: &[Span], count: usize) {
    if count > 0 && types.len() == count {
        return eraser.replace(statement, ";");
    }
    for specifier in types {
        eraser.erase(*specifier);
        eraser.erase_next(specifier.end, &[',']);
    }
}
