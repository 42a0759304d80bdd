//! A simulated Tello (SDK 2.0) on a real UDP socket. It shares no parsing with the driver, so that each
//! checks the other.

mod aircraft;

use std::net::SocketAddr;
use std::time::Duration;

use fleet_kit::log;
use tokio::net::UdpSocket;
use tokio::time::{Instant, sleep_until};

use self::aircraft::Aircraft;
use crate::link::receive_from;

const STATE_INTERVAL: Duration = Duration::from_millis(100);

/// Replies and state go to whoever sent the last command. Manoeuvres take `1 / pace` of their real time.
pub async fn run(socket: UdpSocket, state_port: u16, pace: u32) {
    let mut aircraft = Aircraft::new(pace);
    let mut pilot = loop {
        let (datagram, sender) = receive_from(&socket).await;
        if datagram.trim_ascii() == b"command" {
            _ = socket.send_to(b"ok", sender).await;
            break sender;
        }
    };
    let mut clock = Instant::now();
    let mut next_state = clock;
    loop {
        let wake = aircraft.time_left().map_or(next_state, |left| next_state.min(clock + left));
        let received = tokio::select! {
            received = receive_from(&socket) => Some(received),
            () = sleep_until(wake) => None,
        };
        let now = Instant::now();
        let finished = aircraft.advance(now - clock);
        clock = now;
        // State goes first, so that whoever reads it after an `ok` sees the manoeuvre complete.
        if now >= next_state || finished.is_some() {
            _ = socket.send_to(aircraft.state().as_bytes(), SocketAddr::new(pilot.ip(), state_port)).await;
            next_state = now + STATE_INTERVAL;
        }
        if let Some(reply) = finished {
            _ = socket.send_to(reply.as_bytes(), pilot).await;
        }
        if let Some((datagram, sender)) = received {
            pilot = sender;
            let text = String::from_utf8_lossy(&datagram);
            let command = text.trim();
            if command != "command" && !command.ends_with('?') {
                log(format_args!("simulator: {command:.40}"));
            }
            for reply in aircraft.handle(command) {
                _ = socket.send_to(reply.as_bytes(), pilot).await;
            }
        }
    }
}
