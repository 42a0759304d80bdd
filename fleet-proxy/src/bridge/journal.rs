//! A robot's log lines, gathered so that many calls share one message to the supervisor.

use std::fmt::{self, Display};
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use fleet_control::logs::push_line;
use fleet_control::text::{excerpt, printable};
use tokio::sync::Notify;

use super::Ask;
use crate::wire::Outcome;

const MAX_REMARKS_A_SECOND: u32 = 200;
const REMARK_WIDTH: usize = 2000;
const DETAIL_WIDTH: usize = 200;

pub struct Journal {
    lines: String,
    has_lines: Rc<Notify>,
    remarks: u32,
    remarks_since: Instant,
}

impl Journal {
    pub fn new(has_lines: Rc<Notify>, now: Instant) -> Self {
        Self { lines: String::new(), has_lines, remarks: 0, remarks_since: now }
    }

    pub fn take(&mut self) -> String {
        std::mem::take(&mut self.lines)
    }

    pub fn call(&mut self, ask: &Ask, ending: impl Display, took: Duration) {
        let params = &ask.request.params;
        let (subject, detail) = match &ask.tool {
            Some(tool) => (tool, params.get("arguments")),
            None => (&ask.request.method, params.get("uri").or(params.get("name"))),
        };
        let subject = excerpt(subject.as_bytes(), DETAIL_WIDTH);
        let detail = excerpt(detail.map_or(b"{}", |detail| detail.as_bytes()), DETAIL_WIDTH);
        let (caller, tenths) = (ask.client.caller.name, took.as_micros() / 100);
        self.add(
            "call",
            format_args!("{subject} {detail} by {caller}, {}.{} ms: {ending}", tenths / 10, tenths % 10),
        );
    }

    pub fn note(&mut self, text: &str) {
        self.add("fleet", printable(text));
    }

    /// For what a robot can produce without limit.
    pub fn remark(&mut self, source: &str, text: &[u8], now: Instant) {
        if now - self.remarks_since >= Duration::from_secs(1) {
            (self.remarks, self.remarks_since) = (0, now);
        }
        self.remarks = self.remarks.saturating_add(1);
        if self.remarks <= MAX_REMARKS_A_SECOND {
            self.add(source, excerpt(text.trim_ascii(), REMARK_WIDTH));
        } else if self.remarks == MAX_REMARKS_A_SECOND + 1 {
            self.note("too many log messages or stray lines on stdout; dropping the rest of this second's");
        }
    }

    fn add(&mut self, source: &str, text: impl Display) {
        if self.lines.is_empty() {
            self.has_lines.notify_one();
        }
        push_line(&mut self.lines, SystemTime::now(), source, text);
    }
}

/// How a call that the robot answered reads in the log.
pub struct Ending<'a>(pub &'a Outcome);

impl Display for Ending<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.complaint() {
            Some(complaint) => write!(f, "error: {}", excerpt(complaint.as_bytes(), DETAIL_WIDTH)),
            None => f.write_str("ok"),
        }
    }
}
