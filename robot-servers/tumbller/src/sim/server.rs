//! Puts a firmware on a socket, and adds the faults that any board can have.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use fleet_kit::log;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, sink};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tokio::time::{sleep, timeout};

use super::{Fault, Faults};
use crate::Rover;

const HOLD_TIME: Duration = Duration::from_secs(2);
const LATE_REPLY_DELAY: Duration = Duration::from_secs(3);
const OUTAGE: Duration = Duration::from_secs(5);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub trait Firmware: Send + 'static {
    fn limits(&self) -> ConnectionLimits {
        ConnectionLimits::default()
    }

    fn respond(&mut self, head: &str, faults: &mut Faults, now: Instant) -> Response;

    /// Called when a connection has ended.
    fn release(&mut self, _now: Instant) {}

    /// Called after a power cut: the motors stop, and everything but the rover's position is forgotten.
    fn restart(&mut self, now: Instant);

    /// The board's actual state, which no real board would report.
    fn ground_truth(&self, now: Instant) -> Value;
}

#[derive(Clone, Copy)]
pub struct ConnectionLimits {
    /// How many clients are served at once. Others wait.
    pub connections: usize,
    /// How long a client may take to send its request.
    pub request_timeout: Duration,
    pub max_head_bytes: usize,
}

impl Default for ConnectionLimits {
    fn default() -> Self {
        Self { connections: 1, request_timeout: Duration::from_secs(2), max_head_bytes: 8 * 1024 }
    }
}

#[derive(Default)]
pub struct Response {
    /// The head and the body, as they go on the wire.
    pub bytes: Vec<u8>,
    /// Whether the connection then stays open until the client closes it, or 2 s pass.
    pub holds_socket: bool,
}

impl Response {
    pub fn raw(bytes: impl Into<Vec<u8>>) -> Self {
        Self { bytes: bytes.into(), holds_socket: false }
    }

    pub fn sized(status: &str, content_type: &str, body: &str) -> Self {
        let headers = format!("Content-Type: {content_type}\r\nContent-Length: {}", body.len());
        Self::raw(format!("HTTP/1.1 {status}\r\n{headers}\r\nConnection: close\r\n\r\n{body}"))
    }
}

/// The path of a GET request; empty for any other method.
pub fn path_of(head: &str) -> &str {
    head.strip_prefix("GET ").and_then(|rest| rest.split([' ', '?']).next()).unwrap_or_default()
}

/// A running simulator.
#[derive(Clone)]
pub struct Board {
    address: SocketAddr,
    state: Arc<Mutex<BoardState>>,
}

struct BoardState {
    firmware: Box<dyn Firmware>,
    faults: Faults,
    off_until: Instant,
}

impl Board {
    pub fn serve(listener: TcpListener, firmware: impl Firmware, faults: Faults) -> io::Result<Self> {
        let state = BoardState { firmware: Box::new(firmware), faults, off_until: Instant::now() };
        let board = Self { address: listener.local_addr()?, state: Arc::new(Mutex::new(state)) };
        tokio::spawn(board.clone().accept(listener));
        Ok(board)
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn driver(self) -> io::Result<Rover> {
        Ok(Rover::new(self.url().parse().map_err(io::Error::other)?)
            .with_ground_truth(move || self.ground_truth()))
    }

    pub(super) fn ground_truth(&self) -> Value {
        self.state().firmware.ground_truth(Instant::now())
    }

    fn state(&self) -> MutexGuard<'_, BoardState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn accept(self, listener: TcpListener) {
        let limits = self.state().firmware.limits();
        let slots = Arc::new(Semaphore::new(limits.connections));
        while let Ok(slot) = slots.clone().acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(ACCEPT_RETRY).await;
                continue;
            };
            let board = self.clone();
            tokio::spawn(async move {
                _ = board.serve_connection(stream, limits).await;
                board.state().firmware.release(Instant::now());
                drop(slot);
            });
        }
    }

    async fn serve_connection(&self, mut stream: TcpStream, limits: ConnectionLimits) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let head = timeout(limits.request_timeout, read_head(&mut stream, limits.max_head_bytes)).await??;
        if head.len() > limits.max_head_bytes {
            return stream.write_all(b"HTTP/1.1 431 Request Header Fields Too Large\r\n\r\n").await;
        }
        let (response, is_late) = self.state().answer(&String::from_utf8_lossy(&head), Instant::now());
        if is_late {
            sleep(LATE_REPLY_DELAY).await;
        }
        timeout(HOLD_TIME, async {
            for line in response.bytes.split_inclusive(|&byte| byte == b'\n') {
                stream.write_all(line).await?;
            }
            if response.holds_socket {
                copy(&mut stream, &mut sink()).await?;
            }
            Ok(())
        })
        .await?
    }
}

impl BoardState {
    /// Returns the response, and whether to delay it.
    fn answer(&mut self, head: &str, now: Instant) -> (Response, bool) {
        let path = path_of(head);
        if path == "/sim/state" {
            return (
                Response::sized("200 OK", "application/json", &self.firmware.ground_truth(now).to_string()),
                false,
            );
        }
        if now >= self.off_until && self.faults.occurs(Fault::PowerLoss) {
            log("simulator: power lost");
            self.firmware.restart(now);
            self.off_until = now + OUTAGE;
        }
        if now < self.off_until {
            return (Response::default(), true);
        }
        if path.starts_with("/motor/") {
            log(format_args!("simulator: {path:.64}"));
        }
        let response = self.firmware.respond(head, &mut self.faults, now);
        let response = if self.faults.occurs(Fault::LostReply) { Response::default() } else { response };
        (response, self.faults.occurs(Fault::LateReply))
    }
}

/// Reads to the end of the head, or until it is too long.
async fn read_head(stream: &mut TcpStream, max_bytes: usize) -> io::Result<Vec<u8>> {
    let mut head = Vec::with_capacity(4096);
    while head.len() <= max_bytes && !head.windows(4).any(|bytes| bytes == b"\r\n\r\n") {
        if stream.read_buf(&mut head).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(head)
}
