//! A Tumbller rover as an MCP server.
//!
//! The driver and the parts of the simulator are public, for other rovers that speak the same HTTP.

mod http;
mod reply;
mod rover;
pub mod sim;
pub mod tools;

use std::io;

use fleet_kit::{Listen, Profile, Robot, Tool};

pub use crate::http::RoverUrl;
pub use crate::rover::{Direction, Rover};
use crate::sim::TumbllerFirmware;

const DEFAULT_URL: &str = "http://finland-tumbller-01.local";

#[derive(clap::Args)]
pub struct Tumbller {
    /// The rover's address
    #[arg(long, env = "TUMBLLER_URL", default_value = DEFAULT_URL)]
    url: RoverUrl,
}

impl Robot for Tumbller {
    const PROFILE: Profile = Profile {
        key: "tumbller",
        name: "Tumbller Self-Balancing Robot",
        description: "A physical ESP32-S3 two-wheeled robot controllable via MCP.",
        robot_type: "differential_drive",
        fleet_provider: "yakrover",
        fleet_domain: "yakrover.com/finland",
        image: "",
    };
    type Driver = Rover;
    type SimFlags = Listen<8081>;

    fn tools(&self) -> Vec<Tool<Rover>> {
        tools::all()
    }

    fn device(&self) -> String {
        self.url.to_string()
    }

    async fn drive_device(self) -> io::Result<Rover> {
        Ok(Rover::new(self.url))
    }

    async fn drive_simulator(self) -> io::Result<Rover> {
        sim::drive(TumbllerFirmware::default()).await
    }

    async fn start_simulator(listen: Self::SimFlags) -> io::Result<String> {
        sim::start(listen, TumbllerFirmware::default()).await
    }
}
