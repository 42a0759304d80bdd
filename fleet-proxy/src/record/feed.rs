//! The audit's newest lines, for the console. Watchers poll, so they add nothing to the path of a call, and
//! under load they miss some lines.

use std::collections::VecDeque;
use std::rc::Rc;

use fleet_credentials::Caller;
use fleet_credentials::keys::Role;
use serde_json::Value;

const KEPT: usize = 100;

#[derive(Default)]
pub struct Feed {
    /// Each with its caller's id.
    lines: VecDeque<(Option<Rc<str>>, Vec<u8>)>,
    /// How many lines have ever been pushed.
    pub count: u64,
}

impl Feed {
    pub fn push(&mut self, caller: Option<Rc<str>>, line: Vec<u8>) {
        if self.lines.len() == KEPT {
            self.lines.pop_front();
        }
        self.lines.push_back((caller, line));
        self.count += 1;
    }

    /// The lines after the first `seen` that the caller may see, and whether any were missed.
    pub fn since(&self, seen: u64, caller: &Caller) -> (Vec<Value>, bool) {
        let new = usize::try_from(self.count - seen).unwrap_or(usize::MAX);
        let lines = self.lines.iter().skip(self.lines.len().saturating_sub(new));
        let if_visible = |(of, line): &(Option<Rc<str>>, Vec<u8>)| {
            let (line, is_own) =
                (serde_json::from_slice::<Value>(line).ok()?, of.as_ref() == Some(&caller.id));
            may_see_call(caller, is_own, line["robot"].as_str().unwrap_or_default()).then_some(line)
        };
        (lines.filter_map(if_visible).collect(), new > KEPT)
    }
}

/// Only admins see others' calls.
pub fn may_see_call(watcher: &Caller, is_own: bool, robot: &str) -> bool {
    // The fleet's own tools name robots in their arguments.
    let is_in_reach =
        if fleet_mcp::endpoint::is_own(robot) { watcher.reaches_all() } else { watcher.reaches(robot) };
    is_own || (watcher.role == Role::Admin && is_in_reach)
}
