//! The supervisor's link to its relay, which is the stdin of that service.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Instant;

use fleet_ipc::channel::{self, Sender};
use fleet_ipc::relay::{FromRelay, ToRelay};

use super::Emit;

pub enum Event {
    Started(Sender),
    Message(FromRelay, Option<OwnedFd>),
    HungUp,
}

#[derive(Default)]
pub struct Relay {
    pub running: Option<Running>,
    /// Whether the relay is connected to the NATS server, or else why not. `None` until it has tried.
    pub connection: Option<Result<(), String>>,
}

pub struct Running {
    pub token: String,
    pub sender: Sender,
    pub last_heard: Instant,
}

impl Relay {
    /// Drops the message if no relay runs; the next one is sent the whole state.
    pub fn send(&self, message: &ToRelay) {
        self.send_with(message, Vec::new());
    }

    pub fn send_with(&self, message: &ToRelay, descriptors: Vec<OwnedFd>) {
        if let Some(running) = &self.running {
            running.sender.send_with(message, descriptors);
        }
    }

    pub fn trouble(&self) -> Option<&str> {
        self.connection.as_ref()?.as_ref().err().map(String::as_str)
    }
}

/// Makes the link for a relay that is about to start, and gives its end.
pub fn connect(token: String, emit: &Emit) -> io::Result<OwnedFd> {
    let (near, far) = std::os::unix::net::UnixStream::pair()?;
    near.set_nonblocking(true)?;
    let ((sender, mut receiver), emit) =
        (channel::open(tokio::net::UnixStream::from_std(near)?), emit.clone());
    let emit = move |event| emit(super::Event::Relay { token: token.clone(), event });
    emit(Event::Started(sender));
    tokio::task::spawn_local(async move {
        while let Ok(message) = receiver.receive().await {
            let descriptor = matches!(message, FromRelay::Open { .. }).then(|| receiver.descriptor().ok());
            emit(Event::Message(message, descriptor.flatten()));
        }
        emit(Event::HungUp);
    });
    Ok(far.into())
}
