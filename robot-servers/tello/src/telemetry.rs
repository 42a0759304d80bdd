//! Receives the state stream, and keeps a [`Flight`] up to date with it.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use fleet_kit::log;
use tokio::net::UdpSocket;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::flight::{Flight, Phase};
use crate::link::{local_ip, receive_from};
use crate::state::State;

const BIND_RETRY: Duration = Duration::from_millis(500);
/// How often a waiter looks again when no packet comes, since silence changes the phase too.
const SILENCE_CHECK: Duration = Duration::from_millis(100);

pub struct Telemetry {
    port: u16,
    listening: AtomicBool,
    flight: watch::Sender<Flight>,
}

impl Telemetry {
    /// A port that is taken is tried again until it is free: the server must answer its client meanwhile.
    pub async fn listen(drone: IpAddr, port: u16) -> Arc<Self> {
        let socket = UdpSocket::bind((local_ip(drone), port)).await;
        let telemetry = Arc::new(Self {
            port: socket
                .as_ref()
                .ok()
                .and_then(|socket| socket.local_addr().ok())
                .map_or(port, |at| at.port()),
            listening: socket.is_ok().into(),
            flight: watch::Sender::new(Flight::new()),
        });
        tokio::spawn(telemetry.clone().receive(drone, socket));
        telemetry
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn is_listening(&self) -> bool {
        self.listening.load(Relaxed)
    }

    pub fn flight(&self) -> Flight {
        *self.flight.borrow()
    }

    pub fn phase(&self) -> Phase {
        self.flight().phase(Instant::now())
    }

    pub fn state(&self) -> Option<State> {
        self.flight().state(Instant::now())
    }

    pub fn note(&self, event: fn(&mut Flight, Instant)) {
        self.flight.send_modify(|flight| event(flight, Instant::now()));
    }

    /// Waits for the next packet, or for a short silence.
    pub async fn next(&self) {
        let mut changes = self.flight.subscribe();
        _ = tokio::time::timeout(SILENCE_CHECK, changes.changed()).await;
    }

    pub async fn until(&self, wanted: impl Fn(Phase) -> bool) {
        while !wanted(self.phase()) {
            self.next().await;
        }
    }

    async fn receive(self: Arc<Self>, drone: IpAddr, mut bound: io::Result<UdpSocket>) {
        if let Err(error) = &bound {
            log(format_args!("cannot listen for state on UDP port {}: {error}; will keep trying", self.port));
        }
        let socket = loop {
            if let Ok(socket) = bound {
                break socket;
            }
            sleep(BIND_RETRY).await;
            bound = UdpSocket::bind((local_ip(drone), self.port)).await;
        };
        self.listening.store(true, Relaxed);
        loop {
            let (datagram, sender) = receive_from(&socket).await;
            if let Some(state) = State::parse(&datagram).filter(|_| sender.ip() == drone) {
                if self.phase() == Phase::Offline {
                    log(format_args!("drone online, battery {} %", state.battery));
                }
                self.flight.send_modify(|flight| flight.observe(state, Instant::now()));
            }
        }
    }
}
