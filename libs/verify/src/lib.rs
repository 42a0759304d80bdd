//! A conformance run for a driver in any language. It stands in for the supervisor and the proxy, starts the
//! driver anew for each guarantee, and judges by the robot's state.

mod description;
mod lifeline;
mod plan;
mod robot;
mod trials;

use std::time::Duration;

pub use plan::{Call, Plan};
use robot::{Robot, Start};
use tokio::signal::unix::{SignalKind, signal};
pub use trials::Guarantee;
use trials::Trials;

#[derive(Debug, Clone, PartialEq)]
pub enum Verdict {
    /// With the time that was measured, and words that say what took that long.
    Held(Duration, &'static str),
    Broken(String),
    NotTried(String),
}

/// The person who runs the verification.
pub trait Operator {
    /// Whether a real robot may make this motion now.
    fn allows(&mut self, motion: &str) -> impl Future<Output = bool>;

    fn tell(&mut self, guarantee: Guarantee, verdict: Verdict);
}

/// Tries each guarantee that applies. Fails with the reason if the run could not be finished.
pub async fn run(plan: &Plan, operator: &mut impl Operator) -> Result<(), String> {
    let listen = |kind| signal(kind).map_err(|error| error.to_string());
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    let mut hangup = listen(SignalKind::hangup())?;
    let mut trials = Trials::new(plan);
    for guarantee in Guarantee::all_for(plan) {
        let mut robot = Robot::spawn(plan, Start::Clean)?;
        let trial = async {
            robot.connect().await?;
            if !set_up(plan, &mut robot, guarantee, operator).await? {
                return Err("ended, since a motion was not allowed".to_owned());
            }
            Ok(trials.run(guarantee, &mut robot).await)
        };
        let verdict = tokio::select! {
            verdict = trial => verdict,
            _ = interrupt.recv() => Err("interrupted".to_owned()),
            _ = terminate.recv() => Err("interrupted".to_owned()),
            _ = hangup.recv() => Err("interrupted".to_owned()),
        };
        let has_left_it_moving = guarantee.ends_the_process() && !matches!(verdict, Ok(Verdict::Held(..)));
        let is_at_rest = (robot.end().await && !has_left_it_moving) || stop_by_a_new_process(plan).await;
        let doubt =
            (plan.is_real && !is_at_rest).then_some("the robot is not confirmed at rest; check the device");
        match verdict {
            Ok(Verdict::Broken(why)) if guarantee == Guarantee::Acts => {
                let doubt = doubt.map(|doubt| format!("\n{doubt}")).unwrap_or_default();
                return Err(format!("nothing can be tried: {why}{}{doubt}", robot.last_words()));
            }
            Ok(verdict) => operator.tell(guarantee, verdict),
            Err(why) => return Err(doubt.into_iter().fold(why, |why, doubt| format!("{why}\n{doubt}"))),
        }
        doubt.map_or(Ok(()), Err)?;
    }
    Ok(())
}

/// Returns whether the device is then seen at rest.
async fn stop_by_a_new_process(plan: &Plan) -> bool {
    let Ok(mut robot) = Robot::spawn(plan, Start::Unclean) else { return false };
    let stop = async {
        robot.connect().await?;
        if let Some(stop) = &plan.stop {
            let id = robot.send_call(stop).await;
            robot.success(id, plan.rest_timeout).await?;
        }
        robot.until_ready().await
    };
    let is_at_rest = stop.await.is_ok();
    robot.end().await;
    is_at_rest
}

/// Runs the actions that come before the one under test. False if the operator does not allow a motion.
async fn set_up(
    plan: &Plan,
    robot: &mut Robot<'_>,
    guarantee: Guarantee,
    operator: &mut impl Operator,
) -> Result<bool, String> {
    let Some(action) = &plan.action else { return Ok(true) };
    robot.until_ready().await?;
    for call in &plan.preparations {
        if plan.is_real && !operator.allows(&call.to_string()).await {
            return Ok(false);
        }
        let id = robot.send_call(call).await;
        robot.success(id, robot::ACTION_TIMEOUT).await.map_err(|why| format!("{call} {why}"))?;
        robot.until_ready().await?;
    }
    let times = if guarantee.repeats_the_action() { "up to twice" } else { "once" };
    Ok(!plan.is_real || operator.allows(&format!("{action}, {times}, to try \"{}\"", guarantee.name())).await)
}
