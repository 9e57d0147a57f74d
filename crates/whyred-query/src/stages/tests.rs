//! Tests of parsing, checking and printing stages.

use crate::{Expr, QueryLimits, misspelt_stage, parse};

#[test]
fn stages_are_printed_in_one_spelling() {
    for (text, printed) in [
        ("a\u{a0}|\u{a0}limit\u{a0}3", "a | limit 3"),
        ("a|lines|count", "a | lines | count"),
        ("a | lines | count by pattern, job", "a | patterns by job"),
        ("a | lines | where line>3 | patterns", "a | lines | where line > 3 | patterns"),
        ("| count by time(24h) class", "| timeline 1d by class"),
        ("| rate BY matrix.os,time( 90m )", "| rate by matrix.os, time(90m)"),
        (
            "| stats count, count(*) AS n, p99.9( duration ) by is",
            "| stats count(), count() as n, p99.9(duration) by conclusion",
        ),
        (
            "| stats sum(duration) by job | sort by sum(duration) DESC job",
            "| stats sum(duration) by job | sort sum(duration) desc, job asc",
        ),
        (
            "| where not(conclusion==failed or exit>1)and duration<=1h30m",
            r#"| where NOT (conclusion = "failure" OR exit > 1) AND duration <= 1h30m"#,
        ),
        (r#"| steps | where name ~ "a | b" OR name = """#, r#"| steps | where name ~ "a | b" OR name = """#),
        ("| rate by job | where rate > 12.5% AND count >= of", "| rate by job | where rate > 12.5% AND count >= of"),
        (r#"| where created < "2026-03-01 08:00""#, r#"| where created < "2026-03-01 08:00""#),
        ("| limit 5 | sort duration | count by job", "| count by job | sort duration asc | limit 5"),
        ("| sort duration | limit 5 | stats count() by job", "| sort duration asc | limit 5 | stats count() by job"),
        (r"/s:\/\/(?<host>[^/ ]+)/|count by host", r"/s:\/\/(?<host>[^/ ]+)/ | count by host"),
        ("| steps | count by exit_code | where steps > 1", "| steps | count by exit | where steps > 1"),
        ("saved:x | count by pkg", "saved:x | count by pkg"),
        (r#"job:=Test,"a b" job:"=x" pr:=5 run:=* until:7d"#, r#"job:=Test,"a b" job:"=x" pr:=5 run:=* until:7d"#),
    ] {
        assert_eq!(parse(text).unwrap_or_else(|error| panic!("{error}")).query.to_string(), printed);
    }
}

#[test]
fn mistakes_are_found_before_a_query_runs() {
    for (text, spot, advice) in [
        ("is:failure | frobnicate x", "frobnicate", "stages are count, rate"),
        ("/a/ | groupby job", "groupby", "`| count by`"),
        ("\"a\" | sum duration", "sum", "`| stats sum(…)`"),
        ("(is:failure OR pr:1) | sterps", "sterps", "`| steps`"),
        ("a | count by job | head", "head", "`| limit`"),
        ("a | lines |", "|", "a stage must follow"),
        ("| stats mean(duration)", "mean", "`avg`"),
        ("| stats p101(duration)", "p101", "p0 to p100"),
        ("| stats sum(job)", "job", "takes numbers"),
        ("| stats sum", "sum", "sum(duration)"),
        ("| stats sum(duraton)", "duraton", "`duration`"),
        ("| stats count() as job by job", "job", "twice"),
        ("| count by os", "os", "`matrix.os`"),
        ("| count by matirx.os", "matirx.os", "`matrix.os`"),
        ("/(?<pkg>a)/ | count by pgk", "pgk", "`pkg`"),
        ("-/(?<pkg>a)/ | count by pkg", "pkg", "is not negated"),
        ("/(?<pkg>a)/i | count by pkg", "pkg", "takes no flags"),
        ("/(?<pkg>a/ | count by pkg", "pkg", "unclosed group"),
        ("| where branch = main*", "main*", "no wildcards"),
        ("| where job ~ /a.b/", "/a.b/", "no wildcards or regexes"),
        ("| count by job | where duration > 5", "duration", "job, count, jobs, runs"),
        ("| count by job | count by time(1d)", "time(1d)", "no time"),
        ("| count by created", "created", "time(1d)"),
        ("| timeline soon", "soon", "1d"),
        ("| where count > 10", "count", "after `| count by`"),
        ("| where job > 10", "10", "is text"),
        ("| where duration > long", "long", "10m"),
        ("| where conclusion = purple", "purple", "success"),
        ("| rate by job | where rate > 10", "10", "20%"),
        ("| where duration 5", "5", "with =, !="),
        ("| where (exit = 1", "where", "AND, OR and NOT"),
        ("| where exit = 1 | rate by job", "rate", "first stage"),
        ("| steps | lines", "lines", "rows here are steps"),
        ("| count | where count > 1", "where", "one number"),
    ] {
        let error = parse(text).expect_err(text);
        assert_eq!(&error.line[error.span.clone()], spot, "{text}");
        assert!(error.message.contains(advice), "{error}");
    }
}

#[test]
fn oversized_pipelines_are_refused() {
    for (text, advice) in [
        (format!("| where {}exit = 1", "NOT ".repeat(20_000)), "search.max_query_depth"),
        (format!("| where {}exit = 1", "(".repeat(20_000)), "search.max_query_depth"),
        (format!("| where exit = 1{}", " OR exit = 1".repeat(20_000)), "at most 256"),
        ("| limit 1 ".repeat(20_000), "at most 32"),
    ] {
        assert!(parse(&text).unwrap_err().message.contains(advice));
    }
}

#[test]
fn a_pipe_in_pasted_text_stays_text() {
    for text in [
        "make check | tee out.txt",
        r#"echo "a" | tee b"#,
        "npm run test:unit | tee log",
        "| Name | Value |",
        "12 | let x = 1;",
    ] {
        assert!(parse(text).unwrap().query.stages.is_empty(), "{text}");
        assert_eq!(misspelt_stage(text, QueryLimits::default()), None, "{text}");
    }
    for (text, spot) in [("timeout | cout by job", "cout"), ("timeout|Lines", "Lines"), ("| limt 5", "limt")] {
        let error = misspelt_stage(text, QueryLimits::default()).expect(text);
        assert_eq!(&error.line[error.span], spot);
    }
    assert_eq!(misspelt_stage("ssh a | date", QueryLimits::default()), None);
}

#[test]
fn the_groups_of_a_saved_query_are_checked_once_it_is_expanded() {
    let query = parse("saved:x | count by pkg, test").unwrap().query;
    let expanded = |filter: &str| query.with_expanded_filter(parse(filter).unwrap().query.filter);
    let direct = "/(?<pkg>a)(?<test>b)/";
    assert_eq!(expanded(direct).unwrap(), parse(&format!("{direct} | count by pkg, test")).unwrap().query);
    assert!(expanded("/(?<pkgs>a)/").unwrap_err().message.contains("did you mean `pkgs`?"));
    assert!(query.with_expanded_filter(Expr::and([])).is_err());
}

#[test]
fn printing_and_parsing_gives_a_pipeline_back() {
    let names = [
        "job",
        "duration",
        "count",
        "x",
        "by",
        "desc",
        "time",
        "text",
        "pattern",
        "name",
        "matrix.a-b",
        "n",
        "time(1d)",
        "created",
    ];
    let values = ["5", "1h", "5%", "2026-03", "a", "\"a \\\" | b\"", "\"\"", "count", "NOT"];
    let mut rng = fastrand::Rng::with_seed(18);
    let mut checked = 0;
    for _ in 0..3000 {
        let mut text = rng
            .choice(["", "a | b", "is:failure", "/(?<x>a)(?<by>b)(?<desc>c)(?<time>d)/", "saved:s"])
            .unwrap()
            .to_owned();
        for _ in 0..12 {
            let shapes = [
                "lines",
                "steps",
                "tests",
                "count",
                "patterns",
                "patterns by N",
                "count by N",
                "count by N N",
                "rate by N",
                "timeline 90m by N",
                "stats count()",
                "stats p50(N) as n, max(N) by N",
                "sort N",
                "sort N desc, N",
                "limit 3",
                "where N O V",
                "where (N O V OR N O V) AND NOT N O V",
                "where N O V or (N O V or N O V)",
                "where NOT (N O V AND (N O V))",
            ];
            let shape = rng.choice(shapes).unwrap();
            let piece = |word: &str| match word.trim_matches(['(', ')', ',']) {
                "O" => rng.choice(["=", "!=", ">", "<=", "~"]).unwrap().to_owned(),
                "V" => word.replace('V', rng.choice(values).unwrap()),
                "AND" | "NOT" | "OR" => word.to_owned(),
                _ => word.replace('N', rng.choice(names).unwrap()),
            };
            let longer = format!("{text} | {}", Vec::from_iter(shape.split(' ').map(piece)).join(" "));
            let Ok(parsed) = parse(&longer) else { continue };
            let printed = parsed.query.to_string();
            assert_eq!(parse(&printed).map(|again| again.query), Ok(parsed.query), "{longer:?} printed as {printed:?}");
            text = longer;
            checked += 1;
        }
    }
    assert!(checked > 5000, "{checked}");
}
