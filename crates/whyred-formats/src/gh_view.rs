//! Reads the summary that `gh run view` prints, and that `gh run watch` prints repeatedly.

use std::sync::LazyLock;

use indexmap::IndexMap;
use regex::Regex;
use whyred_model::messages::{self, Meaning};
use whyred_model::{Annotation, Conclusion, Facts, Level, Record, Step, time};

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("valid")
}

/// Matches a summary's first line. It captures the branch, workflow, repository, pull request, run id and attempt.
static HEADER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^[✓X*-] ([^ ]+) (.+?)(?: ([^ ]+/[^ ]+)?#([0-9]+))? · ([0-9]+)(?: \(Attempt #([0-9]+)\))?$")
});
/// Matches a job's line. It captures the status symbol, name, duration and id.
static JOB: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^([✓X*-]) (.+?)(?: in ((?:[0-9.]+[hms])+))? \(ID ([0-9]+)\)$"));
static RUN_URL: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^View this run on GitHub: (https?://[^/]+/([^/]+/[^/]+)/actions/runs/[0-9]+)"));
/// Matches what follows the job's name on the line that closes an annotation. It captures the path and the line.
static LOCATION: LazyLock<Regex> = LazyLock::new(|| pattern(r"^: (.*)#([0-9]+)$"));
/// Matches the headings and hints that gh prints around a run's jobs.
static BOILERPLATE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^(JOBS|ANNOTATIONS|ARTIFACTS)$|^(Triggered via|Refreshing run status|View this run on GitHub:) |, try: gh run ",
    )
});
static ANNOTATION_END: LazyLock<Regex> = LazyLock::new(|| pattern(r": .*#[0-9]+$"));

/// This many foreign lines, such as a title or a shell prompt, do not make the file a log.
const MAX_STRAY_LINES: usize = 3;

/// Returns true if `line` is the first line of a summary.
pub(crate) fn is_header(line: &str) -> bool {
    line.contains(" · ") && HEADER.is_match(line.trim())
}

/// Returns true if more than a few lines are not part of a summary, as when a script printed one into its own log.
pub(crate) fn has_other_text(lines: &[String]) -> bool {
    let mut stray_lines = 0;
    // These lines are stray, unless they turn out to be the message of an annotation.
    let mut unexplained = 0;
    let mut lists_artifacts = false;
    for line in lines.iter().map(|line| line.trim()) {
        let has_symbol = matches!(line.split_once(' '), Some(("✓" | "X" | "*" | "-" | "!", _)));
        if is_header(line) || BOILERPLATE.is_match(line) {
            stray_lines += std::mem::take(&mut unexplained);
        } else if ANNOTATION_END.is_match(line) {
            unexplained = 0;
        } else if !line.is_empty() && !has_symbol && !lists_artifacts {
            unexplained += 1;
        }
        lists_artifacts = line == "ARTIFACTS" || (lists_artifacts && !line.is_empty());
    }
    stray_lines + unexplained > MAX_STRAY_LINES
}

/// Parses all summaries in `lines`, and returns one record for each job.
pub(crate) fn read(lines: &[String]) -> Vec<Record> {
    let mut starts: Vec<usize> = (0..lines.len()).filter(|&index| is_header(&lines[index])).collect();
    starts.push(lines.len());
    // A later summary of a job replaces an earlier one.
    let mut jobs_by_id = IndexMap::new();
    for bounds in starts.windows(2) {
        for stated in read_summary(&lines[bounds[0]..bounds[1]]) {
            jobs_by_id.insert(stated.provider_job_id.clone(), Record::of_file(stated, Facts::default()));
        }
    }
    jobs_by_id.into_values().collect()
}

/// Parses one summary, which starts at `lines[0]`, into the facts of its jobs.
fn read_summary(lines: &[String]) -> Vec<Facts> {
    let run = read_run(lines);
    let has_run_passed = lines[0].trim().starts_with('✓');
    let heading = lines.iter().position(|line| line.trim().eq_ignore_ascii_case("ANNOTATIONS"));
    let (job_lines, annotation_lines) = lines.split_at(heading.unwrap_or(lines.len()));
    let mut jobs: Vec<Facts> = Vec::new();
    for line in job_lines {
        if let Some(found) = JOB.captures(line.trim()) {
            let conclusion = conclusion(&found[1]);
            let duration = found.get(3).and_then(|text| time::parse_duration(text.as_str()).ok());
            let mut job = run.clone();
            job.provider_job_id = Some(found[4].to_owned());
            job.name = Some(found[2].to_owned());
            job.conclusion = Some(conclusion);
            job.is_tolerated = has_run_passed && conclusion == Conclusion::Failure;
            job.duration =
                duration.filter(|_| conclusion != Conclusion::Skipped).and_then(|span| span.as_secs().try_into().ok());
            job.url = run.url.as_ref().map(|url| format!("{url}/job/{}", &found[4]));
            jobs.push(job);
        } else if let Some(job) = jobs.last_mut()
            && let Some((symbol @ ("✓" | "X" | "*" | "-"), name)) = line.trim().split_once(' ')
        {
            job.steps.push(Step::new(name, conclusion(symbol)));
        }
    }
    read_annotations(annotation_lines, &mut jobs);
    for job in &mut jobs {
        job.exit_codes = messages::exit_codes(&job.annotations);
        // `X` is also the symbol of a job that was cancelled or ran out of time.
        if job.conclusion == Some(Conclusion::Failure)
            && let Some(meaning) = Meaning::of_annotations(&job.annotations)
        {
            job.conclusion = Some(meaning.conclusion());
        }
    }
    jobs
}

fn read_run(lines: &[String]) -> Facts {
    let header = HEADER.captures(lines[0].trim());
    let part = |index| header.as_ref()?.get(index).map(|part| part.as_str().to_owned());
    let url = lines.iter().find_map(|line| RUN_URL.captures(line.trim()));
    let event = lines.iter().find_map(|line| line.trim().strip_prefix("Triggered via ")?.split(' ').next());
    Facts {
        branch: part(1),
        workflow: part(2),
        repo: url.as_ref().map(|url| url[2].to_owned()).or_else(|| part(3)),
        pr: part(4).and_then(|number| number.parse().ok()),
        provider_run_id: part(5),
        attempt: part(6).and_then(|number| number.parse().ok()),
        url: url.map(|url| url[1].to_owned()),
        event: event.map(str::to_owned),
        ..Facts::default()
    }
}

/// Adds each annotation to its job. An annotation is a symbol and a message of any length, closed by `JOB: PATH#LINE`.
fn read_annotations(lines: &[String], jobs: &mut [Facts]) {
    let mut open: Option<Annotation> = None;
    for line in lines.iter().map(|line| line.trim_end()) {
        let Some(annotation) = &mut open else {
            open = start_annotation(line);
            continue;
        };
        let owners = jobs.iter_mut().filter_map(|job| {
            let after_name = line.trim_start().strip_prefix(job.name.as_deref()?)?;
            Some((LOCATION.captures(after_name)?, job))
        });
        // Among jobs of one name, an error belongs to one that did not pass.
        let is_unlikely = |job: &Facts| annotation.level == Level::Error && job.conclusion == Some(Conclusion::Success);
        match owners.min_by_key(|(location, job)| (location[1].len(), is_unlikely(job), job.annotations.len())) {
            Some((location, job)) => {
                annotation.message.truncate(annotation.message.trim_end().len());
                // `.github` stands for no file at all.
                if &location[1] != ".github" {
                    annotation.path = Some(location[1].to_owned());
                    annotation.line = location[2].parse().ok().filter(|&number| number > 0);
                }
                job.annotations.extend(open.take());
            }
            None => annotation.message.extend(["\n", line]),
        }
    }
}

/// Parses the first line of an annotation, or returns `None` if `line` does not start with the symbol of a level.
fn start_annotation(line: &str) -> Option<Annotation> {
    let (symbol, message) = line.trim_start().split_once(' ')?;
    let level = match symbol {
        "X" => Level::Error,
        "!" => Level::Warning,
        "-" => Level::Notice,
        _ => return None,
    };
    Some(Annotation { level, message: message.to_owned(), path: None, line: None })
}

fn conclusion(symbol: &str) -> Conclusion {
    match symbol {
        "✓" => Conclusion::Success,
        "X" => Conclusion::Failure,
        "-" => Conclusion::Skipped,
        _ => Conclusion::Running,
    }
}
