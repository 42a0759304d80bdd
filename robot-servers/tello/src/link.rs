//! The command socket.
//!
//! One stray `ok` would make a move look finished while it is still flying. So one command is in flight at
//! a time, each is sent exactly once, and nothing but a stop is sent while an earlier reply may still come.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use tokio::net::UdpSocket;
use tokio::sync::{Mutex, MutexGuard, Notify};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use crate::protocol::{COMMAND_PORT, Command, Reply};

/// The drone drops commands that come closer together.
const COMMAND_GAP: Duration = Duration::from_millis(100);
/// How long a late or second reply is waited out.
const STRAY_WINDOW: Duration = Duration::from_millis(300);
/// How long a command waits for the one before it.
const LINE_WAIT: Duration = Duration::from_secs(2);
const RECEIVE_RETRY: Duration = Duration::from_millis(10);
/// More than the longest state packet.
const MAX_DATAGRAM_BYTES: usize = 1024;

#[derive(Debug)]
pub enum LinkError {
    /// Not sent: an earlier command is still running.
    Busy,
    /// Not sent: the network would not take it.
    Unreachable(io::Error),
    /// Perhaps sent, and not answered before its time ran out or a stop took over.
    Unanswered,
}

pub struct Link {
    drone: SocketAddr,
    socket: UdpSocket,
    line: Mutex<Line>,
    stop_waiting: Notify,
}

struct Line {
    last_sent: Option<Instant>,
    /// Until then, a reply is taken for a leftover.
    strays_until: Instant,
    /// A motion that has had no answer, and the time by which it must have ended.
    unfinished: Option<(Command, Instant)>,
}

impl Link {
    pub async fn open(drone: SocketAddr) -> io::Result<Self> {
        // A real drone may not follow a change of port, so a restarted driver asks for the same one.
        let port = if drone.ip().is_loopback() { 0 } else { COMMAND_PORT };
        let socket = match UdpSocket::bind((local_ip(drone.ip()), port)).await {
            Ok(socket) => socket,
            Err(_) => UdpSocket::bind((local_ip(drone.ip()), 0)).await?,
        };
        let line = Line { last_sent: None, strays_until: Instant::now(), unfinished: None };
        Ok(Self { drone, socket, line: Mutex::new(line), stop_waiting: Notify::new() })
    }

    pub fn address(&self) -> SocketAddr {
        self.drone
    }

    /// The time since a command was last sent; zero while one is in flight.
    pub fn silence(&self) -> Duration {
        let Ok(line) = self.line.try_lock() else { return Duration::ZERO };
        line.last_sent.map_or(Duration::MAX, |sent| sent.elapsed())
    }

    /// Sends `command` once and waits for its reply. A stop takes the line from any other command.
    pub async fn exchange(&self, command: Command, patience: Duration) -> Result<Reply, LinkError> {
        if command.is_stop() {
            self.stop_waiting.notify_waiters();
            return self.send(&mut *self.line.lock().await, command, patience).await;
        }
        tokio::select! {
            biased;
            () = self.stop_waiting.notified() => Err(LinkError::Unanswered),
            reply = async { self.send(&mut *self.clear_line().await?, command, patience).await } => reply,
        }
    }

    /// Waits until a command would leave without delay.
    pub async fn until_clear(&self) -> Result<(), LinkError> {
        self.clear_line().await.map(drop)
    }

    /// The state stream has shown that the last motion is over, so its reply is no longer awaited.
    pub async fn forget_motion(&self) {
        self.stop_waiting.notify_waiters();
        self.line.lock().await.unfinished = None;
    }

    async fn clear_line(&self) -> Result<MutexGuard<'_, Line>, LinkError> {
        let clear = async {
            let mut line = self.line.lock().await;
            if let Some((motion, ends_by)) = line.unfinished {
                _ = timeout_at(ends_by, self.reply_to(motion)).await;
                line.unfinished = None;
            }
            sleep_until(line.strays_until.max(line.gap_ends())).await;
            line
        };
        timeout(LINE_WAIT, clear).await.map_err(|_| LinkError::Busy)
    }

    async fn send(&self, line: &mut Line, command: Command, patience: Duration) -> Result<Reply, LinkError> {
        if command != Command::Hover && line.gap_ends() > Instant::now() {
            sleep_until(line.gap_ends()).await;
        }
        while self.socket.try_recv_from(&mut [0; 1]).is_ok() {}
        let now = Instant::now();
        line.last_sent = Some(now);
        let datagram = command.to_string();
        self.socket.send_to(datagram.as_bytes(), self.drone).await.map_err(LinkError::Unreachable)?;

        // Recorded before the wait, in which this future may be dropped.
        if command.is_motion() {
            line.unfinished = Some((command, now + patience));
        } else {
            line.strays_until = now + patience + STRAY_WINDOW;
        }
        let reply = timeout(patience, self.reply_to(command)).await.map_err(|_| LinkError::Unanswered)?;
        let halted = command == Command::Hover && matches!(reply, Reply::Done | Reply::ForcedStop);
        if command.is_motion() || halted {
            line.unfinished = None;
        }
        // Both a stop and the motion that it ended may be answered.
        line.strays_until = Instant::now() + if command.is_stop() { STRAY_WINDOW } else { Duration::ZERO };
        Ok(reply)
    }

    async fn reply_to(&self, command: Command) -> Reply {
        loop {
            let (datagram, sender) = receive_from(&self.socket).await;
            match Reply::parse(&datagram) {
                Some(reply) if sender.ip() == self.drone.ip() && command.is_answered_by(&reply) => {
                    return reply;
                }
                _ => {}
            }
        }
    }
}

impl Line {
    fn gap_ends(&self) -> Instant {
        self.last_sent.map_or_else(Instant::now, |sent| sent + COMMAND_GAP)
    }
}

/// The local address for talking to `drone`. A simulator on loopback opens nothing to the network.
pub fn local_ip(drone: IpAddr) -> Ipv4Addr {
    if drone.is_loopback() { Ipv4Addr::LOCALHOST } else { Ipv4Addr::UNSPECIFIED }
}

/// The next datagram. An error on a UDP socket concerns an earlier packet or a passing state, and is skipped.
pub async fn receive_from(socket: &UdpSocket) -> (Vec<u8>, SocketAddr) {
    let mut buffer = [0; MAX_DATAGRAM_BYTES];
    loop {
        match socket.recv_from(&mut buffer).await {
            Ok((length, sender)) => return (buffer[..length].to_vec(), sender),
            Err(_) => sleep(RECEIVE_RETRY).await,
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::join;

    use super::*;
    use crate::protocol::{Direction, Query};

    const MOVE: Command = Command::Move(Direction::Up, 50);
    const LONG: Duration = Duration::from_secs(30);

    async fn link_and_drone() -> (Link, UdpSocket) {
        let drone = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        (Link::open(drone.local_addr().unwrap()).await.unwrap(), drone)
    }

    async fn expect(drone: &UdpSocket, command: &str, replies: &[&str]) {
        let (datagram, driver) = receive_from(drone).await;
        assert_eq!(datagram, command.as_bytes());
        for reply in replies {
            drone.send_to(reply.as_bytes(), driver).await.unwrap();
        }
    }

    #[tokio::test]
    async fn an_unanswered_move_is_sent_once() {
        let (link, drone) = link_and_drone().await;
        let (reply, ()) = join!(link.exchange(MOVE, COMMAND_GAP), expect(&drone, "up 50", &["87"]));
        assert!(matches!(reply, Err(LinkError::Unanswered)));
        let (reply, ()) = join!(link.exchange(Command::Land, LONG), expect(&drone, "land", &["ok"]));
        assert_eq!(reply.unwrap(), Reply::Done);
    }

    #[tokio::test]
    async fn a_repeated_ok_does_not_answer_the_next_move() {
        let (link, drone) = link_and_drone().await;
        _ = join!(link.exchange(MOVE, LONG), expect(&drone, "up 50", &["ok", "ok"]));
        let (reply, ()) = join!(link.exchange(MOVE, LONG), expect(&drone, "up 50", &["error"]));
        assert_eq!(reply.unwrap(), Reply::Error("error".into()));
    }

    #[tokio::test]
    async fn a_stop_takes_the_line_from_a_query() {
        let (link, drone) = link_and_drone().await;
        let stop = async {
            expect(&drone, "wifi?", &[]).await;
            join!(link.exchange(Command::Hover, LONG), expect(&drone, "stop", &["ok"])).0
        };
        let (query, stop) = join!(link.exchange(Command::Ask(Query::Wifi), LONG), stop);
        assert!(matches!((query, stop), (Err(LinkError::Unanswered), Ok(Reply::Done))));
    }

    #[tokio::test]
    async fn a_move_that_could_not_be_halted_keeps_the_line() {
        let (link, drone) = link_and_drone().await;
        let stop = async {
            expect(&drone, "up 50", &[]).await;
            join!(link.exchange(Command::Hover, LONG), expect(&drone, "stop", &["unknown command: stop"]))
        };
        _ = join!(link.exchange(MOVE, LONG), stop);
        assert!(matches!(link.exchange(MOVE, LONG).await, Err(LinkError::Busy)));
    }
}
