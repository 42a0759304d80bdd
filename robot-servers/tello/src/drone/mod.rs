//! The drone's driver. A motion is sent once, and nothing succeeds unless the state stream shows it.

mod motion;
#[cfg(feature = "camera")]
mod photo;
mod stopping;
mod words;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use fleet_kit::{Driver, Failure, Helm, log};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::flight::{Duty, Flight, Phase, Reason};
use crate::limits::{Limits, Position};
use crate::link::{Link, LinkError};
use crate::net::{Inlet, Route};
use crate::protocol::{Command, Query, Reply, SLOWEST_SPEED};
use crate::state::State;
use crate::telemetry::Telemetry;

/// How long a call waits for the state stream to show what it needs.
const STATE_WAIT: Duration = Duration::from_millis(1500);
/// How often a command that is harmless to repeat is sent.
const TRIES: usize = 4;

pub struct Drone {
    link: Link,
    telemetry: Telemetry,
    limits: Limits,
    started: Instant,
    position: Mutex<Position>,
    /// Locked while a photo is taken.
    #[cfg_attr(not(feature = "camera"), expect(dead_code))]
    video: tokio::sync::Mutex<Inlet>,
}

impl Drone {
    /// Opens nothing, since another process may turn out to be this drone's driver.
    pub(crate) fn new(route: Route, state: Inlet, video: Inlet, limits: Limits) -> Self {
        Self {
            link: Link::new(route),
            telemetry: Telemetry::new(state),
            limits,
            started: Instant::now(),
            position: Mutex::default(),
            video: video.into(),
        }
    }

    /// The latest state, waiting briefly for a drone that is just connecting.
    pub(crate) async fn reading(&self) -> Result<State, Failure> {
        self.telemetry.shows(STATE_WAIT, |telemetry| telemetry.state().is_some()).await;
        self.telemetry.state().ok_or_else(|| Failure::not_sent(self.situation()))
    }

    pub(crate) fn flight(&self) -> Flight {
        self.telemetry.flight()
    }

    pub(crate) fn is_flying(&self) -> bool {
        self.telemetry.phase() == Phase::Flying
    }

    /// Waits out the moments in which the motors are neither seen to run nor seen to be off.
    pub(crate) async fn is_surely_flying(&self) -> bool {
        self.telemetry.shows(2 * STATE_WAIT, |telemetry| telemetry.phase() != Phase::Unsure).await;
        !self.telemetry.is_grounded()
    }

    /// The drone's answer as it gave it, even `unknown command`.
    pub(crate) async fn ask(&self, query: Query) -> Result<String, Failure> {
        self.reading().await?;
        Ok(self.insist(Command::Ask(query)).await?.to_string())
    }

    /// Succeeds only when the drone reports the new speed back.
    pub(crate) async fn set_speed(&self, speed: i32) -> Result<(), Failure> {
        let command = Command::SetSpeed(speed);
        self.telemetry.note(|flight, _| flight.speed = None);
        let reply = self.insist(command).await?;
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

    /// In cm/s. While it is unknown, deadlines allow for the slowest.
    fn speed(&self) -> f64 {
        self.flight().speed.unwrap_or(SLOWEST_SPEED)
    }

    async fn send(&self, command: Command) -> Result<Reply, LinkError> {
        self.link.exchange(command, command.patience(self.speed())).await
    }

    /// Only for commands that are harmless to repeat.
    async fn insist(&self, command: Command) -> Result<Reply, Failure> {
        let mut reply = self.send(command).await;
        for _ in 1..TRIES {
            if matches!(reply, Err(LinkError::Unanswered)) {
                // An earlier try may have been heard, so a later one cannot make it "not sent".
                reply = self.send(command).await.map_err(|_| LinkError::Unanswered);
            }
        }
        reply.map_err(|error| self.explain(command, error))
    }

    async fn look_after(&self, helm: &Helm) {
        loop {
            if self.flight().age(Instant::now()).is_none() {
                self.telemetry.note(Flight::lapse);
            }
            match self.flight().duty(Instant::now(), self.link.silence(), &self.limits) {
                // Without the state port, another program is probably driving this drone.
                Duty::Hello if self.telemetry.obstacle().is_some() => {}
                Duty::Hello if helm.is_idle() || !self.is_flying() => _ = self.send(Command::Hello).await,
                Duty::Land(reason) if helm.is_idle() || reason == Reason::LowBattery => {
                    log(format_args!("landing: {}", reason.words()));
                    self.telemetry.note(|flight, _| _ = flight.landed_because.get_or_insert(reason));
                    match helm.stop(self.land()).await {
                        Ok(()) => log("landed"),
                        Err(failure) => log(failure),
                    }
                }
                Duty::Nothing | Duty::Hello | Duty::Land(_) => {}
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
        self.link.until_clear().await.map_err(|_| words::busy())?;
        match self.flight().reason_to_land(Instant::now(), &self.limits) {
            Some(reason) => Err(Failure::not_sent(format!(
                "the drone must land, as {}; call tello_get_status when it is down",
                reason.words()
            ))),
            None => Ok(()),
        }
    }

    async fn halt(&self) -> Result<(), Failure> {
        self.hover().await
    }

    async fn rest(&self) -> Result<(), Failure> {
        // A process that has only just started cannot yet know whether the drone is aloft.
        let patience = STATE_WAIT.saturating_sub(self.started.elapsed());
        self.telemetry.shows(patience, |telemetry| telemetry.state().is_some()).await;
        if !self.flight().is_ours() && matches!(self.telemetry.phase(), Phase::Grounded | Phase::Offline) {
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
        let flight = self.flight();
        json!({
            "online": true,
            "is_flying": self.is_flying(),
            "battery": state.battery,
            "height_cm": state.height_cm,
            "temperature_c": state.temperature_c,
            "yaw": state.yaw,
            "flight_time_s": state.motor_seconds,
            "landed_because": flight.landed_because.map(Reason::words),
        })
    }

    async fn watch(self: Arc<Self>, helm: Arc<Helm>) {
        self.link.claim_usual_port();
        tokio::join!(biased; self.telemetry.receive(self.link.address().ip()), self.look_after(&helm));
    }
}
