//! Raises alerts on saved queries. An alert's state and the notices that it causes are stored in one commit.

mod list;
mod notice;
mod state;
mod watch;
mod webhook;

pub use self::list::{AlertList, AlertStatus, list_alerts};
pub use self::notice::{Event, NoticeHeader};
pub(crate) use self::watch::keep_checking_alerts;
pub use self::webhook::Webhook;
