//! What becomes of a member's frame.

use std::rc::Rc;
use std::time::Instant;

use bytes::Bytes;
use fleet_mcp::topic::{GATEWAY, Permission, method};
use fleet_mcp::wire::{Json, Message, Request, readable};

use super::{Call, Router};
use crate::frame::ids_in;
use crate::{Cause, Frame, Participant, Refusal};

const MAX_OPEN_CALLS: usize = 256;
const MAX_FREE: usize = 16 << 10;

/// A frame for a robot or the gateway. Neither has a socket, so the proxy handles it.
pub struct Handover {
    pub frame: Frame,
    pub addressee: String,
    /// Why the frame may not pass, unless it turns out to be a stop.
    pub refusal: Option<Refusal>,
    /// Whether the frame is in the history, as its answer then will be.
    pub is_kept: bool,
}

fn is_opening(request: &Request) -> bool {
    matches!(request.method.as_str(), "initialize" | "ping")
}

impl Router {
    pub fn receive(
        &mut self,
        participant: &Rc<Participant>,
        bytes: &Bytes,
        now: Instant,
    ) -> Option<Handover> {
        if !self.is_member(participant) || participant.caller.is_revoked() {
            return None;
        }
        let routed = match Frame::read(bytes, participant.id()) {
            Ok(frame) => self.route(participant, frame, now),
            Err(refusal) => self.hand_over_mended(participant, bytes, refusal).map(Some),
        };
        routed.unwrap_or_else(|refusal| {
            self.refuse(participant, ids_in(bytes), &refusal);
            None
        })
    }

    /// A call that is refused for an odd value may be a stop, which passes with that value mended.
    fn hand_over_mended(
        &self,
        participant: &Participant,
        bytes: &Bytes,
        refusal: Refusal,
    ) -> Result<Handover, Refusal> {
        let frame = Frame::read(&readable(&String::from_utf8_lossy(bytes)).into(), participant.id()).ok();
        let call = frame.filter(|frame| frame.request().is_some_and(|request| request.id.is_some()));
        match call.and_then(|frame| Some((self.served_addressee(participant, &frame)?, frame))) {
            Some((addressee, frame)) => {
                Ok(Handover { frame, addressee, refusal: Some(refusal), is_kept: false })
            }
            None => Err(refusal),
        }
    }

    /// The frame's only addressee, if that is the gateway or a robot that its sender reaches.
    fn served_addressee(&self, participant: &Participant, frame: &Frame) -> Option<String> {
        let is_robot = |id: &str| {
            // A call can still be cancelled when its robot has left the space.
            let is_here = self.spaces.has_robot(&participant.topic(), id)
                || frame.request().is_none_or(|request| request.id.is_none());
            self.robots.contains_key(id) && is_here && participant.caller.reaches(id)
        };
        frame.only_addressee().filter(|id| *id == GATEWAY || is_robot(id)).map(String::from)
    }

    fn route(
        &mut self,
        participant: &Participant,
        frame: Frame,
        now: Instant,
    ) -> Result<Option<Handover>, Refusal> {
        let (topic, size) = (&participant.topic(), frame.envelope.payload.as_bytes().len());
        let is_chat = frame.request().is_some_and(|request| request.method == method::CHAT);
        if let Some(addressee) = self.served_addressee(participant, &frame).filter(|_| !is_chat) {
            // Handshakes and pings are not rate-limited, since a client may need them before
            // it can stop a robot.
            let is_free = frame
                .request()
                .is_none_or(|request| request.id.is_none() || (is_opening(request) && size <= MAX_FREE));
            let refusal =
                if is_free { None } else { self.check_handover(participant, topic, &frame, now).err() };
            let is_kept = !is_free && refusal.is_none();
            if is_kept {
                self.pass_on(topic, frame.envelope.clone(), true);
            }
            return Ok(Some(Handover { frame, addressee, refusal, is_kept }));
        }
        match &frame.message {
            Message::Response(response) => self.end_call(participant, topic, &frame, &response.id)?,
            Message::Request(request @ Request { id: Some(id), .. }) => {
                self.spaces.require(&participant.caller, topic, Permission::CallPeers)?;
                self.spend(&participant.caller, size, now)?;
                self.begin_call(participant, topic, &frame, (request, id), now)?;
            }
            Message::Request(request) if self.cancels_a_call(participant, topic, &frame, request) => {}
            Message::Request(_) => {
                self.spaces.require(&participant.caller, topic, Permission::Chat)?;
                self.spend(&participant.caller, size, now)?;
                if is_chat || frame.only_addressee().is_none() {
                    self.spend_on_all(&participant.caller, now)?;
                }
            }
        }
        let is_kept = frame.request().is_none_or(|request| request.method != method::PROGRESS);
        self.pass_on(topic, frame.envelope, is_kept);
        Ok(None)
    }

    fn check_handover(
        &mut self,
        participant: &Participant,
        topic: &str,
        frame: &Frame,
        now: Instant,
    ) -> Result<(), Refusal> {
        let is_list = frame.request().is_some_and(|request| request.method == "tools/list");
        if frame.only_addressee() != Some(GATEWAY) && !is_list {
            self.spaces.require(&participant.caller, topic, Permission::CallRobots)?;
        }
        self.spend(&participant.caller, frame.envelope.payload.as_bytes().len(), now)
    }

    fn begin_call(
        &mut self,
        participant: &Participant,
        topic: &str,
        frame: &Frame,
        (request, id): (&Request, &Json),
        now: Instant,
    ) -> Result<(), Refusal> {
        let (caller, callee) = (&participant.caller, frame.only_addressee().unwrap_or_default());
        let present =
            self.member(topic, callee).filter(|member| !member.participant.is_dismissed()).ok_or_else(
                || Refusal::new(Cause::Absent, format!("{callee:?} is not in this topic; see who is")),
            )?;
        if !self.spaces.rights(&present.participant.caller, topic).allow(Permission::CallPeers) {
            return Err(Refusal::forbidden(format!("{callee} only observes here, and cannot answer")));
        }
        let tool = request.tool();
        let is_harmless = is_opening(request) || fleet_mcp::is_known_to_read(&request.method);
        if !tool.map_or(is_harmless || caller.has_all_tools(), |tool| caller.has_tool(&tool)) {
            return Err(Refusal::forbidden("this is not among the tools of your key; ask an admin"));
        }
        let Some(calls) = self.member_mut(topic, participant.id()).map(|member| &mut member.calls) else {
            return Ok(());
        };
        if calls.len() >= MAX_OPEN_CALLS {
            let why = format!("you have {MAX_OPEN_CALLS} open calls; wait for some, or cancel them");
            return Err(Refusal::new(Cause::TooManyCalls, why));
        } else if calls.contains_key(&frame.envelope.id) {
            return Err(Refusal::invalid("an open call has this envelope's id; give each its own"));
        } else if !is_harmless {
            caller.spend(now).map_err(Refusal::of_rate)?;
        }
        calls.insert(frame.envelope.id.clone(), Call { callee: callee.to_owned(), id: id.clone() });
        Ok(())
    }

    fn end_call(
        &mut self,
        participant: &Participant,
        topic: &str,
        frame: &Frame,
        id: &Json,
    ) -> Result<(), Refusal> {
        let mut end = || {
            let calls = &mut self.member_mut(topic, frame.only_addressee()?)?.calls;
            let envelope = frame.envelope.correlation_id.as_ref()?;
            calls.get(envelope).filter(|call| call.callee == participant.id() && call.id.is_same_id(id))?;
            calls.remove(envelope)
        };
        end().map(drop).ok_or_else(|| {
            let why =
                "no open call to you has this caller, correlation_id and id; it may have been cancelled";
            Refusal::new(Cause::NoSuchCall, why)
        })
    }

    fn cancels_a_call(
        &mut self,
        participant: &Participant,
        topic: &str,
        frame: &Frame,
        request: &Request,
    ) -> bool {
        let mut cancel = || {
            let id = request.params.get("requestId").filter(|_| request.method == method::CANCELLED)?;
            let (callee, calls) =
                (frame.only_addressee()?, &mut self.member_mut(topic, participant.id())?.calls);
            calls.extract_if(|_, call| call.callee == callee && call.id.is_same_id(id)).last()
        };
        cancel().is_some()
    }
}
