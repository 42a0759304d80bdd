//! Reads messages back out of a recording, also while that is written. The `mcap` crate's reader is not used, since a
//! damaged length makes it panic or exhaust the memory.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use bytes::Buf;
use foxglove::Decode;
use mcap::records::{MessageHeader, op};

/// Up to its records, for a chunk that is not compressed, as ours never are.
const CHUNK_HEADER: u64 = 40;

/// Gives `take` each message on a robot's topic `/ROBOT/SUBJECT`, with the robot's name.
pub fn messages<M: Decode<Error: Into<Box<dyn std::error::Error + Send + Sync>>>>(
    recording: &Path,
    subject: &str,
    mut take: impl FnMut(&str, &MessageHeader, M) -> io::Result<()>,
) -> io::Result<()> {
    let (mut file, mut robots) = (BufReader::new(File::open(recording)?), HashMap::new());
    if next_bytes(&mut file, mcap::MAGIC.len() as u64)? != mcap::MAGIC {
        return Err(io::Error::other("it is no MCAP file"));
    }
    loop {
        let head = next_bytes(&mut file, 9)?;
        let mut head = &head[..];
        let (opcode, length) = (head.try_get_u8()?, head.try_get_u64_le()?);
        // A chunk's own records then follow like any others.
        let body = next_bytes(&mut file, if opcode == op::CHUNK { CHUNK_HEADER } else { length })?;
        let mut body = &body[..];
        match opcode {
            op::CHANNEL => {
                let (id, _schema, length) =
                    (body.try_get_u16_le()?, body.try_get_u16_le()?, body.try_get_u32_le()?);
                let topic = String::from_utf8_lossy(body.get(..length as usize).unwrap_or_default());
                let parts = topic.trim_start_matches('/').split_once('/');
                robots.extend(parts.filter(|it| it.1 == subject).map(|it| (id, it.0.to_owned())));
            }
            op::MESSAGE => {
                let header = MessageHeader {
                    channel_id: body.try_get_u16_le()?,
                    sequence: body.try_get_u32_le()?,
                    log_time: body.try_get_u64_le()?,
                    publish_time: body.try_get_u64_le()?,
                };
                if let Some(robot) = robots.get(&header.channel_id) {
                    take(robot, &header, M::decode(body).map_err(io::Error::other)?)?;
                }
            }
            op::DATA_END => return Ok(()),
            _ => {}
        }
    }
}

/// Takes no more memory than the file has bytes.
fn next_bytes(file: &mut impl Read, count: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match file.take(count).read_to_end(&mut bytes)? as u64 == count {
        true => Ok(bytes),
        false => Err(io::Error::other("it is damaged, or cut short")),
    }
}
