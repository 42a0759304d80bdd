//! The stdio MCP servers that the runs put behind a bridge. Each has the tool `echo`.

mod counting;
mod heard;
mod protocol;

use std::io::{self, BufRead, BufReader, BufWriter, Write};

pub use counting::Counting;
pub(crate) use heard::Heard;
use protocol::Request;

use crate::Result;
use crate::client::Protocol;

pub(crate) const ECHO: &str = "echo-child";
pub(crate) const COUNTING: &str = "counting-child";
/// The name that the process of `counting_robot.py` gives itself.
pub(crate) const COUNTING_PYTHON: &str = "counting-python";
/// The counting robot's `stop_tool`. It takes no arguments, and fleet also calls it by itself.
pub(crate) const HALT: &str = "halt";
/// A stop that the counting robot declares. It echoes a text, which tells one call from another.
pub(crate) const BRAKE: &str = "brake";
const PIPE_CAPACITY: usize = 64 << 10;

/// Does as little as a server can, so that what is measured is the bridge.
pub fn echo() -> Result<()> {
    let mut input = BufReader::with_capacity(PIPE_CAPACITY, io::stdin().lock());
    let mut output = BufWriter::with_capacity(PIPE_CAPACITY, io::stdout().lock());
    let mut line = Vec::new();
    while input.read_until(b'\n', &mut line)? > 0 {
        if let Some(request) = Request::parse(&line) {
            request.answer(Protocol::Session, false, &mut output)?;
        }
        line.clear();
        // Requests that came in one read are answered in one write.
        if !input.buffer().contains(&b'\n') {
            output.flush()?;
        }
    }
    Ok(())
}
