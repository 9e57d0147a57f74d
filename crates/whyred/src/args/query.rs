//! Separates the words of a query from flags.

use std::ffi::OsString;

use clap::{Arg, Command};

/// Returns the arguments with the query's words moved behind a `--`. A query may start with `-`, as `-DFOO=ON` and
/// `-branch:main` do. So after `search`, `failures`, `tests` or `delete`, whatever is not one of the command's flags counts as
/// the query. clap's own leniency would swallow the flags that follow.
pub(super) fn separate_from_flags(root: &Command, arguments: Vec<OsString>) -> Vec<OsString> {
    let flags_of = |command| {
        root.get_arguments().chain(root.find_subcommand(command).into_iter().flat_map(|own| own.get_arguments()))
    };
    let mut flags: Vec<&Arg> = flags_of("search").collect();
    // How many arguments this flag takes up, if it is one. `-n5` is, but `-m64` is a compiler's.
    let width = |flags: &[&Arg], argument: &str| {
        let spellings = flags.iter().flat_map(|flag| {
            let names =
                [flag.get_long().map(|long| format!("--{long}")), flag.get_short().map(|short| format!("-{short}"))];
            names.into_iter().flatten().map(|name| (name, flag.get_action().takes_values()))
        });
        spellings.chain([("--help".to_owned(), false), ("-h".to_owned(), false)]).find_map(|(name, takes_value)| {
            let value = argument.strip_prefix(&name)?;
            let is_attached_number = ["-n", "-A", "-B", "-C"].contains(&name.as_str()) && value.parse::<u64>().is_ok();
            match value {
                "" => Some(1 + usize::from(takes_value)),
                _ => (takes_value && (value.starts_with('=') || is_attached_number)).then_some(1),
            }
        })
    };
    let mut rest = arguments.iter();
    let mut kept: Vec<OsString> = rest.next().cloned().into_iter().collect();
    let mut query = None;
    while let Some(argument) = rest.next() {
        let text = argument.to_string_lossy();
        match (width(&flags, &text), &mut query) {
            (Some(width), _) => kept.extend([argument].into_iter().chain(rest.by_ref().take(width - 1)).cloned()),
            (None, None) if ["search", "failures", "tests", "delete"].contains(&&*text) => {
                match &*text {
                    "delete" => flags = flags_of("delete").collect(),
                    "failures" => flags.extend(flags_of("failures")),
                    "tests" => flags.extend(flags_of("tests")),
                    _ => {}
                }
                kept.push(argument.clone());
                query = Some(vec![OsString::from("--")]);
            }
            (None, None) => return arguments,
            (None, Some(words)) if text == "--" => words.extend(rest.by_ref().cloned()),
            // A mistyped flag must not change what is deleted.
            (None, Some(_)) if text.starts_with("--") && flags.iter().any(|flag| flag.get_id() == "yes") => {
                kept.push(argument.clone())
            }
            // Invalid bytes read as U+FFFD here as they do in a log.
            (None, Some(words)) => words.push(text.into_owned().into()),
        }
    }
    kept.extend(query.into_iter().flatten());
    kept
}
