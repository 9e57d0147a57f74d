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
            name if name == "nextest-run" || (suite.name == "testsuites" && suite.get("uuid").is_some()) => Some(Self::Nextest),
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
                None if SCRIPT_EXTENSIONS.iter().any(|extension| class.ends_with(extension)) && !name.starts_with(class) => {
                    format!("{class} > {}", name.replace(" › ", " > "))
                }
                // Mocha gives a test's full title as its name, and its own title as its class.
                None if name.strip_suffix(class).is_some_and(|start| start.ends_with(' ')) => name.to_owned(),
                None => joined(class, name),
            },
        }
    }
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
