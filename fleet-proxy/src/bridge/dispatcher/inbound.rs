//! What comes from the robot, and whom it is for.

use std::borrow::Cow;
use std::rc::Rc;
use std::time::Instant;

use bytes::Bytes;
use fleet_mcp::wire::{Json, Message, Object, Outcome, Request, Response};
use fleet_mcp::{Failure, far, key};

use super::{Call, Dispatcher, Stage, Ticket};
use crate::bridge::Via;
use crate::bridge::call_log::CallUpdate;
use crate::bridge::health::Health;
use crate::bridge::mailbox::Mail;
use crate::bridge::photo::Photo;
use crate::bridge::session::Level;
use crate::wire::{Line, List, recognisable_ids};

const MAX_TASKS: usize = 4096;

impl Dispatcher {
    pub fn handle_line(&mut self, line: Line, now: Instant) {
        match line {
            Line::Whole(line) if line.trim_ascii().is_empty() => {}
            Line::Whole(line) => match parse(&line) {
                Some(Message::Response(response)) => self.on_response(response, now),
                Some(Message::Request(request)) if request.id.as_ref().is_some_and(|id| !id.is_null()) => {
                    self.on_request(request)
                }
                Some(Message::Request(notification)) => self.on_notification(notification, now),
                None => self.on_unusable(&line, "is not valid JSON; see its log", now),
            },
            Line::TooLong(ends) => {
                let why = format!("is over {} bytes (limits.max_reply)", self.limits.max_reply);
                self.on_unusable(&ends, &why, now);
            }
        }
    }

    pub fn announce_change(&mut self, list: List) {
        self.subscribers.publish(
            Request::new(None, &list.changed_notification(), Object::default()),
            self.limits.max_queue,
        );
    }

    fn on_unusable(&mut self, line: &[u8], why: &str, now: Instant) {
        self.call_log.log_limited("stdout", line, now);
        for id in recognisable_ids(line) {
            let failure = Failure::unknown(format!("the reply of {} {why}", self.name));
            if let Some(ticket) = self.sent_as(id) {
                self.fail(ticket, failure, now);
            } else if let Some(waiter) = self.link.as_mut().and_then(|link| link.own.remove(&id)) {
                waiter.post(Mail::Failed(failure));
            }
        }
    }

    fn on_response(&mut self, response: Response, now: Instant) {
        self.note_life(now);
        let Some(id) = our_id(&response.id) else {
            return self.call_log.log_limited("stdout", &response.encode(), now);
        };
        if let Some(ticket) = self.sent_as(id) {
            self.on_reply(ticket, response, now);
        } else if let Some(waiter) = self.link.as_mut().and_then(|link| link.own.remove(&id)) {
            waiter.post(Mail::Reply(response));
        } else if self
            .link
            .as_mut()
            .and_then(|link| link.abandoned.take_if(|(call, _)| *call == id))
            .is_some()
        {
            self.dispatch_waiting(now);
        } else {
            self.on_listen_ended(id);
        }
    }

    pub(super) fn on_reply(&mut self, ticket: Ticket, response: Response, now: Instant) {
        let Some(call) = self.calls.get(&ticket) else { return };
        if let Outcome::Result(result) = &response.outcome {
            match result.get("resultType").map(Json::as_bytes) {
                Some(br#""input_required""#) if call.request.client.session.is_some() => {
                    return self.ask_client(ticket, result, now);
                }
                Some(br#""task""#) => {
                    self.tasks.extend(
                        result
                            .text("taskId")
                            .map(|id| (id.into_owned(), call.request.client.caller.id.to_string())),
                    );
                    self.tasks.drain(..self.tasks.len().saturating_sub(MAX_TASKS));
                }
                _ => {}
            }
        }
        if matches!(call.request.via, Via::Batch | Via::Fleet) && !response.outcome.is_complete() {
            let why =
                format!("{} did not finish it, and needs a client that can answer or follow it", self.name);
            return self.fail(ticket, Failure::unknown(why), now);
        }
        let Some(call) = self.calls.remove(&ticket) else { return };
        let (verdict, complaint) = self.judge_answer(&response.outcome);
        if call.is_kept {
            self.call_log.note(&format!("a stop that was kept has been answered: {}", verdict.as_str()));
        } else if !call.request.is_list() {
            let (detail, took, is_known) = (&complaint, now - call.arrived, self.is_known(&call.request));
            self.call_log.call(
                &call.request,
                CallUpdate { id: ticket, verdict, detail, answer: Some(&response.outcome), took, is_known },
            );
        }
        // A server that moves nothing has no camera, and its pictures may be for one caller alone.
        if let Some(photo) = Photo::in_answer(call.request.tool.as_deref(), &response.outcome)
            && self.profile.as_ref().is_some_and(|profile| profile.moves())
        {
            self.photo = Some(Rc::new(photo));
        }
        self.finish(ticket, call, Mail::Reply(response), now);
    }

    fn on_notification(&mut self, notification: Request, now: Instant) {
        let subscription = notification.meta.get(key::SUBSCRIPTION_ID).map(our_id);
        match (notification.method.as_str(), subscription) {
            ("notifications/progress", _) => self.on_progress(notification, now),
            ("notifications/message", _) => self.on_log(&notification, now),
            (far::APPROVALS, _) => self.on_far_approvals(&notification.params, now),
            (far::INTERRUPTED, _) => self.on_far_interrupted(&notification.params, now),
            (far::APPROVED, _) => drop(self.on_far_approved(&notification.params)),
            ("notifications/cancelled", _) => {
                let Some(id) = notification.params.get("requestId") else { return };
                self.withdraw_question(id);
                our_id(id).into_iter().for_each(|id| self.on_listen_ended(id));
            }
            ("notifications/subscriptions/acknowledged", Some(Some(id))) => {
                self.on_acknowledged(id, &notification)
            }
            // Drops events of a listen that was replaced, or that an earlier proxy made.
            (_, Some(id)) if id.is_none() || id != self.link.as_ref().and_then(|link| link.listening) => {}
            (method, _) if method.starts_with("notifications/tasks") => {}
            (method, _) => {
                let changed: Vec<_> =
                    List::ALL.into_iter().filter(|list| list.changed_notification() == method).collect();
                let is_for_all = !changed.is_empty() || method == "notifications/resources/updated";
                if !changed.is_empty() {
                    self.stale.retain(|list| !changed.contains(list));
                    self.stale.extend(changed);
                    self.wakers.resync.notify_one();
                }
                if is_for_all || self.calls.is_empty() {
                    self.subscribers.publish(notification, self.limits.max_queue);
                } else if let Some(call) = self.only_call(|_| true) {
                    call.offer(&notification, self.limits.max_queue);
                }
            }
        }
    }

    fn on_progress(&mut self, mut progress: Request, now: Instant) {
        let ticket =
            progress.params.get(key::PROGRESS_TOKEN).and_then(our_id).and_then(|id| self.sent_as(id));
        let Some(call) = ticket.and_then(|ticket| self.calls.get_mut(&ticket)) else { return };
        call.deadline = now + self.robot.call_timeout;
        if let Some(token) = call.request.progress_token() {
            progress.params.set(key::PROGRESS_TOKEN, token.clone());
            call.offer(&progress, self.limits.max_queue);
        }
        self.note_life(now);
    }

    /// A log message names no call, so it goes to a client only when there is no doubt whose it is.
    fn on_log(&mut self, message: &Request, now: Instant) {
        let level = message.params.get("level").and_then(Json::read).unwrap_or(Level::Info);
        let data = message.params.get("data").unwrap_or(&Json::NULL).clone();
        let text = data.text().unwrap_or_else(|| String::from_utf8_lossy(data.as_bytes()));
        // A far robot's message comes with its host's log.
        if self.robot.far.is_none() {
            self.call_log.log_limited(&format!("{level:?}").to_lowercase(), text.as_bytes(), now);
        }

        // A stateless robot logs only for requests that name a level.
        let has_sessions = self.profile.as_ref().is_some_and(|profile| profile.revision.has_sessions());
        let is_far = self.robot.far.is_some();
        let Some(call) =
            self.only_call(|call| has_sessions || call.request.level_for_robot(is_far).is_some())
        else {
            return;
        };
        if call.request.wanted_level().is_some_and(|wanted| level >= wanted) {
            call.offer(message, self.limits.max_queue);
        }
    }

    fn note_life(&mut self, now: Instant) {
        self.link.iter_mut().for_each(|link| (link.health, link.inherited) = (Health::heard_at(now), None));
    }

    pub(super) fn sent_as(&self, id: u64) -> Option<Ticket> {
        let is_it = |(_, call): &(&Ticket, &Call)| call.id == id && matches!(call.stage, Stage::Sent(_));
        self.calls
            .get_key_value(&id)
            .filter(is_it)
            .or_else(|| self.calls.iter().find(is_it))
            .map(|(ticket, _)| *ticket)
    }

    /// The call at the robot that satisfies `could_own`, if there is exactly one.
    pub(super) fn only_call(&self, could_own: impl Fn(&Call) -> bool) -> Option<&Call> {
        let mut candidates = self.calls.values().filter(|call| {
            matches!(call.stage, Stage::Sent(_)) && !call.request.is_list() && could_own(call)
        });
        candidates.next().filter(|_| candidates.next().is_none())
    }
}

impl Call {
    /// Sends the client a notification, or drops it if the client is behind. The reply always has room.
    pub(super) fn offer(&self, notification: &Request, limit: usize) {
        if self.request.client.streams {
            self.mailbox.offer(notification.encode(), limit);
        }
    }
}

/// Tolerates bytes that are not UTF-8, and a reply that follows stray output on the same line.
fn parse(line: &Bytes) -> Option<Message> {
    let start = memchr::memchr(b'{', line)?;
    let json = line.slice(start..);
    let message = Message::parse(&json).ok().or_else(|| match String::from_utf8_lossy(&json) {
        Cow::Owned(repaired) => Message::parse(&repaired.into()).ok(),
        Cow::Borrowed(_) => None,
    })?;
    // A request after other text is a debugging print of what the robot received.
    (matches!(message, Message::Response(_)) || line[..start].trim_ascii().is_empty()).then_some(message)
}

/// Reads an id that the bridge gave out, even if the robot has made it a string or a float.
fn our_id(id: &Json) -> Option<u64> {
    let text = std::str::from_utf8(id.as_bytes()).ok()?.trim_matches('"');
    text.strip_suffix(".0").unwrap_or(text).parse().ok()
}
