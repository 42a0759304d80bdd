//! Puts a firmware on a socket, and adds the faults that any board can have.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use fleet_kit::log;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, sink};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::{Fault, Faults};
use crate::Rover;

const HOLD_TIME: Duration = Duration::from_secs(2);
const LATENESS: Duration = Duration::from_secs(3);
const OUTAGE: Duration = Duration::from_secs(5);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub trait Firmware: Send + 'static {
    fn manners(&self) -> Manners {
        Manners::default()
    }

    fn respond(&mut self, head: &str, faults: &mut Faults, now: Instant) -> Response;

    /// A connection has ended.
    fn release(&mut self, _now: Instant) {}

    /// The power was cut: the motors stop, and all but the rover's place is forgotten.
    fn restart(&mut self, now: Instant);

    /// What no real board would tell.
    fn truth(&self, now: Instant) -> Value;
}

#[derive(Clone, Copy)]
pub struct Manners {
    /// How many clients are served at once. Others wait.
    pub connections: usize,
    /// How long a client may take over its request.
    pub patience: Duration,
    pub max_head_bytes: usize,
}

impl Default for Manners {
    fn default() -> Self {
        Self { connections: 1, patience: Duration::from_secs(2), max_head_bytes: 8 * 1024 }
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

/// The path of a GET request, and otherwise nothing.
pub fn path_of(head: &str) -> &str {
    head.strip_prefix("GET ").and_then(|rest| rest.split([' ', '?']).next()).unwrap_or_default()
}

/// A running simulator.
#[derive(Clone)]
pub struct Board {
    address: SocketAddr,
    inside: Arc<Mutex<Inside>>,
}

struct Inside {
    firmware: Box<dyn Firmware>,
    faults: Faults,
    off_until: Instant,
}

impl Board {
    pub fn serve(listener: TcpListener, firmware: impl Firmware, faults: Faults) -> io::Result<Self> {
        let inside = Inside { firmware: Box::new(firmware), faults, off_until: Instant::now() };
        let board = Self { address: listener.local_addr()?, inside: Arc::new(Mutex::new(inside)) };
        tokio::spawn(board.clone().accept(listener));
        Ok(board)
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn driver(self) -> io::Result<Rover> {
        Ok(Rover::new(self.url().parse().map_err(io::Error::other)?).with_truth(move || self.truth()))
    }

    pub(super) fn truth(&self) -> Value {
        self.inside().firmware.truth(Instant::now())
    }

    fn inside(&self) -> MutexGuard<'_, Inside> {
        self.inside.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn accept(self, listener: TcpListener) {
        let manners = self.inside().firmware.manners();
        let slots = Arc::new(Semaphore::new(manners.connections));
        while let Ok(slot) = slots.clone().acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(ACCEPT_RETRY).await;
                continue;
            };
            let board = self.clone();
            tokio::spawn(async move {
                _ = board.converse(stream, manners).await;
                board.inside().firmware.release(Instant::now());
                drop(slot);
            });
        }
    }

    async fn converse(&self, mut stream: TcpStream, manners: Manners) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let head = timeout(manners.patience, read_head(&mut stream, manners.max_head_bytes)).await??;
        if head.len() > manners.max_head_bytes {
            return stream.write_all(b"HTTP/1.1 431 Request Header Fields Too Large\r\n\r\n").await;
        }
        let (response, is_late) = self.inside().answer(&String::from_utf8_lossy(&head), Instant::now());
        if is_late {
            sleep(LATENESS).await;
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

impl Inside {
    /// The response, and whether it comes late.
    fn answer(&mut self, head: &str, now: Instant) -> (Response, bool) {
        let path = path_of(head);
        if path == "/sim/state" {
            return (
                Response::sized("200 OK", "application/json", &self.firmware.truth(now).to_string()),
                false,
            );
        }
        if now >= self.off_until && self.faults.strikes(Fault::PowerLoss) {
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
        let response = if self.faults.strikes(Fault::LostReply) { Response::default() } else { response };
        (response, self.faults.strikes(Fault::LateReply))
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
