//! A simulated rover as an MCP server: the Tumbller's driver and tools, with a device of its own.

mod firmware;

use std::io;

use fleet_kit::{Listen, Profile, Robot, Tool};
use fleet_tumbller::sim::{self, Board, Climate, FaultFlags};
use fleet_tumbller::{Rover, RoverUrl};
use tokio::net::TcpListener;
use tokio::time::Instant;

use crate::firmware::FakeFirmware;

#[derive(clap::Args)]
pub struct FakeRover {
    /// The address of a running `fakerover-mcp sim`
    #[arg(long, env = "FAKEROVER_URL", default_value = "http://localhost:8080")]
    url: RoverUrl,
    #[command(flatten)]
    faults: FaultFlags,
}

#[derive(clap::Args)]
pub struct SimFlags {
    #[command(flatten)]
    listen: Listen<8080>,
    #[command(flatten)]
    faults: FaultFlags,
}

impl Robot for FakeRover {
    const PROFILE: Profile = Profile::new(
        "fakerover",
        "FakeRover-Finland-01",
        "differential_drive",
        "A simulated differential-drive rover for development and testing.",
    )
    .with_provider("yakrover", "yakrover.com/dev")
    .with_virtual_time();
    type Driver = Rover;
    type SimFlags = SimFlags;

    fn tools(&self) -> Vec<Tool<Rover>> {
        fleet_tumbller::tools::all()
    }

    fn device(&self) -> String {
        self.url.device()
    }

    async fn drive_device(self) -> io::Result<Rover> {
        Ok(Rover::new(self.url))
    }

    async fn drive_simulator(self) -> io::Result<Rover> {
        serve(sim::free_port().await?, &self.faults)?.driver()
    }

    async fn start_simulator(flags: SimFlags) -> io::Result<String> {
        Ok(serve(flags.listen.open(TcpListener::bind).await?, &flags.faults)?.url())
    }
}

fn serve(listener: TcpListener, flags: &FaultFlags) -> io::Result<Board> {
    Board::serve(listener, FakeFirmware::new(Climate::new(flags.random()), Instant::now()), flags.faults())
}
