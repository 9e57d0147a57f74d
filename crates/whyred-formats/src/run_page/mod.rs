//! The text of a run's summary page, as a browser copies it. Its jobs are those with annotations.

mod annotations;
mod heading;

use whyred_model::messages::{self, Meaning};
use whyred_model::{Facts, Level, Matrix, Record};

/// A page has reached its trigger line by here, whatever menus were copied with it.
const MAX_HEADING_LINES: usize = 400;

/// `lines` are trimmed, and none is empty.
pub(crate) fn is_page(lines: &[&str]) -> bool {
    let heading = &lines[..lines.len().min(MAX_HEADING_LINES)];
    let has = |start: &str| heading.iter().any(|line| after(line, start).is_some());
    let has_githubs_words = || lines.iter().any(|line| Meaning::of(line).is_some());
    match annotations::find(lines) {
        Some(0) => true,
        Some(position) => {
            has("on: ") || has("Triggered via ") || has("Total duration") || (position < 12 && has_githubs_words())
        }
        None => has("on: ") && has("Triggered via ") && has("Total duration"),
    }
}

pub(crate) fn read(lines: &[String], warnings: &mut Vec<String>) -> Vec<Record> {
    let lines: Vec<&str> = lines.iter().map(|line| line.trim()).filter(|line| !line.is_empty()).collect();
    let mut records = Vec::new();
    let mut rest = &lines[..];
    while let Some(position) = annotations::find(rest) {
        let next_page = heading::find(&rest[position..]).map_or(rest.len(), |start| position + start);
        records.extend(read_page(&rest[..next_page], position, warnings));
        rest = &rest[next_page..];
    }
    records
}

/// `position` is that of the heading of its annotations.
fn read_page(lines: &[&str], position: usize, warnings: &mut Vec<String>) -> Vec<Record> {
    let (top, section) = lines.split_at(position);
    let matrix_names: Vec<&str> = top.iter().filter_map(|line| after(line, "Matrix: ")).collect();
    let run = heading::read(top, &matrix_names, warnings);
    let is_job =
        |title: &str| top.contains(&title) || matrix_names.iter().any(|name| title.starts_with(&format!("{name} (")));

    let mut jobs: Vec<Facts> = Vec::new();
    for (name, annotation) in annotations::read(section, &is_job, warnings) {
        let meaning = Meaning::of(&annotation.message).filter(|_| annotation.level == Level::Error);
        let lacks_it = |job: &Facts| !job.annotations.iter().any(|known| Meaning::of(&known.message) == meaning);
        let mut namesakes = (0..jobs.len()).filter(|&index| jobs[index].name.as_deref() == Some(name));
        // A job is cancelled once, so a second notice under one name is of a second job.
        let owner = match meaning {
            Some(Meaning::CancelNotice | Meaning::JobTimeout) => namesakes.find(|&index| lacks_it(&jobs[index])),
            Some(Meaning::CancelEcho) => namesakes.min_by_key(|&index| (!lacks_it(&jobs[index]), usize::MAX - index)),
            _ => namesakes.next_back(),
        };
        let owner = owner.unwrap_or_else(|| {
            let mut job = run.clone();
            job.name = Some(name.to_owned());
            job.matrix = matrix(name, &matrix_names);
            jobs.push(job);
            jobs.len() - 1
        });
        jobs[owner].annotations.push(annotation);
    }
    let into_record = |mut stated: Facts| {
        stated.exit_codes = messages::exit_codes(&stated.annotations);
        let mut inferred = Facts::default();
        inferred.conclusion = Meaning::of_annotations(&stated.annotations).map(Meaning::conclusion);
        Record::of_file(stated, inferred)
    };
    jobs.into_iter().map(into_record).collect()
}

/// The graph names each matrix, so brackets within that name are known to hold no values.
fn matrix(job_name: &str, matrix_names: &[&str]) -> Option<Matrix> {
    let suffixes =
        matrix_names.iter().filter_map(|name| job_name.strip_prefix(name)).filter(|suffix| suffix.starts_with(" ("));
    suffixes.min_by_key(|suffix| suffix.len()).map(|suffix| Matrix::from_name(&format!("job{suffix}")))
}

/// The rest of `line` if it begins with `start` in any case.
fn after<'a>(line: &'a str, start: &str) -> Option<&'a str> {
    line.split_at_checked(start.len())
        .filter(|(found, _)| found.eq_ignore_ascii_case(start))
        .map(|(_, rest)| rest.trim())
}
