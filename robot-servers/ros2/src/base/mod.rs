//! The base's driver. Nothing succeeds unless odometry shows it, and a goal is sent once.

mod conditions;
mod duties;
mod motion;
mod navigation;
mod note;
mod requests;
mod stopping;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use fleet_kit::{Driver, Failure, Helm, State};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use self::duties::Duties;
pub(crate) use self::duties::Reach;
pub(crate) use self::stopping::REST_TIMEOUT;
use crate::geometry::rounded;
use crate::interface::{Feed, Interface};
use crate::limits::Limits;
use crate::link::Link;
use crate::readings::{Location, Readings};
use crate::url::BridgeUrl;

/// How long a call waits for the readings of a base that is just connecting.
const READINGS_TIMEOUT: Duration = Duration::from_secs(4);
/// The base counts as offline when its odometry is this old.
const OFFLINE_AFTER: Duration = Duration::from_secs(2);

pub struct Base {
    link: Arc<Link>,
    pub(crate) limits: Limits,
    duties: Mutex<Duties>,
    note_path: Option<PathBuf>,
}

impl Base {
    pub(crate) fn start(
        url: BridgeUrl,
        interface: Interface,
        limits: Limits,
        note_path: Option<PathBuf>,
    ) -> Self {
        Self { link: Link::start(url, interface), limits, duties: Mutex::default(), note_path }
    }

    pub(crate) fn interface(&self) -> &Interface {
        &self.link.interface
    }

    /// The borrow must not be held across an `await`.
    pub(crate) fn readings(&self) -> watch::Ref<'_, Readings> {
        self.link.readings.borrow()
    }

    /// Waits briefly, unless the bridge is known to be out of reach.
    pub(crate) async fn await_readings(&self, are_there: impl Fn(&Readings) -> bool) {
        let is_settled = |readings: &Readings| readings.link_error.is_some() || are_there(readings);
        let mut readings = self.link.readings.subscribe();
        _ = timeout(READINGS_TIMEOUT, readings.wait_for(is_settled)).await;
    }

    fn duties(&self) -> MutexGuard<'_, Duties> {
        self.duties.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn knows_its_frame(&self, readings: &Readings) -> bool {
        self.interface().topic(Feed::Localisation).is_none() || !readings.may_yet_localise()
    }

    fn has_scanner(&self) -> bool {
        self.interface().topic(Feed::Scan).is_some()
    }
}

impl Driver for Base {
    async fn prepare(&self) -> Result<(), Failure> {
        let is_ready =
            |it: &Readings| self.check_senses(it, Instant::now()).is_ok() && self.knows_its_frame(it);
        self.await_readings(is_ready).await;
        self.pay_owed_stop().await
    }

    async fn halt(&self) -> Result<(), Failure> {
        self.stop(Reach::Velocity).await
    }

    async fn rest(&self) -> Result<(), Failure> {
        self.stop_own_motion().await
    }

    /// After a crash, whatever goal runs is taken for the last driver's.
    fn inherit(&self) {
        self.duties().owe(Reach::Everything);
    }

    async fn stop_now(&self) -> Result<(), Failure> {
        self.stop(Reach::Everything).await
    }

    fn state(&self) -> Value {
        let readings = self.readings();
        let Some(odometry) = readings.odometry() else { return json!({"online": false}) };
        let (age, velocity) = (odometry.at.elapsed(), odometry.velocity);
        let is_online = readings.is_connected && age < OFFLINE_AFTER;
        let pose = |Location { frame, pose, source }| fleet_kit::Pose {
            frame,
            x_m: rounded(pose.x, 2),
            y_m: rounded(pose.y, 2),
            z_m: 0.0,
            yaw_deg: rounded(pose.yaw.to_degrees(), 0),
            source,
        };
        let standard = State {
            online: Some(is_online),
            moving: is_online.then(|| readings.is_moving()),
            battery: readings.battery,
            pose: readings.location().filter(|_| self.knows_its_frame(&readings)).map(pose),
            at_ms: None,
        };
        let own = is_online.then(|| {
            json!({
                "speed_m_s": rounded(velocity.linear, 2),
                "turn_rate_deg_s": rounded(velocity.angular.to_degrees(), 0),
                "navigating": readings.has_active_goal(),
            })
        });
        standard.read_at(SystemTime::now() - age).with(own.unwrap_or_default())
    }

    async fn watch(self: Arc<Self>, helm: Arc<Helm>) {
        self.finish_stops(&helm).await;
    }
}
