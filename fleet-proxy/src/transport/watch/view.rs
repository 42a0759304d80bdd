//! What one watcher has been told, and so what is news to it. `docs/console.md` lists the keys.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::SystemTime;

use fleet_config::Robot;
use fleet_credentials::Caller;
use fleet_ipc::claim::Claim;
use fleet_ipc::health::DeviceState;
use fleet_mcp::declaration::Capability;
use fleet_mcp::endpoint::FLEET;
use fleet_mcp::wire::{Json, Object};
use fleet_os::time::unix_millis;
use fleet_state::{StateDir, logs};
use serde_json::{Value, json};

use super::history::History;
use crate::bridge::{Bridge, Photo, Robots, Sample, Status, Telemetry, directory};
use crate::call::CallPath;
use crate::policy::Gate;
use crate::record::Cursor;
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
    missions: Option<Vec<Value>>,
    cursor: Cursor,
    history: History,
    log: Option<FollowedLog>,
    state: StateDir,
}

struct Watched {
    bridge: Rc<Bridge>,
    _telemetry: Rc<Telemetry>,
    status: Option<(Status, Option<String>)>,
    device: Option<(DeviceState, Option<SystemTime>)>,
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
    pub fn new(path: &CallPath, caller: Rc<Caller>, state: StateDir, log: Option<String>) -> Self {
        let mut view = Self {
            history: History::new(state.clone(), &caller, &path.robots.recorder.run),
            caller,
            tools: None,
            robots: BTreeMap::new(),
            approvals: None,
            missions: None,
            cursor: Cursor::default(),
            log: None,
            state,
        };
        view.follow_log(log);
        view
    }

    /// Tells everything again, as this caller may see it.
    pub fn restart_as(self, path: &CallPath, caller: Rc<Caller>) -> Self {
        Self::new(path, caller, self.state, self.log.map(|log| log.name))
    }

    pub fn follow_log(&mut self, name: Option<String>) {
        self.log = name.map(|name| FollowedLog { name, size: None });
    }

    pub async fn news(&mut self, path: &CallPath) -> Object {
        let robots = &*path.robots;
        // The log comes first: reading it waits, and the rest must be fresh.
        let mut news = self.log().await.map(|log| Object::default().with("log", log)).unwrap_or_default();
        // A page starts afresh at each `you`, so nothing is told until the fleet's own tools are known.
        if self.tools.is_none() {
            let Some(fleet) = robots.get(FLEET).filter(|fleet| fleet.profile().is_some()) else {
                return news;
            };
            let tools = self.tools.insert(directory::tools(&fleet, &self.caller));
            let (caller, Caller { name, role, .. }) = (&self.caller, &*self.caller);
            let max_claim =
                caller.can_claim().then(|| caller.max_claim().unwrap_or(Claim::LONGEST).as_secs());
            news.set("run", Json::of(&robots.recorder.run));
            news.set(
                "you",
                Json::of(
                    &json!({"name": name, "role": role, "tools": tools, "max_claim_seconds": max_claim}),
                ),
            );
        }
        for (key, by_robot) in
            ["robots", "devices", "telemetry", "photos"].into_iter().zip(self.robots(robots))
        {
            if !by_robot.is_empty() {
                news.set(key, by_robot.to_json());
            }
        }
        self.approvals(path).into_iter().for_each(|approvals| news.set("approvals", approvals));

        if self.missions.replace(path.missions.progress(&self.caller)) != self.missions {
            news.set("missions", Json::of(&self.missions));
        }
        let history = self.history.news();
        if !history.is_empty() {
            news.set("history", Json::of(&history));
        }
        let (calls, has_gap) = robots.recorder.feed.borrow().read(&mut self.cursor, &self.caller);
        if !calls.is_empty() {
            news.set("calls", Json::of(&calls));
            news.set("calls_skipped", Json::of(&has_gap));
        }
        news
    }

    fn has_tool(&self, name: &str) -> bool {
        self.tools.iter().flatten().any(|tool| tool == name)
    }

    /// The changed entries, devices, samples and photos. A robot that has left has the entry `null`.
    fn robots(&mut self, robots: &Robots) -> [Object; 4] {
        let [mut entries, mut devices, mut samples, mut photos]: [Object; 4] = Default::default();
        let has_left = |name: &String, watched: &mut Watched| {
            robots.get(name).is_none_or(|bridge| !Rc::ptr_eq(&bridge, &watched.bridge))
        };
        self.robots.extract_if(.., has_left).for_each(|(name, _)| entries.set(name, Json::NULL));
        for bridge in robots.reached_by(&self.caller) {
            let name = || bridge.name.clone();
            let watched = self.robots.entry(name()).or_insert_with(|| Watched::new(&bridge));
            if watched.has_changed() {
                entries.set(name(), Json::of(&watched.entry(&self.caller)));
            }
            let (device, heard) = (bridge.device_status().device, bridge.device_heard());
            if watched.device.replace((device, heard)) != watched.device {
                devices.set(name(), Json::of(&json!({"device": device, "at_ms": heard.map(unix_millis)})));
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
        [entries, devices, samples, photos]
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
        let (folder, name, known_size) = (self.state.logs(), log.name.clone(), log.size);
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
            device: None,
            settings: None,
            profile: None,
            sample: None,
            photo: None,
        }
    }

    fn has_changed(&mut self) -> bool {
        (self.status.replace((self.bridge.status(), self.bridge.last_exit.borrow().clone())) != self.status)
            | newer(&mut self.settings, Some(self.bridge.robot())).is_some()
            | newer(&mut self.profile, self.bridge.profile()).is_some()
    }

    /// The robot's entry of `GET /fleet`, with what a page needs in order to offer only what can work.
    fn entry(&self, caller: &Caller) -> Value {
        let (bridge, robot, profile) = (&self.bridge, self.bridge.robot(), self.profile.as_deref());
        let declared = profile.into_iter().flat_map(Profile::declared_stops);
        let stops: Vec<_> = robot.stop_tool.iter().cloned().chain(declared).collect();
        let rests_itself = profile.is_some_and(|it| it.can(Capability::RestOnExit));
        let mut entry = directory::robot(bridge, caller);
        let is_shown =
            |tool: &str| entry["tools"].as_array().is_some_and(|tools| tools.contains(&json!(tool)));
        let mut tools = profile.into_iter().flat_map(Profile::tools);
        let navigator = tools.find(|tool| tool.navigates_in.is_some()).filter(|tool| is_shown(&tool.name));
        let places_tool = profile.and_then(|it| it.declaration().0["places_tool"].as_str());
        let more = [
            ("role", json!(caller.role_on(&bridge.name))),
            ("last_exit", json!(bridge.last_exit)),
            ("rests_on_exit", json!(rests_itself || !stops.is_empty())),
            (
                "stops",
                Value::from_iter(stops.iter().map(|it| json!({"tool": it.name, "arguments": it.arguments}))),
            ),
            ("navigates_in", json!(navigator.map(|tool| &tool.navigates_in))),
            ("places_tool", json!(places_tool.filter(|tool| is_shown(tool)))),
        ];
        more.into_iter().for_each(|(key, value)| entry[key] = value);
        entry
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
