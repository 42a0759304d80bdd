//! One process of a robot: the task that reads and writes its pipes, from attach to release.

use std::cell::{Cell, RefCell};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::time::{Duration, Instant};

use fleet_ipc::link::{Detachment, Fault, FromProxy, Opening};
use fleet_os::input::Input;
use fleet_os::processes::Group;
use futures_util::future::OptionFuture;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::Mutex;
use tokio::task::{JoinHandle, spawn_local};

use super::Bridge;
use super::resync::Subscribed;
use crate::wire::Lines;

/// How long to wait before reporting a broken process. It has usually died, and the supervisor can
/// say more about that.
const DEATH_NOTICE: Duration = Duration::from_millis(500);
/// After this much of a robot's output, the other robots get their turn.
const FAIR_SHARE: usize = 64 << 10;

pub struct Attachment {
    /// `None` for a far robot, and for the server inside the proxy.
    pub group: Option<Group>,
    /// Locked while the subscriptions are being updated.
    pub subscribed: Mutex<Subscribed>,
    /// True from the protocol probe to the end of the handshake.
    pub is_probing: Cell<bool>,
    died_on_probe: Cell<bool>,
    tasks: RefCell<Vec<JoinHandle<()>>>,
}

impl Bridge {
    pub fn attach(
        self: &Rc<Self>,
        group: Option<Group>,
        opening: Opening,
        stdin: OwnedFd,
        stdout: OwnedFd,
    ) -> io::Result<()> {
        self.detach();
        let (stdin, stdout) = (Rc::new(Input::new(stdin)?), pipe::Receiver::from_owned_fd(stdout)?);
        self.dispatcher().connect(stdin.clone(), Instant::now());
        if opening == Opening::Adopt {
            self.dispatcher().adopt(Instant::now());
        }
        let attachment = Rc::new(Attachment {
            group,
            subscribed: Mutex::default(),
            is_probing: Cell::default(),
            died_on_probe: Cell::default(),
            tasks: RefCell::default(),
        });
        attachment.tasks.replace(vec![
            spawn_local(Rc::clone(self).pump(Rc::clone(&attachment), stdin, stdout)),
            spawn_local(Rc::clone(self).open_and_keep_in_sync(Rc::clone(&attachment), opening)),
        ]);
        self.attachment.replace(Some(attachment));
        Ok(())
    }

    /// Lets go of the robot's pipes. With `rest`, it closes the gate at once and first brings
    /// the robot to rest.
    pub fn release(self: &Rc<Self>, rest: bool) -> impl Future<Output = Detachment> + use<> {
        let (bridge, attachment) = (Rc::clone(self), self.attachment.borrow().clone());
        let revision =
            self.profile().map(|profile| profile.revision).filter(|_| rest && self.dispatcher().is_open());
        if rest {
            self.dispatcher().close("was stopped", Instant::now());
        }
        async move {
            let Some(attachment) = attachment else { return Detachment::default() };
            let stop_failure = match (revision, attachment.group) {
                (Some(revision), Some(group)) => {
                    bridge.bring_to_rest(revision, group.stop_timeout * 2 / 5).await.err()
                }
                _ => rest.then(|| "its stop_tool could no longer be called".to_owned()),
            };
            // Lets a reply that was written just before the robot died be read, and cancellations be sent.
            tokio::task::yield_now().await;
            if bridge.attachment.borrow().as_ref().is_some_and(|current| Rc::ptr_eq(current, &attachment)) {
                bridge.detach();
            }
            Detachment { stop_failure, died_on_probe: attachment.died_on_probe.get() }
        }
    }

    pub(super) fn detach(&self) {
        if let Some(attachment) = self.attachment.take() {
            attachment.tasks.take().iter().for_each(JoinHandle::abort);
            self.disconnect(&attachment);
        }
    }

    fn disconnect(&self, attachment: &Attachment) {
        if self.dispatcher().disconnect(Instant::now()) && attachment.is_probing.get() {
            attachment.died_on_probe.set(true);
        }
    }

    pub(super) async fn report_broken(&self, attachment: &Attachment, why: String) {
        tokio::time::sleep(DEATH_NOTICE).await;
        if let Some(group) = attachment.group {
            self.tell(|name| FromProxy::Unusable { name, group, fault: Fault::Broken(why) });
        } else if self.is_far() {
            // The relay sees the pipes close, and the supervisor then lends new ones.
            self.detach();
        }
    }

    async fn pump(self: Rc<Self>, attachment: Rc<Attachment>, stdin: Rc<Input>, stdout: pipe::Receiver) {
        let closed = tokio::select! {
            biased;
            _ = self.read(stdout) => "stdout",
            _ = self.write(&stdin) => "stdin",
        };
        self.disconnect(&attachment);
        self.report_broken(&attachment, format!("closed its {closed}")).await;
    }

    async fn read(&self, mut stdout: pipe::Receiver) -> io::Result<()> {
        let (mut lines, mut share) = (Lines::default(), 0);
        loop {
            let count = stdout.read_buf(lines.room()).await?;
            if count == 0 {
                // Ends a last line that has no newline.
                lines.room().extend_from_slice(b"\n");
            }
            self.handle_line(&mut lines);
            share += count;
            if count == 0 {
                return Ok(());
            } else if share >= FAIR_SHARE {
                share = 0;
                tokio::task::yield_now().await;
            }
        }
    }

    fn handle_line(&self, lines: &mut Lines) {
        let (mut dispatcher, now) = (self.dispatcher(), Instant::now());
        while let Some(line) = lines.next(dispatcher.limits.max_reply) {
            dispatcher.handle_line(line, now);
        }
    }

    /// Writes the outbox to the robot. It runs after the connections that are ready, so their
    /// calls share a write.
    async fn write(&self, stdin: &Input) -> io::Result<()> {
        let wakers = Rc::clone(&self.dispatcher().wakers);
        loop {
            if std::mem::take(&mut self.dispatcher().must_report) {
                self.report_unfinished();
            }
            self.recorder.calls.flush();
            let flushed = self.dispatcher().flush(self.recorder.calls.written());
            let room = match flushed {
                Ok(()) => None,
                // The pipe is watched only while it is full, or each read by the robot would wake the proxy.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    Some(pipe::Sender::from_owned_fd_unchecked(stdin.as_fd().try_clone_to_owned()?)?)
                }
                Err(error) => return Err(error),
            };
            let awaited = self.dispatcher().awaited_line();
            if room.is_none() && awaited.is_none() {
                wakers.write.notified().await;
                continue;
            }
            tokio::select! {
                Some(ready) = OptionFuture::from(room.as_ref().map(pipe::Sender::writable)) => ready?,
                Some(()) = OptionFuture::from(awaited.map(|line| self.recorder.calls.wait_for(line))) => {}
                () = wakers.write.notified() => {}
            }
        }
    }
}
