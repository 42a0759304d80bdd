//! What one watcher has been told, and so what is news to it. `docs/console.md` lists the keys.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::SystemTime;

use fleet_config::Robot;
use fleet_credentials::Caller;
use fleet_mcp::endpoint::FLEET;
use fleet_mcp::wire::{Json, Object};
use fleet_os::time::unix_millis;
use fleet_state::logs;
use serde_json::json;

use crate::bridge::{Bridge, Photo, Robots, Sample, Status, Telemetry, directory};
use crate::call::CallPath;
use crate::policy::Gate;
use crate::wire::Profile;

const LOG_LINES: usize = 200;
/// The budget for pictures in one message. More wait for the next, so that they do not hold
/// up news of a stop.
const PHOTO_BYTES: usize = 256 << 10;

pub struct View {
    pub caller: Rc<Caller>,
    /// The fleet's own tools that the caller has; `None` until the first message.
    tools: Option<Vec<String>>,
    robots: BTreeMap<String, Watched>,
    approvals: Option<Vec<String>>,
    lines_seen: Option<u64>,
    log: Option<FollowedLog>,
    logs: PathBuf,
}

struct Watched {
    bridge: Rc<Bridge>,
    _telemetry: Rc<Telemetry>,
    status: Option<Status>,
    settings: Option<Rc<Robot>>,
    profile: Option<Rc<Profile>>,
    sample: Option<Rc<Sample>>,
    photo: Option<Rc<Photo>>,
}

struct FollowedLog {
    name: String,
    /// The log file's size when it was last sent.
    size: Option<u64>,
}

pub fn message(news: Object) -> String {
    news.with("now", Json::of(&unix_millis(SystemTime::now()))).to_json().to_string()
}

impl View {
    pub fn new(caller: Rc<Caller>, logs: PathBuf, log: Option<String>) -> Self {
        let mut view = Self {
            caller,
            tools: None,
            robots: BTreeMap::new(),
            approvals: None,
            lines_seen: None,
            log: None,
            logs,
        };
        view.follow_log(log);
        view
    }

    pub fn follow_log(&mut self, name: Option<String>) {
        self.log = name.map(|name| FollowedLog { name, size: None });
    }

    pub async fn news(&mut self, path: &CallPath) -> Object {
        let robots = &*path.robots;
        // The log comes first: reading it waits, and the rest must be fresh.
        let mut news = self.log().await.map(|log| Object::default().with("log", log)).unwrap_or_default();
        if self.tools.as_ref().is_none_or(Vec::is_empty) {
            let tools = self.tools.insert(
                robots.get(FLEET).map(|fleet| directory::tools(&fleet, &self.caller)).unwrap_or_default(),
            );
            news.set(
                "you",
                Json::of(&json!({"name": self.caller.name, "role": self.caller.role, "tools": tools})),
            );
        }
        for (key, by_robot) in ["robots", "telemetry", "photos"].into_iter().zip(self.robots(robots)) {
            if !by_robot.is_empty() {
                news.set(key, by_robot.to_json());
            }
        }
        self.approvals(path).into_iter().for_each(|approvals| news.set("approvals", approvals));

        let feed = robots.recorder.feed.borrow();
        let seen = self.lines_seen.replace(feed.count);
        let (calls, has_gap) = feed.since(seen.unwrap_or(0), &self.caller);
        if !calls.is_empty() {
            news.set("calls", Json::of(&calls));
            news.set("calls_skipped", Json::of(&(has_gap && seen.is_some())));
        }
        news
    }

    fn has_tool(&self, name: &str) -> bool {
        self.tools.iter().flatten().any(|tool| tool == name)
    }

    /// The changed entries, samples and photos. A robot that has left has the entry `null`.
    fn robots(&mut self, robots: &Robots) -> [Object; 3] {
        let [mut entries, mut samples, mut photos]: [Object; 3] = Default::default();
        let has_left = |name: &String, watched: &mut Watched| {
            robots.get(name).is_none_or(|bridge| !Rc::ptr_eq(&bridge, &watched.bridge))
        };
        self.robots.extract_if(.., has_left).for_each(|(name, _)| entries.set(name, Json::NULL));
        for bridge in robots.reached_by(&self.caller) {
            let name = || bridge.name.clone();
            let watched = self.robots.entry(name()).or_insert_with(|| Watched::new(&bridge));
            if watched.has_changed() {
                entries.set(name(), Json::of(&directory::robot(&bridge, &self.caller)));
            }
            if let Some(sample) = newer(&mut watched.sample, watched.bridge.sample()) {
                samples.set(name(), dated(sample.time).with("state", sample.state.clone()).to_json());
            }
            if photos.size() < PHOTO_BYTES
                && let Some(photo) = watched.new_photo(&self.caller)
            {
                photos.set(name(), dated(photo.time).with("image", photo.image.clone()).to_json());
            }
        }
        [entries, samples, photos]
    }

    fn approvals(&mut self, CallPath { robots, missions, .. }: &CallPath) -> Option<Json> {
        let mut ids = Vec::new();
        if self.has_tool("fleet_list_approvals") {
            ids.extend(robots.reached_by(&self.caller).flat_map(|bridge| bridge.approval_ids()));
            ids.extend(missions.approval_ids(&self.caller));
        }
        let is_any = !ids.is_empty();
        (self.approvals.replace(ids) != self.approvals).then(|| {
            let calls = robots.reached_by(&self.caller).flat_map(|bridge| bridge.approvals());
            Json::of(&Vec::from_iter(calls.chain(missions.approvals(&self.caller)).filter(|_| is_any)))
        })
    }

    /// The followed log's last lines, if it has changed. Not just the new ones: under load it grows too fast.
    async fn log(&mut self) -> Option<Json> {
        let may_read = self.has_tool("fleet_get_logs");
        let log = self.log.as_mut().filter(|log| may_read && self.robots.contains_key(&log.name))?;
        let (folder, name, known_size) = (self.logs.clone(), log.name.clone(), log.size);
        let read = move || {
            let size = logs::path(&folder, &name, 0)
                .metadata()
                .ok()
                .map(|file| file.len())
                .filter(|size| Some(*size) != known_size)?;
            Some((
                size,
                Json::of(
                    &json!({"robot": name, "lines": logs::Reader::new(&folder, &name).last(LOG_LINES).ok()?}),
                ),
            ))
        };
        let (size, lines) = tokio::task::spawn_blocking(read).await.ok()??;
        log.size = Some(size);
        Some(lines)
    }
}

impl Watched {
    fn new(bridge: &Rc<Bridge>) -> Self {
        let (bridge, telemetry) = (Rc::clone(bridge), bridge.watch());
        Self {
            bridge,
            _telemetry: telemetry,
            status: None,
            settings: None,
            profile: None,
            sample: None,
            photo: None,
        }
    }

    fn has_changed(&mut self) -> bool {
        (self.status.replace(self.bridge.status()) != self.status)
            | newer(&mut self.settings, Some(self.bridge.robot())).is_some()
            | newer(&mut self.profile, self.bridge.profile()).is_some()
    }

    /// The robot's new photo, if the caller may see the tool that took it.
    fn new_photo(&mut self, caller: &Caller) -> Option<Rc<Photo>> {
        let photo = newer(&mut self.photo, self.bridge.photo())?;
        let gate = Gate {
            name: &self.bridge.name,
            robot: self.settings.as_ref()?,
            profile: self.profile.as_ref()?,
            caller,
        };
        gate.shows(&photo.tool).then_some(photo)
    }
}

/// Takes note of `current`, and returns it if it is not the one that was known.
fn newer<T>(known: &mut Option<Rc<T>>, current: Option<Rc<T>>) -> Option<Rc<T>> {
    let current = current.filter(|current| known.as_ref().is_none_or(|known| !Rc::ptr_eq(known, current)))?;
    Some(Rc::clone(known.insert(current)))
}

fn dated(time: SystemTime) -> Object {
    Object::default().with("at_ms", Json::of(&unix_millis(time)))
}
