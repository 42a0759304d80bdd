//! The command line that all robot executables share.

use std::io::{self, IsTerminal, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::device_lock::DeviceLock;
use crate::guarded_driver::GuardedDriver;
use crate::manifest::Manifest;
use crate::twin::{self, Original, Running, VirtualClock};
use crate::{Driver, Helm, Robot, lifecycle, log};

/// `fleet register` looks for this text in an executable before passing `--describe`, so it must never
/// change.
pub const DESCRIBE_HELP: &str = "Print the robot's metadata and tools as JSON, and exit";
const PANIC_STATUS: i32 = 101;

#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
struct Cli<R: Robot> {
    /// Drive a built-in simulator instead of the device
    #[arg(long)]
    simulate: bool,
    #[arg(long, help = DESCRIBE_HELP)]
    describe: bool,
    #[command(flatten)]
    robot: R,
    #[command(subcommand)]
    command: Option<Command<R>>,
}

#[derive(Subcommand)]
enum Command<R: Robot> {
    /// Run the simulator alone, and print its address
    Sim(R::SimFlags),
}

// Where a simulator listens. Not a doc comment, which clap would show as the subcommand's help.
#[derive(clap::Args)]
pub struct Listen<const DEFAULT_PORT: u16> {
    /// Address to listen on
    #[arg(long, value_name = "IP", default_value_t = Ipv4Addr::LOCALHOST.into())]
    bind: IpAddr,
    /// Port to listen on; 0 picks a free one
    // Not `default_value_t`, whose text is kept in one static for all values of `DEFAULT_PORT`.
    #[arg(long, default_value = &*DEFAULT_PORT.to_string().leak())]
    port: u16,
}

impl<const DEFAULT_PORT: u16> Listen<DEFAULT_PORT> {
    /// Opens the simulator's socket with `bind`, and explains a failure in terms of these flags.
    pub async fn open<T, F>(&self, bind: fn(SocketAddr) -> F) -> io::Result<T>
    where
        F: Future<Output = io::Result<T>>,
    {
        let address = SocketAddr::new(self.bind, self.port);
        bind(address).await.map_err(|error| {
            io::Error::other(format!("cannot listen on {address}: {error}; choose another --port or --bind"))
        })
    }
}

/// The whole of a robot's `main`. Exit status: 0 done, 1 failed or rest not confirmed, 2 wrong usage.
pub fn main<R: Robot>() -> ExitCode {
    let cli = parse::<R>();
    run_to_exit(run(cli))
}

/// Runs a server's whole work on one thread. A panic ends the process, and an error is logged.
pub fn run_to_exit(work: impl Future<Output = io::Result<()>>) -> ExitCode {
    std::panic::set_hook(Box::new(|panic| {
        log(panic);
        crate::log::flush();
        std::process::exit(PANIC_STATUS);
    }));
    let result = tokio::runtime::Builder::new_current_thread().enable_all().build().and_then(|runtime| {
        let result = runtime.block_on(work);
        // An orderly shutdown would wait for a read of stdin that may never return.
        runtime.shutdown_background();
        result
    });
    if let Err(error) = &result {
        log(format_args!("error: {error}"));
    }
    crate::log::flush();
    if result.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn parse<R: Robot>() -> Cli<R> {
    let mut command = Cli::<R>::command()
        .name(&*format!("{}-mcp", R::PROFILE.key).leak())
        .about(format!("{} Serves MCP on stdin and stdout.", R::PROFILE.description));
    let matches = command.get_matches_mut();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    // A user who sets a simulator's flags does not mean to move a real device.
    let is_for_simulator = |flag: &clap::Arg| {
        flag.get_long().is_some_and(|name| name.starts_with("sim-"))
            && matches.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine)
    };
    if !cli.simulate && command.get_arguments().any(is_for_simulator) {
        let why = "the --sim-* flags describe a simulator; add --simulate, or leave them out";
        command.error(ErrorKind::ArgumentConflict, why).exit();
    }
    cli
}

async fn run<R: Robot>(cli: Cli<R>) -> io::Result<()> {
    if let Some(Command::Sim(flags)) = cli.command {
        return run_simulator::<R>(flags).await;
    }
    let mut manifest = Manifest::new(R::PROFILE, cli.simulate, cli.robot.tools());
    if cli.describe {
        _ = writeln!(io::stdout(), "{:#}", manifest.to_json());
        return Ok(());
    }
    if io::stdin().is_terminal() {
        log("waiting for an MCP client on stdin; see --help");
    }
    let original = Original::of_this_process();
    let running = (original.is_some() && R::PROFILE.has_virtual_time).then(VirtualClock::start);
    manifest.clock = running.as_ref().map(Running::clock);
    twin::offer();
    let (lock, driver) = if let Some(original) = original {
        if !cli.simulate {
            return Err(io::Error::other("a twin must never drive the device; add --simulate"));
        }
        (DeviceLock::none(), cli.robot.drive_twin(original).await?)
    } else if cli.simulate {
        log("simulated: no real device will move");
        let shared = std::env::var(fleet_lifeline::SIMULATED_DEVICE_VARIABLE);
        (shared.map_or_else(|_| DeviceLock::none(), DeviceLock::on), cli.robot.drive_simulator().await?)
    } else {
        (DeviceLock::on(cli.robot.device()), cli.robot.drive_device().await?)
    };
    if !cli.simulate && std::env::var_os(fleet_lifeline::UNCLEAN_VARIABLE).is_some() {
        driver.inherit();
    }
    let guarded = GuardedDriver::new(R::PROFILE.key, driver, lock);
    tokio::spawn(guarded.driver.clone().find_tools(manifest.toolbox()));
    if let Some(running) = running {
        let (clock, helm) = (running.clock(), guarded.helm.clone());
        tokio::spawn(async move {
            clock.advance(Duration::ZERO).await;
            drop(running);
            // Coming to rest takes time too.
            helm.closed().await;
            std::mem::forget(clock.run());
        });
    }
    lifecycle::serve(manifest, guarded).await
}

async fn run_simulator<R: Robot>(flags: R::SimFlags) -> io::Result<()> {
    let helm = Arc::new(Helm::default());
    lifecycle::close_on_signals(&helm)?;
    let address = R::start_simulator(flags).await?;
    _ = writeln!(io::stdout(), "{address}");
    helm.closed().await;
    Ok(())
}
