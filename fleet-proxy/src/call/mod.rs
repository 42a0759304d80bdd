//! The one path of every request. HTTP, `fleet_call`, topics and the console's socket all enter at
//! [`submit`], and only translate what comes out.
//!
//! A tool call passes these phases, in [`send`]: find the tool, classify, admit, send. The robot's
//! dispatcher records it, and `reply` makes the answer the client's own.
//!
//! A stop is with its robot's dispatcher, or with a task of its own, by the time [`submit`] returns. So
//! nothing that a transport does afterwards, such as dropping the events, can lose it.

pub mod batch;
pub mod estop;
mod methods;
pub mod mission;
pub mod places;
mod reply;
mod route;
mod states;

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use fleet_mcp::declaration::Capability;
use fleet_mcp::endpoint::FLEET;
use fleet_mcp::wire::{Json, MAX_VALUES, Outcome, Request, Response};
use fleet_mcp::{Asked, Failure, code, mirror};
use futures_util::stream::LocalBoxStream;

use crate::bridge::{Bridge, Client, ClientRequest, Robots, Via};
use crate::policy::Class;
use crate::wire::{Profile, Tool};

pub use methods::{NeedsId, answer_robot, end_session, initialize, notify};
pub use reply::session_events;

/// An action that took longer to reach the gate rests on a decision that is too old.
const MAX_AGE: Duration = Duration::from_secs(5);
const MAX_TOOL_NAME: usize = 1024;
/// Bounds a request to the fleet's own tools, which are parsed on the thread that carries stops.
const MAX_OWN_REQUEST: usize = 64 << 10;

pub struct CallPath {
    pub robots: Rc<Robots>,
    pub missions: mission::Missions,
    /// Counts the calls that wait for a robot's first start; each holds a reference.
    waiting_calls: Rc<()>,
    last_estop: Cell<Option<Instant>>,
}

impl CallPath {
    pub fn new(robots: Rc<Robots>, state: fleet_state::StateDir) -> Self {
        Self {
            robots,
            missions: mission::Missions::new(state),
            waiting_calls: Rc::default(),
            last_estop: Cell::default(),
        }
    }

    /// The calls and missions that wait for approval, as far as this admin reaches.
    pub fn approvals(&self, admin: &fleet_credentials::Caller) -> Vec<serde_json::Value> {
        let calls = self.robots.reached_by(admin).flat_map(|bridge| bridge.approvals());
        calls.chain(self.missions.approvals(admin)).collect()
    }

    pub fn note_estop(&self) {
        self.last_estop.set(Some(Instant::now()));
    }

    /// Whether an e-stop came after `asked`. A `fleet_resume` that was asked earlier must not undo it.
    pub fn has_estop_since(&self, asked: Instant) -> bool {
        self.last_estop.get().is_some_and(|estop| asked < estop)
    }
}

/// A request as a transport has read it.
#[derive(Clone)]
pub struct Incoming {
    pub request: Request,
    pub client: Client,
    pub asked: Asked,
    pub restriction: Option<Restriction>,
    /// The `Mcp-Param-…` headers, where the transport has them and they must match the arguments.
    pub param_headers: Option<Vec<(String, String)>>,
    pub via: Via,
}

/// Lets a request pass only if it turns out to be harmless.
#[derive(Clone)]
pub enum Restriction {
    /// Only a stop passes; any other request yields [`Event::NotAStop`]. That is recorded only if there
    /// is a failure here.
    StopsOnly(Option<Failure>),
    /// Reads and stops pass; an action gets this failure.
    NoActions(Failure),
}

/// What a request yields. Dropping the stream means that the caller has left.
pub type Events = LocalBoxStream<'static, Event>;

pub enum Event {
    /// An encoded notification or request for the client.
    Interim(Bytes),
    /// The last event. It has the request's id and the client's dialect.
    Response(Response),
    /// The only event of a request that [`Restriction::StopsOnly`] has kept out.
    NotAStop,
}

impl Incoming {
    pub fn new(request: Request, client: Client, asked: Asked) -> Self {
        Self { request, client, asked, restriction: None, param_headers: None, via: Via::Direct }
    }

    fn is_stops_only(&self) -> bool {
        matches!(self.restriction, Some(Restriction::StopsOnly(_)))
    }

    /// Keeps the narrower of two restrictions, or else the first.
    fn restrict(&mut self, restriction: Restriction) {
        if self.restriction.is_none()
            || (!self.is_stops_only() && matches!(restriction, Restriction::StopsOnly(_)))
        {
            self.restriction = Some(restriction);
        }
    }

    fn restrict_if_stale(&mut self) {
        self.restrict_if_long_since(self.asked.earliest);
    }

    fn restrict_if_long_since(&mut self, moment: Instant) {
        if moment.elapsed() > MAX_AGE {
            let why = format!("it was held up for over {} s on its way to the gate", MAX_AGE.as_secs());
            self.restrict(Restriction::NoActions(Failure::not_sent(why)));
        }
    }

    /// Applies a cancellation that came while the request waited outside the dispatcher.
    fn restrict_if_cancelled(&mut self) {
        let is_cancelled = self.client.session.as_ref().is_some_and(|session| {
            self.request.id.as_ref().is_some_and(|id| session.has_cancelled(id))
                || session.choices.borrow().has_ended
        });
        if is_cancelled {
            self.restrict(Restriction::NoActions(Failure::not_sent("its caller cancelled it")));
        }
    }

    fn classified_as(self, tool: Option<String>, class: Class) -> ClientRequest {
        let Self { request, client, asked, via, .. } = self;
        ClientRequest { message: request, client, tool, class, asked, via, states: None }
    }

    /// For a request that ends before any robot's tools are consulted.
    fn into_unclassified(self) -> ClientRequest {
        let (tool, class) = (self.request.tool(), Class::of_method(&self.request.method));
        self.classified_as(tool, class)
    }
}

/// Starts a request. `endpoint` is the bridge that the caller addressed: a robot's, `/fleet/mcp` or `/mcp`.
pub fn submit(path: &Rc<CallPath>, endpoint: &Rc<Bridge>, mut incoming: Incoming) -> Events {
    if incoming.request.method == fleet_mcp::STOP_METHOD {
        "tools/call".clone_into(&mut incoming.request.method);
        incoming.restrict(Restriction::StopsOnly(None));
    }
    incoming.restrict_if_stale();
    if let Some((session, id)) = incoming.client.session.as_ref().zip(incoming.request.id.as_ref()) {
        session.forget_cancelled(id);
    }
    let tool = incoming.request.tool();
    if tool.is_some() {
        incoming.request.decode_arguments();
    }
    match tool {
        Some(tool) if tool.len() > MAX_TOOL_NAME => {
            let failure = Failure::denied(format!("a tool's name may have {MAX_TOOL_NAME} bytes"));
            refuse(endpoint, incoming, &failure)
        }
        Some(tool) => route::tool_call(path, endpoint, tool, incoming),
        None if incoming.is_stops_only() => not_a_stop(endpoint, incoming),
        None => methods::request(path, endpoint, incoming),
    }
}

/// Classifies and admits a request, and submits it to `bridge`. It does not wait for a missing profile.
fn send(path: &Rc<CallPath>, bridge: &Rc<Bridge>, tool: Option<String>, mut incoming: Incoming) -> Events {
    match tool.as_deref().filter(|_| bridge.name == FLEET) {
        Some(estop::NAME) => return estop::run(path, bridge, incoming),
        Some(batch::NAME) => return batch::run(path, bridge, incoming),
        Some(places::GO_TO) => return places::go_to(path, bridge, incoming),
        Some(name) if mission::TOOLS.contains(&name) => return mission::serve(path, bridge, name, incoming),
        _ => {}
    }
    incoming.client.caller = incoming.client.caller.on(&bridge.name);
    let profile = bridge.profile();
    let (tool, class) = classify(bridge, profile.as_deref(), tool, &mut incoming.request);
    if class != Class::Stop {
        if incoming.is_stops_only() {
            return not_a_stop(bridge, incoming);
        }
        let listed = profile.as_ref().zip(tool.as_ref()).and_then(|(profile, tool)| profile.tool(tool));
        if let Err(failure) = admit(bridge, profile.as_deref(), class, &incoming) {
            return reply::refusal(bridge, &incoming.classified_as(tool, class), &failure);
        } else if let Err(why) = check_param_headers(listed, &incoming) {
            let request = incoming.classified_as(tool, class);
            bridge.record_refusal(&request, &Failure::denied(&why));
            return reply::own(bridge, &request, Outcome::error(code::HEADER_MISMATCH, why));
        } else if let Some(own_tool) = listed.filter(|_| bridge.name == FLEET) {
            coerce_arguments(own_tool, &mut incoming.request);
        } else if profile
            .as_ref()
            .zip(listed)
            .is_some_and(|(it, tool)| it.declaration().wants_states(&tool.name))
        {
            return states::send(path, bridge, incoming.classified_as(tool, class));
        }
    }
    let request = Rc::new(incoming.classified_as(tool, class));
    let (ticket, mailbox) = bridge.submit(Rc::clone(&request));
    reply::of_call(bridge, request, ticket, mailbox)
}

/// Finds the call's class, and gives the tool its own name if it was called by its name at `/mcp`.
fn classify(
    bridge: &Bridge,
    profile: Option<&Profile>,
    tool: Option<String>,
    request: &mut Request,
) -> (Option<String>, Class) {
    let Some(mut name) = tool else {
        let is_check = request.method == fleet_mcp::CHECK_METHOD
            && profile.is_some_and(|it| it.declaration().lists(Capability::Check));
        return (None, if is_check { Class::ReadOnly } else { Class::of_method(&request.method) });
    };
    if let Some(own) =
        profile.and_then(|it| it.tool_by_either_name(&bridge.name, &name)).filter(|it| it.name != name)
    {
        name.clone_from(&own.name);
        request.params.set("name", Json::of(&name));
    }
    let class = Class::of_call(&bridge.robot(), profile, &name, request);
    (Some(name), class)
}

/// Applies the rules that are checked only once. The dispatcher applies those that must also
/// hold after a wait.
fn admit(
    bridge: &Bridge,
    profile: Option<&Profile>,
    class: Class,
    incoming: &Incoming,
) -> Result<(), Failure> {
    let profile = profile.ok_or_else(|| bridge.absence())?;
    match &incoming.restriction {
        Some(Restriction::NoActions(failure)) if class == Class::Action => Err(failure.clone()),
        _ if profile.is_fleets_own && incoming.request.size() > MAX_OWN_REQUEST => {
            Err(Failure::denied("a request to the fleet's own tools may have 64 KiB; send less"))
        }
        // A kit parses a request whole, and reads no stop meanwhile.
        _ if profile.has_declaration() && incoming.request.has_many_values => Err(too_many_values()),
        _ => Ok(()),
    }
}

/// Lets fleet's own tools take quoted numbers. A robot's arguments are its own to read.
fn coerce_arguments(tool: &Tool, request: &mut Request) {
    if let Some(mut arguments) = request.params.get("arguments").and_then(Json::read) {
        fleet_mcp::tool::coerce(&mut arguments, &tool.definition.tree()["inputSchema"]);
        request.params.set("arguments", Json::of(&arguments));
    }
}

fn too_many_values() -> Failure {
    Failure::denied(format!("this request may have {MAX_VALUES} JSON values; send fewer"))
}

/// A stdio robot never sees headers, so comparing them with the arguments falls to fleet.
fn check_param_headers(tool: Option<&Tool>, incoming: &Incoming) -> Result<(), String> {
    let (Some(tool), Some(headers)) =
        (tool.filter(|tool| !tool.mirrored.is_empty()), &incoming.param_headers)
    else {
        return Ok(());
    };
    if incoming.request.has_many_values {
        return Err(too_many_values().why);
    }
    let arguments = incoming.request.params.get("arguments").map(Json::tree).unwrap_or_default();
    tool.mirrored.iter().try_for_each(|parameter| {
        let given = headers.iter().find(|(name, _)| name.eq_ignore_ascii_case(&parameter.header));
        mirror::check_encoded(
            &parameter.header,
            given.map(|(_, value)| &**value),
            parameter.text(&arguments).as_deref(),
        )
    })
}

/// Refuses a request without sending it to any robot.
fn refuse(bridge: &Rc<Bridge>, incoming: Incoming, failure: &Failure) -> Events {
    match incoming.is_stops_only() {
        true => not_a_stop(bridge, incoming),
        false => reply::refusal(bridge, &incoming.into_unclassified(), failure),
    }
}

fn not_a_stop(bridge: &Rc<Bridge>, mut incoming: Incoming) -> Events {
    if let Some(Restriction::StopsOnly(Some(failure))) = incoming.restriction.take() {
        let profile = bridge.profile();
        let (tool, class) =
            classify(bridge, profile.as_deref(), incoming.request.tool(), &mut incoming.request);
        bridge.record_refusal(&incoming.classified_as(tool, class), &failure);
    }
    reply::once_recorded(bridge, Event::NotAStop)
}

fn caller_left() -> Restriction {
    Restriction::StopsOnly(Some(Failure::not_sent("its caller left")))
}
