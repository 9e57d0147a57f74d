//! Says what nearly matched when nothing did.

use std::time::Instant;

use jiff::Timestamp;
use whyred_query::{Expr, Field, Filter, Pattern, Term, suggest_filter};
use whyred_store::{Result, Snapshot};

/// A longer query is a paste, and taking it apart helps nobody.
const MAX_PARTS: usize = 12;
const MAX_SUGGESTIONS: usize = 3;
const MIN_SIMILARITY: f64 = 0.7;

struct Hinter<'a> {
    snapshot: &'a dyn Snapshot,
    now: Timestamp,
    deadline: Instant,
}

pub(crate) fn near_misses(
    snapshot: &dyn Snapshot,
    filter: &Expr,
    now: Timestamp,
    deadline: Instant,
) -> Result<Vec<String>> {
    if snapshot.roster()?.all().is_empty() {
        return Ok(vec!["the store is empty; add logs with `whyred ingest PATH`".to_owned()]);
    }
    let hinter = Hinter { snapshot, now, deadline };
    let mut hints = Vec::new();
    for leaf in filter.leaves().into_iter().take(MAX_PARTS) {
        match leaf {
            Expr::Filter(filter) => hints.extend(hinter.other_values(filter)?),
            Expr::Text(Term { pattern: Pattern::Words(words), .. }) => {
                let misspelt = words.iter().take(MAX_PARTS).filter_map(|word| Some((word, suggest_filter(word)?)));
                hints.extend(
                    misspelt.map(|(word, filter)| format!("`{word}` was searched as text; did you mean `{filter}`?")),
                );
            }
            _ => {}
        }
    }
    if hints.is_empty() && filter.conjuncts().len() <= MAX_PARTS {
        hints.extend(hinter.looser_queries(filter.conjuncts())?);
    }
    Ok(hints)
}

impl Hinter<'_> {
    fn count(&self, filter: &Expr) -> Result<u64> {
        whyred_store::count(self.snapshot, filter, self.now, self.deadline)
    }

    /// For a filter that no job passes, what jobs have instead.
    fn other_values(&self, filter: &Filter) -> Result<Option<String>> {
        let field = filter.field();
        if !field.has_column() || self.count(&Expr::Filter(filter.clone()))? > 0 {
            return Ok(None);
        }
        let column = self.snapshot.column(&field.column())?;
        if column.is_empty() {
            return self.other_keys(filter).map(Some);
        }
        let similarity = |value: &str| filter.values().iter().map(|typed| similarity(typed, value)).fold(0.0, f64::max);
        let mut ranked: Vec<(f64, u64, &str)> =
            column.iter().map(|(value, jobs)| (similarity(value), jobs.len(), value.as_str())).collect();
        ranked.sort_by(|one, other| other.0.total_cmp(&one.0).then(other.1.cmp(&one.1)));
        ranked.retain(|(similarity, ..)| *similarity >= MIN_SIMILARITY || column.len() <= MAX_SUGGESTIONS);
        let written = |(_, count, value): (f64, u64, &str)| {
            Some(format!("`{}` ({})", Filter::equal_to(field, value)?, jobs(count)))
        };
        let suggestions: Vec<String> = ranked.into_iter().take(MAX_SUGGESTIONS).filter_map(written).collect();
        Ok(Some(match &suggestions[..] {
            [] if matches!(field, Field::Id | Field::Sha | Field::Run) => format!("no job has `{filter}`"),
            [] => format!("no job has `{filter}`; `| count by {field}` lists the values"),
            _ => format!("no job has `{filter}`; did you mean {}?", suggestions.join(" or ")),
        }))
    }

    /// For a field that no job has at all.
    fn other_keys(&self, filter: &Filter) -> Result<String> {
        let field = filter.field();
        let family = match field {
            Field::Axis(_) => "matrix.",
            Field::Label(_) => "label.",
            _ => {
                return Ok(format!("no job has any `{field}`: the files did not tell, and it was not given with them"));
            }
        };
        let names: Vec<String> =
            self.snapshot.column_names()?.into_iter().filter(|name| name.starts_with(family)).take(MAX_PARTS).collect();
        let mut hint = format!("no job has `{field}`");
        if !names.is_empty() {
            hint += &format!("; there are {}", names.join(", "));
        }
        if let Some(any_axis) =
            Filter::equal_to(&Field::Matrix, &filter.values()[0]).filter(|_| matches!(field, Field::Axis(_)))
            && let count @ 1.. = self.count(&Expr::Filter(any_axis.clone()))?
        {
            hint += &format!("; `{any_axis}` finds {}", jobs(count));
        }
        Ok(hint)
    }

    /// Tries each run of words on separate lines, and the query without each of its parts.
    fn looser_queries(&self, parts: &[Expr]) -> Result<Vec<String>> {
        let mut hints = Vec::new();
        for (index, part) in parts.iter().enumerate() {
            let others = Expr::and(parts[..index].iter().chain(&parts[index + 1..]).cloned());
            if let Expr::Text(Term { pattern: Pattern::Words(words), .. }) = part
                && (2..=MAX_PARTS).contains(&words.len())
            {
                let apart = Expr::and(words.iter().map(|word| Expr::text(Pattern::Phrase(word.clone()))));
                if let count @ 1.. = self.count(&Expr::and([apart.clone(), others.clone()]))? {
                    hints.push(format!(
                        "no line holds all these words, but `{apart}` finds them on separate lines in {}",
                        jobs(count)
                    ));
                    continue;
                }
            }
            if parts.len() > 1
                && let count @ 1.. = self.count(&others)?
            {
                hints.push(format!("without `{part}` the query finds {}", jobs(count)));
            }
        }
        hints.truncate(MAX_SUGGESTIONS);
        Ok(hints)
    }
}

/// From 0 to 1. A value that holds the typed one, as `acme/widgets` holds `widgets`, is close however long.
fn similarity(typed: &str, value: &str) -> f64 {
    let letters = |text: &str| {
        text.chars().filter(|letter| letter.is_alphanumeric()).take(100).collect::<String>().to_lowercase()
    };
    let (typed, value) = (letters(typed), letters(value));
    let is_part = typed.len() > 1 && value.contains(&typed);
    strsim::normalized_damerau_levenshtein(&typed, &value).max(if is_part { 0.8 } else { 0.0 })
}

fn jobs(count: u64) -> String {
    format!("{count} job{}", if count == 1 { "" } else { "s" })
}
