//! What a client is sent for one request, as a stream of events.

use std::collections::BTreeSet;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use fleet_credentials::Caller;
use fleet_mcp::Failure;
use fleet_mcp::endpoint::COMBINED;
use fleet_mcp::wire::{Json, Outcome, Response};
use futures_util::stream::{self, Stream, StreamExt};
use tokio::task::AbortHandle;

use super::{Event, Events};
use crate::bridge::dialect::{self, Source};
use crate::bridge::mailbox::{self, Mail, Receiver, Sender};
use crate::bridge::{Bridge, ClientRequest, Interest, Session, Ticket, Via};
use crate::policy::Gate;
use crate::wire::List;

/// The events of a call that was submitted to the dispatcher.
pub fn of_call(bridge: &Rc<Bridge>, request: Rc<ClientRequest>, ticket: Ticket, mailbox: Receiver) -> Events {
    Exchange::new(bridge, request, mailbox, OnLeaving::HangUp(ticket)).boxed_local()
}

/// The events of a call that `task` answers. With `is_cancellable` the task ends if the caller leaves.
pub fn of_task<F: Future<Output = ()> + 'static>(
    bridge: &Rc<Bridge>,
    request: Rc<ClientRequest>,
    is_cancellable: bool,
    task: impl FnOnce(Sender) -> F,
) -> Events {
    let (sender, mailbox) = mailbox::open();
    let task = tokio::task::spawn_local(task(sender)).abort_handle();
    let on_leaving = if is_cancellable { OnLeaving::Abort(task) } else { OnLeaving::Nothing };
    let mut exchange = Exchange::new(bridge, request, mailbox, on_leaving);
    exchange.source = Source::Fleet;
    exchange.boxed_local()
}

pub fn of_listen(
    bridge: &Rc<Bridge>,
    request: ClientRequest,
    lists: Vec<List>,
    uris: BTreeSet<String>,
) -> Events {
    let ((sender, mailbox), revocation) = (mailbox::open(), revocation_of(&request.client.caller));
    let id = request.message.id.clone().unwrap_or(Json::NULL);
    bridge.add_subscriber(Interest::Listen { id, lists, uris }, sender);
    Exchange::new(bridge, Rc::new(request), mailbox, OnLeaving::Unsubscribe)
        .take_until(revocation)
        .boxed_local()
}

pub fn session_events(bridge: &Bridge, session: Rc<Session>, caller: &Caller) -> Events {
    let (sender, mailbox) = mailbox::open();
    bridge.add_subscriber(Interest::Session(session), sender);
    let event = |mail| if let Some(Mail::Interim(event)) = mail { Some(Event::Interim(event)) } else { None };
    stream::poll_fn(move |context| mailbox.poll(context).map(event))
        .take_until(revocation_of(caller))
        .boxed_local()
}

fn revocation_of(caller: &Caller) -> impl Future<Output = ()> + use<> {
    caller.revocation.clone().cancelled_owned()
}

/// The events of a request that fleet answers at once.
pub fn own(bridge: &Bridge, request: &ClientRequest, outcome: Outcome) -> Events {
    once_recorded(bridge, for_client(bridge, request, Response::new(Json::NULL, outcome), Source::Fleet))
}

pub fn refusal(bridge: &Bridge, request: &ClientRequest, failure: &Failure) -> Events {
    bridge.record_refusal(request, failure);
    own(bridge, request, Outcome::failed(failure, &request.message.method))
}

/// Yields `last` once the audit is written or has stalled, so that a call is on record before its
/// caller hears of its end.
pub fn once_recorded(bridge: &Bridge, last: Event) -> Events {
    let recorder = Rc::clone(&bridge.recorder);
    let recorded = async move {
        recorder.calls.settle().await;
        last
    };
    stream::once(recorded).boxed_local()
}

/// A call that waits outside any dispatcher. If its caller leaves meanwhile, dropping this records it.
pub struct Waiting(Option<(Rc<Bridge>, Rc<ClientRequest>)>);

impl Waiting {
    pub fn new(bridge: &Rc<Bridge>, request: Rc<ClientRequest>) -> Self {
        Self(Some((Rc::clone(bridge), request)))
    }

    pub fn end(mut self) {
        self.0 = None;
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        if let Some((bridge, request)) = &self.0 {
            bridge.record_refusal(request, &Failure::not_sent("its caller left"));
        }
    }
}

struct Exchange {
    bridge: Rc<Bridge>,
    request: Rc<ClientRequest>,
    mailbox: Receiver,
    source: Source,
    on_leaving: OnLeaving,
    /// Set once the response has come, and holds it back while the audit is slow.
    rest: Option<Events>,
}

enum OnLeaving {
    HangUp(Ticket),
    Abort(AbortHandle),
    Unsubscribe,
    Nothing,
}

impl Exchange {
    fn new(
        bridge: &Rc<Bridge>,
        request: Rc<ClientRequest>,
        mailbox: Receiver,
        on_leaving: OnLeaving,
    ) -> Self {
        Self { bridge: Rc::clone(bridge), request, mailbox, source: Source::Robot, on_leaving, rest: None }
    }
}

impl Stream for Exchange {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Event>> {
        if let Some(rest) = &mut self.rest {
            return rest.poll_next_unpin(context);
        }
        let (response, source) = match std::task::ready!(self.mailbox.poll(context)) {
            None => return Poll::Ready(None),
            Some(Mail::Interim(message)) => return Poll::Ready(Some(Event::Interim(message))),
            Some(Mail::Reply(response)) => (response, self.source),
            Some(Mail::Failed(failure)) => (
                Response::new(Json::NULL, Outcome::failed(&failure, &self.request.message.method)),
                Source::Fleet,
            ),
        };
        let last = for_client(&self.bridge, &self.request, response, source);
        self.bridge.recorder.calls.flush();
        if self.bridge.recorder.calls.is_settled() {
            self.rest = Some(stream::empty().boxed_local());
            return Poll::Ready(Some(last));
        }
        self.rest = Some(once_recorded(&self.bridge, last));
        self.poll_next(context)
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        match &self.on_leaving {
            OnLeaving::Unsubscribe => self.bridge.resync(),
            _ if self.rest.is_some() => {}
            OnLeaving::HangUp(ticket) => self.bridge.hang_up(*ticket),
            OnLeaving::Abort(task) => task.abort(),
            OnLeaving::Nothing => {}
        }
    }
}

/// Makes a response this client's: its id, its dialect, and only the tools that it may see.
fn for_client(bridge: &Bridge, request: &ClientRequest, mut response: Response, source: Source) -> Event {
    let (method, profile) = (request.message.method.as_str(), bridge.profile());
    if let ("tools/list", Outcome::Result(result), Some(profile)) = (method, &mut response.outcome, &profile)
    {
        let gate =
            Gate { name: &bridge.name, robot: &bridge.robot(), profile, caller: &request.client.caller };
        if !gate.shows_all() && bridge.name != COMBINED {
            result.edit_items("tools", |tool| {
                let name = tool.text("name").unwrap_or_default().into_owned();
                gate.narrow(&name, tool);
                request.via == Via::Hub || (!name.is_empty() && gate.shows(&name))
            });
            // What differs by caller must not be cached as public.
            result.take("cacheScope");
        }
    }
    let caller = &request.client.caller;
    if let Outcome::Result(result) = &mut response.outcome
        && caller.bounds().is_some_and(|bounds| bounds.resources.is_some())
        && method.starts_with("resources/")
    {
        for (list, key) in [("resources", "uri"), ("resourceTemplates", "uriTemplate")] {
            result.edit_items(list, |item| item.text(key).is_some_and(|uri| caller.has_resource(&uri)));
        }
        result.take("cacheScope");
    }
    dialect::for_client(&mut response.outcome, method, request.client.revision(), source, profile.as_deref());
    response.id = request.message.id.clone().unwrap_or(Json::NULL);
    Event::Response(response)
}
