//! The runner's side of its link to the proxy.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use fleet_ipc::channel::{Receiver, Sender};
use fleet_ipc::mission::{FromRunner, HEARTBEAT, Interruption, Overview, Question, ToRunner};
use fleet_mcp::wire::Json;
use fleet_recorder::Recorder;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::{oneshot, watch};
use tokio_util::sync::CancellationToken;

pub const LOST: &str = "the fleet's proxy has ended";

pub struct Proxy {
    pub interruption: watch::Sender<Option<Interruption>>,
    pub lost: CancellationToken,
    pub recorder: RefCell<Option<Recorder>>,
    sender: RefCell<Option<Sender>>,
    overview: RefCell<Overview>,
    last_id: Cell<u64>,
    waiting: RefCell<HashMap<u64, oneshot::Sender<Result<Json, String>>>>,
}

impl Proxy {
    pub fn new(sender: Sender) -> Self {
        let (interruption, lost, recorder, overview, last_id, waiting) = Default::default();
        Self { interruption, lost, recorder, sender: Some(sender).into(), overview, last_id, waiting }
    }

    /// Returns when the proxy is gone.
    pub async fn listen(&self, mut receiver: Receiver) {
        let mut heartbeats = tokio::time::interval(HEARTBEAT);
        loop {
            let message = tokio::select! {
                message = receiver.receive() => message,
                _ = heartbeats.tick() => {
                    self.send(&FromRunner::Alive);
                    continue;
                }
            };
            match message {
                Ok(ToRunner::Answer(id, answer)) => {
                    drop(self.waiting.borrow_mut().remove(&id).map(|it| it.send(answer)))
                }
                Ok(ToRunner::Interrupted(interruption)) => {
                    drop(self.interruption.send_replace(Some(interruption)))
                }
                Ok(ToRunner::Events(batch)) => {
                    self.recorder.borrow().iter().for_each(|it| it.add(batch.as_bytes().to_vec()))
                }
                Err(_) => return self.lost.cancel(),
            }
        }
    }

    /// Sends the question at once.
    pub fn ask<T: DeserializeOwned>(&self, question: Question) -> impl Future<Output = Result<T, String>> {
        let (waiter, answer) = oneshot::channel();
        self.last_id.update(|id| id + 1);
        self.waiting.borrow_mut().insert(self.last_id.get(), waiter);
        self.send(&FromRunner::Ask(self.last_id.get(), question));
        async {
            let answer = tokio::select! {
                biased;
                answer = answer => answer.map_err(|_| LOST)?,
                () = self.lost.cancelled() => Err(LOST.to_owned()),
            };
            answer?.read().ok_or_else(|| "the proxy's answer cannot be read".to_owned())
        }
    }

    /// Gives the tool's caller this result.
    pub fn reply(&self, result: &Value) {
        self.send(&FromRunner::Result(Json::of(result)));
    }

    /// Changes what those who watch the mission are shown.
    pub fn show(&self, change: impl FnOnce(&mut Overview)) {
        change(&mut self.overview.borrow_mut());
        self.send(&FromRunner::Progress(self.overview.borrow().clone()));
    }

    fn send(&self, message: &FromRunner) {
        self.sender.borrow().iter().for_each(|sender| sender.send(message));
    }

    pub async fn finish(&self) {
        if let Some(sender) = self.sender.take() {
            sender.finish().await;
        }
    }
}
