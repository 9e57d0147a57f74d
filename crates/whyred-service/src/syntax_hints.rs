//! Tells of text in a query that was probably meant as syntax, and so cannot match as it was meant.

use jiff::Timestamp;
use whyred_query::{Expr, Field, Filter, Pattern, Term, parse, suggest_filter, suggest_stage};
use whyred_store::{Deadline, JobQuery, Result, Snapshot};

use crate::Service;
use crate::hints::MAX_PARTS;
use crate::wording::count;

/// A longer text is pasted, and what looks like a wildcard or a regex in it is not meant as one.
const MAX_TYPED_BYTES: usize = 120;
/// A text of more words only gets such a hint if the suggested query finds jobs.
const MAX_TYPED_WORDS: usize = 3;
const REGEX_SIGNS: [&str; 6] = [".*", ".+", r"\d", r"\w", r"\s", r"\b"];

/// Returns the hints for one leaf of a filter. A wildcard or the sign of a regex gets none if logs hold it as typed.
pub(crate) fn for_leaf(
    snapshot: &Snapshot<'_>,
    filter: &Expr,
    leaf: &Expr,
    now: Timestamp,
    deadline: Deadline<'_>,
) -> Result<Vec<String>> {
    let (text, words) = match leaf {
        Expr::Text(Term { pattern: Pattern::Phrase(words), .. }) if words.len() <= MAX_PARTS => {
            (words.join(" "), &words[..])
        }
        Expr::Text(Term { pattern: Pattern::Exact(text), .. }) => (text.clone(), &[][..]),
        _ => return Ok(Vec::new()),
    };
    let count_jobs = |filter: &Expr| whyred_store::count(snapshot, filter, now, deadline);
    let mut hints = Vec::new();
    for (index, word) in words.iter().enumerate() {
        let meant = meant_as_field(snapshot, filter, word)?.or_else(|| meant_as_syntax(words, index));
        hints.extend(meant.map(|meant| did_you_mean(word, &meant)));
    }
    if let Some((why, query)) = meant_as_pattern(&text).filter(|_| text.len() <= MAX_TYPED_BYTES)
        && count_jobs(leaf)? == 0
        && let Ok(parsed) = parse(&query)
        && parsed.warnings.is_empty()
    {
        let found = count_jobs(&parsed.query.filter)?;
        if found > 0 || text.split_whitespace().count() <= MAX_TYPED_WORDS {
            hints.push(format!("{why}; `{query}` finds {}", count(found, "job")));
        }
    }
    Ok(hints)
}

/// Returns the hints for a query that finds jobs, although a term under an `OR` or a `NOT` may find none.
pub(crate) fn beside_results(
    snapshot: &Snapshot<'_>,
    filter: &Expr,
    now: Timestamp,
    deadline: Deadline<'_>,
) -> Result<Vec<String>> {
    let optional = filter.conjuncts().iter().filter(|part| matches!(part, Expr::Or(_) | Expr::Not(_)));
    let is_bare = |leaf: &&Expr| matches!(leaf, Expr::Text(Term { pattern: Pattern::Phrase(_), .. }));
    for_absent_terms(snapshot, filter, optional.flat_map(Expr::leaves).filter(is_bare), now, deadline)
}

/// Returns the hints for a query that is being saved, where a mistake would go unnoticed for long.
pub(crate) fn for_saving(service: &Service, filter: &Expr) -> Result<Vec<String>> {
    for_absent_terms(&service.snapshot()?, filter, filter.leaves().into_iter(), Timestamp::now(), service.deadline())
}

/// Returns the hints for those of a filter's `leaves` that find no job.
fn for_absent_terms<'a>(
    snapshot: &Snapshot<'_>,
    filter: &Expr,
    leaves: impl Iterator<Item = &'a Expr>,
    now: Timestamp,
    deadline: Deadline<'_>,
) -> Result<Vec<String>> {
    let mut hints = Vec::new();
    for leaf in leaves.take(MAX_PARTS) {
        let own = for_leaf(snapshot, filter, leaf, now, deadline)?;
        if !own.is_empty() && whyred_store::count(snapshot, leaf, now, deadline)? == 0 {
            hints.extend(own);
        }
    }
    // A count that was cut short would give a false hint.
    Ok(if deadline.has_passed() { Vec::new() } else { hints })
}

/// Returns a hint for each bare word that is close to a filter, an operator or a stage.
pub(crate) fn mistyped_syntax(words: &[String]) -> Vec<String> {
    (0..words.len()).filter_map(|index| Some(did_you_mean(&words[index], &meant_as_syntax(words, index)?))).collect()
}

fn did_you_mean(word: &str, meant: &str) -> String {
    format!("`{word}` was searched as text; did you mean `{meant}`?")
}

fn meant_as_syntax(words: &[String], index: usize) -> Option<String> {
    let word = words[index].as_str();
    Some(match word {
        "or" | "and" | "not" if words.len() == 1 => word.to_uppercase(),
        "|" => format!("| {}", suggest_stage(words.get(index + 1)?)?),
        _ if word.starts_with("-(") => format!("NOT {}", &word[1..]),
        _ if word.starts_with('“') => word.replace(['“', '”'], "\""),
        _ => suggest_filter(word)?,
    })
}

/// Returns what a word such as `os:linux` should be, if `os` is a matrix axis, a label or a named group, or if
/// `linux` is the value of an axis without a name.
fn meant_as_field(snapshot: &Snapshot<'_>, filter: &Expr, word: &str) -> Result<Option<String>> {
    let (negation, rest) = word.split_at(usize::from(word.starts_with('-')));
    let Some((name, value)) = rest.split_once([':', '=']).filter(|(name, value)| !name.is_empty() && !value.is_empty())
    else {
        return Ok(None);
    };
    let has_group = |leaf: &&Expr| matches!(leaf, Expr::Text(term) if term.pattern.capture_names().contains(&name));
    if filter.positive_leaves().iter().any(has_group) {
        return Ok(Some(format!("| where {name} {} {value}", if negation.is_empty() { "=" } else { "!=" })));
    }
    for family in ["matrix", "label"] {
        let field = format!("{family}.{}", name.to_lowercase());
        if snapshot.any(&JobQuery::has(&field))? {
            return Ok(Some(format!("{negation}{field}:{value}")));
        }
    }
    let Some(any_axis) = Filter::equal_to(&Field::Matrix, value).filter(|_| suggest_filter(word).is_none()) else {
        return Ok(None);
    };
    Ok(snapshot.any(&JobQuery::passing(&any_axis))?.then(|| format!("{negation}{any_axis}")))
}

/// For a text with a wildcard, a line break or the signs of a regex, returns why that has no effect and the query that
/// was probably meant.
fn meant_as_pattern(text: &str) -> Option<(&'static str, String)> {
    let as_regex = |source: &str| format!("/{}/", source.replace('/', r"\/"));
    let pieces = |separator| text.split(separator).map(str::trim).filter(|piece| !piece.is_empty());
    if REGEX_SIGNS.iter().any(|sign| text.contains(sign)) && !text.contains(":\\") {
        return Some(("text is only a regex between slashes", as_regex(text)));
    } else if text.contains('*') && !text.contains("**") && text.contains(char::is_alphanumeric) {
        let source = Vec::from_iter(text.trim_matches('*').split('*').map(regex_syntax::escape)).join(".*");
        return Some(("`*` is no wildcard in text, so write a regex", as_regex(&source)));
    } else if pieces(r"\n").count() > 1 && !text.contains(":\\") {
        let lines = Expr::and(pieces(r"\n").map(|line| Expr::text(Pattern::Exact(line.to_owned()))));
        return Some((r"text is matched one line at a time, so `\n` is no line break", lines.to_string()));
    }
    None
}
