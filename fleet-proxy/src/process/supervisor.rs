//! The proxy's side of the link: what it tells the supervisor, and what it asks of it.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::pin::pin;
use std::time::Duration;

use fleet_ipc::channel::Sender;
use fleet_ipc::command::{Answer, Command, Refusal};
use fleet_ipc::link::FromProxy;
use futures_util::FutureExt;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getppid};
use tokio::sync::oneshot;

/// The bytes that may pile up for a supervisor that is not reading, before log lines are dropped.
const MAX_BACKLOG: usize = 8 << 20;
const WAKE_INTERVAL: Duration = Duration::from_millis(250);

pub struct Supervisor {
    sender: Sender,
    pid: Pid,
    last_question: Cell<u64>,
    untaken: RefCell<HashMap<u64, oneshot::Sender<()>>>,
    unanswered: RefCell<HashMap<u64, oneshot::Sender<Answer>>>,
    warnings: RefCell<HashMap<String, Vec<String>>>,
}

impl Supervisor {
    pub fn new(sender: Sender) -> Self {
        let (last_question, untaken, unanswered, warnings) = Default::default();
        Self { sender, pid: getppid(), last_question, untaken, unanswered, warnings }
    }

    pub fn tell(&self, message: &FromProxy) {
        let is_dispensable = matches!(message, FromProxy::Log { .. } | FromProxy::Keep { .. });
        if !is_dispensable || self.sender.backlog() < MAX_BACKLOG {
            self.sender.send(message);
        }
    }

    pub fn flush_log(&self) {
        super::log::take().into_iter().for_each(|(name, lines)| self.tell(&FromProxy::Log { name, lines }));
    }

    /// Replaces the warnings of `fleet status` about one subject.
    pub fn warn(&self, subject: &str, warnings: impl IntoIterator<Item = String>) {
        let (warnings, mut told) = (Vec::from_iter(warnings), self.warnings.borrow_mut());
        if told.get(subject).map_or(&[][..], Vec::as_slice) != warnings {
            told.insert(subject.to_owned(), warnings.clone());
            told.retain(|_, warnings| !warnings.is_empty());
            self.tell(&FromProxy::Warn { subject: subject.to_owned(), warnings });
        }
    }

    /// Resumes a supervisor that Ctrl-Z or SIGSTOP has suspended.
    pub fn wake(&self) {
        if getppid() == self.pid {
            let _ = kill(self.pid, Signal::SIGCONT);
        }
    }

    pub async fn keep_awake<T>(&self, answered: impl Future<Output = T>) -> T {
        let mut answered = pin!(answered);
        loop {
            self.wake();
            if let Ok(answer) = tokio::time::timeout(WAKE_INTERVAL, &mut answered).await {
                return answer;
            }
        }
    }

    pub fn ask(&self, caller: &str, command: Command) -> impl Future<Output = Answer> + use<> {
        self.question(caller, command).1
    }

    /// Sends the command at once. The first future ends when it has taken effect, the
    /// second gives its answer.
    pub fn question(
        &self,
        caller: &str,
        command: Command,
    ) -> (oneshot::Receiver<()>, impl Future<Output = Answer> + use<>) {
        let ((on_taken, taken), (on_answer, answer)) = (oneshot::channel(), oneshot::channel());
        self.last_question.update(|last| last + 1);
        let id = self.last_question.get();
        self.untaken.borrow_mut().insert(id, on_taken);
        self.unanswered.borrow_mut().insert(id, on_answer);
        self.tell(&FromProxy::Ask { id, caller: caller.to_owned(), command });
        (
            taken,
            answer.map(|answer| {
                answer.unwrap_or_else(|_| Err(Refusal::Failed("the supervisor is gone".to_owned())))
            }),
        )
    }

    pub fn on_taken(&self, id: u64) {
        self.untaken.borrow_mut().remove(&id);
    }

    pub fn on_answer(&self, id: u64, answer: Answer) {
        if let Some(waiter) = self.unanswered.borrow_mut().remove(&id) {
            let _ = waiter.send(answer);
        }
    }
}
