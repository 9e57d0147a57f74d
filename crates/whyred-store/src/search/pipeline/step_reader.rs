//! Reads the steps of some jobs, with their times.

use std::ops::RangeInclusive;
use std::rc::Rc;
use std::sync::Arc;

use rayon::prelude::*;
use whyred_model::Job;

use super::row::JobStep;
use crate::search::unreadable::Unreadable;
use crate::{Deadline, JobRow, LogReader, Result, Snapshot, has_steps_to_time, timed_steps};

/// The steps of this many jobs are loaded together.
pub(super) const JOBS_LOADED: usize = 256;

/// The lines and the name of each of a job's steps.
type StepNames = Vec<(RangeInclusive<u64>, Arc<str>)>;

/// Returns, for each job, those of its steps whose lines are known.
pub(super) fn step_names(
    snapshot: &Snapshot<'_>,
    jobs: &[JobRow],
    deadline: Deadline<'_>,
    unreadable: &mut Unreadable,
) -> Result<Vec<StepNames>> {
    let named = |JobStep { step, .. }| step.lines.map(|[first, last]| (first..=last, step.name.into()));
    let mut names = Vec::new();
    for jobs in jobs.chunks(JOBS_LOADED) {
        for (job, steps) in jobs.iter().zip(steps_of(snapshot, jobs, false, deadline)?) {
            names.push(unreadable.or_nothing(job.no, steps)?.into_iter().filter_map(named).collect());
        }
    }
    Ok(names)
}

/// Returns the steps of each job, or else why it cannot be read. Without `needs_times`, no log is read.
pub(super) fn steps_of(
    snapshot: &Snapshot<'_>,
    jobs: &[JobRow],
    needs_times: bool,
    deadline: Deadline<'_>,
) -> Result<Vec<Result<Vec<JobStep>>>> {
    deadline.check()?;
    snapshot.preload(&jobs.iter().map(|job| job.no).collect())?;
    // A snapshot stays on its thread, so all that needs it comes first.
    let load = |row: &JobRow| {
        let job = snapshot.job(row.no)?;
        let places =
            if needs_times && has_steps_to_time(&job) { snapshot.logs().chunk_places(row)? } else { [].into() };
        Ok((job, LogReader::of_chunks(snapshot, &places)?))
    };
    let loaded: Vec<Result<(Arc<Job>, LogReader)>> = jobs.iter().map(load).collect();
    let time = |(job, log): (Arc<Job>, LogReader)| deadline.check().and_then(|()| Ok((timed_steps(&job, &log)?, job)));
    let timed: Vec<_> = loaded.into_par_iter().map(|loaded| loaded.and_then(time)).collect();
    let numbered = |(steps, job): (Vec<_>, Arc<Job>)| {
        let job = Rc::new(job.summary.clone());
        (1..).zip(steps).map(|(position, step)| JobStep { position, step, job: job.clone() }).collect()
    };
    Ok(timed.into_iter().map(|timed| timed.map(numbered)).collect())
}
