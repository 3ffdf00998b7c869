//! Classes: their modifiers, their members that are only types, and their parameter properties.

use oxc_ast::ast::{Class, ClassElement, Function, PropertyKey, Statement};
use oxc_ast_visit::Visit;
use oxc_span::{GetSpan, Span};
use oxc_syntax::scope::ScopeFlags;

use super::eraser::Eraser;

const MODIFIERS: [&str; 6] = [
    "abstract",
    "override",
    "private",
    "protected",
    "public",
    "readonly",
];
const NO_SUPER: &str = "A constructor with parameter properties must call super() as a statement \
                        of its own body";

pub(super) fn erase_types<'a>(eraser: &mut Eraser<'a>, class: &Class<'a>) {
    if class.r#abstract {
        eraser.erase(Span::sized(class.span.start, "abstract".len() as u32));
    }
    if let Some(id) = &class.id {
        eraser.visit_binding_identifier(id);
    }
    if let Some(parameters) = &class.type_parameters {
        eraser.erase(parameters.span);
    }
    if let Some(heritage) = &class.heritage {
        eraser.visit_class_heritage(heritage);
    }
    if let Some(first) = class.implements.first()
        && let Some(keyword) = eraser.text[..first.span.start as usize].rfind("implements")
    {
        eraser.erase(Span::new(keyword as u32, class.body.span.start));
    }
    for element in &class.body.body {
        erase_in_element(eraser, class, element);
    }
}

fn erase_in_element<'a>(eraser: &mut Eraser<'a>, class: &Class<'a>, element: &ClassElement<'a>) {
    let span = element.span();
    let is_declared = matches!(element, ClassElement::PropertyDefinition(it) if it.declare);
    if is_declared || element.is_typescript_syntax() {
        return eraser.replace(span, ";");
    }
    if let Some(key) = element.property_key() {
        erase_around_key(eraser, span, key, element.computed());
    }
    match element {
        ClassElement::MethodDefinition(method) => {
            eraser.visit_property_key(&method.key);
            eraser.visit_function(&method.value, ScopeFlags::Function);
            assign_parameter_properties(eraser, class, &method.value);
        }
        _ => eraser.visit_class_element(element),
    }
    eraser.terminate(span);
}

fn erase_around_key(eraser: &mut Eraser<'_>, element: Span, key: &PropertyKey<'_>, computed: bool) {
    let (text, key) = (eraser.text, key.span());
    let mut offset = element.start;
    let before = Span::new(element.start, key.start).source_text(text);
    for piece in before.split_inclusive(|it: char| !it.is_ascii_alphabetic()) {
        let word = piece.trim_end_matches(|it: char| !it.is_ascii_alphabetic());
        if MODIFIERS.contains(&word) {
            // A field on the line before must not go on with a `[` or a `*` of this one.
            let filler = if offset == element.start { ";" } else { "" };
            eraser.replace(Span::sized(offset, word.len() as u32), filler);
        }
        offset += piece.len() as u32;
    }
    let bracket = computed.then(|| text[key.end as usize..].find(']'));
    let end = key.end + bracket.flatten().map_or(0, |at| at as u32 + 1);
    if end < element.end {
        eraser.erase_next(end, &['?', '!']);
    }
}

/// `constructor(private a)` declares a field before all others, and sets it as early as it can.
fn assign_parameter_properties(eraser: &mut Eraser<'_>, class: &Class<'_>, method: &Function<'_>) {
    let properties = method.params.items.iter().filter(|it| it.has_modifier());
    let names = properties.filter_map(|it| it.pattern.get_identifier_name());
    let (fields, assignments): (String, String) = names
        .map(|name| (format!("{name};"), format!(";this.{name}={name};")))
        .unzip();
    let Some(body) = method.body.as_ref().filter(|_| !fields.is_empty()) else {
        return;
    };
    let calls_super = |statement: &&Statement<'_>| {
        matches!(statement, Statement::ExpressionStatement(it)
            if it.expression.without_parentheses().is_super_call_expression())
    };
    let start = match (&class.heritage, body.statements.iter().find(calls_super)) {
        (None, _) => body.span.start + 1,
        (Some(_), Some(call)) => call.span().end,
        (Some(_), None) => return eraser.refuse(NO_SUPER, method.span),
    };
    eraser.insert(class.body.span.start + 1, fields);
    eraser.insert(start, assignments);
}
