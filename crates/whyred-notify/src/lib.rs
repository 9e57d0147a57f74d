//! Sends a daemon's notifications: alerts to webhooks, and comments to pull requests.
//!
//! [`Notifiers`] starts the threads that do so. They read the store through the service.

mod alerts;
mod comments;
mod notifiers;
mod time;

pub use alerts::{AlertList, AlertStatus, Event, NoticeHeader, Webhook, list_alerts};
pub use comments::{Comment, comment_on_fetched, pull_request_comment};
pub use notifiers::Notifiers;
