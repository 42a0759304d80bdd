//! A browser sends a request again by itself, even a POST, if a connection that it has reused breaks before the
//! answer begins. That would repeat a move, so the console numbers its calls, and a second arrival is refused.

use std::cell::RefCell;
use std::collections::VecDeque;

use hyper::http::request::Parts as Head;

use super::http::rejection::Rejection;

/// Holds `RUN/ID`: the `run` that `/fleet/watch` has told, and an id that the client makes up.
const HEADER: &str = "fleet-once";
const MAX_TICKET: usize = 128;
/// A browser repeats a request as soon as its connection breaks. Each kept ticket costs up to `MAX_TICKET` bytes.
const KEPT: usize = 4096;

/// The tickets that have been used, newest first.
#[derive(Default)]
pub struct Tickets(RefCell<VecDeque<String>>);

impl Tickets {
    /// Refuses a request that this proxy has seen before, or that was meant for an earlier proxy, which may have.
    pub fn redeem(&self, head: &Head, run: &str) -> Result<(), Rejection> {
        let Some(ticket) = head.headers.get(HEADER) else { return Ok(()) };
        let (ticket, mut used) = (ticket.to_str().unwrap_or_default(), self.0.borrow_mut());
        let is_current = ticket.len() <= MAX_TICKET && ticket.split_once('/').is_some_and(|it| it.0 == run);
        if !is_current || used.iter().any(|it| it == ticket) {
            return Err(Rejection::repeated());
        }
        used.truncate(KEPT - 1);
        used.push_front(ticket.to_owned());
        Ok(())
    }
}
