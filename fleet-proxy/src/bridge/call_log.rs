//! The records of one robot: calls go to the audit, the metrics and its log, and other events to its log.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use fleet_mcp::wire::{Json, Outcome};
use fleet_state::logs::HUBS_CALL;
use fleet_text::excerpt;
use tracing::{error, info, warn};

use super::{ClientRequest, Via};
use crate::record::{Entry, LineNumber, Recorder, Verdict};

const MAX_LINES_A_SECOND: u32 = 200;
const LINE_WIDTH: usize = 2000;
const ARGUMENTS_WIDTH: usize = 200;

/// Where a call stands.
pub struct CallUpdate<'a> {
    pub id: u64,
    pub verdict: Verdict,
    pub detail: &'a str,
    /// The robot's answer. With one, `detail` is in the robot's words, which may repeat the arguments.
    pub answer: Option<&'a Outcome>,
    pub took: Duration,
    /// Whether the tool or method is a known one, so that its name is safe as a metrics label.
    pub is_known: bool,
}

pub struct CallLog {
    /// The host of a far robot.
    pub host: Option<String>,
    /// Who has approved each open call.
    pub approvers: RefCell<HashMap<u64, String>>,
    robot: String,
    recorder: Rc<Recorder>,
    lines: u32,
    counted_since: Instant,
}

impl CallLog {
    pub fn new(robot: &str, recorder: Rc<Recorder>, now: Instant) -> Self {
        Self {
            host: None,
            approvers: RefCell::default(),
            robot: robot.to_owned(),
            recorder,
            lines: 0,
            counted_since: now,
        }
    }

    pub fn call(&self, request: &ClientRequest, news: CallUpdate<'_>) -> LineNumber {
        let (CallUpdate { id, verdict, detail, answer, took, is_known }, robot) = (news, self.robot.as_str());
        let approver = match verdict {
            Verdict::Waiting | Verdict::Begun => self.approvers.borrow().get(&id).cloned(),
            _ => self.approvers.borrow_mut().remove(&id),
        };
        if request.via == Via::Hub {
            return 0;
        }
        static NONE: Json = Json::literal("{}");
        let (params, recorder) = (&request.message.params, &self.recorder);
        let (name, arguments) = match &request.tool {
            Some(tool) => (tool, params.get("arguments")),
            None => (&request.message.method, params.get("uri").or(params.get("name"))),
        };
        let redactor = recorder.redactor.borrow();
        let (arguments, has_secret) = &redactor.arguments(arguments.unwrap_or(&NONE));
        let detail = if *has_secret && answer.is_some() && !detail.is_empty() {
            "[hidden, as it may repeat a secret]"
        } else {
            detail
        };
        let (tool, detail) = (&redactor.text(name), &redactor.text(detail));
        if request.via == Via::Fleet {
            self.note(&format!(
                "called the stop {tool}: {}",
                if verdict == Verdict::Ok { "ok" } else { detail }
            ));
            return 0;
        }
        let (caller, class) = (&request.client.caller, request.class.as_str());
        let line = recorder.add(&Entry {
            id,
            caller: Some(caller),
            robot,
            host: self.host.as_deref().or(caller.from_hub.as_ref().map(|from_hub| &*from_hub.host)),
            tool,
            class,
            arguments,
            verdict,
            detail,
            took,
            answer,
            has_secret: *has_secret,
            approver: approver.as_ref().or(request.approver()).map(String::as_str),
            progress_token: request.progress_token(),
        });
        let source = if caller.from_hub.is_some() { HUBS_CALL } else { "call" };
        let ending = match verdict {
            Verdict::Begun => return line,
            Verdict::Waiting => {
                match caller.from_hub {
                    Some(_) => info!(log = robot, source, "{tool} by {} {detail}", caller.name),
                    None => self.note(&format!("{tool} by {} {detail}", caller.name)),
                }
                return line;
            }
            Verdict::Ok => "ok",
            Verdict::Error => "error: ",
            Verdict::Refused | Verdict::NotSent => "not sent: ",
            Verdict::Unknown => "outcome unknown: ",
        };
        recorder.metrics.count(robot, is_known.then_some(name), verdict, took);
        let (arguments, caller, tenths) =
            (excerpt(arguments.as_bytes(), ARGUMENTS_WIDTH), &caller.name, took.as_micros() / 100);
        let text = format_args!(
            "{tool} {arguments} by {caller}, {}.{} ms: {ending}{detail}",
            tenths / 10,
            tenths % 10
        );
        match verdict {
            Verdict::Ok => info!(log = robot, source, "{text}"),
            Verdict::Refused => warn!(log = robot, source, "{text}"),
            _ => error!(log = robot, source, "{text}"),
        }
        line
    }

    pub fn note(&self, text: &str) {
        info!(log = self.robot.as_str(), "{text}");
    }

    pub fn warn(&self, text: &str) {
        warn!(log = self.robot.as_str(), "{text}");
    }

    /// Logs at a limited rate, for output that a robot can produce without bound.
    pub fn log_limited(&mut self, source: &str, text: &[u8], now: Instant) {
        if now - self.counted_since >= Duration::from_secs(1) {
            (self.lines, self.counted_since) = (0, now);
        }
        self.lines = self.lines.saturating_add(1);
        if self.lines <= MAX_LINES_A_SECOND {
            info!(log = self.robot.as_str(), source, "{}", excerpt(text.trim_ascii(), LINE_WIDTH));
        } else if self.lines == MAX_LINES_A_SECOND + 1 {
            self.warn("too many log messages or stray lines on stdout; dropping the rest of this second's");
        }
    }
}
