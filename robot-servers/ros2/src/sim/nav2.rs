//! The simulated Nav2. While it has a goal it steers the base, whatever else is sent to it.

use std::time::Duration;

use fleet_kit::log;

use crate::geometry::{Pose, wrap};
use crate::messages::{ABORTED, CANCELLED, CANCELLING, EXECUTING, SUCCEEDED, Velocity};

/// A goal takes this long to be accepted, and cannot be cancelled before that.
const ACCEPT_DELAY: Duration = Duration::from_millis(120);
/// Not a status of ROS's: the goal is on its way.
const PENDING: u64 = 0;
const NEAR: f64 = 0.08;
const KEPT_GOALS: usize = 16;

#[derive(Debug)]
pub struct Goal {
    pub number: u64,
    pub status: u64,
    pub target: Pose,
    /// What is left of its route.
    route: Vec<Pose>,
    sent: Duration,
}

#[derive(Debug, Default)]
pub struct Nav2 {
    pub goals: Vec<Goal>,
    /// How many goals have been sent to it.
    pub received: u64,
    /// Rises with each change of a goal's status.
    pub revision: u64,
}

impl Goal {
    pub fn is_pending(&self) -> bool {
        self.status == PENDING
    }

    pub fn has_ended(&self) -> bool {
        self.status >= SUCCEEDED
    }

    pub fn distance_left(&self, from: Pose) -> f64 {
        let starts = [&from].into_iter().chain(&self.route);
        starts.zip(&self.route).map(|(start, end)| start.distance_to(*end)).sum()
    }

    fn steer(&mut self, pose: Pose, speed: f64) -> Option<Velocity> {
        if self.route.first().is_some_and(|next| pose.distance_to(*next) < NEAR) {
            self.route.remove(0);
        }
        let heading = self.route.first().map_or(self.target.yaw, |next| pose.bearing_to(*next));
        let (error, distance) =
            (wrap(heading - pose.yaw), self.route.first().map_or(0.0, |next| pose.distance_to(*next)));
        let linear = if error.abs() < 0.2 { speed.min(3.0 * distance) } else { 0.0 };
        (distance > 0.0 || error.abs() > 0.03)
            .then_some(Velocity { linear, angular: (4.0 * error).clamp(-3.0 * speed, 3.0 * speed) })
    }
}

impl Nav2 {
    /// Returns the goal's number.
    pub fn receive(&mut self, target: Pose, now: Duration) -> u64 {
        log(format_args!("simulator: goal {:.2} {:.2}", target.x, target.y));
        self.received += 1;
        self.goals.drain(..self.goals.len().saturating_sub(KEPT_GOALS));
        self.goals.push(Goal {
            number: self.received,
            status: PENDING,
            target,
            route: Vec::new(),
            sent: now,
        });
        self.received
    }

    pub fn goal(&self, number: u64) -> Option<&Goal> {
        self.goals.iter().find(|goal| goal.number == number)
    }

    /// Cancels one goal or all, and gives the numbers of those that it could.
    pub fn cancel(&mut self, only: Option<u64>) -> Vec<u64> {
        let running = self
            .goals
            .iter_mut()
            .filter(|goal| goal.status == EXECUTING && only.is_none_or(|it| it == goal.number));
        let cancel = |goal: &mut Goal| {
            log("simulator: goal cancelled");
            goal.status = CANCELLING;
            goal.number
        };
        let cancelled: Vec<_> = running.map(cancel).collect();
        self.revision += cancelled.len() as u64;
        cancelled
    }

    /// The velocity that it commands, if it has a goal. A goal's last command is zero.
    pub fn tick(
        &mut self,
        pose: Pose,
        speed: f64,
        route: impl Fn(Pose) -> Option<Vec<Pose>>,
        now: Duration,
    ) -> Option<Velocity> {
        let is_due = |goal: &Goal| goal.is_pending() && now - goal.sent >= ACCEPT_DELAY;
        let (newest, mut command) =
            (self.goals.iter().filter(|goal| is_due(goal)).map(|goal| goal.number).max(), None);
        for goal in self.goals.iter_mut().filter(|goal| !goal.has_ended()) {
            let status = match goal.status {
                CANCELLING => CANCELLED,
                _ if newest.is_some_and(|newest| goal.number < newest) => ABORTED,
                PENDING if !is_due(goal) => continue,
                PENDING => {
                    goal.route = route(goal.target).unwrap_or_default();
                    if goal.route.is_empty() { ABORTED } else { EXECUTING }
                }
                _ => match goal.steer(pose, speed) {
                    Some(velocity) => {
                        command = Some(velocity);
                        continue;
                    }
                    None => SUCCEEDED,
                },
            };
            (goal.status, self.revision, command) =
                (status, self.revision + 1, command.or(Some(Velocity::default())));
        }
        command
    }
}
