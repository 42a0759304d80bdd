//! A line of the hub's proxy on its way to a host: its deadline there, and what it overtakes.

use std::time::Duration;

use bytes::Bytes;
use fleet_mcp::far::{self, Sent};
use fleet_mcp::wire::{self as mcp, Json, Outcome, Response};
use fleet_mcp::{Cause, Failure, key};
use fleet_os::time::Uptime;

use crate::protocol::{self, Channel, Priority};
use crate::wire::Message;

pub const MAX_REQUEST: usize = 64 << 20;
/// A request is given this much longer on its way for each byte, which is what a link of 1 Mbit/s needs.
const TIME_FOR_A_BYTE: Duration = Duration::from_micros(8);

/// A request that waits in the channel.
pub struct Tag {
    pub stream: u64,
    id: Option<Json>,
    method: String,
    is_action: bool,
}

pub struct Deadlines<'a> {
    pub state: &'a protocol::Hub,
    /// How long a short request may be on its way.
    pub transit: Duration,
}

/// Queues the line. Returns the answers to the requests that are now certain never to be sent.
pub fn send(
    channel: &mut Channel<Tag>,
    stream: u64,
    line: &Bytes,
    deadlines: &Deadlines<'_>,
) -> Vec<Vec<u8>> {
    let Ok(mcp::Message::Request(request)) = mcp::Message::parse(line) else {
        // A client's answer to a robot's question. The timeout of its call bounds it.
        let never = Uptime::default();
        channel.send(
            Message::Request { stream, asked: never, expires: never }.encode(line),
            Priority::Normal,
            None,
        );
        return Vec::new();
    };
    // A line with no times counts as too late to act on.
    let sent: Option<Sent> = request.meta.get(far::SENT).and_then(Json::read);
    let there =
        |here: Option<Uptime>| here.and_then(|here| deadlines.state.time_there(here)).unwrap_or_default();
    let transit = deadlines.transit + TIME_FOR_A_BYTE * u32::try_from(line.len()).unwrap_or(u32::MAX);
    let (asked, expires) =
        (there(sent.map(|it| Uptime(it.asked))), there(sent.map(|it| Uptime(it.at) + transit)));
    let message = Message::Request { stream, asked, expires }.encode(line);

    let cancelled = request.params.get("requestId").filter(|_| request.method == "notifications/cancelled");
    let (withdrawn, failure) = if request.meta.get(key::STOP).is_some_and(Json::is_true) {
        let overtaken = channel.withdraw(|tag| tag.stream == stream && tag.is_action);
        channel.send(message, Priority::Urgent, None);
        (overtaken, Failure::not_sent("a stop overtook it while it waited").caused_by(Cause::Stop))
    } else if let Some(id) = cancelled {
        if channel.withdraw(|tag| tag.stream == stream && tag.id.as_ref() == Some(id)).is_empty() {
            channel.send(message, Priority::Urgent, None);
        }
        return Vec::new();
    } else {
        let is_action = sent.is_some_and(|sent| sent.is_action);
        let tag = || Tag { stream, id: request.id.clone(), method: request.method.clone(), is_action };
        if line.len() > MAX_REQUEST {
            (vec![tag()], Failure::denied("a request to a far robot may have 64 MiB; send less"))
        } else if !channel.send(message, Priority::Normal, Some(tag())) {
            (vec![tag()], Failure::not_sent("too much is waiting for the link to its host"))
        } else {
            return Vec::new();
        }
    };
    let refusal = |tag: Tag| Some(Response::new(tag.id?, Outcome::failed(&failure, &tag.method)).encode());
    withdrawn.into_iter().filter_map(refusal).collect()
}
