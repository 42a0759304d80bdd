//! Simulated rovers, served over real HTTP. What a board does is decided by its [`Firmware`], without I/O.

mod camera;
mod chassis;
mod climate;
mod faults;
mod firmware;
mod server;

use std::io;
use std::net::{IpAddr, Ipv4Addr};

use fleet_kit::Listen;
use tokio::net::TcpListener;
use tokio::time::Instant;

use self::camera::CameraFirmware;
pub use self::chassis::Chassis;
pub use self::climate::Climate;
pub use self::faults::{Fault, FaultFlags, Faults};
use self::firmware::{TumbllerFirmware, Variant};
pub use self::server::{Board, ConnectionLimits, Firmware, Response, path_of};
use crate::Rover;

const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

// Which Tumbller to simulate. Not doc comments, which clap would show as the command's help.
#[derive(clap::Args, Default, PartialEq)]
pub(crate) struct Hardware {
    /// The simulator's firmware [default: b]
    #[arg(long = "sim-firmware", value_name = "VARIANT")]
    variant: Option<Variant>,
    /// Give the simulator a camera
    #[arg(long = "sim-camera")]
    pub camera: bool,
    #[command(flatten)]
    faults: FaultFlags,
}

#[derive(clap::Args)]
pub struct SimFlags {
    #[command(flatten)]
    listen: Listen<8081>,
    /// Port for the camera to listen on; 0 picks a free one
    #[arg(long, default_value_t = 0, value_name = "PORT")]
    camera_port: u16,
    #[command(flatten)]
    hardware: Hardware,
}

impl SimFlags {
    /// Returns the rover's URL, and the camera's on a second line.
    pub(crate) async fn start(self) -> io::Result<String> {
        let listener = self.listen.open(TcpListener::bind).await?;
        let (rover, camera) = self.hardware.start(listener, self.camera_port).await?;
        Ok(camera.map_or_else(|| rover.url(), |camera| format!("{}\n{}", rover.url(), camera.url())))
    }
}

impl Hardware {
    pub async fn drive(self) -> io::Result<Rover> {
        let (rover, camera) = self.start(free_port().await?, 0).await?;
        let camera_url = camera.map(|camera| camera.url().parse()).transpose().map_err(io::Error::other)?;
        Ok(rover.driver()?.with_camera(camera_url))
    }

    pub async fn start(self, listener: TcpListener, camera_port: u16) -> io::Result<(Board, Option<Board>)> {
        let (ip, variant) = (listener.local_addr()?.ip(), self.variant.unwrap_or(Variant::B));
        let firmware = TumbllerFirmware::new(variant, self.faults.random(), Instant::now());
        let rover = Board::serve(listener, firmware, self.faults.faults())?;
        if !self.camera {
            return Ok((rover, None));
        }
        let listener = TcpListener::bind((ip, camera_port)).await.map_err(|error| {
            io::Error::other(format!("cannot listen for the camera: {error}; choose another --camera-port"))
        })?;
        let carrier = rover.clone();
        let firmware =
            CameraFirmware::new(move || carrier.ground_truth()["heading_deg"].as_f64().unwrap_or(0.0));
        Ok((rover, Some(Board::serve(listener, firmware, self.faults.faults())?)))
    }
}

pub async fn free_port() -> io::Result<TcpListener> {
    TcpListener::bind((LOOPBACK, 0)).await
}
