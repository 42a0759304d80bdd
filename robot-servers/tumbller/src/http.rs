//! One request on one fresh connection. The firmware serves a single socket at a time, so a pooled or
//! idle one would delay a stop.

use std::fmt;
use std::io;
use std::str::FromStr;
use std::time::Duration;

use fleet_kit::Failure;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};

use crate::reply::Reply;

/// Far more than any firmware sends.
const MAX_REPLY_BYTES: usize = 16 * 1024;

/// `http://HOST[:PORT][/PATH]`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RoverUrl {
    host: String,
    port: u16,
    base_path: String,
}

impl FromStr for RoverUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected http://HOST or http://HOST:PORT (rovers do not speak https)";
        let url: http::Uri = text.parse().map_err(|_| EXPECTED)?;
        let (Some("http"), Some(authority), None) = (url.scheme_str(), url.authority(), url.query()) else {
            return Err(EXPECTED);
        };
        let host = authority.host();
        let port = match authority.port_u16() {
            _ if host.is_empty() || authority.as_str().contains('@') => return Err(EXPECTED),
            Some(port @ 1..) => port,
            None if authority.as_str() == host => 80,
            _ => return Err("the port must be 1-65535"),
        };
        Ok(Self { host: host.into(), port, base_path: url.path().trim_end_matches('/').into() })
    }
}

impl fmt::Display for RoverUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "http://{}:{}{}", self.host, self.port, self.base_path)
    }
}

impl RoverUrl {
    /// Sends the request at most once.
    pub(crate) async fn get(&self, path: &str, patience: Duration) -> Result<Reply, Failure> {
        let deadline = Instant::now() + patience;
        let authority = format!("{}:{}", self.host, self.port);
        let stream = before(deadline, TcpStream::connect(&authority)).await.map_err(|error| {
            Failure::not_sent(format!(
                "cannot reach the rover at {self}: {error}; check that it is switched on and at that address"
            ))
        })?;
        // HTTP/1.0 rules out a chunked reply.
        let request = format!(
            "GET {}{path} HTTP/1.0\r\nHost: {authority}\r\nConnection: close\r\n\r\n",
            self.base_path
        );
        before(deadline, exchange(stream, &request)).await.map_err(|error| {
            Failure::unknown(format!(
                "the rover at {self} did not answer {path}: {error}; it may have acted, so check on it first"
            ))
        })
    }
}

async fn exchange(mut stream: TcpStream, request: &str) -> io::Result<Reply> {
    stream.write_all(request.as_bytes()).await?;
    let mut received = Vec::with_capacity(1024);
    while received.len() <= MAX_REPLY_BYTES {
        let closed = stream.read_buf(&mut received).await? == 0;
        match Reply::parse(&received, closed) {
            Some(reply) => return Ok(reply),
            None if closed => return Err(io::Error::other("it closed the connection without an HTTP reply")),
            None => {}
        }
    }
    Err(io::Error::other("the reply is too long to be a rover's"))
}

async fn before<T>(deadline: Instant, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout_at(deadline, work).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_are_normalised() {
        let normalised = |text: &str| text.parse::<RoverUrl>().unwrap().to_string();
        assert_eq!(normalised(crate::DEFAULT_URL), "http://finland-tumbller-01.local:80");
        assert_eq!(normalised("http://[::1]:8080/"), "http://[::1]:8080");
        assert_eq!(normalised("http://localhost/rover/"), "http://localhost:80/rover");
    }

    #[test]
    fn what_cannot_name_a_rover_is_refused() {
        let texts =
            ["", "rover", "https://a", "http://", "http://a:0", "http://a:70000", "http://u@a", "http://a b"];
        for text in texts {
            assert!(text.parse::<RoverUrl>().is_err(), "{text}");
        }
    }
}
