//! What a client tells its owner.

use fleet_mcp::topic::method;
use tokio::sync::mpsc;

use crate::{Envelope, Error, Peer};

const MAX_WAITING: usize = 4096;

#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Event {
    /// At the start, after a lost connection, and on entering another topic.
    #[non_exhaustive]
    Welcome {
        topic: String,
    },
    /// Another's; your own does not come back.
    Chat(Chat),
    PeerJoined(Peer),
    PeerLeft(Peer),
    /// Answer it with [`Client::respond`](crate::Client::respond).
    Request(Envelope),
    /// Any but a chat.
    Notification(Envelope),
    /// The gateway has refused something other than a request, or what was missed cannot be had.
    Error(Error),
    /// Open requests have failed, and the client is trying again.
    Disconnected(Error),
    /// The notifications that were missed have come before this. Missed requests never come.
    Reconnected,
    /// So many events were lost, since they were not read in time.
    Lagged(u64),
}

#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Chat {
    pub from: String,
    pub text: String,
    pub is_markdown: bool,
    /// RFC 3339, by the sender's clock.
    pub time: String,
    /// It was addressed, and not for everyone.
    pub is_private: bool,
    /// It was said while this client was away, so it may be too late to act on it.
    pub is_missed: bool,
}

impl Event {
    /// What an envelope of the history would have been; `None` unless it is a notification.
    #[doc(hidden)]
    pub fn of_notification(envelope: Envelope, is_missed: bool) -> Option<Self> {
        let (method, params) = (envelope.payload["method"].as_str()?, &envelope.payload["params"]);
        if envelope.payload.get("id").is_some() {
            None
        } else if method == method::CHAT {
            let (text, is_markdown) = (params["text"].as_str()?.to_owned(), params["format"] == "markdown");
            let Envelope { from, ts: time, to, .. } = envelope;
            Some(Self::Chat(Chat { from, text, is_markdown, time, is_private: !to.is_empty(), is_missed }))
        } else {
            Some(Self::Notification(envelope))
        }
    }
}

/// Answers to requests do not pass through here, so one that is not read holds up nothing.
pub struct Events(mpsc::Receiver<Event>);

impl Events {
    /// `None` once the client has left for good.
    pub async fn next(&mut self) -> Option<Event> {
        self.0.recv().await
    }
}

pub struct Reporter {
    events: mpsc::Sender<Event>,
    lost: u64,
}

pub fn channel() -> (Reporter, Events) {
    let (events, receiver) = mpsc::channel(MAX_WAITING);
    (Reporter { events, lost: 0 }, Events(receiver))
}

impl Reporter {
    pub fn report(&mut self, events: impl IntoIterator<Item = Event>) {
        for event in events {
            if self.lost > 0 && self.events.capacity() > 1 {
                let _ = self.events.try_send(Event::Lagged(std::mem::take(&mut self.lost)));
            }
            self.lost += u64::from(self.lost > 0 || self.events.try_send(event).is_err());
        }
    }
}
