//! Spells the name of a JUnit test case as its runner prints it in a log, so that the test has one name in both.

use super::xml::Element;

/// A case whose class ends so is from a file of Vitest or Playwright.
const SCRIPT_EXTENSIONS: [&str; 8] = [".js", ".jsx", ".cjs", ".mjs", ".ts", ".tsx", ".cts", ".mts"];

/// The runner that wrote a report, as far as that changes how its tests are named.
#[derive(Clone, Copy, Default)]
pub(super) enum Producer {
    Pytest,
    Nextest,
    /// The test harness of `cargo test`.
    Libtest,
    Rspec,
    /// The `xunit` reporter of Mocha.
    Mocha,
    #[default]
    Other,
}

impl Producer {
    /// Recognises a runner by the attributes of a `<testsuites>` or a `<testsuite>`.
    pub(super) fn of_suite(suite: &Element<'_>) -> Option<Self> {
        match suite.get("name").unwrap_or_default() {
            "pytest" | "pytest tests" => Some(Self::Pytest),
            "test" if suite.get("package") == Some("test") => Some(Self::Libtest),
            "Mocha Tests" if suite.name == "testsuite" => Some(Self::Mocha),
            "rspec" => Some(Self::Rspec),
            name if name == "nextest-run" || (suite.name == "testsuites" && suite.get("uuid").is_some()) => {
                Some(Self::Nextest)
            }
            _ => None,
        }
    }

    /// Returns the name of a case. `suites` has the names of the suites around it, the outermost first.
    pub(super) fn test_name(self, case: &Element<'_>, suites: &[&str], class: &str, name: &str) -> String {
        match self {
            Self::Pytest => node_id(case.get("classname"), name, case.get("file")),
            Self::Libtest if class.ends_with(".rs") => {
                format!("{class} - {}", name.rsplit_once(" (line ").map_or(name, |(item, _)| item))
            }
            Self::Libtest if ["crate", "integration"].contains(&class) => name.to_owned(),
            Self::Nextest | Self::Libtest => format!("{class}::{name}"),
            Self::Rspec => name.to_owned(),
            Self::Mocha => format!("{} {name}", case.get("classname").unwrap_or_default()),
            Self::Other => match case.get("class") {
                // PHPUnit.
                Some(class) => format!("{class}::{name}"),
                // The runner of Node.js.
                None if class == "test" => [suites, &[name]].concat().join(" "),
                None if SCRIPT_EXTENSIONS.iter().any(|extension| class.ends_with(extension))
                    && !name.starts_with(class) =>
                {
                    format!("{class} > {}", name.replace(" › ", " > "))
                }
                None if class.ends_with(".bats") => name.to_owned(),
                None if let Some(own) = meson_name(class, name) => own,
                None if let Some(own) = suites.last().and_then(|suite| lit_name(suite, class, name)) => own,
                // Mocha gives a test's full title as its name, and its own title as its class.
                None if name.strip_suffix(class).is_some_and(|start| start.ends_with(' ')) => name.to_owned(),
                None => joined(class, name),
            },
        }
    }
}

/// Returns the name of a case from Meson, whose class is its project. The name has the project too, as
/// `suite - project:test`, or in older versions as `project:suite / test`.
fn meson_name(project: &str, name: &str) -> Option<String> {
    let after_project = |text: &str| Some(text.strip_prefix(project)?.strip_prefix(':')?.to_owned());
    if name.split_once(" - ").is_some_and(|(suite, rest)| !suite.contains(' ') && after_project(rest).is_some()) {
        return Some(name.to_owned());
    }
    let rest = after_project(name).filter(|_| !project.is_empty())?;
    rest.split_once(" / ").map(|(suite, test)| format!("{suite} - {project}:{test}"))
}

/// Returns the name of a case from lit, which is a file. Its class is its suite and its folder, or its suite twice.
fn lit_name(suite: &str, class: &str, file: &str) -> Option<String> {
    let folder = class.strip_prefix(suite)?.strip_prefix('.').filter(|folder| !folder.contains('.'))?;
    let is_extension = |text: &str| (1..=6).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_lowercase());
    file.rsplit_once('.').filter(|(_, extension)| is_extension(extension))?;
    Some(if folder == suite { format!("{suite} :: {file}") } else { format!("{suite} :: {folder}/{file}") })
}

/// Rebuilds pytest's node id, such as `tests/test_gear.py::TestRatio::test_turns`, from the dotted class of a case.
fn node_id(class: Option<&str>, name: &str, file: Option<&str>) -> String {
    // A file that could not be collected has its module as its name, and no class.
    let Some(class) = class else { return format!("{}.py", name.replace('.', "/")) };
    let parts = Vec::from_iter(class.split('.'));
    let is_class = |part: &str| part.trim_start_matches('_').starts_with(char::is_uppercase);
    let guessed_length = parts.iter().rposition(|part| !is_class(part)).map_or(1, |module| module + 1);
    // The file is that of the function, which a class may have inherited from another module.
    let module = file.and_then(|file| file.strip_suffix(".py")).map(|path| Vec::from_iter(path.split(['/', '\\'])));
    let length = module.filter(|module| parts.starts_with(module)).map_or(guessed_length, |module| module.len());
    let path = format!("{}.py", parts[..length].join("/"));
    [&[path.as_str()], &parts[length..], &[name]].concat().join("::")
}

/// Joins a test's class or suite with its name, unless the name already starts with it, as some test runners write it.
pub(super) fn joined(class: &str, name: &str) -> String {
    let repeats_class = name.strip_prefix(class).is_some_and(|rest| !rest.starts_with(char::is_alphanumeric));
    let whole = match (class, name) {
        ("", "") => "unnamed test".to_owned(),
        (class, "") => class.to_owned(),
        (class, name) if class.is_empty() || repeats_class => name.to_owned(),
        (class, name) => format!("{class}.{name}"),
    };
    whole.split_whitespace().collect::<Vec<_>>().join(" ")
}
