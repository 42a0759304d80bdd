//! Where a mission's robots have been, from its recording.

use std::collections::BTreeMap;
use std::io;

use foxglove::messages::PoseInFrame;
use serde::Serialize;

/// The most poses of all paths together. Past that, each path keeps evenly spaced ones.
const MAX_POSES: usize = 10_000;

/// The part of a robot's way that is in its last frame.
#[derive(Default, Serialize)]
pub struct Path {
    frame: String,
    /// Each has a Unix time in milliseconds, `x_m`, `y_m` and `yaw_deg`.
    poses: Vec<(u64, f64, f64, f64)>,
}

/// The paths by robot.
pub fn read(recording: &std::path::Path) -> io::Result<BTreeMap<String, Path>> {
    let mut paths = BTreeMap::<_, Path>::new();
    crate::read::messages(recording, "pose", |robot, header, PoseInFrame { frame_id, pose, .. }| {
        let path = paths.entry(robot.to_owned()).or_default();
        if path.frame != frame_id {
            *path = Path { frame: frame_id, poses: Vec::new() };
        }
        if let Some((at, turn)) = pose.and_then(|pose| pose.position.zip(pose.orientation)) {
            path.poses.push((
                header.log_time / 1_000_000,
                at.x,
                at.y,
                2.0 * turn.z.atan2(turn.w).to_degrees(),
            ));
        }
        Ok(())
    })?;
    let share = MAX_POSES / paths.len().max(1);
    for Path { poses, .. } in paths.values_mut() {
        // Counted from the end, so that the last pose stays.
        *poses = poses.iter().rev().step_by(poses.len() / share.max(1) + 1).rev().copied().collect();
    }
    Ok(paths)
}
