//! What must hold for any motion to begin or go on. Each error names the likely flag.

use fleet_kit::PoseSource;
use tokio::time::Instant;

use super::Base;
use crate::geometry::Pose;
use crate::interface::Feed;
use crate::readings::{Odometry, Readings, is_odometry_frame};

const LIKELY_CAUSES: &str = "and that the bridge can hear it (QoS)";

impl Base {
    pub(crate) fn check_odometry(&self, readings: &Readings, now: Instant) -> Result<Odometry, String> {
        if !readings.is_connected {
            return Err(readings
                .link_error
                .clone()
                .unwrap_or_else(|| format!("{} does not answer", self.link.url)));
        }
        readings.fresh_odometry(now).ok_or_else(|| {
            let topic = self.interface().topic(Feed::Odometry).unwrap_or_default();
            match readings.odometry() {
                Some(last) => {
                    format!("the odometry on {topic} is stale, {:.1} s old", (now - last.at).as_secs_f64())
                }
                None => format!(
                    "no odometry comes on {topic}; check --odom-topic and --namespace, {LIKELY_CAUSES}"
                ),
            }
        })
    }

    pub(crate) fn scan_fault(&self, readings: &Readings, now: Instant) -> String {
        match (self.interface().topic(Feed::Scan), &readings.scan) {
            (None, _) => "this base has no scanner, as --scan-topic is empty".to_owned(),
            (Some(topic), Some((_, at))) => {
                format!("the scan on {topic} is stale, {:.1} s old", (now - *at).as_secs_f64())
            }
            (Some(topic), None) => {
                format!(
                    "no scan comes on {topic}; check --scan-topic, {LIKELY_CAUSES}. With no scanner, pass --scan-topic ''"
                )
            }
        }
    }

    pub(super) fn check_senses(&self, readings: &Readings, now: Instant) -> Result<Odometry, String> {
        let odometry = self.check_odometry(readings, now)?;
        match self.has_scanner() && readings.fresh_scan(now).is_none() {
            true => Err(self.scan_fault(readings, now)),
            false => Ok(odometry),
        }
    }

    pub(super) fn check_fitness(&self, readings: &Readings, now: Instant) -> Result<Odometry, String> {
        let (odometry, least) = (self.check_senses(readings, now)?, self.limits.min_battery);
        match readings.battery.filter(|battery| *battery < least) {
            Some(battery) => {
                Err(format!("the battery is at {battery} %, and motion needs {least} %; charge it"))
            }
            None => Ok(odometry),
        }
    }

    pub(super) fn check_no_goal(readings: &Readings) -> Result<(), String> {
        match readings.has_active_goal() {
            true => {
                Err("someone else's Nav2 goal is running; wait for it, or cancel it with ros2_stop"
                    .to_owned())
            }
            false => Ok(()),
        }
    }

    /// The pose that the areas are held against. `None` if there are no areas.
    pub(super) fn fenced_pose(&self, readings: &Readings) -> Result<Option<Pose>, String> {
        let frame = self.interface().frame();
        match readings.location_in(frame) {
            _ if !self.limits.has_areas() => Ok(None),
            Some(it) if it.source == PoseSource::Localised || is_odometry_frame(frame) => Ok(Some(it.pose)),
            _ => Err(format!(
                "the base is not localised in {frame}, so its areas cannot be kept; give it its initial pose, or \
                 check --pose-topic and --frame"
            )),
        }
    }
}
