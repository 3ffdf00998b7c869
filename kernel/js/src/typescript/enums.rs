//! Enums, as an object and a block that fills it.
//!
//! Each member is also a constant of the block, for later members to use. The block holds only
//! declarations, so it gives a cell no value.

use oxc_ast::ast::{TSEnumDeclaration, TSEnumMemberName};
use oxc_ast_visit::Visit;
use oxc_span::{GetSpan, Span};
use oxc_syntax::keyword::is_reserved_keyword;

use super::eraser::Eraser;

/// `statement` includes any `export`. Unless it `is_first`, it adds to an enum of the same name.
pub(super) fn spell_out<'a>(
    eraser: &mut Eraser<'a>,
    declaration: &TSEnumDeclaration<'a>,
    statement: Span,
    is_first: bool,
) {
    let name = declaration.id.name;
    let (mut written, object) = match is_first {
        true => (declaration.span.start, format!("const {name}={{}}")),
        false => (statement.start, String::new()),
    };
    let mut pending = format!(
        "{object};{{let __last=-1;const __member=(__key,__value=__last+1)=>{{\
         {name}[__key]=__last=__value;if(typeof __value!='string'){name}[__value]=__key;\
         return __value}};{{"
    );
    for member in &declaration.body.members {
        eraser.replace(Span::new(written, member.span.start), pending);
        let (constant, key) = match &member.id {
            TSEnumMemberName::Identifier(id) if can_be_declared(&id.name) => {
                (id.name.as_str(), format!("'{}'", id.name))
            }
            TSEnumMemberName::Identifier(id) => ("{}", format!("'{}'", id.name)),
            text => ("{}", text.span().source_text(eraser.code).to_owned()),
        };
        if key.contains('\n') {
            eraser.refuse(
                "The name of an enum's member must be on one line",
                member.span,
            );
        }
        let value = member.initializer.as_ref();
        let head_end = value.map_or(member.span.end, |it| it.span().start);
        let head = format!("const {constant}=__member({key},");
        eraser.replace(Span::new(member.span.start, head_end), head);
        value.iter().for_each(|it| eraser.visit_expression(it));
        (written, pending) = (member.span.end, ");".to_owned());
    }
    eraser.replace(Span::new(written, declaration.span.end), pending + "}}");
}

fn can_be_declared(name: &str) -> bool {
    !is_reserved_keyword(name) && !matches!(name, "arguments" | "eval")
}
