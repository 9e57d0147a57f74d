//! Matches jobs to the key by which GitHub's fail-fast notice names the job that caused a cancellation.

use whyred_model::{JobSummary, Matrix};

/// GitHub cuts a key to this many characters.
const KEY_LIMIT: usize = 25;

/// How well a job fits a key, the best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    /// The key is the one that the job's matrix values give.
    Exact,
    /// The key ends in the number that GitHub gives to the second and later jobs whose keys collide.
    Numbered,
    /// The job's name is cut, and fits as far as it goes.
    Partial,
}

/// Extracts the key from `… because "KEY" failed`. The newer wording puts the job's id and a dot before the key.
pub(super) fn key_in(notice: &str) -> Option<&str> {
    let (_, quoted) = notice.split_once('"')?;
    quoted.rsplit_once('"')?.0.rsplit('.').next()
}

/// Returns how well the job's matrix values fit the key, or `None` if they do not.
pub(super) fn fit(key: &str, job: &JobSummary) -> Option<Fit> {
    // A caller and the workflow that it calls can each have a matrix.
    let parts = Matrix::of_parts(job.job.as_deref().unwrap_or_default()).map(|(_, matrix)| matrix);
    let matrices = parts.chain([job.matrix.clone()]).filter(|matrix| !matrix.values.is_empty());
    matrices.filter_map(|matrix| fit_matrix(&key.to_ascii_lowercase(), &matrix)).min()
}

fn fit_matrix(key: &str, matrix: &Matrix) -> Option<Fit> {
    let own = uncut_key(&matrix.values).to_ascii_lowercase();
    let cut = |length: usize| &own[..own.len().min(length)];
    let stem = key.rsplit_once('_').filter(|(_, number)| number.parse::<u16>().is_ok_and(|n| (2..1000).contains(&n)));
    let stem = stem.map(|(stem, _)| stem);
    if key == cut(KEY_LIMIT) || key == own {
        Some(Fit::Exact)
    } else if stem.is_some_and(|stem| stem == cut(KEY_LIMIT.saturating_sub(key.len() - stem.len()))) {
        Some(Fit::Numbered)
    } else {
        (matrix.truncated && key.starts_with(&own)).then_some(Fit::Partial)
    }
}

/// Builds the key of these matrix values as GitHub does, before it is cut.
fn uncut_key(values: &[String]) -> String {
    let safe = |unit: u16| u8::try_from(unit).ok().filter(|byte| byte.is_ascii_alphanumeric() || *byte == b'-');
    let key: String = values.join("_").encode_utf16().map(|unit| safe(unit).map_or('_', char::from)).collect();
    if key.starts_with(|first: char| !first.is_ascii_alphabetic()) {
        format!("_{}", key.trim_start_matches('_'))
    } else {
        key
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_fit_the_names_that_they_were_made_from() {
        for (key, name, expected) in [
            ("ubuntu-22_04", "a (ubuntu-22.04)", Some(Fit::Exact)),
            ("_3_9", "a (3.9)", Some(Fit::Exact)),
            ("_3_9", "a (3.9.1)", None),
            ("_O2_caf_", "a (++O2, café)", Some(Fit::Exact)),
            ("x___y", "a (x🦀, y)", Some(Fit::Exact)),
            ("alpha_beta_gamma_delta_ep", "a (alpha, beta, gamma, delta, epsilon)", Some(Fit::Exact)),
            ("alpha_beta_gamma_delta_epsilon", "a (alpha, beta, gamma, delta, epsilon)", Some(Fit::Exact)),
            ("alpha_beta_gamma_delta__2", "a (alpha, beta, gamma, delta, epsilon)", Some(Fit::Numbered)),
            ("alpha_beta_gamma_delta_12", "a (alpha, beta, gamma, delta, epsilon)", Some(Fit::Numbered)),
            ("alpha_beta_gamma_delta__2", "a (alpha, beta, gamma, omega, epsilon)", None),
            ("linux_4", "a (linux, 4)", Some(Fit::Exact)),
            ("linux_gcc", "a (linux, gc...", Some(Fit::Partial)),
        ] {
            assert_eq!(fit_matrix(&key.to_lowercase(), &Matrix::from_name(name)), expected, "{key} {name}");
        }
    }

    #[test]
    fn both_wordings_give_the_key() {
        assert_eq!(key_in("The job was canceled because \"_3_9\" failed."), Some("_3_9"));
        assert_eq!(key_in("The strategy configuration was canceled because \"ci.test._22\" failed"), Some("_22"));
    }
}
