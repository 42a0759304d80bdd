//! A ROS 2 mobile base as an MCP server, over rosbridge.
//!
//! `geometry`, `scan`, `readings`, `limits`, `control` and `stop_check` decide, without I/O. `socket` is one
//! connection to the bridge, `link` the one that stays open, and `base` puts them together.

mod base;
mod control;
#[cfg(fuzzing)]
pub mod fuzz;
mod geometry;
mod interface;
mod limits;
mod link;
mod messages;
mod readings;
mod scan;
mod sim;
mod socket;
mod stop_check;
#[cfg(test)]
mod tests;
mod tools;
mod url;

use std::io;
use std::net::Ipv4Addr;

use fleet_kit::{Listen, Original, Profile, Robot, Tool};
use tokio::net::TcpListener;

pub use crate::base::Base;
use crate::interface::Interface;
use crate::limits::Limits;
use crate::messages::TwistType;
use crate::url::BridgeUrl;

const DEFAULT_URL: &str = "ws://127.0.0.1:9090";

#[derive(clap::Args)]
pub struct Ros2 {
    /// The robot's rosbridge server
    #[arg(long, value_name = "ws://HOST:PORT", default_value = DEFAULT_URL)]
    url: BridgeUrl,
    #[command(flatten)]
    interface: Interface,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    simulator: sim::Options,
}

#[derive(clap::Args)]
pub struct SimFlags {
    #[command(flatten)]
    listen: Listen<9090>,
    /// What the names of the base's topics start with
    #[arg(long, value_name = "NAME", default_value = "")]
    namespace: String,
    #[command(flatten)]
    simulator: sim::Options,
}

impl Robot for Ros2 {
    const PROFILE: Profile =
        Profile::new("ros2", "ROS 2 base", "mobile_base", "A ROS 2 mobile base, reached through rosbridge.")
            .with_rest_timeout(base::REST_TIMEOUT)
            .with_virtual_time();
    type Driver = Base;
    type SimFlags = SimFlags;

    fn tools(&self) -> Vec<Tool<Base>> {
        tools::all(&self.interface, &self.limits)
    }

    fn device(&self) -> String {
        format!("{}{}", self.url.device(), self.interface.velocity_topic())
    }

    async fn drive_device(self) -> io::Result<Base> {
        let note_path = fleet_kit::device_file(&self.device(), "note").ok();
        Ok(Base::start(self.url, self.interface, self.limits, note_path))
    }

    async fn drive_simulator(self) -> io::Result<Base> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let url = BridgeUrl::from(listener.local_addr()?);
        sim::start(listener, &self.interface.namespace, self.interface.twist, self.simulator);
        Ok(Base::start(url, self.interface, self.limits, None))
    }

    async fn drive_twin(mut self, original: Original) -> io::Result<Base> {
        self.simulator.follow(&original);
        self.interface.use_simulators_names();
        self.drive_simulator().await
    }

    async fn start_simulator(flags: SimFlags) -> io::Result<String> {
        let listener = flags.listen.open(TcpListener::bind).await?;
        let url = BridgeUrl::from(listener.local_addr()?);
        sim::start(listener, &flags.namespace, TwistType::Stamped, flags.simulator);
        Ok(url.to_string())
    }
}
