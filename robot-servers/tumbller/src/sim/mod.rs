//! Serves a simulated rover over real HTTP. What the rover does is decided by a [`Firmware`].

mod climate;
mod firmware;

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fleet_kit::{Listen, log};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{sleep, timeout};

pub use self::climate::Climate;
pub(crate) use self::firmware::TumbllerFirmware;
use crate::Rover;

/// How long one client may keep its connection.
const CONNECTION_TIME: Duration = Duration::from_secs(2);
const MAX_REQUEST_BYTES: usize = 8 * 1024;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub trait Firmware: Send + 'static {
    /// How many clients are served at once. Others wait.
    const CONNECTIONS: usize;

    fn respond(&mut self, path: &str, now: Instant) -> Response;
}

pub struct Response {
    /// The head and the body, as they go on the wire.
    pub text: String,
    /// Whether the connection then stays open until the client closes it.
    pub holds_socket: bool,
}

/// Starts a simulator where the flags say, and returns its URL.
pub async fn start<const PORT: u16>(listen: Listen<PORT>, firmware: impl Firmware) -> io::Result<String> {
    spawn(listen.open(TcpListener::bind).await?, firmware)
}

/// Starts a simulator on a free loopback port, and returns a driver for it.
pub async fn drive(firmware: impl Firmware) -> io::Result<Rover> {
    let url = spawn(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?, firmware)?;
    Ok(Rover::new(url.parse().map_err(io::Error::other)?))
}

fn spawn(listener: TcpListener, firmware: impl Firmware) -> io::Result<String> {
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(accept(listener, firmware));
    Ok(url)
}

async fn accept<F: Firmware>(listener: TcpListener, firmware: F) {
    let firmware = Arc::new(Mutex::new(firmware));
    let slots = Arc::new(Semaphore::new(F::CONNECTIONS));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_RETRY).await;
            continue;
        };
        let firmware = firmware.clone();
        tokio::spawn(async move {
            _ = timeout(CONNECTION_TIME, serve(stream, &firmware)).await;
            drop(slot);
        });
    }
}

async fn serve(mut stream: TcpStream, firmware: &Mutex<impl Firmware>) -> io::Result<()> {
    let mut head = Vec::with_capacity(1024);
    while !head.windows(4).any(|bytes| bytes == b"\r\n\r\n") {
        if head.len() > MAX_REQUEST_BYTES || stream.read_buf(&mut head).await? == 0 {
            return Ok(());
        }
    }
    let head = String::from_utf8_lossy(&head);
    // Any other method gets the firmware's answer to an unknown path.
    let path = head.strip_prefix("GET ").and_then(|rest| rest.split([' ', '?']).next()).unwrap_or_default();
    if path.starts_with("/motor/") {
        log(format_args!("simulator: {path}"));
    }
    let response = firmware.lock().await.respond(path, Instant::now());
    stream.write_all(response.text.as_bytes()).await?;
    if response.holds_socket {
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
    }
    Ok(())
}
