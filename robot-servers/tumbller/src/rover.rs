//! The rover's driver.
//!
//! The firmware answers a move at once, runs it on a timer, and lets the next command replace it. So the
//! driver keeps track of that timer, and holds the next move back until it has run out. The firmware also
//! serves one connection at a time, so reads give theirs up for a stop.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fleet_kit::{Delivery, Driver, Failure, Helm, Outcome, Word, progress};
use serde_json::{Value, json};
use tokio::sync::{Mutex, Notify, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::RoverUrl;
use crate::camera::Camera;
use crate::link::{Link, LinkError, Route};
use crate::reply::Reply;

const PROBE_INTERVAL: Duration = Duration::from_secs(5);
/// The timeout of one request. Another client can hold the firmware for 2 s.
const REQUEST_TIMEOUT: Duration = Duration::from_millis(2500);
/// The timeout of a whole read, including its queueing and its retry.
const READ_TIMEOUT: Duration = Duration::from_secs(6);
/// The firmware replies before it tells the motors, so they run a little past the driver's count.
const MOTOR_LAG: Duration = Duration::from_millis(50);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);
const SENSOR: &str = "/sensor/ht";
const STUCK: &str = "after a sensor failure, the oldest firmware takes every request for a sensor read, \
                     even a stop; its timer still ends a move within 2 s. Switch the rover off and on";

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

/// The rover's state as the driver infers it. The rover itself reports no motion.
struct Estimate {
    direction: Direction,
    moving_until: Instant,
    /// Whether the last request was answered.
    online: Option<bool>,
    /// When the last request ended, and when one was last answered.
    tried: Option<Instant>,
    heard: Option<SystemTime>,
    /// A move got no answer, and may yet be carried out by a rover that was only slow.
    has_unanswered_move: bool,
    /// Whether the firmware seems to take every request for a sensor read; see [`STUCK`].
    stuck: bool,
    reading: Option<Value>,
}

pub struct Rover {
    link: Link,
    camera: Option<Camera>,
    estimate: watch::Sender<Estimate>,
    /// Reads queue here and not at the rover, where they would be ahead of a stop.
    reading: Mutex<()>,
    stops_under_way: watch::Sender<usize>,
    state_was_read: Notify,
    /// The built-in simulator's actual state, which is shown beside the driver's estimate.
    ground_truth: Option<Box<dyn Fn() -> Value + Send + Sync>>,
}

impl Rover {
    pub fn new(url: RoverUrl) -> Self {
        let estimate = Estimate {
            direction: Direction::Stop,
            moving_until: Instant::now(),
            online: None,
            tried: None,
            heard: None,
            has_unanswered_move: false,
            stuck: false,
            reading: None,
        };
        Self {
            link: Link::new(url),
            camera: None,
            estimate: watch::Sender::new(estimate),
            reading: Mutex::default(),
            stops_under_way: watch::Sender::new(0),
            state_was_read: Notify::new(),
            ground_truth: None,
        }
    }

    pub(crate) fn with_camera(self, url: Option<RoverUrl>) -> Self {
        Self { camera: url.map(Camera::new), ..self }
    }

    pub(crate) fn with_ground_truth(self, ground_truth: impl Fn() -> Value + Send + Sync + 'static) -> Self {
        Self { ground_truth: Some(Box::new(ground_truth)), ..self }
    }

    pub(crate) async fn drive(&self, direction: Direction, wait: bool) -> Outcome {
        let is_stop = direction == Direction::Stop;
        let body = if is_stop { self.stop().await? } else { self.start(direction).await? };
        if wait && !is_stop {
            self.wait_for_move(direction).await?;
        }
        Ok(
            json!({"status": "ok", "body": body, "duration_s": direction.duration().as_secs(), "ended": wait || is_stop}),
        )
    }

    pub(crate) async fn is_online(&self) -> bool {
        self.read("/info").await.is_ok_and(|reply| reply.is_success())
    }

    pub(crate) async fn temperature_and_humidity(&self) -> Outcome {
        let reply = self.read(SENSOR).await?;
        let reading =
            reply.json().filter(|_| reply.is_success() && reply.is_sensor_reading()).ok_or_else(|| {
                Failure::refused(format!("the rover gave no reading ({}); check its sensor", reply.summary()))
            })?;
        let mut dated = reading.as_object().cloned().unwrap_or_default();
        dated.insert("at_ms".to_owned(), json!(UNIX_EPOCH.elapsed().unwrap_or_default().as_millis()));
        self.estimate.send_modify(|estimate| estimate.reading = Some(dated.into()));
        Ok(reading)
    }

    pub(crate) async fn photo(&self) -> Result<Vec<u8>, Failure> {
        let no_camera = || Failure::not_sent("this rover has no camera; start it with --camera-url");
        self.camera.as_ref().ok_or_else(no_camera)?.photo().await
    }

    /// Sends a move, once.
    async fn start(&self, direction: Direction) -> Result<String, Failure> {
        // Motion is assumed before sending, since this future may be dropped once the request has left.
        self.expect_motion(direction, REQUEST_TIMEOUT + direction.duration());
        let result = self.command(direction, Route::ByName).await;
        let is_unknown = result.as_ref().is_err_and(|failure| failure.delivery == Delivery::Unknown);
        self.estimate.send_modify(|estimate| estimate.has_unanswered_move |= is_unknown);
        let may_be_moving = result.is_ok() || is_unknown;
        self.expect_motion(
            direction,
            if may_be_moving { direction.duration() + MOTOR_LAG } else { Duration::ZERO },
        );
        result
    }

    /// Waits out the move. A rover that no longer answers by then may not have finished it.
    async fn wait_for_move(&self, direction: Direction) -> Result<(), Failure> {
        let (started, total) = (Instant::now(), direction.duration());
        while !self.time_left().is_zero() {
            progress(started.elapsed().as_secs_f64(), (total + MOTOR_LAG).as_secs_f64(), direction.word());
            sleep(self.time_left().min(PROGRESS_INTERVAL)).await;
        }
        self.read("/info").await.map(drop).map_err(|failure| {
            Failure::unknown(format!("the move began, but may have been cut short: {failure}"))
        })
    }

    async fn stop(&self) -> Result<String, Failure> {
        let _under_way = StopUnderWay::new(&self.stops_under_way);
        let body = match self.command(Direction::Stop, Route::LastGood).await {
            Ok(body) => body,
            Err(first) => self
                .command(Direction::Stop, Route::ByName)
                .await
                .map_err(|second| if second.delivery == Delivery::NotSent { first } else { second })?,
        };
        self.expect_motion(Direction::Stop, Duration::ZERO);
        self.estimate.send_modify(|estimate| estimate.has_unanswered_move = false);
        Ok(body)
    }

    async fn command(&self, direction: Direction, route: Route) -> Result<String, Failure> {
        let word = direction.word();
        let reply = self.get(&format!("/motor/{word}"), route).await?;
        if was_executed(direction, &reply) {
            return Ok(reply.text());
        }
        let advice = if reply.is_sensor_reading() {
            STUCK
        } else if has_motors_disabled(&reply) {
            "its firmware was built with the motors disabled; flash one without SAFE_BRINGUP"
        } else {
            "check its firmware, or restart it"
        };
        Err(Failure::refused(format!("the rover did not carry out '{word}' ({}); {advice}", reply.summary())))
    }

    async fn read(&self, path: &str) -> Result<Reply, Failure> {
        let tries = async {
            let _reading = self.reading.lock().await;
            match self.get_between_stops(path).await {
                Ok(reply) if reply.status < 500 => Ok(reply),
                _ => self.get_between_stops(path).await,
            }
        };
        timeout(READ_TIMEOUT, tries).await.unwrap_or_else(|_| {
            Err(Failure::not_sent("the rover is still busy with earlier requests; try again shortly"))
        })
    }

    async fn get_between_stops(&self, path: &str) -> Result<Reply, Failure> {
        let mut stops = self.stops_under_way.subscribe();
        loop {
            _ = stops.wait_for(|&count| count == 0).await;
            tokio::select! {
                biased;
                _ = stops.changed() => {}
                reply = self.get(path, Route::ByName) => return reply,
            }
        }
    }

    /// Makes one request, and updates the estimate from its outcome.
    async fn get(&self, path: &str, route: Route) -> Result<Reply, Failure> {
        let result = self.link.get(path, route, REQUEST_TIMEOUT).await;
        self.estimate.send_modify(|estimate| {
            (estimate.online, estimate.tried) = (Some(result.is_ok()), Some(Instant::now()));
            estimate.heard = result.is_ok().then(SystemTime::now).or(estimate.heard);
            estimate.stuck = match &result {
                Ok(reply) if path != SENSOR => reply.is_sensor_reading(),
                Err(LinkError::HungUp) if path == SENSOR => true,
                _ => estimate.stuck,
            };
        });
        result.map_err(|error| match error {
            LinkError::HungUp if self.estimate.borrow().stuck => {
                Failure::unknown(format!("the rover hung up on {path}; {STUCK}"))
            }
            error => self.link.to_failure("rover", path, &error),
        })
    }

    fn expect_motion(&self, direction: Direction, lasting: Duration) {
        self.estimate.send_modify(|estimate| {
            estimate.direction = direction;
            estimate.moving_until = Instant::now() + lasting;
        });
    }

    fn time_left(&self) -> Duration {
        self.estimate.borrow().moving_until.saturating_duration_since(Instant::now())
    }
}

/// Holds back reads while a stop is being sent.
struct StopUnderWay<'a>(&'a watch::Sender<usize>);

impl<'a> StopUnderWay<'a> {
    fn new(count: &'a watch::Sender<usize>) -> Self {
        count.send_modify(|count| *count += 1);
        Self(count)
    }
}

impl Drop for StopUnderWay<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}

/// Whether the rover carried out a command. Status 200 is not enough: a firmware that is stuck, or has its
/// motors disabled, sends that too.
fn was_executed(direction: Direction, reply: &Reply) -> bool {
    let disabled = direction != Direction::Stop && has_motors_disabled(reply);
    let is_error = reply.json().is_some_and(|json| json.get("error").is_some());
    reply.is_success() && !disabled && !is_error && !reply.is_sensor_reading()
}

fn has_motors_disabled(reply: &Reply) -> bool {
    reply.text().contains("SAFE_BRINGUP")
}

impl Driver for Rover {
    async fn prepare(&self) -> Result<(), Failure> {
        let moving_until = self.estimate.borrow().moving_until;
        if moving_until > Instant::now() {
            sleep_until(moving_until).await;
        }
        // Any ordinary answer shows that the firmware is no longer stuck.
        let is_stuck = || self.estimate.borrow().stuck;
        if is_stuck() {
            _ = self.read("/info").await;
        }
        if is_stuck() { Err(Failure::not_sent(format!("the move was not sent: {STUCK}"))) } else { Ok(()) }
    }

    async fn halt(&self) -> Result<(), Failure> {
        self.stop().await.map(drop)
    }

    async fn rest(&self) -> Result<(), Failure> {
        let is_still = self.time_left().is_zero() && !self.estimate.borrow().has_unanswered_move;
        if is_still { Ok(()) } else { self.halt().await }
    }

    fn inherit(&self) {
        self.expect_motion(Direction::Stop, Direction::Forward.duration());
    }

    async fn watch(self: Arc<Self>, helm: Arc<Helm>) {
        // Ends a move inherited from the previous process. If the stop fails, the rover's own timer ends the
        // move.
        if !self.time_left().is_zero() && helm.is_idle() {
            _ = helm.stop(self.halt()).await;
        }
        // The rover says nothing unasked, so it is asked now and then for as long as anyone wants to know.
        loop {
            self.state_was_read.notified().await;
            let is_due = self.estimate.borrow().tried.is_none_or(|tried| tried.elapsed() >= PROBE_INTERVAL);
            if is_due && self.time_left().is_zero() && helm.is_idle() {
                self.is_online().await;
            }
        }
    }

    async fn stop_now(&self) -> Result<(), Failure> {
        self.halt().await
    }

    fn state(&self) -> Value {
        self.state_was_read.notify_one();
        let moving = !self.time_left().is_zero();
        let estimate = self.estimate.borrow();
        let mut state = json!({
            "online": estimate.online,
            "moving": moving,
            "direction": if moving { estimate.direction } else { Direction::Stop }.word(),
            "stuck": estimate.stuck,
            "reading": estimate.reading,
        });
        if let Some(heard) = estimate.heard.and_then(|heard| heard.duration_since(UNIX_EPOCH).ok()) {
            state["at_ms"] = json!(heard.as_millis());
        }
        if let Some(ground_truth) = &self.ground_truth {
            state["simulator"] = ground_truth();
        }
        state
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_move_counts_only_if_the_motors_were_told() {
        let executed =
            |direction, status, body: &str| was_executed(direction, &Reply { status, body: body.into() });
        let disabled = "<h1>SAFE_BRINGUP: movement disabled</h1>";
        assert!(executed(Direction::Left, 200, "\r\n"));
        assert!(executed(Direction::Left, 200, "<h1>Motor: left</h1>"));
        assert!(executed(Direction::Stop, 200, disabled));
        assert!(!executed(Direction::Left, 200, disabled));
        assert!(!executed(Direction::Left, 404, ""));
        assert!(!executed(Direction::Left, 200, r#"{"error":"Unknown direction: left"}"#));
        assert!(!executed(Direction::Stop, 200, r#"{"temperature": 22.50, "humidity": 41.07}"#));
    }
}
