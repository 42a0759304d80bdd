//! A simulated base with Nav2, behind a rosbridge server that is as unkind as the reference one.

mod bridge;
mod camera;
mod nav2;
mod options;
mod robot;
mod site;
mod topics;

use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::{MissedTickBehavior, interval, sleep};

pub use self::options::Options;
pub use self::robot::Robot;
use crate::messages::TwistType;

const TICK: Duration = Duration::from_millis(40);

/// Its watchers are woken at each tick.
pub type Shared = Arc<watch::Sender<Robot>>;

/// `twist` is the type that the base takes, unless the options name another.
pub fn start(listener: TcpListener, namespace: &str, twist: TwistType, options: Options) -> Shared {
    let robot = Arc::new(watch::Sender::new(Robot::new(namespace, twist, options)));
    let (moved, served) = (robot.clone(), robot.clone());
    tokio::spawn(async move {
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            moved.send_modify(|robot| robot.tick(TICK));
        }
    });
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => drop(tokio::spawn(bridge::serve(stream, served.clone()))),
                Err(_) => sleep(TICK).await,
            }
        }
    });
    robot
}
