//! Where places are, and which place a pose is at. No I/O.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::Result;

/// How near a robot must be to a place that has neither `bounds` nor `radius_m`, in metres.
const DEFAULT_RADIUS: f64 = 1.5;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Pose {
    #[serde(default = "default_frame")]
    pub frame: String,
    pub x_m: f64,
    pub y_m: f64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub yaw_deg: Option<f64>,
}

fn default_frame() -> String {
    "map".to_owned()
}

/// The keys of a room's content that say where it is.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Extent {
    pose: Value,
    x_m: Value,
    y_m: Value,
    bounds: Value,
    radius_m: Value,
}

impl Extent {
    pub fn of(content: &Map<String, Value>) -> Self {
        let [pose, x_m, y_m, bounds, radius_m] = ["pose", "x_m", "y_m", "bounds", "radius_m"]
            .map(|key| content.get(key).cloned().unwrap_or_default());
        Self { pose, x_m, y_m, bounds, radius_m }
    }

    /// Refuses an edit that leaves a place with a pose or bounds that could not be used.
    pub fn check(&self, before: &Self) -> Result<()> {
        if self.pose != before.pose && !self.pose.is_null() && self.pose().is_none() {
            Err(r#"a pose is {"frame": "map", "x_m": 1.5, "y_m": 0, "yaw_deg": 90}, and needs x_m and y_m as numbers"#.into())
        } else if self.bounds != before.bounds && !self.bounds.is_null() && self.bounds().is_none() {
            Err("bounds are two opposite corners in metres, as [x1, y1, x2, y2]".into())
        } else {
            Ok(())
        }
    }

    /// A map from before there were poses has only `x_m` and `y_m`.
    pub fn pose(&self) -> Option<Pose> {
        match &self.pose {
            Value::Null => Some(Pose {
                frame: default_frame(),
                x_m: self.x_m.as_f64()?,
                y_m: self.y_m.as_f64()?,
                yaw_deg: None,
            }),
            pose => Pose::deserialize(pose).ok().filter(|_| pose.is_object()),
        }
    }

    pub fn bounds(&self) -> Option<[f64; 4]> {
        Deserialize::deserialize(&self.bounds).ok()
    }

    /// Whether the place's own pose could be here.
    pub fn admits(&self, pose: &Pose) -> bool {
        self.bounds().is_none() || self.pose().is_none() || self.fit(pose).is_some()
    }

    /// How `robot` is at this place, if it is.
    pub fn fit(&self, robot: &Pose) -> Option<Fit> {
        let own = self.pose().filter(|own| own.frame == robot.frame)?;
        let distance = (own.x_m - robot.x_m).hypot(own.y_m - robot.y_m);
        let is_between = |at: f64, a: f64, b: f64| (a.min(b)..=a.max(b)).contains(&at);
        match self.bounds() {
            Some([x1, y1, x2, y2]) => (is_between(robot.x_m, x1, x2) && is_between(robot.y_m, y1, y2))
                .then(|| Fit::Inside { area: ((x2 - x1) * (y2 - y1)).abs() }),
            None => (distance <= self.radius_m.as_f64().unwrap_or(DEFAULT_RADIUS))
                .then_some(Fit::Near { distance }),
        }
    }
}

/// The lesser is the more exact: the nearest spot, and then the smallest room.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub enum Fit {
    Near { distance: f64 },
    Inside { area: f64 },
}

/// Of the places that fit, those that a robot is at, the most exact first: one spot, and each room around it.
pub fn best_fits<T>(fits: impl Iterator<Item = (Fit, T)>) -> Vec<T> {
    let mut fits: Vec<_> = fits.collect();
    fits.sort_by(|a, b| a.0.partial_cmp(&b.0).unwrap_or(std::cmp::Ordering::Equal));
    let kept = fits
        .into_iter()
        .enumerate()
        .filter(|(rank, (fit, _))| *rank == 0 || matches!(fit, Fit::Inside { .. }));
    kept.map(|(_, (_, place))| place).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_robot_is_at_its_nearest_spot_and_in_the_rooms_around_it() {
        let places = [
            ("hall", json!({"pose": {"x_m": 0, "y_m": 0}, "bounds": [9, 9, -9, -9]})),
            ("window", json!({"pose": {"x_m": 1, "y_m": 0}, "radius_m": 0.5})),
            ("imported", json!({"x_m": 2, "y_m": 0})),
            ("elsewhere", json!({"pose": {"frame": "odom", "x_m": 1, "y_m": 0}})),
        ];
        let at = |x_m| {
            let robot = Pose { frame: "map".into(), x_m, y_m: 0.0, yaw_deg: None };
            best_fits(
                places
                    .iter()
                    .filter_map(|(name, it)| Some((Extent::of(it.as_object()?).fit(&robot)?, *name))),
            )
        };
        assert_eq!(
            [1.2, 1.6, 5.0, 10.0].map(at),
            [vec!["window", "hall"], vec!["imported", "hall"], vec!["hall"], vec![]]
        );
    }
}
