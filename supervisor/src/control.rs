//! The control socket: a greeting, one command, one answer. The state folder's mode keeps other users out.

use std::io;
use std::time::Duration;

use fleet_control::channel;
use fleet_control::command::{Answer, Greeting};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::oneshot;

use crate::fleet::{Event, Events};

const COMMAND_TIMEOUT: Duration = Duration::from_secs(10);
/// The pause after a failed `accept`, which mostly means that descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Hands each connection to `take`.
pub fn serve(
    listener: std::os::unix::net::UnixListener,
    take: impl Fn(UnixStream) + 'static,
) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let listener = UnixListener::from_std(listener)?;
    tokio::task::spawn_local(async move {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => take(stream),
                Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
            }
        }
    });
    Ok(())
}

pub async fn converse(stream: UnixStream, greeting: Greeting, events: Events) -> io::Result<()> {
    let (sender, mut receiver) = channel::open(stream);
    sender.send(&greeting);
    let command = tokio::time::timeout(COMMAND_TIMEOUT, receiver.receive()).await??;
    let (responder, answer) = oneshot::channel::<Answer>();
    let _ = events.send(Event::Command(command, responder));
    if let Ok(answer) = answer.await {
        sender.send(&answer);
        sender.finish().await;
    }
    Ok(())
}
