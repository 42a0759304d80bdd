//! Asks a driver for its `--describe`, which touches no device.

use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::Value;
use tokio::io::AsyncReadExt;
use tokio::process::Command;
use tokio::time::timeout;

const TIMEOUT: Duration = Duration::from_secs(30);
/// How long a command that has started instead of describing itself gets to leave after SIGTERM.
const KILL_AFTER: Duration = Duration::from_secs(5);
const MAX_OUTPUT: u64 = 16 << 20;

pub async fn describe(command: &[String]) -> Result<Value, String> {
    let (program, arguments) = command.split_first().ok_or("give the driver's command after --")?;
    let mut child = Command::new(program)
        .args(arguments)
        .arg("--describe")
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .process_group(0)
        .spawn()
        .map_err(|error| format!("cannot start {program:?}: {error}; check the command after --"))?;
    let mut output = Vec::new();
    if let Some(stdout) = child.stdout.take() {
        _ = timeout(TIMEOUT, stdout.take(MAX_OUTPUT).read_to_end(&mut output)).await;
    }
    if let Some(group) = child.id().map(|pid| Pid::from_raw(pid.cast_signed())) {
        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            _ = killpg(group, signal);
            _ = timeout(KILL_AFTER, child.wait()).await;
        }
    }
    find_description(&String::from_utf8_lossy(&output)).ok_or_else(|| {
        "the command did not describe itself, so it was not moved. With --describe, a driver prints its \
         metadata and tools as JSON; see docs/robot-protocol.md"
            .to_owned()
    })
}

/// Skips the lines that a library may have printed before it.
fn find_description(output: &str) -> Option<Value> {
    let starts = output.match_indices("\n{").map(|(index, _)| index);
    let parse =
        |start| serde_json::Deserializer::from_str(&output[start..]).into_iter::<Value>().next()?.ok();
    [0].into_iter().chain(starts).filter_map(parse).find(|value| value["metadata"].is_object())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_output_around_the_description_is_skipped() {
        let found = find_description("pygame 2.6\n{'debug': 1}\n{\n \"metadata\": {}\n}\nbye\n");
        assert_eq!(found, Some(serde_json::json!({"metadata": {}})));
        assert_eq!(find_description("{\"tools\": []}"), None);
    }
}
