//! Follows whether a robot's device answers. It reads only the `state` resource, so it moves nothing and keeps no
//! drone in the air.

use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use fleet_ipc::command::State;
use fleet_ipc::health::{Device, DeviceState, DeviceStatus};
use fleet_ipc::link::FromProxy;

use super::{Bridge, Sample};

const INTERVAL: Duration = Duration::from_secs(2);
const FAR_INTERVAL: Duration = Duration::from_secs(5);
/// A driver has this long to reach its device before that counts as offline. Meanwhile it is asked more often.
const GRACE: Duration = Duration::from_secs(2);
const FIRST_INTERVAL: Duration = Duration::from_millis(250);
/// A state that is older no longer says whether the device is online.
const LIFETIME: Duration = Duration::from_secs(12);

impl Bridge {
    pub fn device_status(&self) -> DeviceStatus {
        self.device.borrow().status(self.state() == State::Ready)
    }

    /// Goes by the latest state, which may be newer than what [`Bridge::device_status`] knows.
    pub fn latest_device_state(&self) -> DeviceState {
        judge(&self.device.borrow(), self.sample().filter(|_| self.state() == State::Ready).as_deref(), false)
            .state
    }

    pub fn device_heard(&self) -> Option<SystemTime> {
        self.device.borrow().heard
    }

    pub(super) async fn follow_device(self: Rc<Self>) {
        let mut ready_since = None;
        loop {
            let news = self.news.notified();
            let is_ready = self.state() == State::Ready;
            ready_since = ready_since.or(Some(Instant::now())).filter(|_| is_ready);
            let is_new = ready_since.is_some_and(|since| since.elapsed() < GRACE);
            let sample = if is_ready { self.fresh_sample().await } else { None };
            let device = judge(&self.device.borrow(), sample.as_deref(), is_new);
            if self.device.replace(device.clone()) != device {
                self.tell(|name| FromProxy::Device { name, device });
            }
            let interval = if is_new {
                FIRST_INTERVAL
            } else if self.is_far() {
                FAR_INTERVAL
            } else {
                INTERVAL
            };
            match is_ready && self.has_state() {
                true => drop(tokio::time::timeout(interval, news).await),
                false => news.await,
            }
        }
    }
}

/// `sample` is `None` while the robot is not ready. `is_new` means that it has only just become so.
fn judge(before: &Device, sample: Option<&Sample>, is_new: bool) -> Device {
    let Some(sample) = sample.filter(|it| it.time.elapsed().unwrap_or_default() < LIFETIME) else {
        return Device { state: DeviceState::Unknown, ..before.clone() };
    };
    let state = sample.state.tree();
    let battery = state["battery"].as_f64().map(|percent| percent.round().clamp(0.0, 100.0) as u8);
    match state["online"].as_bool() {
        Some(false) => Device {
            state: if is_new { DeviceState::Unknown } else { DeviceState::Offline },
            ..before.clone()
        },
        online => Device {
            state: online.map_or(DeviceState::Unknown, |_| DeviceState::Online),
            heard: sample.stamp().or(online.map(|_| sample.time)),
            battery,
            landed_because: state["landed_because"].as_str().map(|why| format!("{why:.200}")),
        },
    }
}
