//! Which files of a folder or zip are plainly no logs. Content in a CI format is always read.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::layout;

const OTHER_EXTENSIONS: &str = "apk bat c cc cfg cmake conf cpp cs css csv diff docx go gradle h hpp htm html ini jar java \
    js json jsonl jsx kt lock map md mjs mod nupkg odt patch pem php pptx properties ps1 py rb rs rst sarif sh sha1 sha256 \
    sha512 sql sum svg tf toml ts tsv tsx war whl xlsx xml yaml yml";
const OTHER_NAMES: &str = "authors changelog cmakelists codeowners copying dockerfile gemfile jenkinsfile license makefile \
    notice readme requirements sha256sums";

static SIGN_OF_LOG: LazyLock<Regex> = LazyLock::new(|| {
    let words =
        r"\b(error|fail|failed|failure|fatal|warn|warning|info|passed|panic|exception|traceback|building|running)\b";
    Regex::new(&format!(r"(?im-u){words}|\x1b\[|[0-9]:[0-5][0-9]:[0-5][0-9]|^[$+] ")).expect("valid")
});

pub(super) fn is_named_log(path: &str) -> bool {
    parts(path).iter().skip(1).any(|part| part == "log")
}

/// Why a file's name rules it out, if it does.
pub fn excuse_by_name(path: &str) -> Option<String> {
    let parts = parts(path);
    let is_in = |list: &str, word: &str| list.split(' ').any(|listed| listed == word);
    let is_hidden = parts[0].is_empty() || path.starts_with("__MACOSX/");
    let is_other =
        is_in(OTHER_NAMES, &parts[0]) || parts[1..].last().is_some_and(|extension| is_in(OTHER_EXTENSIONS, extension));
    (!is_named_log(path) && (is_hidden || is_other)).then(|| "by its name it is no log".to_owned())
}

pub(super) fn reads_like_log(head: &[u8]) -> bool {
    SIGN_OF_LOG.is_match(head)
}

/// A file's name in lower case, split at its dots, without the extensions of compression.
fn parts(path: &str) -> Vec<String> {
    let name = layout::split(path).1.to_lowercase();
    name.trim_end_matches(".gz").trim_end_matches(".zst").split('.').map(str::to_owned).collect()
}
