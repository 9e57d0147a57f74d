//! Queries with their times and durations. One that parses prints as one that parses to the same.
//! The migration from format 1 changes a query only once.
#![no_main]

use std::convert::Infallible;

use whyred_query::{Expr, Matcher, Query, QueryLimits, parse_stored, parse_within, upgrade_query};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let limits = QueryLimits { regex_size: 1 << 20, ..QueryLimits::default() };
    let Ok(parsed) = parse_within(text, limits) else { return };
    let printed = parsed.query.to_string();
    assert_eq!(parse_stored(&printed).map(|parsed| parsed.query).as_ref(), Ok(&parsed.query), "{printed:?}");
    let upgraded = upgrade_query(text);
    assert_eq!(upgrade_query(&upgraded), upgraded);
    for leaf in [parsed.query, Query::literal(text)].iter().flat_map(|query| query.filter.leaves()) {
        match leaf {
            Expr::Text(term) => {
                let matcher = Matcher::new(term);
                matcher.prefilter();
                let Ok(ranges) = matcher.ranges(text, None, &|| Ok::<_, Infallible>(()));
                assert!(ranges.into_iter().all(|range| text.get(range).is_some()));
            }
            Expr::Filter(filter) => _ = (filter.accepts(text), filter.ranges(Default::default()).count()),
            _ => {}
        }
    }
});
