//! Renders `/delete`, which asks before it deletes a job or a run.

use askama::Template;
use serde::Deserialize;
use whyred_model::JobId;
use whyred_query::Field;
use whyred_service::wording::count;
use whyred_service::{DeleteRequest, Result, ServiceError, ids, links};

use crate::hits::{JobEntry, Origin};
use crate::refiner::having_one_of;
use crate::{Page, Visit};

/// The query string of the question, which has one of the two ids.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Parameters {
    job: String,
    run: String,
}

/// The fields of the confirmed form, which select the jobs that the question counted.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Confirmation {
    q: String,
    as_of: String,
}

#[derive(Template)]
#[template(path = "deletion.html")]
struct Question {
    /// The number of jobs in words.
    total: String,
    /// The newest of the jobs.
    jobs: Vec<(JobEntry, Origin)>,
    confirmation: Confirmation,
    back: String,
}

/// Lists the jobs that would be deleted, with the button that deletes them.
pub fn ask(Visit { service, .. }: Visit<'_>, parameters: &Parameters) -> Result<Page> {
    let snapshot = &service.snapshot()?;
    let (jobs, back): (Vec<JobId>, String) = if parameters.run.is_empty() {
        let id = snapshot.job(ids::find_job(snapshot, &parameters.job)?)?.summary.id;
        (vec![id], links::job(id))
    } else {
        let (run, _) = ids::find_run_or_job(snapshot, &parameters.run)?;
        (snapshot.rows(&ids::jobs_of_run(snapshot, run)?)?.iter().map(|row| row.id).collect(), links::run(run))
    };
    let filter = having_one_of(&Field::Id, jobs.iter().map(JobId::to_string).collect());
    let q = filter.ok_or_else(|| ServiceError::NotFound("this run has no jobs".to_owned()))?.to_string();
    let found = service.delete(&DeleteRequest { q: q.clone(), dry_run: true, as_of: None })?;
    let question = Question {
        total: count(found.total, "job"),
        jobs: found.jobs.iter().map(|job| (JobEntry::new(job), Origin::of_job(job))).collect(),
        confirmation: Confirmation { q, as_of: found.as_of },
        back,
    };
    Ok(Page::new("", &format!("Delete {}?", question.total), &question))
}

/// Deletes the jobs of a confirmed form.
pub fn delete(Visit { service, .. }: Visit<'_>, Confirmation { q, as_of }: &Confirmation) -> Result<Page> {
    let reply = service.delete(&DeleteRequest { q: q.clone(), dry_run: false, as_of: Some(as_of.clone()) })?;
    Ok(match reply.deleted {
        0 => Page::of_message("Nothing was deleted", "Those jobs were gone already."),
        jobs => Page::of_message(&format!("Deleted {}", count(jobs, "job")), "Their logs are erased from the store."),
    })
}
