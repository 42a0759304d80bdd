use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fleet_kit::{Driver, Failure, Outcome, State};
use tokio::{net::UdpSocket, time::Duration, time::sleep, time::timeout};

/// The device's address, and whether it last said that it was turning.
pub struct Device(pub std::net::SocketAddr, pub AtomicBool);

impl Device {
    /// Sends a command once. A fresh socket cannot take a late reply for this command's.
    pub async fn send(&self, command: &str) -> Result<String, Failure> {
        let not_sent = |error| Failure::not_sent(format!("cannot send: {error}; check --address"));
        let socket = UdpSocket::bind("0.0.0.0:0").await.map_err(not_sent)?;
        socket.connect(self.0).await.map_err(not_sent)?;
        socket.send(command.as_bytes()).await.map_err(not_sent)?;
        let mut reply = Vec::with_capacity(256);
        _ = timeout(Duration::from_secs(2), socket.recv_buf(&mut reply)).await;
        match String::from_utf8_lossy(&reply).into_owned() {
            reply if reply.is_empty() => Err(Failure::unknown("no answer; check on the device")),
            reply if !reply.starts_with("ok") => Err(Failure::refused(reply)),
            reply => Ok(reply).inspect(|reply| self.1.store(reply.ends_with("turning"), Relaxed)),
        }
    }

    /// Sends a command, and returns when the joint is still.
    pub async fn run(self: std::sync::Arc<Self>, command: String) -> Outcome {
        let mut reply = self.send(&command).await?;
        while reply.ends_with("turning") {
            sleep(Duration::from_millis(20)).await;
            reply = self.send("where").await.map_err(|it| Failure::unknown(it.message))?;
        }
        Ok(serde_json::json!({"reply": reply}))
    }
}

impl Driver for Device {
    async fn halt(&self) -> Result<(), Failure> {
        self.send("stop").await.map(drop)
    }

    async fn rest(&self) -> Result<(), Failure> {
        self.halt().await
    }

    fn state(&self) -> serde_json::Value {
        State { moving: Some(self.1.load(Relaxed)), ..State::default() }.into()
    }
}
