//! What programs are written against. Lines may be added to a snapshot, with `UPDATE_EXPECT=1`; a lost one is a break.

use expect_test::expect_file;
use whyred_tests::Scratch;

#[test]
fn the_openapi_document_is_as_it_was() {
    let document = Scratch::embedded().serve(&[]).get("openapi.json");
    expect_file!["../snapshots/openapi.json"].assert_eq(&format!("{document:#}\n"));
}

#[test]
fn the_help_is_as_it_was() {
    expect_file!["../snapshots/help.txt"].assert_eq(&help(&Scratch::embedded(), &[]));
}

/// With that of the commands below it. The global options are left to the first.
fn help(scratch: &Scratch, command: &[&str]) -> String {
    let text = scratch.run(&[command, &["--help"]].concat()).expect(0).stdout;
    let listed = text.lines().skip_while(|&line| line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names = listed.filter_map(|line| line[2..].split(' ').next()).filter(|name| !["", "help"].contains(name));
    let below: String = names.map(|name| help(scratch, &[command, &[name]].concat())).collect();
    let own = text.trim_end().split("\n\n").filter(|part| command.is_empty() || !part.starts_with("Global options:"));
    format!("==== {}\n{}\n\n{below}", [&["whyred"], command].concat().join(" "), Vec::from_iter(own).join("\n\n"))
}

#[test]
fn the_config_keys_are_as_they_were_and_each_is_documented() {
    let keys = keys_below(&Scratch::embedded(), "", &|value| format!("{}\n", value.trim_matches(['{', '}'])));
    expect_file!["../snapshots/config-keys.txt"].assert_eq(&(keys.join("\n") + "\n"));
    let documented = [include_str!("../../config/whyred.toml"), include_str!("../../docs/rules.md")].concat();
    for key in keys {
        let name = key.rsplit('.').next().unwrap();
        let spellings = [format!("{name} = "), format!("{name}]"), format!("| `{name}` |")];
        assert!(spellings.iter().any(|spelling| documented.contains(spelling)), "{key}");
    }
}

/// The binary lists a table's keys when it meets another one. `config` gives a file that has a value at `path`.
fn keys_below(scratch: &Scratch, path: &str, config: &dyn Fn(&str) -> String) -> Vec<String> {
    let mut keys = Vec::new();
    for (open, close) in [("{", "}"), ("[{", "}]")].into_iter().take(if path.is_empty() { 1 } else { 2 }) {
        let with = |key: &str, value: &str| config(&format!("{open} {key} = {value} {close}"));
        let complaint = scratch.write("a.toml", with("stranger", "1")).run(&["status", "--config", "a.toml"]).stderr;
        let Some((_, known)) = complaint.split_once("unknown field `stranger`, expected") else { continue };
        for key in known.split('`').skip(1).step_by(2) {
            keys.push(format!("{path}{key}"));
            keys.extend(keys_below(scratch, &format!("{path}{key}."), &|value| with(key, value)));
        }
        break;
    }
    keys
}
