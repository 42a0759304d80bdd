//! A robot's questions to a session-protocol client: sampling, elicitation and roots.
//!
//! A stateless robot returns them in an `input_required` result; they go to the client as requests, and
//! the call goes back with the answers. A session-protocol robot sends requests, which are relayed only with
//! `relay_requests`.

use std::time::Instant;

use fleet_mcp::wire::{Json, Object, Outcome, Request, Response};
use fleet_mcp::{Failure, code, far};

use super::{Call, Dispatcher, Stage, Ticket, cancellation};
use crate::bridge::Client;

const MAX_ROUNDS: u32 = 16;
const MAX_QUESTIONS: usize = 64;

pub struct Question {
    /// The id under which the client was asked.
    id: u64,
    origin: Origin,
}

#[derive(PartialEq)]
enum Origin {
    /// A key of `inputRequests`.
    Input(Vec<u8>),
    /// The id of the robot's request.
    Request(Json),
}

impl Call {
    fn can_be_asked(&self, method: &str) -> bool {
        let client = &self.request.client;
        let is_there = client.streams && !self.mailbox.is_abandoned() && self.questions.len() < MAX_QUESTIONS;
        // A hub knows what its client can answer, and refuses the rest.
        is_there
            && (client.caller.from_hub.is_some()
                || client.session.as_ref().is_some_and(|session| session.can_answer(method)))
    }

    fn put(&mut self, id: u64, origin: Origin, mut question: Request) {
        self.request.id_at_hub().into_iter().for_each(|id| question.meta.set(far::ASKED_IN, Json::of(&id)));
        self.mailbox.offer(Request { id: Some(Json::of(&id)), ..question }.encode(), usize::MAX);
        self.questions.push(Question { id, origin });
    }
}

impl Dispatcher {
    pub(super) fn on_request(&mut self, mut request: Request) {
        let (its_id, id) = (request.id.clone().unwrap_or(Json::NULL), self.ids.next());
        let (is_far, asked_in) = (self.robot.far.is_some(), request.meta.take(far::ASKED_IN));
        let asked_in = match is_far {
            true => asked_in.and_then(|id| self.sent_as(id.read()?)),
            false => self
                .only_call(|_| true)
                .filter(|_| self.takes_turns() && !self.is_turn_abandoned())
                .map(|call| call.id),
        };
        let call = asked_in.and_then(|ticket| self.calls.get_mut(&ticket));
        let outcome = match call.filter(|call| call.can_be_asked(&request.method)) {
            _ if request.method == "ping" => Outcome::empty(),
            Some(call) => return call.put(id, Origin::Request(its_id), request),
            None if self.robot.relay_requests || is_far => {
                Outcome::error(code::METHOD_NOT_FOUND, "the caller cannot be asked this")
            }
            None => Outcome::error(
                code::METHOD_NOT_FOUND,
                "this server is shared; to ask its caller, set relay_requests in fleet.yaml",
            ),
        };
        self.tell_robot(Response::new(its_id, outcome).encode());
    }

    pub(super) fn ask_client(&mut self, ticket: Ticket, result: &Object, now: Instant) {
        let inputs = result.get("inputRequests").and_then(Json::object).unwrap_or_default();
        let ids: Vec<u64> = inputs.iter().map(|_| self.ids.next()).collect();
        let Some(call) = self.calls.get_mut(&ticket) else { return };
        (call.stage, call.deadline, call.continuation) =
            (Stage::Asking, now + self.robot.call_timeout, Object::default());
        call.rounds += 1;
        if call.rounds > MAX_ROUNDS {
            return self.fail(
                ticket,
                Failure::unknown(format!("{} asked for input more than {MAX_ROUNDS} times", self.name)),
                now,
            );
        }
        if let Some(state) = result.get("requestState") {
            call.continuation.set("requestState", state.clone());
        }
        for ((key, input), id) in inputs.iter().zip(ids) {
            let input = input.object().unwrap_or_default();
            let method = input.text("method").unwrap_or_default();
            if !call.can_be_asked(&method) {
                return self.fail(
                    ticket,
                    Failure::unknown(format!(
                        "{} needs {method}, which this client cannot answer",
                        self.name
                    )),
                    now,
                );
            }
            let params = input.get("params").and_then(Json::object).unwrap_or_default();
            call.put(id, Origin::Input(key.to_vec()), Request::new(None, &method, params));
        }
        self.resume_if_answered(ticket, now);
    }

    /// Takes a client's answer. Only the client that was asked can give it.
    pub fn answer(&mut self, is_sender: impl Fn(&Client) -> bool, response: Response, now: Instant) {
        let id = response.id.read::<u64>();
        let asked = self.calls.iter_mut().filter(|(_, call)| is_sender(&call.request.client)).find_map(
            |(ticket, call)| {
                let index = call.questions.iter().position(|question| Some(question.id) == id)?;
                Some((*ticket, call.questions.remove(index).origin, call))
            },
        );
        let Some((ticket, origin, call)) = asked else { return };
        call.deadline = now + self.robot.call_timeout;
        match (origin, &response.outcome) {
            (Origin::Request(id), _) => self.tell_robot(Response { id, ..response }.encode()),
            (Origin::Input(_), Outcome::Error(_)) => {
                let why = response.outcome.complaint().unwrap_or_default();
                self.fail(
                    ticket,
                    Failure::unknown(format!("the client refused what {} asked of it: {why}", self.name)),
                    now,
                );
            }
            (Origin::Input(key), answer) => {
                let mut answers =
                    call.continuation.get("inputResponses").and_then(Json::object).unwrap_or_default();
                answers.set(key, answer.to_json());
                call.continuation.set("inputResponses", answers.to_json());
                self.resume_if_answered(ticket, now);
            }
        }
    }

    fn resume_if_answered(&mut self, ticket: Ticket, now: Instant) {
        let id = self.ids.next();
        if let Some(call) = self.calls.get_mut(&ticket).filter(|call| call.questions.is_empty()) {
            call.id = id;
            self.dispatch(ticket, now);
        }
    }

    /// Cancels a question at the client, since the robot no longer wants the answer.
    pub(super) fn withdraw_question(&mut self, its_id: &Json) {
        let origin = Origin::Request(its_id.clone());
        for call in self.calls.values_mut() {
            for question in call.questions.extract_if(.., |question| question.origin == origin) {
                call.mailbox.offer(cancellation(question.id), usize::MAX);
            }
        }
    }

    /// Leaves neither side waiting when a call ends with questions open.
    pub(super) fn drop_questions(&mut self, call: &Call) {
        for Question { id, origin } in &call.questions {
            call.mailbox.offer(cancellation(*id), usize::MAX);
            if let Origin::Request(its_id) = origin {
                self.tell_robot(
                    Response::new(its_id.clone(), Outcome::error(code::INTERNAL_ERROR, "the call has ended"))
                        .encode(),
                );
            }
        }
    }
}
