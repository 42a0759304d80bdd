//! One connection to rosbridge.
//!
//! The reference server handles a connection's requests in turn, and a goal or a service holds up all behind it.
//! So each of those gets a connection of its own.

use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use serde_json::Value;
use socket2::SockRef;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::{WebSocketStream, client_async_with_config};

use crate::url::BridgeUrl;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const WRITE_TIMEOUT: Duration = Duration::from_secs(1);
/// Above the 10 MB that the reference server sends at most.
const MAX_MESSAGE: usize = 16 << 20;

pub enum Received {
    Json(Value),
    /// The number that the ping had.
    Pong(u64),
}

/// Dropping it resets the connection, so that the kernel does not deliver later what it could not deliver in time.
pub struct Socket(WebSocketStream<TcpStream>);

impl Socket {
    pub async fn connect(url: &BridgeUrl) -> Result<Self, String> {
        let connect = async {
            let stream = TcpStream::connect(&url.authority).await?;
            stream.set_nodelay(true)?;
            SockRef::from(&stream).set_linger(Some(Duration::ZERO))?;
            let config =
                WebSocketConfig::default().max_message_size(Some(MAX_MESSAGE)).read_buffer_size(16 << 10);
            client_async_with_config(url.to_string(), stream, Some(config)).await
        };
        let connected = timeout(CONNECT_TIMEOUT, connect).await.map_err(|_| "no answer".to_owned());
        let (socket, _) =
            connected.and_then(|connected| connected.map_err(|error| error.to_string())).map_err(|why| {
                format!("cannot reach rosbridge at {url} ({why:.200}); check that it runs, and --url")
            })?;
        Ok(Self(socket))
    }

    pub async fn send(&mut self, message: &Value) -> Result<(), String> {
        self.write(Message::text(message.to_string())).await
    }

    pub async fn ping(&mut self, number: u64) -> Result<(), String> {
        self.write(Message::Ping(number.to_be_bytes().to_vec().into())).await
    }

    async fn write(&mut self, message: Message) -> Result<(), String> {
        timeout(WRITE_TIMEOUT, self.0.send(message))
            .await
            .map_err(|_| lost("it takes in nothing"))?
            .map_err(lost)
    }

    /// Skips what is not JSON.
    pub async fn receive(&mut self) -> Result<Received, String> {
        loop {
            let received =
                match self.0.next().await.ok_or_else(|| lost("it closed the connection"))?.map_err(lost)? {
                    Message::Text(text) => serde_json::from_str(&text).ok().map(Received::Json),
                    Message::Pong(number) => {
                        number[..].try_into().ok().map(u64::from_be_bytes).map(Received::Pong)
                    }
                    _ => None,
                };
            if let Some(received) = received {
                return Ok(received);
            }
        }
    }

    /// Waits for a message of one of these operations, or for an error of the bridge's.
    pub async fn receive_one_of(&mut self, operations: &[&str]) -> Result<Value, String> {
        loop {
            match self.receive().await? {
                Received::Json(it)
                    if operations.iter().any(|op| it["op"] == *op) || bridge_error(&it).is_some() =>
                {
                    return Ok(it);
                }
                _ => {}
            }
        }
    }

    /// Ends the connection in the ordinary way, in the background.
    pub fn close(mut self) {
        _ = SockRef::from(self.0.get_ref()).set_linger(None);
        tokio::spawn(async move { timeout(WRITE_TIMEOUT, self.0.close(None)).await });
    }
}

/// The text of a `status` message that reports an error. The reference server only logs those.
pub fn bridge_error(message: &Value) -> Option<String> {
    let is_error = message["op"] == "status" && message["level"] == "error";
    is_error.then(|| format!("{:.300}", message["msg"].as_str().unwrap_or_default()))
}

fn lost(why: impl std::fmt::Display) -> String {
    format!("the link to rosbridge is lost ({:.200})", why.to_string())
}
