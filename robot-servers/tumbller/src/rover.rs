//! The rover's driver.
//!
//! The firmware answers a move at once, runs it on a timer, and lets the next command replace it. So the
//! driver keeps track of that timer, and holds the next move back until it has run out.

use std::time::Duration;

use fleet_kit::{Delivery, Driver, Failure, Outcome, Word};
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep_until, timeout};

use crate::RoverUrl;
use crate::reply::Reply;

const PATIENCE: Duration = Duration::from_secs(5);
/// For each of a stop's two tries. Another client can hold the firmware for 2 s.
const STOP_PATIENCE: Duration = Duration::from_millis(2500);

fleet_kit::words! {
    pub enum Direction { Forward = "forward", Back = "back", Left = "left", Right = "right", Stop = "stop" }
}

impl Direction {
    /// How long the motors run before the rover stops them by itself.
    pub fn duration(self) -> Duration {
        match self {
            Self::Forward | Self::Back => Duration::from_secs(2),
            Self::Left | Self::Right => Duration::from_secs(1),
            Self::Stop => Duration::ZERO,
        }
    }
}

pub struct Rover {
    url: RoverUrl,
    moving_until: watch::Sender<Instant>,
    /// Reads queue here and not at the rover, where they would be ahead of a stop.
    reading: Mutex<()>,
}

impl Rover {
    pub fn new(url: RoverUrl) -> Self {
        Self { url, moving_until: watch::Sender::new(Instant::now()), reading: Mutex::default() }
    }

    /// Starts a move, or stops, and returns the body of the rover's reply. Only a stop is ever resent.
    pub(crate) async fn drive(&self, direction: Direction) -> Result<String, Failure> {
        if direction == Direction::Stop {
            return self.stop().await;
        }
        // Set beforehand too, since this future may be dropped once the request has left.
        let before = self.moving_until.send_replace(Instant::now() + direction.duration());
        let result = self.command(direction, PATIENCE).await;
        let may_be_moving = result.as_ref().err().is_none_or(|failure| failure.delivery == Delivery::Unknown);
        self.moving_until.send_replace(if may_be_moving {
            Instant::now() + direction.duration()
        } else {
            before
        });
        result
    }

    pub(crate) async fn is_online(&self) -> bool {
        self.read("/info").await.is_ok_and(|reply| reply.is_success())
    }

    pub(crate) async fn temperature_and_humidity(&self) -> Outcome {
        let reply = self.read("/sensor/ht").await?;
        reply.json().filter(|reading| reply.is_success() && reading.get("error").is_none()).ok_or_else(|| {
            Failure::refused(format!("the rover gave no reading ({}); check its sensor", reply.summary()))
        })
    }

    async fn stop(&self) -> Result<String, Failure> {
        let body = match self.command(Direction::Stop, STOP_PATIENCE).await {
            Ok(body) => body,
            Err(first) => self
                .command(Direction::Stop, STOP_PATIENCE)
                .await
                .map_err(|second| if second.delivery == Delivery::NotSent { first } else { second })?,
        };
        self.moving_until.send_replace(Instant::now());
        Ok(body)
    }

    async fn command(&self, direction: Direction, patience: Duration) -> Result<String, Failure> {
        let reply = self.url.get(&format!("/motor/{}", direction.word()), patience).await?;
        if was_obeyed(direction, &reply) {
            return Ok(reply.body);
        }
        Err(Failure::refused(format!(
            "the rover did not carry out '{}' ({}); check its firmware, or restart it",
            direction.word(),
            reply.summary()
        )))
    }

    async fn read(&self, path: &str) -> Result<Reply, Failure> {
        let _reading = timeout(PATIENCE, self.reading.lock()).await.map_err(|_| {
            Failure::not_sent("the rover is still answering earlier reads; try again shortly")
        })?;
        self.url.get(path, PATIENCE).await
    }
}

/// Status 200 is not enough. A firmware with its motors disabled says so in the body, and one whose sensor
/// has failed takes every later request for a sensor read.
fn was_obeyed(direction: Direction, reply: &Reply) -> bool {
    let disabled = direction != Direction::Stop && reply.body.contains("SAFE_BRINGUP");
    let other_answer =
        reply.json().is_some_and(|json| json.get("error").is_some() || json.get("temperature").is_some());
    reply.is_success() && !disabled && !other_answer
}

impl Driver for Rover {
    async fn prepare(&self) -> Result<(), Failure> {
        let moving_until = *self.moving_until.borrow();
        if moving_until > Instant::now() {
            sleep_until(moving_until).await;
        }
        Ok(())
    }

    async fn halt(&self) -> Result<(), Failure> {
        self.stop().await.map(drop)
    }

    async fn rest(&self) -> Result<(), Failure> {
        let moving = *self.moving_until.borrow() > Instant::now();
        if moving { self.halt().await } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_move_counts_only_if_the_motors_were_told() {
        let obeyed =
            |direction, status, body: &str| was_obeyed(direction, &Reply { status, body: body.into() });
        let disabled = "<h1>SAFE_BRINGUP: movement disabled</h1>";
        assert!(obeyed(Direction::Left, 200, "\r\n"));
        assert!(obeyed(Direction::Left, 200, "<h1>Motor: left</h1>"));
        assert!(obeyed(Direction::Stop, 200, disabled));
        assert!(!obeyed(Direction::Left, 200, disabled));
        assert!(!obeyed(Direction::Left, 404, ""));
        assert!(!obeyed(Direction::Left, 200, r#"{"error":"Unknown direction: left"}"#));
        assert!(!obeyed(Direction::Stop, 200, r#"{"temperature": 22.50, "humidity": 41.07}"#));
    }
}
