pub(crate) mod depth;
mod fuzz;

use super::{SyntaxError, parse};

/// Runs `work` with no more stack than the module promises to use.
pub(crate) fn on_promised_stack(work: impl FnOnce() + Send) {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(48 << 20);
        thread.spawn_scoped(scope, work).unwrap();
    });
}

/// `code` with a comment that makes it long enough to be read through its outline.
fn lengthened(code: &str) -> String {
    format!("{code}\n//{}", "x".repeat(super::SHORT_SOURCE))
}

fn script(code: &str) -> String {
    let short = parse(code).unwrap().script("").into_owned();
    assert_eq!(
        parse(&lengthened(code)).unwrap().script(""),
        lengthened(&short)
    );
    short
}

fn declarations(code: &str) -> String {
    parse(code).unwrap().declarations().unwrap_or_default()
}

#[test]
fn ordinary_code_is_left_as_it_is() {
    for code in [
        "1+1",
        "const a = 1\nfunction f() { return a }\nclass K {}",
        "const t = `\nimport x from 'y'\n${{ a: 1 }.a / 2}`",
        "if (a) /'/.test(b); x = a\n/ 2 / 3",
        "import('x')",
        "function f()\n{ a }",
        "{ if (a) { b } }",
        "{ a = 1 }",
        "1; {}",
        "with (o) x = 010",
    ] {
        assert_eq!(script(code), code);
    }
}

#[test]
fn only_top_level_names_are_listed() {
    assert_eq!(
        declarations("{ let a } for (const b of []); (() => { var c })()"),
        ""
    );
    assert_eq!(
        declarations(
            "const { a, b: [c] } = o; class K {} for (var i;;) { var j; function g() {} } async function f() {}"
        ),
        r#"{"lexical":[["a","c"],["K"]],"hoisted":["i","j","g","f"]}"#
    );
    assert_eq!(declarations("'use strict'; { function g() {} }"), "");
}

#[test]
fn a_final_object_gets_parentheses() {
    assert_eq!(script("{ a: 1, b() {} };"), ";({ a: 1, b() {} });");
    assert_eq!(script("f()\n{ a } // done"), "f()\n;({ a }) // done");
    assert_eq!(script("let a\n{ a, 'b': 2 }"), "let a\n;({ a, 'b': 2 })");
}

#[test]
fn a_late_import_moves_up_and_no_line_moves() {
    assert_eq!(
        script("f()\nimport {\n a as b } from 'm'\n[1]"),
        "__cellkeep.link(await import('m'),'m',[['b','a'],]);f()\n;       \n                  \n[1]"
    );
}

#[test]
fn a_name_of_an_earlier_function_is_declared_as_a_var() {
    let cell = parse("'use strict'\nconst a = 1; let f\n(0); class g {}").unwrap();
    assert_eq!(
        cell.script(r#"{"redeclares":true,"asVar":[1,2]}"#),
        "'use strict';__cellkeep.begin();'use strict'\nconst a = 1; var f=void 0;\n(0); var g=class g {};"
    );
}

#[test]
fn nothing_is_inserted_into_an_html_comment() {
    assert!(script("if (a) return; else b <!-- c").ends_with("exit()} <!-- c"));
}

#[test]
fn an_error_has_its_line_and_column() {
    for (code, line, column) in [
        ("ok\n'é' + )", 2, 7),
        ("f(\n1,\n", 2, 3),
        ("a\nb = 'open\nc", 2, 5),
        ("import a from 'a'\nlet a", 1, 8),
    ] {
        let SyntaxError {
            line: found_line,
            column: found_column,
            message,
        } = parse(code).unwrap_err();
        assert_eq!(
            (found_line, found_column),
            (line, column),
            "{code}: {message}"
        );
    }
}
