//! Poses and areas on the floor, in metres and radians. Axes are ROS's.

use std::f64::consts::{PI, TAU};
use std::str::FromStr;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Pose {
    pub x: f64,
    pub y: f64,
    pub yaw: f64,
}

impl Pose {
    /// Takes `relative`, which is given from this pose, into this pose's frame.
    pub fn compose(self, relative: Self) -> Self {
        let (sin, cos) = self.yaw.sin_cos();
        Self {
            x: self.x + cos * relative.x - sin * relative.y,
            y: self.y + sin * relative.x + cos * relative.y,
            yaw: wrap(self.yaw + relative.yaw),
        }
    }

    pub fn inverse(self) -> Self {
        Self { yaw: -self.yaw, ..Self::default() }.compose(Self { x: -self.x, y: -self.y, yaw: 0.0 })
    }

    pub fn ahead(self, distance: f64) -> Self {
        self.compose(Self { x: distance, ..Self::default() })
    }

    pub fn distance_to(self, other: Self) -> f64 {
        (other.x - self.x).hypot(other.y - self.y)
    }

    pub fn bearing_to(self, other: Self) -> f64 {
        (other.y - self.y).atan2(other.x - self.x)
    }
}

/// `X,Y,DEGREES`.
impl FromStr for Pose {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let [x, y, degrees] = numbers(text).ok_or("expected X,Y,DEGREES, as in 0,0,90")?;
        Ok(Self { x, y, yaw: degrees.to_radians() })
    }
}

/// The same angle, from -π up to π.
pub fn wrap(angle: f64) -> f64 {
    (angle + PI).rem_euclid(TAU) - PI
}

/// Adding 0 turns -0 into 0.
pub fn rounded(number: f64, decimals: i32) -> f64 {
    let scale = 10_f64.powi(decimals);
    (number * scale).round() / scale + 0.0
}

/// A rectangle along the axes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Area {
    pub least: [f64; 2],
    pub most: [f64; 2],
}

impl Area {
    /// How far inside the pose is. It is negative outside.
    pub fn depth(&self, Pose { x, y, .. }: Pose) -> f64 {
        let [dx, dy] = [(x, 0), (y, 1)].map(|(at, axis)| (at - self.least[axis]).min(self.most[axis] - at));
        if dx < 0.0 && dy < 0.0 { -dx.hypot(dy) } else { dx.min(dy) }
    }
}

/// Two opposite corners, as `X1,Y1,X2,Y2`.
impl FromStr for Area {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match numbers(text) {
            Some([x1, y1, x2, y2]) if x1 != x2 && y1 != y2 => {
                Ok(Self { least: [x1.min(x2), y1.min(y2)], most: [x1.max(x2), y1.max(y2)] })
            }
            _ => Err("expected two opposite corners in metres, as in -1,-1,4.5,3"),
        }
    }
}

impl std::fmt::Display for Area {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let ([x1, y1], [x2, y2]) = (self.least, self.most);
        write!(f, "x {x1} to {x2}, y {y1} to {y2}")
    }
}

fn numbers<const COUNT: usize>(text: &str) -> Option<[f64; COUNT]> {
    let number =
        |part: &str| part.trim().replace('\u{2212}', "-").parse().ok().filter(|it: &f64| it.is_finite());
    text.split(',').map(number).collect::<Option<Vec<_>>>()?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pose_and_its_inverse_cancel() {
        let pose = Pose { x: 1.0, y: 2.0, yaw: PI / 2.0 };
        assert!(pose.ahead(3.0).distance_to(Pose { x: 1.0, y: 5.0, yaw: 0.0 }) < 1e-9);
        let Pose { x, y, yaw } = pose.compose(pose.inverse());
        assert!(x.hypot(y) + yaw.abs() < 1e-9);
    }

    #[test]
    fn an_area_takes_its_corners_in_any_order() {
        let area: Area = "4, 3, −1,-1".parse().unwrap();
        let depth = |x, y| area.depth(Pose { x, y, yaw: 0.0 });
        assert_eq!([depth(0.0, 1.0), depth(5.0, 1.0), depth(7.0, 7.0)], [1.0, -1.0, -5.0]);
        for text in ["", "1,2,3", "0,0,0,1", "0,0,1,nan", "0,5,0,5,1,1"] {
            assert!(text.parse::<Area>().is_err(), "{text}");
        }
    }
}
