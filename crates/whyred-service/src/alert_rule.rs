//! Checks the alert of a saved query, and parses its periods.

use jiff::{SignedDuration, Timestamp};
use whyred_model::time;
use whyred_store::{Alert, SavedQuery};

/// The start of the key of an alert's state. The name of its saved query follows, in lower case.
pub const ALERT_STATE_PREFIX: &str = "alert/";

const MAX_PERIOD: SignedDuration = SignedDuration::from_hours(90 * 24);

/// The threshold and the parsed periods that decide when an alert fires.
pub struct AlertRule {
    pub threshold: usize,
    pub window: SignedDuration,
    pub cooldown: SignedDuration,
}

impl AlertRule {
    /// Parses and validates an alert's settings. The error is a message for the user.
    pub fn of(alert: &Alert) -> Result<Self, String> {
        let period = |name: &str, text: &str| match time::parse_duration(text.trim()) {
            Ok(period) if period <= MAX_PERIOD => Ok(period),
            Ok(_) => Err(format!("{name}: it can be at most 90d")),
            Err(why) => Err(format!("{name}: {why}")),
        };
        let window = period("window", &alert.window)?;
        let cooldown = period("cooldown", &alert.cooldown)?;
        if alert.threshold == 0 || window.as_secs() == 0 {
            return Err("an alert's threshold is at least 1, and its window at least 1s".to_owned());
        }
        Ok(Self { threshold: alert.threshold as usize, window, cooldown })
    }
}

/// Checks a query's alert, and sets the time from which it counts. `earlier` is the query that it replaces.
pub(crate) fn prepare_alert(
    saved: &mut SavedQuery,
    earlier: Option<&SavedQuery>,
    webhooks: &[String],
) -> std::result::Result<(), String> {
    let Some(alert) = &mut saved.alert else { return Ok(()) };
    AlertRule::of(alert)?;
    for name in &mut alert.webhooks {
        let unknown = || match webhooks {
            [] => format!("there is no webhook `{name}`; name it under [[webhooks]] in the config"),
            _ => format!("there is no webhook `{name}`; the config names {}", webhooks.join(", ")),
        };
        *name = webhooks.iter().find(|known| known.eq_ignore_ascii_case(name.trim())).ok_or_else(unknown)?.clone();
    }
    alert.webhooks.sort_unstable();
    alert.webhooks.dedup();
    let unchanged = earlier.filter(|earlier| earlier.query == saved.query).and_then(|earlier| earlier.alert.as_ref());
    alert.since = unchanged.and_then(|alert| alert.since).or_else(|| Some(Timestamp::now()));
    Ok(())
}
