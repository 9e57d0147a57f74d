//! Fisher's exact test, which stays sound for counts as small as one.

/// How many runs failed, and how many passed.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub(super) failed: usize,
    pub(super) passed: usize,
}

impl Tally {
    pub(super) fn total(self) -> usize {
        self.failed + self.passed
    }
}

/// Returns the chance that at least this many of the failures fall among the `exposed` runs if exposure does not matter.
pub(super) fn one_sided_p(exposed: Tally, others: Tally) -> f64 {
    let (failures, runs) = (exposed.failed + others.failed, exposed.total() + others.total());
    let chance_of = |failed: usize| {
        let ways = ln_choose(exposed.total(), failed) + ln_choose(others.total(), failures - failed);
        (ways - ln_choose(runs, failures)).exp()
    };
    (exposed.failed..=failures.min(exposed.total())).map(chance_of).sum()
}

/// Returns the logarithm of the number of ways to choose some items out of `all`.
fn ln_choose(all: usize, some: usize) -> f64 {
    (0..some.min(all - some)).map(|taken| ((all - taken) as f64 / (taken + 1) as f64).ln()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_gives_the_known_chances() {
        let cases =
            [([3, 1, 1, 3], 17.0 / 70.0), ([3, 0, 0, 3], 0.05), ([1, 0, 0, 31], 1.0 / 32.0), ([0, 4, 2, 2], 1.0)];
        for ([failed, passed, other_failed, other_passed], expected) in cases {
            let p = one_sided_p(Tally { failed, passed }, Tally { failed: other_failed, passed: other_passed });
            assert!((p - expected).abs() < 1e-12, "{p} against {expected}");
        }
    }
}
