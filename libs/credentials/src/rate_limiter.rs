//! A rate limit that needs no timer.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::keys::Rate;

#[derive(Debug)]
pub struct RateLimiter {
    pub rate: Rate,
    /// When the bucket will be full again, if nothing more is admitted.
    paid_at: Cell<Option<Instant>>,
}

impl RateLimiter {
    pub fn new(rate: Rate) -> Self {
        Self { rate, paid_at: Cell::default() }
    }

    pub fn of(calls: u32, seconds: u64) -> Self {
        Self::new(Rate { calls, period: Duration::from_secs(seconds) })
    }

    /// Admits one call, or says how long to wait. A refusal costs nothing.
    pub fn try_acquire(&self, now: Instant) -> Result<(), Duration> {
        self.try_acquire_many(1, now)
    }

    /// How many calls still count against the limit, and how long until none does.
    pub fn owed(&self, now: Instant) -> (u32, Duration) {
        let time = self.paid_at.get().map_or(Duration::ZERO, |time| time.saturating_duration_since(now));
        ((time.div_duration_f64(self.rate.period) * f64::from(self.rate.calls)).ceil() as u32, time)
    }

    /// Counts work that is already done, and so cannot be refused.
    pub fn charge(&self, count: u32, now: Instant) {
        self.paid_at.set(Some(self.paid_after(count, now)));
    }

    fn paid_after(&self, count: u32, now: Instant) -> Instant {
        self.paid_at.get().map_or(now, |time| time.max(now)) + self.rate.period / self.rate.calls * count
    }

    /// How long until `count` calls would be admitted.
    pub fn wait(&self, count: u32, now: Instant) -> Duration {
        self.paid_after(count, now).saturating_duration_since(now + self.rate.period)
    }

    pub fn try_acquire_many(&self, count: u32, now: Instant) -> Result<(), Duration> {
        match self.wait(count, now) {
            Duration::ZERO => {
                self.charge(count, now);
                Ok(())
            }
            wait => Err(wait),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_burst_passes_then_the_rate_holds_and_the_advice_is_true(calls in 1..20_u32, gaps in prop::collection::vec(0..300_u64, 1..200)) {
            let (limiter, start) = (RateLimiter::of(calls, 1), Instant::now());
            prop_assert_eq!((0..50).filter(|_| limiter.try_acquire(start).is_ok()).count(), calls as usize);
            let (mut now, mut admitted) = (start, 0.0);
            for gap in gaps {
                now += Duration::from_millis(gap);
                if let Err(wait) = limiter.try_acquire(now) {
                    now += wait;
                    prop_assert_eq!(limiter.try_acquire(now), Ok(()));
                }
                admitted += 1.0;
                prop_assert!(admitted <= (now - start).as_secs_f64() * f64::from(calls) + 1e-3);
            }
        }
    }
}
