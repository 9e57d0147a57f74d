//! Recognises secondary errors, such as `Error: the build failed`, which only restate an earlier failure.

use std::sync::LazyLock;

use foldhash::HashSet;
use regex::bytes::Regex;

use crate::rules::Rule;

/// With these words alone, a line says that something failed, but not what or why.
const GENERIC_WORDS: &str = "abort aborted aborting above action after all an and are at attempt attempts been below \
    build call cannot check checks code command complete completed could details detected did due during encountered \
    err error errored errors exception execute executing execution exit exited exiting fail failed failing failure \
    failures fatal finished fix following for found from had has have in information is it job last line log logs more \
    most non not occurred of on one or output please problem problems process recent result results returned run \
    running script see some status step stderr stdout successfully suite summary task test tests the there these this \
    to total traceback unable was were while with zero \
    as collected collecting deselected items no original passed reason skip skipped snapshots treated unknown warnings \
    internal something unexpected went wrong";
/// A line can have one new word in this many, and still restate what another tool has said.
const WORDS_PER_NEW_WORD: usize = 4;

static GENERIC: LazyLock<HashSet<String>> = LazyLock::new(|| words(GENERIC_WORDS).collect());
/// Matches a build tool's or a script's report that what it ran has failed, and advice that follows an error.
static CONSEQUENCE: LazyLock<Regex> = LazyLock::new(|| {
    let patterns = [
        r"Failed to execute goal \S+(surefire|failsafe|compiler|checkstyle)|^\S*build\.xml:\d+: ",
        r"Execution failed for task '\S*(([tT]est|compile|checkstyle)\w*'\.$|'\. > (There were failing tests|Compilation (failed|error)|Task \S+ FAILED))",
        r"Execution failed for task '\S*checkstyle\w*'\. > A failure occurred|^Gradle build failed",
        r"^buildx failed with: |failed to solve: process |CalledProcessError: |\bCommand failed( with exit code|: )|^error: Recipe \S+ failed",
        r"\bfailed\W+(with )?exit (status|code):? \d+|\bfailed\. \(See above",
        r"^\W*((?i:error|fatal): )?(Please|Try|Use|See|Run|Re-run|Review|Make sure|You (need|can|may|must|should)|This (may|usually|generally)) ",
    ];
    Regex::new(&format!("(?-u:{})", patterns.join("|"))).expect("valid")
});
/// Matches a line that ends with a command's exit code, or says that the code was bad.
static EXIT_REPORT: LazyLock<Regex> = LazyLock::new(|| {
    let source = r"(?i-u)\bexit (status|code):? \d+\W*$|\bbad exit status\b|\bnon-zero (exit|return) (status|code)\W*$|: FAIL code \d";
    Regex::new(source).expect("valid")
});
/// Matches the name that a program puts in front of its own errors, as in `mv: cannot stat`.
static PROGRAM_NAME: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^[a-z./][a-z0-9./_-]*: ").expect("valid"));
/// Matches the markers that some tools put on every line of one long error message.
static REPEATED_MARKER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^(npm (ERR!|error)|🦋 +error|gyp ERR!|lerna ERR!)").expect("valid"));

/// Returns true if a message only follows from another error.
pub(super) fn is_consequence(message: &str) -> bool {
    CONSEQUENCE.is_match(message.as_bytes())
}

/// Returns true if a line says no more than that something failed, as `An unexpected error has occurred` does.
pub(super) fn is_generic_message(line: &str) -> bool {
    words(line).all(|word| GENERIC.contains(&word))
}

/// Returns true if a line reports a command's exit status, which leaves the cause open.
pub(super) fn reports_exit(line: &str) -> bool {
    EXIT_REPORT.is_match(line.as_bytes())
}

/// Returns true if the line starts with a program's name and a colon.
pub(super) fn has_program_name(line: &str) -> bool {
    PROGRAM_NAME.is_match(line.as_bytes())
}

/// Returns the line's marker, such as `npm ERR!`, if its tool repeats that marker on every line of a message.
pub(super) fn repeated_marker(line: &str) -> Option<&str> {
    REPEATED_MARKER.find(line.as_bytes()).map(|mark| &line[..mark.end()])
}

/// The words of the faults found so far, which show whether a further message adds anything.
pub(super) struct Vocabulary {
    of_step: HashSet<String>,
    of_faults: HashSet<String>,
    /// The names of the rules that have found the faults.
    rules: HashSet<String>,
}

impl Vocabulary {
    /// Starts a vocabulary that knows only the words of the failed step's name.
    pub(super) fn new(step: &str) -> Self {
        Self { of_step: words(step).collect(), of_faults: HashSet::default(), rules: HashSet::default() }
    }

    /// Adds the lines of a fault that `rule` has found.
    pub(super) fn learn<'a>(&mut self, lines: impl Iterator<Item = &'a str>, rule: &Rule) {
        self.of_faults.extend(lines.flat_map(words));
        self.rules.insert(rule.spec.name.clone());
    }

    /// Returns true if a message says almost nothing that the faults have not said. `rule` is the rule that matched it.
    pub(super) fn explains(&self, message: &str, rule: Option<&Rule>) -> bool {
        let specific: Vec<String> =
            words(message).filter(|word| !GENERIC.contains(word) && !self.of_step.contains(word)).collect();
        let new = specific.iter().filter(|word| !self.of_faults.contains(*word)).count();
        // Two messages of one kind differ in few words, and those words are what matters.
        let allowed = if rule.is_some_and(|rule| self.rules.contains(&rule.spec.name)) {
            0
        } else {
            specific.len() / WORDS_PER_NEW_WORD
        };
        new <= allowed
    }
}

/// Splits text into lower-case words, dropping numbers and single letters.
fn words(text: &str) -> impl Iterator<Item = String> {
    let all = text.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    all.filter(|word| word.len() > 1 && word.starts_with(char::is_alphabetic)).map(str::to_lowercase)
}
