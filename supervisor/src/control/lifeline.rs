//! The supervisor's end of the lifelines: the sockets that carry e-stops to kit robots, bypassing the proxy.

use std::io;
use std::time::Duration;

use fleet_ipc::channel;
use fleet_lifeline::{Offer, Report};
use serde::Deserialize;
use tokio::net::UnixStream;

use super::fleet::{Event, Events};

const HELLO_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn converse(stream: UnixStream, events: Events) -> io::Result<()> {
    let (sender, mut receiver) = channel::open(stream);
    let first: serde_json::Value = tokio::time::timeout(HELLO_TIMEOUT, receiver.receive()).await??;
    if let Ok(Offer::Twin { token, command }) = Offer::deserialize(&first) {
        return events.send(Event::Twin { token, command }).or(Ok(()));
    }
    let Ok(Report::Hello { token }) = Report::deserialize(first) else { return Ok(()) };
    let _ = events.send(Event::Lifeline { token: token.clone(), sender });
    loop {
        // Skips unknown reports, which a robot of a later version may send.
        if let Ok(report) = serde_json::from_value(receiver.receive().await?) {
            let _ = events.send(Event::Report { token: token.clone(), report });
        }
    }
}
