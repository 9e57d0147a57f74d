//! Parses an annotation of a check run.

use serde::Deserialize;
use whyred_model::Level;

/// `Annotation` holds an annotation as GitHub's API describes it. It does not say which job it belongs to.
#[derive(Debug, Deserialize)]
pub struct Annotation {
    annotation_level: Option<String>,
    title: Option<String>,
    message: Option<String>,
    path: Option<String>,
    start_line: Option<u64>,
}

impl From<Annotation> for whyred_model::Annotation {
    fn from(Annotation { annotation_level, title, message, path, start_line }: Annotation) -> Self {
        let level = match annotation_level.as_deref() {
            Some("failure") => Level::Error,
            Some("warning") => Level::Warning,
            _ => Level::Notice,
        };
        // The path `.github` means no file, and the line number then refers to the step's log.
        let path = path.filter(|path| path != ".github");
        let message = message.filter(|message| !message.is_empty()).or(title).unwrap_or_default();
        let line = start_line.filter(|_| path.is_some());
        Self { level, message, path, line }
    }
}
