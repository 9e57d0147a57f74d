//! Decides which files of a collection are skipped because they are not logs. Content in a CI format is always read.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::layout;
use crate::content::Content;
use crate::format::Format;

/// The extensions of the files that hold one other file, compressed.
pub const COMPRESSION_EXTENSIONS: [&str; 4] = [".gz", ".zst", ".xz", ".bz2"];
const NON_LOG_EXTENSIONS: &str = "apk bat c cc cfg cmake conf cpp cs css csv diff docx go gradle h hpp htm html ini jar java \
    js json jsonl jsx kt lock map md mjs mod nupkg odt patch pem php pptx properties ps1 py rb rs rst sarif sh sha1 sha256 \
    sha512 sql sum svg tf toml ts tsv tsx war whl xlsx xml yaml yml";
const NON_LOG_NAMES: &str = "authors changelog cmakelists codeowners copying dockerfile gemfile jenkinsfile license makefile \
    notice readme requirements sha256sums";

/// Matches what nearly every log has somewhere: a severity or status word, a colour, a clock time or a shell prompt.
static LOG_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
    let words =
        r"\b(error|fail|failed|failure|fatal|warn|warning|info|passed|panic|exception|traceback|building|running)\b";
    Regex::new(&format!(r"(?im-u){words}|\x1b\[|[0-9]:[0-5][0-9]:[0-5][0-9]|^[$+] ")).expect("valid")
});

/// `Decision` says what to do with one file of a folder or archive.
pub(crate) enum Decision {
    Read,
    /// The file is not a log, for this reason.
    Skip(String),
    /// The file is plain text, and must be decided again once all its neighbours are known.
    Postpone,
}

/// `Neighbours` tracks what the files of one folder are, which decides whether a plain text among them counts as a log.
pub(crate) struct Neighbours {
    is_run_archive: bool,
    has_ci_logs: bool,
    /// The caller sets this once every file of the folder has been passed to [`Self::decide`].
    pub(crate) are_all_known: bool,
}

impl Neighbours {
    pub(crate) fn new(is_run_archive: bool) -> Self {
        Self { is_run_archive, has_ci_logs: is_run_archive, are_all_known: false }
    }

    /// Decides whether to read the file at `path`, and takes note of its format for the sake of the other files.
    pub(crate) fn decide(&mut self, path: &str, content: &Content<'_>) -> Decision {
        let plain_text = match content {
            Content::Text(Format::PlainLog, text) => Some(text),
            Content::Text(format, _) => {
                self.has_ci_logs |= !format.is_report();
                return Decision::Read;
            }
            Content::Archive(..) => None,
        };
        if let Some(why) = skip_reason_for_name(path) {
            return Decision::Skip(why);
        }
        let Some(text) = plain_text else { return Decision::Read };
        if has_log_extension(path) {
            return Decision::Read;
        }
        if !self.are_all_known {
            return Decision::Postpone;
        }
        if self.is_run_archive || (self.has_ci_logs && !LOG_PATTERN.is_match(&text.head)) {
            return Decision::Skip("it is plain text among CI logs; name it on its own to ingest it".to_owned());
        }
        Decision::Read
    }
}

/// Returns true if `log` is one of the file's extensions, as in `build.log` or `build.log.1.gz`.
pub(crate) fn has_log_extension(path: &str) -> bool {
    name_parts(path).iter().skip(1).any(|part| part == "log")
}

/// Returns a reason to skip the file if its name shows that it is not a log, as for source code or a hidden file.
pub fn skip_reason_for_name(path: &str) -> Option<String> {
    if has_log_extension(path) {
        return None;
    }
    let parts = name_parts(path);
    let is_in = |list: &str, word: &str| list.split(' ').any(|listed| listed == word);
    let is_hidden = parts[0].is_empty() || path.starts_with("__MACOSX/");
    let has_other_name = is_in(NON_LOG_NAMES, &parts[0]);
    let has_other_extension = parts[1..].last().is_some_and(|extension| is_in(NON_LOG_EXTENSIONS, extension));
    (is_hidden || has_other_name || has_other_extension).then(|| "by its name it is no log".to_owned())
}

/// Splits a file's lower-cased name at its dots, leaving out the extensions of compression.
fn name_parts(path: &str) -> Vec<String> {
    let name = layout::split_path(path).1.to_lowercase();
    let unpacked =
        COMPRESSION_EXTENSIONS.iter().fold(name.as_str(), |name, extension| name.trim_end_matches(extension));
    unpacked.split('.').map(str::to_owned).collect()
}
