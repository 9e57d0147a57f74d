//! Completions, man pages and the Debian package.

use std::fs;
use std::process::{Command, Stdio};

use whyred_tests::{Ran, Scratch, binary};

fn run(scratch: &Scratch, program: &str, arguments: &[&str]) -> String {
    let mut command = Command::new(program);
    command.args(arguments).current_dir(scratch.path("")).stdout(Stdio::piped()).stderr(Stdio::piped());
    Ran::of(command.spawn().unwrap()).expect(0).stdout
}

#[test]
fn bash_completes_commands_flags_and_their_values() {
    let scratch = Scratch::embedded();
    scratch.write("whyred.bash", scratch.run(&["completions", "bash"]).expect(0).stdout);
    let script = r#"source ./whyred.bash; COMP_WORDS=(whyred "$@"); COMP_CWORD=$#
        _whyred whyred "${COMP_WORDS[$#]}" "${COMP_WORDS[$#-1]}"; echo "${COMPREPLY[*]}""#;
    for (typed, completed) in
        [("expl", "explain"), ("search --lit", "--literal"), ("explain --format m", "markdown"), ("saved ex", "export")]
    {
        let arguments: Vec<&str> = ["-c", script, "bash"].into_iter().chain(typed.split(' ')).collect();
        assert_eq!(run(&scratch, "bash", &arguments).trim(), completed);
    }
}

#[test]
fn each_command_has_a_man_page_with_its_flags() {
    let scratch = Scratch::embedded();
    scratch.run(&["man", "man/man1"]).expect(0);
    for (page, flag) in [("whyred", "config"), ("whyred-search", "literal"), ("whyred-saved-add", "threshold")] {
        let text = fs::read_to_string(scratch.path(&format!("man/man1/{page}.1"))).unwrap();
        assert!(text.contains(&format!(r"\-\-{flag}")), "{text}");
    }
    scratch.run(&["man", "man/man1/whyred.1"]).expect(2).complains(&["man/man1/whyred.1"]);
}

#[test]
#[ignore = "needs dpkg-dev"]
fn the_debian_package_has_a_binary_that_reads_its_config() {
    let scratch = Scratch::embedded();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/debian/build");
    let package = run(&scratch, script, &[binary().to_str().unwrap(), "."]);
    assert!(run(&scratch, "dpkg-deb", &["--field", package.trim(), "Depends"]).contains("libc6"));
    run(&scratch, "dpkg-deb", &["--extract", package.trim(), "root"]);
    for file in ["share/man/man1/whyred.1.gz", "share/bash-completion/completions/whyred"] {
        assert!(scratch.path(&format!("root/usr/{file}")).is_file(), "{file}");
    }
    let config = "root/etc/whyred/whyred.toml";
    assert!(fs::read_to_string(scratch.path(config)).unwrap().contains("\ndata = \"/var/lib/whyred\"\n"));
    let installed = scratch.path("root/usr/bin/whyred");
    let count = run(&scratch, installed.to_str().unwrap(), &["status", "--json", "--config", config, "--data", "data"]);
    assert_eq!(serde_json::from_str::<serde_json::Value>(&count).unwrap()["jobs"], 0);
}
