//! A stop: zero velocity and a cancellation of all goals, both repeated until odometry shows the base still.
//!
//! A stop that could not be confirmed stays owed, and is sent again when the link is back.

use std::time::Duration;

use fleet_kit::{Failure, Helm, log};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::Base;
use crate::messages::Velocity;
use crate::socket::Socket;
use crate::stop_check::{Cancellation, OwnGoal, StopCheck, are_goals_over};

/// How long a stop goes on before it reports that it is not confirmed.
const STOP_TIMEOUT: Duration = Duration::from_secs(8);
/// The same, while there is no connection at all.
const UNREACHABLE_TIMEOUT: Duration = Duration::from_secs(2);
pub const REST_TIMEOUT: Duration = STOP_TIMEOUT.saturating_add(Duration::from_secs(2));
const ZERO_INTERVAL: Duration = Duration::from_millis(50);
const CANCEL_INTERVAL: Duration = Duration::from_millis(100);
/// A cancellation that has no answer by now is sent again, on a new connection.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(1);
/// A list that still has a goal this long into a stop may be that of a Nav2 that has died.
const DOUBT_GOALS_AFTER: Duration = Duration::from_secs(2);
const NEW_LIST_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a goal that was sent, and never seen at Nav2, is looked out for.
const STRAY_GOAL_WATCH: Duration = Duration::from_secs(60);

/// What a stop has to end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// This driver's velocities. Other people's goals are left alone.
    Velocity,
    /// Also every goal, since a bridge cannot cancel just one from another connection.
    Everything,
}

#[derive(Default)]
pub(super) struct Duties {
    /// What this driver, or the one before it, may have set moving since the base was last seen at rest.
    pub motion: Option<Reach>,
    pub goal: OwnGoal,
    /// A stop that has begun and is not confirmed.
    owed: Option<Reach>,
    stray_goal_until: Option<Instant>,
}

impl Base {
    pub(super) fn note_motion(&self, reach: Reach) {
        let mut duties = self.duties();
        duties.motion = duties.motion.max(Some(reach));
    }

    pub(super) fn note_goal(&self, goal: OwnGoal) {
        self.note_motion(Reach::Everything);
        if std::mem::replace(&mut self.duties().goal, goal) == OwnGoal::None {
            self.goal_note.iter().for_each(|note| _ = std::fs::File::create(note));
        }
    }

    /// The goal has reported its end, so only the base's last motion is left to see out.
    pub(super) fn note_goal_ended(&self) {
        let mut duties = self.duties();
        (duties.goal, duties.motion) = (OwnGoal::None, Some(Reach::Velocity));
        self.goal_note.iter().for_each(|note| _ = std::fs::remove_file(note));
    }

    /// After a crash, whatever goal runs is taken for the last driver's.
    pub(super) fn take_over_goal(&self) {
        self.note_goal(OwnGoal::Sent(Instant::now()));
        self.duties().owed = Some(Reach::Everything);
    }

    pub(crate) async fn stop(&self, reach: Reach) -> Result<(), Failure> {
        let reach = {
            let mut duties = self.duties();
            duties.owed = duties.owed.max(duties.motion).max(Some(reach));
            duties.owed.unwrap_or(reach)
        };
        let cancellation = watch::Sender::new(Cancellation::NotSent);
        tokio::select! {
            biased;
            confirmed = self.send_zeros_until_still(reach, &cancellation) => confirmed?,
            never = self.keep_cancelling(&cancellation), if reach == Reach::Everything => match never {},
        }
        let had_goal = {
            let mut duties = self.duties();
            if matches!(duties.goal, OwnGoal::Sent(_)) {
                duties.stray_goal_until = Some(Instant::now() + STRAY_GOAL_WATCH);
            }
            (duties.owed, duties.motion) = (None, None);
            std::mem::take(&mut duties.goal) != OwnGoal::None
        };
        self.goal_note.iter().filter(|_| had_goal).for_each(|note| _ = std::fs::remove_file(note));
        Ok(())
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
            let (is_still, has_goal, is_connected) = {
                let readings = self.readings();
                (check.is_still(&readings, now), readings.has_active_goal, readings.is_connected)
            };
            let may_have_goal = has_goal || refreshed_at.is_some_and(|at| now - at < NEW_LIST_TIMEOUT);
            if is_still
                && (reach == Reach::Velocity
                    || are_goals_over(self.duties().goal, cancellation, may_have_goal, now))
            {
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
            Ok(_) if is_still => "it is still, but a goal is not cancelled and may drive on".to_owned(),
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
        let has_found_goals = answer["values"]["goals_canceling"].get(0).is_some();
        if let (true, goal @ OwnGoal::Sent(_)) = (has_found_goals, &mut self.duties().goal) {
            *goal = OwnGoal::Accepted;
        }
        cancellation.send_replace(if has_found_goals {
            Cancellation::Cancelling
        } else {
            Cancellation::NothingCancelled
        });
        Some(())
    }

    /// No action begins before an earlier stop is confirmed.
    pub(super) async fn pay_owed_stop(&self) -> Result<(), Failure> {
        let Some(reach) = self.duties().owed else { return Ok(()) };
        self.stop(reach)
            .await
            .map_err(|failure| Failure::not_sent(format!("an earlier stop comes first, and {failure}")))
    }

    /// Sends the stops that are owed, and stops a goal that reaches Nav2 after it was given up.
    pub(super) async fn finish_stops(&self, helm: &Helm) {
        if self.goal_note.as_ref().is_some_and(|note| note.exists()) {
            self.take_over_goal();
        }
        let mut readings = self.link.readings.subscribe();
        while readings.changed().await.is_ok() {
            let (is_connected, has_goal) = {
                let readings = self.readings();
                (readings.is_connected, readings.has_active_goal)
            };
            let cause = {
                let mut duties = self.duties();
                let is_stray =
                    has_goal && duties.goal == OwnGoal::None && duties.motion != Some(Reach::Everything);
                match duties.stray_goal_until.take_if(|_| is_stray).filter(|until| Instant::now() < *until) {
                    Some(_) => {
                        (duties.goal, duties.motion) = (OwnGoal::Accepted, Some(Reach::Everything));
                        Some("a goal has begun after it was given up")
                    }
                    None => duties.owed.filter(|_| is_connected && helm.is_idle()).map(|_| "a stop is owed"),
                }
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
