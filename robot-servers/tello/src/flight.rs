//! What the state stream says about the flight, and what that calls for. No I/O and no clock.
//!
//! No field says "flying". The height readings do when they agree; failing that, the motor clock does, by
//! ticking or standing still.

use std::time::{Duration, Instant};

use crate::state::State;

/// State older than this says nothing. Twenty packets are due in that time.
const STATE_LIFETIME: Duration = Duration::from_secs(2);
/// The motor clock ticks each second; still for this long, the motors are off.
const MOTORS_OFF_AFTER: Duration = Duration::from_millis(2500);
/// How long after the `ok` for a landing a reading at floor level confirms it.
const TOUCHDOWN_WINDOW: Duration = Duration::from_millis(500);
const HELLO_INTERVAL: Duration = Duration::from_millis(500);
/// Two keep-alives can be lost before the drone's own 15 s timer lands it.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(4);
/// Silence that lets a drone we cannot see land by itself. Any command would restart its timer.
const AUTO_LAND_SILENCE: Duration = Duration::from_secs(40);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Offline,
    Grounded,
    /// Not seen to fly, but the motors have not been seen to be off either.
    Unsure,
    Flying,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Motors {
    Off,
    Unsure { since: Instant },
    Running { ticked: Instant },
}

/// What to do for the drone between calls.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Duty {
    Nothing,
    Hello,
    Land(&'static str),
}

#[derive(Debug, Clone, Copy)]
pub struct Flight {
    latest: Option<(State, Instant)>,
    motors: Motors,
    /// A landing was begun, and holds until the drone is seen to be down.
    landing: bool,
    landing_acknowledged: Option<Instant>,
    /// When the last action of a flight that this process began was sent or ended.
    last_action: Option<Instant>,
}

impl Flight {
    pub fn new() -> Self {
        Self {
            latest: None,
            motors: Motors::Off,
            landing: false,
            landing_acknowledged: None,
            last_action: None,
        }
    }

    pub fn observe(&mut self, state: State, now: Instant) {
        let within = |then: Instant, span| now.duration_since(then) < span;
        let touched_down =
            state.is_at_floor() && self.landing_acknowledged.is_some_and(|at| within(at, TOUCHDOWN_WINDOW));
        self.motors = match (self.state(now), self.motors) {
            _ if touched_down => Motors::Off,
            (None, _) if state.is_at_floor() && !self.is_ours() => Motors::Off,
            (None, _) => Motors::Unsure { since: now },
            (Some(previous), _) if state.motor_seconds > previous.motor_seconds => {
                Motors::Running { ticked: now }
            }
            (_, Motors::Unsure { since: then } | Motors::Running { ticked: then })
                if !within(then, MOTORS_OFF_AFTER) =>
            {
                Motors::Off
            }
            (_, unchanged) => unchanged,
        };
        self.latest = Some((state, now));
        if self.phase(now) == Phase::Grounded {
            self.last_action = None;
            self.landing = false;
        }
    }

    /// A motion is about to be sent, or has ended.
    pub fn note_action(&mut self, now: Instant) {
        self.last_action = Some(now);
        self.landing_acknowledged = None;
        if !matches!(self.motors, Motors::Running { .. }) {
            self.motors = Motors::Unsure { since: now };
        }
    }

    pub fn note_landing(&mut self, now: Instant) {
        self.landing |= self.is_ours() || self.phase(now) == Phase::Flying;
    }

    pub fn note_landing_acknowledged(&mut self, now: Instant) {
        self.landing_acknowledged = Some(now);
    }

    /// Whether this process has launched the drone or begun to land it, and not seen it down since.
    pub fn is_ours(&self) -> bool {
        self.last_action.is_some() || self.landing
    }

    /// Why the drone must land before it does anything else, if it must.
    pub fn reason_to_land(&self, now: Instant, land_after: Duration) -> Option<&'static str> {
        match self.last_action {
            _ if self.phase(now) != Phase::Flying => None,
            _ if self.landing => Some("an earlier landing was not confirmed"),
            None => Some("it was found in the air"),
            Some(acted) if now.duration_since(acted) >= land_after => {
                Some("it was left hovering with no action")
            }
            Some(_) => None,
        }
    }

    pub fn state(&self, now: Instant) -> Option<State> {
        self.latest.filter(|(_, heard)| now.duration_since(*heard) < STATE_LIFETIME).map(|(state, _)| state)
    }

    pub fn phase(&self, now: Instant) -> Phase {
        match (self.state(now), self.motors) {
            (None, _) => Phase::Offline,
            (Some(state), _) if state.is_aloft() => Phase::Flying,
            (_, Motors::Running { .. }) => Phase::Flying,
            (_, Motors::Unsure { .. }) => Phase::Unsure,
            (_, Motors::Off) => Phase::Grounded,
        }
    }

    /// `silence` is the time since any command was sent.
    pub fn duty(&self, now: Instant, silence: Duration, land_after: Duration) -> Duty {
        let hello_after = |interval| if silence >= interval { Duty::Hello } else { Duty::Nothing };
        match self.phase(now) {
            Phase::Grounded | Phase::Unsure => Duty::Nothing,
            Phase::Offline if self.is_ours() => hello_after(AUTO_LAND_SILENCE),
            Phase::Offline => hello_after(HELLO_INTERVAL),
            Phase::Flying => {
                self.reason_to_land(now, land_after).map_or(hello_after(KEEP_ALIVE_INTERVAL), Duty::Land)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LAND_AFTER: Duration = Duration::from_secs(120);

    struct Stream {
        flight: Flight,
        now: Instant,
        motor_tenths: i32,
    }

    impl Stream {
        fn new() -> Self {
            Self { flight: Flight::new(), now: Instant::now(), motor_tenths: 0 }
        }

        fn launched() -> Self {
            let mut stream = Self::new();
            stream.flight.note_action(stream.now);
            assert_eq!(stream.packets(20, 80, 90, true), Phase::Flying);
            stream
        }

        fn packets(&mut self, count: u32, height_cm: i32, tof_cm: i32, motors: bool) -> Phase {
            for _ in 0..count {
                self.now += Duration::from_millis(100);
                self.motor_tenths += i32::from(motors);
                let state =
                    State { height_cm, tof_cm, motor_seconds: self.motor_tenths / 10, ..State::default() };
                self.flight.observe(state, self.now);
            }
            self.flight.phase(self.now)
        }

        fn duty(&self, silent_seconds: u64) -> Duty {
            self.flight.duty(self.now, Duration::from_secs(silent_seconds), LAND_AFTER)
        }
    }

    #[test]
    fn a_drone_found_in_the_air_is_landed_even_if_its_height_reads_zero() {
        let mut stream = Stream::new();
        assert_eq!(stream.packets(1, 0, 35, true), Phase::Unsure);
        assert_eq!(stream.packets(10, 0, 35, true), Phase::Flying);
        assert!(matches!(stream.duty(0), Duty::Land(_)));
    }

    #[test]
    fn a_landing_needs_the_floor_as_well_as_an_ok() {
        let mut stream = Stream::launched();
        stream.flight.note_landing_acknowledged(stream.now);
        assert_eq!(stream.packets(10, 0, 35, true), Phase::Flying);
        stream.flight.note_landing_acknowledged(stream.now);
        assert_eq!(stream.packets(1, 0, 10, false), Phase::Grounded);
        assert!(!stream.flight.is_ours());
    }

    #[test]
    fn without_an_ok_a_still_motor_clock_confirms_a_landing() {
        let mut stream = Stream::launched();
        assert_eq!(stream.packets(10, 0, 33, false), Phase::Flying);
        assert_eq!(stream.packets(20, 0, 33, false), Phase::Grounded);
    }

    #[test]
    fn the_keep_alive_ends_in_a_landing() {
        let mut stream = Stream::launched();
        stream.packets(1170, 80, 90, true);
        assert_eq!([stream.duty(1), stream.duty(5)], [Duty::Nothing, Duty::Hello]);
        stream.packets(10, 80, 90, true);
        assert!(matches!(stream.duty(0), Duty::Land(_)));
    }

    #[test]
    fn an_unconfirmed_landing_is_tried_again_and_not_kept_alive() {
        let mut stream = Stream::launched();
        stream.flight.note_landing(stream.now);
        stream.packets(10, 80, 90, true);
        assert!(matches!(stream.duty(5), Duty::Land(_)));
        assert_eq!(stream.packets(30, 0, 10, false), Phase::Grounded);
        assert!(!stream.flight.is_ours());
    }

    #[test]
    fn a_drone_lost_in_flight_is_left_to_land_by_itself() {
        let mut stream = Stream::launched();
        stream.now += STATE_LIFETIME;
        assert_eq!([stream.duty(30), stream.duty(40)], [Duty::Nothing, Duty::Hello]);
        assert_eq!(Stream::new().duty(1), Duty::Hello);
    }

    #[test]
    fn running_motors_never_look_grounded_whatever_is_lost_or_misread() {
        for seed in 0..200 {
            let (mut stream, mut random) = (Stream::launched(), fastrand::Rng::with_seed(seed));
            for _ in 0..200 {
                let lost = if random.u8(..5) == 0 { random.u8(..40) } else { 0 };
                stream.now += Duration::from_millis(100) * lost.into();
                stream.motor_tenths += i32::from(lost);
                let phase = stream.packets(1, random.i32(-30..30), random.i32(10..60), true);
                assert_ne!(phase, Phase::Grounded, "seed {seed}");
            }
        }
    }
}
