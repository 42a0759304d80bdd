//! A short-lived MCP server on stdio, which is asked one thing at a time, and is killed when it is dropped.

use std::fmt;
use std::io;
use std::process::Stdio;
use std::time::Duration;

use fleet_mcp::{Revision, code, key};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::watch;
use tokio::time::timeout;

const MAX_LINE: u64 = 64 << 20;
const MAX_LAST_WORDS: u64 = 1000;

pub struct Server {
    process: Child,
    stdin: ChildStdin,
    stdout: BufReader<ChildStdout>,
    last_words: watch::Receiver<String>,
    last_id: u64,
    /// What the stateless protocol wants in the `_meta` of each request.
    envelope: Value,
}

/// Displayed, it completes a sentence about the server.
pub enum NoAnswer {
    /// With the last line of its stderr.
    Ended(String),
    Silent(Duration),
}

impl fmt::Display for NoAnswer {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Ended(last_words) => write!(formatter, "ended: {last_words}"),
            Self::Silent(limit) => write!(formatter, "gave no answer within {} s", limit.as_secs()),
        }
    }
}

impl Server {
    pub fn spawn(command: std::process::Command) -> io::Result<Self> {
        let mut command = Command::from(command);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut process = command.spawn()?;
        let (Some(stdin), Some(stdout), Some(stderr)) =
            (process.stdin.take(), process.stdout.take(), process.stderr.take())
        else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        let (said, last_words) = watch::channel(String::new());
        tokio::spawn(async move {
            let mut stderr = BufReader::new(stderr);
            while let Some(line) = read_line(&mut stderr, MAX_LAST_WORDS).await {
                said.send_replace(String::from_utf8_lossy(line.trim_ascii()).into_owned());
            }
        });
        Ok(Self {
            process,
            stdin,
            stdout: BufReader::new(stdout),
            last_words,
            last_id: 0,
            envelope: json!({}),
        })
    }

    /// Shakes hands in either protocol, and gives the server's capabilities.
    pub async fn connect(&mut self, limit: Duration) -> Result<Value, NoAnswer> {
        let mut greeting = self.exchange("initialize", fleet_mcp::initialize_params(), limit).await?;
        if greeting.get("result").is_some() {
            self.write(json!({"method": "notifications/initialized"})).await;
        } else {
            self.envelope =
                json!({key::PROTOCOL_VERSION: Revision::NEWEST.as_str(), key::CLIENT_CAPABILITIES: {}});
            greeting = self.exchange("server/discover", json!({}), limit).await?;
        }
        Ok(greeting["result"]["capabilities"].clone())
    }

    /// Gives the whole answer, which has a `result` or an `error`.
    pub async fn exchange(
        &mut self,
        method: &str,
        mut params: Value,
        limit: Duration,
    ) -> Result<Value, NoAnswer> {
        for (key, value) in self.envelope.as_object().into_iter().flatten() {
            params["_meta"][key] = value.clone();
        }
        self.last_id += 1;
        let exchange = async {
            self.write(json!({"id": self.last_id, "method": method, "params": params})).await;
            self.read_answer().await
        };
        if let Some(answer) = timeout(limit, exchange).await.map_err(|_| NoAnswer::Silent(limit))? {
            return Ok(answer);
        }
        let _ = timeout(Duration::from_secs(1), self.last_words.wait_for(|_| false)).await;
        Err(NoAnswer::Ended(self.last_words.borrow().clone()))
    }

    /// Ends its input, and gives it time to exit by itself.
    pub async fn close(mut self, limit: Duration) {
        drop(self.stdin);
        let _ = timeout(limit, self.process.wait()).await;
    }

    async fn read_answer(&mut self) -> Option<Value> {
        loop {
            let line = read_line(&mut self.stdout, MAX_LINE).await?;
            let message: Value = serde_json::from_slice(&line).unwrap_or_default();
            match (message.get("id"), message.get("method")) {
                (Some(id), None) if *id == self.last_id => return Some(message),
                (Some(id), Some(_)) => {
                    let error =
                        json!({"code": code::METHOD_NOT_FOUND, "message": "nobody is here to be asked"});
                    self.write(json!({"id": id, "error": error})).await;
                }
                _ => {}
            }
        }
    }

    /// A server that has ended shows at its stdout.
    async fn write(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        let _ = self.stdin.write_all(format!("{message}\n").as_bytes()).await;
    }
}

async fn read_line(from: &mut (impl AsyncBufReadExt + Unpin), limit: u64) -> Option<Vec<u8>> {
    let mut line = Vec::new();
    (from.take(limit).read_until(b'\n', &mut line).await.ok()? > 0).then_some(line)
}
