//! Autocompletes the word at the caret, and finds the error in the query so far.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};
use whyred_model::{Blame, Class, Conclusion, VerdictKind, fold};
use whyred_query::{ColumnType, FUNCTIONS, Field, Filter, RowKind, STAGES, column_names};
use whyred_service::wording::count;
use whyred_service::{Result, Service, jobs_with_suggested, values_to_suggest};

use crate::search_box::QueryProblem;

const MAX_SUGGESTIONS: usize = 10;

const OTHER_FILTERS: [(&str, &str); 9] = [
    ("is:", "a conclusion or a verdict"),
    ("error:", "text in failure lines"),
    ("log:", "text in the log"),
    ("words:\"", "words in any order"),
    ("similar:\"", "a line with other numbers or paths"),
    ("since:", "an age or a date"),
    ("until:", "an age or a date"),
    ("saved:", "a saved query"),
    ("version.", "a package or a toolchain, as in version.numpy:2.*"),
];

/// The text of the search box, split at the caret.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Parameters {
    /// The query up to the caret.
    before: String,
    after: String,
}

/// The reply that `search.js` shows under the search box.
#[derive(Serialize)]
pub struct Completions {
    /// The end of `before` that a suggestion replaces.
    word: String,
    suggestions: Vec<Suggestion>,
    /// The query in three pieces, of which the middle one is wrong.
    fault: Option<[String; 3]>,
}

/// A replacement for the word at the caret, with a short description.
#[derive(Serialize)]
struct Suggestion {
    text: String,
    note: String,
}

/// Suggests filters, values or stages for the word at the caret. If there are none, it reports any error in the query.
pub fn complete(service: &Service, Parameters { before, after }: &Parameters) -> Result<Completions> {
    let line = before.rsplit('\n').next().unwrap_or_default();
    let is_in_regex = |head: &str| {
        head.rsplit([' ', '\t'])
            .next()
            .is_some_and(|word| word.matches('/').count() == 1 && word.trim_start_matches(['-', '(']).starts_with('/'))
    };
    let stage = line.rsplit_once('|').filter(|(head, _)| !is_in_regex(head)).map(|(_, stage)| stage.trim_start());
    let open_quote = line.rfind('"').filter(|_| line.matches('"').count() % 2 == 1);
    let start = line[..open_quote.unwrap_or(line.len())].trim_end_matches(|letter| !" \t(|".contains(letter)).len();
    let word = line[start..].trim_start_matches('-');
    let fields = || Ok::<_, whyred_service::ServiceError>(service.fields()?.fields.into_iter());
    let fixed =
        |table: &[(&str, &str)]| table.iter().map(|(text, note)| Suggestion::new(text, note)).collect::<Vec<_>>();
    let (word, mut suggestions) = match (stage, word.split_once(':')) {
        (None, Some((name, typed))) if open_quote.is_some() && typed.trim_start_matches('=').starts_with('"') => {
            let typed = typed.trim_start_matches('=');
            (typed, values(service, name, &typed[1..])?)
        }
        _ if open_quote.is_some() || is_in_regex(line) => (word, Vec::new()),
        (Some(stage), _) if !stage.contains(' ') => (
            word,
            STAGES.iter().map(|(name, sequel, note)| Suggestion::new(&format!("{name}{sequel}"), note)).collect(),
        ),
        (Some(stage), _) => {
            let word = word.rsplit(',').next().unwrap_or_default();
            (word, stage_parts(service, &before[..before.len() - stage.len()], &stage[..stage.len() - word.len()])?)
        }
        (None, Some((name, typed))) => {
            let typed = typed.trim_start_matches('=').rsplit(',').next().unwrap_or_default();
            (typed, values(service, name, typed)?)
        }
        _ if word.is_empty() => (word, Vec::new()),
        _ => {
            let filters = fields()?.filter(|field| field.name != "conclusion");
            let filters = filters.map(|field| Suggestion::new(&format!("{}:", field.name), "field"));
            (word, fixed(&OTHER_FILTERS).into_iter().chain(filters).collect())
        }
    };
    let is_value = before[..before.len() - word.len()].ends_with([':', ',', '=']);
    let typed = word.trim_start_matches('"');
    let starts_so = |suggestion: &Suggestion| fold(suggestion.text.trim_start_matches('"')).starts_with(&fold(typed));
    let has_it = |suggestion: &Suggestion| is_value && suggestion.text.to_lowercase().contains(&typed.to_lowercase());
    suggestions.retain(|suggestion| suggestion.text != word && (starts_so(suggestion) || has_it(suggestion)));
    suggestions.sort_by_key(|suggestion| !starts_so(suggestion));
    suggestions.truncate(MAX_SUGGESTIONS);
    // A word that is on its way to a suggestion is not wrong yet.
    let text = format!("{before}{after}");
    let error = service.parse(&text).err().filter(|_| suggestions.is_empty());
    let fault = error.map(|error| QueryProblem::of(&text, error)).transpose()?.map(|fault| fault.pieces);
    Ok(Completions { word: word.to_owned(), suggestions, fault })
}

/// Returns what can come next in a stage, of which `typed` has been entered. `earlier` is the query up to its name.
fn stage_parts(service: &Service, earlier: &str, typed: &str) -> Result<Vec<Suggestion>> {
    let Ok(parsed) = service.parse(earlier.trim_end().trim_end_matches('|')) else { return Ok(Vec::new()) };
    let words = Vec::from_iter(typed.split([' ', ',', '(']).filter(|word| !word.is_empty()));
    let (name, last) = (words.first().copied().unwrap_or_default(), words.last().copied().unwrap_or_default());
    let is_after_by = words.contains(&"by") && name != "sort";
    let plain = |texts: &[&str]| texts.iter().map(|text| Suggestion::new(text, "")).collect();
    match name {
        _ if is_after_by => {}
        "stats" if typed.ends_with('(') => {}
        "stats" if last == "as" => return Ok(Vec::new()),
        "stats" if typed.trim_end().ends_with(',') || words.len() == 1 => {
            return Ok(FUNCTIONS.iter().map(|(name, note)| Suggestion::new(&format!("{name}("), note)).collect());
        }
        "stats" => return Ok(plain(&["by ", "as "])),
        "count" | "rate" | "patterns" => return Ok(plain(&["by "])),
        "timeline" => return Ok(plain(if words.len() == 1 { &["1h", "1d", "1w"] } else { &["by "] })),
        "sort" if words.len() == 1 || last == "by" || typed.trim_end().ends_with(',') => {}
        "sort" => return Ok(plain(&["desc", "asc"])),
        "where" if ["where", "and", "or", "not"].contains(&last.to_lowercase().as_str()) => {}
        _ => return Ok(Vec::new()),
    }
    let columns = column_names(&parsed.query).into_iter().filter(|(_, kind)| !is_after_by || *kind != ColumnType::Time);
    let mut names = Vec::from_iter(columns.map(|(name, _)| name));
    if parsed.query.stages.result() != RowKind::Groups {
        names.extend(service.fields()?.fields.into_iter().map(|field| field.name).filter(|name| name.contains('.')));
        names.extend(is_after_by.then(|| "time(1d)".to_owned()));
    }
    let closing = if typed.ends_with('(') && name == "stats" { ")" } else { "" };
    Ok(names.iter().map(|name| Suggestion::new(&format!("{name}{closing}"), "")).collect())
}

/// Returns the candidate values for the filter `name`, of which the user has entered `typed`.
fn values(service: &Service, name: &str, typed: &str) -> Result<Vec<Suggestion>> {
    let plain = |text: &str| Suggestion::new(text, "");
    Ok(match (name, Field::from_name(name)) {
        ("is", _) => {
            let verdicts = VerdictKind::ALL.iter().filter(|&&kind| kind != VerdictKind::Unknown);
            let conclusions = Conclusion::ALL.map(|conclusion| Suggestion::new(conclusion.name(), "conclusion"));
            let tolerated = Suggestion::new(whyred_query::TOLERATED, "failed, and was allowed to");
            conclusions
                .into_iter()
                .chain([tolerated])
                .chain(verdicts.map(|kind| Suggestion::new(kind.name(), "verdict")))
                .collect()
        }
        ("since" | "until", _) => ["1h", "1d", "7d", "30d"].map(plain).into(),
        ("class", _) => Class::ALL.iter().map(|class| plain(class.name())).collect(),
        ("blame", _) => Blame::ALL.iter().map(|blame| plain(blame.name())).collect(),
        ("saved", _) => service.saved_queries()?.saved.iter().map(|saved| plain(&saved.name)).collect(),
        (_, Some(field)) if field.has_column() => {
            let snapshot = service.snapshot()?;
            let column = values_to_suggest(&snapshot, &field)?;
            let typed = typed.to_lowercase();
            let mut values: Vec<_> = column.iter().filter(|(value, _)| value.to_lowercase().contains(&typed)).collect();
            values.sort_by_key(|(value, jobs)| (!value.to_lowercase().starts_with(&typed), Reverse(*jobs)));
            let with_text = values.into_iter().filter_map(|(value, ranked_by)| {
                Some((value, *ranked_by, Filter::equal_to(&field, value)?.to_string().split_once(':')?.1.to_owned()))
            });
            let suggestion = |(value, ranked_by, text): (&String, u64, String)| {
                Ok(Suggestion::new(&text, &count(jobs_with_suggested(&snapshot, &field, value, ranked_by)?, "job")))
            };
            with_text.take(MAX_SUGGESTIONS + 1).map(suggestion).collect::<Result<_>>()?
        }
        _ => Vec::new(),
    })
}

impl Suggestion {
    fn new(text: &str, note: &str) -> Self {
        Self { text: text.to_owned(), note: note.to_owned() }
    }
}
