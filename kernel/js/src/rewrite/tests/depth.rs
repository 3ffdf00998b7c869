//! An overflow here aborts the test process, as it would the manager.

use super::super::nesting::MAX_DEPTH;
use super::super::{Syntax, outline};
use super::{on_promised_stack, parse};

/// What opens a level, and what closes it.
pub(crate) const NESTS: [(&str, &str); 40] = [
    ("(", ")"),
    ("[", "]"),
    ("{", "}"),
    ("({a:", "})"),
    ("f(", ")"),
    ("a[", "]"),
    ("`${", "}`"),
    ("[...", "]"),
    ("!", ""),
    ("- ", ""),
    ("typeof ", ""),
    ("await ", ""),
    ("new ", ""),
    ("a=", ""),
    ("a**", ""),
    ("a?a:", ""),
    ("a?", ":a"),
    ("a=>", ""),
    ("async a=>", ""),
    ("()=>{", "}"),
    ("(a=", ")"),
    ("({a=", "})"),
    ("#a in ", ""),
    ("function f(){", "}"),
    ("(class{a(){", "}})"),
    ("class extends ", "{}"),
    ("class extends a,", "{}"),
    ("a:", ""),
    ("if(a)", ""),
    ("if(a)a,a;else ", ""),
    ("if(a)a\nelse ", ""),
    ("for(;;)", ""),
    ("do ", ";while(a)"),
    ("switch(a){case a:", "}"),
    ("try{}catch{", "}"),
    ("a:a:a:a,function(){", "}"),
    ("a||a&&a|a^a&a==a<a<<a+a*(", ")"),
    // Closing brackets that a scanner might count and the parser would not.
    ("(/[)]/,", ")"),
    ("(function(){}/')'/", ")"),
    ("(a\n<!--)\n,", ")"),
];

pub(crate) fn nested((open, close): (&str, &str), depth: usize) -> String {
    format!("{}a{}", open.repeat(depth), close.repeat(depth))
}

#[test]
fn every_form_is_refused_when_deep() {
    on_promised_stack(|| {
        for nest in NESTS {
            let error = parse(&nested(nest, 100_000)).unwrap_err();
            assert!(
                error.message.contains("nested too deeply"),
                "{nest:?}: {error:?}"
            );
        }
    });
}

#[test]
fn the_deepest_source_that_passes_fits_the_stack() {
    on_promised_stack(|| {
        for nest in NESTS {
            let depths: Vec<usize> = (0..=MAX_DEPTH + 1).collect();
            let passing = depths.partition_point(|&depth| {
                outline::of(&nested(nest, depth), Syntax::JavaScript).is_ok()
            });
            assert!(passing > 200, "{nest:?} is refused at {passing}");
            let _ = parse(&nested(nest, passing - 1));
        }
    });
}

#[test]
fn long_flat_code_passes() {
    let flat = [
        ("x = a", ".b", ""),
        ("x = a", "?.b()[0]", ""),
        ("x = a", " + a / 2", ""),
        ("x = a", " && a < 1", ""),
        ("x = a", "`t`", ""),
        ("x = `", "${a}", "`"),
        ("x = [", "-1, ", "]"),
        ("x = {", "a: b => !b, ", "}"),
        ("let a", ", b = -1", ""),
        ("", "a = !b\n", ""),
        ("", "if (a) b; else c;", ""),
        ("", "while (a) {}", ""),
        ("", "if (a) { return 1 }\n", ""),
        ("", "do {} while (a);", ""),
        ("switch (a) {", "case 1: ", "}"),
        ("class A {", "a() {} b = 1\n", "}"),
        ("", "import 'a'\n", ""),
        ("x = /", "(", "/"),
        ("x = '", "(", "'"),
    ];
    on_promised_stack(|| {
        for (head, part, tail) in flat {
            let code = format!("{head}{}{tail}", part.repeat(5 * MAX_DEPTH));
            parse(&code).unwrap_or_else(|error| panic!("{part}: {error:?}"));
        }
    });
}

#[test]
fn source_that_would_be_read_a_thousand_times_is_refused() {
    let code = format!(
        "{}[{}]{}",
        "(a=".repeat(900),
        "1,".repeat(100_000),
        ")".repeat(900)
    );
    assert!(
        parse(&code)
            .unwrap_err()
            .message
            .contains("nested too deeply")
    );
}
