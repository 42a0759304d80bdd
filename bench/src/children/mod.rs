//! The stdio MCP servers that the runs put behind a bridge. Each has one tool, `echo`.

mod counting;
mod protocol;

use std::io::{self, BufRead, BufReader, BufWriter, Write};

pub use counting::Counting;
use protocol::Request;

use crate::Result;
use crate::client::Era;

pub(crate) const ECHO: &str = "echo-child";
pub(crate) const COUNTING: &str = "counting-child";
const PIPE_CAPACITY: usize = 64 << 10;

/// Does as little as a server can, so that what is measured is the bridge.
pub fn echo() -> Result<()> {
    let mut input = BufReader::with_capacity(PIPE_CAPACITY, io::stdin().lock());
    let mut output = BufWriter::with_capacity(PIPE_CAPACITY, io::stdout().lock());
    let mut line = Vec::new();
    while input.read_until(b'\n', &mut line)? > 0 {
        if let Some(request) = Request::parse(&line) {
            request.answer(Era::Old, &mut output)?;
        }
        line.clear();
        // Requests that came in one read are answered in one write.
        if !input.buffer().contains(&b'\n') {
            output.flush()?;
        }
    }
    Ok(())
}
