//! Reads TAP, the Test Anything Protocol, with its subtests and YAML blocks.

use std::sync::LazyLock;

use regex::Regex;
use whyred_model::TestOutcome;

use super::ReportError;
use super::builder::{Case, Message, ReportBuilder};

/// A subtest is indented by this many spaces more than its parent.
const INDENT: usize = 4;
/// The starts of the comments that say nothing about the test point before them.
const OWN_COMMENTS: [&str; 9] =
    ["Subtest", "tests ", "pass ", "fail ", "suites ", "cancelled ", "skipped ", "todo ", "duration_ms "];

static START: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\A(TAP version \d+|1\.\.\d+( +#.*)?|(not )?ok 1( .*)?)\s*\z").expect("valid"));
static PLAN: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\A1\.\.(\d+)( *#.*)?\z").expect("valid"));
static POINT: LazyLock<Regex> = LazyLock::new(|| {
    let directive = r"(?i:(?<skip>skip|todo).*|time=(?<millis>[\d.]+)ms|time=.*)";
    Regex::new(&format!(r"\A(?<not>not )?ok\b *(?<number>\d+\b)? *(- +|-$)?(?<name>.*?)( *# *{directive})?\z"))
        .expect("valid")
});

/// A test point that has been read.
struct Point {
    /// The depth of the outermost test that its name has so far.
    depth: usize,
    case: Case,
    /// False once its parent has ended, since the YAML block that follows is the parent's.
    takes_details: bool,
}

/// Returns the text from its first line of TAP on, if at most a title and comments stand before that.
pub(crate) fn find_start(text: &str) -> Option<&str> {
    let mut rest = text.trim_start_matches('\u{feff}');
    let mut has_title = false;
    loop {
        let (line, after) = rest.split_once('\n').unwrap_or((rest, ""));
        if START.is_match(line) {
            return Some(rest);
        }
        let is_title = !line.trim().is_empty() && !line.starts_with('#');
        if after.is_empty() || (is_title && has_title) {
            return None;
        }
        has_title |= is_title;
        rest = after;
    }
}

pub(super) fn parse(text: &str, report: &mut ReportBuilder<'_>) -> Result<(), ReportError> {
    let mut points: Vec<Point> = Vec::new();
    let (mut planned, mut ran) = (None, 0);
    // The indentation of the YAML block that is being read.
    let mut block = None;
    let mut has_bailed_out = false;
    for line in text.lines().map(str::trim_end) {
        let body = line.trim_start();
        let indent = line.len() - body.len();
        if block == Some(indent) && body == "..." {
            block = None;
        } else if let Some(block_indent) = block.filter(|&own| indent >= own || body.is_empty()) {
            add_detail(points.last_mut(), line.get(block_indent..).unwrap_or(body));
        } else if body == "---" && indent > 0 {
            block = Some(indent);
        } else if let Some(found) = POINT.captures(body).filter(|_| indent.is_multiple_of(INDENT)) {
            block = None;
            ran += usize::from(indent == 0);
            add_point(&mut points, indent / INDENT, case_of(&found));
            report.check_room_for(points.len())?;
        } else if let Some(found) = PLAN.captures(line) {
            // Several streams can follow one another.
            planned = Some(planned.unwrap_or(0usize).saturating_add(found[1].parse().unwrap_or(usize::MAX)));
        } else if let Some(reason) = body.strip_prefix("Bail out!") {
            has_bailed_out = true;
            report.add_suite_failure("Bail out!", Message::of(reason.to_owned()))?;
        } else if let Some(comment) = body.strip_prefix('#') {
            if !OWN_COMMENTS.iter().any(|start| comment.trim_start().starts_with(start)) {
                add_detail(points.last_mut(), comment.trim_start());
            }
        } else if indent == 0 && !body.is_empty() && !body.starts_with("TAP version ") && !body.starts_with("pragma ") {
            return Err(ReportError::IsLog);
        }
    }
    match planned {
        _ if has_bailed_out => {}
        None => return Err(unreadable(format!("it breaks off after {ran} tests, with no plan such as `1..{ran}`"))),
        Some(planned) if planned != ran => return Err(unreadable(format!("it plans {planned} tests, but has {ran}"))),
        Some(_) => {}
    }
    points.into_iter().try_for_each(|point| report.add(point.case))
}

fn unreadable(why: String) -> ReportError {
    ReportError::Unreadable(format!("this TAP report is incomplete: {why}; to store it as a log, name it *.log"))
}

fn case_of(found: &regex::Captures<'_>) -> Case {
    let outcome = match (found.name("skip"), found.name("not")) {
        (Some(_), _) => TestOutcome::Skipped,
        (None, Some(_)) => TestOutcome::Failed,
        (None, None) => TestOutcome::Passed,
    };
    let name = match (&found["name"], found.name("number")) {
        ("", Some(number)) => format!("test {}", number.as_str()),
        (name, _) => name.replace("\\#", "#"),
    };
    let millis = found.name("millis").and_then(|millis| millis.as_str().parse::<f64>().ok());
    Case::new(&name, outcome, millis.map(|millis| millis / 1000.0))
}

/// Adds a test point. One that ends a group of subtests gives them its name, and is itself kept only if it failed and
/// none of them did.
fn add_point(points: &mut Vec<Point>, depth: usize, parent: Case) {
    let first_child = points.iter().rposition(|point| point.depth <= depth).map_or(0, |sibling| sibling + 1);
    let children = &mut points[first_child..];
    for child in children.iter_mut() {
        (child.depth, child.takes_details) = (depth, false);
        child.case.result.name = format!("{} {}", parent.result.name, child.case.result.name);
    }
    let fails_alone = parent.result.has_failed() && !children.iter().any(|child| child.case.result.has_failed());
    if children.is_empty() || fails_alone {
        points.push(Point { depth, case: parent, takes_details: true });
    }
}

/// Adds a line of a YAML block or a comment to the point before it.
fn add_detail(point: Option<&mut Point>, line: &str) {
    let Some(Point { case, takes_details: true, .. }) = point else { return };
    if let Some(millis) = line.strip_prefix("duration_ms:") {
        let seconds = millis.trim().parse::<f64>().ok().map(|millis| millis / 1000.0);
        case.result.millis = seconds.and_then(whyred_model::TestResult::millis_of);
    } else if case.result.has_failed() {
        if let Some(summary) = line.strip_prefix("message:").or(line.strip_prefix("error:"))
            && !summary.trim_start().starts_with(['|', '>'])
        {
            case.message.summary = summary.trim().trim_matches(['\'', '"']).to_owned();
        }
        case.message.add_details(line);
        case.message.add_details("\n");
    }
}
