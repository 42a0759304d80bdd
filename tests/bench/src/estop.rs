//! How long after `fleet estop` is started a simulated device has received its stop.
//!
//! The end is the time of the simulator's own line in the log, so the figures include starting the
//! command and writing that line.

use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, SystemTime};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::client::{Endpoint, Protocol};
use crate::fleet::Fleet;
use crate::load::{Crowd, first_call, persist};
use crate::processes::Process;
use crate::report::{figure, median, millis, print_table};
use crate::{Result, Workbench, block_on, children};

const CONNECTIONS: usize = 32;
/// The log's times are cut to this.
const LOG_RESOLUTION: Duration = Duration::from_millis(1);
const DEVICES: [(&str, &str); 5] = [
    ("drone", "Tello in mid-move"),
    ("rover", "Rover in mid-move"),
    ("plain", "Rover with no lifeline, stopped through the proxy"),
    ("sleep", "Python robot, whose action sleeps in its thread"),
    ("compute", "Python robot, whose action computes in its thread"),
];

#[derive(clap::Args)]
pub struct Options {
    /// How many e-stops each figure is taken over
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
}

pub fn run(bench: &Workbench, options: &Options) -> Result<()> {
    let beside_fleet = |name| bench.fleet.with_file_name(name);
    let robots = json!({
        "drone": {"command": [beside_fleet("tello-mcp"), "--simulate", "--sim-speed", "4"]},
        "rover": {"command": [beside_fleet("fakerover-mcp"), "--simulate"]},
        "plain": {"command": ["env", "-u", "FLEET_LIFELINE", beside_fleet("fakerover-mcp"), "--simulate"]},
        "sleep": bench.python_robot("blocking_robot.py", &[]),
        "compute": bench.python_robot("blocking_robot.py", &[]),
        "echo": {"command": [bench.child(children::ECHO)]},
    });
    let fleet = Fleet::up(bench, &json!({"robots": robots}))?;
    let echo = Endpoint::of_robot(fleet.port, "echo", Protocol::Session);
    block_on(first_call(&echo))?;

    let mut rows = Vec::new();
    for (name, label) in DEVICES {
        let series = |is_frozen| -> Result<String> {
            // A new process, and so a new simulated device with a full battery and room to fly.
            let round = |_| fleet.run(&["restart", name]).and_then(|_| measure(&fleet, name, is_frozen));
            let times = (0..options.rounds).map(round).collect::<Result<Vec<f64>>>()?;
            let longest = times.iter().copied().fold(0.0, f64::max);
            Ok(format!("{} / {}", figure(median(times)), figure(longest)))
        };
        rows.push([label.to_owned(), series(false)?, under_load(&echo, || series(false))?, series(true)?]);
    }
    print_table(["Median / maximum, ms", "Idle", "Under full load", "Proxy frozen"], rows);
    println!("Rounds: {}. The aim is under 50 ms.", options.rounds);
    Ok(())
}

fn measure(fleet: &Fleet, name: &str, is_frozen: bool) -> Result<f64> {
    let began = SystemTime::now() - LOG_RESOLUTION;
    let begin = |call: &[&str]| {
        fleet.command(&[&["call", name], call].concat()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
    };
    let mut action = match name {
        "drone" => {
            fleet.run(&["call", name, "tello_takeoff"])?;
            begin(&["tello_move", "direction=forward", "distance=500"])?
        }
        "sleep" | "compute" => begin(&[&format!("python_{name}")])?,
        _ => begin(&["fakerover_move", "direction=forward"])?,
    };
    block_on(persist(async || received(fleet, name, "forward", began)))?;
    if is_frozen {
        fleet.status()?.proxy.pid().and_then(Process::with_pid).ok_or("no proxy")?.signal(Signal::SIGSTOP);
    }
    let asked = SystemTime::now();
    fleet.run(&["estop", name])?;
    let stopped = received(fleet, name, "stop", asked - LOG_RESOLUTION)? + LOG_RESOLUTION;
    action.wait()?;
    fleet.run(&["resume", name])?;
    Ok(millis(stopped.duration_since(asked)?))
}

/// When the simulator first logged this command after `since`.
fn received(fleet: &Fleet, name: &str, command: &str, since: SystemTime) -> Result<SystemTime> {
    let log = fleet.run(&["logs", name, "--json"])?;
    let time_of = |line: Value| {
        line["text"].as_str()?.strip_prefix("simulator: ").filter(|text| text.contains(command))?;
        humantime::parse_rfc3339(line["time"].as_str()?).ok().filter(|time| *time >= since)
    };
    let lines = serde_json::Deserializer::from_slice(&log).into_iter().flatten();
    Ok(lines.filter_map(time_of).next().ok_or_else(|| format!("{name} never received {command}"))?)
}

fn under_load<T>(echo: &Endpoint, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let is_over = AtomicBool::new(false);
    let load = async {
        let mut crowd = Crowd::open(std::slice::from_ref(echo), CONNECTIONS).await?;
        while !is_over.load(Relaxed) {
            crowd.call_for(Duration::from_millis(500)).await?;
        }
        Ok(())
    };
    thread::scope(|scope| {
        let loading = scope.spawn(|| block_on(load));
        let outcome = work();
        is_over.store(true, Relaxed);
        loading.join().map_err(|_| "the load ended in a panic")?.and(outcome)
    })
}
