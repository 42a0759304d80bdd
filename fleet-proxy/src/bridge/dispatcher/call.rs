//! One open call, and the stages that it passes.

use std::rc::Rc;
use std::time::{Duration, Instant};

use fleet_mcp::wire::Object;

use super::Ticket;
use super::questions::Question;
use crate::bridge::mailbox::Sender;
use crate::bridge::request::ClientRequest;
use crate::policy::Class;

pub(super) struct Call {
    pub request: Rc<ClientRequest>,
    pub mailbox: Sender,
    pub stage: Stage,
    pub arrived: Instant,
    /// When the call last began to wait: on arrival, on approval, or on being requeued.
    pub queued: Instant,
    pub approval_id: String,
    pub approver: Option<String>,
    /// The request id that the robot sees. Each round of input requests gets a new one.
    pub id: u64,
    pub deadline: Instant,
    /// What the robot has asked of the client, and the client has yet to answer.
    pub questions: Vec<Question>,
    pub continuation: Object,
    pub rounds: u32,
    /// For a stop: its caller has been told that the outcome is unknown, but it must still be delivered.
    pub is_kept: bool,
    /// For a stop: how many processes have read it and ended without an answer.
    pub losses: u32,
    /// For a stop: the dispatcher's `action_events` when it was sent. `None` if an unread action follows it.
    pub actions_before: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Stage {
    Unapproved {
        remind_at: Instant,
    },
    /// Waits for the robot to be ready, or for its turn.
    Waiting,
    Sent(Instant),
    /// Waits for the client to answer the robot's input requests.
    Asking,
    /// A stop that shares the answer of the identical stop with this ticket.
    Joined(Ticket),
}

impl Stage {
    pub fn is_under_way(self) -> bool {
        matches!(self, Self::Sent(_) | Self::Asking)
    }
}

impl Call {
    pub fn new(
        id: Ticket,
        request: Rc<ClientRequest>,
        mailbox: Sender,
        now: Instant,
        timeout: Duration,
    ) -> Self {
        Self {
            approver: request.approver().cloned(),
            request,
            mailbox,
            stage: Stage::Waiting,
            arrived: now,
            queued: now,
            approval_id: String::new(),
            id,
            deadline: now + timeout,
            questions: Vec::new(),
            continuation: Object::default(),
            rounds: 0,
            is_kept: false,
            losses: 0,
            actions_before: None,
        }
    }

    pub fn is_stop(&self) -> bool {
        self.request.class == Class::Stop
    }

    pub fn is_action(&self) -> bool {
        self.request.class == Class::Action
    }
}
