//! Reads messages back out of a recording, also while that is written.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use foxglove::Decode;
use mcap::records::{MessageHeader, Record};
use mcap::sans_io::{LinearReadEvent, LinearReader};

/// Gives `take` each message on a robot's topic `/ROBOT/SUBJECT`, with the robot's name.
pub fn messages<M: Decode<Error: Into<Box<dyn std::error::Error + Send + Sync>>>>(
    recording: &Path,
    subject: &str,
    mut take: impl FnMut(&str, &MessageHeader, M) -> io::Result<()>,
) -> io::Result<()> {
    let (mut file, mut reader, mut robots) = (File::open(recording)?, LinearReader::new(), HashMap::new());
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
            Record::Channel(channel) => {
                let parts = channel.topic.trim_start_matches('/').split_once('/');
                robots.extend(parts.filter(|it| it.1 == subject).map(|it| (channel.id, it.0.to_owned())));
            }
            Record::Message { header, data } => {
                if let Some(robot) = robots.get(&header.channel_id) {
                    take(robot, &header, M::decode(&*data).map_err(io::Error::other)?)?;
                }
            }
            Record::DataEnd(_) => break,
            _ => {}
        }
    }
    Ok(())
}
