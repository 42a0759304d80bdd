//! Turns the proxy's events into messages. `docs/recording.md` lists the topics.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use fleet_state::logs;
use foxglove::messages::log::Level;
use foxglove::messages::{
    CompressedImage, FrameTransform, Log, Pose, PoseInFrame, PosesInFrame, Quaternion, Timestamp, Vector3,
};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::file::{McapFile, Stamp};

/// A path keeps this many poses. Past that it loses every other one.
const MAX_PATH: usize = 256;
const PATH_INTERVAL: Duration = Duration::from_secs(10);
/// A pose that is nearer than this to the last adds nothing to a path, in metres.
const PATH_STEP: f64 = 0.05;

#[derive(Deserialize)]
struct Batch<E> {
    events: Vec<E>,
    dropped: u64,
}

#[derive(Deserialize)]
struct Event<'a> {
    robot: String,
    read_ms: Option<u64>,
    #[serde(borrow)]
    state: Option<&'a RawValue>,
    #[serde(borrow)]
    status: Option<&'a RawValue>,
    call: Option<Map<String, Value>>,
    result: Option<Value>,
    #[serde(default)]
    images: Vec<Value>,
    #[serde(default)]
    has_secret: bool,
}

/// The standard keys of a state that a recording uses. One that has another type counts as absent.
#[derive(Default, Deserialize)]
struct State {
    #[serde(default)]
    at_ms: Value,
    #[serde(default)]
    pose: Value,
}

#[derive(Default)]
struct Robot {
    last_state: String,
    last_status: String,
    /// Once it has been given a secret, its own log lines may repeat that.
    has_secret: bool,
    /// As the state gave it, and as a message.
    pose: Option<(Value, PoseInFrame)>,
    path: Vec<Pose>,
    is_path_new: bool,
}

pub struct Topics {
    mission: Option<String>,
    robots: BTreeMap<String, Robot>,
    paths_added: Instant,
}

/// How many events a batch stands for.
pub fn count(batch: &[u8]) -> u64 {
    serde_json::from_slice::<Batch<IgnoredAny>>(batch)
        .map_or(1, |batch| batch.events.len() as u64 + batch.dropped)
}

impl Topics {
    pub fn new(mission: Option<String>) -> Self {
        Self { mission, robots: BTreeMap::new(), paths_added: Instant::now() }
    }

    pub fn robots(&self) -> impl Iterator<Item = &String> {
        self.robots.keys()
    }

    /// Gives the number of events that were dropped.
    pub fn add_events(&mut self, file: &mut McapFile, batch: &[u8]) -> u64 {
        let Ok(Batch { events, mut dropped }) = serde_json::from_slice::<Batch<&RawValue>>(batch) else {
            return 1;
        };
        for event in events {
            match serde_json::from_str(&fleet_mcp::wire::readable(event.get())) {
                Ok(event) => self.add_event(file, event),
                Err(_) => dropped += 1,
            }
        }
        dropped
    }

    fn add_event(&mut self, file: &mut McapFile, event: Event<'_>) {
        let name = &event.robot;
        let read = event.read_ms.map_or_else(|| nanos(SystemTime::now()), |ms| ms.saturating_mul(1_000_000));
        if let Some(state) = event.state {
            self.robots.entry(name.clone()).or_default().add_state(file, name, state.get(), read);
        } else if let Some(status) = event.status {
            status.get().clone_into(&mut self.robots.entry(name.clone()).or_default().last_status);
            file.add_json(&format!("/{name}/status"), "Status", at(read), status.get().as_bytes());
        } else if let Some(mut call) = event.call {
            self.robots.get_mut(name).into_iter().for_each(|robot| robot.has_secret |= event.has_secret);
            let time = call.get("time").and_then(|time| humantime::parse_rfc3339(time.as_str()?).ok());
            let is_of_mission = self.mission.is_some()
                && call.get("mission").and_then(Value::as_str) == self.mission.as_deref();
            let step = call.get("step").and_then(Value::as_u64).filter(|_| is_of_mission);
            let stamp = Stamp { sequence: step.unwrap_or(0) as u32, ..at(time.map_or(read, nanos)) };
            let pose = self
                .robots
                .get(name)
                .and_then(|robot| robot.pose.as_ref())
                .filter(|_| !event.images.is_empty());
            event
                .images
                .iter()
                .for_each(|image| add_photo(file, name, image, pose.map(|pose| &pose.1), stamp));
            call.extend(event.result.map(|result| ("result".to_owned(), result)));
            call.extend(pose.map(|pose| ("pose".to_owned(), pose.0.clone())));
            file.add_json(
                &format!("/{name}/calls"),
                "Call",
                stamp,
                Value::Object(call).to_string().as_bytes(),
            );
        }
    }

    /// Begins a file with each robot's last status and state, so that it can be read alone.
    pub fn add_last_known(&mut self, file: &mut McapFile) {
        let now = nanos(SystemTime::now());
        for (name, robot) in &mut self.robots {
            if !robot.last_status.is_empty() {
                file.add_json(&format!("/{name}/status"), "Status", at(now), robot.last_status.as_bytes());
            }
            let state = std::mem::take(&mut robot.last_state);
            robot.add_state(file, name, &state, now);
        }
    }

    /// The lines of calls are left out, since the calls have a topic of their own.
    pub fn add_log_line(&self, file: &mut McapFile, name: &str, line: &str) {
        let (time, rest) = logs::split_time(line);
        let (source, text) = rest.trim_start().split_once(": ").unwrap_or(("", rest));
        let is_hidden = source != "fleet" && self.robots.get(name).is_some_and(|robot| robot.has_secret);
        let text = if is_hidden { "[hidden, as it may repeat a secret]" } else { text };
        if source != "call" {
            add_log(
                file,
                name,
                source,
                text,
                humantime::parse_rfc3339(time).unwrap_or_else(|_| SystemTime::now()),
            );
        }
    }

    /// Adds each path that has grown, now and then, or at once if the file is about to end.
    pub fn add_paths(&mut self, file: &mut McapFile, is_due: bool) {
        if !is_due && self.paths_added.elapsed() < PATH_INTERVAL {
            return;
        }
        self.paths_added = Instant::now();
        for (name, robot) in &mut self.robots {
            if let Some((_, last)) = robot.pose.as_ref().filter(|_| std::mem::take(&mut robot.is_path_new)) {
                let (now, frame_id) = (nanos(SystemTime::now()), last.frame_id.clone());
                file.add(
                    &format!("/{name}/path"),
                    at(now),
                    &PosesInFrame { timestamp: timestamp(now), frame_id, poses: robot.path.clone() },
                );
            }
        }
    }
}

impl Robot {
    fn add_state(&mut self, file: &mut McapFile, name: &str, state: &str, read: u64) {
        if self.last_state == state {
            return;
        }
        state.clone_into(&mut self.last_state);
        let State { at_ms, pose } = serde_json::from_str(state).unwrap_or_default();
        let stamp = Stamp {
            happened: at_ms.as_f64().map_or(read, |ms| (ms as u64).saturating_mul(1_000_000)),
            ..at(read)
        };
        file.add_json(&format!("/{name}/state"), "State", stamp, state.as_bytes());
        let Some(message) = pose_of(&pose, stamp.happened) else { return self.pose = None };
        file.add(&format!("/{name}/pose"), stamp, &message);
        if self.pose.as_ref().is_some_and(|(_, last)| last.frame_id != message.frame_id) {
            self.path.clear();
        }
        message.pose.into_iter().for_each(|pose| self.extend_path(pose));
        self.pose = Some((pose, message));
    }

    fn extend_path(&mut self, pose: Pose) {
        let distance = |a: Vector3, b: Vector3| (a.x - b.x).hypot(a.y - b.y).hypot(a.z - b.z);
        let last = self.path.last().and_then(|last| last.position);
        if last.zip(pose.position).is_some_and(|(last, new)| distance(last, new) < PATH_STEP) {
            return;
        } else if self.path.len() == MAX_PATH {
            self.path = self.path.iter().step_by(2).copied().collect();
        }
        self.path.push(pose);
        self.is_path_new = true;
    }
}

fn pose_of(pose: &Value, time: u64) -> Option<PoseInFrame> {
    let position = Vector3 {
        x: pose["x_m"].as_f64()?,
        y: pose["y_m"].as_f64()?,
        z: pose["z_m"].as_f64().unwrap_or(0.0),
    };
    let (z, w) = (pose["yaw_deg"].as_f64().unwrap_or(0.0).to_radians() / 2.0).sin_cos();
    let orientation = Some(Quaternion { x: 0.0, y: 0.0, z, w });
    let frame_id = pose["frame"].as_str().unwrap_or_default().to_owned();
    Some(PoseInFrame {
        timestamp: timestamp(time),
        frame_id,
        pose: Some(Pose { position: Some(position), orientation }),
    })
}

/// The picture is in the robot's own frame, and a transform of the same time says where that was.
fn add_photo(file: &mut McapFile, name: &str, image: &Value, pose: Option<&PoseInFrame>, stamp: Stamp) {
    let Some(data) = image["data"].as_str().and_then(|data| BASE64_STANDARD.decode(data).ok()) else {
        return;
    };
    let (format, timestamp) = (
        image["mimeType"].as_str().unwrap_or_default().trim_start_matches("image/"),
        timestamp(stamp.happened),
    );
    let photo = CompressedImage {
        timestamp,
        frame_id: name.to_owned(),
        data: data.into(),
        format: format.to_owned(),
    };
    file.add(&format!("/{name}/photo"), stamp, &photo);
    if let Some((frame, Pose { position, orientation })) = pose.and_then(|it| Some((&it.frame_id, it.pose?)))
    {
        file.add(
            &format!("/{name}/photo/pose"),
            stamp,
            &PoseInFrame { timestamp, frame_id: frame.clone(), pose: Some(Pose { position, orientation }) },
        );
        let (parent_frame_id, child_frame_id) = (frame.clone(), name.to_owned());
        file.add(
            "/tf",
            stamp,
            &FrameTransform {
                timestamp,
                parent_frame_id,
                child_frame_id,
                translation: position,
                rotation: orientation,
            },
        );
    }
}

pub fn add_note(file: &mut McapFile, text: &str) {
    add_log(file, "fleet", "recorder", text, SystemTime::now());
}

fn add_log(file: &mut McapFile, name: &str, source: &str, text: &str, time: SystemTime) {
    let level = match source {
        "debug" => Level::Debug,
        "warning" => Level::Warning,
        "error" | "critical" | "alert" | "emergency" => Level::Error,
        _ => Level::Info,
    };
    let (time, message, source) = (nanos(time), text.to_owned(), source.to_owned());
    let log =
        Log { timestamp: timestamp(time), level: level.into(), message, name: source, ..Log::default() };
    file.add(&format!("/{name}/log"), at(time), &log);
}

pub fn add_dropped(file: &mut McapFile, dropped: u64) {
    let message = json!({"dropped": dropped}).to_string();
    file.add_json("/fleet/recorder", "Recorder", at(nanos(SystemTime::now())), message.as_bytes());
}

fn at(time: u64) -> Stamp {
    Stamp { read: time, happened: time, sequence: 0 }
}

fn nanos(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos() as u64
}

fn timestamp(nanos: u64) -> Option<Timestamp> {
    Timestamp::new_checked((nanos / 1_000_000_000).try_into().ok()?, (nanos % 1_000_000_000) as u32)
}
