//! The bounds on nesting, for TypeScript. An overflow here aborts the test process.

use super::strip;
use crate::rewrite::tests::depth::{NESTS, nested};
use crate::rewrite::tests::on_promised_stack;
use crate::rewrite::{Syntax, TOO_DEEP, outline};

/// The most levels that the outline allows.
const MAX_DEPTH: usize = 2000;

/// What opens a level of a type, and what closes it.
const TYPES: [(&str, &str); 20] = [
    ("(", ")"),
    ("[", "]"),
    ("{a:", "}"),
    ("A<", ">"),
    ("A<B,", ">"),
    ("A<{},", ">"),
    ("A<export,", ">"),
    ("A<a extends b?c:case<", ">>"),
    ("keyof ", ""),
    ("keyof\n", ""),
    ("keyof keyof A<B,", ">"),
    ("readonly ", ""),
    ("keyof !", ""),
    ("()=>", ""),
    ("new()=>", ""),
    ("(a)=>a is ", ""),
    ("<out T extends ", ">()=>a"),
    ("a extends b?c:", ""),
    ("`${", "}`"),
    ("a.", ""),
];

/// The same for statements and expressions.
const OTHERS: [(&str, &str); 5] = [
    ("<a>", ""),
    ("a<", ""),
    ("namespace a{", "}"),
    ("enum a{a=()=>{", "}}"),
    ("a?(a):a=>", ""),
];

fn forms() -> impl Iterator<Item = (&'static str, (&'static str, &'static str))> {
    let types = TYPES.into_iter().map(|nest| ("let x:", nest));
    let others = NESTS.into_iter().chain(OTHERS).map(|nest| ("", nest));
    types.chain(others).chain([("namespace ", ("a.", ""))])
}

fn assert_too_deep(code: &str) {
    let error = strip(code).err().map(|error| error.message);
    assert_eq!(error.as_deref(), Some(TOO_DEEP), "{code:.60}");
}

#[test]
fn every_form_is_refused_when_deep() {
    on_promised_stack(|| {
        for (head, nest) in forms() {
            assert_too_deep(&format!("{head}{}", nested(nest, 20_000)));
        }
    });
}

#[test]
fn the_deepest_source_that_passes_fits_the_stack() {
    on_promised_stack(|| {
        for (head, nest) in forms() {
            let code = |depth| format!("{head}{}", nested(nest, depth));
            let depths: Vec<usize> = (0..=MAX_DEPTH + 1).collect();
            let passing =
                depths.partition_point(|&it| outline::of(&code(it), Syntax::TypeScript).is_ok());
            assert!(passing > 4, "{nest:?} is refused at {passing}");
            let _ = strip(&code(passing - 1));
        }
    });
}

#[test]
fn a_chain_too_long_to_walk_is_refused() {
    on_promised_stack(|| {
        for (head, link) in [("a", "+a"), ("a", "()"), ("a", "`t`"), ("let a:A", "[]")] {
            assert!(strip(&format!("{head}{}", link.repeat(4900))).is_ok());
            assert_too_deep(&format!("{head}{}", link.repeat(100_000)));
        }
    });
}

#[test]
fn short_source_that_would_be_read_for_ever_is_refused() {
    for nest in [
        ("f<(a=", ")"),
        ("f<{[", "]}"),
        ("a as({a=", "})"),
        ("a as(public[a=", "])"),
        ("a as[infer A extends(", ")?a:a]"),
    ] {
        assert_too_deep(&nested(nest, 40));
    }
}

#[test]
fn long_flat_code_passes() {
    let flat = [
        ("type A = 0", " | 'a'", ""),
        ("", "export function f<T>(a: A<T>): B<T> { return a }\n", ""),
        ("", "let a: Map<string, A[]> = b < c\n", ""),
        ("interface A {", "readonly a?: B<C>;", "}"),
        ("x = [", "{ a: b.c as D }, ", "]"),
    ];
    for (head, part, tail) in flat {
        let code = format!("{head}{}{tail}", part.repeat(2 * MAX_DEPTH));
        let stripped = strip(&code).unwrap_or_else(|error| panic!("{part}: {error:?}"));
        assert_eq!(stripped.lines().count(), code.lines().count());
    }
}
