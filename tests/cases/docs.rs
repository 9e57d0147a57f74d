//! The queries in the manual work as written.

use whyred_tests::Scratch;

#[test]
fn the_example_queries_find_jobs_in_the_demo() {
    let scratch = Scratch::default();
    let _daemon = scratch.serve(&["--demo"]);
    let text = [include_str!("../../README.md"), include_str!("../../docs/queries.md")].concat();
    let queries: Vec<&str> =
        text.lines().filter_map(|line| line.split_once("whyred search '")?.1.split('\'').next()).collect();
    assert!(queries.len() > 8);
    for query in queries {
        assert_eq!(
            scratch.run(&["search", "--strict", "--json", query]).expect(0).json()["warnings"],
            serde_json::json!([]),
            "{query}"
        );
    }
}
