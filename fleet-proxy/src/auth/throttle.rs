//! Bounds what unauthenticated clients can cost: how fast they may guess, and how much of the audit they
//! fill. A valid credential is never throttled, so no amount of guessing delays a stop.

use std::rc::Rc;
use std::time::{Duration, Instant};

use fleet_credentials::{Caller, RateLimiter};
use fleet_mcp::endpoint::FLEET;
use hyper::http::request::Parts as Head;

use crate::bridge::Robots;
use crate::record::{Entry, Verdict};

/// How long a guess that is over the rate waits for its refusal.
const PENALTY: Duration = Duration::from_secs(1);
/// How many guesses may wait at once. Each takes a connection, and a stop needs one.
const MAX_WAITING: usize = 256;

/// Shared by all unauthenticated clients, since behind a tunnel they have one address.
pub struct Throttle {
    guesses: RateLimiter,
    audit_lines: RateLimiter,
    /// Limits fetches of OAuth clients' metadata documents.
    pub fetches: RateLimiter,
    waiting: Rc<()>,
    robots: Rc<Robots>,
}

impl Throttle {
    pub fn new(robots: Rc<Robots>) -> Self {
        let (guesses, audit_lines, fetches) =
            (RateLimiter::of(20, 2), RateLimiter::of(100, 10), RateLimiter::of(20, 20));
        Self { guesses, audit_lines, fetches, waiting: Rc::default(), robots }
    }

    /// Counts a wrong credential, and says whether it is within the rate.
    pub async fn allows_guess(&self) -> bool {
        let (is_allowed, place) =
            (self.guesses.try_acquire(Instant::now()).is_ok(), Rc::clone(&self.waiting));
        if !is_allowed && Rc::strong_count(&place) <= MAX_WAITING {
            tokio::time::sleep(PENALTY).await;
        }
        is_allowed
    }

    /// Records a request that was refused before it became a call. A flood is recorded only in part.
    pub fn record(&self, head: &Head, caller: Option<&Caller>, detail: &str) {
        if self.audit_lines.try_acquire(Instant::now()).is_err() {
            return;
        }
        let (path, recorder) = (head.uri.path(), &self.robots.recorder);
        let redactor = recorder.redactor.borrow();
        recorder.add_refused_request(&Entry {
            caller,
            robot: path.split('/').nth(1).filter(|name| self.robots.get(name).is_some()).unwrap_or(FLEET),
            tool: &redactor.text(&format!("{} {path}", head.method)),
            class: "request",
            verdict: Verdict::Refused,
            detail: &redactor.text(detail),
            ..Entry::of_fleet(recorder.ids.next())
        });
    }
}
