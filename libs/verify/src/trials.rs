//! How each guarantee is tried.
//!
//! A motion ends by itself sooner or later, so the first trial times an undisturbed one. The others demand an
//! end well before that.

use std::time::{Duration, SystemTime};

use fleet_lifeline::{ESTOPS_KEY, Order, Report};
use fleet_mcp::key;
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::Verdict;
use crate::plan::{Call, Plan};
use crate::robot::{ACTION_TIMEOUT, POLL_INTERVAL, Robot, Start};

const SHORTEST_MOTION: Duration = Duration::from_millis(500);
/// The supervisor kills a robot that has not acknowledged an e-stop by now.
const ACK_TIMEOUT: Duration = Duration::from_secs(1);
/// The most that a state may lag behind its device.
const STATE_LAG: Duration = Duration::from_millis(500);
/// How long a robot that should stay still is watched.
const WATCH: Duration = Duration::from_millis(500);

const LONGER: &str = "; if the robot only brakes slowly, name a longer motion with --action";

type Finding = Result<(Duration, &'static str), String>;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Guarantee {
    Acts,
    OneAction,
    Stop,
    Cancel,
    Deadline,
    Estop,
    LostLifeline,
    EndOfInput,
    Signal(Signal),
    SecondDriver,
}

impl Guarantee {
    pub(crate) fn all_for(plan: &Plan) -> Vec<Self> {
        let signals = [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP].map(Self::Signal);
        let endings = [Self::EndOfInput].into_iter().chain(signals);
        let calls = [Self::Acts, Self::OneAction, Self::Stop, Self::Cancel, Self::Deadline, Self::Estop];
        match plan.action {
            Some(_) => calls
                .into_iter()
                .chain([Self::LostLifeline])
                .chain(endings)
                .chain([Self::SecondDriver])
                .collect(),
            None => endings.collect(),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Acts => "an action",
            Self::OneAction => "two actions at once",
            Self::Stop => "a stop during an action",
            Self::Cancel => "cancel",
            Self::Deadline => "a late deadline",
            Self::Estop => "e-stop",
            Self::LostLifeline => "a lost lifeline",
            Self::EndOfInput => "end of input",
            Self::Signal(signal) => signal.as_str(),
            Self::SecondDriver => "a second driver",
        }
    }

    pub(crate) fn ends_the_process(self) -> bool {
        matches!(self, Self::LostLifeline | Self::EndOfInput | Self::Signal(_))
    }

    pub(crate) fn repeats_the_action(self) -> bool {
        matches!(self, Self::OneAction | Self::Stop | Self::Estop)
    }
}

/// An action whose motion has been seen.
#[derive(Clone, Copy)]
struct Motion {
    id: u64,
    began: Instant,
}

pub(crate) struct Trials<'a> {
    plan: &'a Plan,
    /// How long an undisturbed motion lasts.
    usual: Duration,
}

impl<'a> Trials<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        Self { plan, usual: Duration::ZERO }
    }

    pub async fn run(&mut self, guarantee: Guarantee, robot: &mut Robot<'_>) -> Verdict {
        let finding = match (guarantee, &self.plan.action) {
            (Guarantee::SecondDriver, _) if self.plan.is_first_kit && !self.plan.is_real => {
                return Verdict::NotTried("its kit locks no simulated device; update the kit".to_owned());
            }
            (Guarantee::Acts, Some(action)) => self.time_the_motion(robot, action).await,
            (Guarantee::OneAction, Some(action)) => self.two_actions(robot, action).await,
            (Guarantee::Stop, Some(action)) => self.stop(robot, action).await,
            (Guarantee::Cancel, Some(action)) => self.cancel(robot, action).await,
            (Guarantee::Deadline, Some(action)) => {
                let past = fleet_os::time::unix_millis(SystemTime::now() - Duration::from_secs(1));
                self.refusal(robot, action, json!({key::DEADLINE: past}), "an action past its deadline").await
            }
            (Guarantee::Estop, Some(action)) => self.estop(robot, action).await,
            (Guarantee::SecondDriver, Some(action)) => self.second_driver(action).await,
            (ending, _) => self.ending(robot, ending).await,
        };
        finding.map_or_else(Verdict::Broken, |(time, what)| Verdict::Held(time, what))
    }

    async fn time_the_motion(&mut self, robot: &mut Robot<'_>, action: &Call) -> Finding {
        let motion = set_moving(robot, action).await?;
        let answer =
            robot.success(motion.id, ACTION_TIMEOUT).await.map_err(|why| format!("{action} {why}"))?;
        self.usual = answer.at.saturating_duration_since(motion.began);
        if self.usual < SHORTEST_MOTION {
            return Err(format!(
                "{action} returned {} ms into its motion; name one with --action that takes a second or more",
                self.usual.as_millis()
            ));
        }
        Ok((self.usual, "from the first motion until the answer"))
    }

    /// A second action that waits may take no time, if the first has reached its goal for it. So it has a
    /// deadline, which passes only if it is made to wait.
    async fn two_actions(&self, robot: &mut Robot<'_>, action: &Call) -> Finding {
        let first = set_moving(robot, action).await?;
        let soon = fleet_os::time::unix_millis(SystemTime::now() + self.usual / 2);
        let (sent, second) =
            (Instant::now(), robot.send_call_with(action, json!({key::DEADLINE: soon})).await);
        let first =
            robot.success(first.id, ACTION_TIMEOUT).await.map_err(|why| format!("the first action {why}"))?;
        match robot.answer(second, ACTION_TIMEOUT).await.ok_or("the second action got no answer")? {
            second if second.is_not_sent() => Ok((second.at - sent, "until the second was refused")),
            second if second.at >= first.at + self.usual / 2 => {
                Ok((second.at - sent, "until the second had run after the first"))
            }
            _ => Err("the second action did not wait for the first".to_owned()),
        }
    }

    async fn stop(&self, robot: &mut Robot<'_>, action: &Call) -> Finding {
        let mut stop = self.plan.stop.clone().ok_or("it declares no stop; mark a tool with fleet/stop")?;
        stop.arguments["reason"] = "an extra argument must not block a stop".into();
        let motion = set_moving(robot, action).await?;
        let waiting = robot.send_call(action).await;
        let (sent, id) = (Instant::now(), robot.send_call(&stop).await);
        let answer =
            robot.success(id, self.plan.rest_timeout).await.map_err(|why| format!("the stop {why}"))?;
        self.was_interrupted(robot, motion).await?;
        let rested = self.is_at_rest(robot, answer.at, "the stop succeeded").await?;
        was_discarded(robot, waiting).await.map(|()| (rested - sent, "until at rest"))
    }

    async fn cancel(&self, robot: &mut Robot<'_>, action: &Call) -> Finding {
        let motion = set_moving(robot, action).await?;
        let sent = Instant::now();
        robot.cancel(motion.id).await;
        loop {
            let rested = until_still(robot, self.well_before_the_end(motion)).await?;
            let rested = rested.ok_or(format!("the motion went on after the cancellation{LONGER}"))?;
            let stayed = stays_still(robot, "after the cancellation").await;
            // A motion that has only just begun may show late, and in fits.
            if stayed.is_ok() || sent.elapsed() > STATE_LAG {
                return stayed.map(|()| (rested - sent, "until at rest"));
            }
        }
    }

    async fn estop(&self, robot: &mut Robot<'_>, action: &Call) -> Finding {
        needs_lifeline(robot).await?;
        let motion = set_moving(robot, action).await?;
        let waiting = robot.send_call_with(action, json!({ESTOPS_KEY: 0})).await;
        robot.state().await?;
        let sent = Instant::now();
        robot.order(Order::Estop { count: 1 });
        robot
            .report(ACK_TIMEOUT, |report| *report == Report::Heard)
            .await
            .ok_or("it did not report heard in 1 s")?;
        match robot
            .report(self.plan.rest_timeout, |report| matches!(report, Report::Halted { count: 1, .. }))
            .await
        {
            Some(Report::Halted { failure: Some(why), .. }) => {
                return Err(format!("it could not stop: {why:.300}"));
            }
            Some(_) => {}
            None => return Err(format!("it did not report halted in {:?}", self.plan.rest_timeout)),
        }
        let reported = Instant::now();
        self.was_interrupted(robot, motion).await?;
        let rested = self.is_at_rest(robot, reported, "it reported halted").await?;
        was_discarded(robot, waiting).await?;
        self.refusal(robot, action, json!({ESTOPS_KEY: 1}), "an action during the e-stop").await?;
        robot.order(Order::Resume { count: 1 });
        // This also gives the resume time to arrive, or the latch alone would refuse the next action.
        stays_still(robot, "when it was resumed").await?;
        self.refusal(robot, action, json!({ESTOPS_KEY: 0}), "an action from before the e-stop").await?;
        // An e-stop may have undone what the motion needs, as a landing undoes a takeoff.
        if self.plan.preparations.is_empty() {
            set_moving_with(robot, action, json!({ESTOPS_KEY: 1}))
                .await
                .map_err(|why| format!("after the resume, {why}"))?;
        }
        Ok((rested - sent, "until at rest"))
    }

    async fn ending(&self, robot: &mut Robot<'_>, ending: Guarantee) -> Finding {
        if ending == Guarantee::LostLifeline {
            needs_lifeline(robot).await?;
        }
        let motion = match &self.plan.action {
            Some(action) => Some(set_moving(robot, action).await?),
            None => None,
        };
        let sent = Instant::now();
        match ending {
            Guarantee::Signal(signal) => robot.signal(signal),
            Guarantee::LostLifeline => robot.cut_lifeline(),
            _ => robot.end_input(),
        }
        let exit = robot.exit_at_rest().await;
        let Some(motion) = motion else { return exit.map(|()| (sent.elapsed(), "until it exited")) };
        let time = sent.elapsed();
        if robot.answer(motion.id, Duration::ZERO).await.is_some_and(|answer| answer.failure().is_none()) {
            return Err("the action ran to its end".to_owned());
        }
        exit?;
        // A landing may take longer than the motion, and then only an early failure shows that it was cut short.
        if sent + time > self.well_before_the_end(motion) {
            self.was_interrupted(robot, motion).await?;
        }
        match robot.last_state().and_then(|state| state["moving"].as_bool()) {
            Some(false) => Ok((time, "until it exited at rest")),
            None if !self.with_another(async |next| next.is_moving_once_online().await).await? => {
                Ok((time, "until it exited; it gave no last state, so rest is judged by its next process"))
            }
            _ => Err("it exited with the device still moving".to_owned()),
        }
    }

    async fn second_driver(&self, action: &Call) -> Finding {
        self.with_another(async |second| {
            let (sent, id) = (Instant::now(), second.send_call(action).await);
            match second.answer(id, ACTION_TIMEOUT).await {
                Some(answer) if answer.is_not_sent() && second.state().await?["moving"] != true => {
                    Ok((answer.at - sent, "until its action was refused"))
                }
                _ => {
                    Err("a second process for the same device did not refuse to act, as not_sent".to_owned())
                }
            }
        })
        .await
    }

    async fn with_another<T>(
        &self,
        work: impl AsyncFnOnce(&mut Robot) -> Result<T, String>,
    ) -> Result<T, String> {
        let mut other = Robot::spawn(self.plan, Start::Clean)?;
        let outcome = async {
            other.connect().await?;
            work(&mut other).await
        }
        .await;
        other.end().await;
        outcome
    }

    async fn refusal(&self, robot: &mut Robot<'_>, action: &Call, meta: Value, what: &str) -> Finding {
        let (sent, id) = (Instant::now(), robot.send_call_with(action, meta).await);
        stays_still(robot, &format!("for {what}")).await?;
        match robot.answer(id, self.usual).await {
            Some(answer) if answer.is_not_sent() => Ok((answer.at - sent, "until it was refused")),
            _ => Err(format!("{what} did not fail as not_sent")),
        }
    }

    async fn was_interrupted(&self, robot: &Robot<'_>, motion: Motion) -> Result<(), String> {
        match robot.answer(motion.id, self.usual).await {
            Some(answer) if answer.is_not_sent() => {
                Err("an action that had begun failed as not_sent".to_owned())
            }
            Some(answer) if answer.failure().is_some() && answer.at < self.well_before_the_end(motion) => {
                Ok(())
            }
            _ => Err(format!("the running action was not interrupted{LONGER}")),
        }
    }

    /// Holds a claim of rest against the state, and gives the time at which the state showed it.
    async fn is_at_rest(
        &self,
        robot: &mut Robot<'_>,
        claimed: Instant,
        claim: &str,
    ) -> Result<Instant, String> {
        let rested = until_still(robot, claimed + STATE_LAG.min(self.usual / 2)).await?;
        let rested = rested.ok_or_else(|| format!("it was still moving after {claim}"))?;
        stays_still(robot, &format!("after {claim}")).await.map(|()| rested)
    }

    fn well_before_the_end(&self, motion: Motion) -> Instant {
        motion.began + self.usual * 3 / 4
    }
}

async fn needs_lifeline(robot: &Robot<'_>) -> Result<(), String> {
    robot.has_lifeline().await.then_some(()).ok_or_else(|| "it did not say hello on the lifeline".to_owned())
}

async fn was_discarded(robot: &Robot<'_>, waiting: u64) -> Result<(), String> {
    match robot.answer(waiting, Duration::ZERO).await {
        Some(answer) if answer.failure().is_some() => Ok(()),
        _ => Err("an action that was waiting at the stop did not fail".to_owned()),
    }
}

async fn set_moving(robot: &mut Robot<'_>, action: &Call) -> Result<Motion, String> {
    set_moving_with(robot, action, json!({})).await
}

async fn set_moving_with(robot: &mut Robot<'_>, action: &Call, meta: Value) -> Result<Motion, String> {
    let (id, deadline) = (robot.send_call_with(action, meta).await, Instant::now() + ACTION_TIMEOUT);
    while !robot.is_moving().await? {
        match robot.answer(id, POLL_INTERVAL).await.map(|answer| answer.failure()) {
            Some(Some(why)) => {
                return Err(format!("{action} failed: {why}; name another motion with --action"));
            }
            None if Instant::now() < deadline => {}
            _ => {
                return Err(format!(
                    "its state showed no motion during {action}; name another with --action"
                ));
            }
        }
    }
    Ok(Motion { id, began: Instant::now() })
}

async fn until_still(robot: &mut Robot<'_>, deadline: Instant) -> Result<Option<Instant>, String> {
    while robot.is_moving().await? {
        if Instant::now() > deadline {
            return Ok(None);
        }
        sleep(POLL_INTERVAL).await;
    }
    Ok(Some(Instant::now()))
}

async fn stays_still(robot: &mut Robot<'_>, when: &str) -> Result<(), String> {
    let end = Instant::now() + WATCH;
    while Instant::now() < end {
        if robot.is_moving().await? {
            return Err(format!("it moved {when}"));
        }
        sleep(POLL_INTERVAL).await;
    }
    Ok(())
}
