//! Keeps one comment on each pull request whose jobs have failed.

mod commenter;
mod content;
mod text;

pub(crate) use self::commenter::{enabled_since, keep_commenting};
pub use self::content::{Comment, comment_on_fetched, pull_request_comment};
