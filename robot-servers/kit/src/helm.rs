//! Who may move the robot: one action at a time, and a stop before any of them.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::threads::locked;
use crate::{Driver, Failure, log};

/// How long an action waits for the running one. Raising it lets a robot act on an older decision.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(3);

tokio::task_local! {
    /// Cancelled by the stop that overtakes the running action.
    static OVERTAKEN: CancellationToken;
}

/// Whether a stop has overtaken the running action. An action ends at its next `await` anyway, so this is for
/// one that makes several blocking calls in a row.
pub fn is_cancelled() -> bool {
    OVERTAKEN.try_with(CancellationToken::is_cancelled).unwrap_or(false)
}

#[derive(Default)]
pub struct Helm {
    exclusive: tokio::sync::Mutex<()>,
    /// Shared by the actions that arrived since the last stop, and cancelled by the next.
    next_stop: Mutex<CancellationToken>,
    /// Shared by the ordinary stops that are running or waiting, and cancelled when an e-stop or the shutdown
    /// takes over.
    next_preemption: Mutex<CancellationToken>,
    /// Each ordinary stop that is running or waiting holds a reference.
    open_stops: Arc<()>,
    closed: CancellationToken,
    activity: Mutex<Activity>,
}

/// What kind of stop has the helm.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Activity {
    #[default]
    NoStop,
    Stopping,
    /// For an e-stop or the shutdown.
    Resting,
}

struct ActivityGuard<'a>(&'a Helm);

impl Drop for ActivityGuard<'_> {
    fn drop(&mut self) {
        *locked(&self.0.activity) = Activity::NoStop;
    }
}

impl Helm {
    /// Whether no action or stop is running.
    pub fn is_idle(&self) -> bool {
        self.exclusive.try_lock().is_ok()
    }

    /// Abandons the running action and all waiting ones, then runs `stop` to its end, unless an e-stop or
    /// the shutdown takes over.
    pub async fn stop<T>(&self, stop: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        self.abandon_actions();
        let (preempted, _open) = (locked(&self.next_preemption).clone(), Arc::clone(&self.open_stops));
        let queued_stop = async {
            let _guard = self.exclusive.lock().await;
            let _activity = self.begin(Activity::Stopping);
            stop.await
        };
        let taken_over =
            || Err(Failure::unknown("an e-stop or a shutdown took over, and brings the robot to rest"));
        preempted.run_until_cancelled(queued_stop).await.unwrap_or_else(taken_over)
    }

    /// Runs `rest` for an e-stop or the shutdown, abandoning every action and every ordinary stop.
    pub(crate) async fn preempt<T>(&self, rest: impl Future<Output = T>) -> T {
        self.abandon_actions();
        std::mem::take(&mut *locked(&self.next_preemption)).cancel();
        let _guard = self.exclusive.lock().await;
        let _activity = self.begin(Activity::Resting);
        rest.await
    }

    pub(crate) fn has_open_stop(&self) -> bool {
        Arc::strong_count(&self.open_stops) > 1
    }

    fn begin(&self, activity: Activity) -> ActivityGuard<'_> {
        *locked(&self.activity) = activity;
        ActivityGuard(self)
    }

    pub(crate) fn activity(&self) -> Activity {
        *locked(&self.activity)
    }

    pub(crate) fn abandon_actions(&self) {
        std::mem::take(&mut *locked(&self.next_stop)).cancel();
    }

    pub(crate) fn next_stop(&self) -> CancellationToken {
        locked(&self.next_stop).clone()
    }

    /// Runs `action` once no other is running, unless it is cancelled or overtaken by then, or `admit`
    /// refuses it.
    pub(crate) async fn act<T>(
        &self,
        driver: &impl Driver,
        action: impl Future<Output = Result<T, Failure>>,
        cancelled: &CancellationToken,
        admit: impl Fn() -> Result<(), Failure>,
    ) -> Result<T, Failure> {
        self.act_unless(self.next_stop(), driver, action, cancelled, admit).await
    }

    /// Like [`Helm::act`], for an action that arrived when `overtaken` was the [`Helm::next_stop`].
    pub(crate) async fn act_unless<T>(
        &self,
        overtaken: CancellationToken,
        driver: &impl Driver,
        action: impl Future<Output = Result<T, Failure>>,
        cancelled: &CancellationToken,
        admit: impl Fn() -> Result<(), Failure>,
    ) -> Result<T, Failure> {
        let acquire = async {
            admit()?;
            let guard = timeout(QUEUE_TIMEOUT, self.exclusive.lock()).await.map_err(|_| {
                Failure::not_sent("the robot is busy with another action; try again when that has ended")
            })?;
            driver.prepare().await?;
            admit().map(|()| guard)
        };
        let _guard = tokio::select! {
            biased;
            () = self.closed() => return Err(Failure::not_sent("the robot is shutting down; nothing was sent")),
            () = overtaken.cancelled() => return Err(Failure::not_sent("a stop came first; nothing was sent")),
            () = cancelled.cancelled() => return Err(Failure::not_sent("cancelled; nothing was sent")),
            guard = acquire => guard?,
        };

        let run_or_halt = async {
            let action = OVERTAKEN.scope(overtaken.clone(), action);
            if let Some(outcome) = cancelled.run_until_cancelled(action).await {
                return outcome;
            }
            if let Err(failure) = driver.halt().await {
                log(format_args!("could not halt a cancelled action: {failure}"));
            }
            Err(Failure::unknown("cancelled while running; check the robot's state before going on"))
        };
        let outcome = tokio::select! {
            biased;
            () = overtaken.cancelled() => None,
            outcome = run_or_halt => Some(outcome),
        };
        // A stop may have come while the action blocked the thread.
        outcome.filter(|_| !overtaken.is_cancelled()).unwrap_or_else(|| {
            Err(Failure::unknown("interrupted by a stop; check the robot's state before going on"))
        })
    }

    /// Refuses every action from now on. Stops still run.
    pub(crate) fn close(&self, reason: &str) {
        if !self.closed.is_cancelled() {
            log(format_args!("shutting down: {reason}"));
            self.closed.cancel();
        }
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed.is_cancelled()
    }

    pub(crate) async fn closed(&self) {
        self.closed.cancelled().await;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

    use serde_json::json;
    use tokio::join;
    use tokio::time::{Instant, sleep};

    use super::*;
    use crate::Delivery;

    #[derive(Default)]
    struct Arm {
        helm: Helm,
        cancel: CancellationToken,
        starts: AtomicU32,
        halts: AtomicU32,
    }

    impl Driver for Arm {
        async fn halt(&self) -> Result<(), Failure> {
            self.halts.fetch_add(1, Relaxed);
            Ok(())
        }

        async fn rest(&self) -> Result<(), Failure> {
            self.halt().await
        }
    }

    impl Arm {
        async fn swing(&self, seconds: u64, is_late: bool) -> Result<(), Delivery> {
            let action = async {
                self.starts.fetch_add(1, Relaxed);
                sleep(Duration::from_secs(seconds)).await;
                Ok(json!({}))
            };
            let outcome = self
                .helm
                .act(self, action, &self.cancel, || {
                    if is_late { Err(Failure::not_sent("late")) } else { Ok(()) }
                })
                .await;
            outcome.map(drop).map_err(|failure| failure.delivery)
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_second_action_waits_briefly_and_is_then_refused() {
        let (arm, start) = (Arm::default(), Instant::now());
        assert_eq!(join!(biased; arm.swing(1, false), arm.swing(1, false)), (Ok(()), Ok(())));
        assert_eq!(start.elapsed().as_secs(), 2);
        assert_eq!(join!(biased; arm.swing(9, false), arm.swing(1, false)), (Ok(()), Err(Delivery::NotSent)));
    }

    #[tokio::test(start_paused = true)]
    async fn a_stop_overtakes_running_and_waiting_actions_but_not_later_ones() {
        let (arm, start) = (Arm::default(), Instant::now());
        let stop = arm.helm.stop(async { Ok(start.elapsed()) });
        let outcomes = join!(biased; arm.swing(9, false), arm.swing(9, false), stop, arm.swing(1, false));
        assert_eq!(outcomes, (Err(Delivery::Unknown), Err(Delivery::NotSent), Ok(Duration::ZERO), Ok(())));
        assert_eq!(arm.starts.load(Relaxed), 2);
    }

    #[tokio::test(start_paused = true)]
    async fn an_e_stop_waits_for_no_ordinary_stop() {
        let (helm, start) = (Helm::default(), Instant::now());
        let slow_stop = || {
            helm.stop(async {
                sleep(Duration::from_secs(9)).await;
                Ok(())
            })
        };
        let (first, second, waited) =
            join!(biased; slow_stop(), slow_stop(), helm.preempt(async { start.elapsed() }));
        assert_eq!((first.is_err(), second.is_err(), waited), (true, true, Duration::ZERO));
    }

    #[tokio::test(start_paused = true)]
    async fn cancelling_halts_only_what_had_started() {
        let arm = Arm::default();
        let outcomes = join!(biased; arm.swing(9, false), arm.swing(9, false), async { arm.cancel.cancel() });
        assert_eq!(outcomes, (Err(Delivery::Unknown), Err(Delivery::NotSent), ()));
        assert_eq!((arm.starts.load(Relaxed), arm.halts.load(Relaxed)), (1, 1));
    }

    #[tokio::test(start_paused = true)]
    async fn nothing_starts_late_or_after_closing() {
        let arm = Arm::default();
        assert_eq!(arm.swing(1, true).await, Err(Delivery::NotSent));
        arm.helm.closed.cancel();
        assert_eq!(arm.swing(1, false).await, Err(Delivery::NotSent));
        assert_eq!(arm.starts.load(Relaxed), 0);
    }
}
