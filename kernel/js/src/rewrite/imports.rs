//! Static imports as dynamic ones, and `import.meta`, which a script cannot name.

use oxc_allocator::Allocator;
use oxc_ast::ast::{
    BindingIdentifier, ImportDeclaration, ImportDeclarationSpecifier, ModuleExportName,
    StringLiteral,
};
use oxc_span::Span;

use super::edits::{Edit, RUNTIME};
use super::syntax_error::Fault;
use super::{Syntax, parser};

/// prelude/globals.js has it. It is as long as what it replaces, so no column moves.
const META: &str = "__cell_meta";

/// The edits for each `import.meta`. `object` is the place of a final object literal.
pub(super) fn metas(text: &str, object: Option<Span>) -> Vec<Edit> {
    if !text.contains("import.meta") {
        return Vec::new();
    }
    let end = object.map_or(text.len(), |braces| braces.start as usize);
    let mut spans = meta_spans(&text[..end]);
    if let Some(braces) = object {
        let inner = meta_spans(&format!("({})", braces.source_text(text)));
        spans.extend((inner.iter()).map(|it| Span::sized(braces.start + it.start - 1, it.size())));
    }
    // The parser notes one again each time that it goes back over it.
    spans.sort();
    spans.dedup();
    (spans.into_iter().map(|span| Edit::replace(span, META))).collect()
}

fn meta_spans(text: &str) -> Vec<Span> {
    let arena = Allocator::default();
    let parsed = parser(&arena, text, Syntax::JavaScript).parse();
    parsed.module_record.import_metas.to_vec()
}

/// The statement that loads the module and binds what `import` names.
pub(super) fn link(code: &str, import: &ImportDeclaration<'_>) -> Result<String, Fault> {
    if import.phase.is_some() {
        return Err(Fault::new(
            "Only plain imports are supported, without `defer` or `source`",
            import.span.start as usize,
        ));
    }
    let mut bindings = String::new();
    for specifier in import.specifiers.iter().flatten() {
        let exported = match specifier {
            ImportDeclarationSpecifier::ImportNamespaceSpecifier(_) => "null".to_owned(),
            ImportDeclarationSpecifier::ImportDefaultSpecifier(_) => "'default'".to_owned(),
            ImportDeclarationSpecifier::ImportSpecifier(named) => match &named.imported {
                ModuleExportName::StringLiteral(name) => as_written(code, name)?.to_owned(),
                name => format!("'{}'", name.name()),
            },
        };
        bindings.push_str(&format!("['{}',{exported}],", specifier.local().name));
    }
    let source = as_written(code, &import.source)?;
    Ok(format!(
        "{RUNTIME}.link(await import({source}),{source},[{bindings}]);"
    ))
}

/// The statement that only loads a module, for `export ... from`.
pub(super) fn load(code: &str, source: &StringLiteral<'_>) -> Result<String, Fault> {
    Ok(format!("void await import({});", as_written(code, source)?))
}

pub(super) fn bound_names<'a>(
    import: &'a ImportDeclaration<'a>,
) -> impl Iterator<Item = &'a BindingIdentifier<'a>> {
    import
        .specifiers
        .iter()
        .flatten()
        .map(ImportDeclarationSpecifier::local)
}

/// The tree may come from an outline, whose strings are blank.
fn as_written<'a>(code: &'a str, literal: &StringLiteral<'_>) -> Result<&'a str, Fault> {
    let text = literal.span.source_text(code);
    if text.contains('\n') {
        return Err(Fault::new(
            "A name in an import must be on one line",
            literal.span.start as usize,
        ));
    }
    Ok(text)
}
