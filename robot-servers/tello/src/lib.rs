//! A DJI Tello drone as an MCP server.
//!
//! `protocol`, `state`, `flight`, `limits`, `motion_check` and `video` decide, without I/O. `link` and
//! `telemetry` own one socket each, and `drone` puts them together.

mod drone;
mod flight;
mod limits;
mod link;
mod motion_check;
mod net;
mod protocol;
mod reckoning;
mod sim;
mod state;
mod telemetry;
#[cfg(test)]
mod tests;
mod tools;
mod twin;
#[cfg(feature = "camera")]
mod video;

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use clap::value_parser;
use fleet_kit::{Listen, Original, Profile, Robot, Tool};
use tokio::net::UdpSocket;

pub use crate::drone::Drone;
use crate::limits::Limits;
use crate::net::{Route, StreamPort};
use crate::protocol::{COMMAND_PORT, STATE_PORT, VIDEO_PORT};
use crate::sim::Aircraft;

const DEFAULT_HOST: &str = "192.168.10.1";

#[derive(clap::Args)]
pub struct Tello {
    /// The drone's address
    #[arg(long, env = "TELLO_HOST", value_name = "IP[:PORT]", default_value = DEFAULT_HOST)]
    #[arg(value_parser = parse_host)]
    host: SocketAddr,
    /// The network interface that reaches the drone, if several drones have one address (Linux)
    #[arg(long, env = "TELLO_INTERFACE", value_name = "NAME")]
    interface: Option<String>,
    /// Offer tello_emergency, which cuts the motors and drops the drone
    #[arg(long)]
    allow_motor_cut: bool,
    #[command(flatten)]
    ports: Ports,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    simulator: sim::Options,
}

#[derive(clap::Args)]
pub struct SimFlags {
    #[command(flatten)]
    listen: Listen<COMMAND_PORT>,
    #[command(flatten)]
    ports: Ports,
    #[command(flatten)]
    simulator: sim::Options,
}

#[derive(clap::Args)]
struct Ports {
    /// The port on the driver's host to which the drone sends its state
    #[arg(long, env = "TELLO_STATE_PORT", value_name = "PORT", default_value_t = STATE_PORT)]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    state_port: u16,
    /// The port on the driver's host to which the drone sends its video
    #[arg(long, env = "TELLO_VIDEO_PORT", value_name = "PORT", default_value_t = VIDEO_PORT)]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    video_port: u16,
}

impl Robot for Tello {
    const PROFILE: Profile = Profile::new(
        "tello",
        "DJI Tello Drone",
        "quadrotor",
        "A DJI Tello quadrotor drone controllable via MCP.",
    )
    .with_provider("yakrover", "yakrover.com/finland")
    .with_rest_timeout(drone::REST_TIMEOUT)
    .with_virtual_time();
    type Driver = Drone;
    type SimFlags = SimFlags;

    fn tools(&self) -> Vec<Tool<Drone>> {
        tools::all(self.limits, self.allow_motor_cut)
    }

    fn device(&self) -> String {
        match &self.interface {
            Some(interface) => format!("{}%{interface}", self.host),
            None => self.host.to_string(),
        }
    }

    async fn drive_device(self) -> io::Result<Drone> {
        let route = Route { drone: self.host, interface: self.interface };
        let stream_port = |port| StreamPort::Shared { route: route.clone(), port };
        Ok(Drone::new(
            route.clone(),
            stream_port(self.ports.state_port),
            stream_port(self.ports.video_port),
            self.limits,
        ))
    }

    async fn drive_simulator(self) -> io::Result<Drone> {
        Ok(simulated(self.limits, self.simulator).await?.0)
    }

    async fn drive_twin(self, original: Original) -> io::Result<Drone> {
        twin::start(self.limits, self.simulator, &original).await
    }

    async fn start_simulator(flags: SimFlags) -> io::Result<String> {
        let socket = flags.listen.open(UdpSocket::bind).await?;
        let address = socket.local_addr()?;
        sim::start(socket, [flags.ports.state_port, flags.ports.video_port], flags.simulator);
        Ok(address.to_string())
    }
}

/// A driver and its simulated drone, on free loopback ports.
async fn simulated(limits: Limits, options: sim::Options) -> io::Result<(Drone, Arc<Mutex<Aircraft>>)> {
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let route = Route { drone: socket.local_addr()?, interface: None };
    let (state, video) = (StreamPort::private().await?, StreamPort::private().await?);
    let aircraft = sim::start(socket, [state.port(), video.port()], options);
    Ok((Drone::new(route, state, video, limits), aircraft))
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
mod flag_tests {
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
