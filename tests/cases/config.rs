//! Where settings come from.

use whyred_tests::{Daemon, Ran, Scratch};

use crate::samples::saved_on_windows;

#[test]
fn flags_beat_the_environment_which_beats_the_file() {
    let scratch = Scratch::embedded();
    scratch.write("etc/whyred.toml", saved_on_windows("data = 'from-file'\n"));
    let store = |flags: &[&str], variables: &[(&str, &str)]| {
        let mut command = scratch.command(&[&["status"], flags].concat());
        let ran = Ran::of(command.env_remove("WHYRED_DATA").envs(variables.iter().copied()).spawn().unwrap()).expect(0);
        ran.stdout.split_whitespace().nth(1).unwrap().to_owned()
    };
    let file = ("WHYRED_CONFIG", "etc/whyred.toml");
    assert!(store(&[], &[]).starts_with(scratch.path("home").to_str().unwrap()));
    assert_eq!(store(&[], &[file, ("WHYRED_DATA", "")]), "etc/from-file");
    assert_eq!(store(&[], &[file, ("WHYRED_DATA", "from-variable")]), "from-variable");
    assert_eq!(
        store(&["--data", "from-flag"], &[file, ("WHYRED_DATA", "from-variable"), ("WHYRED_URL", "unused")]),
        "from-flag"
    );
}

#[test]
fn the_daemon_takes_its_settings_in_the_same_order() {
    let scratch = Scratch::embedded();
    scratch
        .write("whyred.toml", "listen = 'no port'\n[log]\nformat = 'JSON'\n[search]\ntimeout = '0s'")
        .ingest("text", &[]);
    scratch.run(&["serve", "--config", "whyred.toml"]).expect(2).complains(&["`no port`"]);
    let mut daemon =
        Daemon::start(scratch.command(&["serve", "--config", "whyred.toml"]).env("WHYRED_LISTEN", "127.0.0.1:0"));
    assert_eq!(daemon.get("search?q=text")["partial"], true);
    let first_event = serde_json::Deserializer::from_reader(daemon.process.stderr.take().unwrap())
        .into_iter::<serde_json::Value>()
        .next();
    assert_eq!(first_event.unwrap().unwrap()["fields"]["url"], daemon.url);
}

#[test]
fn a_bad_setting_is_named() {
    let scratch = Scratch::embedded();
    for (content, named) in [
        ("lsiten = 'x'", "unknown field `lsiten`"),
        ("[search]\ntimeuot = '1s'", "unknown field `timeuot`"),
        ("[search]\ntimeout = 'soon'", "`soon` is not a duration"),
        ("[log]\nlevel = 'loud'", "error, warn, info, debug"),
        ("[ingest]\nmax_body_size = 'big'", "max_body_size"),
    ] {
        scratch
            .write("bad.toml", content)
            .run(&["status", "--config", "bad.toml"])
            .expect(2)
            .complains(&["bad.toml", named]);
    }
    scratch.run(&["status", "--config", "missing.toml"]).expect(2).complains(&["missing.toml"]);
}
