//! Finds what CI systems and wrappers put in front of a tool's output, so that rules can see what is behind it.

use std::sync::LazyLock;

use serde::Serialize;
use whyred_model::Level;

use crate::pattern::Pattern;

/// A prefix is learned from this many runs of neighbouring lines, which are spread over the log.
const SAMPLES: usize = 10;
const LINES_PER_SAMPLE: usize = 40;
/// A part of a prefix must occur on at least this many sampled lines.
const MIN_LINES: usize = 3;
const MAX_PARTS: usize = 5;
/// The percentage of the sampled lines that must have a part.
const MIN_SHARE: usize = 40;
/// A label on this percentage of the lines counts as a prefix even if it never precedes a blank or indented line.
const CERTAIN_SHARE: usize = 80;

fn anchored(source: &str) -> Pattern {
    Pattern::new(format!("^(?:{source})"), false)
}

/// Matches the prefixes of well-known wrappers, which are recognised even on a single line.
static KNOWN: LazyLock<Pattern> = LazyLock::new(|| {
    let wrappers = [
        // BuildKit, live and in its summary.
        r"(#[0-9]+ )?[0-9]+\.[0-9]{3}( |$)|#[0-9]+ [0-9]+\.[0-9]+( |$)",
        // Clocks.
        r"\[[0-9]{2}:[0-9]{2}:[0-9]{2}\]( |$)|[0-9]{2}:[0-9]{2}:[0-9]{2}  ?|[0-9][0-9:.,]* \[",
        // Compose, rattler-build, act, Ant, Turborepo, pnpm and Lerna.
        r"( │)+( |$)",
        r"[a-z][a-z0-9_-]*[_-][0-9]+ +\|( |$)",
        r"\[[^\]/]+/[^\]]+\]   \|( |$)",
        r" +\[(junit|junitlauncher|javac|java|exec|testng)\]( |$)",
        r"[@a-z][a-z0-9/._-]*[: ](build|test|lint|typecheck)(:[a-z-]+)?:( |$)",
        r"@[a-z0-9._-]+/[a-z0-9._-]+:( |$)",
        // TeamCity and Cloud Build.
        r" *\[Step [0-9]+/[0-9]+\]( |$)",
        r#"Step #[0-9]+( - "[^"]+")?:( |$)"#,
    ];
    anchored(&wrappers.join("|"))
});

static TIME: LazyLock<Pattern> = LazyLock::new(|| {
    let date =
        r"([A-Z][a-z]{2},? )?([A-Z][a-z]{2} +\d\d?,?( \d{4})?|\d\d?[ -][A-Z][a-z]{2}[ -]\d{4}|\d+[/.-]\d\d[/.-]\d+)";
    let clock = r"\d\d?:\d\d:\d\d([.,:]\d+)?( ?(Z|UTC|GMT|[AP]M|[+-]\d\d:?\d\d))?( (19|20)\d\d\b)?";
    let elapsed = r"\[ *\+?\d+(\.\d+s?|s|ms|:\d\d)\]";
    // TeamCity puts a letter for the severity and a colon after the time.
    anchored(&format!(r"(\[?({date}[T _:])?{clock}(\][ iWEF]?:\t*|\]|:|\b)|{elapsed})[ \t]?"))
});
static LEVEL: LazyLock<Pattern> =
    LazyLock::new(|| anchored(r" *(- )?(DEBUG|INFO|WARNING|WARN|ERROR|CRITICAL|FATAL) +[-|]( |$)"));
static BRACKETS: LazyLock<Pattern> = LazyLock::new(|| anchored(r"\s*\[[ -\\^-~]{1,100}\]:?( |$)"));
static BAR: LazyLock<Pattern> = LazyLock::new(|| anchored(r" *([A-Za-z@][\w./@-]* *)?\|( |$)"));
static NAME: LazyLock<Pattern> = LazyLock::new(|| anchored(r"(==> |    )?[A-Za-z@][\w./@+-]*[:>]( |$)"));
/// Matches a label for severity or progress, such as `[INFO]` or `[3/9]`, which is part of the tool's own output.
static OWN_LABEL: LazyLock<Pattern> = LazyLock::new(|| {
    let level =
        r"(?i:info|debug|trace|warn(ing)?|error|fatal|note|ok|run|pass(ed)?|fail(ed)?|skip(ped)?|success|[ewx])";
    anchored(&format!(r"[\s\[]*({level}|\w*(Error|Exception)|[A-Z-]*(PASS|FAIL)[A-Z-]*|\d[\d /%]*|[=-]+)[\s\]:|]*$"))
});

static NIX_OPENING: LazyLock<Pattern> = LazyLock::new(|| anchored(r" +[Ll]ast \d+ log lines:$"));
static OPAM_OPENING: LazyLock<Pattern> = LazyLock::new(|| anchored(r"### (stdout|stderr|output) ###$"));

/// One part of a prefix.
#[derive(Clone, Copy, PartialEq, Serialize)]
enum Part {
    /// A date or time, such as `Jan 07 20:36:55 ` or `[14:36:31]W:`.
    Time,
    /// A log level, such as `INFO - `.
    Level,
    /// A label in brackets, such as `[Step 2/3] `.
    Brackets,
    /// A label before a bar, such as `web | `.
    Bar,
    /// A name before a colon, such as `gears: `.
    Name,
}

/// The prefix that most lines of a log share. Its parts are in the order in which a line has them.
#[derive(Default, Serialize)]
pub(crate) struct Prefix {
    parts: Vec<Part>,
}

impl Prefix {
    /// Infers the prefix from a sample of a log's lines. The prefix is empty if they share none.
    pub(crate) fn learn(lines: &[&str]) -> Self {
        let runs = lines.chunks(LINES_PER_SAMPLE);
        let stride = runs.len().div_ceil(SAMPLES).max(1);
        let mut sample: Vec<&str> = runs.rev().step_by(stride).flatten().copied().collect();
        let mut parts = Vec::new();
        while parts.len() < MAX_PARTS && sample.len() >= MIN_LINES {
            let kinds = [Part::Time, Part::Level, Part::Brackets, Part::Bar, Part::Name];
            let Some(part) = kinds.into_iter().find(|part| part.is_shared_by(&sample, &parts)) else { break };
            for line in &mut sample {
                *line = part.strip(line);
            }
            parts.push(part);
        }
        Self { parts }
    }

    /// Strips each part of the prefix that the line has.
    pub(crate) fn strip<'t>(&self, line: &'t str) -> &'t str {
        self.parts.iter().fold(line, |rest, part| part.strip(rest))
    }

    /// Returns each suffix of the line that starts at a label of its prefix, the longest first. A time is no label.
    pub(crate) fn with_labels<'t>(&self, line: &'t str) -> Vec<&'t str> {
        let mut texts = Vec::new();
        let mut rest = line;
        for &part in &self.parts {
            let Some((_, after)) = part.split(rest) else { continue };
            if part != Part::Time {
                texts.push(rest);
            }
            rest = after;
        }
        texts
    }
}

impl Part {
    /// Splits a line into this part and the rest, if it starts with this part.
    fn split(self, line: &str) -> Option<(&str, &str)> {
        let pattern = match self {
            Self::Time => &TIME,
            Self::Level => &LEVEL,
            Self::Brackets => &BRACKETS,
            Self::Bar => &BAR,
            Self::Name => &NAME,
        };
        let (part, rest) = pattern.split_after(line)?;
        let is_own = matches!(self, Self::Brackets | Self::Bar | Self::Name) && OWN_LABEL.is_match(part);
        (!is_own).then_some((part, rest))
    }

    fn strip(self, line: &str) -> &str {
        self.split(line).map_or(line, |(_, rest)| rest)
    }

    /// Returns true if enough of the lines start with this part. `earlier` holds the parts that were found before it.
    fn is_shared_by(self, lines: &[&str], earlier: &[Self]) -> bool {
        // Without a name, a bar at the start of a line is the margin of a table or of quoted source code.
        let is_margin = |part: &str| earlier.is_empty() && part.trim() == "|";
        let mut found = Vec::new();
        for (position, line) in lines.iter().enumerate() {
            if (position - found.len()) * 100 > lines.len() * (100 - MIN_SHARE) {
                return false;
            }
            found.extend(self.split(line).filter(|(part, _)| !is_margin(part)));
        }
        let share = found.len() * 100 / lines.len();
        if share < MIN_SHARE || found.len() < MIN_LINES {
            return false;
        } else if matches!(self, Self::Time | Self::Level) {
            return true;
        }
        // A wrapper repeats its label, which the keys of a record and the rows of a table do not.
        let letters = |part: &str| part.chars().filter(char::is_ascii_alphabetic).collect::<String>();
        let repeats = found.windows(2).filter(|pair| letters(pair[0].0) == letters(pair[1].0)).count();
        // A tool that puts its name before its own messages does not put it before blank or indented lines.
        let wraps_layout = found.iter().any(|(_, rest)| rest.is_empty() || rest.starts_with([' ', '\t']));
        let is_evident = self != Self::Name && (share >= CERTAIN_SHARE || !earlier.is_empty());
        repeats * 3 >= found.len() && (wraps_layout || is_evident)
    }
}

/// Returns a line without the runner's error marker and without the prefix of a well-known wrapper.
pub(crate) fn body(text: &str) -> &str {
    let line = text.strip_prefix(Level::Error.marker()).unwrap_or(text);
    let Some((wrapper, _)) = KNOWN.split_after(line) else { return line };
    // The regex cannot look ahead, so it takes in the start of Maven's `[ERROR]`.
    &line[wrapper.len() - usize::from(wrapper.ends_with('['))..]
}

/// Tracks, line by line, the passages in which Nix and opam quote the output of a failed build.
#[derive(Default)]
pub(crate) struct Quotation {
    /// The mark in front of each line of the open passage.
    mark: Option<char>,
}

impl Quotation {
    /// Strips the quotation mark from the log's next line, if that line is quoted.
    pub(crate) fn strip<'t>(&mut self, line: &'t str) -> &'t str {
        let quoted = self.mark.and_then(|mark| line.trim_start().strip_prefix(mark));
        if let Some(quoted) = quoted.filter(|quoted| quoted.is_empty() || quoted.starts_with(' ')) {
            return quoted.strip_prefix(' ').unwrap_or(quoted);
        }
        self.mark = match line.as_bytes().last() {
            Some(b':') if NIX_OPENING.is_match(line) => Some('>'),
            Some(b'#') if OPAM_OPENING.is_match(line) => Some('#'),
            _ => None,
        };
        line
    }
}
