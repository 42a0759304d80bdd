//! The relay's side of the link to its supervisor.

use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use fleet_ipc::channel::{self, Receiver, Sender};
use fleet_ipc::command::Greeting;
use fleet_ipc::relay::{FromRelay, Setup, ToRelay};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getppid};
use tokio::net::UnixStream;
use tokio::signal::unix::{self, SignalKind};

/// The bytes that may pile up for a supervisor that is not reading, before log lines are dropped.
const MAX_BACKLOG: usize = 1 << 20;

pub struct Supervisor {
    sender: Sender,
    receiver: Receiver,
    termination: unix::Signal,
    pid: Pid,
    /// When the oldest [`FromRelay::Alive`] was sent that has no answer.
    unanswered: Option<Instant>,
}

impl Supervisor {
    pub async fn greet(link: UnixStream) -> io::Result<(Self, Setup)> {
        let (sender, mut receiver) = channel::open(link);
        receiver.receive::<Greeting>().await?.check().map_err(io::Error::other)?;
        let (setup, termination) = (receiver.receive().await?, unix::signal(SignalKind::terminate())?);
        Ok((Self { sender, receiver, termination, pid: getppid(), unanswered: None }, setup))
    }

    /// The next message, or `None` when the relay is to end. It is safe to cancel.
    pub async fn receive(&mut self) -> Option<ToRelay> {
        let message = tokio::select! {
            biased;
            message = self.receiver.receive() => message.ok(),
            _ = self.termination.recv() => None,
        };
        self.unanswered.take_if(|_| matches!(message, Some(ToRelay::Alive)));
        message
    }

    pub fn descriptor(&mut self) -> io::Result<OwnedFd> {
        self.receiver.descriptor()
    }

    pub fn tell(&self, message: &FromRelay) {
        if !matches!(message, FromRelay::Log { .. }) || !self.is_behind() {
            self.sender.send(message);
        }
    }

    pub fn tell_with(&self, message: &FromRelay, descriptor: OwnedFd) {
        self.sender.send_with(message, vec![descriptor]);
    }

    pub fn is_behind(&self) -> bool {
        self.sender.backlog() > MAX_BACKLOG
    }

    /// Says that the relay is alive.
    pub fn ping(&mut self) {
        self.tell(&FromRelay::Alive);
        self.unanswered.get_or_insert_with(Instant::now);
    }

    /// For how long the supervisor has left a ping unanswered.
    pub fn silence(&self) -> Duration {
        self.unanswered.map(|since| since.elapsed()).unwrap_or_default()
    }

    /// Resumes a supervisor that Ctrl-Z or SIGSTOP has suspended.
    pub fn wake(&self) {
        if getppid() == self.pid {
            let _ = kill(self.pid, Signal::SIGCONT);
        }
    }
}
