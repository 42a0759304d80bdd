//! Carries out the e-stops that come on the lifeline, even while the driver blocks the kit's thread.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use fleet_lifeline::{Report, STOP_TIMEOUT_VARIABLE};
use tokio::runtime::{Builder, Handle};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::lifeline::Lifeline;
use crate::{Driver, Helm, log};

/// A thread that has not begun an e-stop by now counts as blocked. Lowering it makes a busy computer call
/// [`Driver::stop_now`] on two threads more often.
const BLOCKED_AFTER: Duration = Duration::from_millis(50);
/// For a supervisor that does not tell the robot's `stop_timeout`.
const DEFAULT_STOP_TIMEOUT: Duration = Duration::from_secs(20);

pub(crate) fn start<D: Driver>(lifeline: Arc<Lifeline>, driver: Arc<D>, helm: Arc<Helm>) -> io::Result<()> {
    let estops =
        Arc::new(Estops { lifeline, driver, helm, main: Handle::current(), begun: watch::Sender::new(0) });
    let on_main = estops.clone();
    tokio::spawn(async move { on_main.carry_out().await });
    new_thread("lifeline")?.spawn(async move {
        let Estops { lifeline, helm, .. } = &*estops;
        tokio::join!(lifeline.listen(helm), lifeline.ask_for_time(), estops.watch_main_thread())
    });
    Ok(())
}

struct Estops<D> {
    lifeline: Arc<Lifeline>,
    driver: Arc<D>,
    helm: Arc<Helm>,
    main: Handle,
    /// The number of the last order that the main thread has begun.
    begun: watch::Sender<u64>,
}

impl<D: Driver> Estops<D> {
    async fn carry_out(&self) {
        let mut handled = 0;
        loop {
            let order = self.lifeline.next_estop(handled).await;
            handled = order.number;
            log("e-stop");
            let stop = async {
                self.begun.send_replace(order.number);
                self.driver.stop_now().await
            };
            let failure = self.helm.preempt(stop).await.err().map(|failure| failure.message);
            log(format_args!("e-stop: {}", failure.as_deref().unwrap_or("at rest")));
            self.lifeline.report(&Report::Halted { count: order.count, failure });
        }
    }

    /// Stops the device from a spare thread while the main one is blocked. That confirms nothing, since the
    /// blocked code may still move the device; the main thread's own stop does.
    async fn watch_main_thread(&self) {
        let (mut handled, mut spare) = (0, None);
        loop {
            handled = self.lifeline.next_estop(handled).await.number;
            if timeout(BLOCKED_AFTER, self.until_main_is_free(handled)).await.is_ok() {
                continue;
            }
            log("e-stop: the driver blocks its thread, so another thread sends the stop");
            self.helm.abandon_actions();
            // The thread is kept, since a driver may keep a socket that it opened there.
            spare = spare.or_else(|| new_thread("spare").ok());
            let driver = self.driver.clone();
            let early_stop = spare.as_ref().map(|spare| spare.spawn(async move { driver.stop_now().await }));
            if timeout(stop_timeout(), self.until_main_is_free(handled)).await.is_err() {
                log(
                    "error: the driver still blocks at stop_timeout; exiting, so that a new process stops the device",
                );
                crate::log::flush();
                std::process::exit(1);
            }
            early_stop.inspect(|stop| stop.abort());
        }
    }

    /// Returns when the main thread has begun this order, or shows that it is only waiting for an earlier one.
    async fn until_main_is_free(&self, number: u64) {
        let mut begun = self.begun.subscribe();
        tokio::select! {
            _ = begun.wait_for(|begun| *begun >= number) => {}
            _ = self.main.spawn(async {}) => {}
        }
    }
}

fn stop_timeout() -> Duration {
    let told = std::env::var(STOP_TIMEOUT_VARIABLE).ok().and_then(|text| text.parse().ok());
    told.map_or(DEFAULT_STOP_TIMEOUT, Duration::from_millis)
}

/// A thread that runs tasks until the process ends.
fn new_thread(name: &str) -> io::Result<Handle> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new()
        .name(name.to_owned())
        .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(handle)
}
