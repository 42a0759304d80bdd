//! A network between the driver and the bridge, which can be cut or stalled.

use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Condition {
    Good,
    /// Connections end, and new ones are refused.
    Cut,
    /// Bytes are held, and delivered later even if their sender has left.
    Stalled,
    StalledToRobot,
    StalledToDriver,
    /// Only goals are held.
    StalledGoals,
}

pub struct Relay {
    pub address: SocketAddr,
    pub condition: watch::Sender<Condition>,
}

impl Relay {
    pub async fn to(bridge: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let relay =
            Self { address: listener.local_addr().unwrap(), condition: watch::Sender::new(Condition::Good) };
        let condition = relay.condition.subscribe();
        tokio::spawn(async move {
            while let Ok((driver, _)) = listener.accept().await {
                tokio::spawn(carry(driver, bridge, condition.clone()));
            }
        });
        relay
    }

    pub fn set(&self, condition: Condition) {
        self.condition.send_replace(condition);
    }
}

async fn carry(driver: TcpStream, bridge: SocketAddr, mut condition: watch::Receiver<Condition>) {
    let conditions = [condition.clone(), condition.clone()];
    let both_ways = async {
        let bridge = TcpStream::connect(bridge).await.unwrap();
        [&driver, &bridge].into_iter().for_each(|stream| stream.set_nodelay(true).unwrap());
        let (((from_driver, to_driver), (from_bridge, to_bridge)), [up, down]) =
            ((driver.into_split(), bridge.into_split()), conditions);
        tokio::join!(
            copy(from_driver, to_bridge, up, Condition::StalledToRobot),
            copy(from_bridge, to_driver, down, Condition::StalledToDriver)
        );
    };
    tokio::select! {
        biased;
        _ = condition.wait_for(|condition| *condition == Condition::Cut) => {}
        () = both_ways => {}
    }
}

async fn copy(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    mut condition: watch::Receiver<Condition>,
    stall: Condition,
) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(length @ 1..) = from.read(&mut buffer).await {
        let bytes = &buffer[..length];
        let is_held = |now: &Condition| {
            [Condition::Stalled, stall].contains(now) || (*now == Condition::StalledGoals && is_goal(bytes))
        };
        _ = condition.wait_for(|now| !is_held(now)).await;
        _ = to.write_all(bytes).await;
    }
}

/// Whether the bytes are a client's text frame of 126 bytes or more, with a goal under its mask.
fn is_goal(bytes: &[u8]) -> bool {
    let [0x81, 0xfe, _, _, a, b, c, d, payload @ ..] = bytes else { return false };
    let text: Vec<_> =
        payload.iter().zip([a, b, c, d].into_iter().cycle()).map(|(byte, mask)| byte ^ mask).collect();
    text.starts_with(br#"{"op":"send_action_goal""#)
}
