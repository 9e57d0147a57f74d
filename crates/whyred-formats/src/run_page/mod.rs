//! Reads the text of a run's summary page, as a browser copies it. Only the jobs that have annotations can be
//! recovered.

mod annotations;
mod heading;
mod prefix;

use whyred_model::messages::{self, Meaning};
use whyred_model::{Annotation, Facts, Level, Matrix, Record};

use self::prefix::after_prefix;

/// A page's trigger line is within this many lines, whatever menus were copied with it.
const MAX_HEADING_LINES: usize = 400;

/// Returns true if `lines` look like a run's page. The lines must be trimmed, and none may be empty.
pub(crate) fn is_page(lines: &[&str]) -> bool {
    let heading = &lines[..lines.len().min(MAX_HEADING_LINES)];
    let has = |start: &str| heading.iter().any(|line| after_prefix(line, start).is_some());
    let has_runner_message = || lines.iter().any(|line| Meaning::of(line).is_some());
    match annotations::find(lines) {
        Some(0) => true,
        Some(position) => {
            has("on: ") || has("Triggered via ") || has("Total duration") || (position < 12 && has_runner_message())
        }
        None => has("on: ") && has("Triggered via ") && has("Total duration"),
    }
}

/// Parses every page in `lines`, and returns a record for each job that has annotations.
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

/// Parses one page. `position` is the index of its "Annotations" heading.
fn read_page(lines: &[&str], position: usize, warnings: &mut Vec<String>) -> Vec<Record> {
    let (top, section) = lines.split_at(position);
    let matrix_names: Vec<&str> = top.iter().filter_map(|line| after_prefix(line, "Matrix: ")).collect();
    let run = heading::read(top, &matrix_names, warnings);
    let is_job =
        |title: &str| top.contains(&title) || matrix_names.iter().any(|name| title.starts_with(&format!("{name} (")));

    let mut jobs: Vec<Facts> = Vec::new();
    for (name, annotation) in annotations::read(section, &is_job, warnings) {
        match find_owner(&jobs, name, &annotation) {
            Some(owner) => jobs[owner].annotations.push(annotation),
            None => jobs.push(Facts {
                name: Some(name.to_owned()),
                matrix: matrix(name, &matrix_names),
                annotations: vec![annotation],
                ..run.clone()
            }),
        }
    }
    let into_record = |mut stated: Facts| {
        stated.exit_codes = messages::exit_codes(&stated.annotations);
        let conclusion = Meaning::of_annotations(&stated.annotations).map(Meaning::conclusion);
        Record::of_file(stated, Facts { conclusion, ..Facts::default() })
    };
    jobs.into_iter().map(into_record).collect()
}

/// Returns the index of the job called `name` that `annotation` belongs to, or `None` if it belongs to a new job.
fn find_owner(jobs: &[Facts], name: &str, annotation: &Annotation) -> Option<usize> {
    let meaning = if annotation.level == Level::Error { Meaning::of(&annotation.message) } else { None };
    let lacks_meaning =
        |&index: &usize| !jobs[index].annotations.iter().any(|known| Meaning::of(&known.message) == meaning);
    let mut same_name = (0..jobs.len()).filter(|&index| jobs[index].name.as_deref() == Some(name));
    match meaning {
        // A job is cancelled once, so a second notice under one name belongs to a second job.
        Some(Meaning::CancelNotice | Meaning::JobTimeout) => same_name.find(lacks_meaning),
        Some(Meaning::CancelEcho) => same_name.clone().rfind(lacks_meaning).or_else(|| same_name.next_back()),
        Some(Meaning::Failure | Meaning::RunnerLost) | None => same_name.next_back(),
    }
}

/// Parses a job's matrix values if the page's graph names its matrix. Brackets within that name hold no values.
fn matrix(job_name: &str, matrix_names: &[&str]) -> Option<Matrix> {
    let suffixes =
        matrix_names.iter().filter_map(|name| job_name.strip_prefix(name)).filter(|suffix| suffix.starts_with(" ("));
    suffixes.min_by_key(|suffix| suffix.len()).map(|suffix| Matrix::from_name(&format!("job{suffix}")))
}
