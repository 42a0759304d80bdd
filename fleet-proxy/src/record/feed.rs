//! The audit's newest lines, for the console. Watchers poll, so they add nothing to the path of a call. Under load
//! they miss some lines, but never an open call, nor the ending of one that they have seen.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use fleet_credentials::Caller;
use fleet_credentials::keys::Role;
use serde_json::Value;

use super::{Entry, Verdict};
use crate::policy::Class;

/// How many lines of reads are kept, and how many others.
const KEPT: usize = 100;
const MAX_PROGRESS_TOKEN: usize = 64;

#[derive(Default)]
pub struct Feed {
    /// Reads are kept apart, so that a flood of them hides no action.
    reads: Ring,
    others: Ring,
    open: OpenCalls,
}

/// The latest line of each call, by its id. A watcher's copy outlasts the call, and so gets its ending.
type OpenCalls = BTreeMap<u64, Rc<RefCell<Line>>>;

#[derive(Default)]
struct Ring {
    lines: VecDeque<Line>,
    /// The number of the newest line that has been dropped.
    dropped: u64,
}

#[derive(Clone)]
struct Line {
    number: u64,
    caller: Option<Rc<str>>,
    /// Lets a page tell which line is of which of its calls.
    progress_token: Option<Vec<u8>>,
    text: Vec<u8>,
}

/// How far one watcher has read.
#[derive(Default)]
pub struct Cursor {
    seen: Option<u64>,
    open: OpenCalls,
}

impl Feed {
    fn newest(&self) -> u64 {
        let newest = |ring: &Ring| ring.lines.back().map_or(0, |line| line.number);
        newest(&self.reads).max(newest(&self.others))
    }

    pub fn push(&mut self, entry: &Entry<'_>, text: Vec<u8>) {
        let progress_token = entry.progress_token.map(|token| token.as_bytes());
        let line = Line {
            number: self.newest() + 1,
            caller: entry.caller.map(|caller| Rc::clone(&caller.id)),
            progress_token: progress_token.filter(|it| it.len() <= MAX_PROGRESS_TOKEN).map(Vec::from),
            text,
        };
        if let Some(latest) = self.open.get(&entry.id) {
            latest.replace(line.clone());
        }
        if matches!(entry.verdict, Verdict::Waiting | Verdict::Begun) {
            self.open.entry(entry.id).or_insert_with(|| Rc::new(line.clone().into()));
        } else {
            self.open.remove(&entry.id);
        }
        let ring = if entry.class == Class::ReadOnly.as_str() { &mut self.reads } else { &mut self.others };
        if ring.lines.len() == KEPT {
            ring.dropped = ring.lines.pop_front().map_or(0, |line| line.number);
        }
        ring.lines.push_back(line);
    }

    /// The new lines that the caller may see, oldest first, and whether any were missed.
    pub fn read(&self, cursor: &mut Cursor, caller: &Caller) -> (Vec<Value>, bool) {
        let (before, rings) = (cursor.seen.replace(self.newest()), [&self.reads, &self.others]);
        if before == cursor.seen {
            return (Vec::new(), false);
        }
        let (seen, were_open) = (before.unwrap_or(0), std::mem::replace(&mut cursor.open, self.open.clone()));
        let open: Vec<_> = were_open.values().chain(self.open.values()).map(|line| line.borrow()).collect();
        let all = rings.iter().flat_map(|ring| &ring.lines).chain(open.iter().map(|line| &**line));
        let new: BTreeMap<_, _> = all.filter(|it| it.number > seen).map(|it| (it.number, it)).collect();
        let has_gap = before.is_some() && rings.iter().any(|ring| ring.dropped > seen);
        (new.values().filter_map(|line| line.as_seen_by(caller)).collect(), has_gap)
    }
}

impl Line {
    fn as_seen_by(&self, watcher: &Caller) -> Option<Value> {
        let is_own = self.caller.as_ref() == Some(&watcher.id);
        let mut line =
            (is_own || watcher.role == Role::Admin).then(|| fleet_state::audit::parse(&self.text))??;
        if let Some(token) = self.progress_token.as_ref().filter(|_| is_own) {
            line["progress_token"] = serde_json::from_slice(token).unwrap_or_default();
        }
        may_see_call(watcher, is_own, line["robot"].as_str().unwrap_or_default()).then_some(line)
    }
}

/// Only admins see others' calls.
pub fn may_see_call(watcher: &Caller, is_own: bool, robot: &str) -> bool {
    // The fleet's own tools name robots in their arguments.
    let is_in_reach =
        if fleet_mcp::endpoint::is_own(robot) { watcher.reaches_all() } else { watcher.reaches(robot) };
    is_own || (watcher.role == Role::Admin && is_in_reach)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn push(feed: &mut Feed, caller: &Caller, id: u64, verdict: Verdict) {
        let entry = Entry {
            caller: Some(caller),
            robot: "arm",
            tool: "move",
            class: "action",
            verdict,
            ..Entry::of_fleet(id)
        };
        feed.push(&entry, json!({"id": id, "outcome": verdict.as_str()}).to_string().into());
    }

    #[test]
    fn no_flood_hides_an_open_call_or_its_ending() {
        let [ada, bo] = ["ada", "bo"].map(|name| Caller::builtin(name, Role::Operator));
        let (mut feed, mut cursor) = (Feed::default(), Cursor::default());
        for (verdict, has_gap) in [(Verdict::Waiting, false), (Verdict::Begun, true), (Verdict::Ok, true)] {
            push(&mut feed, &ada, 1, verdict);
            (2..3 * KEPT as u64).for_each(|id| push(&mut feed, &bo, id, Verdict::Ok));
            let line = json!({"id": 1, "outcome": verdict.as_str()});
            assert_eq!(feed.read(&mut cursor, &ada), (vec![line], has_gap));
            assert_eq!(feed.read(&mut cursor, &ada), (vec![], false));
        }
    }
}
