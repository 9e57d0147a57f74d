use whyred_model::{Facts, JobId, Log, Record};

use super::*;

fn failed_job(name: &str, log: &str) -> Job {
    let stated = Facts { name: Some(name.to_owned()), conclusion: Some(Conclusion::Failure), ..Facts::default() };
    let log = Some(Log { lines: log.lines().count() as u64, ..Log::default() });
    Job::merge(JobId(1), Vec::new(), &[&Record { stated, log, ..Record::default() }])
}

fn diagnosis(rules: &Rules, name: &str, log: &str) -> Diagnosis {
    let Ok(found) = diagnose(rules, &failed_job(name, log), &log, &[]);
    found.unwrap()
}

#[test]
fn each_rule_explains_its_example() {
    let rules = Rules::default();
    let mut wrong = Vec::new();
    for rule in &rules.table().rules {
        let (name, example) = (&rule.spec.name, rule.spec.example.as_deref().unwrap());
        if let Err(why) = rule.check() {
            wrong.push(format!("{name}: {why}"));
        } else if rule.spec.role == Role::Fault {
            let log = format!("+ ./turn-gears\n\n{example}\n##[error]Process completed with exit code 1.");
            let found = diagnosis(&rules, "job", &log);
            let quoted: Vec<&str> = found.excerpt.iter().map(|line| line.text.as_str()).collect();
            let wanted: Vec<&str> = log.lines().skip(1).filter(|line| !line.is_empty()).collect();
            let is_named = found.rule.as_ref() == Some(name) || (name == "general/hint" && found.generic);
            if !is_named || quoted != wanted || found.tests.is_empty() && rule.names_tests() {
                wrong.push(format!("{name}: {:?} quotes {quoted:#?}", found.rule));
            }
        } else {
            let Ok(transcript) = Transcript::of_log(&failed_job("job", example), &example, rules.table());
            let found = transcript.lines[0].rule.map(|rule| &rule.spec.name);
            if found != Some(name) {
                wrong.push(format!("{name}: its example falls under {found:?}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
