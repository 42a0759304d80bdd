//! The simulated camera: the walls as they stand from the base, each room in its colour, under a caption that
//! says where the base is.

use jpeg_encoder::{ColorType, Encoder};

use super::site;
use crate::geometry::{Pose, rounded};

const WIDTH: usize = 320;
const HEIGHT: usize = 240;
/// In pixels, for a view of about 70 degrees.
const FOCAL_LENGTH: f64 = 230.0;
const WALL_HEIGHT: f64 = 2.4;
const CAMERA_HEIGHT: f64 = 0.6;
const CAPTION_SCALE: usize = 4;
/// Letters of 3 by 5 dots. Each octal digit is a row, from the top.
#[rustfmt::skip]
const FONT: [(char, u16); 26] = [
    ('0', 0o75557), ('1', 0o26227), ('2', 0o71747), ('3', 0o71717), ('4', 0o55711), ('5', 0o74717), ('6', 0o74757),
    ('7', 0o71111), ('8', 0o75757), ('9', 0o75717), ('-', 0o00700), ('.', 0o00002), ('A', 0o25755), ('B', 0o65656),
    ('C', 0o34443), ('D', 0o65556), ('E', 0o74647), ('H', 0o55755), ('I', 0o72227), ('K', 0o55655), ('L', 0o44447),
    ('N', 0o65555), ('O', 0o25552), ('R', 0o65655), ('T', 0o72222), (' ', 0),
];

pub fn picture(pose: Pose) -> Vec<u8> {
    let mut pixels = vec![[0; 3]; WIDTH * HEIGHT];
    for column in 0..WIDTH {
        let angle = ((WIDTH / 2) as f64 - column as f64).atan2(FOCAL_LENGTH);
        let ray = Pose { yaw: pose.yaw + angle, ..pose };
        let range = site::range(ray).min(50.0);
        let colour = site::room_at(ray.ahead(range - 0.01)).map_or([0; 3], |room| room.colour);
        let wall = colour.map(|part| (f64::from(part) / (1.0 + 0.08 * range)) as u8);
        let row_of = |height: f64| {
            (HEIGHT / 2) as f64 - FOCAL_LENGTH * (height - CAMERA_HEIGHT) / (range * angle.cos())
        };
        let (top, bottom) = (row_of(WALL_HEIGHT) as usize, row_of(0.0) as usize);
        for (row, pixel) in pixels.iter_mut().skip(column).step_by(WIDTH).enumerate() {
            *pixel = if row < top {
                [240; 3]
            } else if row < bottom {
                wall
            } else {
                [95, 85, 75]
            };
        }
    }
    let room = site::room_at(pose).map_or("", |room| room.name).to_uppercase();
    write(&mut pixels, &format!("{room} {:.1} {:.1}", rounded(pose.x, 1), rounded(pose.y, 1)));
    let mut jpeg = Vec::new();
    _ = Encoder::new(&mut jpeg, 80).encode(
        pixels.as_flattened(),
        WIDTH as u16,
        HEIGHT as u16,
        ColorType::Rgb,
    );
    jpeg
}

fn write(pixels: &mut [[u8; 3]], caption: &str) {
    let glyphs: Vec<_> =
        caption.chars().map(|c| FONT.iter().find(|glyph| glyph.0 == c).map_or(0, |glyph| glyph.1)).collect();
    for (index, pixel) in pixels.iter_mut().take(7 * CAPTION_SCALE * WIDTH).enumerate() {
        let (x, y) = (index % WIDTH / CAPTION_SCALE, index / WIDTH / CAPTION_SCALE);
        let is_in_glyph = x % 4 > 0 && (1..=5).contains(&y);
        let is_set =
            is_in_glyph && glyphs.get(x / 4).is_some_and(|glyph| glyph >> (3 * (5 - y) + 3 - x % 4) & 1 == 1);
        *pixel = if is_set { [255; 3] } else { [20; 3] };
    }
}
