//! Infers the flight phase from the state stream, and decides what the drone needs. No I/O and no clock.
//!
//! No field says "flying". The two height readings show it when they agree; otherwise the motor clock does,
//! by ticking or not.

use std::time::Duration;

use tokio::time::Instant;

use crate::limits::Limits;
use crate::state::State;

/// State older than this is ignored. Twenty packets are due in that time.
pub const STATE_LIFETIME: Duration = Duration::from_secs(2);
/// The motor clock ticks each second. If it does not for this long, the motors are off.
const MOTORS_OFF_AFTER: Duration = Duration::from_millis(2500);
/// How long a motion that has been sent may take to show in the motor clock.
const SPIN_UP: Duration = Duration::from_secs(6);
/// How long after the `ok` for a landing a reading at floor level confirms it.
const TOUCHDOWN_WINDOW: Duration = Duration::from_millis(500);
/// A repeated packet shows no turn, so motion counts for a few packets after it was last seen.
const MOTION_LIFETIME: Duration = Duration::from_millis(250);
const HELLO_INTERVAL: Duration = Duration::from_millis(500);
/// Short enough that five keep-alives can be lost before the drone's own 15 s timer lands it.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(2);
/// How long nothing is sent to a drone whose state is lost, so that it lands by itself. Any command would
/// restart its timer.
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
    Unsure { until: Instant },
    Running { ticked: Instant },
}

/// What to do for the drone between calls.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Task {
    Nothing,
    Hello,
    Land(Reason),
}

/// Why the driver lands a drone without being asked to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    LowBattery,
    Unconfirmed,
    FoundAloft,
    Idle,
}

impl Reason {
    pub fn description(self) -> &'static str {
        match self {
            Self::LowBattery => "its battery was low",
            Self::Unconfirmed => "an earlier landing was not confirmed",
            Self::FoundAloft => "it was found in the air",
            Self::Idle => "it was left hovering with no action",
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Flight {
    latest: Option<(State, Instant)>,
    motors: Motors,
    /// When a packet last showed motion.
    last_motion: Option<Instant>,
    /// When the first packet came after the stream was last silent.
    online_since: Option<Instant>,
    seen_aloft: bool,
    /// The drone was found in the air, so its takeoff point is not known until the next takeoff.
    pub has_unknown_origin: bool,
    /// The speed in cm/s. Forgotten after a silence, which may have been a power cycle.
    pub speed: Option<f64>,
    /// Why the driver last landed the drone by itself. Kept until the next takeoff.
    pub landed_because: Option<Reason>,
    /// Whether a landing has begun. Cleared when the drone is seen to be down.
    landing: bool,
    landing_acknowledged: Option<Instant>,
    /// When the last action of a flight that this process began was sent or ended.
    last_action: Option<Instant>,
    /// When the drone was taken over from a process that may have left it aloft. Cleared when it is seen to
    /// be down.
    inherited: Option<Instant>,
}

impl Flight {
    pub fn new() -> Self {
        Self {
            latest: None,
            motors: Motors::Off,
            last_motion: None,
            online_since: None,
            seen_aloft: false,
            has_unknown_origin: false,
            speed: None,
            landed_because: None,
            landing: false,
            landing_acknowledged: None,
            last_action: None,
            inherited: None,
        }
    }

    pub fn observe(&mut self, state: State, now: Instant) {
        let within = |then: Instant, span| now.duration_since(then) < span;
        let previous = self.state(now);
        match previous {
            // This packet arrived out of order.
            Some(previous) if state.motor_seconds < previous.motor_seconds => return,
            Some(_) => {}
            None => (self.online_since, self.speed) = (Some(now), None),
        }
        let moving = state.shows_motion(&previous.unwrap_or(state));
        let acknowledged = self.landing_acknowledged.is_some_and(|at| within(at, TOUCHDOWN_WINDOW));
        self.motors = match (previous, self.motors) {
            _ if acknowledged && self.seen_aloft && state.is_at_floor() && !moving => Motors::Off,
            (None, _) if state.is_at_floor() && !self.is_our_flight() => Motors::Off,
            (None, _) => Motors::Unsure { until: now + MOTORS_OFF_AFTER },
            (Some(previous), _) if state.motor_seconds > previous.motor_seconds => {
                Motors::Running { ticked: now }
            }
            (_, Motors::Unsure { until }) if now >= until => Motors::Off,
            (_, Motors::Running { ticked }) if !within(ticked, MOTORS_OFF_AFTER) => Motors::Off,
            (_, unchanged) => unchanged,
        };
        self.latest = Some((state, now));
        self.seen_aloft |= state.is_aloft();
        self.has_unknown_origin |= state.is_aloft() && self.last_action.is_none();
        if moving {
            self.last_motion = Some(now);
        }
        if self.phase(now) == Phase::Grounded {
            (self.last_action, self.landing, self.seen_aloft) = (None, false, false);
            self.inherited = None;
        }
    }

    pub fn inherit(&mut self, now: Instant) {
        self.inherited = Some(now);
    }

    /// Gives up an inherited drone that has never been seen: it has landed on its own timer by now, or was
    /// never on.
    pub fn expire_inherited(&mut self, now: Instant) {
        let is_unseen = self.latest.is_none();
        if self
            .inherited
            .take_if(|since| is_unseen && now - *since > STATE_LIFETIME + AUTO_LAND_SILENCE)
            .is_some()
        {
            self.landing = false;
        }
    }

    /// Records that a motion has just been sent, or has ended.
    pub fn note_action(&mut self, now: Instant) {
        self.has_unknown_origin &= self.phase(now) == Phase::Flying;
        self.last_action = Some(now);
        self.landing_acknowledged = None;
        self.landed_because = None;
        if !matches!(self.motors, Motors::Running { .. }) {
            self.motors = Motors::Unsure { until: now + SPIN_UP };
        }
    }

    pub fn has_moved_since(&self, then: Instant) -> bool {
        self.last_motion.is_some_and(|last_motion| last_motion >= then)
    }

    /// A drone that hovers is not moving.
    pub fn is_moving(&self, now: Instant) -> bool {
        self.phase(now) != Phase::Grounded
            && self.last_motion.is_some_and(|seen| now - seen < MOTION_LIFETIME)
    }

    /// How long the packets have shown no motion. Time without packets does not count.
    pub fn stillness(&self) -> Duration {
        match (self.latest, self.last_motion.max(self.online_since)) {
            (Some((_, heard)), Some(since)) => heard.duration_since(since),
            _ => Duration::ZERO,
        }
    }

    /// The age of the latest packet, even a stale one.
    pub fn age(&self, now: Instant) -> Option<Duration> {
        self.latest.map(|(_, heard)| now.duration_since(heard))
    }

    pub fn note_landing(&mut self, now: Instant) {
        self.landing |= self.is_our_flight() || self.phase(now) == Phase::Flying;
    }

    pub fn note_landing_acknowledged(&mut self, now: Instant) {
        self.landing_acknowledged = Some(now);
    }

    /// Whether this process has launched, inherited or begun to land the drone, and not seen it down since.
    pub fn is_our_flight(&self) -> bool {
        self.last_action.is_some() || self.landing || self.inherited.is_some()
    }

    /// Why the drone must land before it does anything else, if it must.
    pub fn reason_to_land(&self, now: Instant, limits: &Limits) -> Option<Reason> {
        let state = self.state(now).filter(|_| self.phase(now) == Phase::Flying)?;
        match self.last_action {
            _ if self.landing => Some(Reason::Unconfirmed),
            _ if state.battery <= limits.land_battery => Some(Reason::LowBattery),
            None => Some(Reason::FoundAloft),
            Some(acted) => (now.duration_since(acted).as_secs() >= limits.land_after).then_some(Reason::Idle),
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

    /// What the drone needs now. `silence` is the time since any command was sent.
    pub fn next_task(&self, now: Instant, silence: Duration, limits: &Limits) -> Task {
        let hello_after = |interval| if silence >= interval { Task::Hello } else { Task::Nothing };
        match self.phase(now) {
            Phase::Grounded | Phase::Unsure => Task::Nothing,
            Phase::Offline if self.inherited.is_some_and(|since| now - since < STATE_LIFETIME) => {
                hello_after(HELLO_INTERVAL)
            }
            Phase::Offline if self.is_our_flight() => hello_after(AUTO_LAND_SILENCE),
            Phase::Offline => hello_after(HELLO_INTERVAL),
            Phase::Flying => {
                self.reason_to_land(now, limits).map_or(hello_after(KEEP_ALIVE_INTERVAL), Task::Land)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
                let state = State {
                    height_cm,
                    tof_cm,
                    battery: 80,
                    motor_seconds: self.motor_tenths / 10,
                    ..State::default()
                };
                self.flight.observe(state, self.now);
            }
            self.flight.phase(self.now)
        }

        fn next_task(&self, silent_seconds: u64) -> Task {
            self.flight.next_task(self.now, Duration::from_secs(silent_seconds), &Limits::default())
        }
    }

    #[test]
    fn a_drone_found_in_the_air_is_landed_even_if_its_height_reads_zero() {
        let mut stream = Stream::new();
        assert_eq!(stream.packets(1, 0, 35, true), Phase::Unsure);
        assert_eq!(stream.packets(10, 0, 35, true), Phase::Flying);
        assert!(matches!(stream.next_task(0), Task::Land(_)));
    }

    #[test]
    fn a_landing_needs_the_floor_as_well_as_an_ok() {
        let mut stream = Stream::launched();
        stream.flight.note_landing_acknowledged(stream.now);
        assert_eq!(stream.packets(10, 0, 35, true), Phase::Flying);
        stream.flight.note_landing_acknowledged(stream.now);
        assert_eq!(stream.packets(1, 0, 10, false), Phase::Grounded);
        assert!(!stream.flight.is_our_flight());
    }

    #[test]
    fn without_an_ok_a_still_motor_clock_confirms_a_landing() {
        let mut stream = Stream::launched();
        assert_eq!(stream.packets(10, 0, 33, false), Phase::Flying);
        assert_eq!(stream.packets(20, 0, 33, false), Phase::Grounded);
    }

    #[test]
    fn a_stray_ok_does_not_ground_a_drone_that_is_spinning_up() {
        let mut stream = Stream::new();
        stream.packets(1, 0, 10, false);
        stream.flight.note_action(stream.now);
        stream.flight.note_landing_acknowledged(stream.now);
        assert_eq!(stream.packets(3, 0, 10, true), Phase::Unsure);
    }

    #[test]
    fn an_overtaken_packet_is_ignored() {
        let mut stream = Stream::launched();
        stream.flight.observe(State::default(), stream.now);
        assert_eq!(stream.flight.state(stream.now).unwrap().height_cm, 80);
    }

    #[test]
    fn the_keep_alive_ends_in_a_landing() {
        let mut stream = Stream::launched();
        stream.packets(1170, 80, 90, true);
        assert_eq!([stream.next_task(1), stream.next_task(5)], [Task::Nothing, Task::Hello]);
        stream.packets(10, 80, 90, true);
        assert!(matches!(stream.next_task(0), Task::Land(_)));
    }

    #[test]
    fn an_unconfirmed_landing_is_tried_again_and_not_kept_alive() {
        let mut stream = Stream::launched();
        stream.flight.note_landing(stream.now);
        stream.packets(10, 80, 90, true);
        assert!(matches!(stream.next_task(5), Task::Land(_)));
        assert_eq!(stream.packets(30, 0, 10, false), Phase::Grounded);
        assert!(!stream.flight.is_our_flight());
    }

    #[test]
    fn a_drone_lost_in_flight_is_left_to_land_by_itself() {
        let mut stream = Stream::launched();
        stream.now += STATE_LIFETIME;
        assert_eq!([stream.next_task(30), stream.next_task(40)], [Task::Nothing, Task::Hello]);
        assert_eq!(Stream::new().next_task(1), Task::Hello);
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

    #[test]
    fn an_inherited_drone_that_is_unseen_is_left_to_its_own_timer() {
        let (mut flight, start) = (Flight::new(), Instant::now());
        flight.inherit(start);
        let mut after = |seconds| {
            let now = start + Duration::from_secs(seconds);
            flight.expire_inherited(now);
            (flight.is_our_flight(), flight.next_task(now, Duration::from_secs(1), &Limits::default()))
        };
        assert_eq!(
            [1, 3, 43].map(&mut after),
            [(true, Task::Hello), (true, Task::Nothing), (false, Task::Hello)]
        );
    }
}
