//! A simulated drone that starts where a live one is, for the rehearsal of a mission.

use std::io;
use std::sync::PoisonError;

use fleet_kit::{Original, State};

use crate::drone::Drone;
use crate::limits::Limits;
use crate::sim::{self, Pose};

/// It flies at a real drone's pace over a perfect link, so that its battery lasts as a real one does.
pub async fn start(limits: Limits, options: sim::Options, original: &Original) -> io::Result<Drone> {
    let State { battery, pose, .. } = original.standard_state();
    let battery = battery.unwrap_or(options.battery);
    let options = sim::Options { pace: 1, battery, loss: 0, late: 0, repeat: 0, power_loss: None, ..options };
    let (mut drone, aircraft) = crate::simulated(limits, options).await?;
    drone.keeps_video_on = false;
    if let Some(speed) = original.state["speed_cm_s"].as_f64() {
        aircraft.lock().unwrap_or_else(PoisonError::into_inner).settings.speed = speed.clamp(10.0, 100.0);
    }
    if let Some(pose) = pose {
        let (is_flying, at) = (original.state["is_flying"] == true, [100.0 * pose.x_m, -100.0 * pose.y_m]);
        let mut aircraft = aircraft.lock().unwrap_or_else(PoisonError::into_inner);
        aircraft.pose = Pose { x: at[0], y: at[1], z: 100.0 * pose.z_m, yaw: -pose.yaw_deg };
        aircraft.motors_on = is_flying;
        let error = 100.0 * original.state["position_uncertainty_m"].as_f64().unwrap_or_default();
        drone.assume_position(at, error, is_flying);
    }
    Ok(drone)
}
