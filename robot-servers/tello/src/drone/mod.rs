//! The drone's driver. A motion is sent once, and nothing succeeds unless the state stream shows it.

mod errors;
mod motion;
#[cfg(feature = "camera")]
mod photo;
mod stopping;

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use fleet_kit::{Driver, Failure, Helm, log};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::flight::{Flight, Phase, Reason, Task};
use crate::limits::{Limits, Position};
use crate::link::{Link, LinkError};
use crate::net::{Route, StreamPort};
use crate::protocol::{Command, Query, Reply, SLOWEST_SPEED};
use crate::reckoning::{Reckoning, metres};
use crate::state::State;
use crate::telemetry::Telemetry;

/// How long a call waits for the state stream to show what it needs.
const STATE_TIMEOUT: Duration = Duration::from_millis(1500);
/// The longest that a landing takes, with its retries.
pub(crate) const REST_TIMEOUT: Duration = Duration::from_secs(25);
/// How many times a command that is harmless to repeat is sent.
const TRIES: usize = 4;

pub struct Drone {
    /// Whether the video stream stays on after a photo. A twin would spend most of its time encoding it.
    pub(crate) keeps_video_on: bool,
    link: Link,
    telemetry: Telemetry,
    limits: Limits,
    started: Instant,
    position: Mutex<Position>,
    reckoning: Mutex<Reckoning>,
    /// Locked while a photo is taken.
    #[cfg_attr(not(feature = "camera"), expect(dead_code))]
    video: tokio::sync::Mutex<StreamPort>,
}

impl Drone {
    /// Opens no socket, since another process may turn out to be this drone's driver.
    pub(crate) fn new(route: Route, state: StreamPort, video: StreamPort, limits: Limits) -> Self {
        Self {
            keeps_video_on: true,
            link: Link::new(route),
            telemetry: Telemetry::new(state),
            limits,
            started: Instant::now(),
            position: Mutex::default(),
            reckoning: Mutex::default(),
            video: video.into(),
        }
    }

    /// Takes over another driver's knowledge of the drone. Lengths are in cm.
    pub(crate) fn assume_position(&mut self, at: [f64; 2], max_error: f64, is_flying: bool) {
        (self.position, self.reckoning) = (Position::new(at, max_error).into(), Reckoning::at(at).into());
        if is_flying {
            self.telemetry.note(Flight::note_action);
        }
    }

    /// The latest state, waiting briefly for a drone that is just connecting.
    pub(crate) async fn reading(&self) -> Result<State, Failure> {
        self.telemetry.wait_until(STATE_TIMEOUT, |telemetry| telemetry.state().is_some()).await;
        self.telemetry.state().ok_or_else(|| Failure::not_sent(self.state_summary()))
    }

    pub(crate) fn flight(&self) -> Flight {
        self.telemetry.flight()
    }

    pub(crate) fn is_flying(&self) -> bool {
        self.telemetry.phase() == Phase::Flying
    }

    /// Whether the drone flies, after waiting for an uncertain motor state to resolve. In doubt, it does.
    pub(crate) async fn is_surely_flying(&self) -> bool {
        self.telemetry.wait_until(2 * STATE_TIMEOUT, |telemetry| telemetry.phase() != Phase::Unsure).await;
        !self.telemetry.is_grounded()
    }

    /// Sends a query, and returns the drone's answer verbatim, even `unknown command`.
    pub(crate) async fn ask(&self, query: Query) -> Result<String, Failure> {
        self.reading().await?;
        let mut previous = None;
        for _ in 0..TRIES {
            match self.send_with_retries(Command::Ask(query)).await? {
                // It may be a late answer to another query, so it counts only once it comes twice.
                Reply::Value(value) if !query.has_usual_form(&value) && previous.as_ref() != Some(&value) => {
                    previous = Some(value);
                }
                reply => return Ok(reply.to_string()),
            }
        }
        Err(Failure::refused(format!("the drone's answers to '{}' differ; ask again", Command::Ask(query))))
    }

    /// Sets the speed in cm/s. Succeeds only when the drone reports the new speed back.
    pub(crate) async fn set_speed(&self, speed: i32) -> Result<(), Failure> {
        let command = Command::SetSpeed(speed);
        self.telemetry.note(|flight, _| flight.speed = None);
        let reply = self.send_with_retries(command).await?;
        match (self.learn_speed().await, reply) {
            (Some(reported), _) if reported.round() == f64::from(speed) => Ok(()),
            (_, Reply::Done) => Err(Failure::unknown(format!(
                "the drone said ok to '{command}' but does not report that speed; set it again"
            ))),
            (_, refusal) => Err(self.refusal(command, &refusal)),
        }
    }

    async fn learn_speed(&self) -> Option<f64> {
        let speed = self.ask(Query::Speed).await.ok()?.parse().ok();
        self.telemetry.note(|flight, _| flight.speed = speed);
        speed
    }

    /// The speed in cm/s. While it is unknown, the slowest is assumed, so that timeouts are long enough.
    fn speed(&self) -> f64 {
        self.flight().speed.unwrap_or(SLOWEST_SPEED)
    }

    async fn send(&self, command: Command) -> Result<Reply, LinkError> {
        self.link.exchange(command, command.reply_timeout(self.speed())).await
    }

    /// Sends `command` until it is answered, up to [`TRIES`] times. Only for commands that are harmless to
    /// repeat.
    async fn send_with_retries(&self, command: Command) -> Result<Reply, Failure> {
        let mut reply = self.send(command).await;
        for _ in 1..TRIES {
            if matches!(reply, Err(LinkError::Unanswered)) {
                // An earlier try may have arrived, so a later failure must not be reported as "not sent".
                reply = self.send(command).await.map_err(|_| LinkError::Unanswered);
            }
        }
        reply.map_err(|error| self.link_failure(command, error))
    }

    async fn supervise(&self, helm: &Helm) {
        loop {
            if self.flight().age(Instant::now()).is_none() {
                self.telemetry.note(Flight::expire_inherited);
            }
            match self.flight().next_task(Instant::now(), self.link.silence(), &self.limits) {
                // Without the state port, another program is probably driving this drone.
                Task::Hello if self.telemetry.receive_error().is_some() => {}
                Task::Hello if helm.is_idle() || !self.is_flying() => _ = self.send(Command::Hello).await,
                Task::Land(reason) if helm.is_idle() || reason == Reason::LowBattery => {
                    log(format_args!("landing: {}", reason.description()));
                    self.telemetry.note(|flight, _| _ = flight.landed_because.get_or_insert(reason));
                    match helm.stop(self.land()).await {
                        Ok(()) => log("landed"),
                        Err(failure) => log(failure),
                    }
                }
                Task::Nothing | Task::Hello | Task::Land(_) => {}
            }
            self.telemetry.next().await;
        }
    }
}

impl Driver for Drone {
    async fn prepare(&self) -> Result<(), Failure> {
        self.reading().await?;
        if self.flight().speed.is_none() {
            self.learn_speed().await;
        }
        self.link.until_idle().await.map_err(|_| errors::busy())?;
        match self.flight().reason_to_land(Instant::now(), &self.limits) {
            Some(reason) => Err(Failure::not_sent(format!(
                "the drone must land, as {}; call tello_get_status when it is down",
                reason.description()
            ))),
            None => Ok(()),
        }
    }

    async fn halt(&self) -> Result<(), Failure> {
        self.hover().await
    }

    async fn rest(&self) -> Result<(), Failure> {
        // A process that has only just started cannot yet know whether the drone is aloft.
        let time_left = STATE_TIMEOUT.saturating_sub(self.started.elapsed());
        self.telemetry.wait_until(time_left, |telemetry| telemetry.state().is_some()).await;
        if !self.flight().is_our_flight()
            && matches!(self.telemetry.phase(), Phase::Grounded | Phase::Offline)
        {
            return Ok(());
        }
        log("landing: shutting down");
        self.land().await
    }

    fn inherit(&self) {
        self.telemetry.note(Flight::inherit);
    }

    async fn stop_now(&self) -> Result<(), Failure> {
        self.stop_and_land().await
    }

    fn state(&self) -> Value {
        let Some(state) = self.telemetry.state() else { return json!({"online": false}) };
        let (flight, position, is_flying) = (self.flight(), self.position(), self.is_flying());
        let standard = fleet_kit::State {
            online: Some(true),
            moving: Some(flight.is_moving(Instant::now())),
            battery: state.battery.try_into().ok(),
            pose: (!flight.has_unknown_origin)
                .then(|| self.reckoning().pose(&state, is_flying, Instant::now())),
            at_ms: None,
        };
        standard.read_at(SystemTime::now() - flight.age(Instant::now()).unwrap_or_default()).with(json!({
            "is_flying": is_flying,
            "position_uncertainty_m": metres(position.max_error()),
            "height_cm": state.height_cm,
            "temperature_c": state.temperature_c,
            "yaw": state.yaw,
            "speed_cm_s": flight.speed,
            "flight_time_s": state.motor_seconds,
            "landed_because": flight.landed_because.map(Reason::description),
        }))
    }

    async fn watch(self: Arc<Self>, helm: Arc<Helm>) {
        self.link.bind_fixed_port();
        tokio::join!(biased; self.telemetry.receive(self.link.address().ip()), self.supervise(&helm));
    }
}
