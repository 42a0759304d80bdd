//! A mission's wait for one admin's approval.

use std::time::{Duration, Instant};

use fleet_mcp::endpoint::FLEET;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::Run;
use crate::call::mission::RUN;

const APPROVAL_TIMEOUT: Duration = Duration::from_secs(600);

pub(super) struct Waiting {
    id: String,
    arguments: Value,
    deadline: Instant,
    decided: oneshot::Sender<Result<String, String>>,
}

impl Run {
    /// Gives the name of the admin who approves.
    pub async fn approve(&self, id: String, arguments: Value) -> Result<String, String> {
        let ((decided, decision), deadline) = (oneshot::channel(), Instant::now() + APPROVAL_TIMEOUT);
        self.waiting.replace(self.interruption().is_none().then_some(Waiting {
            id,
            arguments,
            deadline,
            decided,
        }));
        let decision = tokio::time::timeout(APPROVAL_TIMEOUT, decision).await;
        self.waiting.take();
        let decision = decision.map_err(|_| "nobody approved it within 10 minutes")?;
        let approver = decision.map_err(|_| self.interruption().map(|it| it.why).unwrap_or_default())??;
        Ok(self.approver.borrow_mut().insert(approver).clone())
    }

    pub fn approval_id(&self) -> Option<String> {
        Some(self.waiting.borrow().as_ref()?.id.clone())
    }

    pub fn approval(&self) -> Option<Value> {
        self.waiting.borrow().as_ref().map(|Waiting { id, arguments, deadline, .. }| {
            json!({
                "id": id, "robot": FLEET, "tool": RUN, "caller": self.caller.name, "arguments": arguments,
                "arguments_text": arguments.to_string(), "seconds_left": (*deadline - Instant::now()).as_secs(),
            })
        })
    }

    pub fn decide(&self, is_approved: bool, admin: &str) {
        let decision = if is_approved { Ok(admin.to_owned()) } else { Err(format!("{admin} denied it")) };
        self.waiting.take().into_iter().for_each(|waiting| drop(waiting.decided.send(decision.clone())));
    }
}
