//! Results as CSV and JSON Lines.

use std::collections::HashSet;

use reqwest::Method;
use serde_json::Value;
use whyred_tests::Scratch;

use crate::samples::zipped;

fn rows(text: &str) -> Vec<Vec<String>> {
    let mut reader = csv::ReaderBuilder::new().has_headers(false).from_reader(text.as_bytes());
    reader.records().map(|row| row.unwrap().iter().map(str::to_owned).collect()).collect()
}

#[test]
fn every_job_comes_once_from_the_command_and_the_route() {
    let scratch = Scratch::default();
    let files: Vec<_> = (0..1100).map(|number| (format!("{number}.log"), format!("gear {number} jams\n"))).collect();
    scratch.ingest(zipped(&files), &[]);
    let export = |arguments: &[&str]| scratch.run(&[&["search", "--format"], arguments].concat()).expect(0).stdout;
    let (table, lines) = (export(&["csv", "jams"]), export(&["JSONL", "jams"]));
    let texts: HashSet<String> = rows(&table).into_iter().map(|mut row| row.pop().unwrap()).collect();
    assert_eq!((rows(&table).len(), texts.len()), (1101, 1101));
    assert_eq!(
        lines.lines().filter(|line| serde_json::from_str::<Value>(line).unwrap()["matches"][0]["line"] == 1).count(),
        1100
    );
    assert_eq!(
        [rows(&export(&["csv", "jams", "-n", "1050"])).len(), rows(&export(&["csv", "jams | limit 3"])).len()],
        [1051, 4]
    );
    assert_eq!(rows(&export(&["csv", "| count by id", "-n", "2"])).len(), 3);
    assert_eq!(rows(&scratch.run(&["search", "--format", "csv", "absent | count by job"]).stdout)[0][0], "job");
    assert_eq!(rows(&export(&["csv", "jams | count | limit 1"])), [["count"], ["1100"]]);
    assert_eq!(rows(&export(&["csv", "| count by conclusion"]))[1][..2], ["unknown", "1100"]);
    assert_eq!(rows(&scratch.run(&["search", "--format", "csv", "absent"]).expect(1).stdout).len(), 1);

    let daemon = scratch.serve(&[]);
    let download =
        |format| daemon.request(Method::GET, &format!("export?q=jams&format={format}")).send().unwrap().text().unwrap();
    assert!(download("csv") == table && download("jsonl") == lines);
    assert_eq!(daemon.call(Method::GET, "export?q=is:purple", "").0, 400);
}

#[test]
fn no_cell_is_a_formula() {
    let scratch = Scratch::default();
    scratch.ingest("\t=1+1;=2,\"jam\"\r@x\n", &["--job", "@SUM(A1)", "--branch=-2+3", "--matrix", "os=+cmd"]);
    let export = |query| scratch.run(&["search", "--format", "csv", query]).expect(0).stdout;
    let cells = rows(&export("jam")).remove(1);
    for cell in ["'@SUM(A1)", "'-2+3", "'+cmd", "'\t=1+1;=2,\"jam\"␍@x"] {
        assert!(cells.iter().any(|own| own == cell), "no {cell} in {cells:?}");
    }
    assert!(export("| count by job").contains("\"'@SUM(A1)\",1,"));
}
