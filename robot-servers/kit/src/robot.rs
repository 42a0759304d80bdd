//! What a robot tells the kit.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use crate::{Failure, Helm, Original, Tool, Toolbox};

/// How a robot describes itself to clients and registries.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Profile {
    /// Names the executable (`KEY-mcp`) and starts each tool's name (`KEY_`).
    pub key: &'static str,
    pub name: &'static str,
    pub description: &'static str,
    pub robot_type: &'static str,
    pub fleet_provider: &'static str,
    pub fleet_domain: &'static str,
    pub image: &'static str,
    pub rest_timeout: Option<Duration>,
    pub has_virtual_time: bool,
}

impl Profile {
    pub const fn new(
        key: &'static str,
        name: &'static str,
        robot_type: &'static str,
        description: &'static str,
    ) -> Self {
        Self {
            key,
            name,
            description,
            robot_type,
            fleet_provider: "",
            fleet_domain: "",
            image: "",
            rest_timeout: None,
            has_virtual_time: false,
        }
    }

    /// Sets who operates the robot and where, for its registration on a chain.
    pub const fn with_provider(self, fleet_provider: &'static str, fleet_domain: &'static str) -> Self {
        Self { fleet_provider, fleet_domain, ..self }
    }

    /// Sets the URL of the robot's picture.
    pub const fn with_image(self, image: &'static str) -> Self {
        Self { image, ..self }
    }

    /// Sets the longest that [`Driver::rest`] or [`Driver::stop_now`] may take. The supervisor waits that long
    /// for a report, and 25 s if this is not set.
    pub const fn with_rest_timeout(self, timeout: Duration) -> Self {
        Self { rest_timeout: Some(timeout), ..self }
    }

    /// Has the robot's twin skip every wait, so that a rehearsal is quick. For that, the driver and its simulator
    /// must take all their time from `tokio::time`, and run on the kit's thread or in `spawn_blocking`.
    pub const fn with_virtual_time(self) -> Self {
        Self { has_virtual_time: true, ..self }
    }

    pub(crate) fn metadata(&self, prefix: &str, simulated: bool) -> rmcp::model::JsonObject {
        rmcp::model::object(serde_json::json!({
            "name": self.name,
            "description": self.description,
            "robot_type": self.robot_type,
            "fleet_provider": self.fleet_provider,
            "fleet_domain": self.fleet_domain,
            "image": self.image,
            "prefix": prefix,
            "simulated": simulated,
        }))
    }
}

/// A robot executable. The implementing type holds its command-line flags.
pub trait Robot: clap::Args {
    const PROFILE: Profile;
    type Driver: Driver;
    /// The flags of the `sim` subcommand.
    type SimFlags: clap::Args;

    /// The robot's tools. Without a lifeline, an e-stop calls the first of them that is a stop.
    fn tools(&self) -> Vec<Tool<Self::Driver>>;

    /// The device's address in canonical form, which names its lock. Only the process that holds the lock may
    /// act.
    fn device(&self) -> String;

    /// Builds a driver for the device that the flags name, without waiting for that device. Another
    /// process may be driving it, so whatever could disturb that one belongs in [`Driver::watch`].
    fn drive_device(self) -> impl Future<Output = io::Result<Self::Driver>>;

    /// Starts the simulator on free loopback ports and builds a driver for it.
    fn drive_simulator(self) -> impl Future<Output = io::Result<Self::Driver>>;

    /// Like [`Robot::drive_simulator`], for the rehearsal of a mission: the simulator should start with the pose
    /// and the battery of `original`.
    fn drive_twin(self, _original: Original) -> impl Future<Output = io::Result<Self::Driver>> {
        self.drive_simulator()
    }

    /// Starts the simulator in the background and returns the address that a driver should be given.
    fn start_simulator(flags: Self::SimFlags) -> impl Future<Output = io::Result<String>>;
}

/// A device client. Each of its futures must end within a bounded time, except [`Driver::watch`] and
/// [`Driver::find_tools`].
pub trait Driver: Sized + Send + Sync + 'static {
    /// Waits until the device can take an action, and moves nothing. The action's deadline is checked
    /// afterwards, so any waiting belongs here and not in the tool.
    fn prepare(&self) -> impl Future<Output = Result<(), Failure>> + Send {
        async { Ok(()) }
    }

    /// Ends the motion of an action that was abandoned halfway.
    fn halt(&self) -> impl Future<Output = Result<(), Failure>> + Send;

    /// Leaves the device safe to be left alone, and fails unless that is confirmed.
    fn rest(&self) -> impl Future<Output = Result<(), Failure>> + Send;

    /// Called before anything else if the previous process may have left the device moving.
    fn inherit(&self) {}

    /// The e-stop: brings the device to rest whatever it is believed to be doing. Its first command
    /// must leave at once. While other code blocks the kit's thread, it is called on a second thread, and again
    /// when the first is free.
    fn stop_now(&self) -> impl Future<Output = Result<(), Failure>> + Send {
        self.rest()
    }

    /// What is known of the device, without asking it. Subscribers are told whenever this changes.
    /// [`State`](crate::State) has the standard keys.
    fn state(&self) -> serde_json::Value {
        serde_json::json!({})
    }

    /// Offers the tools that only the running device can tell. It is started with the process, and need not end.
    fn find_tools(self: Arc<Self>, _toolbox: Toolbox<Self>) -> impl Future<Output = ()> + Send {
        async {}
    }

    /// Looks after the device between calls, from when this process has the lock on it.
    fn watch(self: Arc<Self>, _helm: Arc<Helm>) -> impl Future<Output = ()> + Send {
        async {}
    }
}
