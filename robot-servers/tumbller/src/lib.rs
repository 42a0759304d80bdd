//! A Tumbller rover as an MCP server.
//!
//! The driver and the parts of the simulator are public, for other rovers that speak the same HTTP.

mod camera;
mod link;
mod reply;
mod rover;
pub mod sim;
#[cfg(test)]
mod tests;
pub mod tools;
mod url;

use std::io;

use fleet_kit::{Profile, Robot, Tool};

pub use crate::rover::{Direction, Rover};
use crate::sim::{Hardware, SimFlags};
pub use crate::url::RoverUrl;

const DEFAULT_URL: &str = "http://finland-tumbller-01.local";

#[derive(clap::Args)]
pub struct Tumbller {
    /// The rover's address
    #[arg(long, env = "TUMBLLER_URL", default_value = DEFAULT_URL)]
    url: RoverUrl,
    /// The camera's address, which adds the tool tumbller_get_photo
    #[arg(long, env = "TUMBLLER_CAMERA_URL", value_name = "URL")]
    camera_url: Option<RoverUrl>,
    #[command(flatten)]
    simulated: Hardware,
}

impl Robot for Tumbller {
    const PROFILE: Profile = Profile::new(
        "tumbller",
        "Tumbller Self-Balancing Robot",
        "differential_drive",
        "A physical ESP32-S3 two-wheeled robot controllable via MCP.",
    )
    .with_provider("yakrover", "yakrover.com/finland")
    .with_virtual_time();
    type Driver = Rover;
    type SimFlags = SimFlags;

    fn tools(&self) -> Vec<Tool<Rover>> {
        let has_camera = self.camera_url.is_some() || self.simulated.camera;
        tools::all().into_iter().chain(has_camera.then(tools::photo)).collect()
    }

    fn device(&self) -> String {
        self.url.device()
    }

    async fn drive_device(self) -> io::Result<Rover> {
        Ok(Rover::new(self.url).with_camera(self.camera_url))
    }

    async fn drive_simulator(mut self) -> io::Result<Rover> {
        // A simulated rover must never contact a real camera.
        self.simulated.camera |= self.camera_url.is_some();
        self.simulated.drive().await
    }

    async fn start_simulator(flags: SimFlags) -> io::Result<String> {
        flags.start().await
    }
}
