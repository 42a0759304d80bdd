//! The simulated drone's behaviour. No I/O and no clock: it is told how much time has passed.

use std::ops::RangeInclusive;
use std::time::Duration;

const AUTO_LAND_AFTER: Duration = Duration::from_secs(15);
const HOVER_HEIGHT: f64 = 80.0;
const LOWEST_HOVER: f64 = 20.0;
/// In cm/s, for taking off and landing.
const CLIMB_RATE: f64 = 80.0;
/// In degrees a second.
const TURN_RATE: f64 = 90.0;
/// A full battery lasts 13 minutes of flight.
const SECONDS_PER_PERCENT: f64 = 7.8;
const LOW_BATTERY: f64 = 10.0;
const FLIP_BATTERY: f64 = 50.0;

/// In cm from the takeoff point (`x` ahead, `y` to the right, `z` up), and degrees clockwise.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
struct Pose {
    x: f64,
    y: f64,
    z: f64,
    yaw: f64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Purpose {
    Motion,
    Landing,
    /// Nobody asked for it, so nobody is answered.
    AutoLanding,
}

struct Manoeuvre {
    purpose: Purpose,
    target: Pose,
    left: Duration,
}

pub struct Aircraft {
    pace: u32,
    pose: Pose,
    /// In cm/s.
    speed: f64,
    motors_on: bool,
    motor_time: Duration,
    /// Since the last command came or ended.
    idle: Duration,
    manoeuvre: Option<Manoeuvre>,
}

impl Aircraft {
    pub fn new(pace: u32) -> Self {
        Self {
            pace,
            pose: Pose::default(),
            speed: 100.0,
            motors_on: false,
            motor_time: Duration::ZERO,
            idle: Duration::ZERO,
            manoeuvre: None,
        }
    }

    /// Returns the replies due at once. A manoeuvre's `ok` comes from [`Self::advance`] when it ends.
    pub fn handle(&mut self, command: &str) -> Vec<String> {
        self.idle = Duration::ZERO;
        let (verb, argument) = command.split_once(' ').unwrap_or((command, ""));
        if let Some(value) = self.query(verb) {
            return vec![format!("{value}\r\n")];
        }
        match self.obey(verb, argument) {
            Ok(Some(replies)) => replies.iter().map(|&reply| reply.into()).collect(),
            Ok(None) => vec![format!("unknown command: {verb:.40}")],
            Err(refusal) => vec![refusal.into()],
        }
    }

    /// Lets time pass, and returns the reply of a manoeuvre that has ended.
    pub fn advance(&mut self, elapsed: Duration) -> Option<&'static str> {
        if !self.motors_on {
            return None;
        }
        self.motor_time += elapsed;
        let Some(manoeuvre) = &mut self.manoeuvre else {
            self.idle += elapsed;
            if self.idle >= AUTO_LAND_AFTER || self.battery() <= LOW_BATTERY {
                self.descend(Purpose::AutoLanding);
            }
            return None;
        };
        if elapsed < manoeuvre.left {
            self.pose = self.pose.towards(manoeuvre.target, elapsed.div_duration_f64(manoeuvre.left));
            manoeuvre.left -= elapsed;
            return None;
        }
        let Manoeuvre { purpose, target, .. } = self.manoeuvre.take()?;
        self.pose = target;
        self.motors_on = purpose == Purpose::Motion;
        (purpose != Purpose::AutoLanding).then_some("ok")
    }

    /// Until the current manoeuvre ends.
    pub fn time_left(&self) -> Option<Duration> {
        self.manoeuvre.as_ref().map(|manoeuvre| manoeuvre.left)
    }

    pub fn state(&self) -> String {
        let [vgx, vgy, vgz] = self.velocity().map(|cm_per_second| (cm_per_second / 10.0).round() as i32);
        format!(
            "mid:-2;x:-200;y:-200;z:-200;mpry:0,0,0;pitch:0;roll:0;yaw:{};vgx:{vgx};vgy:{vgy};vgz:{vgz};templ:66;\
             temph:68;tof:{};h:{};bat:{};baro:{:.2};time:{};agx:0.00;agy:0.00;agz:-1000.00;\r\n",
            self.heading(),
            self.tof(),
            self.height_dm() * 10,
            self.battery().ceil(),
            100.0 + self.pose.z / 100.0,
            self.motor_time.as_secs(),
        )
    }

    fn query(&self, verb: &str) -> Option<String> {
        Some(match verb {
            "battery?" => self.battery().ceil().to_string(),
            "speed?" => format!("{:.1}", self.speed),
            "time?" => format!("{}s", self.motor_time.as_secs()),
            "height?" => format!("{}dm", self.height_dm()),
            "tof?" => format!("{}mm", self.tof() * 10),
            "attitude?" => format!("pitch:0;roll:0;yaw:{};", self.heading()),
            "temp?" => "66~68C".into(),
            "wifi?" => "90".into(),
            "sdk?" => "20".into(),
            "sn?" => "0TQSIMULATED01".into(),
            _ => return None,
        })
    }

    /// The replies, or `None` for an unknown verb.
    fn obey(&mut self, verb: &str, argument: &str) -> Result<Option<&'static [&'static str]>, &'static str> {
        Ok(Some(match verb {
            "command" | "streamon" | "streamoff" => &["ok"],
            "rc" => &[],
            "speed" => {
                self.speed = number(argument, 10..=100)?;
                &["ok"]
            }
            "stop" => match self.manoeuvre.take() {
                Some(_) => &["ok", "forced stop"],
                None => &["ok"],
            },
            "emergency" => {
                (self.motors_on, self.manoeuvre, self.pose.z) = (false, None, 0.0);
                &[]
            }
            "takeoff" | "land" | "flip" | "cw" | "ccw" | "forward" | "back" | "left" | "right" | "up"
            | "down" => {
                self.begin(verb, argument)?;
                &[]
            }
            _ => return Ok(None),
        }))
    }

    fn begin(&mut self, verb: &str, argument: &str) -> Result<(), &'static str> {
        match self.manoeuvre.as_ref().map(|manoeuvre| manoeuvre.purpose) {
            Some(Purpose::AutoLanding) => return Err("error Auto land"),
            Some(Purpose::Motion | Purpose::Landing) => return Err("error Not joystick"),
            None => {}
        }
        let pose = self.pose;
        match verb {
            "takeoff" if self.motors_on || self.battery() <= LOW_BATTERY => return Err("error"),
            "takeoff" => {
                self.motors_on = true;
                self.start(Purpose::Motion, Pose { z: HOVER_HEIGHT, ..pose }, HOVER_HEIGHT / CLIMB_RATE);
            }
            _ if !self.motors_on => return Err("error Motor stop"),
            "land" => self.descend(Purpose::Landing),
            "flip" if self.battery() <= FLIP_BATTERY || !["l", "r", "f", "b"].contains(&argument) => {
                return Err("error");
            }
            "flip" => self.start(Purpose::Motion, pose, 1.0),
            "cw" | "ccw" => {
                let degrees = number(argument, 1..=360)?;
                let yaw = if verb == "cw" { pose.yaw + degrees } else { pose.yaw - degrees };
                self.start(Purpose::Motion, Pose { yaw, ..pose }, degrees / TURN_RATE);
            }
            direction => {
                let distance = number(argument, 20..=500)?;
                self.start(Purpose::Motion, pose.moved(direction, distance), distance / self.speed);
            }
        }
        Ok(())
    }

    fn descend(&mut self, purpose: Purpose) {
        self.start(purpose, Pose { z: 0.0, ..self.pose }, self.pose.z.max(LOWEST_HOVER) / CLIMB_RATE);
    }

    fn start(&mut self, purpose: Purpose, target: Pose, seconds: f64) {
        self.manoeuvre =
            Some(Manoeuvre { purpose, target, left: Duration::from_secs_f64(seconds) / self.pace });
    }

    /// In cm/s, as at the real pace.
    fn velocity(&self) -> [f64; 3] {
        let Some(Manoeuvre { target, left, .. }) = &self.manoeuvre else { return [0.0; 3] };
        let seconds = (*left * self.pace).as_secs_f64();
        [target.x - self.pose.x, target.y - self.pose.y, target.z - self.pose.z].map(|cm| cm / seconds)
    }

    fn battery(&self) -> f64 {
        (100.0 - self.motor_time.as_secs_f64() / SECONDS_PER_PERCENT).max(0.0)
    }

    fn heading(&self) -> i32 {
        (self.pose.yaw.round() + 180.0).rem_euclid(360.0) as i32 - 180
    }

    fn height_dm(&self) -> i32 {
        (self.pose.z / 10.0) as i32
    }

    fn tof(&self) -> i32 {
        match self.pose.z as i32 {
            ..30 => 10,
            cm @ 30..=1000 => cm,
            _ => 6553,
        }
    }
}

impl Pose {
    fn moved(self, direction: &str, distance: f64) -> Self {
        let bearing = match direction {
            "up" => return Self { z: self.z + distance, ..self },
            "down" => return Self { z: (self.z - distance).max(LOWEST_HOVER), ..self },
            "right" => 90.0,
            "back" => 180.0,
            "left" => 270.0,
            _ => 0.0,
        };
        let (right, ahead) = (self.yaw + bearing).to_radians().sin_cos();
        Self { x: self.x + ahead * distance, y: self.y + right * distance, ..self }
    }

    fn towards(self, target: Self, fraction: f64) -> Self {
        let step = |from: f64, to: f64| from + (to - from) * fraction;
        Self {
            x: step(self.x, target.x),
            y: step(self.y, target.y),
            z: step(self.z, target.z),
            yaw: step(self.yaw, target.yaw),
        }
    }
}

fn number(argument: &str, range: RangeInclusive<i32>) -> Result<f64, &'static str> {
    argument.parse().ok().filter(|number| range.contains(number)).map(f64::from).ok_or("out of range")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::State;

    const SECOND: Duration = Duration::from_secs(1);

    fn flown(commands: &[&str]) -> Aircraft {
        let mut aircraft = Aircraft::new(1);
        for command in commands {
            assert!(aircraft.handle(command).is_empty());
            assert_eq!(aircraft.advance(aircraft.time_left().unwrap()), Some("ok"));
        }
        aircraft
    }

    #[test]
    fn moves_follow_the_heading() {
        let Pose { x, y, z, yaw } = flown(&["takeoff", "forward 100", "cw 90", "forward 50", "up 20"]).pose;
        assert_eq!([x, y, z, yaw].map(f64::round), [100.0, 50.0, 100.0, 90.0]);
    }

    #[test]
    fn only_stop_interrupts_a_move() {
        let mut aircraft = flown(&["takeoff"]);
        aircraft.handle("forward 500");
        assert_eq!(aircraft.advance(2 * SECOND), None);
        assert_eq!(aircraft.handle("land"), ["error Not joystick"]);
        assert_eq!(aircraft.handle("stop"), ["ok", "forced stop"]);
        assert_eq!((aircraft.advance(9 * SECOND), aircraft.pose.x), (None, 200.0));
    }

    #[test]
    fn fifteen_silent_seconds_land_it() {
        let mut aircraft = flown(&["takeoff"]);
        aircraft.advance(14 * SECOND);
        aircraft.handle("command");
        aircraft.advance(14 * SECOND);
        assert_eq!(aircraft.time_left(), None);
        assert_eq!([aircraft.advance(SECOND), aircraft.advance(SECOND)], [None, None]);
        assert_eq!(aircraft.handle("up 20"), ["error Motor stop"]);
    }

    #[test]
    fn a_weak_battery_refuses_flips_and_then_takeoff() {
        let mut aircraft = flown(&["takeoff", "flip l"]);
        aircraft.motor_time = 400 * SECOND;
        assert_eq!(aircraft.handle("flip l"), ["error"]);
        let mut aircraft = Aircraft { motor_time: 750 * SECOND, ..Aircraft::new(1) };
        assert_eq!(aircraft.handle("takeoff"), ["error"]);
    }

    #[test]
    fn any_commands_leave_a_readable_state_and_silence_ends_on_the_ground() {
        let verbs =
            ["takeoff", "land", "stop", "emergency", "up", "down", "left", "ccw", "flip", "speed", "é?"];
        for seed in 0..100 {
            let (mut aircraft, mut random) = (Aircraft::new(1), fastrand::Rng::with_seed(seed));
            for _ in 0..100 {
                aircraft.handle(&format!("{} {}", verbs[random.usize(..verbs.len())], random.i32(-50..600)));
                aircraft.advance(Duration::from_millis(random.u64(..3000)));
                let state = State::parse(aircraft.state().as_bytes()).unwrap();
                assert!(state.height_cm >= 0 && (-180..180).contains(&state.yaw), "seed {seed}");
            }
            for _ in 0..3 {
                aircraft.advance(600 * SECOND);
            }
            assert_eq!((aircraft.motors_on, aircraft.pose.z), (false, 0.0), "seed {seed}");
        }
    }
}
