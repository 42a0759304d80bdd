//! `fleet up`, in the foreground or detached.

use std::io::Read;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use fleet_client::local::{self, Target};
use fleet_config::{Config, Overrides, Variables};
use fleet_ipc::command::{MemberStatus, Status};
use fleet_ipc::health::DeviceState;
use fleet_supervisor::Notice;

use crate::arguments::UpOptions;
use crate::error::Error;
use crate::output::{print, print_json, print_table, warn};
use crate::{block_on, status};

const MAX_NOTICES: usize = 1024;
/// After this long, `fleet up` says that it is still waiting.
const SLOW_START: Duration = Duration::from_secs(3);
const LAST_NOTICES: Duration = Duration::from_millis(200);

pub fn up(target: &Target, options: UpOptions, json: bool) -> Result<(), Error> {
    if options.detach && !options.detached {
        return detach(target, json);
    }
    let has_keys = fleet_credentials::keys::were_ever_made(&target.state);
    let overrides = Overrides { port: options.port, robots: options.robots, ngrok: options.ngrok, has_keys };
    let config = Config::load(target.file(), Variables::of_this_process(), &overrides)?;
    let (notices, queue) = mpsc::sync_channel(MAX_NOTICES);
    let (shown, all_shown) = mpsc::channel();
    // On a thread of its own, since a terminal can block.
    std::thread::spawn(move || {
        show_notices(&queue, options.detached, json);
        shown.send(())
    });
    let outcome = fleet_supervisor::run(config, overrides, notices);
    let _ = all_shown.recv_timeout(LAST_NOTICES);
    Ok(outcome?)
}

fn show_notices(queue: &Receiver<Notice>, is_detached: bool, json: bool) {
    let first = queue.recv_timeout(SLOW_START);
    if matches!(first, Err(RecvTimeoutError::Timeout)) {
        warn("waiting for robots to start; `fleet status` shows which");
    }
    for notice in first.into_iter().chain(queue) {
        match notice {
            Notice::Line(line) => warn(&line),
            Notice::Up(_) if is_detached => drop(leave_the_terminal()),
            Notice::Up(status) => drop(show_endpoints(&status, "Ctrl-C", json)),
        }
    }
}

/// Runs the same command in a session of its own, and waits for it to say on stdout that it is up.
fn detach(target: &Target, json: bool) -> Result<(), Error> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(std::env::args_os().skip(1)).arg("--detached").stdin(Stdio::null()).stdout(Stdio::piped());
    let mut supervisor = fleet_os::sys::in_own_session(&mut command).spawn()?;
    let mut word = Vec::new();
    supervisor.stdout.take().map(|mut stdout| stdout.read_to_end(&mut word)).transpose()?;
    if word.is_empty() {
        let is_usage = supervisor.wait()?.code() == Some(local::Status::Usage as i32);
        return Err(if is_usage { Error::usage("") } else { Error::failed("") });
    }
    block_on(async { show_endpoints(&target.status().await?, "`fleet down`", json) })
}

/// Signals readiness, and closes stdout and stderr: whoever captures the output of `fleet up -d` waits until
/// every copy is closed.
fn leave_the_terminal() -> std::io::Result<()> {
    let _ = print("up");
    let nowhere = std::fs::File::options().write(true).open("/dev/null")?;
    nix::unistd::dup2_stderr(&nowhere)?;
    Ok(nix::unistd::dup2_stdout(&nowhere)?)
}

fn show_endpoints(status: &Status, way_to_stop: &str, json: bool) -> Result<(), Error> {
    if json {
        return print_json(&serde_json::json!(status));
    }
    let row = |member: &MemberStatus| {
        let url = member.endpoint.as_ref().map(|endpoint| format!("{}{endpoint}", status.url));
        [
            member.name.to_string(),
            member.state.to_string(),
            url.unwrap_or_else(|| "(service)".to_owned()),
            status::describe_device(member),
        ]
    };
    print_table(["NAME", "STATE", "URL", "DEVICE"], status.robots.iter().chain(&status.services).map(row))?;
    status::show_warnings(status)?;
    if status.robots.iter().any(|robot| robot.device.device != DeviceState::Online) {
        print("`fleet doctor` finds out whether each device answers, and if not, why.")?;
    }
    print(format_args!(
        "\nThe fleet is up; MCP clients reach it at {}/mcp, and `fleet console` shows it. {way_to_stop} stops it.",
        status.url
    ))
}
