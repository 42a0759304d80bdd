//! A mission's photos, from its recording.

use std::io;
use std::path::Path;

use foxglove::messages::CompressedImage;

pub struct Photo {
    pub step: usize,
    pub robot: String,
    /// Such as `jpeg`. It is the robot's word.
    pub format: String,
    pub bytes: Vec<u8>,
}

/// Gives each photo that a step took to `take`.
pub fn read(recording: &Path, mut take: impl FnMut(Photo) -> io::Result<()>) -> io::Result<()> {
    crate::read::messages(recording, "photo", |robot, header, CompressedImage { format, data, .. }| {
        match header.sequence as usize {
            0 => Ok(()),
            step => take(Photo { step, robot: robot.to_owned(), format, bytes: data.into() }),
        }
    })
}
