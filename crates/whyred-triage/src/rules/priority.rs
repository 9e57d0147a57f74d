//! The thresholds that divide rule priorities into bands. `docs/rules.md` describes the bands for authors of rules.

/// The highest priority, which is the default for a user's rule.
pub(crate) const MAX_PRIORITY: u8 = 100;
/// From this priority on, a rule matches the diagnostics of a tool that lists all its findings before it stops.
pub(crate) const DIAGNOSTIC: u8 = 70;
/// From this priority on, a rule matches a known kind of message. Below it, a rule matches only a keyword, and cannot
/// tell where the message ends.
pub(crate) const KNOWN_MESSAGE: u8 = 52;
/// From this priority on, a rule matches keywords that routine output avoids.
pub(crate) const STRONG_KEYWORD: u8 = 42;
/// The priority of keywords such as `failed` and `invalid`. Rules below it match hints and not errors.
pub(crate) const WEAK_KEYWORD: u8 = 28;
