//! The help text. An integration test here also makes `cargo test` build the binary that `tests/` drives.

use std::process::Command;

#[test]
fn every_command_has_help_that_names_the_global_options() {
    for command in
        ["", "serve", "ingest", "search", "explain", "failures", "reindex", "log", "saved", "saved add", "status"]
    {
        let output =
            Command::new(env!("CARGO_BIN_EXE_whyred")).args(command.split_whitespace()).arg("--help").output().unwrap();
        let help = String::from_utf8(output.stdout).unwrap();
        assert!(output.status.success(), "{command}");
        assert!(help.contains(&format!("Usage: whyred {command}")) && help.contains("--data <DIR>"), "{help}");
    }
}
