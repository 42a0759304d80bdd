//! The text SDK's commands and replies. It has no request ids, so a reply is matched by its shape.

use std::fmt;
use std::time::Duration;

use fleet_kit::{Word, words};

pub const COMMAND_PORT: u16 = 8889;
pub const STATE_PORT: u16 = 8890;
pub const VIDEO_PORT: u16 = 11111;
/// The lowest speed that a drone can be set to, in cm/s.
pub const SLOWEST_SPEED: f64 = 10.0;
/// The turn rate that timeouts assume, in degrees a second: well below a real drone's.
const SLOWEST_TURN: f64 = 45.0;
/// No speed, signal or version is higher, so more digits are a serial number.
const MAX_ANSWER: f64 = 255.0;
const MAX_REPLY_BYTES: usize = 128;

words! {
    pub enum Direction {
        Forward = "forward", Back = "back", Left = "left", Right = "right", Up = "up", Down = "down",
    }
}
words! {
    pub enum Turn { Clockwise = "clockwise", CounterClockwise = "counter_clockwise" }
}
words! {
    pub enum Flip { Forward = "forward", Back = "back", Left = "left", Right = "right" }
}
words! {
    pub enum Query { Sdk = "sdk?", Serial = "sn?", Wifi = "wifi?", Speed = "speed?" }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Command {
    /// Starts SDK mode and the state stream. Harmless to repeat, so it is also the keep-alive.
    Hello,
    Takeoff,
    Move(Direction, i32),
    Rotate(Turn, i32),
    Flip(Flip),
    Hover,
    Land,
    CutMotors,
    SetSpeed(i32),
    #[cfg(feature = "camera")]
    StartVideo,
    #[cfg(feature = "camera")]
    StopVideo,
    Ask(Query),
}

impl Command {
    /// Whether the command starts a motion, which must never be sent twice.
    pub fn is_motion(self) -> bool {
        matches!(self, Self::Takeoff | Self::Move(..) | Self::Rotate(..) | Self::Flip(_))
    }

    pub fn is_stop(self) -> bool {
        matches!(self, Self::Hover | Self::Land | Self::CutMotors)
    }

    /// How long the command's motion should take, ignoring acceleration. `speed` is in cm/s.
    pub fn duration(self, speed: f64) -> Duration {
        Duration::from_secs_f64(match self {
            Self::Takeoff => 6.5,
            Self::Flip(_) => 1.0,
            Self::Rotate(_, degrees) => f64::from(degrees) / SLOWEST_TURN,
            Self::Move(_, distance) => f64::from(distance) / speed.max(SLOWEST_SPEED),
            _ => 0.0,
        })
    }

    /// How long to wait for the reply, which comes when the action ends.
    pub fn reply_timeout(self, speed: f64) -> Duration {
        const SETTLING: Duration = Duration::from_secs(7);
        match self {
            _ if self.is_motion() => SETTLING + 2 * self.duration(speed),
            Self::Hover => Duration::from_millis(300),
            Self::Land => Duration::from_secs(2),
            _ => Duration::from_millis(500),
        }
    }

    pub fn is_answered_by(self, reply: &Reply) -> bool {
        match reply {
            Reply::Done => !matches!(self, Self::Ask(_)),
            Reply::Value(value) => matches!(self, Self::Ask(query) if query.is_answered_by(value)),
            Reply::Error(_) => true,
            Reply::ForcedStop => self.is_motion() || self == Self::Hover,
            Reply::Unknown(named) => named.split(' ').next() == self.to_string().split(' ').next(),
        }
    }
}

impl Query {
    fn is_answered_by(self, value: &str) -> bool {
        let is_number = value.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'.'))
            && value.parse::<f64>().is_ok_and(|number| number <= MAX_ANSWER);
        is_number != (self == Self::Serial)
    }

    /// Whether a number is written as most drones write this one: the speed with a decimal point, others
    /// without. One that is not may be a late answer to another query.
    pub fn has_usual_form(self, value: &str) -> bool {
        value.contains('.') == (self == Self::Speed)
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Hello => f.write_str("command"),
            Self::Takeoff => f.write_str("takeoff"),
            Self::Move(direction, distance) => write!(f, "{} {distance}", direction.word()),
            Self::Rotate(Turn::Clockwise, degrees) => write!(f, "cw {degrees}"),
            Self::Rotate(Turn::CounterClockwise, degrees) => write!(f, "ccw {degrees}"),
            Self::Flip(direction) => write!(f, "flip {:.1}", direction.word()),
            Self::Hover => f.write_str("stop"),
            Self::Land => f.write_str("land"),
            Self::CutMotors => f.write_str("emergency"),
            Self::SetSpeed(speed) => write!(f, "speed {speed}"),
            #[cfg(feature = "camera")]
            Self::StartVideo => f.write_str("streamon"),
            #[cfg(feature = "camera")]
            Self::StopVideo => f.write_str("streamoff"),
            Self::Ask(query) => f.write_str(query.word()),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reply {
    Done,
    ForcedStop,
    /// The drone's error message, verbatim.
    Error(String),
    /// The drone does not know this command.
    Unknown(String),
    Value(String),
}

impl Reply {
    /// `None` for a datagram that is not text, such as the phone app's binary protocol.
    pub fn parse(datagram: &[u8]) -> Option<Self> {
        let text = str::from_utf8(datagram).ok()?.trim_matches(|c: char| c.is_whitespace() || c == '\0');
        if text.is_empty() || text.len() > MAX_REPLY_BYTES || !text.chars().all(|c| matches!(c, ' '..='~')) {
            return None;
        }
        let lowercase = text.to_ascii_lowercase();
        if let Some(command) = lowercase.strip_prefix("unknown command:") {
            return Some(Self::Unknown(command.trim().into()));
        }
        Some(match lowercase.as_str() {
            "ok" => Self::Done,
            "forced stop" => Self::ForcedStop,
            other if other.starts_with("error") || other == "out of range" => Self::Error(text.into()),
            _ => Self::Value(text.into()),
        })
    }
}

impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Done => f.write_str("ok"),
            Self::ForcedStop => f.write_str("forced stop"),
            Self::Unknown(command) => write!(f, "unknown command: {command}"),
            Self::Error(text) | Self::Value(text) => f.write_str(text),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MOVE: Command = Command::Move(Direction::Forward, 500);
    const SDK: Command = Command::Ask(Query::Sdk);

    #[test]
    fn commands_are_spelled_as_the_sdk_spells_them() {
        let commands =
            [MOVE, Command::Rotate(Turn::CounterClockwise, 90), Command::Flip(Flip::Back), Command::Hover];
        assert_eq!(commands.map(|command| command.to_string()), ["forward 500", "ccw 90", "flip b", "stop"]);
    }

    #[test]
    fn a_reply_answers_only_commands_of_its_shape() {
        let cases: [(&[u8], [bool; 3]); 8] = [
            (b"OK\r\n", [true, true, false]),
            (b"30\r\n", [false, false, true]),
            (b"error No valid imu", [true, true, true]),
            (b"out of range", [true, true, true]),
            (b"forced stop", [true, false, false]),
            (b"unknown command: sdk?", [false, false, true]),
            (b"unknown command: keepalive", [false, false, false]),
            (b"\xcc\x18\x01\xb9\x88\x56\x00", [false, false, false]),
        ];
        for (datagram, expected) in cases {
            let reply = Reply::parse(datagram);
            let answers =
                |command: Command| reply.as_ref().is_some_and(|reply| command.is_answered_by(reply));
            assert_eq!([MOVE, Command::Land, SDK].map(answers), expected, "{reply:?}");
        }
    }

    #[test]
    fn a_number_in_either_form_answers_any_query_but_for_the_serial() {
        let queries = [Query::Speed, Query::Wifi, Query::Sdk, Query::Serial];
        for (value, is_number) in [("100.0", true), ("90", true), ("0TQDG2KEDB4F7X", false), ("1e1", false)] {
            assert_eq!(
                queries.map(|query| query.is_answered_by(value)),
                [is_number, is_number, is_number, !is_number]
            );
        }
    }

    #[test]
    fn noise_never_answers_a_move() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let noise: Vec<u8> = (0..random.usize(4..40)).map(|_| random.u8(..130)).collect();
            assert!(Reply::parse(&noise).is_none_or(|reply| !MOVE.is_answered_by(&reply)));
        }
    }

    #[test]
    fn a_slow_move_is_given_longer_whatever_speed_is_reported() {
        assert!(MOVE.reply_timeout(100.0) < Duration::from_secs(20));
        for speed in [10.0, 0.0, -1.0, f64::NAN] {
            assert_eq!(MOVE.reply_timeout(speed), Duration::from_secs(107));
        }
    }
}
