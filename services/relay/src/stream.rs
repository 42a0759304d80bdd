//! The lines between a relay and its proxy, for one robot.

use std::cell::Cell;
use std::rc::Rc;

use bytes::Bytes;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, spawn_local};

/// Dropping it ends the proxy's input, once all that was written has gone.
pub struct Stream {
    queue: mpsc::UnboundedSender<Bytes>,
    backlog: Backlog,
    reader: JoinHandle<()>,
}

/// The bytes that wait for the proxy, in all the streams that share this.
pub type Backlog = Rc<Cell<usize>>;

impl Stream {
    /// Each line that is read goes to `events` by way of `event`, and then `None` for the end.
    pub fn new<E: 'static>(
        (reader, mut writer): (impl AsyncRead + Unpin + 'static, impl AsyncWrite + Unpin + 'static),
        backlog: &Backlog,
        events: &mpsc::Sender<E>,
        event: impl Fn(Option<Bytes>) -> E + 'static,
    ) -> Self {
        let (mut reader, events) = (BufReader::new(reader), events.clone());
        let reader = spawn_local(async move {
            let mut line = Vec::new();
            while reader.read_until(b'\n', &mut line).await.is_ok() && line.pop() == Some(b'\n') {
                let _ = events.send(event(Some(std::mem::take(&mut line).into()))).await;
            }
            let _ = events.send(event(None)).await;
        });
        let ((queue, mut lines), unwritten) = (mpsc::unbounded_channel::<Bytes>(), Rc::clone(backlog));
        spawn_local(async move {
            while let Some(line) = lines.recv().await {
                let _ = writer.write_all(&line).await;
                unwritten.update(|bytes| bytes - line.len());
            }
        });
        Self { queue, backlog: Rc::clone(backlog), reader }
    }

    /// Writes the parts as one line.
    pub fn write(&self, prefix: &str, line: &[u8]) {
        let line = [prefix.as_bytes(), line, b"\n"].concat();
        self.backlog.update(|bytes| bytes + line.len());
        let _ = self.queue.send(line.into());
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.reader.abort();
    }
}
