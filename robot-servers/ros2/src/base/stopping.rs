//! A stop: zero velocity and a cancellation of all goals, both repeated until odometry shows the base still.
//!
//! A stop that could not be confirmed stays owed, and is sent again when the link is back.

use std::time::Duration;

use fleet_kit::{Failure, Helm, log};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{Base, Reach};
use crate::messages::Velocity;
use crate::readings::Readings;
use crate::socket::Socket;
use crate::stop_check::{Cancellation, OwnGoal, StopCheck, are_goals_over};

/// How long a stop goes on before it reports that it is not confirmed.
const STOP_TIMEOUT: Duration = Duration::from_secs(8);
/// The same, while there is no connection at all.
const UNREACHABLE_TIMEOUT: Duration = Duration::from_secs(2);
pub const REST_TIMEOUT: Duration =
    STOP_TIMEOUT.saturating_add(LATE_GOAL_WAIT).saturating_add(Duration::from_secs(2));
const ZERO_INTERVAL: Duration = Duration::from_millis(50);
const CANCEL_INTERVAL: Duration = Duration::from_millis(100);
/// A cancellation that has no answer by now is sent again, on a new connection.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(1);
/// A list that still has a goal this long into a stop may be that of a Nav2 that has died.
const DOUBT_GOALS_AFTER: Duration = Duration::from_secs(2);
const NEW_LIST_TIMEOUT: Duration = Duration::from_secs(1);
/// A goal that runs this long into a stop of velocities alone is someone else's, and has taken the base over.
const YIELD_AFTER: Duration = Duration::from_secs(1);
/// How long after a goal was given up an exit still waits for it to reach Nav2.
const LATE_GOAL_WAIT: Duration = Duration::from_secs(4);

impl Base {
    pub(crate) async fn stop(&self, reach: Reach) -> Result<(), Failure> {
        let reach = self.duties().owe(reach);
        let cancellation = watch::Sender::new(Cancellation::NotSent);
        tokio::select! {
            biased;
            confirmed = self.send_zeros_until_still(reach, &cancellation) => confirmed?,
            never = self.keep_cancelling(&cancellation), if reach == Reach::Everything => match never {},
        }
        self.duties().note_stopped();
        Ok(())
    }

    /// A base that this driver has not set moving is left alone, since someone else may be driving it.
    pub(super) async fn stop_own_motion(&self) -> Result<(), Failure> {
        if self.duties().needs_stop() {
            self.stop(Reach::Velocity).await?;
        }
        let given_up = self.duties().awaits_late_goal();
        if let Some(since) = given_up {
            let mut readings = self.link.readings.subscribe();
            _ = timeout_at(since + LATE_GOAL_WAIT, readings.wait_for(Readings::has_active_goal)).await;
            // `finish_stops` may have seen it first.
            if self.has_late_goal() || self.duties().needs_stop() {
                self.stop(Reach::Everything).await?;
            }
        }
        if self.readings().has_active_goal() {
            log(
                "someone else's goal drives the base, and is left alone; only this driver's motion has ended",
            );
        }
        Ok(())
    }

    fn has_late_goal(&self) -> bool {
        let has_goal = self.readings().has_active_goal();
        has_goal && self.duties().adopt_late_goal()
    }

    async fn send_zeros_until_still(
        &self,
        reach: Reach,
        cancellation: &watch::Sender<Cancellation>,
    ) -> Result<(), Failure> {
        let began = Instant::now();
        let (mut check, mut connected_at, mut refreshed_at) = (StopCheck::new(began), began, None);
        loop {
            self.link.send_velocity(Velocity::default());
            let (now, cancellation) = (Instant::now(), *cancellation.borrow());
            let (is_still, listed, is_connected) = {
                let readings = self.readings();
                (check.is_still(&readings, now), readings.lists_active_goal, readings.is_connected)
            };
            let has_goal = listed == Some(true);
            if has_goal && reach == Reach::Everything {
                self.duties().note_goal(OwnGoal::Accepted);
            }
            let listed = listed.or(refreshed_at.filter(|at| now - *at < NEW_LIST_TIMEOUT).map(|_| true));
            let is_over = match reach {
                Reach::Velocity => is_still || (has_goal && now - began > YIELD_AFTER),
                Reach::Everything => {
                    is_still && are_goals_over(self.duties().goal(), cancellation, listed, now)
                }
            };
            if is_over {
                return Ok(());
            }
            if is_still && has_goal && now - began > DOUBT_GOALS_AFTER && refreshed_at.is_none() {
                refreshed_at = Some(now);
                self.link.refresh_goals();
            }
            connected_at = if is_connected { now } else { connected_at };
            if now - began > STOP_TIMEOUT || now - connected_at > UNREACHABLE_TIMEOUT {
                return Err(self.unconfirmed_stop(is_still));
            }
            sleep(ZERO_INTERVAL).await;
        }
    }

    fn unconfirmed_stop(&self, is_still: bool) -> Failure {
        let why = match self.check_odometry(&self.readings(), Instant::now()) {
            Err(why) => why,
            Ok(_) if is_still => "it is still, but Nav2 does not show that its goal has ended, so it may drive on; if Nav2 has died, \
                 start it or this driver again".to_owned(),
            Ok(_) => "it goes on moving; something else may command it, or --twist may be wrong".to_owned(),
        };
        Failure::unknown(format!("the base is not seen to stop: {why}. Check on it; the stop is repeated"))
    }

    async fn keep_cancelling(&self, cancellation: &watch::Sender<Cancellation>) -> std::convert::Infallible {
        let service = format!("{}/_action/cancel_goal", self.interface().navigate_action());
        // With no goal named, it cancels all.
        let request = json!({"op": "call_service", "id": "cancel", "service": service, "type": "action_msgs/srv/CancelGoal", "args": {}});
        loop {
            if let Ok(mut socket) = Socket::connect(&self.link.url).await {
                while self.cancel_goals(&mut socket, &request, cancellation).await.is_some() {
                    sleep(CANCEL_INTERVAL).await;
                }
            }
            sleep(CANCEL_INTERVAL).await;
        }
    }

    /// `None` if the connection is of no more use.
    async fn cancel_goals(
        &self,
        socket: &mut Socket,
        request: &Value,
        cancellation: &watch::Sender<Cancellation>,
    ) -> Option<()> {
        socket.send(request).await.ok()?;
        if *cancellation.borrow() == Cancellation::NotSent {
            cancellation.send_replace(Cancellation::Unanswered(Instant::now()));
        }
        let answer =
            timeout(CANCEL_TIMEOUT, socket.receive_one_of(&["service_response"])).await.ok()?.ok()?;
        let outcome = Cancellation::of_answer(&answer);
        if matches!(outcome, Some(Cancellation::Cancelling | Cancellation::Refused)) {
            self.duties().note_goal(OwnGoal::Accepted);
        }
        outcome.into_iter().for_each(|outcome| _ = cancellation.send_replace(outcome));
        Some(())
    }

    /// No action begins before an earlier stop is confirmed.
    pub(super) async fn pay_owed_stop(&self) -> Result<(), Failure> {
        let Some(reach) = self.duties().owed() else { return Ok(()) };
        self.stop(reach)
            .await
            .map_err(|failure| Failure::not_sent(format!("an earlier stop comes first, and {failure}")))
    }

    /// Sends the stops that are owed, and stops a goal that reaches Nav2 after it was given up.
    pub(super) async fn finish_stops(&self, helm: &Helm) {
        self.note_path.iter().for_each(|path| self.duties().open_note(path.clone()));
        let mut readings = self.link.readings.subscribe();
        while readings.changed().await.is_ok() {
            let can_stop = self.readings().is_connected && helm.is_idle();
            let cause = match self.has_late_goal() {
                true => Some("a goal has begun after it was given up"),
                false => self.duties().owed().filter(|_| can_stop).map(|_| "a stop is owed"),
            };
            if let Some(cause) = cause {
                log(format_args!("stopping: {cause}"));
                match helm.stop(self.stop(Reach::Velocity)).await {
                    Ok(()) => log("stopped"),
                    Err(failure) => log(failure),
                }
            }
        }
    }
}
