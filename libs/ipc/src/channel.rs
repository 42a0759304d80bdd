//! Messages over a Unix socket: one JSON value a line, in order, with descriptors travelling beside
//! the messages that need them.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use fleet_os::sys;
use nix::sys::socket::{Shutdown, shutdown};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

const MAX_MESSAGE: usize = 256 << 20;
/// The pause after a failed `accept`, which mostly means that descriptors have run out.
const ACCEPT_PAUSE: std::time::Duration = std::time::Duration::from_millis(100);

/// Hands each connection to `take`.
pub fn accept_each(
    listener: std::os::unix::net::UnixListener,
    take: impl Fn(UnixStream) + 'static,
) -> io::Result<JoinHandle<()>> {
    listener.set_nonblocking(true)?;
    let listener = tokio::net::UnixListener::from_std(listener)?;
    Ok(tokio::task::spawn_local(async move {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => take(stream),
                Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
            }
        }
    }))
}

/// For a program that fleet has started with a socket as its stdin. `advice` is for someone who starts it by hand.
pub async fn of_stdin(advice: &str) -> io::Result<(Sender, Receiver)> {
    let link = std::os::unix::net::UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    link.local_addr().map_err(|_| io::Error::other(format!("this program is started by fleet; {advice}")))?;
    link.set_nonblocking(true)?;
    let (sender, mut receiver) = open(UnixStream::from_std(link)?);
    receiver.receive::<crate::command::Greeting>().await?.check().map_err(io::Error::other)?;
    Ok((sender, receiver))
}

pub fn open(stream: UnixStream) -> (Sender, Receiver) {
    let stream = Arc::new(stream);
    let (queue, parcels) = mpsc::unbounded_channel();
    let backlog = Arc::default();
    let writer = tokio::spawn(write_all(Arc::clone(&stream), parcels, Arc::clone(&backlog)));
    let receiver =
        Receiver { stream, buffer: Vec::new(), start: 0, searched: 0, descriptors: VecDeque::new() };
    (Sender { stream: Arc::clone(&receiver.stream), queue, backlog, writer }, receiver)
}

/// Sending never waits and never fails: a peer that is gone shows at the [`Receiver`].
/// Dropping the sender ends the peer's input.
pub struct Sender {
    stream: Arc<UnixStream>,
    queue: mpsc::UnboundedSender<Parcel>,
    backlog: Arc<AtomicUsize>,
    writer: JoinHandle<io::Result<()>>,
}

struct Parcel {
    line: Vec<u8>,
    descriptors: Vec<OwnedFd>,
}

impl Sender {
    pub fn send(&self, message: &impl Serialize) {
        self.send_with(message, Vec::new());
    }

    /// Writes at once if it can, so that a message outlives a sender that is killed or held up next.
    pub fn send_with(&self, message: &impl Serialize, mut descriptors: Vec<OwnedFd>) {
        let Ok(mut line) = serde_json::to_vec(message) else { return };
        line.push(b'\n');
        if self.backlog() == 0
            && let Ok(count) = sys::send_with_descriptors(&*self.stream, &line, &descriptors)
        {
            if count == line.len() {
                return;
            }
            line.drain(..count);
            descriptors.clear();
        }
        self.backlog.fetch_add(line.len(), Relaxed);
        let _ = self.queue.send(Parcel { line, descriptors });
    }

    /// The bytes that are queued and not yet written to the socket.
    pub fn backlog(&self) -> usize {
        self.backlog.load(Relaxed)
    }

    /// Returns when all that was sent has been written.
    pub async fn finish(self) {
        drop(self.queue);
        let _ = self.writer.await;
    }
}

async fn write_all(
    stream: Arc<UnixStream>,
    mut parcels: mpsc::UnboundedReceiver<Parcel>,
    backlog: Arc<AtomicUsize>,
) -> io::Result<()> {
    while let Some(Parcel { line, mut descriptors }) = parcels.recv().await {
        let mut rest = &line[..];
        while !rest.is_empty() {
            let send = || sys::send_with_descriptors(&*stream, rest, &descriptors);
            rest = &rest[stream.async_io(Interest::WRITABLE, send).await?..];
            descriptors.clear();
        }
        backlog.fetch_sub(line.len(), Relaxed);
    }
    Ok(shutdown(stream.as_raw_fd(), Shutdown::Write)?)
}

pub struct Receiver {
    stream: Arc<UnixStream>,
    buffer: Vec<u8>,
    /// Where the next message starts in `buffer`; `searched` is how far it is known to have no newline.
    start: usize,
    searched: usize,
    descriptors: VecDeque<OwnedFd>,
}

impl Receiver {
    /// The next message. It is safe to cancel; a closed socket is `UnexpectedEof`.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        loop {
            if let Some(newline) = self.buffer[self.searched..].iter().position(|byte| *byte == b'\n') {
                self.searched += newline + 1;
                let start = std::mem::replace(&mut self.start, self.searched);
                return Ok(serde_json::from_slice(&self.buffer[start..self.searched])?);
            }
            self.buffer.drain(..std::mem::take(&mut self.start));
            self.searched = self.buffer.len();
            if self.searched > MAX_MESSAGE {
                return Err(io::Error::other("a control message is over 256 MiB"));
            }
            self.stream.readable().await?;
            let mut chunk = [0; 32 << 10];
            let read = || sys::receive_with_descriptors(&*self.stream, &mut chunk, &mut self.descriptors);
            match self.stream.try_io(Interest::READABLE, read) {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(count) => self.buffer.extend_from_slice(&chunk[..count]),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// The next of the descriptors that came with the messages received so far.
    pub fn descriptor(&mut self) -> io::Result<OwnedFd> {
        self.descriptors.pop_front().ok_or_else(|| io::Error::other("a control message lacks its descriptor"))
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[tokio::test]
    async fn messages_and_descriptors_arrive_in_order() {
        let (near, far) = UnixStream::pair().unwrap();
        let ((sender, _), (_, mut receiver)) = (open(near), open(far));
        let (reader, writer) = io::pipe().unwrap();
        let long = "x".repeat(1 << 20);
        sender.send(&long);
        sender.send_with(&"pipe", vec![writer.into()]);

        assert_eq!(receiver.receive::<String>().await.unwrap(), long);
        assert_eq!(receiver.receive::<String>().await.unwrap(), "pipe");
        std::fs::File::from(receiver.descriptor().unwrap()).write_all(b"hello").unwrap();
        sender.finish().await;
        assert_eq!(io::read_to_string(reader).unwrap(), "hello");
        assert_eq!(receiver.receive::<String>().await.unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
    }
}
