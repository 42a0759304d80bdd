//! `connect`: serves a running fleet, or any Streamable HTTP server, on stdio.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::fd::AsFd;
use std::time::Instant;

use fleet_client::local::{AccessCache, Backlog, CHECK_INTERVAL, Target, key, robot_names};
use fleet_client::{Endpoint, Line, Recovery, forward_stdio};
use fleet_config::REMOTE_HEADERS_VARIABLE;
use futures_util::FutureExt;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tokio::sync::mpsc;

use crate::error::Error;

pub async fn connect(target: Target, robot: &str, is_supervised: bool) -> Result<(), Error> {
    let lines = read_stdin(Backlog::watch()?)?;
    if robot.contains("://") {
        let recovery = if is_supervised { Recovery::Supervised } else { Recovery::Persist };
        return forward_stdio(&remote(robot, is_supervised)?, recovery, lines).await.map_err(Error::failed);
    }
    let fleet = &AccessCache::new(target.find()?)?;
    robot_names(&fleet.target, Some(robot)).await?;
    let find = async || Ok::<_, Error>(fleet.access().await?.robot(robot)?.endpoint);
    let follow = async || match fleet.known() {
        Some(_) => Ok(None),
        None => find().await.map(Some).map_err(|error| error.message),
    };
    forward_stdio(&find().await?, Recovery::Follow(Box::new(|| follow().boxed_local())), lines)
        .await
        .map_err(Error::failed)
}

/// Gives each line with the time at which the client may have written it.
fn read_stdin(mut backlog: Backlog) -> io::Result<mpsc::Receiver<Line>> {
    let (sender, lines) = mpsc::channel(16);
    let mut stdin = BufReader::new(File::from(io::stdin().as_fd().try_clone_to_owned()?));
    let is_empty = |stdin: &BufReader<File>, wait: PollTimeout| {
        stdin.buffer().is_empty()
            && poll(&mut [PollFd::new(stdin.get_ref().as_fd(), PollFlags::POLLIN)], wait) == Ok(0)
    };
    let read = move || {
        loop {
            let now = Instant::now();
            if is_empty(&stdin, PollTimeout::ZERO) {
                backlog.note_empty(now);
                if is_empty(&stdin, CHECK_INTERVAL.try_into().unwrap_or(PollTimeout::MAX)) {
                    continue;
                }
            }
            let mut bytes = Vec::new();
            let Ok(1..) = stdin.read_until(b'\n', &mut bytes) else { return };
            let text = String::from_utf8_lossy(bytes.trim_ascii_end()).into_owned();
            if sender.blocking_send(Line { text, asked: backlog.asked() }).is_err() {
                return;
            }
        }
    };
    std::thread::Builder::new().spawn(read).map(|_| lines)
}

fn remote(url: &str, is_supervised: bool) -> Result<Endpoint, Error> {
    let headers = std::env::var(REMOTE_HEADERS_VARIABLE).unwrap_or_else(|_| "{}".to_owned());
    let headers: BTreeMap<String, String> = serde_json::from_str(&headers).map_err(|_| {
        Error::usage(format!(
            "{REMOTE_HEADERS_VARIABLE} must be a JSON object, like {{\"X-Key\": \"secret\"}}"
        ))
    })?;
    // A `url:` robot sends only the headers that the file gives it.
    let authorization =
        key().filter(|_| !is_supervised).map(|key| ("authorization".to_owned(), format!("Bearer {key}")));
    Endpoint::new(url, headers.into_iter().chain(authorization)).map_err(Error::usage)
}
