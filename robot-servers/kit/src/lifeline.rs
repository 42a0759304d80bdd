//! The robot's end of the lifeline, and the e-stop latch that it feeds.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fleet_lifeline::{Offer, Order, PATH_VARIABLE, Report, TOKEN_VARIABLE};
use tokio::io::Interest;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::threads::locked;
use crate::{Driver, Failure, Helm, log};

const RESTING_INTERVAL: Duration = Duration::from_millis(250);
const BYE_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct Lifeline {
    /// Read synchronously, so that an action sees an order that the runtime has not yet noticed.
    orders: Mutex<(BufReader<UnixStream>, Vec<u8>)>,
    status: watch::Sender<Status>,
}

#[derive(Clone, Copy)]
pub(crate) struct EstopOrder {
    /// Its place among the orders to stop, from 1.
    pub number: u64,
    pub count: u64,
}

#[derive(Clone, Copy, Default)]
struct Status {
    estops: u64,
    is_latched: bool,
    /// Rises with each order to stop, even one that repeats a count.
    orders_to_stop: u64,
    is_resting: bool,
    /// Whether the supervisor has answered, which shows that it knows this process.
    is_known: bool,
    is_closed: bool,
}

impl Lifeline {
    /// `None` for a robot that runs without a supervisor.
    pub fn connect() -> Option<Arc<Self>> {
        let (path, token) = (std::env::var_os(PATH_VARIABLE)?, std::env::var(TOKEN_VARIABLE).ok()?);
        let connected = connect(path.as_ref()).and_then(|socket| Self::from_socket(socket, token));
        connected
            .inspect_err(|error| {
                log(format_args!("no lifeline, so an e-stop comes through the proxy: {error}"))
            })
            .ok()
    }

    fn from_socket(socket: UnixStream, token: String) -> io::Result<Arc<Self>> {
        socket.set_nonblocking(true)?;
        let lifeline = Self {
            orders: Mutex::new((BufReader::new(socket), Vec::new())),
            status: watch::Sender::default(),
        };
        lifeline.report(&Report::Hello { token });
        Ok(Arc::new(lifeline))
    }

    /// Reads orders, and closes the helm when the supervisor is gone. It must run on a thread that no driver
    /// can block.
    pub async fn listen(&self, helm: &Helm) {
        let socket = locked(&self.orders).0.get_ref().try_clone();
        if let Ok(socket) = socket.and_then(tokio::net::UnixStream::from_std) {
            _ = socket.async_io(Interest::READABLE, || self.read_orders()).await;
        }
        if self.status.borrow().is_known {
            helm.close("the lifeline is lost");
        }
    }

    /// Carries out e-stops, on the driver's thread.
    pub async fn run_estops(&self, driver: &impl Driver, helm: &Helm) {
        let mut handled = 0;
        loop {
            let order = self.next_estop(handled).await;
            handled = order.number;
            log("e-stop");
            let failure = helm.preempt(driver.stop_now()).await.err().map(|failure| failure.message);
            log(format_args!("e-stop: {}", failure.as_deref().unwrap_or("at rest")));
            self.report(&Report::Halted { count: order.count, failure });
        }
    }

    /// Asks the supervisor for time while the device is brought to rest. It runs beside [`Lifeline::listen`].
    pub async fn ask_for_time(&self) {
        while self.status.subscribe().wait_for(|status| status.is_resting).await.is_ok() {
            self.report(&Report::Resting);
            sleep(RESTING_INTERVAL).await;
        }
    }

    /// Waits for an order to stop whose number is above `handled`, and gives the latest.
    pub async fn next_estop(&self, handled: u64) -> EstopOrder {
        _ = self.status.subscribe().wait_for(|status| status.orders_to_stop > handled).await;
        let status = *self.status.borrow();
        EstopOrder { number: status.orders_to_stop, count: status.estops }
    }

    /// Refuses an action during an e-stop, or one that was sent before the latest e-stop.
    pub fn admit(&self, estops_when_sent: Option<u64>, is_allowed_in_estop: bool) -> Result<(), Failure> {
        let is_lost = self.read_orders().is_ok();
        let status = *self.status.borrow();
        if status.is_latched && !is_allowed_in_estop {
            Err(Failure::not_sent("the robot is in e-stop; a person must run `fleet resume`"))
        } else if estops_when_sent.is_some_and(|count| count < status.estops) {
            Err(Failure::not_sent(
                "an e-stop overtook this call; find out why the robot was stopped before you go on",
            ))
        } else if is_lost && status.is_known {
            Err(Failure::not_sent("the robot is shutting down; nothing was sent"))
        } else {
            Ok(())
        }
    }

    /// Asks the supervisor for time while `rest` runs, then reports the outcome, which a wrapper's exit
    /// status might hide.
    pub async fn report_rest(&self, rest: impl Future<Output = Result<(), Failure>>) -> Result<(), Failure> {
        self.status.send_modify(|status| status.is_resting = true);
        let outcome = rest.await;
        self.status.send_modify(|status| status.is_resting = false);
        self.report(&Report::Rested { failure: outcome.clone().err().map(|failure| failure.message) });
        _ = timeout(BYE_TIMEOUT, self.status.subscribe().wait_for(|status| status.is_closed)).await;
        outcome
    }

    /// Applies every order that has arrived. Returns `WouldBlock` while the socket is open, and `Ok` once it
    /// has closed.
    fn read_orders(&self) -> io::Result<()> {
        let (reader, line) = &mut *locked(&self.orders);
        loop {
            match reader.read_until(b'\n', line) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Err(error),
                Ok(0) | Err(_) => break,
                Ok(_) => {}
            }
            let Ok(order) = serde_json::from_slice(&std::mem::take(line)) else { continue };
            if matches!(order, Order::Estop { .. }) {
                write_report(reader.get_ref(), &Report::Heard);
            }
            self.status.send_modify(|status| status.apply(order));
        }
        self.status.send_modify(|status| status.is_closed = true);
        Ok(())
    }

    fn report(&self, report: &Report) {
        write_report(locked(&self.orders).0.get_ref(), report);
    }
}

impl Status {
    fn apply(&mut self, order: Order) {
        self.is_known = true;
        match order {
            Order::Estop { count } => {
                (self.estops, self.is_latched) = (count, true);
                self.orders_to_stop += 1;
            }
            Order::Resume { count } => (self.estops, self.is_latched) = (count, false),
            Order::Bye => self.is_closed = true,
        }
    }
}

/// Tells the supervisor, if there is one, that this executable with these arguments is the robot's twin.
pub(crate) fn offer_twin(arguments: impl IntoIterator<Item = String>) -> Option<()> {
    let (path, token) = (std::env::var_os(PATH_VARIABLE)?, std::env::var(TOKEN_VARIABLE).ok()?);
    let program = std::env::current_exe().ok()?.into_os_string().into_string().ok()?;
    let offer = Offer::Twin { token, command: [program].into_iter().chain(arguments).collect() };
    connect(path.as_ref()).ok()?.write_all(format!("{}\n", serde_json::json!(offer)).as_bytes()).ok()
}

/// Never blocks, since a supervisor that does not read must not delay a landing.
fn write_report(mut socket: &UnixStream, report: &Report) {
    _ = socket.write_all(format!("{}\n", serde_json::json!(report)).as_bytes());
}

/// A socket's path may have about 100 bytes; on Linux a longer one is reached through its open folder.
fn connect(path: &Path) -> io::Result<UnixStream> {
    let (Some(folder), Some(name)) = (path.parent().filter(|_| cfg!(target_os = "linux")), path.file_name())
    else {
        return UnixStream::connect(path);
    };
    let folder = File::open(folder)?;
    UnixStream::connect(Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_order_holds_as_soon_as_it_is_in_the_socket() {
        let (near, mut supervisor) = UnixStream::pair().unwrap();
        let lifeline = Lifeline::from_socket(near, "token".into()).unwrap();
        let mut order =
            |order: Order| writeln!(supervisor, "\"a later kind\"\n{}", serde_json::json!(order)).unwrap();
        assert!(lifeline.admit(Some(0), false).is_ok());
        order(Order::Estop { count: 1 });
        assert!(lifeline.admit(Some(1), false).unwrap_err().message.contains("fleet resume"));
        assert!(lifeline.admit(Some(1), true).is_ok() && lifeline.admit(Some(0), true).is_err());
        order(Order::Resume { count: 1 });
        assert!(lifeline.admit(Some(0), false).unwrap_err().message.contains("overtook"));
        assert!(lifeline.admit(Some(1), false).is_ok());
        drop(supervisor);
        assert!(lifeline.admit(Some(1), false).is_err());
    }
}
