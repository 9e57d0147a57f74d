//! Parses the facts about the run that a page shows above its annotations.

use jiff::Timestamp;
use whyred_model::{Facts, time};

use super::prefix::after_prefix;

/// These lines belong to GitHub's page layout, and say nothing about the run.
const BOILERPLATE: [&str; 6] = ["Skip to content", "Sign in to view logs", "Status", "Summary", "Jobs", "Artifacts"];

/// A page's trigger line is within this many lines of its title.
const TITLE_TO_TRIGGER: usize = 5;
/// A workflow file and a matrix whose names share this many letters are taken to be named alike.
const MIN_COMMON_PREFIX: usize = 10;

/// Returns the index at which the next page starts, in a file that holds several pages.
pub(super) fn find(lines: &[&str]) -> Option<usize> {
    let is_trigger = |line: &&str| after_prefix(line, "Triggered via ").or(after_prefix(line, "on: ")).is_some();
    let is_title = |index: usize| {
        split_number(lines[index]).is_some() && lines[index..].iter().take(TITLE_TO_TRIGGER).any(is_trigger)
    };
    (1..lines.len()).find(|&index| lines[index].eq_ignore_ascii_case(BOILERPLATE[0]) || is_title(index))
}

/// Parses the `lines` above the annotations. `matrix_names` are the matrices in the page's graph.
pub(super) fn read(lines: &[&str], matrix_names: &[&str], warnings: &mut Vec<String>) -> Facts {
    let mut run = Facts::default();
    let trigger = lines
        .iter()
        .position(|line| after_prefix(line, "Triggered via ").or(after_prefix(line, "Re-run triggered")).is_some());
    let on = lines.iter().position(|line| after_prefix(line, "on: ").is_some());
    let above = &lines[..trigger.or(on).unwrap_or(lines.len())];

    if let Some(title @ (text, number)) = above.iter().rev().find_map(|line| split_number(line)) {
        run.title = Some(text.to_owned());
        run.run = Some(number.to_owned());
        // If the page's layout was copied too, the workflow's name is right above the first title.
        let first_title = above.iter().position(|line| split_number(line) == Some(title)).unwrap_or_default();
        if let [boilerplate @ .., name] = &above[..first_title]
            && boilerplate.iter().any(|line| is_boilerplate(line))
            && !is_boilerplate(name)
        {
            run.workflow = Some((*name).to_owned());
        }
    }
    run.attempt =
        lines.iter().find_map(|line| after_prefix(line, "Latest #").or(after_prefix(line, "Attempt #"))?.parse().ok());
    if let Some(on) = on {
        run.event = after_prefix(lines[on], "on: ").map(str::to_owned);
        let file = lines[..on].last().filter(|file| file.ends_with(".yml") || file.ends_with(".yaml"));
        if let Some(line) = file {
            let actor_length = if trigger.is_none() { leading_actor_length(line, matrix_names) } else { 0 };
            let (actor, file) = line.split_at(actor_length);
            if !actor.is_empty() {
                run.actor = Some(actor.to_owned());
            }
            run.workflow_file = Some(file.to_owned());
        }
    }
    if let Some(trigger) = trigger {
        let block = &lines[trigger..on.filter(|&on| on > trigger).unwrap_or(lines.len())];
        let end = block.iter().position(|line| after_prefix(line, "Status").is_some());
        read_trigger(&block[..end.unwrap_or(block.len().min(2))], &mut run, warnings);
    }
    run
}

/// Parses the trigger's lines: the event and its time on one or two lines, then the actor, their action and the branch.
fn read_trigger(block: &[&str], run: &mut Facts, warnings: &mut Vec<String>) {
    let has_digits = |line: &str| line.contains(|letter: char| letter.is_ascii_digit());
    let time_lines = if has_digits(block[0]) || block[0].ends_with(" ago") { 1 } else { block.len().min(2) };
    let (time_block, rest) = block.split_at(time_lines);
    run.created = time_block.iter().find_map(|line| find_time(line));
    if run.created.is_none() {
        let shown = time_block.join(" ");
        warnings.push(format!("`{shown}` gives no clear date, so the time given or the time of ingestion stands in"));
    }
    let mut branch_is_next = false;
    for (position, line) in rest.iter().enumerate() {
        if let Some((_, number)) = split_number(line) {
            run.pr = number.parse().ok();
            branch_is_next = true;
        } else if let Some((_, sha)) =
            line.rsplit_once("pushed ").filter(|(_, sha)| sha.bytes().all(|byte| byte.is_ascii_hexdigit()))
        {
            run.sha = Some(sha.to_owned());
            branch_is_next = true;
        } else if std::mem::take(&mut branch_is_next) {
            // A fork's branch comes after its owner.
            run.branch = line.rsplit(':').next().map(str::to_owned);
        } else if position == 0 && !line.contains(' ') {
            run.actor = Some(login(line).to_owned());
        }
    }
}

/// Parses the longest suffix of `line` that starts at a word and is a time.
fn find_time(line: &str) -> Option<Timestamp> {
    let after_spaces = line.match_indices(' ').map(|(space, _)| space + 1);
    let suffixes = std::iter::once(0).chain(after_spaces).map(|start| &line[start..]);
    // The minimum length keeps the bare year at the end of `01 02 2024` from being taken for the date.
    suffixes.filter(|suffix| suffix.len() >= 10).find_map(|suffix| time::parse_moment(suffix).ok())
}

/// Returns the length of the actor's name at the start of the workflow file's line, or 0.
///
/// Without the trigger's lines between them, the two run together. A matrix that is named like the file shows where
/// the file's name starts.
fn leading_actor_length(line: &str, matrix_names: &[&str]) -> usize {
    let starts = matrix_names.iter().filter_map(|name| line.find(name.get(..MIN_COMMON_PREFIX)?));
    starts.min().filter(|&start| line[..start].ends_with(char::is_alphanumeric)).unwrap_or(0)
}

/// Extracts the actor's login. The avatar's text and the link's text run together, as in `@octocatoctocat`.
fn login(line: &str) -> &str {
    let Some(name) = line.strip_prefix('@') else { return line };
    name.split_at_checked(name.len() / 2).filter(|(first, second)| first == second).map_or(name, |(first, _)| first)
}

/// Splits `text #12` into the text and the number, unless the number is that of an attempt.
fn split_number(line: &str) -> Option<(&str, &str)> {
    let (text, number) = line.rsplit_once(" #")?;
    let is_attempt = ["Latest", "Attempt"].contains(&text);
    (!is_attempt && number.parse::<u64>().is_ok()).then_some((text.trim(), number))
}

fn is_boilerplate(line: &str) -> bool {
    BOILERPLATE.iter().any(|boilerplate| boilerplate.eq_ignore_ascii_case(line))
}
