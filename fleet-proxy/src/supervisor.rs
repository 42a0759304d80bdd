//! The proxy's side of the link: what it tells the supervisor, and what it asks of it.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use fleet_control::channel::Sender;
use fleet_control::command::{Answer, Command, Refusal};
use fleet_control::link::FromProxy;
use tokio::sync::oneshot;

/// What may pile up for a supervisor that is not reading, before log lines are dropped.
const MAX_BACKLOG: usize = 8 << 20;

pub struct Supervisor {
    sender: Sender,
    last_question: Cell<u64>,
    questions: RefCell<HashMap<u64, oneshot::Sender<Answer>>>,
    warnings: RefCell<HashMap<String, String>>,
}

impl Supervisor {
    pub fn new(sender: Sender) -> Self {
        Self {
            sender,
            last_question: Cell::default(),
            questions: RefCell::default(),
            warnings: RefCell::default(),
        }
    }

    pub fn tell(&self, message: &FromProxy) {
        let is_dispensable = matches!(message, FromProxy::Log { .. } | FromProxy::Keep { .. });
        if !is_dispensable || self.sender.backlog() < MAX_BACKLOG {
            self.sender.send(message);
        }
    }

    /// Sets or clears a warning of `fleet status`.
    pub fn warn(&self, subject: &str, warning: Option<String>) {
        let mut warnings = self.warnings.borrow_mut();
        if warnings.get(subject) != warning.as_ref() {
            warnings.remove(subject);
            warnings.extend(warning.clone().map(|warning| (subject.to_owned(), warning)));
            self.tell(&FromProxy::Warn { subject: subject.to_owned(), warning });
        }
    }

    pub async fn ask(&self, command: Command) -> Answer {
        let (waiter, answer) = oneshot::channel();
        let id = self.last_question.get() + 1;
        self.last_question.set(id);
        self.questions.borrow_mut().insert(id, waiter);
        self.tell(&FromProxy::Ask(id, command));
        answer.await.unwrap_or_else(|_| Err(Refusal::Failed("the supervisor is gone".to_owned())))
    }

    pub fn on_answer(&self, id: u64, answer: Answer) {
        if let Some(waiter) = self.questions.borrow_mut().remove(&id) {
            let _ = waiter.send(answer);
        }
    }
}
