use fleet_kit::{Driver, Failure};
use tokio::{net::UdpSocket, time::Duration, time::timeout};

pub struct Device(pub std::net::SocketAddr);

impl Device {
    /// Sends a command once. A fresh socket cannot take a late reply for this command's.
    pub async fn send(&self, command: &str) -> Result<String, Failure> {
        let not_sent = |error| Failure::not_sent(format!("cannot send: {error}; check --address"));
        let socket = UdpSocket::bind("0.0.0.0:0").await.map_err(not_sent)?;
        socket.connect(self.0).await.map_err(not_sent)?;
        socket.send(command.as_bytes()).await.map_err(not_sent)?;
        let mut reply = Vec::with_capacity(256);
        match timeout(Duration::from_secs(2), socket.recv_buf(&mut reply)).await {
            Ok(Ok(_)) if reply.starts_with(b"ok") => Ok(String::from_utf8_lossy(&reply).into()),
            Ok(Ok(_)) => Err(Failure::refused(String::from_utf8_lossy(&reply))),
            _ => Err(Failure::unknown("the device did not answer; it may have moved, so check on it")),
        }
    }
}

impl Driver for Device {
    async fn halt(&self) -> Result<(), Failure> {
        self.send("stop").await.map(drop)
    }

    async fn rest(&self) -> Result<(), Failure> {
        self.halt().await
    }
}
