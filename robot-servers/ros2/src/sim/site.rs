//! The ground floor of the example site, with the coordinates that the site map's example has.

use std::sync::LazyLock;

use crate::geometry::{Area, Pose};

pub struct Room {
    pub name: &'static str,
    area: Area,
    pub colour: [u8; 3],
    /// The middle of its door to the corridor.
    door: Option<[f64; 2]>,
}

const fn room(
    name: &'static str,
    [x1, y1, x2, y2]: [f64; 4],
    colour: [u8; 3],
    door: Option<[f64; 2]>,
) -> Room {
    Room { name, area: Area { least: [x1, y1], most: [x2, y2] }, colour, door }
}

pub static ROOMS: [Room; 4] = [
    room("Dock", [-2.0, -2.0, 2.5, 2.0], [90, 130, 200], Some([2.5, 0.0])),
    room("Kitchen", [-2.0, -6.0, 2.5, -2.0], [235, 190, 80], Some([2.5, -4.0])),
    room("Lab", [4.5, -3.0, 10.5, 3.0], [100, 185, 130], Some([4.5, 2.0])),
    room("Corridor", [2.5, -6.0, 4.5, 6.0], [200, 200, 205], None),
];
const CORRIDOR_MIDDLE: f64 = 3.5;
const DOOR_WIDTH: f64 = 1.2;

/// Each wall is an area with no thickness. Every door is in a wall that runs along y.
static WALLS: LazyLock<Vec<Area>> = LazyLock::new(|| {
    let mut walls = Vec::new();
    for Area { least: [x1, y1], most: [x2, y2] } in ROOMS.iter().map(|room| room.area) {
        walls.extend([y1, y2].map(|y| Area { least: [x1, y], most: [x2, y] }));
        for x in [x1, x2] {
            let doors = ROOMS
                .iter()
                .filter_map(|room| room.door)
                .filter(|door| door[0] == x && (y1..y2).contains(&door[1]));
            let mut ends: Vec<_> = doors
                .flat_map(|[_, y]| [y - DOOR_WIDTH / 2.0, y + DOOR_WIDTH / 2.0])
                .chain([y1, y2])
                .collect();
            ends.sort_by(f64::total_cmp);
            walls.extend(
                ends.as_chunks().0.iter().map(|&[from, to]| Area { least: [x, from], most: [x, to] }),
            );
        }
    }
    walls
});

pub fn room_at(pose: Pose) -> Option<&'static Room> {
    ROOMS.iter().find(|room| room.area.depth(pose) >= 0.0)
}

pub fn distance_to_a_wall(pose: Pose) -> f64 {
    WALLS.iter().map(|wall| -wall.depth(pose)).fold(f64::INFINITY, f64::min)
}

/// How far it is to the first wall straight ahead.
pub fn range(from: Pose) -> f64 {
    let ((sin, cos), start) = (from.yaw.sin_cos(), [from.x, from.y]);
    let direction = [cos, sin];
    let hit = |wall: &Area| {
        let (across, along) = if wall.least[0] == wall.most[0] { (0, 1) } else { (1, 0) };
        let distance = (wall.least[across] - start[across]) / direction[across];
        let at = start[along] + distance * direction[along];
        (distance > 0.0 && (wall.least[along]..=wall.most[along]).contains(&at)).then_some(distance)
    };
    WALLS.iter().filter_map(hit).fold(f64::INFINITY, f64::min)
}

/// The points to drive through, the goal last. `None` if the goal is in no room, or too near a wall.
pub fn route(from: Pose, to: Pose, radius: f64) -> Option<Vec<Pose>> {
    let (first, last) = (room_at(from)?, room_at(to).filter(|_| distance_to_a_wall(to) > radius)?);
    let way_out = |room: &Room| {
        let through = |[x, y]: [f64; 2]| {
            [x + 0.6 * (x - CORRIDOR_MIDDLE), CORRIDOR_MIDDLE].map(|x| Pose { x, y, yaw: 0.0 })
        };
        room.door.filter(|_| first.name != last.name).into_iter().flat_map(through)
    };
    Some(way_out(first).chain(way_out(last).rev()).chain([to]).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ray_passes_a_door_and_ends_at_a_wall() {
        let from_the_dock = |degrees: f64| range(Pose { yaw: degrees.to_radians(), ..Pose::default() });
        assert_eq!([0.0, 90.0, 180.0].map(from_the_dock), [4.5, 2.0, 2.0]);
    }
}
