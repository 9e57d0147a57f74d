//! The names of stages and functions, and suggestions for names that are misspelt.

/// The name of each stage, the way it usually goes on, and what it gives.
pub const STAGES: [(&str, &str, &str); 11] = [
    ("count", " by ", "rows for each value"),
    ("rate", " by ", "the share of jobs for each value"),
    ("timeline", " 1d", "rows over time"),
    ("lines", "", "the matching lines"),
    ("patterns", "", "the matching lines, grouped by their shape"),
    ("steps", "", "the steps of the jobs"),
    ("tests", "", "the results of the jobs' tests"),
    ("stats", " ", "sums, averages and percentiles"),
    ("where", " ", "the rows that meet a comparison"),
    ("sort", " ", "order by a column"),
    ("limit", " ", "how many to show"),
];

/// The name of each function of `stats`, and what it gives. Any percentile from `p0` to `p100` works as these two do.
pub const FUNCTIONS: [(&str, &str); 8] = [
    ("count", "the number of rows or values"),
    ("distinct", "the number of different values"),
    ("sum", "the total"),
    ("avg", "the mean"),
    ("min", "the least value"),
    ("max", "the greatest value"),
    ("p50", "the median"),
    ("p95", "the 95th percentile"),
];

/// What other query languages call a stage, and how it starts here.
const STAGE_SYNONYMS: [(&str, &str); 16] = [
    ("group", "count by"),
    ("groupby", "count by"),
    ("group_by", "count by"),
    ("uniq", "count by"),
    ("top", "count by"),
    ("wc", "count"),
    ("head", "limit"),
    ("take", "limit"),
    ("first", "limit"),
    ("order", "sort"),
    ("orderby", "sort"),
    ("filter", "where"),
    ("having", "where"),
    ("summarize", "stats"),
    ("timechart", "timeline"),
    ("histogram", "timeline"),
];

/// What other query languages call a function, and its name here.
const FUNCTION_SYNONYMS: [(&str, &str); 10] = [
    ("median", "p50"),
    ("mean", "avg"),
    ("average", "avg"),
    ("total", "sum"),
    ("uniq", "distinct"),
    ("count_uniq", "distinct"),
    ("count_distinct", "distinct"),
    ("dc", "distinct"),
    ("quantile", "p95"),
    ("percentile", "p95"),
];

/// Returns the stage whose name is one typing error away from `word`, such as `count` for `cout` or `Count`.
pub fn suggest_stage(word: &str) -> Option<&'static str> {
    let word = word.to_lowercase();
    let distances = STAGES.iter().map(|&(name, ..)| (strsim::osa_distance(name, &word), name));
    distances.min().filter(|&(distance, _)| distance <= 1).map(|(_, name)| name)
}

/// Returns the message for a word after `|` that names no stage.
pub(super) fn unknown_stage(word: &str) -> String {
    let lower = word.to_lowercase();
    let names = || STAGES.iter().map(|&(name, ..)| name);
    let as_function = FUNCTIONS.iter().find(|(name, _)| *name == lower && *name != "count");
    let meant = (synonym(&STAGE_SYNONYMS, &lower).map(str::to_owned))
        .or_else(|| as_function.map(|(name, _)| format!("stats {name}(…)")))
        .or_else(|| nearest(word, names()).map(str::to_owned));
    let advice = meant.map_or("the".to_owned(), |meant| format!("did you mean `| {meant}`? The"));
    let stages = Vec::from_iter(names()).join(", ");
    format!("there is no stage `{word}`; {advice} stages are {stages}; if this is text, put it in quotes")
}

/// Returns the message for a name in `stats` that is no function.
pub(super) fn unknown_function(name: &str) -> String {
    let meant = synonym(&FUNCTION_SYNONYMS, &name.to_lowercase());
    let meant = meant.or_else(|| nearest(name, FUNCTIONS.iter().map(|&(name, _)| name)));
    let advice = meant.map_or("there".to_owned(), |meant| format!("did you mean `{meant}`? There"));
    format!("there is no function `{name}`; {advice} are count, distinct, sum, avg, min, max, and p0 to p100")
}

/// Returns the name that `typed` is most likely a misspelling of, if any is near enough.
pub(super) fn nearest<'a>(typed: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let typed: String = typed.to_lowercase().chars().take(100).collect();
    let tolerance = (typed.len() / 3).clamp(1, 2);
    let distances = names.map(|name| (strsim::osa_distance(&typed, &name.to_lowercase()), name));
    distances.min_by_key(|&(distance, _)| distance).filter(|&(distance, _)| distance <= tolerance).map(|(_, name)| name)
}

fn synonym(table: &[(&str, &'static str)], word: &str) -> Option<&'static str> {
    table.iter().find(|(foreign, _)| *foreign == word).map(|&(_, ours)| ours)
}
