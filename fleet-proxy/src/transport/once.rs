//! A browser sends a request again by itself, even a POST, if a connection that it has reused breaks before the
//! answer begins. That would repeat a move, so the console numbers its calls, and a second arrival runs only
//! if it is a stop.

use std::cell::RefCell;
use std::collections::VecDeque;

use hyper::http::request::Parts as Head;

use super::http::header;

const MAX_TICKET: usize = 128;
/// A browser repeats a request as soon as its connection breaks. Each kept ticket costs up to `MAX_TICKET` bytes.
const KEPT: usize = 4096;

/// The tickets that have been used, newest first.
#[derive(Default)]
pub struct Tickets(RefCell<VecDeque<String>>);

impl Tickets {
    /// Whether this proxy has seen the request before, or it was meant for an earlier proxy, which may have.
    pub fn is_repeat(&self, head: &Head, run: &str) -> bool {
        let Some(ticket) = head.headers.get(header::ONCE) else { return false };
        let (ticket, mut used) = (ticket.to_str().unwrap_or_default(), self.0.borrow_mut());
        let is_current = ticket.len() <= MAX_TICKET && ticket.split_once('/').is_some_and(|it| it.0 == run);
        if !is_current || used.iter().any(|it| it == ticket) {
            return true;
        }
        used.truncate(KEPT - 1);
        used.push_front(ticket.to_owned());
        false
    }
}
