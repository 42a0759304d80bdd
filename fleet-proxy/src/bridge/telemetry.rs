//! What those who watch a robot see of it: its state resource, read once for all of them.
//! Watching calls no tool, so it keeps no drone in the air.

use std::rc::Rc;
use std::time::{Duration, SystemTime};

use fleet_mcp::key;
use fleet_mcp::wire::{Json, Object, Writer};
use fleet_os::time::unix_millis;
use serde_json::json;
use tokio::task::{JoinHandle, spawn_local};

use super::handshake::await_answer;
use super::{Bridge, Interest, mailbox};
use crate::wire::{List, Profile};

/// A state that has not changed is read this often, so that its age says whether the robot answers.
const REFRESH: Duration = Duration::from_secs(2);
const LEAST_INTERVAL: Duration = Duration::from_millis(200);
pub const RECORDING_INTERVAL: Duration = Duration::from_millis(100);
/// How long a call waits for a state that is read for it.
const FRESH_TIMEOUT: Duration = Duration::from_millis(500);
const MAX_STATE: usize = 16 << 10;

/// The robot is watched for as long as anyone holds this.
pub struct Telemetry {
    reader: JoinHandle<()>,
}

pub struct Sample {
    pub state: Json,
    pub time: SystemTime,
}

impl Sample {
    /// When the robot says that this was true, which cannot be after it was read.
    pub fn stamp(&self) -> Option<SystemTime> {
        let millis = self.state.object()?.get("at_ms")?.read()?;
        Some(SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(millis))?.min(self.time))
    }
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        self.reader.abort();
    }
}

impl Bridge {
    pub fn watch(self: &Rc<Self>) -> Rc<Telemetry> {
        let shared = self.telemetry.borrow().upgrade();
        shared.unwrap_or_else(|| {
            let telemetry = Rc::new(Telemetry { reader: spawn_local(Rc::clone(self).follow_state()) });
            self.telemetry.replace(Rc::downgrade(&telemetry));
            telemetry
        })
    }

    /// The last state that was read, however old.
    pub fn sample(&self) -> Option<Rc<Sample>> {
        self.sample.borrow().clone()
    }

    pub(super) fn has_state(&self) -> bool {
        self.profile().is_some_and(|profile| state_uri(&profile).is_some())
    }

    /// Reads the state now. A robot that is down or slow gives its last one.
    pub async fn fresh_sample(&self) -> Option<Rc<Sample>> {
        if let Some((uri, profile)) = self.profile().and_then(|profile| Some((state_uri(&profile)?, profile)))
        {
            self.read_state(&uri, &profile, FRESH_TIMEOUT).await;
        }
        self.sample()
    }

    /// Sends newer states to a server that has an open call which uses them.
    pub async fn push_states(&self, states: Json) {
        let Some(profile) = self.profile().filter(|_| self.is_open()) else { return };
        let meta = Object::default().with(key::STATES, states);
        let (_, answer) =
            self.dispatcher().request_with(key::STATES, Object::default(), meta, profile.revision);
        let _ = await_answer(&answer, self.robot().call_timeout).await;
    }

    async fn follow_state(self: Rc<Self>) {
        let _unsubscribe = ResyncOnDrop(&self);
        loop {
            let known = self.profile();
            let Some((profile, uri)) =
                known.as_ref().and_then(|profile| Some((profile, state_uri(profile)?)))
            else {
                // Its list of resources comes a moment after the robot is ready.
                tokio::time::sleep(LEAST_INTERVAL * 2).await;
                continue;
            };
            let (sender, changes) = mailbox::open();
            if profile.capabilities["resources"]["subscribe"] == true {
                let interest =
                    Interest::Listen { id: Json::NULL, lists: Vec::new(), uris: [uri.clone()].into() };
                self.dispatcher().subscribers.join(interest, sender);
                self.dispatcher().wakers.resync.notify_one();
            }
            while self.profile().is_some_and(|current| Rc::ptr_eq(&current, profile)) {
                let began = tokio::time::Instant::now();
                self.read_state(&uri, profile, self.robot().call_timeout).await;
                if self.recorder.taps.is_open_on(&self.name) {
                    tokio::time::sleep_until(began + RECORDING_INTERVAL).await;
                    continue;
                }
                tokio::time::sleep(LEAST_INTERVAL).await;
                let next = async {
                    tokio::select! { () = changes.any() => {}, () = self.news.notified() => {} }
                };
                let _ = tokio::time::timeout(REFRESH, next).await;
            }
        }
    }

    async fn read_state(&self, uri: &str, profile: &Profile, timeout: Duration) -> Option<()> {
        if !self.dispatcher().is_open() {
            return None;
        }
        let result = self.ask("resources/read", json!({"uri": uri}), profile.revision, timeout).await.ok()?;
        let content = result.get("contents")?.items()?.first()?.object()?;
        let text = content.text("text").filter(|text| text.len() <= MAX_STATE)?;
        let state = self.on_own_clock(Object::parse(&text.into_owned().into()).ok()?).to_json();
        let time = SystemTime::now();
        self.recorder.taps.publish(&self.name, None, || {
            let (mut event, redactor) =
                (Writer::new(state.as_bytes().len()), self.recorder.redactor.borrow());
            event
                .text("robot", &self.name)
                .number("read_ms", unix_millis(time))
                .member("state", &redactor.value(&state));
            event.finish()
        });
        self.sample.replace(Some(Rc::new(Sample { state, time })));
        Some(())
    }
}

/// Triggers a resync when dropped, so that the robot is unsubscribed once nobody watches.
struct ResyncOnDrop<'a>(&'a Bridge);

impl Drop for ResyncOnDrop<'_> {
    fn drop(&mut self) {
        self.0.dispatcher().wakers.resync.notify_one();
    }
}

fn state_uri(profile: &Profile) -> Option<String> {
    let resources = profile.list(List::Resources)?.items()?;
    let state = resources
        .iter()
        .filter_map(Json::object)
        .find(|resource| resource.text("name").as_deref() == Some("state"));
    state?.text("uri").map(String::from)
}
