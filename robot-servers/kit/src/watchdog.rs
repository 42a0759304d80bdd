//! Stops the device from a spare thread while the driver blocks the main one.
//!
//! That confirms nothing, since the blocked code may still move the device. The main thread's own stop does.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use fleet_lifeline::STOP_TIMEOUT_VARIABLE;
use tokio::runtime::Handle;
use tokio::time::timeout;

use crate::guarded_driver::GuardedDriver;
use crate::helm::Activity;
use crate::threads::new_thread;
use crate::{Driver, log};

/// A main thread that has not answered by now counts as blocked. Lowering it makes a busy computer stop the
/// device from two threads more often.
const BLOCKED_AFTER: Duration = Duration::from_millis(50);
/// For a robot that runs alone, or whose supervisor does not tell its `stop_timeout`.
const DEFAULT_STOP_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, PartialEq)]
enum Cause {
    Stop,
    Estop,
    Shutdown,
}

pub(crate) struct Watchdog<D> {
    guarded: Arc<GuardedDriver<D>>,
    main: Handle,
    /// Kept once it is started, since a driver may keep a socket that it opened there.
    spare: OnceLock<Option<Handle>>,
}

impl<D: Driver> Watchdog<D> {
    /// Call it on the main thread, and run it on another.
    pub fn new(guarded: Arc<GuardedDriver<D>>) -> Self {
        Self { guarded, main: Handle::current(), spare: OnceLock::new() }
    }

    pub async fn run(self) {
        let GuardedDriver { helm, inbox, lifeline, .. } = &*self.guarded;
        let stops = async {
            let mut stops = inbox.stops.subscribe();
            while stops.changed().await.is_ok() {
                self.stand_in(Cause::Stop).await;
            }
        };
        let estops = async {
            let (Some(lifeline), mut handled) = (lifeline, 0) else { return };
            loop {
                handled = lifeline.next_estop(handled).await.number;
                self.stand_in(Cause::Estop).await;
            }
        };
        let shutdown = async {
            helm.closed().await;
            if self.guarded.has_device() {
                self.stand_in(Cause::Shutdown).await;
            }
        };
        tokio::join!(stops, estops, shutdown);
    }

    async fn stand_in(&self, cause: Cause) {
        let (helm, driver) = (&self.guarded.helm, self.guarded.driver.clone());
        let mut is_free = self.main.spawn(async {});
        if timeout(BLOCKED_AFTER, &mut is_free).await.is_ok() {
            return;
        }
        // What blocks may be the stop itself, which a second one could undo.
        match helm.activity() {
            Activity::Resting => return,
            Activity::Stopping if cause == Cause::Stop => return,
            _ => log("the driver blocks its thread, so another thread sends the stop"),
        }
        helm.abandon_actions();
        let stop = async move {
            match cause {
                Cause::Stop => driver.halt().await,
                Cause::Estop => driver.stop_now().await,
                Cause::Shutdown => driver.rest().await,
            }
        };
        let early_stop =
            self.spare.get_or_init(|| new_thread("spare").ok()).as_ref().map(|spare| spare.spawn(stop));
        let is_stuck =
            timeout(stop_timeout(), is_free).await.is_err() && helm.activity() != Activity::Resting;
        if is_stuck && cause != Cause::Stop {
            log("error: the driver still blocks at stop_timeout; exiting, so that it can send no more");
            crate::log::flush();
            std::process::exit(1);
        }
        early_stop.inspect(|stop| stop.abort());
    }
}

fn stop_timeout() -> Duration {
    let told = std::env::var(STOP_TIMEOUT_VARIABLE).ok().and_then(|text| text.parse().ok());
    told.map_or(DEFAULT_STOP_TIMEOUT, Duration::from_millis)
}
