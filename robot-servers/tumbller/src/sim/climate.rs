//! A temperature and humidity sensor whose readings wander.

use fastrand::Rng;

pub struct Climate {
    random: Rng,
    // Both in tenths, so that a reading never has more than one decimal.
    temperature: i32,
    humidity: i32,
}

impl Climate {
    pub fn new(random: Rng) -> Self {
        Self { random, temperature: 225, humidity: 450 }
    }

    /// Drifts a little, and returns °C and percent.
    pub fn read(&mut self) -> (f64, f64) {
        self.temperature = (self.temperature + self.random.i32(-3..=3)).clamp(150, 350);
        self.humidity = (self.humidity + self.random.i32(-5..=5)).clamp(200, 800);
        (f64::from(self.temperature) / 10.0, f64::from(self.humidity) / 10.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn readings_drift_in_small_steps_within_their_bounds() {
        let mut climate = Climate::new(Rng::with_seed(7));
        let mut last = (22.5, 45.0);
        for _ in 0..100_000 {
            let now = climate.read();
            assert!((now.0 - last.0).abs() < 0.31 && (now.1 - last.1).abs() < 0.51);
            assert!((15.0..=35.0).contains(&now.0) && (20.0..=80.0).contains(&now.1));
            last = now;
        }
        assert_ne!(last, (22.5, 45.0));
    }
}
