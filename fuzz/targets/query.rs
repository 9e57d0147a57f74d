//! Queries with their times and durations. One that parses prints as one that parses to the same.
//! Its stages pass their check again, and a line is similar to itself. The migration from format 1 changes a
//! query only once.
#![no_main]

use std::convert::Infallible;

use whyred_query::{
    Expr, Matcher, Pattern, Query, QueryLimits, Scope, Term, column_names, misspelt_stage, parse_stored, parse_within,
    upgrade_query,
};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let limits = QueryLimits { regex_size: 1 << 20, ..QueryLimits::default() };
    let check = &|| Ok::<_, Infallible>(());
    if let Some(line) = text.lines().next() {
        let similar = Matcher::new(&Term { scope: Scope::Log, pattern: Pattern::Similar(line.to_owned()) });
        let mut is_found = false;
        let Ok(()) = similar.find_in_block(&format!("{line}\n"), check, |_| is_found = true);
        assert!(is_found, "a line is similar to itself");
    }
    _ = misspelt_stage(text, limits).map(|error| error.to_string());
    let parsed = match parse_within(text, limits) {
        Ok(parsed) => parsed,
        Err(error) => return assert!(!error.to_string().is_empty()),
    };
    let query = &parsed.query;
    assert_eq!(query.with_expanded_filter(query.filter.clone()).as_ref(), Ok(query));
    _ = (column_names(query), query.stages.job_order(), query.needs_diagnoses());
    let printed = parsed.query.to_string();
    assert_eq!(parse_stored(&printed).map(|parsed| parsed.query).as_ref(), Ok(&parsed.query), "{printed:?}");
    let upgraded = upgrade_query(text);
    assert_eq!(upgrade_query(&upgraded), upgraded);
    for leaf in [parsed.query, Query::literal(text)].iter().flat_map(|query| query.filter.leaves()) {
        match leaf {
            Expr::Text(term) => {
                let matcher = Matcher::new(term);
                matcher.prefilter();
                let (Ok(first), Ok(all)) = (matcher.ranges(text, None, check), matcher.all_ranges(text, None, check));
                let all = all.unwrap_or_else(|_| first.clone());
                assert!(first.into_iter().chain(all).all(|range| text.get(range).is_some()));
            }
            Expr::Filter(filter) => _ = (filter.accepts(text), filter.ranges(Default::default()).count()),
            _ => {}
        }
    }
});
