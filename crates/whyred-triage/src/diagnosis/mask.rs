//! Masks the variable parts of a line: numbers, paths, hashes, times and matrix values.
//!
//! The masked text is called a key. Signatures are hashes of keys, and the lines of two jobs are compared by their
//! keys.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use whyred_model::{Class, Job};

use super::line::Line;
use super::random;

/// Replaces each masked word.
const PLACEHOLDER: char = '#';
const MAX_KEY_BYTES: usize = 240;
/// This limit is far below that of a line, so a key does not depend on where a long line was cut.
const MAX_LINE_KEY_BYTES: usize = 600;
/// Platform names are always masked, since they vary across a matrix even if the job's name does not show them.
const PLATFORMS: [&str; 15] = [
    "linux", "ubuntu", "windows", "win32", "win64", "macos", "darwin", "osx", "x86_64", "x86", "x64", "amd64", "arm64",
    "aarch64", "i686",
];
/// These words are not masked even if they are matrix values, since a message more likely has them by chance.
const PLAIN_WORDS: [&str; 24] = [
    "all", "and", "build", "check", "debug", "default", "error", "false", "for", "full", "install", "lib", "lint",
    "main", "none", "not", "off", "release", "run", "test", "tests", "the", "true", "with",
];
/// File names that are too common to identify a file without its folder.
const COMMON_STEMS: [&str; 4] = ["index", "main", "mod", "__init__"];
/// A number after one of these words identifies the fault, and is kept.
const BEFORE_CODES: [&str; 8] = ["code", "status", "exit", "exits", "http", "errno", "signal", "error"];
/// A number after one of these words identifies the test.
const BEFORE_TEST_NUMBERS: [&str; 3] = ["test", "case", "scenario"];
const HTTP_STATUSES: [&str; 19] = [
    "200", "201", "204", "301", "302", "304", "400", "401", "403", "404", "405", "409", "410", "422", "429", "500",
    "502", "503", "504",
];
/// A word that is one of these followed by a digit is a version, as `py311` is.
const BEFORE_VERSIONS: [&str; 10] = ["v", "py", "cp", "python", "node", "net", "jdk", "go", "gw", "php"];

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("valid")
}

/// Matches the labels before a message, such as `error:` and `npm ERR!`.
static SEVERITY: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^(?i-u:(\[error\]|error:|fatal:|fatal error:|npm (ERR!|error)|#\d+|buildx failed with:|failed to (build|solve):|E +) *)+",
    )
});
/// Matches variable parts that masking word by word would miss: dates, times, quantities, addresses, UUIDs and pod
/// names.
static TIMES_AND_IDS: LazyLock<Regex> = LazyLock::new(|| {
    let date = r"\b((Mon|Tue|Wed|Thu|Fri|Sat|Sun),? )?(\d+ )?(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec) +\d";
    let unit = r"ns|us|µs|ms|[smh]|secs?|seconds?|mins?|minutes?|hours?|[kKMG]i?B|[AP]M";
    let quantity = format!(r"\b(\d+ ?(h|m|min) ?)*\d[\d.,]* ?({unit})\b");
    let clock = r"(\d{4}-\d\d-\d\d[T ])?\d\d?:\d\d:\d\d([.,]\d+)?Z?";
    let address = r"\b0x[[:xdigit:]]{6,}";
    let uuid = r"[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}";
    let pod = r"-[b-df-hj-np-tv-z2-9]{8,10}-[b-df-hj-np-tv-z2-9]{5}\b";
    pattern(&format!("(?-u:{date}|{clock}|{uuid}|{quantity}|{address}|{pod})"))
});
/// Matches a temporary folder and the generated name in it.
static TEMPORARY: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"([/\\](tmp|[tT]emp|_temp)[/\\]+|/var/folders/[^/ ]+/[^/ ]+/T/+)[^/\\ '"`:,;)\]>]+"#));
/// Matches a hash whose first digits name its folders, as in the caches of pip, Go and git.
static CACHE_PATH: LazyLock<Regex> = LazyLock::new(|| pattern(r"([/\\][0-9a-f]{2})+[/\\][0-9a-f]{20,}"));
/// Matches a line in which a test compares values.
static COMPARISON: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i-u)status|expected|received|actual|assert|\bgot\b"));
/// Matches the id of a security advisory, which identifies the fault and so stays in a key.
static ADVISORY: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?-u:\b((CVE|RUSTSEC|PYSEC|GO)-\d{4}-\d+|GHSA(-[a-z0-9]{4}){3})\b)"));
/// Matches a URL, a location in a source file, or a path.
static LOCATION: LazyLock<Regex> = LazyLock::new(|| {
    let url = r#"(?<site>[a-z]+://[^/ '"]+)(?<page>[^ '")?#]*)[^ '")]*"#;
    let position = r#"(?<source>[^ '"`(\[]*\.[a-zA-Z][a-zA-Z0-9]*)((:\[?|: line |: )[0-9][0-9:,]*[\])]?:?| ?\([0-9]+(,[0-9,]+\):?|\) ?:))"#;
    let path = r#"(?<folder>[A-Z]:\\([^\\'":]+\\)+|[^ '"`(\[<=]*[/\\])(?<file>[^ '"`:,)\]>]*)"#;
    pattern(&format!("{url}|{position}|{path}"))
});

/// Selects which numbers survive masking. Exit codes and the like always do.
#[derive(Clone, Copy)]
enum KeptNumbers {
    /// Only a short number after a word such as `exit` or `HTTP` is kept.
    Codes,
    /// The number 0 is kept too.
    Zero,
    /// Test numbers, HTTP statuses that a test compares and package versions are kept too.
    Identifying,
}

/// Turns text into keys, by masking the parts that vary between runs and between the jobs of a matrix.
pub(crate) struct Mask {
    /// The words of the jobs' matrix values, in lower case.
    values: Vec<String>,
    /// True for a message about symbols or packages, whose names often look random but are not.
    keeps_odd_names: bool,
    /// True for a message about a package, whose version may be the fault itself.
    is_about_packages: bool,
}

impl Mask {
    /// Builds a mask that also hides the matrix values of `jobs`.
    pub(crate) fn new<'a>(jobs: impl IntoIterator<Item = &'a Job>) -> Self {
        let values = jobs.into_iter().flat_map(|job| &job.summary.matrix.values);
        let words = values.flat_map(|value| value.split(|letter| !is_word_letter(letter))).map(str::to_lowercase);
        let mut values = Vec::from_iter(words.filter(|word| word.len() > 2 && !PLAIN_WORDS.contains(&word.as_str())));
        values.sort_unstable();
        values.dedup();
        Self { values, keeps_odd_names: false, is_about_packages: false }
    }

    /// Returns the words of matrix values that the mask hides, in order.
    pub(super) fn values(&self) -> &[String] {
        &self.values
    }

    /// Returns the mask for the message that starts on this line. In a message about a symbol or a package, the name
    /// identifies the fault, so it is kept even if it looks random or is a matrix value.
    pub(super) fn for_line(&self, line: &Line<'_>) -> Self {
        let is_about_names =
            line.rule.is_some_and(|rule| matches!(rule.spec.class, Class::Compile | Class::Link | Class::Dependency));
        let message = if is_about_names { line.body().to_lowercase() } else { String::new() };
        let quoted: Vec<&str> = message.split(['\'', '"', '`', '‘', '’']).skip(1).step_by(2).collect();
        let is_name = |value: &&String| !value.contains(char::is_numeric) && quoted.contains(&value.as_str());
        let values = self.values.iter().filter(|value| !is_name(value)).cloned().collect();
        let is_about_packages = line.rule.is_some_and(|rule| rule.spec.class == Class::Dependency)
            || (line.fault_priority().is_some() && line.body().contains("version"));
        Self { values, keeps_odd_names: is_about_names, is_about_packages }
    }

    /// Returns the key of an error message, which is the same wherever its fault occurs.
    pub(super) fn message_key(&self, message: &str) -> String {
        let masked = replace_locations(message, stable_location);
        self.name_key(&TIMES_AND_IDS.replace_all(&SEVERITY.replace(masked.trim_start(), ""), "0"))
            + &advisories(message)
    }

    /// Returns the key of a line, which is the same in each run of a job. Unlike a message's key, it keeps most of each
    /// path and URL, the number of a test, an HTTP status that a test compares, and a package's version.
    pub(super) fn line_key(&self, line: &str) -> String {
        let mut key = String::new();
        let unstamped = TIMES_AND_IDS.replace_all(line, "0");
        self.write(
            &replace_locations(&unstamped, whole_location).replace('\\', "/"),
            KeptNumbers::Identifying,
            &mut key,
        );
        key.truncate(key.floor_char_boundary(MAX_LINE_KEY_BYTES));
        key + &advisories(line)
    }

    /// Returns the key of a test's or a step's name. Paths are kept, since they are part of the name.
    pub(super) fn name_key(&self, name: &str) -> String {
        // Since Python 3.11, `test_a (m.Case)` is `test_a (m.Case.test_a)`.
        let shorter = name.split_once(" (").and_then(|(test, _)| name.strip_suffix(&format!(".{test})")));
        let name = shorter.map_or_else(|| name.to_owned(), |start| format!("{start})"));
        let mut key = String::new();
        self.write(&without_temporary_names(&name).replace('\\', "/"), KeptNumbers::Codes, &mut key);
        key[..key.floor_char_boundary(MAX_KEY_BYTES)].trim_matches([' ', '.', ':', PLACEHOLDER]).to_owned()
    }

    /// Appends the line's template to `out`, for comparing with a passing job. Zeros are kept, so that `0 errors`
    /// differs from `3 errors`.
    pub(super) fn write_template(&self, line: &str, out: &mut String) {
        self.write(line, KeptNumbers::Zero, out);
    }

    /// Appends the line's template to `out`, with its dates, temporary names and paths in caches masked too.
    pub(crate) fn write_shape(&self, line: &str, out: &mut String) {
        let line = without_temporary_names(line);
        self.write_template(&TIMES_AND_IDS.replace_all(&CACHE_PATH.replace_all(&line, "/1"), "1"), out);
    }

    /// Appends `text` to `out`, with single spaces and with a placeholder for each variable word.
    fn write(&self, text: &str, kept: KeptNumbers, out: &mut String) {
        let mut rest = text;
        let mut previous = "";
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
            // In `0012_users`, only the number varies.
            let ends_word = |letter: char| !is_word_letter(letter) || (letter == '_' && first.is_ascii_digit());
            let (word, after_word) = rest.split_at(rest.find(ends_word).unwrap_or(rest.len()));
            rest = after_word;
            let is_part_of_more = rest.starts_with(['.', '/', '-', ':']) && rest[1..].starts_with(char::is_numeric);
            let is_code = word.len() <= 3 && BEFORE_CODES.iter().any(|before| before.eq_ignore_ascii_case(previous));
            let is_kept = match kept {
                KeptNumbers::Codes => false,
                KeptNumbers::Zero => word == "0" && !out.ends_with(['.', ':']),
                KeptNumbers::Identifying => {
                    let follows_word = BEFORE_TEST_NUMBERS.iter().any(|before| before.eq_ignore_ascii_case(previous));
                    let is_status = HTTP_STATUSES.contains(&word) && COMPARISON.is_match(text);
                    is_status || (word.len() <= 3 && follows_word && out.ends_with(' '))
                }
            };
            let is_random = !self.keeps_odd_names && random::is_random_name(word, out);
            let is_version = matches!(kept, KeptNumbers::Identifying)
                && self.is_about_packages
                && is_part_of_version(word, out, rest);
            if ((is_code || is_kept) && !is_part_of_more) || is_version || !(is_random || self.is_variable(word)) {
                out.push_str(word);
            } else {
                // `1.2.3`, `ubuntu-22.04` and `1,024` each leave one placeholder.
                let before = out.trim_end_matches(['.', ',', ':', '-', '+', ' ']);
                out.truncate(before.strip_suffix(PLACEHOLDER).map_or(out.len(), str::len));
                out.push(PLACEHOLDER);
            }
            previous = word;
        }
    }

    /// Returns true for a platform, a matrix value, a number, a hash, a version or a generated id.
    fn is_variable(&self, word: &str) -> bool {
        let is_one_of = |known: &str| known.eq_ignore_ascii_case(word);
        if PLATFORMS.into_iter().any(is_one_of) || self.values.iter().any(|value| is_one_of(value)) {
            return true;
        }
        let Some(first_digit) = word.find(|letter: char| letter.is_ascii_digit()) else { return false };
        let (stem, tail) = word.split_at(first_digit);
        let is_number = tail.bytes().all(|byte| byte.is_ascii_digit());
        let is_hash = word.len() >= 6 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
        // Error codes such as E0308, TS2304 and LNK2019 identify the fault.
        let is_error_code = is_number && tail.len() <= 4 && stem.bytes().all(|byte| byte.is_ascii_uppercase());
        let numbers = || tail.split(|letter: char| !letter.is_ascii_digit()).filter(|digits| !digits.is_empty());
        let looks_random = numbers().any(|digits| digits.len() >= 4) || numbers().count() >= 3;
        stem.is_empty() || is_hash || BEFORE_VERSIONS.contains(&stem) || (looks_random && !is_error_code)
    }
}

/// Returns a test's name without times and temporary names. Other numbers are kept, since they tell a test's cases
/// apart.
pub(super) fn test_key(name: &str) -> String {
    TIMES_AND_IDS.replace_all(&without_temporary_names(name), "0").into_owned()
}

/// Finds the first source location in a line, such as `src/gear.c:12:9`. Returns its file and the whole location.
pub(super) fn source_location(line: &str) -> Option<(&str, &str)> {
    let mut locations = LOCATION.captures_iter(line);
    locations.find_map(|found| Some((stable_path(found.name("source")?.as_str()), found.get(0)?.as_str())))
}

/// Shortens an absolute path to its last two components, since it may start in another folder on each run. A relative
/// path is returned whole.
fn stable_path(path: &str) -> &str {
    let is_absolute = path.starts_with(['/', '\\']) || path.contains(":\\") || path.contains(":/");
    if !is_absolute {
        return path;
    }
    match path.rmatch_indices(['/', '\\']).nth(1) {
        Some((slash, _)) => &path[slash + 1..],
        None => path,
    }
}

/// Returns true for a short number that is joined to another by a dot, or that follows `=`, `@` or `:`.
fn is_part_of_version(word: &str, before: &str, after: &str) -> bool {
    let is_digit = |letter: char| letter.is_ascii_digit();
    let follows =
        before.ends_with(['=', '@', ':']) || before.strip_suffix('.').is_some_and(|rest| rest.ends_with(is_digit));
    let leads = after.strip_prefix('.').is_some_and(|rest| rest.starts_with(is_digit));
    word.len() <= 3 && word.chars().all(is_digit) && (follows || leads)
}

fn without_temporary_names(text: &str) -> Cow<'_, str> {
    TEMPORARY.replace_all(text, "/tmp/0")
}

/// Replaces each URL and path with the result of `keep`, whose second argument says whether it is in quotes.
fn replace_locations(message: &str, keep: fn(&Captures<'_>, bool) -> String) -> String {
    let message = without_temporary_names(message.trim()).replace(['‘', '’', '`'], "'").replace(".exe", "");
    let is_quoted = |found: &Captures<'_>| message[..found.get_match().start()].ends_with(['\'', '"']);
    LOCATION.replace_all(&message, |found: &Captures<'_>| keep(found, is_quoted(found))).into_owned()
}

/// Reduces a URL to its host, and a path to its [`stable_name`].
fn stable_location(found: &Captures<'_>, is_quoted: bool) -> String {
    let part = |name| found.name(name).map_or("", |part| part.as_str());
    format!("{}{}", part("site"), stable_name(part("folder"), part("file"), is_quoted))
}

/// Keeps a location but for a URL's query, a position in a file, and the start of an absolute path.
fn whole_location(found: &Captures<'_>, _is_quoted: bool) -> String {
    let part = |name| found.name(name).map_or("", |part| part.as_str());
    let path = [part("source"), part("folder"), part("file")].concat();
    [part("site"), part("page"), stable_path(&path)].concat()
}

fn advisories(text: &str) -> String {
    ADVISORY.find_iter(text).map(|id| id.as_str()).collect()
}

fn is_word_letter(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

/// Returns the part of a path that tells faults apart: the file's name, with its folder if the name is a common one.
/// The result is empty for a temporary file.
fn stable_name(folder: &str, file: &str, is_quoted: bool) -> String {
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
