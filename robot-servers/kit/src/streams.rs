//! The calls of a [streamed](Tool::streamed) tool. Each is a setpoint, and together they are one action.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, SystemTime};

use rmcp::model::JsonObject;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::guarded_driver::GuardedDriver;
use crate::inbox::Arrival;
use crate::threads::locked;
use crate::tool::Output;
use crate::{Cadence, Driver, Failure, Setpoints, Tool, log, stream_setpoints};

type Reply = oneshot::Sender<Result<Output, Failure>>;

struct Setpoint {
    arguments: JsonObject,
    meta: JsonObject,
    arrival: Arrival,
    /// Taken when the setpoint is first sent.
    reply: Mutex<Option<Reply>>,
    is_sent: Arc<AtomicBool>,
}

impl Setpoint {
    /// The proxy's stamp also counts the time in the pipe, as when this process was frozen.
    fn age(&self) -> Duration {
        let asked = self.meta.get("fleet/asked").and_then(Value::as_u64);
        let asked = asked.and_then(|ms| SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(ms)));
        asked.unwrap_or(self.arrival.at).elapsed().unwrap_or_default()
    }
}

#[derive(Clone)]
struct Stream {
    setpoints: mpsc::UnboundedSender<Setpoint>,
    cancel: CancellationToken,
    /// Why the stream has ended.
    ending: Arc<OnceLock<Failure>>,
}

/// The streams, by the names of their tools.
#[derive(Default)]
pub(crate) struct Streams(Mutex<HashMap<String, Stream>>);

impl Streams {
    /// Returns when the setpoint has first been sent. A cancellation before that ends the stream.
    pub async fn call<D: Driver>(
        &self,
        guarded: &Arc<GuardedDriver<D>>,
        (tool, cadence): (&Arc<Tool<D>>, Cadence),
        (arguments, meta, arrival): (JsonObject, JsonObject, Arrival),
        cancelled: &CancellationToken,
    ) -> Result<Output, Failure> {
        guarded.admit(&meta, &arrival)?;
        if cancelled.is_cancelled() {
            return Err(Failure::not_sent("cancelled; nothing was sent"));
        }
        let stream = {
            let mut streams = locked(&self.0);
            streams.retain(|_, stream| !stream.setpoints.is_closed());
            streams
                .entry(tool.name.clone())
                .or_insert_with(|| start(guarded.clone(), tool.clone(), cadence))
                .clone()
        };
        let ((reply, answer), is_sent) = (oneshot::channel(), Arc::<AtomicBool>::default());
        let reply = Mutex::new(Some(reply));
        _ = stream.setpoints.send(Setpoint { arguments, meta, arrival, reply, is_sent: is_sent.clone() });
        match cancelled.run_until_cancelled(answer).await {
            Some(Ok(outcome)) => return outcome,
            Some(Err(_)) => {}
            None => stream.cancel.cancel(),
        }
        Err(match stream.ending.get() {
            _ if is_sent.load(Relaxed) => Failure::unknown("the stream ended while this setpoint was sent"),
            Some(ending) => Failure::not_sent(format!("this setpoint was not sent: {ending}")),
            None => Failure::not_sent("this setpoint was not sent, as it was stale; send a new one"),
        })
    }
}

fn start<D: Driver>(guarded: Arc<GuardedDriver<D>>, tool: Arc<Tool<D>>, cadence: Cadence) -> Stream {
    let (setpoints, mut arriving) = mpsc::unbounded_channel::<Setpoint>();
    let stream = Stream { setpoints, cancel: CancellationToken::new(), ending: Arc::default() };
    let Stream { cancel, ending, .. } = stream.clone();
    // Taken before the task first runs, since a stop may come in between.
    let overtaken = guarded.helm.next_stop();
    tokio::spawn(async move {
        let control = |latest: Setpoints<_>| async move {
            while let Some(setpoint) = arriving.recv().await {
                if setpoint.age() < cadence.dead_man {
                    latest.set(Arc::new(setpoint));
                }
            }
            Ok(())
        };
        let driver = &*guarded.driver;
        let action = stream_setpoints(driver, cadence, |setpoint| send(&guarded, &tool, setpoint), control);
        if let Err(failure) = guarded.helm.act_unless(overtaken, driver, action, &cancel, || Ok(())).await {
            log(format_args!("the stream of {} ended: {failure}", tool.name));
            _ = ending.set(failure);
        }
    });
    stream
}

/// Each repetition passes the checks of a new action, so none is sent past its deadline.
async fn send<D: Driver>(
    guarded: &GuardedDriver<D>,
    tool: &Tool<D>,
    setpoint: Arc<Setpoint>,
) -> Result<(), Failure> {
    let reply = locked(&setpoint.reply).take();
    let attempt = async {
        guarded.admit(&setpoint.meta, &setpoint.arrival)?;
        let call = tool.bind(guarded.driver.clone(), &setpoint.arguments)?;
        setpoint.is_sent.store(true, Relaxed);
        call.await
    };
    let outcome = attempt.await;
    let failure = outcome.as_ref().err().cloned();
    reply.map(|reply| reply.send(outcome));
    failure.map_or(Ok(()), Err)
}
