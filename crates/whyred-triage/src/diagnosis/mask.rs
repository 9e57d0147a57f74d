//! Takes the variable parts out of a line: numbers, paths, hashes, times and matrix values.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use whyred_model::Job;

const HOLE: char = '#';
const MAX_KEY_BYTES: usize = 240;
/// They vary across a matrix whether or not the job's name shows them.
const PLATFORMS: [&str; 15] = [
    "linux", "ubuntu", "windows", "win32", "win64", "macos", "darwin", "osx", "x86_64", "x86", "x64", "amd64", "arm64",
    "aarch64", "i686",
];
/// A message is likelier to hold one of these by chance than because it is the job's matrix value.
const PLAIN_WORDS: [&str; 24] = [
    "all", "and", "build", "check", "debug", "default", "error", "false", "for", "full", "install", "lib", "lint",
    "main", "none", "not", "off", "release", "run", "test", "tests", "the", "true", "with",
];
const COMMON_STEMS: [&str; 4] = ["index", "main", "mod", "__init__"];
/// A number after one of these says which fault it is.
const BEFORE_CODES: [&str; 8] = ["code", "status", "exit", "exits", "http", "errno", "signal", "error"];
const BEFORE_VERSIONS: [&str; 10] = ["v", "py", "cp", "python", "node", "net", "jdk", "go", "gw", "php"];

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("valid")
}

static SEVERITY: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^(?i-u:(\[error\]|error:|fatal:|fatal error:|npm (ERR!|error)|#\d+|buildx failed with:|failed to (build|solve):|E +) *)+",
    )
});
/// Variable parts that have words without a digit in them.
static STAMP: LazyLock<Regex> = LazyLock::new(|| {
    let date = r"\b((Mon|Tue|Wed|Thu|Fri|Sat|Sun),? )?(\d+ )?(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec) +\d";
    let quantity = r"\d ?(ns|ms|[sm]|secs?|seconds?|mins?|minutes?|[kKMG]i?B|[AP]M)\b";
    let uuid = r"[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}";
    let pod = r"-[b-df-hj-np-tv-z2-9]{8,10}-[b-df-hj-np-tv-z2-9]{5}\b";
    pattern(&format!("(?-u:{date}|{quantity}|{uuid}|{pod})"))
});
/// A URL, a place in a source file, or a path.
static PLACE: LazyLock<Regex> = LazyLock::new(|| {
    let url = r#"(?<site>[a-z]+://[^/ '"]+)[^ '")]*"#;
    let position =
        r#"[^ '"`(\[]*\.[a-zA-Z][a-zA-Z0-9]*((:\[?|: line |: )[0-9][0-9:,]*[\])]?:?| ?\([0-9]+(,[0-9,]+\):?|\) ?:))"#;
    let path = r#"(?<folder>[A-Z]:\\([^\\'":]+\\)+|[^ '"`(\[<=]*[/\\])(?<file>[^ '"`:,)\]>]*)"#;
    pattern(&format!("{url}|{position}|{path}"))
});

pub(super) struct Mask {
    /// The words of the jobs' matrix values, in lower case.
    values: Vec<String>,
}

impl Mask {
    pub(super) fn new<'a>(jobs: impl IntoIterator<Item = &'a Job>) -> Self {
        let values = jobs.into_iter().flat_map(|job| &job.summary.matrix.values);
        let words = values.flat_map(|value| value.split(|letter| !is_word_letter(letter))).map(str::to_lowercase);
        Self { values: words.filter(|word| word.len() > 2 && !PLAIN_WORDS.contains(&word.as_str())).collect() }
    }

    /// Without the values that `message` quotes. As the name of a symbol or package, a value says which fault it is.
    pub(super) fn sparing(&self, message: &str) -> Self {
        let message = message.to_lowercase();
        let quoted: Vec<&str> = message.split(['\'', '"', '`', '‘', '’']).skip(1).step_by(2).collect();
        let is_name = |value: &&String| !value.contains(char::is_numeric) && quoted.contains(&value.as_str());
        Self { values: self.values.iter().filter(|value| !is_name(value)).cloned().collect() }
    }

    /// What stays the same about a message each time its fault shows.
    pub(super) fn message_key(&self, message: &str) -> String {
        let message = message.trim().replace(['‘', '’', '`'], "'").replace(".exe", "");
        let message = PLACE.replace_all(&message, |found: &Captures<'_>| {
            let part = |name| found.name(name).map_or("", |part| part.as_str());
            let is_quoted = message[..found.get_match().start()].ends_with(['\'', '"']);
            format!("{}{}", part("site"), lasting_name(part("folder"), part("file"), is_quoted))
        });
        self.name_key(&STAMP.replace_all(&SEVERITY.replace(message.trim_start(), ""), "0"))
    }

    /// The same for a test's name, in which a path is part of the name.
    pub(super) fn name_key(&self, name: &str) -> String {
        // Since Python 3.11, `test_a (m.Case)` is `test_a (m.Case.test_a)`.
        let shorter = name.split_once(" (").and_then(|(test, _)| name.strip_suffix(&format!(".{test})")));
        let name = shorter.map_or_else(|| name.to_owned(), |start| format!("{start})"));
        let mut key = String::new();
        self.write(&name.replace('\\', "/"), false, &mut key);
        key[..key.floor_char_boundary(MAX_KEY_BYTES)].trim_matches([' ', '.', ':', HOLE]).to_owned()
    }

    /// For comparing with a passing job, where `0 errors` must not stand for `3 errors`.
    pub(super) fn write_shape(&self, line: &str, out: &mut String) {
        self.write(line, true, out);
    }

    fn write(&self, text: &str, keeps_zero: bool, out: &mut String) {
        let (mut rest, mut previous) = (text, "");
        while let Some(first) = rest.chars().next() {
            if !is_word_letter(first) {
                if !first.is_whitespace() {
                    out.push(first);
                } else if !out.ends_with(' ') {
                    out.push(' ');
                }
                rest = &rest[first.len_utf8()..];
                continue;
            }
            let word;
            (word, rest) = rest.split_at(rest.find(|letter| !is_word_letter(letter)).unwrap_or(rest.len()));
            let is_part_of_more = rest.starts_with(['.', '/', '-', ':']) && rest[1..].starts_with(char::is_numeric);
            let is_code = word.len() <= 3 && BEFORE_CODES.iter().any(|before| before.eq_ignore_ascii_case(previous));
            let is_zero = keeps_zero && word == "0" && !out.ends_with(['.', ':']);
            if ((is_code || is_zero) && !is_part_of_more) || !self.is_variable(word) {
                out.push_str(word);
            } else {
                // `1.2.3`, `ubuntu-22.04` and `1,024` each leave one hole.
                let before = out.trim_end_matches(['.', ',', ':', '-', '+', ' ']);
                out.truncate(before.strip_suffix(HOLE).map_or(out.len(), str::len));
                out.push(HOLE);
            }
            previous = word;
        }
    }

    fn is_variable(&self, word: &str) -> bool {
        let is_one_of = |known: &str| known.eq_ignore_ascii_case(word);
        if PLATFORMS.into_iter().any(is_one_of) || self.values.iter().any(|value| is_one_of(value)) {
            return true;
        }
        let Some(first_digit) = word.find(|letter: char| letter.is_ascii_digit()) else { return false };
        let (stem, tail) = word.split_at(first_digit);
        let is_number = tail.bytes().all(|byte| byte.is_ascii_digit());
        let is_hash = word.len() >= 6 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
        // E0308, TS2304, LNK2019.
        let is_error_code = is_number && tail.len() <= 4 && stem.bytes().all(|byte| byte.is_ascii_uppercase());
        let numbers = || tail.split(|letter: char| !letter.is_ascii_digit()).filter(|digits| !digits.is_empty());
        let looks_random = numbers().any(|digits| digits.len() >= 4) || numbers().count() >= 3;
        stem.is_empty() || is_hash || BEFORE_VERSIONS.contains(&stem) || (looks_random && !is_error_code)
    }
}

fn is_word_letter(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

/// A file's own name tells faults apart, with its folder's if many go by it. A temporary file's does not.
fn lasting_name(folder: &str, file: &str, is_quoted: bool) -> String {
    let parent = folder.trim_end_matches(['/', '\\']).rsplit(['/', '\\']).next().unwrap_or_default();
    let is_absolute = folder.starts_with(['/', '\\']) || folder.contains(':');
    let is_temporary = ["tmp", "temp", "_temp", "t"].contains(&parent.to_lowercase().as_str());
    match file.split_once('.') {
        _ if is_temporary => String::new(),
        None if is_absolute && !is_quoted && parent != "bin" => String::new(),
        None if !is_absolute && !parent.starts_with('.') => format!("{parent}/{file}"),
        Some((stem, _)) if COMMON_STEMS.contains(&stem) => format!("{parent}/{file}"),
        _ => file.to_owned(),
    }
}
