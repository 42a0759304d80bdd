mod device;
mod sim;

use std::{io, net::SocketAddr};

use device::Device;
use fleet_kit::{Integer, Listen, Profile, Robot, Tool};

#[derive(clap::Args)]
struct Flags {
    /// The device's address
    #[arg(long, default_value = "127.0.0.1:9000")]
    address: SocketAddr,
}

impl Robot for Flags {
    const PROFILE: Profile = Profile::new("myrobot", "myrobot", "manipulator", "A robot with one joint.");
    type Driver = Device;
    type SimFlags = Listen<9000>;

    fn tools(&self) -> Vec<Tool<Device>> {
        let angle = Integer::new("angle", "Where to", 0..=180).with_unit("degrees");
        let turn = Tool::action("turn", "Turn it.", angle, |it, to| Device::run(it, format!("turn {to}")));
        let stop = Tool::action("stop", "Stop it.", (), |it, ()| Device::run(it, "stop".into()));
        vec![turn, stop.stops_with(&[])]
    }

    fn device(&self) -> String {
        self.address.to_string()
    }

    async fn drive_device(self) -> io::Result<Device> {
        Ok(Device(self.address, false.into()))
    }

    async fn drive_simulator(self) -> io::Result<Device> {
        Ok(Device(sim::start(tokio::net::UdpSocket::bind("127.0.0.1:0").await?)?, false.into()))
    }

    async fn start_simulator(listen: Listen<9000>) -> io::Result<String> {
        Ok(sim::start(listen.open(tokio::net::UdpSocket::bind).await?)?.to_string())
    }
}

fn main() -> std::process::ExitCode {
    fleet_kit::main::<Flags>()
}
