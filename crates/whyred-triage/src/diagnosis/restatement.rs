//! Tells a line that only restates a failure, such as `Error: the build failed`, from one that reports another.

use std::sync::LazyLock;

use foldhash::HashSet;
use regex::bytes::Regex;

use crate::rules::Rule;

/// With these words alone, a line says that something failed, but not what or why.
const STOCK_WORDS: &str = "abort aborted aborting above action after all an and are at attempt attempts been below \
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

static STOCK: LazyLock<HashSet<String>> = LazyLock::new(|| words(STOCK_WORDS).collect());
/// A build tool or a script reports that what it ran has failed, or gives advice.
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
/// The line ends with a command's exit code, or says that the code was bad.
static EXIT_REPORT: LazyLock<Regex> = LazyLock::new(|| {
    let source = r"(?i-u)\bexit (status|code):? \d+\W*$|\bbad exit status\b|\bnon-zero (exit|return) (status|code)\W*$|: FAIL code \d";
    Regex::new(source).expect("valid")
});
/// A program puts its name in front of its own errors, as in `mv: cannot stat`.
static SIGNED: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^[a-z./][a-z0-9./_-]*: ").expect("valid"));
/// Some tools mark every line of one long message as an error.
static MARK_OF_EACH_LINE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^(npm (ERR!|error)|🦋 +error|gyp ERR!|lerna ERR!)").expect("valid"));

/// Whether a message only follows from another error.
pub(super) fn is_consequence(message: &str) -> bool {
    CONSEQUENCE.is_match(message.as_bytes())
}

/// Whether a line says no more than that something failed, as `An unexpected error has occurred` does.
pub(super) fn is_stock_sentence(line: &str) -> bool {
    words(line).all(|word| STOCK.contains(&word))
}

/// Whether a line reports how a command ended, which leaves open why.
pub(super) fn reports_exit(line: &str) -> bool {
    EXIT_REPORT.is_match(line.as_bytes())
}

pub(super) fn is_signed(line: &str) -> bool {
    SIGNED.is_match(line.as_bytes())
}

pub(super) fn mark_of_each_line(line: &str) -> Option<&str> {
    MARK_OF_EACH_LINE.find(line.as_bytes()).map(|mark| &line[..mark.end()])
}

/// The words of the faults so far.
pub(super) struct Vocabulary {
    of_step: HashSet<String>,
    of_faults: HashSet<String>,
    /// The names of the rules that have found the faults.
    rules: HashSet<String>,
}

impl Vocabulary {
    pub(super) fn new(step: &str) -> Self {
        Self { of_step: words(step).collect(), of_faults: HashSet::default(), rules: HashSet::default() }
    }

    /// Adds the lines of a fault that `rule` has found.
    pub(super) fn learn<'a>(&mut self, lines: impl Iterator<Item = &'a str>, rule: &Rule) {
        self.of_faults.extend(lines.flat_map(words));
        self.rules.insert(rule.spec.name.clone());
    }

    /// Whether a message says nothing that the faults have not said. `rule` is the one that has found it.
    pub(super) fn explains(&self, message: &str, rule: Option<&Rule>) -> bool {
        let telling: Vec<String> =
            words(message).filter(|word| !STOCK.contains(word) && !self.of_step.contains(word)).collect();
        let new = telling.iter().filter(|word| !self.of_faults.contains(*word)).count();
        // Two messages of one kind differ in few words, and those words are what matters.
        let allowed = if rule.is_some_and(|rule| self.rules.contains(&rule.spec.name)) {
            0
        } else {
            telling.len() / WORDS_PER_NEW_WORD
        };
        new <= allowed
    }
}

/// In lower case, without numbers and single letters.
fn words(text: &str) -> impl Iterator<Item = String> {
    let all = text.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    all.filter(|word| word.len() > 1 && word.starts_with(char::is_alphabetic)).map(str::to_lowercase)
}
