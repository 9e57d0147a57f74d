//! Verifies the signature of a GitHub webhook, and finds the run that it is about.

use aws_lc_rs::hmac;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A notice that a run has changed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RunUpdate {
    pub repo: String,
    pub run: u64,
}

/// Returns true if `signature`, the value of `X-Hub-Signature-256`, is the body's HMAC under `secret`.
pub fn is_signed(body: &[u8], signature: &str, secret: &str) -> bool {
    let tag = signature.strip_prefix("sha256=").and_then(|digits| hex::decode(digits).ok());
    tag.is_some_and(|tag| hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), body, &tag).is_ok())
}

impl RunUpdate {
    /// Returns the run that a payload is about, or None if it is about neither a run nor a job.
    pub fn of_payload(payload: &Value) -> Option<Self> {
        let run = payload["workflow_job"]["run_id"].as_u64().or(payload["workflow_run"]["id"].as_u64())?;
        Some(Self { repo: payload["repository"]["full_name"].as_str().unwrap_or_default().to_owned(), run })
    }

    /// Returns true if the run is worth fetching at once: a job has gone wrong, or the run has ended or is being run
    /// again. GitHub sends three payloads for each job, and the next poll deals with the others.
    pub fn is_urgent(payload: &Value) -> bool {
        let run = &payload["workflow_run"];
        let has_gone_wrong = |conclusion: &str| !["success", "skipped", "neutral"].contains(&conclusion);
        payload["workflow_job"]["conclusion"].as_str().is_some_and(has_gone_wrong)
            || run["status"] == "completed"
            || run["run_attempt"].as_u64().is_some_and(|attempt| attempt > 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn githubs_published_vector_is_accepted() {
        let signature = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17";
        assert!(is_signed(b"Hello, World!", signature, "It's a Secret to Everybody"));
        assert!(!is_signed(b"Hello, World?", signature, "It's a Secret to Everybody"));
    }
}
