//! The drone's driver. A motion is sent once, and a takeoff or landing succeeds only when the state stream
//! shows it.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use fleet_kit::{Driver, Failure, Helm, log};
use tokio::time::{sleep, timeout};

use crate::flight::{Duty, Flight, Phase};
use crate::link::{Link, LinkError};
use crate::protocol::{Command, Query, Reply, SLOWEST_SPEED};
use crate::state::State;
use crate::telemetry::Telemetry;

/// How long a call waits for the state stream to show what it needs.
const STATE_WAIT: Duration = Duration::from_millis(1500);
/// A drone still flying this long after `takeoff` has taken off, even if its `ok` was lost.
const TAKEOFF_TIME: Duration = Duration::from_secs(10);
const HOVER_TRIES: usize = 3;
/// The pause for the state stream to confirm a landing, before `land` is sent again.
const LANDING_CHECK: Duration = Duration::from_millis(400);
/// With one last try, this stays below the 20 s that a supervisor allows by default.
const LANDING_TIME: Duration = Duration::from_secs(15);
/// How long `land` is repeated to a drone that has gone silent in flight.
const BLIND_LANDING_TIME: Duration = Duration::from_secs(6);

pub struct Drone {
    link: Link,
    telemetry: Arc<Telemetry>,
    land_after: Duration,
    /// In cm/s, as the drone reported it before the first action.
    speed: OnceLock<f64>,
}

impl Drone {
    pub(crate) async fn new(
        address: SocketAddr,
        telemetry: Arc<Telemetry>,
        land_after: Duration,
    ) -> io::Result<Self> {
        Ok(Self { link: Link::open(address).await?, telemetry, land_after, speed: OnceLock::new() })
    }

    /// The latest state, waiting briefly for a drone that is just connecting.
    pub(crate) async fn state(&self) -> Result<State, Failure> {
        _ = timeout(STATE_WAIT, self.telemetry.until(|phase| phase != Phase::Offline)).await;
        self.telemetry.state().ok_or_else(|| Failure::not_sent(self.situation()))
    }

    pub(crate) fn is_flying(&self) -> bool {
        self.telemetry.phase() == Phase::Flying
    }

    /// The drone's answer as it gave it, even `unknown command`.
    pub(crate) async fn ask(&self, query: Query) -> Result<String, Failure> {
        self.state().await?;
        Ok(self.send(Command::Ask(query)).await?.to_string())
    }

    pub(crate) async fn take_off(&self) -> Result<(), Failure> {
        if self.is_flying() {
            return Err(Failure::not_sent("the drone is already flying; move it, or call tello_land"));
        }
        let flying = || self.telemetry.until(|phase| phase == Phase::Flying);
        tokio::select! {
            result = self.perform(Command::Takeoff) => result?,
            () = async { sleep(TAKEOFF_TIME).await; flying().await } => self.link.forget_motion().await,
        }
        self.telemetry.note(Flight::note_action);
        timeout(STATE_WAIT, flying()).await.map_err(|_| {
            Failure::unknown(format!("the drone said ok but is not seen to fly; {}", self.situation()))
        })
    }

    pub(crate) async fn fly(&self, motion: Command) -> Result<(), Failure> {
        if !self.is_flying() {
            let seconds = self.land_after.as_secs();
            return Err(Failure::not_sent(format!(
                "the drone is not flying; call tello_takeoff first (it lands after {seconds} s without an action)"
            )));
        }
        self.perform(motion).await
    }

    /// Hovers, then repeats `land` until the state stream shows the drone down.
    pub(crate) async fn land(&self) -> Result<(), Failure> {
        let started = Instant::now();
        self.telemetry.note(Flight::note_landing);
        if self.telemetry.phase() != Phase::Grounded {
            // A drone that cannot hover on request still takes `land` once its move has ended.
            _ = self.halt().await;
        }
        loop {
            let reply = self.send(Command::Land).await;
            if reply == Ok(Reply::Done) {
                self.telemetry.note(Flight::note_landing_acknowledged);
            }
            if timeout(LANDING_CHECK, self.telemetry.until(|phase| phase == Phase::Grounded)).await.is_ok() {
                self.link.forget_motion().await;
                return Ok(());
            }
            let allowed = match self.telemetry.phase() {
                Phase::Offline if self.telemetry.flight().is_ours() => BLIND_LANDING_TIME,
                Phase::Offline => Duration::ZERO,
                Phase::Grounded | Phase::Unsure | Phase::Flying => LANDING_TIME,
            };
            if started.elapsed() >= allowed {
                let answer = reply.map_or("no answer".into(), |reply| format!("last answer: '{reply}'"));
                return Err(Failure::unknown(format!(
                    "the landing is not confirmed ({answer}); {}. A drone that hears nothing for 15 s lands by \
                     itself; keep clear of it",
                    self.situation()
                )));
            }
        }
    }

    async fn perform(&self, motion: Command) -> Result<(), Failure> {
        self.telemetry.note(Flight::note_action);
        let reply = tokio::select! {
            biased;
            reply = self.send(motion) => reply,
            () = self.telemetry.until(|phase| phase == Phase::Offline) => {
                Err(self.explain(motion, LinkError::Unanswered))
            }
        };
        if self.is_flying() {
            self.telemetry.note(Flight::note_action);
        }
        match reply? {
            Reply::Done => Ok(()),
            Reply::ForcedStop => {
                Err(Failure::unknown(format!("'{motion}' was stopped partway; {}", self.situation())))
            }
            refusal => Err(Failure::refused(format!(
                "the drone answered '{motion}' with '{refusal}'; {}. {}",
                self.situation(),
                advice(motion, &refusal)
            ))),
        }
    }

    async fn send(&self, command: Command) -> Result<Reply, Failure> {
        let patience = command.patience(self.speed.get().copied().unwrap_or(SLOWEST_SPEED));
        self.link.exchange(command, patience).await.map_err(|error| self.explain(command, error))
    }

    fn explain(&self, command: Command, error: LinkError) -> Failure {
        match error {
            LinkError::Busy => busy(),
            LinkError::Unreachable(error) => Failure::not_sent(format!(
                "cannot send to the drone at {}: {error}; join its Wi-Fi network",
                self.link.address()
            )),
            LinkError::Unanswered => Failure::unknown(format!(
                "no answer to '{command}', which may have run and was not resent; {}",
                self.situation()
            )),
        }
    }

    /// What is known of the drone, for the end of an error message.
    fn situation(&self) -> String {
        let (address, port) = (self.link.address(), self.telemetry.port());
        match self.telemetry.state() {
            Some(State { height_cm, battery, .. }) if self.is_flying() => {
                format!("it is flying at {height_cm} cm with {battery} % battery")
            }
            Some(State { battery, .. }) => format!("it is not seen to fly, and has {battery} % battery"),
            None if self.telemetry.is_listening() => format!(
                "the drone at {address} sends no state; switch it on, join its Wi-Fi network, and let UDP port \
                 {port} through the firewall"
            ),
            None => format!(
                "cannot listen for the drone's state on UDP port {port}; close the program that uses it, such as \
                 another tello-mcp"
            ),
        }
    }
}

fn busy() -> Failure {
    Failure::not_sent("the drone is busy with an earlier command; try again when that has ended")
}

fn advice(motion: Command, refusal: &Reply) -> &'static str {
    let words = refusal.to_string().to_ascii_lowercase();
    match motion {
        _ if words.contains("imu") => {
            "It has no position fix; give it more light or a patterned floor, or land"
        }
        _ if words.contains("motor stop") => "Its motors are off; check on it before taking off again",
        _ if words.contains("auto land") => "It is landing by itself; let it finish",
        Command::Takeoff => "Check its battery, and that it stands level",
        Command::Flip(_) => "A flip needs more than 50 % battery",
        _ => "Call tello_get_status before trying again",
    }
}

impl Driver for Drone {
    async fn prepare(&self) -> Result<(), Failure> {
        self.state().await?;
        if self.speed.get().is_none() {
            let reported = self.ask(Query::Speed).await.ok().and_then(|speed| speed.parse().ok());
            self.speed.get_or_init(|| reported.unwrap_or(SLOWEST_SPEED));
        }
        self.link.until_clear().await.map_err(|_| busy())?;
        match self.telemetry.flight().reason_to_land(Instant::now(), self.land_after) {
            Some(reason) => {
                Err(Failure::not_sent(format!("the drone must land, as {reason}; then take off again")))
            }
            None => Ok(()),
        }
    }

    async fn halt(&self) -> Result<(), Failure> {
        for _ in 0..HOVER_TRIES {
            match self.send(Command::Hover).await {
                Ok(Reply::Done | Reply::ForcedStop) => return Ok(()),
                Ok(Reply::Unknown(_)) => {
                    return Err(Failure::refused(
                        "a drone with SDK 1.3 cannot end a move early; keep clear of it",
                    ));
                }
                Ok(Reply::Error(_) | Reply::Value(_)) | Err(_) => {}
            }
        }
        Err(Failure::unknown(format!("the drone did not confirm 'stop'; {}", self.situation())))
    }

    async fn rest(&self) -> Result<(), Failure> {
        if !self.telemetry.flight().is_ours() && !self.is_flying() {
            return Ok(());
        }
        log("landing: shutting down");
        self.land().await
    }

    async fn watch(self: Arc<Self>, helm: Arc<Helm>) {
        loop {
            match self.telemetry.flight().duty(Instant::now(), self.link.silence(), self.land_after) {
                // Without the state port, another program is probably driving this drone.
                Duty::Hello if self.telemetry.is_listening() => _ = self.send(Command::Hello).await,
                Duty::Land(reason) if helm.is_idle() => {
                    log(format_args!("landing: {reason}"));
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
