//! The audit's newest lines, for the console. Watchers poll, so they add nothing to the path of a call, and
//! under load they miss some lines.

use std::collections::VecDeque;

use fleet_credentials::Caller;
use fleet_credentials::keys::Role;
use serde_json::Value;

const KEPT: usize = 100;

#[derive(Default)]
pub struct Feed {
    lines: VecDeque<Vec<u8>>,
    /// How many lines have ever been pushed.
    pub count: u64,
}

impl Feed {
    pub fn push(&mut self, line: Vec<u8>) {
        if self.lines.len() == KEPT {
            self.lines.pop_front();
        }
        self.lines.push_back(line);
        self.count += 1;
    }

    /// The lines after the first `seen` that the caller may see, and whether any were missed.
    pub fn since(&self, seen: u64, caller: &Caller) -> (Vec<Value>, bool) {
        let new = usize::try_from(self.count - seen).unwrap_or(usize::MAX);
        let lines = self.lines.iter().skip(self.lines.len().saturating_sub(new));
        let may_see = |line: &Value| {
            let [name, robot] = ["caller", "robot"].map(|key| line[key].as_str().unwrap_or_default());
            may_see_call(caller, name == caller.name, robot)
        };
        (lines.filter_map(|line| serde_json::from_slice(line).ok()).filter(may_see).collect(), new > KEPT)
    }
}

/// Only admins see others' calls.
pub fn may_see_call(watcher: &Caller, is_own: bool, robot: &str) -> bool {
    // The fleet's own tools name robots in their arguments.
    let is_in_reach =
        if fleet_mcp::endpoint::is_own(robot) { watcher.reaches_all() } else { watcher.reaches(robot) };
    is_own || (watcher.role == Role::Admin && is_in_reach)
}
