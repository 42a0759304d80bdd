//! A DJI Tello drone as an MCP server.
//!
//! `protocol`, `state` and `flight` decide, without I/O. `link` and `telemetry` own one socket each, and
//! `drone` puts them together.

mod drone;
mod flight;
mod link;
mod protocol;
mod sim;
mod state;
mod telemetry;
mod tools;

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use clap::value_parser;
use fleet_kit::{Listen, Profile, Robot, Tool};
use tokio::net::UdpSocket;

pub use crate::drone::Drone;
use crate::protocol::{COMMAND_PORT, STATE_PORT};
use crate::telemetry::Telemetry;

const DEFAULT_HOST: &str = "192.168.10.1";

#[derive(clap::Args)]
pub struct Tello {
    /// The drone's address
    #[arg(long, env = "TELLO_HOST", value_name = "IP[:PORT]", default_value = DEFAULT_HOST)]
    #[arg(value_parser = parse_host)]
    host: SocketAddr,
    /// The local port to which the drone sends its state
    #[arg(long, env = "TELLO_STATE_PORT", value_name = "PORT", default_value_t = STATE_PORT)]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    state_port: u16,
    /// Land after hovering this long without an action
    #[arg(long, value_name = "SECONDS", default_value_t = 120, value_parser = value_parser!(u64).range(1..=600))]
    land_after: u64,
    /// With --simulate: fly this many times faster than a real drone
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=1000))]
    sim_speed: u32,
}

#[derive(clap::Args)]
pub struct SimFlags {
    #[command(flatten)]
    listen: Listen<COMMAND_PORT>,
    /// The port to which state is sent, on the host that sends the commands
    #[arg(long, env = "TELLO_STATE_PORT", value_name = "PORT", default_value_t = STATE_PORT)]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    state_port: u16,
    /// Fly this many times faster than a real drone
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=1000))]
    sim_speed: u32,
}

impl Robot for Tello {
    const PROFILE: Profile = Profile {
        key: "tello",
        name: "DJI Tello Drone",
        description: "A DJI Tello quadrotor drone controllable via MCP.",
        robot_type: "quadrotor",
        fleet_provider: "yakrover",
        fleet_domain: "yakrover.com/finland",
        image: "",
    };
    type Driver = Drone;
    type SimFlags = SimFlags;

    fn tools(&self) -> Vec<Tool<Drone>> {
        tools::all()
    }

    fn device(&self) -> String {
        self.host.to_string()
    }

    async fn drive_device(self) -> io::Result<Drone> {
        let telemetry = Telemetry::listen(self.host.ip(), self.state_port).await;
        Drone::new(self.host, telemetry, Duration::from_secs(self.land_after)).await
    }

    async fn drive_simulator(self) -> io::Result<Drone> {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = socket.local_addr()?;
        let telemetry = Telemetry::listen(address.ip(), 0).await;
        tokio::spawn(sim::run(socket, telemetry.port(), self.sim_speed));
        Drone::new(address, telemetry, Duration::from_secs(self.land_after)).await
    }

    async fn start_simulator(flags: SimFlags) -> io::Result<String> {
        let socket = flags.listen.open(UdpSocket::bind).await?;
        let address = socket.local_addr()?;
        tokio::spawn(sim::run(socket, flags.state_port, flags.sim_speed));
        Ok(address.to_string())
    }
}

fn parse_host(text: &str) -> Result<SocketAddr, &'static str> {
    let address = text.parse().or_else(|_| text.parse().map(|ip| SocketAddr::new(ip, COMMAND_PORT))).ok();
    let names_one_drone = |address: &SocketAddr| match address.ip() {
        IpAddr::V4(ip) => {
            address.port() != 0 && !(ip.is_unspecified() || ip.is_broadcast() || ip.is_multicast())
        }
        IpAddr::V6(_) => false,
    };
    address.filter(names_one_drone).ok_or("expected the drone's IPv4 address, as IP or IP:PORT")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_one_ipv4_address_with_an_optional_port() {
        assert_eq!(parse_host(DEFAULT_HOST).unwrap().to_string(), "192.168.10.1:8889");
        assert_eq!(parse_host("127.0.0.1:9000").unwrap().port(), 9000);
        for text in ["", "tello.local", "127.0.0.1:0", "127.0.0.1:70000", "0.0.0.0", "224.0.0.1", "::1"] {
            assert!(parse_host(text).is_err(), "{text}");
        }
    }
}
