//! The driver against its simulator, on a clock that jumps ahead whenever all is idle.

mod behaviour;
mod missions;
mod relay;

use std::path::PathBuf;
use std::sync::Arc;

use clap::Parser;
use fleet_kit::{Driver, Failure, Helm};
use tokio::net::TcpListener;
use tokio::sync::watch;

use crate::base::Base;
use crate::geometry::Pose;
use crate::{Ros2, sim};
use relay::Relay;

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    ros2: Ros2,
}

struct Rig {
    base: Arc<Base>,
    helm: Arc<Helm>,
    relay: Relay,
    robot: sim::Shared,
    flags: String,
}

fn parse(flags: &str) -> Ros2 {
    let words = flags.split_whitespace().map(|word| word.trim_matches('\''));
    Flags::parse_from(["ros2-mcp"].into_iter().chain(words)).ros2
}

impl Rig {
    async fn new(flags: &str) -> Self {
        let (Ros2 { interface, simulator, .. }, listener) =
            (parse(flags), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let relay = Relay::to(listener.local_addr().unwrap()).await;
        let robot = sim::start(listener, "", interface.twist, simulator);
        let (base, helm) = Self::driver(&relay, flags, false, None);
        Self { base, helm, relay, robot, flags: flags.to_owned() }
    }

    fn driver(relay: &Relay, flags: &str, is_unclean: bool, note: Option<PathBuf>) -> (Arc<Base>, Arc<Helm>) {
        let Ros2 { interface, limits, .. } = parse(flags);
        let (base, helm) =
            (Arc::new(Base::start(relay.address.into(), interface, limits, note)), Arc::<Helm>::default());
        if is_unclean {
            base.inherit();
        }
        tokio::spawn(base.clone().watch(helm.clone()));
        (base, helm)
    }

    fn robot(&self) -> watch::Ref<'_, sim::Robot> {
        self.robot.borrow()
    }

    fn is_at_rest(&self) -> bool {
        let robot = self.robot();
        robot.velocity == Default::default() && robot.nav2.goals.iter().all(|goal| goal.has_ended())
    }

    async fn until(&self, is_so: impl FnMut(&sim::Robot) -> bool) {
        self.robot.subscribe().wait_for(is_so).await.unwrap();
    }

    /// Holds the helm, as the kit does for an action.
    async fn act<T>(&self, action: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        let prepared = async {
            self.base.prepare().await?;
            action.await
        };
        self.helm.stop(prepared).await
    }

    async fn drive(&self, distance: f64) -> Result<f64, Failure> {
        self.act(self.base.drive(distance, 0.3)).await
    }

    async fn navigate(&self, x: f64, y: f64) -> Result<(), Failure> {
        self.act(self.base.navigate(Pose { x, y, yaw: 0.0 }, None)).await
    }
}
