//! The facts about the run above a page's annotations.

use whyred_model::{Facts, time};

use super::after;

/// Lines of the page's frame, which name nothing.
const FRAME: [&str; 6] = ["Skip to content", "Sign in to view logs", "Status", "Summary", "Jobs", "Artifacts"];

/// How far below a page's title its trigger can be.
const TITLE_TO_TRIGGER: usize = 5;
/// So many letters that a workflow's file shares with a matrix are no chance.
const SHARED_LETTERS: usize = 10;

/// Where a further page starts, in a file of several.
pub(super) fn find(lines: &[&str]) -> Option<usize> {
    let is_trigger = |line: &&str| after(line, "Triggered via ").or(after(line, "on: ")).is_some();
    let is_title =
        |index: usize| numbered(lines[index]).is_some() && lines[index..].iter().take(TITLE_TO_TRIGGER).any(is_trigger);
    (1..lines.len()).find(|&index| lines[index].eq_ignore_ascii_case(FRAME[0]) || is_title(index))
}

pub(super) fn read(lines: &[&str], matrix_names: &[&str], warnings: &mut Vec<String>) -> Facts {
    let mut run = Facts::default();
    let trigger =
        lines.iter().position(|line| after(line, "Triggered via ").or(after(line, "Re-run triggered")).is_some());
    let on = lines.iter().position(|line| after(line, "on: ").is_some());
    let above = &lines[..trigger.or(on).unwrap_or(lines.len())];

    if let Some(title @ (text, number)) = above.iter().rev().find_map(|line| numbered(line)) {
        (run.title, run.run) = (Some(text.to_owned()), Some(number.to_owned()));
        // With the page's frame, the workflow's name stands right above the first title.
        let first_title = above.iter().position(|line| numbered(line) == Some(title)).unwrap_or_default();
        if let [frame @ .., name] = &above[..first_title]
            && frame.iter().any(|line| is_frame(line))
            && !is_frame(name)
        {
            run.workflow = Some((*name).to_owned());
        }
    }
    run.attempt = lines.iter().find_map(|line| after(line, "Latest #").or(after(line, "Attempt #"))?.parse().ok());
    if let Some(on) = on {
        run.event = after(lines[on], "on: ").map(str::to_owned);
        let file = lines[..on].last().filter(|file| file.ends_with(".yml") || file.ends_with(".yaml"));
        let split =
            file.map(|file| file.split_at(if trigger.is_none() { glued_actor_length(file, matrix_names) } else { 0 }));
        run.actor = split.map(|(actor, _)| actor.to_owned()).filter(|actor| !actor.is_empty());
        run.workflow_file = split.map(|(_, file)| file.to_owned());
    }
    if let Some(trigger) = trigger {
        let block = &lines[trigger..on.filter(|&on| on > trigger).unwrap_or(lines.len())];
        let end = block.iter().position(|line| after(line, "Status").is_some());
        read_trigger(&block[..end.unwrap_or(block.len().min(2))], &mut run, warnings);
    }
    run
}

/// The event and its time, on one line or two; then the actor, what they did, and the branch.
fn read_trigger(block: &[&str], run: &mut Facts, warnings: &mut Vec<String>) {
    let starts_of_words =
        |line: &str| line.match_indices(' ').map(|(space, _)| space + 1).chain([0]).collect::<Vec<_>>();
    let time_in = |line: &str| {
        let mut starts = starts_of_words(line);
        starts.sort_unstable();
        // A bare year at the end of `01 02 2024` is not the date.
        starts
            .into_iter()
            .filter(|&start| line.len() - start >= 10)
            .find_map(|start| time::parse_moment(&line[start..]).ok())
    };
    let has_digits = |line: &str| line.contains(|letter: char| letter.is_ascii_digit());
    let time_lines = if has_digits(block[0]) || block[0].ends_with(" ago") { 1 } else { block.len().min(2) };
    let (time_block, rest) = block.split_at(time_lines);
    run.created = time_block.iter().find_map(|line| time_in(line));
    if run.created.is_none() {
        let shown = time_block.join(" ");
        warnings.push(format!("`{shown}` gives no clear date, so the time given or the time of ingestion stands in"));
    }
    let mut branch_is_next = false;
    for (position, line) in rest.iter().enumerate() {
        if let Some((_, number)) = numbered(line) {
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

/// Without the trigger's lines between them, the actor runs into the workflow's file. A matrix that is
/// named like the file shows where that starts.
fn glued_actor_length(line: &str, matrix_names: &[&str]) -> usize {
    let starts = matrix_names.iter().filter_map(|name| line.find(name.get(..SHARED_LETTERS)?));
    starts.min().filter(|&start| line[..start].ends_with(char::is_alphanumeric)).unwrap_or(0)
}

/// The avatar's text and the link's run together, as in `@octocatoctocat`.
fn login(line: &str) -> &str {
    let Some(name) = line.strip_prefix('@') else { return line };
    name.split_at_checked(name.len() / 2).filter(|(first, second)| first == second).map_or(name, |(first, _)| first)
}

/// Splits `text #12`.
fn numbered(line: &str) -> Option<(&str, &str)> {
    let (text, number) = line.rsplit_once(" #")?;
    let is_attempt = ["Latest", "Attempt"].contains(&text);
    (!is_attempt && number.parse::<u64>().is_ok()).then_some((text.trim(), number))
}

fn is_frame(line: &str) -> bool {
    FRAME.iter().any(|frame| frame.eq_ignore_ascii_case(line))
}
