//! Keeps a client connected: backoff, the traffic of one connection, and catching up after a lost one.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use super::event::EventSender;
use super::state::is_welcome;
use super::{Event, Shared};
use crate::{Connection, Envelope, Error, Result};

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
/// After a connection has lasted this long, the backoff is reset.
const STABLE_AFTER: Duration = Duration::from_secs(10);
const MAX_OUTBOX: usize = 1024;
const MAX_MISSED: usize = 2000;
/// How long the last frames may take to be sent when a connection closes.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

struct Link {
    shared: Arc<Shared>,
    event_sender: EventSender,
    backoff: Duration,
}

/// Connects, and spawns the task that keeps the client connected. Returns once the client is welcomed.
pub async fn start(shared: Arc<Shared>, event_sender: EventSender) -> Result {
    let deadline = Instant::now().checked_add(shared.options.connect_timeout);
    let mut link = Link { shared, event_sender, backoff: FIRST_BACKOFF };
    let (connection, welcome) = link.connect(deadline).await?;
    let outbox = link.attach(welcome);
    tokio::spawn(async move {
        let outcome = link.run(connection, outbox).await;
        link.shared.state().lose_connection();
        link.shared.outcome.set(outcome)
    });
    Ok(())
}

impl Link {
    async fn run(&mut self, mut connection: Connection, mut outbox: mpsc::Receiver<String>) -> Result {
        let leaving = self.shared.leaving.clone();
        loop {
            let began = Instant::now();
            let cause = self.run_connection(connection, outbox).await;
            self.shared.state().lose_connection();
            match cause {
                _ if leaving.is_cancelled() => return Ok(()),
                Error::Refused(_) => return Err(cause),
                _ => self.event_sender.report([Event::Disconnected(cause)]),
            }
            if began.elapsed() >= STABLE_AFTER {
                self.backoff = FIRST_BACKOFF;
            }
            let Some(back) = leaving.run_until_cancelled(self.reconnect()).await else { return Ok(()) };
            (connection, outbox) = back?;
        }
    }

    async fn reconnect(&mut self) -> Result<(Connection, mpsc::Receiver<String>)> {
        self.pause().await;
        let (connection, welcome) = self.connect(None).await?;
        let mut missed = Vec::new();
        let fetch_error = self.fetch_missed(&welcome.ts, &mut missed).await.err();
        let outbox = self.attach(welcome);
        self.event_sender.report(
            fetch_error.map(|why| Event::Error(format!("some missed messages are lost: {why}").into())),
        );
        for envelope in missed.into_iter().rev() {
            self.event_sender.report(self.shared.state().notification(envelope, true));
        }
        self.event_sender.report([Event::Reconnected]);
        Ok((connection, outbox))
    }

    fn attach(&mut self, welcome: Envelope) -> mpsc::Receiver<String> {
        let (mut state, (sender, outbox)) = (self.shared.state(), mpsc::channel(MAX_OUTBOX));
        state.outbox = Some(sender);
        self.event_sender.report(state.handle(welcome));
        outbox
    }

    /// Sleeps for the backoff, with jitter, so that a topic's agents do not all reconnect at once.
    async fn pause(&mut self) {
        sleep(self.backoff.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        self.backoff = (self.backoff * 2).min(self.shared.options.max_backoff.max(FIRST_BACKOFF));
    }

    async fn connect(&mut self, deadline: Option<Instant>) -> Result<(Connection, Envelope)> {
        let topic = self.shared.state().topic.clone();
        loop {
            let transport = &self.shared.transport;
            let attempt = async {
                let mut connection = transport.connect(&topic).await?;
                let first = connection.incoming.next().await.transpose()?.unwrap_or_default();
                let welcome = serde_json::from_str(&first).ok().filter(is_welcome);
                Ok((connection, welcome.ok_or_else(|| Error::not_sent("the gateway sent no welcome"))?))
            };
            let time_limit = deadline.map_or(self.shared.options.connect_timeout, |end| end - Instant::now());
            let is_last = |backoff| deadline.is_some_and(|end| Instant::now() + backoff >= end);
            match timeout(time_limit, attempt)
                .await
                .unwrap_or(Err(Error::not_sent("the gateway does not answer")))
            {
                Err(error) if !matches!(error, Error::Refused(_)) && !is_last(self.backoff) => {
                    self.pause().await
                }
                outcome => return outcome,
            }
        }
    }

    /// Collects the notifications between the last one seen and the new welcome, newest first.
    async fn fetch_missed(&self, welcomed_at: &str, missed: &mut Vec<Envelope>) -> Result {
        let (topic, after) = {
            let state = self.shared.state();
            (state.topic.clone(), state.welcomed_at.clone())
        };
        let mut before = welcomed_at.to_owned();
        while missed.len() < MAX_MISSED {
            let query = [("limit", "500"), ("before", before.as_str()), ("after", after.as_str())];
            let page: Vec<Envelope> = self.shared.list(&["topics", &topic, "history"], &query).await?;
            let Some(oldest) = page.last().filter(|oldest| oldest.id != before) else { return Ok(()) };
            before.clone_from(&oldest.id);
            for envelope in page.into_iter().filter(|envelope| envelope.payload.get("id").is_none()) {
                if self.shared.state().has_seen(&envelope) {
                    return Ok(());
                }
                missed.push(envelope);
            }
        }
        Err(format!("there were over {MAX_MISSED}").into())
    }

    /// Reads and writes frames until the connection ends, and returns the cause.
    async fn run_connection(&mut self, connection: Connection, mut outbox: mpsc::Receiver<String>) -> Error {
        let (Connection { mut outgoing, mut incoming }, Self { shared, event_sender, .. }) =
            (connection, self);
        let read = async {
            while let Some(frame) = incoming.next().await {
                match fleet_mcp::wire::parse_lossy(&frame?) {
                    Ok(envelope) => event_sender.report(shared.state().handle(envelope)),
                    Err(error) => event_sender.report([Event::Error(error.into())]),
                }
            }
            Ok(())
        };
        let write = async {
            loop {
                let frame = tokio::select! { biased; frame = outbox.recv() => frame, () = shared.leaving.cancelled() => None };
                let Some(frame) = frame else { return outgoing.close().await };
                outgoing.feed(frame).await?;
                if outbox.is_empty() {
                    outgoing.flush().await?;
                }
            }
        };
        // After a failed write, the reader gets a moment to receive the gateway's reason.
        let close = async {
            let _ = tokio::select! { done = write => done, () = close_deadline(shared) => Ok(()) };
            sleep(CLOSE_TIMEOUT).await;
        };
        let ended: Result = tokio::select! {
            ended = read => ended,
            () = close => Ok(()),
            () = shared.must_reconnect.notified() => Err("a new connection was asked for".into()),
        };
        ended.err().unwrap_or_else(|| "the connection was lost".into())
    }
}

async fn close_deadline(shared: &Shared) {
    shared.leaving.cancelled().await;
    sleep(CLOSE_TIMEOUT).await;
}
