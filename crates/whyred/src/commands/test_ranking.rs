//! Implements `whyred tests`.

use anyhow::Result;
use whyred_model::TestState;
use whyred_service::{TestOrder, TestsRequest, export_tests};

use crate::args::{TestRank, TestStateName, TestsArgs};
use crate::config::Settings;
use crate::exit_status::ExitStatus;
use crate::render::Output;
use crate::{render, target};

pub(crate) fn tests(args: &TestsArgs, settings: &Settings, output: &Output) -> Result<ExitStatus> {
    let request = TestsRequest {
        q: super::search::query_text(&args.query)?,
        limit: args.limit,
        sort: Some(match args.sort {
            TestRank::Failed => TestOrder::Failed,
            TestRank::Flips => TestOrder::Flips,
            TestRank::Duration => TestOrder::Duration,
        }),
        state: args.state.map(|state| match state {
            TestStateName::Broken => TestState::Broken,
            TestStateName::Flaky => TestState::Flaky,
            TestStateName::Fixed => TestState::Fixed,
            TestStateName::Passing => TestState::Passing,
        }),
        name: args.name.clone(),
    };
    let rank = |request| target::connect(settings)?.call(request);
    match args.format.for_export() {
        Some(format) => {
            output.refuse_json("--format")?;
            let (text, reply) = export_tests(request, format, rank)?;
            output.print(&text)?;
            reply.warnings.iter().for_each(|warning| output.warn(warning));
        }
        None if output.is_json => output.json(&rank(request)?)?,
        None => render::tests_reply(&rank(request.clone())?, &request, output)?,
    }
    Ok(ExitStatus::Done)
}
