//! The command line of `scripts/bench`.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use fleet_bench::{Result, Workbench, bridges, chaos, estop, recovery, scale, site, topics};

/// Measures fleet. Tables go to stdout, progress to stderr.
#[derive(Parser)]
#[command(
    bin_name = "scripts/bench",
    after_help = "`scripts/bench discovery` searches a local chain of 10,000 agents, and `stops` times every way to stop.\n\
        `hosts` measures a hub with many hosts, and `host-chaos` breaks the links between them. `missions` times missions and recording."
)]
struct Arguments {
    /// The folder that holds fleet's executables
    #[arg(long, env = "FLEET_BIN")]
    fleet_bin: PathBuf,
    #[command(subcommand)]
    run: Run,
}

#[derive(Subcommand)]
enum Run {
    /// Compare fleet with other stdio-to-HTTP bridges (the default)
    Bridges(bridges::Options),
    /// Keep fleet under load and print its pids, for a profiler
    Hold(bridges::HoldOptions),
    /// Time the first good call after `fleet up`, and after a robot's crash
    Recovery(recovery::Options),
    /// Run many robots with many clients
    Scale(scale::Options),
    /// Time an e-stop's way to the device: idle, under load, and with the proxy frozen
    Estop(estop::Options),
    /// Kill and freeze processes, stall files, and account for every call and every stop
    Chaos(chaos::Options),
    /// Time look-ups, search and paths in a large map
    Site(site::Options),
    /// Time calls among many agents in one topic, with and without load on the bridge
    Topics(topics::Options),
}

fn run(arguments: Arguments) -> Result<()> {
    let bench = Workbench::new(&arguments.fleet_bin)?;
    match arguments.run {
        Run::Bridges(options) => bridges::compare(&bench, &options),
        Run::Hold(options) => bridges::hold(&bench, &options),
        Run::Recovery(options) => recovery::run(&bench, &options),
        Run::Scale(options) => scale::run(&bench, &options),
        Run::Estop(options) => estop::run(&bench, &options),
        Run::Site(options) => site::run(&bench, &options),
        Run::Topics(options) => topics::run(&bench, &options),
        Run::Chaos(options) => chaos::run(&bench, &options),
    }
}

fn main() -> ExitCode {
    let Err(error) = run(Arguments::parse()) else { return ExitCode::SUCCESS };
    eprintln!("bench: {error}");
    ExitCode::FAILURE
}
