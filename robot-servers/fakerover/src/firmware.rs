//! The fake rover's endpoints and motor timer.

use fleet_kit::Word;
use fleet_tumbller::Direction;
use fleet_tumbller::sim::{Chassis, Climate, ConnectionLimits, Faults, Firmware, Response, path_of};
use serde_json::{Value, json};
use tokio::time::Instant;

pub(crate) struct FakeFirmware {
    started: Instant,
    chassis: Chassis,
    climate: Climate,
}

impl FakeFirmware {
    pub fn new(climate: Climate, now: Instant) -> Self {
        Self { started: now, chassis: Chassis::new(now), climate }
    }

    fn motor(&mut self, word: &str, now: Instant) -> Response {
        let Some(direction) = Direction::from_word(word) else {
            return json_response(json!({"error": format!("Unknown direction: {word}")}));
        };
        // Unlike on a Tumbller, repeating a direction does not restart its timer.
        if direction != self.chassis.direction(now) {
            self.chassis.drive(direction, now);
        }
        Response::sized("200 OK", "text/html; charset=utf-8", &format!("<h1>Motor: {word}</h1>"))
    }
}

impl Firmware for FakeFirmware {
    fn limits(&self) -> ConnectionLimits {
        ConnectionLimits { connections: 64, ..ConnectionLimits::default() }
    }

    fn restart(&mut self, now: Instant) {
        self.started = now;
        self.chassis.drive(Direction::Stop, now);
    }

    fn ground_truth(&self, now: Instant) -> Value {
        self.chassis.pose(now)
    }

    fn respond(&mut self, head: &str, _: &mut Faults, now: Instant) -> Response {
        let path = path_of(head);
        if let Some(word) = path.strip_prefix("/motor/") {
            return self.motor(word, now);
        }
        match path {
            "/info" => json_response(json!({
                "name": "Fake Rover",
                "firmware": "simulator-1.0.0",
                "uptime_seconds": now.duration_since(self.started).as_secs(),
                "direction": self.chassis.direction(now).word(),
            })),
            "/sensor/ht" => {
                let (temperature, humidity) = self.climate.read();
                json_response(json!({"temperature": temperature, "humidity": humidity}))
            }
            _ => Response::sized("404 Not Found", "application/json", r#"{"detail":"Not Found"}"#),
        }
    }
}

fn json_response(body: Value) -> Response {
    Response::sized("200 OK", "application/json", &body.to_string())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Plays requests at their times in milliseconds, and returns the last response.
    fn play(requests: &[(u64, &str)]) -> String {
        let start = Instant::now();
        let mut rover = FakeFirmware::new(Climate::new(Default::default()), start);
        let mut text = String::new();
        for &(time, path) in requests {
            let (head, now) = (format!("GET {path} HTTP/1.1"), start + Duration::from_millis(time));
            text = String::from_utf8(rover.respond(&head, &mut Faults::default(), now).bytes).unwrap();
        }
        text
    }

    #[test]
    fn a_move_ends_by_itself() {
        for (word, lasts) in [("forward", 2000), ("back", 2000), ("left", 1000), ("right", 1000)] {
            let path = format!("/motor/{word}");
            assert!(play(&[(0, &path), (lasts - 1, "/info")]).contains(word));
            assert!(play(&[(0, &path), (lasts, "/info")]).contains("stop"));
        }
    }

    #[test]
    fn only_another_direction_restarts_the_timer() {
        assert!(play(&[(0, "/motor/left"), (900, "/motor/left"), (1000, "/info")]).contains("stop"));
        assert!(play(&[(0, "/motor/left"), (900, "/motor/right"), (1800, "/info")]).contains("right"));
        assert!(play(&[(0, "/motor/left"), (1, "/motor/stop"), (2, "/info")]).contains("stop"));
    }

    #[test]
    fn unknown_directions_and_paths_are_named() {
        assert!(play(&[(0, "/motor/up")]).ends_with(r#"{"error":"Unknown direction: up"}"#));
        assert!(play(&[(0, "/nowhere")]).starts_with("HTTP/1.1 404"));
    }
}
