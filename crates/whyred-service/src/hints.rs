//! Suggests what nearly matched when a query finds nothing.

use jiff::Timestamp;
use whyred_model::advice;
use whyred_query::{Expr, Field, Filter, JobOrder, PLACEHOLDER, Pattern, Query, Scope, TOLERATED, Term, mask};
use whyred_store::{Deadline, JobQuery, Number, Order, Result, Snapshot};

use crate::fields::{jobs_with_suggested, values_to_suggest};
use crate::{paste_hints, syntax_hints};

/// A query with more parts than this is pasted text, and taking it apart helps nobody.
pub(crate) const MAX_PARTS: usize = 12;
const MAX_SUGGESTIONS: usize = 3;
/// A query that is longer than this is not repeated in a hint.
const MAX_QUOTED_BYTES: usize = 300;
const MIN_SIMILARITY: f64 = 0.7;

/// Runs variations of a query against one snapshot, within the request's deadline.
pub(crate) struct Hinter<'a> {
    pub(crate) snapshot: &'a Snapshot<'a>,
    pub(crate) now: Timestamp,
    pub(crate) deadline: Deadline<'a>,
}

/// Returns hints for a filter that matched no job, such as similar values and looser queries. `text` is the query as
/// it was typed.
pub(crate) fn near_misses(
    snapshot: &Snapshot<'_>,
    text: &str,
    filter: &Expr,
    now: Timestamp,
    deadline: Deadline<'_>,
) -> Result<Vec<String>> {
    if !snapshot.any(&JobQuery::ALL)? {
        if snapshot.undiagnosed().is_some() {
            return Ok(Vec::new());
        }
        return Ok(vec![format!("the store is empty; {}", advice::ADD_LOGS)]);
    }
    let hinter = Hinter { snapshot, now, deadline };
    let mut hints = Vec::new();
    for leaf in filter.leaves().into_iter().take(MAX_PARTS).take_while(|_| !deadline.has_passed()) {
        hints.extend(syntax_hints::for_leaf(snapshot, filter, leaf, now, deadline)?);
        match leaf {
            Expr::Filter(filter) => hints.extend(hinter.other_values(filter)?),
            Expr::Text(term @ Term { scope: Scope::Error, .. }) => {
                let anywhere = Expr::text(term.pattern.clone());
                if hinter.count(leaf)? > 0 {
                    continue;
                }
                let count = hinter.count(&anywhere)?;
                if count > 0 {
                    hints.push(format!("`error:` only searches error lines; `{anywhere}` finds {}", jobs(count)));
                }
            }
            Expr::And(_) | Expr::Or(_) | Expr::Not(_) | Expr::Text(_) | Expr::Saved(_) | Expr::Known(_) => {}
        }
    }
    hints.extend(hinter.similar_lines(text, filter)?);
    let in_any_order = hinter.words_in_any_order(filter)?;
    let ruling_lines = paste_hints::ruling_lines(&hinter, text)?;
    if hints.is_empty() && ruling_lines.is_empty() && filter.conjuncts().len() <= MAX_PARTS {
        hints.extend(hinter.looser_queries(filter.conjuncts(), in_any_order.is_none())?);
    }
    hints.splice(..0, ruling_lines);
    hints.extend(in_any_order);
    // A count that was cut short would give a false hint.
    Ok(if deadline.has_passed() { Vec::new() } else { hints })
}

/// Returns a hint if the query negates text but logs hold it literally. A pasted `NOT FOUND` reads as a negation, which
/// finds every job but those that printed it.
pub(crate) fn negated_paste(
    snapshot: &Snapshot<'_>,
    text: &str,
    filter: &Expr,
    now: Timestamp,
    deadline: Deadline<'_>,
) -> Result<Option<String>> {
    if !filter.conjuncts().iter().any(|part| matches!(part, Expr::Not(inner) if matches!(**inner, Expr::Text(_)))) {
        return Ok(None);
    }
    let count = whyred_store::count(snapshot, &Query::literal(text).filter, now, deadline)?;
    Ok((count > 0).then(|| format!("this was read as a negation; {} it finds {}", advice::AS_LITERAL, jobs(count))))
}

impl Hinter<'_> {
    pub(crate) fn count(&self, filter: &Expr) -> Result<u64> {
        whyred_store::count(self.snapshot, filter, self.now, self.deadline)
    }

    /// Suggests the values that jobs have instead, if no job passes this filter.
    fn other_values(&self, filter: &Filter) -> Result<Option<String>> {
        let field = filter.field();
        if self.count(&Expr::Filter(filter.clone()))? > 0 {
            return Ok(None);
        }
        if filter.verdicts().next().is_some() {
            let needs =
                "a verdict needs the job's repository, `flaky` also its commit, and `inherited` its base branch";
            return Ok(Some(format!("no job has `{filter}`; {needs}")));
        }
        if *field == Field::Conclusion && filter.values().iter().all(|value| value.eq_ignore_ascii_case(TOLERATED)) {
            let needs = "a log does not show that, so it takes the CI system's API or the workflow file";
            return Ok(Some(format!("no job has `{filter}`; {needs}")));
        }
        if let Field::Version(name) = field
            && let Some(any) = Filter::equal_to(field, "*")
            && self.count(&Expr::Filter(any))? == 0
        {
            return Ok(Some(format!("no log shows a version of `{name}`; if `{filter}` is text, put it in quotes")));
        }
        if field.is_derived() {
            return Ok(Some(format!("no job has `{filter}`; `| count by {field}` lists the values")));
        }
        if !field.has_column() {
            return Ok(Some(format!("no job has `{filter}`; {}", self.extremes(field)?)));
        }
        let column = values_to_suggest(self.snapshot, field)?;
        if column.is_empty() && !self.snapshot.any(&JobQuery::has(field.column()))? {
            return self.other_keys(filter).map(Some);
        }
        let similarity = |value: &str| filter.values().iter().map(|typed| similarity(typed, value)).fold(0.0, f64::max);
        let mut ranked: Vec<(f64, u64, &str)> = column
            .iter()
            .take_while(|_| !self.deadline.has_passed())
            .map(|(value, jobs)| (similarity(value), *jobs, value.as_str()))
            .collect();
        ranked.sort_by(|one, other| other.0.total_cmp(&one.0).then(other.1.cmp(&one.1)));
        ranked.retain(|(similarity, ..)| *similarity >= MIN_SIMILARITY || column.len() <= MAX_SUGGESTIONS);
        let mut suggestions = Vec::new();
        for (_, ranked_by, value) in ranked.into_iter().take(MAX_SUGGESTIONS) {
            let count = jobs_with_suggested(self.snapshot, field, value, ranked_by)?;
            let suggested =
                if filter.is_verbatim() { Filter::exactly(field, value) } else { Filter::equal_to(field, value) };
            suggestions.extend(suggested.map(|filter| format!("`{filter}` ({})", jobs(count))));
        }
        Ok(Some(match &suggestions[..] {
            [] if matches!(field, Field::Id | Field::Sha | Field::Run | Field::Signature) => {
                format!("no job has `{filter}`")
            }
            [] => format!("no job has `{filter}`; `| count by {field}` lists the values"),
            _ => format!("no job has `{filter}`; did you mean {}?", suggestions.join(" or ")),
        }))
    }

    /// Describes the range of the stored jobs' start times or durations.
    fn extremes(&self, field: &Field) -> Result<String> {
        let range = if *field == Field::Created {
            let first_day = |order| -> Result<Option<String>> {
                let time = self.snapshot.first(&JobQuery::ALL, order, 1)?.first().and_then(|row| row.created_at());
                Ok(time.map(|time| time.strftime("%Y-%m-%d").to_string()))
            };
            first_day(Order::OldestFirst)?.zip(first_day(Order::NewestFirst)?)
        } else {
            let timed = self.snapshot.select(&JobQuery::Range(Number::Duration, 0..i64::MAX))?;
            let extreme = |is_descending| -> Result<Option<String>> {
                let order = JobOrder { field: Field::Duration, is_descending };
                let (rows, _) = whyred_store::page(self.snapshot, &timed, &order, None, 1)?;
                Ok(rows.first().and_then(|row| row.duration).map(|seconds| format!("{seconds}s")))
            };
            extreme(false)?.zip(extreme(true)?)
        };
        Ok(range.map_or_else(
            || format!("no job's {field} is known"),
            |(low, high)| format!("they range from {low} to {high}"),
        ))
    }

    /// Returns the hint for a field that no job has at all. For an axis or a label, it lists those that exist.
    fn other_keys(&self, filter: &Filter) -> Result<String> {
        let field = filter.field();
        let family = match field {
            Field::Axis(_) => "matrix.",
            Field::Label(_) => "label.",
            Field::Version(_) => "version.",
            Field::Test => return Ok("no stored job shows a failed test".to_owned()),
            Field::Class | Field::Signature | Field::Blame => return Ok("no stored job has a failure".to_owned()),
            Field::Repo
            | Field::Workflow
            | Field::Branch
            | Field::Base
            | Field::Event
            | Field::Actor
            | Field::Runner
            | Field::Pr
            | Field::Run
            | Field::Attempt
            | Field::Id
            | Field::Job
            | Field::Step
            | Field::Title
            | Field::Sha
            | Field::Conclusion
            | Field::Exit
            | Field::Duration
            | Field::Created
            | Field::Matrix => {
                return Ok(format!("no job has any `{field}`: the files did not tell, and it was not given with them"));
            }
        };
        let names: Vec<String> = self
            .snapshot
            .keyed_fields(&JobQuery::ALL)?
            .into_iter()
            .filter(|name| name.starts_with(family))
            .take(MAX_PARTS)
            .collect();
        let mut hint = format!("no job has `{field}`");
        if !names.is_empty() {
            hint += &format!("; there are {}", names.join(", "));
        }
        if let Some(any_axis) =
            Filter::equal_to(&Field::Matrix, &filter.values()[0]).filter(|_| matches!(field, Field::Axis(_)))
        {
            let count = self.count(&Expr::Filter(any_axis.clone()))?;
            if count > 0 {
                hint += &format!("; `{any_axis}` finds {}", jobs(count));
            }
        }
        Ok(hint)
    }

    /// Says how many jobs the query finds with `similar:"…"` in place of its text, if it finds any.
    fn similar_lines(&self, text: &str, filter: &Expr) -> Result<Option<String>> {
        // A pasted line with quotes or operators in it has become several terms, so it is also tried whole.
        for exact in
            [filter, &Query::literal(text).filter].into_iter().filter(|exact| exact.leaves().len() <= MAX_PARTS)
        {
            let loose =
                Expr::and(exact.conjuncts().iter().map(|part| as_similar(part).unwrap_or_else(|| part.clone())));
            let count = if loose == *exact { 0 } else { self.count(&loose)? };
            if count > 0 {
                let query = Some(loose.to_string()).filter(|query| query.len() <= MAX_QUOTED_BYTES);
                let query = query.unwrap_or_else(|| "similar:\"…\"".to_owned());
                return Ok(Some(format!(
                    "logs hold this with other numbers, paths, hashes or times; `{query}` finds {}",
                    jobs(count)
                )));
            }
        }
        Ok(None)
    }

    /// Says how many jobs the query finds with `words:"…"` in place of its phrases, if it finds any.
    fn words_in_any_order(&self, filter: &Expr) -> Result<Option<String>> {
        let loose = filter.with_words_in_any_order();
        if loose == *filter {
            return Ok(None);
        }
        let count = self.count(&loose)?;
        if count == 0 {
            return Ok(None);
        }
        let mut query = loose.to_string();
        if query.len() > MAX_QUOTED_BYTES {
            query = "words:\"…\"".to_owned();
        }
        Ok(Some(format!("bare words are a phrase; `{query}` takes them in any order, and finds {}", jobs(count))))
    }

    /// Tries the query without each of its parts. With `splits_words`, it first tries a part's words on separate lines.
    fn looser_queries(&self, parts: &[Expr], splits_words: bool) -> Result<Vec<String>> {
        let mut hints = Vec::new();
        for (index, part) in parts.iter().enumerate() {
            let others = Expr::and(parts[..index].iter().chain(&parts[index + 1..]).cloned());
            if let Expr::Text(Term { pattern: Pattern::Phrase(words) | Pattern::Words(words), .. }) = part
                && splits_words
                && (2..=MAX_PARTS).contains(&words.len())
            {
                let apart = Expr::and(words.iter().map(|word| Expr::text(Pattern::Exact(word.clone()))));
                let count = self.count(&Expr::and([apart.clone(), others.clone()]))?;
                if count > 0 {
                    hints.push(format!(
                        "no line holds all these words, but `{apart}` finds them on separate lines in {}",
                        jobs(count)
                    ));
                    continue;
                }
            }
            if parts.len() == 1 {
                continue;
            }
            let count = self.count(&others)?;
            if count > 0 {
                hints.push(format!("without `{part}` the query finds {}", jobs(count)));
            }
        }
        hints.truncate(MAX_SUGGESTIONS);
        Ok(hints)
    }
}

/// Returns a phrase or a quote as `similar:"…"`, if it has both variable parts and words.
fn as_similar(part: &Expr) -> Option<Expr> {
    let text = match part {
        Expr::Text(Term { pattern: Pattern::Phrase(words), .. }) => words.join(" "),
        Expr::Text(Term { pattern: Pattern::Exact(text), .. }) => text.clone(),
        _ => return None,
    };
    let masked = mask(&text);
    (masked.contains(PLACEHOLDER) && masked.contains(char::is_alphabetic)).then(|| Expr::text(Pattern::Similar(text)))
}

/// Scores a value from 0 to 1. A value that contains the typed text, as `acme/widgets` contains `widgets`, scores high
/// whatever its length.
fn similarity(typed: &str, value: &str) -> f64 {
    let letters = |text: &str| {
        text.chars().filter(|letter| letter.is_alphanumeric()).take(100).collect::<String>().to_lowercase()
    };
    let (typed, value) = (letters(typed), letters(value));
    let is_part = typed.len() > 1 && value.contains(&typed);
    strsim::normalized_damerau_levenshtein(&typed, &value).max(if is_part { 0.8 } else { 0.0 })
}

fn jobs(count: u64) -> String {
    crate::wording::count(count, "job")
}
