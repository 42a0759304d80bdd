//! The Tumbller firmware that is hardest on a client: it serves one connection at a time, sends no
//! `Content-Length`, and keeps the socket after a sensor reading.

use std::time::Instant;

use super::{Climate, Firmware, Response};

const MOTOR_REPLY: &str = "HTTP/1.1 200 OK\r\nContent-type:text/html\r\nConnection: close\r\n\r\n\r\n";
const JSON_HEAD: &str = "HTTP/1.1 200 OK\r\nContent-type: application/json\r\nConnection: close\r\n\r\n";
const INFO: &str = r#"{"hostname":"simulated-tumbller","ip":"127.0.0.1"}"#;

#[derive(Default)]
pub(crate) struct TumbllerFirmware {
    climate: Climate,
}

impl Firmware for TumbllerFirmware {
    const CONNECTIONS: usize = 1;

    fn respond(&mut self, path: &str, _: Instant) -> Response {
        if path.starts_with("/sensor/ht") {
            let (temperature, humidity) = self.climate.read();
            let reading = format!(r#"{{"temperature": {temperature:.2}, "humidity": {humidity:.2}}}"#);
            Response { text: format!("{JSON_HEAD}{reading}\r\n"), holds_socket: true }
        } else if path.starts_with("/info") {
            Response { text: format!("{JSON_HEAD}{INFO}\r\n"), holds_socket: false }
        } else {
            // Moves and unknown paths alike. Nothing that a client can read shows the motors.
            Response { text: MOTOR_REPLY.into(), holds_socket: false }
        }
    }
}
