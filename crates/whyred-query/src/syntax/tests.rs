//! Tests of the parser, and of printing a query and parsing it again.

use super::*;
use crate::{Expr, Pattern, Query, Scope};

/// Shows the structure: `[a b]` for a phrase, `{a b}` for words in any order, `<a b>` for exact text.
fn outline(expr: &Expr) -> String {
    let list = |parts: &[Expr]| parts.iter().map(outline).collect::<Vec<_>>().join(", ");
    match expr {
        Expr::And(parts) => format!("and({})", list(parts)),
        Expr::Or(parts) => format!("or({})", list(parts)),
        Expr::Not(inner) => format!("not({})", outline(inner)),
        Expr::Filter(filter) => format!("{}={}", filter.field(), filter.values().join("|")),
        Expr::Saved(name) => format!("saved={name}"),
        Expr::Known(_) => unreachable!("the parser leaves `is:known` a filter"),
        Expr::Text(term) => {
            let scope = if term.scope == Scope::Anywhere { String::new() } else { format!("{:?}", term.scope) };
            match &term.pattern {
                Pattern::Phrase(words) => format!("[{}]", words.join(" ")),
                Pattern::Words(words) => format!("{{{}}}", words.join(" ")),
                Pattern::Similar(text) => format!("~<{text}>"),
                Pattern::Exact(text) => format!("{scope}<{text}>"),
                Pattern::Regex { source, .. } => format!("{scope}/{source}/"),
            }
        }
    }
}

fn check(cases: &[(&str, &str)], warning_count: usize) {
    for (text, expected) in cases {
        let parsed = parse(text).unwrap_or_else(|error| panic!("{error}"));
        assert_eq!(format!("{}{}", outline(&parsed.query.filter), parsed.query.stages), *expected, "{text}");
        assert_eq!(parsed.warnings.len(), warning_count, "{text}: {:?}", parsed.warnings);
    }
}

#[test]
fn syntax() {
    check(
        &[
            ("", "and()"),
            ("no  space left", "[no space left]"),
            (r#""a \"b\" \\ \n" x"#, r#"and(<a "b" \ \n>, [x])"#),
            (r"/exit code 13[79]/ /a\/b/", r"and(/exit code 13[79]/, /a\/b/)"),
            ("a b OR c AND NOT d e", "or([a b], and([c], not([d e])))"),
            (r#"x -"a" -/b/ -branch:main NOT "c""#, "and([x], not(<a>), not(/b/), not(branch=main), not(<c>))"),
            ("(a OR b) c", "and(or([a], [b]), [c])"),
            ("( is:failed ) NOT (f(1, 2) OR (pr:1))", "and(conclusion=failed, not(or([f(1, 2)], pr=1)))"),
            ("((a OR b))", "or([a], [b])"),
            (r#"(matrix:"Intel(R) X",g++ OR log:f())"#, "or(matrix=Intel(R) X|g++, Log<f()>)"),
            (
                r#"log:"a b" error:/x/ error:E0308 log:/usr/lib/"#,
                "and(Log<a b>, Error/x/, Error<E0308>, Log</usr/lib/>)",
            ),
            (
                "matrix.compiler.cxx:g++ label.Team:a saved:x,y",
                "and(matrix.compiler.cxx=g++, label.Team=a, or(saved=x, saved=y))",
            ),
            (r#"phrase:"a OR b""#, "[a OR b]"),
            (r#"a words:"b OR c" d -words:"e f""#, "and([a], {b OR c}, [d], not({e f}))"),
            ("a OR b\nc", "and(or([a], [b]), [c])"),
            (
                "a | count by matrix.os,is | sort count desc | limit 5",
                "[a] | count by matrix.os, conclusion | sort count desc | limit 5",
            ),
            ("is:failure|rate by job", "conclusion=failure | rate by job"),
            ("a\n| timeline 24h", "[a] | timeline 1d"),
            ("| sort duration", "and() | sort duration asc"),
        ],
        0,
    );
}

#[test]
fn text_that_looks_like_syntax() {
    let lines = [
        "error: linking failed",
        "test error::tests::division ... ok",
        "repo://x https://example.org Branch:main",
        "-DFOO=ON --cuda -x - --branch:main",
        "Could NOT find OpenSSL",
        "OR a AND",
        "a OR AND",
        "CANCEL (err 8) max(1, 2) (a b), (OR)",
        r#"("a" "b") say"x y" "key": "" x"#,
        "/usr/lib/ a / b / c //",
        "a | grep b || counter |sorted",
        "(is: x)",
    ];
    for line in lines {
        check(&[(line, &format!("[{line}]"))], 0);
    }
}

#[test]
fn broken_syntax_is_text_with_a_warning() {
    for line in [r#"say "hello"#, r#"job:"x y"#, "(is:purple", "a b)", "/a[/", "/a{2,1} b/"] {
        check(&[(line, &format!("[{line}]"))], 1);
    }
    check(&[("(a OR b", "or([(a], [b])")], 1);
}

#[test]
fn pasted_lines_are_cleaned() {
    check(
        &[
            ("\u{feff}2025-04-07T12:57:33.2904078Z \x1b[31mred\x1b[0m ^[[1mbold\r\n", "[red bold]"),
            ("build (a)\tRun tests\t2025-04-07T12:57:33.2904078Z one\nbuild (a)\tRun tests\ttwo", "and([one], [two])"),
            ("build\tUNKNOWN STEP\tthree", "[three]"),
            ("ok\tpkg/a\t0.1s", "[ok pkg/a 0.1s]"),
        ],
        0,
    );
}

#[test]
fn an_escape_that_cleaning_uncovers_survives_printing() {
    let uncovered = "^[[3\x1b[0m2m";
    for shape in ["a@b", r#""@ ^[[:x""#, "log:/@]]/", "job:@", "| count by matrix.@", "| sort matrix.@"] {
        let query = parse(&shape.replace('@', uncovered)).unwrap().query;
        assert!(format!("{query:?}").contains("^[[32m"), "{query:?}");
        assert_eq!(parse(&query.to_string()).unwrap().query, query);
    }
}

#[test]
fn errors_point_at_the_spot_and_say_what_would_work() {
    for (text, spot, advice) in [
        ("a is:failure,purple", "purple", "success, failure"),
        ("since:soon", "soon", "since:7d"),
        ("since:3600", "3600", "year or an age"),
        ("exit:>x", ">x", "exit:>2"),
        ("created:01/02/2024", "01/02/2024", "2024-11-14"),
        ("duration:10m..1m", "10m..1m", "1m..10m"),
        ("class:purple", "purple", "compile, link"),
        ("is:flakey", "flakey", "flaky, recurring"),
        ("a | count by colour", "colour", "branch"),
        ("a | count matrix", "matrix", "| count by"),
        ("a | sort -k2 > out", "-k2", "duration"),
        ("a | limit", "limit", "| limit 50"),
        ("a | count | head", "head", "| limit"),
        ("a | count | timeline 1d", "timeline", "one number"),
    ] {
        let error = parse(text).unwrap_err();
        assert_eq!(&error.line[error.span.clone()], spot, "{text}");
        assert!(error.message.contains(advice), "{error}");
    }
    assert!(parse("é is:purple").unwrap_err().to_string().ends_with("\n  é is:purple\n       ^^^^^^"));
}

/// Joins a few random pieces of syntax and of text.
pub(super) fn random_text(rng: &mut fastrand::Rng) -> String {
    let fragments = [
        " ",
        " ",
        " ",
        " ",
        " ",
        "\n",
        "a",
        "Straße",
        "(",
        ")",
        "(",
        ")",
        " OR ",
        " AND ",
        " NOT ",
        "OR",
        "NOT",
        "-",
        "\"",
        "\\",
        "/",
        ",",
        ":",
        "|",
        "*",
        "[",
        "\"x y\"",
        "/a+ b/",
        "log:",
        "error:",
        "words:",
        "phrase:",
        "job:",
        "matrix.os:",
        "saved:",
        " is:failed ",
        " exit:>1 ",
        " since:7d ",
        "count",
        " | count by job",
        " | timeline 90m",
        " | sort duration desc",
        " | limit 3",
        "|lines",
        " | where exit > 1",
        "similar:",
        "until:",
        "=",
        "2025-04-07T12:57:33Z ",
    ];
    (0..rng.usize(1..14)).map(|_| rng.choice(fragments).unwrap()).collect()
}

#[test]
fn printing_and_parsing_gives_the_query_back() {
    let mut rng = fastrand::Rng::with_seed(3);
    let mut checked = 0;
    for _ in 0..60_000 {
        let text = random_text(&mut rng);
        let parsed = parse(&text).map(|parsed| parsed.query).map_err(|error| error.to_string());
        for query in parsed.into_iter().chain([Query::literal(&text)]) {
            let printed = query.to_string();
            assert_eq!(
                parse(&printed).map(|parsed| parsed.query).as_ref(),
                Ok(&query),
                "{text:?} printed as {printed:?}"
            );
            checked += 1;
        }
    }
    assert!(checked > 90_000, "{checked}");
}

#[test]
fn deep_nesting_does_not_overflow_the_stack() {
    let nested = |depth| format!("{}a OR b{}", "(".repeat(depth), ")".repeat(depth));
    assert!(parse(&nested(20_000)).unwrap_err().message.contains("search.max_query_depth"));
    for text in [nested(128), format!("{}a", "NOT ".repeat(20_000))] {
        assert!(super::parse_stored(&text).unwrap().query.filter.leaves().len() <= 4);
    }
}
