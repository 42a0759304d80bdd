//! What the operator allows, checked before anything is sent. No I/O.

use clap::value_parser;

use crate::protocol::{Command, Direction};
use crate::state::State;

/// The height at which a takeoff ends, with a margin, in cm.
const LOWEST_CEILING: i64 = 120;
const DEFAULT: Limits = Limits {
    ceiling: 300,
    radius: None,
    takeoff_battery: 15,
    flip_battery: 55,
    land_battery: 10,
    land_after: 120,
};

#[derive(Debug, Clone, Copy, clap::Args)]
#[command(about = None, next_help_heading = "Limits")]
pub struct Limits {
    /// Refuse a climb above this height
    #[arg(long, value_name = "CM", default_value_t = DEFAULT.ceiling)]
    #[arg(value_parser = value_parser!(i32).range(LOWEST_CEILING..=3000))]
    pub ceiling: i32,
    /// Refuse a move that could end further than this from the takeoff point
    #[arg(long, value_name = "CM", value_parser = value_parser!(i32).range(20..=10_000))]
    pub radius: Option<i32>,
    /// Refuse to take off with less battery than this
    #[arg(long, value_name = "PERCENT", default_value_t = DEFAULT.takeoff_battery)]
    #[arg(value_parser = value_parser!(i32).range(0..=100))]
    pub takeoff_battery: i32,
    /// Refuse to flip with less battery than this
    #[arg(long, value_name = "PERCENT", default_value_t = DEFAULT.flip_battery)]
    #[arg(value_parser = value_parser!(i32).range(0..=100))]
    pub flip_battery: i32,
    /// Land when the battery is down to this
    #[arg(long, value_name = "PERCENT", default_value_t = DEFAULT.land_battery)]
    #[arg(value_parser = value_parser!(i32).range(0..=99))]
    pub land_battery: i32,
    /// Land after hovering this long without an action
    #[arg(long, value_name = "SECONDS", default_value_t = DEFAULT.land_after)]
    #[arg(value_parser = value_parser!(u64).range(1..=600))]
    pub land_after: u64,
}

impl Default for Limits {
    fn default() -> Self {
        DEFAULT
    }
}

/// The lowest height that a descent may end at, in cm. The drone stops short of the floor, and would still
/// say `ok`.
const FLOOR_CLEARANCE: i32 = 25;

impl Limits {
    /// The least battery that a takeoff needs, which is always more than that at which the drone lands.
    pub fn battery_for_takeoff(&self) -> i32 {
        self.takeoff_battery.max(self.land_battery + 1)
    }

    /// The longest move that these limits could allow, in cm: across the circle, or from floor to ceiling.
    pub fn longest_move(&self) -> i32 {
        self.radius.map_or(i32::MAX, |radius| self.ceiling.max(2 * radius))
    }

    /// Refuses a move that no position would allow.
    pub fn check_length(&self, motion: Command) -> Result<(), String> {
        match (motion, self.radius) {
            (Command::Move(Direction::Up, climb), _) if climb >= self.ceiling => Err(format!(
                "a climb of {climb} cm cannot stay below the ceiling of {} cm; climb less",
                self.ceiling
            )),
            (Command::Move(Direction::Up | Direction::Down, _), _) => Ok(()),
            (Command::Move(_, distance), Some(radius)) if distance > 2 * radius => Err(format!(
                "a move of {distance} cm cannot stay within the radius of {radius} cm; fly less far"
            )),
            _ => Ok(()),
        }
    }

    /// Says why `motion` may not be flown, and what to do instead.
    pub fn check(&self, motion: Command, state: &State, position: Position) -> Result<(), String> {
        let battery = state.battery;
        let takeoff_battery = self.battery_for_takeoff();
        match (motion, self.radius) {
            (Command::Takeoff, _) if battery < takeoff_battery => Err(format!(
                "the battery is at {battery} % and a takeoff needs {takeoff_battery} %; charge it"
            )),
            (Command::Flip(_), _) if battery < self.flip_battery => Err(format!(
                "the battery is at {battery} % and a flip needs {} %; fly on without flips, or charge it",
                self.flip_battery
            )),
            (Command::Move(Direction::Up, climb), _) if state.altitude() > self.ceiling - climb => {
                Err(format!(
                    "the drone is at about {} cm and its ceiling is {} cm; it may climb {} cm at most",
                    state.altitude(),
                    self.ceiling,
                    self.ceiling.saturating_sub(state.altitude()).max(0)
                ))
            }
            (Command::Move(Direction::Down, descent), _) if state.altitude() < descent + FLOOR_CLEARANCE => {
                Err(format!(
                    "the drone is at about {} cm and cannot descend {descent} cm; descend less, or call tello_land",
                    state.altitude()
                ))
            }
            (Command::Move(Direction::Up | Direction::Down, _), _) => Ok(()),
            (Command::Move(..), Some(radius)) => {
                let max_distance = position.after(motion, state.yaw).max_distance().round();
                if max_distance <= f64::from(radius) {
                    return Ok(());
                }
                let doubt = match position.uncertainty.round() {
                    0.0 => String::new(),
                    doubt => format!(" ({doubt} cm of that is doubt left by unconfirmed moves)"),
                };
                Err(format!(
                    "that move could end {max_distance} cm from the takeoff point{doubt}, and the allowed radius is \
                     {radius} cm; fly less far or turn back"
                ))
            }
            _ => Ok(()),
        }
    }
}

/// The position by dead reckoning from the commanded moves, in cm from the takeoff point. Drift is not seen.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Position {
    x: f64,
    y: f64,
    /// How far the drone may be from `x` and `y`, in cm.
    uncertainty: f64,
}

impl Position {
    pub fn new([x, y]: [f64; 2], max_error: f64) -> Self {
        Self { x, y, uncertainty: max_error / 2.0 }
    }

    pub fn after(self, motion: Command, yaw: i32) -> Self {
        let [ahead, right] = displacement(motion, yaw);
        Self { x: self.x + ahead, y: self.y + right, ..self }
    }

    /// A position whose uncertainty covers every point at which `motion` might have ended.
    pub fn during(self, motion: Command, yaw: i32) -> Self {
        let [ahead, right] = displacement(motion, yaw).map(|cm| cm / 2.0);
        Self { x: self.x + ahead, y: self.y + right, uncertainty: self.uncertainty + ahead.hypot(right) }
    }

    /// How far any guess between the ends of the unconfirmed moves may be off, in cm.
    pub fn max_error(self) -> f64 {
        2.0 * self.uncertainty
    }

    /// The furthest that the drone can be from the takeoff point.
    pub fn max_distance(self) -> f64 {
        self.x.hypot(self.y) + self.uncertainty
    }
}

/// In cm ahead and to the right, as the drone faced when it was switched on.
pub fn displacement(motion: Command, yaw: i32) -> [f64; 2] {
    let (bearing, distance) = match motion {
        Command::Move(Direction::Forward, distance) => (0.0, distance),
        Command::Move(Direction::Right, distance) => (90.0, distance),
        Command::Move(Direction::Back, distance) => (180.0, distance),
        Command::Move(Direction::Left, distance) => (270.0, distance),
        _ => return [0.0; 2],
    };
    let (right, ahead) = (f64::from(yaw) + bearing).to_radians().sin_cos();
    [ahead, right].map(|share| share * f64::from(distance))
}

#[cfg(test)]
mod tests {
    use fleet_kit::Word;

    use super::*;
    use crate::protocol::Flip;

    fn allows(motion: Command, state: State) -> bool {
        DEFAULT.check(motion, &state, Position::default()).is_ok()
    }

    #[test]
    fn only_a_move_that_fits_nowhere_is_too_long() {
        let fits = |direction, cm| {
            Limits { radius: Some(100), ..DEFAULT }.check_length(Command::Move(direction, cm)).is_ok()
        };
        assert_eq!([fits(Direction::Up, 299), fits(Direction::Up, 300)], [true, false]);
        assert_eq!([fits(Direction::Left, 200), fits(Direction::Left, 201)], [true, false]);
    }

    #[test]
    fn takeoffs_and_flips_need_their_battery() {
        let at = |battery| State { battery, ..State::default() };
        assert_eq!([14, 15].map(|battery| allows(Command::Takeoff, at(battery))), [false, true]);
        assert_eq!([54, 55].map(|battery| allows(Command::Flip(Flip::Left), at(battery))), [false, true]);
        let wary = Limits { land_battery: 40, ..DEFAULT };
        assert!(wary.check(Command::Takeoff, &at(40), Position::default()).is_err());
    }

    #[test]
    fn the_ceiling_holds_over_a_table_and_without_a_distance_reading() {
        for (height_cm, tof_cm, headroom) in [(80, 100, 200), (190, 60, 100), (80, 6553, 185)] {
            let state = State { height_cm, tof_cm, ..State::default() };
            let climbs = [headroom, headroom + 1].map(|cm| allows(Command::Move(Direction::Up, cm), state));
            assert_eq!(climbs, [true, false]);
        }
        assert!(!allows(Command::Move(Direction::Up, 20), State { height_cm: i32::MAX, ..State::default() }));
    }

    #[test]
    fn allowed_moves_stay_within_the_radius_wherever_they_are_cut_short() {
        let limits = Limits { radius: Some(300), ..DEFAULT };
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut estimated, mut x, mut y) = (Position::default(), 0.0, 0.0_f64);
            for _ in 0..100 {
                let motion = Command::Move(Direction::ALL[random.usize(..4)], random.i32(20..300));
                let yaw = random.i32(-180..180);
                if limits.check(motion, &State { yaw, ..State::default() }, estimated).is_ok() {
                    let (flown, next) = match random.u8(..5) {
                        0 => (random.f64(), estimated.during(motion, yaw)),
                        _ => (1.0, estimated.after(motion, yaw)),
                    };
                    let [ahead, right] = displacement(motion, yaw);
                    (estimated, x, y) = (next, x + ahead * flown, y + right * flown);
                    assert!(y.hypot(x) <= 300.5, "seed {seed}");
                }
            }
        }
    }
}
