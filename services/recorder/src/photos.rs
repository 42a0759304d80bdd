//! Reads a mission's photos out of its recording, also while that is written.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use foxglove::Decode;
use foxglove::messages::CompressedImage;
use mcap::records::Record;
use mcap::sans_io::{LinearReadEvent, LinearReader};

pub struct Photo {
    pub step: usize,
    pub robot: String,
    /// Such as `jpeg`. It is the robot's word.
    pub format: String,
    pub bytes: Vec<u8>,
}

/// Gives each photo that a step took to `take`.
pub fn read(recording: &Path, mut take: impl FnMut(Photo) -> io::Result<()>) -> io::Result<()> {
    let (mut file, mut reader, mut channels) = (File::open(recording)?, LinearReader::new(), HashSet::new());
    while let Some(event) = reader.next_event().transpose().map_err(io::Error::other)? {
        let record = match event {
            LinearReadEvent::Record { data, opcode } => {
                mcap::parse_record(opcode, data).map_err(io::Error::other)?
            }
            LinearReadEvent::ReadRequest(wanted) => {
                let count = file.read(reader.insert(wanted))?;
                reader.notify_read(count);
                continue;
            }
        };
        match record {
            Record::Channel(channel) if channel.topic.ends_with("/photo") => {
                channels.insert(channel.id);
            }
            Record::Message { header, data }
                if header.sequence > 0 && channels.contains(&header.channel_id) =>
            {
                let CompressedImage { frame_id, format, data, .. } =
                    CompressedImage::decode(&*data).map_err(io::Error::other)?;
                take(Photo { step: header.sequence as usize, robot: frame_id, format, bytes: data.into() })?;
            }
            Record::DataEnd(_) => break,
            _ => {}
        }
    }
    Ok(())
}
