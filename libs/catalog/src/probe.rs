//! Starts an installed server once, to see whether it answers. It is sent `initialize` and nothing else.

use std::io::{Read, Seek, SeekFrom};
use std::process::Stdio;
use std::time::Duration;

use fleet_config::Launch;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::timeout;

use crate::installer::ProcessGroupGuard;

const MAX_OUTPUT: u64 = 16 << 20;
const STDERR_TAIL: u64 = 600;
/// How long it may take to exit after its input has ended, and again after SIGTERM.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

/// Fails with the reason, followed by the last lines of the server's stderr.
pub async fn probe(launch: &Launch, start_timeout: Duration) -> Result<(), String> {
    let cannot = |error: std::io::Error| format!("cannot start it: {error}");
    let mut stderr = tempfile::tempfile().map_err(cannot)?;
    let mut command = Command::from(launch.command()?);
    command.process_group(0);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr.try_clone().map_err(cannot)?);
    let mut child = command.spawn().map_err(cannot)?;
    let group = child.id().map(|pid| ProcessGroupGuard(Pid::from_raw(pid.cast_signed())));

    let answered = timeout(start_timeout, answers(&mut child)).await;
    let mut exit = timeout(EXIT_TIMEOUT, child.wait()).await;
    if let (Err(_), Some(group)) = (&exit, &group) {
        let _ = killpg(group.0, Signal::SIGTERM);
        exit = timeout(EXIT_TIMEOUT, child.wait()).await;
    }
    drop(group);
    let why = match (answered, exit) {
        (Ok(Some(())), _) => return Ok(()),
        (Ok(None), Ok(Ok(status))) => format!("it ended without a reply ({status})"),
        _ => format!("it gave no reply in {} s", start_timeout.as_secs()),
    };
    let mut tail = Vec::new();
    let start = stderr.metadata().map_or(0, |file| file.len().saturating_sub(STDERR_TAIL));
    let _ = stderr.seek(SeekFrom::Start(start)).and_then(|_| stderr.read_to_end(&mut tail));
    Err(String::from_utf8_lossy(&tail).lines().fold(why, |all, line| format!("{all}\n  | {line}")))
}

/// An error counts as an answer, since a server of the stateless protocol has no `initialize`.
async fn answers(child: &mut Child) -> Option<()> {
    let params = fleet_mcp::initialize_params();
    let request = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params});
    let mut stdin = child.stdin.take()?;
    stdin.write_all(format!("{request}\n").as_bytes()).await.ok()?;
    let mut lines = BufReader::new(child.stdout.as_mut()?.take(MAX_OUTPUT)).split(b'\n');
    loop {
        let message: Value = serde_json::from_slice(&lines.next_segment().await.ok()??).unwrap_or_default();
        if message.get("result").or(message.get("error")).is_some() && message.get("id").is_some() {
            return Some(());
        }
    }
}
