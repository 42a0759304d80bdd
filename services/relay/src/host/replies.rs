//! A line of the host's proxy on its way to the hub: what it overtakes, and what is dropped when the link is behind.

use bytes::Bytes;
use fleet_mcp::Failure;
use fleet_mcp::far::kind;
use fleet_mcp::wire::{self as mcp, Outcome, Response};

use crate::protocol::{Channel, Priority};
use crate::wire::Message;

/// The progress and log messages of one robot that may wait, so that a flood of them holds no other robot up.
const MAX_SPARE: usize = 16 << 10;
/// A longer reply to a stop takes its turn, since heartbeats would wait for it.
const MAX_URGENT: usize = 8 << 10;

/// Marks a message of this stream that may be dropped.
#[derive(PartialEq)]
pub struct Spare(u64);

pub fn send(channel: &mut Channel<Spare>, stream: u64, line: &Bytes) {
    let Some(&kind) = line.first() else { return };
    let (line, reply) = (line.slice(1..), Message::Reply { stream });
    if kind == kind::SPARE {
        if channel.backlog(|tag| *tag == Spare(stream)) < MAX_SPARE {
            channel.send(reply.encode(&line), Priority::Normal, Some(Spare(stream)));
        }
        return;
    }
    let priority =
        if kind == kind::URGENT && line.len() <= MAX_URGENT { Priority::Urgent } else { Priority::Normal };
    if !channel.send(reply.encode(&line), priority, None)
        && let Ok(mcp::Message::Response(Response { id, outcome, .. })) = mcp::Message::parse(&line)
    {
        let failure = Failure::unknown("its reply was dropped, as too much waits for the link to the hub");
        let is_of_tool = matches!(outcome, Outcome::Result(result) if result.get("content").is_some());
        let failed = Response::new(id, Outcome::failed(&failure, if is_of_tool { "tools/call" } else { "" }));
        channel.send(reply.encode(&failed.encode()), Priority::Urgent, None);
    }
}

/// Ends the stream after the short replies that wait, if there is room for that.
pub fn close(channel: &mut Channel<Spare>, stream: u64) {
    let message = Message::Close { stream }.encode(&[]);
    if !channel.send(message.clone(), Priority::Normal, None) {
        channel.send(message, Priority::Urgent, None);
    }
}
