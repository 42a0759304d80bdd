//! The camera board. It sees a floor, and a wall whose colour changes as the rover turns.

use std::time::Duration;

use jpeg_encoder::{ColorType, Encoder};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Fault, Faults, Firmware, Response, path_of};

const CAPTURE_GAP: Duration = Duration::from_millis(100);
const WIDTH: u16 = 160;
const HEIGHT: u16 = 90;

pub(super) struct CameraFirmware {
    heading: Box<dyn Fn() -> f64 + Send>,
    last_capture: Option<Instant>,
}

impl CameraFirmware {
    pub fn new(heading: impl Fn() -> f64 + Send + 'static) -> Self {
        Self { heading: Box::new(heading), last_capture: None }
    }
}

impl Firmware for CameraFirmware {
    fn respond(&mut self, head: &str, faults: &mut Faults, now: Instant) -> Response {
        let refusal = |status, words| Response::sized(status, "text/plain", words);
        if path_of(head) != "/getImage" {
            return refusal("404 Not Found", "Not found");
        }
        if self.last_capture.is_some_and(|last| now < last + CAPTURE_GAP) {
            return refusal("503 Service Unavailable", "Too many requests");
        }
        if faults.occurs(Fault::CameraBusy) {
            return refusal("503 Service Unavailable", "Camera busy");
        }
        let Some(jpeg) = view((self.heading)()).filter(|_| !faults.occurs(Fault::CameraFailed)) else {
            return refusal("500 Internal Server Error", "Camera capture failed");
        };
        self.last_capture = Some(now);
        // The real board sends these headers twice: by hand and through its library.
        let headers = format!("Content-Type: image/jpeg\r\nContent-Length: {}\r\n", jpeg.len()).repeat(2);
        Response::raw([format!("HTTP/1.1 200 OK\r\n{headers}\r\n").into_bytes(), jpeg].concat())
    }

    fn restart(&mut self, _: Instant) {
        self.last_capture = None;
    }

    fn ground_truth(&self, _: Instant) -> Value {
        json!({"heading_deg": (self.heading)()})
    }
}

fn view(heading: f64) -> Option<Vec<u8>> {
    let pixel = |row: u16, column: u16| {
        let bearing = heading + 60.0 * (0.5 - f64::from(column) / f64::from(WIDTH));
        let wall =
            [0.0, 120.0, 240.0].map(|hue: f64| (128.0 + 100.0 * (bearing - hue).to_radians().cos()) as u8);
        if row < HEIGHT / 2 { wall } else { [90; 3] }
    };
    let pixels: Vec<u8> =
        (0..HEIGHT).flat_map(|row| (0..WIDTH).flat_map(move |column| pixel(row, column))).collect();
    let mut jpeg = Vec::new();
    Encoder::new(&mut jpeg, 80).encode(&pixels, WIDTH, HEIGHT, ColorType::Rgb).ok()?;
    Some(jpeg)
}
