//! One MCAP file. It ends in a valid footer at every moment, so a crash or a full disk costs only its index and
//! what was not yet written.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foxglove::Encode;
use mcap::records::{MessageHeader, op};
use mcap::write::NoSeek;
use mcap::{McapResult, WriteOptions};

use crate::space::Space;

const MAX_UNWRITTEN: usize = 4 << 20;

/// When a message was read, and when its source says that it happened, in nanoseconds of Unix time.
#[derive(Clone, Copy)]
pub struct Stamp {
    pub read: u64,
    pub happened: u64,
    /// Numbers a mission's photos by their steps.
    pub sequence: u32,
}

#[derive(Clone, Default)]
struct Buffer(Arc<Mutex<Vec<u8>>>);

impl Buffer {
    fn bytes(&self) -> MutexGuard<'_, Vec<u8>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Write for Buffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct McapFile {
    file: File,
    /// Where the next records go, which is where the provisional ending begins.
    size: u64,
    writer: mcap::Writer<NoSeek<Buffer>>,
    buffer: Buffer,
    channels: HashMap<String, u16>,
    unwritten_count: u64,
}

/// The end of the data, and a footer that names no index. A checksum of zero stands for none.
fn provisional_ending() -> Vec<u8> {
    let record =
        |opcode: u8, size: usize| [&[opcode][..], &(size as u64).to_le_bytes(), &vec![0; size]].concat();
    [record(op::DATA_END, 4), record(op::FOOTER, 20), mcap::MAGIC.to_vec()].concat()
}

impl McapFile {
    /// The file is locked for as long as it is written.
    pub fn create(path: &Path) -> io::Result<Self> {
        let (file, buffer) =
            (File::options().write(true).create_new(true).mode(0o600).open(path)?, Buffer::default());
        file.lock()?;
        let options =
            WriteOptions::new().library(concat!("fleet ", env!("CARGO_PKG_VERSION"))).disable_seeking(true);
        let writer =
            options.compression(None).create(NoSeek::new(buffer.clone())).map_err(io::Error::other)?;
        let header = std::mem::take(&mut *buffer.bytes());
        file.write_all_at(&[&header[..], &provisional_ending()].concat(), 0)?;
        Ok(Self {
            file,
            size: header.len() as u64,
            writer,
            buffer,
            channels: HashMap::new(),
            unwritten_count: 0,
        })
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn has_much_unwritten(&self) -> bool {
        self.buffer.bytes().len() > MAX_UNWRITTEN
    }

    /// How many messages a failed flush has lost.
    pub fn take_unwritten_count(&mut self) -> u64 {
        std::mem::take(&mut self.unwritten_count)
    }

    pub fn add<M: Encode>(&mut self, topic: &str, stamp: Stamp, message: &M) {
        let (mut bytes, schema) =
            (Vec::new(), || M::get_schema().map(|it| (it.name, it.encoding, it.data.into_owned())));
        if message.encode(&mut bytes).is_ok() {
            let _ = self.add_encoded(topic, "protobuf", schema, stamp, &bytes);
        }
    }

    /// `kind` names the schema, which allows any object.
    pub fn add_json(&mut self, topic: &str, kind: &str, stamp: Stamp, json: &[u8]) {
        let schema =
            || Some((format!("fleet.{kind}"), "jsonschema".to_owned(), br#"{"type":"object"}"#.to_vec()));
        let _ = self.add_encoded(topic, "json", schema, stamp, json);
    }

    /// It fails only past the most channels that a file can have.
    fn add_encoded(
        &mut self,
        topic: &str,
        encoding: &str,
        schema: impl Fn() -> Option<(String, String, Vec<u8>)>,
        stamp: Stamp,
        bytes: &[u8],
    ) -> McapResult<()> {
        let channel_id = match self.channels.get(topic) {
            Some(id) => *id,
            None => {
                let schema =
                    schema().map(|(name, encoding, data)| self.writer.add_schema(&name, &encoding, &data));
                let id = self.writer.add_channel(
                    schema.transpose()?.unwrap_or(0),
                    topic,
                    encoding,
                    &Default::default(),
                )?;
                *self.channels.entry(topic.to_owned()).or_insert(id)
            }
        };
        self.unwritten_count += 1;
        let header = MessageHeader {
            channel_id,
            sequence: stamp.sequence,
            log_time: stamp.read,
            publish_time: stamp.happened,
        };
        self.writer.write_to_known_channel(&header, bytes)
    }

    /// Gives the number of messages that it has written.
    pub fn flush(&mut self, space: &mut Space) -> io::Result<u64> {
        self.writer.flush().map_err(io::Error::other)?;
        let (mut bytes, ending) = (std::mem::take(&mut *self.buffer.bytes()), provisional_ending());
        let size = bytes.len() as u64;
        if size > 0 {
            space.take(size)?;
            bytes.extend(&ending);
            self.replace_ending(&bytes)?;
            self.size += size;
        }
        Ok(self.take_unwritten_count())
    }

    /// Adds the index.
    pub fn finish(&mut self, space: &mut Space) -> io::Result<()> {
        self.writer.finish().map_err(io::Error::other)?;
        let bytes = std::mem::take(&mut *self.buffer.bytes());
        space.take(bytes.len() as u64)?;
        self.replace_ending(&bytes)
    }

    /// The old ending goes last. Until then it stops a reader who comes from the start, and a copy of it at the
    /// new end sends there a reader who begins with the footer.
    fn replace_ending(&mut self, bytes: &[u8]) -> io::Result<()> {
        let (ending, at) = (provisional_ending(), self.size);
        let (first, rest) = bytes.split_at(ending.len().min(bytes.len()));
        let (middle, last) = rest.split_at(rest.len().saturating_sub(ending.len()));
        let (middle_at, end) = (at + first.len() as u64, at + bytes.len() as u64);
        let extended =
            self.file.write_all_at(&ending, middle_at.max(end.saturating_sub(ending.len() as u64)));
        if let Err(error) = extended.and_then(|()| self.file.write_all_at(middle, middle_at)) {
            return self.file.set_len(at + ending.len() as u64).and(Err(error));
        }
        self.file.write_all_at(first, at)?;
        self.file.write_all_at(last, end - last.len() as u64)?;
        self.file.set_len(end)
    }
}
