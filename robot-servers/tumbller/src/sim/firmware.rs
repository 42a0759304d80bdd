//! The Tumbller's four firmware variants, oddities included. None sends a `Content-Length`.

use std::time::Duration;

use fastrand::Rng;
use fleet_kit::Word;
use serde_json::Value;
use tokio::time::Instant;

use super::{Chassis, Climate, ConnectionLimits, Fault, Faults, Firmware, Response};
use crate::Direction;

const MOTOR_HEAD: &str = "HTTP/1.1 200 OK\r\nContent-type:text/html\r\nConnection: close\r\n\r\n";
const NOT_FOUND: &str = "HTTP/1.1 404 Not Found\r\nConnection: close\r\n\r\n";
const INFO: &str = r#"{"hostname":"simulated-tumbller","ip":"127.0.0.1"}"#;

/// The firmware variants, oldest first.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd, clap::ValueEnum)]
pub(super) enum Variant {
    A,
    B,
    C,
    D,
    SafeBringup,
}

pub(super) struct TumbllerFirmware {
    variant: Variant,
    chassis: Chassis,
    climate: Climate,
    /// Variant A keeps the text of a failed sensor request, and finds it again in every later one.
    stuck: bool,
}

impl TumbllerFirmware {
    pub fn new(variant: Variant, random: Rng, now: Instant) -> Self {
        Self { variant, chassis: Chassis::new(now), climate: Climate::new(random), stuck: false }
    }

    fn sense(&mut self, faults: &mut Faults, now: Instant) -> Response {
        let failure = if faults.occurs(Fault::SensorMissing) {
            Some(("503 Service Unavailable", "SHT3x not initialized"))
        } else if self.variant >= Variant::C && faults.occurs(Fault::BusBusy) {
            Some(("503 Service Unavailable", "I2C bus busy"))
        } else {
            faults.occurs(Fault::SensorFailed).then_some(("500 Internal Server Error", "Sensor read failed"))
        };
        match failure {
            Some(_) if self.variant == Variant::A => {
                self.stuck = true;
                Response::default()
            }
            Some((status, error)) => json_response(status, &format!(r#"{{"error":"{error}"}}"#)),
            None => {
                self.chassis.check_timer(self.variant != Variant::A, now);
                let (temperature, humidity) = self.climate.read();
                let reading = format!(r#"{{"temperature": {temperature:.2}, "humidity": {humidity:.2}}}"#);
                Response { holds_socket: self.variant <= Variant::B, ..json_response("200 OK", &reading) }
            }
        }
    }
}

impl Firmware for TumbllerFirmware {
    fn limits(&self) -> ConnectionLimits {
        let strict = ConnectionLimits {
            connections: 1,
            request_timeout: Duration::from_millis(250),
            max_head_bytes: 1536,
        };
        if self.variant >= Variant::D { strict } else { ConnectionLimits::default() }
    }

    fn respond(&mut self, head: &str, faults: &mut Faults, now: Instant) -> Response {
        let asks = |path: &str| head.contains(&format!("GET {path}"));
        if self.stuck || asks("/sensor/ht") {
            return self.sense(faults, now);
        }
        if self.variant >= Variant::B && asks("/info") {
            return json_response("200 OK", INFO);
        }
        if self.variant >= Variant::C && !asks("/motor/") {
            return Response::raw(NOT_FOUND);
        }
        if self.variant == Variant::SafeBringup {
            return Response::raw(format!("{MOTOR_HEAD}<h1>SAFE_BRINGUP: movement disabled</h1>\r\n"));
        }
        if let Some(&direction) = Direction::ALL.iter().find(|way| asks(&format!("/motor/{}", way.word())))
            && !(self.variant >= Variant::B && faults.occurs(Fault::FullQueue))
        {
            self.chassis.drive(direction, now);
        }
        Response::raw(format!("{MOTOR_HEAD}\r\n"))
    }

    fn release(&mut self, now: Instant) {
        self.chassis.check_timer(true, now);
    }

    fn restart(&mut self, now: Instant) {
        self.stuck = false;
        self.chassis.drive(Direction::Stop, now);
    }

    fn ground_truth(&self, now: Instant) -> Value {
        self.chassis.pose(now)
    }
}

fn json_response(status: &str, body: &str) -> Response {
    Response::raw(format!(
        "HTTP/1.1 {status}\r\nContent-type: application/json\r\nConnection: close\r\n\r\n{body}\r\n"
    ))
}

#[cfg(test)]
mod tests {
    use super::Variant::{A, B, C, D};
    use super::*;

    /// Plays requests at their times in milliseconds. Returns the last response, and the pose after 4 s.
    fn play(variant: Variant, faults: &[Fault], requests: &[(u64, &str)]) -> (String, Value) {
        let start = Instant::now();
        let (mut rover, mut faults) =
            (TumbllerFirmware::new(variant, Rng::new(), start), Faults::always(faults));
        let responses = requests.iter().map(|&(time, path)| {
            rover.respond(&format!("GET {path} HTTP/1.1"), &mut faults, start + Duration::from_millis(time))
        });
        let last = responses.collect::<Vec<_>>().pop().unwrap();
        (String::from_utf8(last.bytes).unwrap(), rover.ground_truth(start + Duration::from_secs(4)))
    }

    #[test]
    fn moves_run_on_a_timer_that_each_command_restarts() {
        assert_eq!(play(B, &[], &[(0, "/motor/forward"); 3]).1["x_cm"], 30);
        assert_eq!(play(B, &[], &[(0, "/motor/forward"), (1000, "/motor/forward")]).1["x_cm"], 45);
        assert_eq!(play(B, &[], &[(0, "/motor/forward"), (1000, "/motor/stop")]).1["x_cm"], 15);
        assert_eq!(play(B, &[], &[(0, "/motor/left"), (1500, "/motor/backward")]).1["y_cm"], -30);
    }

    #[test]
    fn a_held_socket_keeps_only_variant_a_from_its_timer() {
        let travel =
            |variant| play(variant, &[], &[(0, "/motor/forward"), (1, "/sensor/ht")]).1["x_cm"].clone();
        assert_eq!([travel(A), travel(B)], [60, 30]);
    }

    #[test]
    fn variants_differ_on_info_and_unknown_paths() {
        let which =
            |path, words| [A, B, C, D].map(|variant| play(variant, &[], &[(0, path)]).0.contains(words));
        assert_eq!(which("/info", "hostname"), [false, true, true, true]);
        assert_eq!(which("/nowhere", "404"), [false, false, true, true]);
        assert_eq!(which("/motor/up", "200"), [true; 4]);
    }

    #[test]
    fn a_full_queue_answers_200_and_drops_the_command() {
        let (response, pose) = play(B, &[Fault::FullQueue], &[(0, "/motor/forward")]);
        assert!(response.contains("200 OK") && pose["x_cm"] == 0);
    }
}
