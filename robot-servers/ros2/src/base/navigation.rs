//! A Nav2 goal: sent once on a connection of its own, and watched until the base has arrived.

use std::time::Duration;

use fleet_kit::{Driver, Failure, progress};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::Base;
use crate::geometry::Pose;
use crate::limits::Fence;
use crate::messages::{CANCELLED, NAVIGATE_TYPE, SUCCEEDED, header, pose_json};
use crate::socket::{Socket, bridge_error};
use crate::stop_check::OwnGoal;

/// The reference server says nothing of a goal that is rejected, has no server, or has lost its server.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(4);
const CHECK_INTERVAL: Duration = Duration::from_millis(50);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);
/// Three times Nav2's usual tolerance, in metres. A success that ends further from its goal is not believed.
const ARRIVAL_TOLERANCE: f64 = 0.75;
/// How much deeper a base may get on its way out of a forbidden area, in metres.
const FENCE_SLACK: f64 = 0.1;

impl Base {
    /// Without `yaw`, the base ends facing the way from here to there.
    pub(crate) async fn navigate(&self, mut goal: Pose, yaw: Option<f64>) -> Result<(), Failure> {
        let (mut socket, frame) = (self.connect_for_action().await?, self.interface().frame());
        let fence = {
            let readings = self.readings();
            let here = readings.location_in(frame).map(|location| location.pose);
            goal.yaw = yaw.or(here.map(|here| here.bearing_to(goal))).unwrap_or(0.0);
            let checked = self.check_fitness(&readings, Instant::now()).and(Self::check_no_goal(&readings));
            let start = checked.and(self.limits.check_goal(goal)).and_then(|()| self.fenced_pose(&readings));
            start.map_err(Failure::not_sent)?.map(|start| Fence::new(&self.limits, start, FENCE_SLACK))
        };
        let request = json!({
            "op": "send_action_goal", "id": "goal", "action": self.interface().navigate_action(),
            "action_type": NAVIGATE_TYPE, "feedback": true,
            "args": {"pose": {"header": header(Duration::ZERO, frame), "pose": pose_json(goal)}},
        });
        self.duties().note_goal(OwnGoal::Sent(Instant::now()));
        let followed = async {
            socket.send(&request).await?;
            self.follow_goal(&mut socket, fence).await
        };
        let outcome = followed.await;
        if outcome.is_ok() {
            socket.close();
            // The list of goals may trail the result, and would show this goal as someone else's.
            self.link.readings.send_modify(|readings| readings.lists_active_goal = None);
            self.duties().note_goal_ended();
        } else {
            drop(socket);
        }
        match (outcome, self.halt().await) {
            (Ok(()), Ok(())) => self.check_arrival(goal).map_err(Failure::unknown),
            (Ok(()), Err(halt)) => Err(Failure::unknown(format!("Nav2 reports arrival, but {halt}"))),
            (Err(why), Ok(())) => {
                Err(Failure::unknown(format!("{why}. The base is stopped; read where it is")))
            }
            (Err(why), Err(halt)) => Err(Failure::unknown(format!("{why}, and {halt}"))),
        }
    }

    async fn follow_goal(&self, socket: &mut Socket, mut fence: Option<Fence<'_>>) -> Result<(), String> {
        let (began, mut report) = (Instant::now(), ProgressReport::new());
        let mut heard = began;
        loop {
            if let Ok(message) =
                timeout(CHECK_INTERVAL, socket.receive_one_of(&["action_feedback", "action_result"])).await
            {
                let message = message?;
                if message["op"] != "action_feedback" {
                    return self.judge_result(&message);
                }
                self.duties().note_goal(OwnGoal::Accepted);
                heard = Instant::now();
                report.remaining = message["values"]["distance_remaining"].as_f64().unwrap_or(0.0);
            }
            let readings = self.readings();
            if readings.has_active_goal() {
                heard = Instant::now();
                self.duties().note_goal(OwnGoal::Accepted);
            }
            report.tick(self.check_fitness(&readings, Instant::now())?.pose);
            if let (Some(fence), Some(pose)) = (&mut fence, self.fenced_pose(&readings)?) {
                fence.check(pose).map_err(|breach| format!("Nav2's path took the base {breach}"))?;
            }
            if heard.elapsed() > SILENCE_TIMEOUT && heard == began {
                return Err(self.not_taken(&format!("no answer in {} s", SILENCE_TIMEOUT.as_secs())));
            } else if heard.elapsed() > SILENCE_TIMEOUT {
                return Err("Nav2 no longer reports on the goal; it may have restarted".to_owned());
            } else if began.elapsed().as_secs() >= self.limits.navigate_timeout {
                return Err(format!(
                    "the goal took over {} s (--navigate-timeout)",
                    self.limits.navigate_timeout
                ));
            }
        }
    }

    /// Goes by `status`, since servers disagree on what `result` means.
    fn judge_result(&self, message: &Value) -> Result<(), String> {
        let values = &message["values"];
        if let Some(error) = bridge_error(message).or(values.as_str().map(|text| format!("{text:.300}"))) {
            return Err(self.not_taken(&error));
        }
        self.duties().note_goal(OwnGoal::Accepted);
        let code = values["error_code"].as_u64().unwrap_or(0);
        match message["status"].as_u64() {
            Some(SUCCEEDED) if code == 0 => Ok(()),
            Some(CANCELLED) => Err("someone else cancelled the goal".to_owned()),
            _ => Err(format!(
                "Nav2 gave up the goal (error {code}: {:.300}); it may be out of reach",
                values["error_msg"].as_str().filter(|text| !text.is_empty()).unwrap_or("no reason given")
            )),
        }
    }

    fn not_taken(&self, why: &str) -> String {
        format!(
            "{} did not take the goal ({why}). Nav2 may be inactive or not running; else check --navigate-action \
             and --namespace",
            self.interface().navigate_action()
        )
    }

    fn check_arrival(&self, goal: Pose) -> Result<(), String> {
        match self.readings().location_in(self.interface().frame()).map(|it| it.pose.distance_to(goal)) {
            Some(off) if off > ARRIVAL_TOLERANCE => {
                Err(format!("Nav2 reports arrival, but the base is {off:.1} m from the goal; check --frame"))
            }
            _ => Ok(()),
        }
    }
}

/// Reports the metres driven, out of those and what Nav2 says is left.
struct ProgressReport {
    remaining: f64,
    driven: f64,
    last: Option<Pose>,
    reported: Instant,
}

impl ProgressReport {
    fn new() -> Self {
        Self { remaining: 0.0, driven: 0.0, last: None, reported: Instant::now() }
    }

    fn tick(&mut self, pose: Pose) {
        self.driven += self.last.replace(pose).map_or(0.0, |last| last.distance_to(pose));
        if self.reported.elapsed() >= PROGRESS_INTERVAL {
            self.reported = Instant::now();
            progress(
                self.driven,
                self.driven + self.remaining,
                format_args!("{:.1} m to go", self.remaining.abs()),
            );
        }
    }
}
