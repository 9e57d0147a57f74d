//! Bounds on the work of matching, and the callback through which a deadline interrupts it.

/// A callback that slow matching calls regularly. If it returns an error, such as for a deadline, matching stops and
/// returns that error.
pub type Check<'a, E> = &'a dyn Fn() -> Result<(), E>;

/// A loop over lines, or over the parts of a line, calls its [`Check`] after about this many bytes.
pub(super) const BYTES_PER_CHECK: usize = 1024;
/// Bounds the work of highlighting a line that is full of matches.
pub(super) const MAX_RANGES_PER_WORD: usize = 256;
