//! Keeps a client connected: backoff, the traffic of one connection, and catching up after a lost one.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use super::event::Reporter;
use super::state::is_welcome;
use super::{Event, Shared};
use crate::{Connection, Envelope, Error, Result};

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
/// After a connection has lasted this long, the backoff starts anew.
const STABLE: Duration = Duration::from_secs(10);
const MAX_OUTBOX: usize = 1024;
const MAX_MISSED: usize = 2000;
/// How long the last frames get to leave.
const PARTING: Duration = Duration::from_secs(2);

struct Link {
    shared: Arc<Shared>,
    reporter: Reporter,
    backoff: Duration,
}

/// Returns once the client is welcomed, and leaves a task behind.
pub async fn start(shared: Arc<Shared>, reporter: Reporter) -> Result {
    let deadline = Instant::now().checked_add(shared.options.connect_timeout);
    let mut link = Link { shared, reporter, backoff: FIRST_BACKOFF };
    let (connection, welcome) = link.connect(deadline).await?;
    let outbox = link.sit_down(welcome);
    tokio::spawn(async move {
        let ending = link.keep(connection, outbox).await;
        link.shared.state().lose_connection();
        link.shared.ending.set(ending)
    });
    Ok(())
}

impl Link {
    async fn keep(&mut self, mut connection: Connection, mut outbox: mpsc::Receiver<String>) -> Result {
        let leaving = self.shared.leaving.clone();
        loop {
            let began = Instant::now();
            let cause = self.converse(connection, outbox).await;
            self.shared.state().lose_connection();
            match cause {
                _ if leaving.is_cancelled() => return Ok(()),
                Error::Refused(_) => return Err(cause),
                _ => self.reporter.report([Event::Disconnected(cause)]),
            }
            if began.elapsed() >= STABLE {
                self.backoff = FIRST_BACKOFF;
            }
            let Some(back) = leaving.run_until_cancelled(self.come_back()).await else { return Ok(()) };
            (connection, outbox) = back?;
        }
    }

    async fn come_back(&mut self) -> Result<(Connection, mpsc::Receiver<String>)> {
        self.pause().await;
        let (connection, welcome) = self.connect(None).await?;
        let mut missed = Vec::new();
        let trouble = self.fetch_missed(&welcome.ts, &mut missed).await.err();
        let outbox = self.sit_down(welcome);
        self.reporter
            .report(trouble.map(|why| Event::Error(format!("some missed messages are lost: {why}").into())));
        for envelope in missed.into_iter().rev() {
            self.reporter.report(self.shared.state().notification(envelope, true));
        }
        self.reporter.report([Event::Reconnected]);
        Ok((connection, outbox))
    }

    fn sit_down(&mut self, welcome: Envelope) -> mpsc::Receiver<String> {
        let (mut state, (sender, outbox)) = (self.shared.state(), mpsc::channel(MAX_OUTBOX));
        state.outbox = Some(sender);
        self.reporter.report(state.hear(welcome));
        outbox
    }

    /// With jitter, so that a topic's agents do not all come back at once.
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
            let patience = deadline.map_or(self.shared.options.connect_timeout, |end| end - Instant::now());
            let is_last = |backoff| deadline.is_some_and(|end| Instant::now() + backoff >= end);
            match timeout(patience, attempt)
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

    /// The notifications between the last that was seen and the new welcome, newest first.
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

    /// Returns why it has ended.
    async fn converse(&mut self, connection: Connection, mut outbox: mpsc::Receiver<String>) -> Error {
        let (Connection { mut outgoing, mut incoming }, Self { shared, reporter, .. }) = (connection, self);
        let read = async {
            while let Some(frame) = incoming.next().await {
                match serde_json::from_str(&frame?) {
                    Ok(envelope) => reporter.report(shared.state().hear(envelope)),
                    Err(error) => reporter.report([Event::Error(error.into())]),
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
        // The reader may yet learn why writing has failed.
        let part = async {
            let _ = tokio::select! { done = write => done, () = after_parting(shared) => Ok(()) };
            sleep(PARTING).await;
        };
        let ended: Result = tokio::select! {
            ended = read => ended,
            () = part => Ok(()),
            () = shared.must_reconnect.notified() => Err("a new connection was asked for".into()),
        };
        ended.err().unwrap_or_else(|| "the connection was lost".into())
    }
}

async fn after_parting(shared: &Shared) {
    shared.leaving.cancelled().await;
    sleep(PARTING).await;
}
