//! What a watcher is told from the audit's files: the calls from before it came, and the acts of the command line.
//! The files are read on another thread, and no other news waits for that.

use std::collections::HashSet;

use fleet_credentials::Caller;
use fleet_credentials::keys::{Key, Role};
use fleet_state::StateDir;
use fleet_state::audit::{self, Trail};
use futures_util::FutureExt;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::task::{JoinHandle, spawn_blocking, spawn_local};

use crate::record::may_see_call;

/// How far back the files are searched, in bytes.
const CALLS_SEARCHED: usize = 8 << 20;
const ACTS_SEARCHED: usize = 128 << 10;
/// How many reads are told, how many other calls, and how many acts.
const MOST: usize = 60;
/// The acts that bear on whether a robot moves, which whoever reaches the robot may see.
const ACTS: [&str; 10] =
    ["estop", "resume", "start", "stop", "restart", "reload", "down", "crash", "landing", "rest"];
const CUT_OFF: &str = "a crash of the fleet cut it off; it may have run, so check the robot";

/// Watchers read one at a time, so that a stalled disk takes up only one thread.
static TURN: Mutex<()> = Mutex::const_new(());

pub struct History {
    reading: Option<Reading>,
}

type Reading = JoinHandle<Option<(Reader, Vec<Value>)>>;

struct Reader {
    state: StateDir,
    /// The watcher, in parts that can go to another thread.
    watcher: (String, Role, Option<Key>),
    /// What the ids of this proxy's calls start with. It is taken once the calls have been read.
    run: Option<String>,
    acts_version: Option<(u64, u64)>,
}

impl History {
    pub fn new(state: StateDir, watcher: &Caller, run: &str) -> Self {
        let watcher = (watcher.name.clone(), watcher.role, watcher.key.clone());
        let reader = Reader { state, watcher, run: Some(run.to_owned()), acts_version: None };
        Self { reading: Some(reader.start()) }
    }

    /// The last line of each call or act that has been found since. Acts may come again.
    pub fn news(&mut self) -> Vec<Value> {
        let Some(done) = self.reading.as_mut().and_then(FutureExt::now_or_never) else { return Vec::new() };
        let (reader, lines) = done.ok().flatten().unzip();
        self.reading = reader.map(Reader::start);
        lines.unwrap_or_default()
    }
}

impl Drop for History {
    fn drop(&mut self) {
        self.reading.iter().for_each(JoinHandle::abort);
    }
}

impl Reader {
    fn start(self) -> Reading {
        spawn_local(async {
            let turn = TURN.lock().await;
            spawn_blocking(move || (self.read(), turn).0).await.ok()
        })
    }

    fn read(mut self) -> (Self, Vec<Value>) {
        let (name, role, key) = self.watcher.clone();
        let watcher = key.map_or_else(|| Caller::builtin(&name, role), Caller::holding);
        let watcher = if role < watcher.role { watcher.delegate() } else { watcher };
        let mut lines = Vec::new();
        if let Some(run) = self.run.take() {
            lines = calls(&Trail::Calls.tail(&self.state, CALLS_SEARCHED), &watcher, &run);
        }
        let version = Trail::Admin.version(&self.state);
        if std::mem::replace(&mut self.acts_version, version) != version {
            lines.extend(acts(&Trail::Admin.tail(&self.state, ACTS_SEARCHED), &watcher));
        }
        (self, lines)
    }
}

/// The open calls of this `run` are left out, since the feed has them.
fn calls(trail: &[u8], watcher: &Caller, run: &str) -> Vec<Value> {
    let has = |line: &[u8], text: &str| memchr::memmem::find(line, text.as_bytes()).is_some();
    let own = format!(r#""caller":"{}""#, watcher.name);
    let (mut found, mut ids) = ([Vec::new(), Vec::new()], HashSet::new());
    for text in trail.rsplit(|byte| *byte == b'\n').filter(|it| watcher.role == Role::Admin || has(it, &own))
    {
        let of_its_class = &mut found[usize::from(has(text, r#""class":"read""#))];
        let line = (of_its_class.len() < MOST).then(|| audit::parse(text));
        let Some(mut line) = line.flatten().filter(|line| ids.insert(text_of(line, "id").to_owned())) else {
            continue;
        };
        let is_own = line.get("key").unwrap_or(&line["caller"]) == &*watcher.id;
        let is_live = is_open(&line) && text_of(&line, "id").starts_with(run);
        if may_see_call(watcher, is_own, text_of(&line, "robot")) && !is_live {
            cut_off_if_open(&mut line);
            of_its_class.push(line);
        }
    }
    found.concat()
}

fn acts(trail: &[u8], watcher: &Caller) -> Vec<Value> {
    let (mut ids, mut is_of_earlier_run) = (HashSet::new(), false);
    let lines = trail.rsplit(|byte| *byte == b'\n').filter_map(audit::parse);
    let shown = lines.filter_map(|mut line: Value| {
        let (verb, robot) = (text_of(&line, "tool"), text_of(&line, "robot"));
        is_of_earlier_run |= verb == "up";
        if !ACTS.contains(&verb) || !watcher.reaches(robot) || !ids.insert(text_of(&line, "id").to_owned()) {
            return None;
        }
        // An act on the whole fleet tells of every robot.
        if !may_see_call(watcher, false, robot) {
            line.as_object_mut()?.remove("detail");
        }
        if is_of_earlier_run {
            cut_off_if_open(&mut line);
        }
        Some(line)
    });
    shown.take(MOST).collect()
}

fn text_of<'a>(line: &'a Value, key: &str) -> &'a str {
    line[key].as_str().unwrap_or_default()
}

fn is_open(line: &Value) -> bool {
    matches!(text_of(line, "outcome"), "waiting" | "begun")
}

fn cut_off_if_open(line: &mut Value) {
    if is_open(line) {
        (line["outcome"], line["detail"]) = ("unknown".into(), CUT_OFF.into());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_key_gets_its_own_calls_and_one_that_a_crash_cut_off_is_unknown() {
        let [ada, earlier_ada] =
            ["new", "old"].map(|token| Key::new("ada".to_owned().try_into().unwrap(), Role::Operator, token));
        let lines = [
            ("a-1", &earlier_ada, "ok"),
            ("a-2", &ada, "begun"),
            ("a-3", &ada, "begun"),
            ("a-2", &ada, "ok"),
            ("b-1", &ada, "begun"),
        ];
        let line = |(id, key, outcome): (&str, &Key, &str)| {
            json!({"id": id, "caller": "ada", "key": key.id(), "outcome": outcome}).to_string() + "\n"
        };
        let found = calls(lines.map(line).concat().as_bytes(), &Caller::holding(ada.clone()), "b");
        let outcomes: Vec<_> = found.iter().map(|it| (text_of(it, "id"), text_of(it, "outcome"))).collect();
        assert_eq!(outcomes, [("a-2", "ok"), ("a-3", "unknown")]);
    }
}
