//! A simulated rover as an MCP server: the Tumbller's driver and tools, with a device of its own.

mod firmware;

use std::io;
use std::time::Instant;

use fleet_kit::{Listen, Profile, Robot, Tool};
use fleet_tumbller::{Rover, RoverUrl, sim};

use crate::firmware::FakeFirmware;

#[derive(clap::Args)]
pub struct FakeRover {
    /// The address of a running `fakerover-mcp sim`
    #[arg(long, env = "FAKEROVER_URL", default_value = "http://localhost:8080")]
    url: RoverUrl,
}

impl Robot for FakeRover {
    const PROFILE: Profile = Profile {
        key: "fakerover",
        name: "FakeRover-Finland-01",
        description: "A simulated differential-drive rover for development and testing.",
        robot_type: "differential_drive",
        fleet_provider: "yakrover",
        fleet_domain: "yakrover.com/dev",
        image: "",
    };
    type Driver = Rover;
    type SimFlags = Listen<8080>;

    fn tools(&self) -> Vec<Tool<Rover>> {
        fleet_tumbller::tools::all()
    }

    fn device(&self) -> String {
        self.url.to_string()
    }

    async fn drive_device(self) -> io::Result<Rover> {
        Ok(Rover::new(self.url))
    }

    async fn drive_simulator(self) -> io::Result<Rover> {
        sim::drive(FakeFirmware::new(Instant::now())).await
    }

    async fn start_simulator(listen: Self::SimFlags) -> io::Result<String> {
        sim::start(listen, FakeFirmware::new(Instant::now())).await
    }
}
