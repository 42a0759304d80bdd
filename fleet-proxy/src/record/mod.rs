//! The last step of every call: the audit and the metrics.
//!
//! An action is on disk before its robot sees it, and any call before its caller hears of its end, so the
//! record is true even if the proxy is killed next. When the disk stalls, only actions wait for it. A disk
//! that fails costs lines, and stops no call.

mod feed;
mod ids;
mod metrics;
mod tap;
mod trail;

use std::cell::{Cell, RefCell};
use std::fmt::Write;
use std::time::{Duration, SystemTime};

use fleet_credentials::keys::builtin::STRANGER;
use fleet_credentials::{Caller, Redactor};
use fleet_mcp::endpoint::FLEET;
use fleet_mcp::wire::{Json, Outcome, Writer};
use fleet_mcp::{Cause, Delivery, Failure};
use fleet_state::{StateDir, audit};

pub use feed::{Cursor, Feed, may_see_call};
pub use ids::Ids;
pub use metrics::{Metrics, RobotGauges};
pub use tap::{Tap, Taps, split_images};
pub use trail::{LineNumber, TrailWriter};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Verdict {
    /// The call waits for approval.
    Waiting,
    Begun,
    Ok,
    /// The robot answered with an error.
    Error,
    Refused,
    NotSent,
    Unknown,
}

impl Verdict {
    pub fn of_failure(failure: &Failure) -> Self {
        match failure.delivery {
            Delivery::NotSent if failure.cause == Cause::Rule => Self::Refused,
            Delivery::NotSent => Self::NotSent,
            Delivery::Unknown => Self::Unknown,
        }
    }

    /// Classifies an answer, so that the audit, the log, the metrics, the console and `fleet_call` agree.
    pub fn of_answer(outcome: &Outcome) -> Self {
        match outcome.delivery() {
            Some(Delivery::NotSent) => Self::NotSent,
            Some(Delivery::Unknown) => Self::Unknown,
            None if outcome.is_error() => Self::Error,
            None => Self::Ok,
        }
    }

    pub fn as_str(self) -> &'static str {
        ["waiting", "begun", "ok", "error", "refused", "not_sent", "unknown"][self as usize]
    }
}

/// One line of the audit. Its texts have been through the [`Redactor`].
pub struct Entry<'a> {
    /// The same for all lines of a call.
    pub id: u64,
    pub caller: Option<&'a Caller>,
    pub robot: &'a str,
    /// The robot's host, if the call has passed between a hub and a host.
    pub host: Option<&'a str>,
    pub tool: &'a str,
    pub class: &'static str,
    pub arguments: &'a Json,
    pub verdict: Verdict,
    pub detail: &'a str,
    pub took: Duration,
    /// The robot's answer, for recordings.
    pub answer: Option<&'a Outcome>,
    /// Whether the arguments held a secret, which the answer may repeat.
    pub has_secret: bool,
    pub approver: Option<&'a str>,
    /// For the feed. It is not recorded.
    pub progress_token: Option<&'a Json>,
}

impl Entry<'_> {
    /// The base of a line about the fleet itself, which no robot answers.
    pub fn of_fleet(id: u64) -> Self {
        static NO_ARGUMENTS: Json = Json::literal("{}");
        Self {
            id,
            caller: None,
            robot: FLEET,
            host: None,
            tool: "",
            class: "admin",
            arguments: &NO_ARGUMENTS,
            verdict: Verdict::Ok,
            detail: "",
            took: Duration::ZERO,
            answer: None,
            has_secret: false,
            approver: None,
            progress_token: None,
        }
    }
}

pub struct Recorder {
    pub ids: Ids,
    pub metrics: Metrics,
    pub feed: RefCell<Feed>,
    pub taps: Taps,
    /// Whether any call may be waiting for approval.
    pub has_waiting_calls: Cell<bool>,
    pub redactor: RefCell<Redactor>,
    pub calls: TrailWriter,
    /// The trail of requests that were refused before they became calls.
    pub refused_requests: TrailWriter,
    /// Tells this proxy's ids from those of any other.
    pub run: String,
}

impl Recorder {
    /// With no state folder it writes nothing.
    pub fn new(state: Option<&StateDir>, generation: u64) -> Self {
        let trail = |trail, idle| TrailWriter::new(state.map(|state| audit::Writer::new(trail, state)), idle);
        let (metrics, feed, redactor) = Default::default();
        let (calls, refused_requests) = (
            trail(audit::Trail::Calls, Duration::from_secs(1)),
            trail(audit::Trail::Refusals, Duration::ZERO),
        );
        Self {
            ids: Ids::of_generation(generation),
            metrics,
            feed,
            taps: Taps::default(),
            has_waiting_calls: Cell::new(false),
            redactor,
            calls,
            refused_requests,
            run: fleet_os::random::new_id(),
        }
    }

    pub fn add(&self, entry: &Entry<'_>) -> LineNumber {
        let line = self.line(entry);
        let number = self.calls.add(&line);
        self.taps.publish_call(entry, &line, &self.redactor.borrow());
        self.feed.borrow_mut().push(entry, line);
        self.has_waiting_calls.update(|it| it || entry.verdict == Verdict::Waiting);
        crate::process::log::HAS_LINES.notify_one();
        number
    }

    pub fn add_refused_request(&self, entry: &Entry<'_>) {
        self.refused_requests.add(&self.line(entry));
        self.refused_requests.flush();
    }

    fn line(&self, entry: &Entry<'_>) -> Vec<u8> {
        let mut scratch = String::with_capacity(64);
        let _ = write!(scratch, "{}", audit::timestamp(SystemTime::now()));
        let time_width = scratch.len();
        let _ = write!(scratch, "{}-{}", self.run, entry.id);
        let (time, id) = scratch.split_at(time_width);

        let mut line = Writer::new(320 + entry.arguments.as_bytes().len());
        line.number("v", audit::VERSION).text("time", time).text("id", id);
        match entry.caller {
            Some(caller) => line.text("caller", &caller.name).text("role", caller.role.as_str()),
            None => line.text("caller", STRANGER).member("role", &Json::NULL),
        };
        if let Some(holder) = entry.caller.filter(|caller| caller.key.is_some()) {
            line.text("key", &holder.id);
        }
        line.text("robot", entry.robot).text("tool", entry.tool).text("class", entry.class);
        if let Some(host) = entry.host {
            line.text("host", host);
        }
        if let Some(mission) = entry.caller.and_then(|caller| caller.mission.as_ref()) {
            line.text("mission", &mission.id).number("step", mission.step);
        }
        if let Some(approver) = entry.approver {
            line.text("approver", approver);
        }
        line.member("arguments", entry.arguments).text("outcome", entry.verdict.as_str());
        if !entry.detail.is_empty() {
            line.text("detail", entry.detail);
        }
        if !matches!(entry.verdict, Verdict::Waiting | Verdict::Begun) {
            line.number("duration_ms", entry.took.as_micros() as f64 / 1e3);
        }
        let mut line = line.finish();
        line.push(b'\n');
        line
    }
}
