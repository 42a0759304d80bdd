//! What a client is sent for one request, as a stream of parts. Dropping the stream is how the bridge
//! learns that the client has hung up.

use std::collections::BTreeSet;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Instant;

use fleet_mcp::code;
use futures_util::stream::{self, Stream, StreamExt};
use hyper::StatusCode;

use super::reply::{Part, Parts};
use crate::bridge::dialect::{self, Source};
use crate::bridge::mailbox::{self, Mail, Receiver};
use crate::bridge::{Ask, Bridge, Interest, Session, Ticket};
use crate::gate::{Caller, Class, Gate};
use crate::names::HUB;
use crate::profile::{List, Profile};
use crate::wire::{Json, Outcome, Request, Response};
use fleet_mcp::Failure;

/// Hands a request to the robot's switchboard, which puts it before the gate.
pub fn forward(bridge: Rc<Bridge>, mut ask: Ask, profile: &Profile) -> Parts {
    ask.class = classify(&bridge, &ask, profile);
    let ask = Rc::new(ask);
    let (ticket, mailbox) = bridge.board().submit(Rc::clone(&ask), Instant::now());
    Exchange { bridge, ask, mailbox, open: Some(Open::Call(ticket)) }.boxed_local()
}

pub fn classify(bridge: &Bridge, ask: &Ask, profile: &Profile) -> Class {
    Gate { robot: &bridge.robot(), profile, caller: &ask.client.caller }
        .classify(&ask.request, ask.tool.as_deref())
}

pub fn listen(bridge: Rc<Bridge>, ask: &Ask, lists: Vec<List>, uris: BTreeSet<String>) -> Parts {
    let (sender, mailbox) = mailbox::open();
    let id = ask.request.id.clone().unwrap_or(Json::NULL);
    bridge.board().audience.join(Interest::Listen { id, lists, uris }, sender);
    Exchange { bridge, ask: Rc::new(ask.clone()), mailbox, open: Some(Open::Listen) }
        .take_until(revocation_of(&ask.client.caller))
        .boxed_local()
}

pub fn session_events(bridge: &Bridge, session: Rc<Session>, caller: &Caller) -> Parts {
    let (sender, mailbox) = mailbox::open();
    bridge.board().audience.join(Interest::Session(session), sender);
    let event = |mail| if let Some(Mail::Interim(event)) = mail { Some(Part::Interim(event)) } else { None };
    stream::poll_fn(move |context| mailbox.poll(context).map(event))
        .take_until(revocation_of(caller))
        .boxed_local()
}

fn revocation_of(caller: &Caller) -> impl Future<Output = ()> + use<> {
    caller.revocation.clone().cancelled_owned()
}

/// Fleet's own answer.
pub fn answer(bridge: &Bridge, ask: &Ask, outcome: Outcome) -> Parts {
    stream::iter([last(bridge, ask, Response::new(Json::NULL, outcome), Source::Fleet)]).boxed_local()
}

pub fn refuse(bridge: &Bridge, ask: &Ask, failure: &Failure) -> Parts {
    bridge.board().record_refusal(ask, failure);
    answer(bridge, ask, Outcome::failed(failure, &ask.request.method))
}

/// A response that needs no translating.
pub fn only(response: &Response) -> Parts {
    stream::iter([Part::Last(StatusCode::OK, response.encode().into())]).boxed_local()
}

pub fn after(notification: &Request, parts: Parts) -> Parts {
    stream::iter([Part::Interim(notification.encode().into())]).chain(parts).boxed_local()
}

struct Exchange {
    bridge: Rc<Bridge>,
    ask: Rc<Ask>,
    mailbox: Receiver,
    open: Option<Open>,
}

enum Open {
    Call(Ticket),
    Listen,
}

impl Stream for Exchange {
    type Item = Part;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Part>> {
        let (response, source) = match std::task::ready!(self.mailbox.poll(context)) {
            None => return Poll::Ready(None),
            Some(Mail::Interim(message)) => return Poll::Ready(Some(Part::Interim(message))),
            Some(Mail::Reply(response)) => (response, Source::Robot),
            Some(Mail::Failed(failure)) => (
                Response::new(Json::NULL, Outcome::failed(&failure, &self.ask.request.method)),
                Source::Fleet,
            ),
        };
        self.open.take_if(|open| matches!(open, Open::Call(_)));
        Poll::Ready(Some(last(&self.bridge, &self.ask, response, source)))
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        match self.open {
            Some(Open::Call(ticket)) => self.bridge.board().hang_up(ticket, Instant::now()),
            Some(Open::Listen) => self.bridge.board().bells.upkeep.notify_one(),
            None => {}
        }
    }
}

/// Makes a response this client's: its id, its dialect, and only the tools that it may see.
pub fn last(bridge: &Bridge, ask: &Ask, mut response: Response, source: Source) -> Part {
    // A call is on record before its caller hears of its end.
    bridge.recorder.flush();
    let (method, profile) = (ask.request.method.as_str(), bridge.profile());
    if let ("tools/list", Outcome::Result(result), Some(profile)) = (method, &mut response.outcome, &profile)
    {
        let gate = Gate { robot: &bridge.robot(), profile, caller: &ask.client.caller };
        if !gate.shows_all() && bridge.name != HUB {
            result.edit_items("tools", |tool| tool.text("name").is_some_and(|name| gate.shows(&name)));
            // What differs by caller must not be cached as public.
            result.take("cacheScope");
        }
    }
    dialect::for_client(&mut response.outcome, method, ask.client.revision(), source, profile.as_deref());
    response.id = ask.request.id.clone().unwrap_or(Json::NULL);
    let status = match response.outcome.error_code().filter(|_| ask.client.session.is_none()) {
        Some(code::METHOD_NOT_FOUND) => StatusCode::NOT_FOUND,
        Some(code::HEADER_MISMATCH | code::MISSING_CAPABILITY | code::UNSUPPORTED_VERSION) => {
            StatusCode::BAD_REQUEST
        }
        _ => StatusCode::OK,
    };
    Part::Last(status, response.encode().into())
}
