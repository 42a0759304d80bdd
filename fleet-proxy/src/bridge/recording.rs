//! What a recorder is sent: the calls, the states and the status of some robots.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::SystemTime;

use fleet_credentials::Caller;
use fleet_mcp::wire::Json;
use fleet_os::time::unix_millis;
use serde_json::json;

use super::{Bridge, Robots, Status, Telemetry};
use crate::record::Tap;

pub struct Recording {
    robots: Rc<Robots>,
    tap: Rc<Tap>,
    watched: BTreeMap<String, (Rc<Bridge>, Rc<Telemetry>, Status)>,
}

impl Recording {
    /// `wants` is asked about a robot, and with a caller, about a call to it.
    pub fn start(robots: &Rc<Robots>, wants: impl Fn(&str, Option<&Caller>) -> bool + 'static) -> Self {
        let mut recording = Self {
            robots: Rc::clone(robots),
            tap: robots.recorder.taps.open(wants),
            watched: BTreeMap::new(),
        };
        recording.follow_robots();
        recording
    }

    /// The events since the last time, if there are any.
    pub fn news(&mut self) -> Option<Json> {
        self.follow_robots();
        self.tap.take()
    }

    fn follow_robots(&mut self) {
        let is_current =
            |bridge: &Rc<Bridge>| self.robots.get(&bridge.name).is_some_and(|it| Rc::ptr_eq(&it, bridge));
        self.watched.retain(|_, (bridge, ..)| is_current(bridge));
        for bridge in self.robots.all().filter(|bridge| self.tap.wants(&bridge.name)) {
            let status = bridge.status();
            match self.watched.get(&bridge.name) {
                Some((.., known)) if *known == status => continue,
                Some(_) => {}
                // Its state may be being read at the slow pace of a console.
                None => bridge.news.notify_waiters(),
            }
            let shown = json!({
                "state": status.state, "restarts": status.restarts, "estop": status.is_latched, "estop_count": status.estops,
                "estop_report": status.halt.as_ref().map(|halt| halt.to_json()),
                "claimed_by": status.claim.as_ref().and_then(|claim| Some(&claim.last()?.0)),
            });
            let event =
                json!({"robot": bridge.name, "read_ms": unix_millis(SystemTime::now()), "status": shown});
            self.tap.push(event.to_string().as_bytes());
            self.watched.insert(bridge.name.clone(), (Rc::clone(&bridge), bridge.watch(), status));
        }
    }
}
