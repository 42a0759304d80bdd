//! The one tool that waits.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::{Arguments, number, within};
use crate::Result;
use crate::model::Kind;
use crate::server::Shared;
use crate::store::Caller;

/// A silent call is given up on by the proxy, and by clients.
const SIGN_OF_LIFE: Duration = Duration::from_secs(20);

/// Waits for changes of a device or a robot in the map, such as a new value or room. Each comes as progress,
/// and all of them in the result. Example: {"device_name": "bench lamp", "seconds": 1}
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MonitorDevice {
    /// Its name or id.
    #[serde(alias = "device_id")]
    device_name: String,
    /// How long to wait. Default 30.
    #[serde(default, deserialize_with = "number")]
    #[schemars(range(min = 1, max = 600))]
    seconds: Option<u32>,
    /// Returns as soon as it has so many. Default 20.
    #[serde(default, deserialize_with = "number")]
    #[schemars(range(min = 1, max = 100))]
    max_updates: Option<u32>,
}

impl Arguments for MonitorDevice {
    const NAME: &str = "monitor_device";
    const READS: bool = true;
}

impl MonitorDevice {
    pub async fn run(self, site: &Shared, caller: &Caller) -> Result<Value> {
        let (seconds, most) = (
            within("seconds", self.seconds, 30, 600)?,
            within("max_updates", self.max_updates, 20, 100)? as usize,
        );
        let (began, mut news) = (Instant::now(), site.news());
        let (device, mut seen) = site.store().read(caller, |visit| {
            Ok((visit.find(&self.device_name, Kind::EQUIPMENT)?, visit.last_change()?))
        })?;
        let (end, mut updates) = (began + Duration::from_secs(seconds.into()), Vec::<Value>::new());
        let report = |message: &dyn std::fmt::Display| {
            fleet_kit::progress(began.elapsed().as_secs_f64(), seconds.into(), message)
        };
        report(&"watching");
        let ended = 'watch: loop {
            match timeout_at(end.min(Instant::now() + SIGN_OF_LIFE), news.changed()).await {
                Err(_) if Instant::now() >= end => break "time",
                Err(_) => report(&"watching"),
                Ok(_) => {}
            }
            let changes = site.store().read(caller, |visit| visit.changes_after(seen))?;
            for change in changes {
                seen = change.number;
                if change.entity_id == device.id {
                    report(&change.body);
                    // A report that is not sent before the next is replaced by it.
                    tokio::time::sleep(Duration::from_millis(1)).await;
                    let is_removed = change.body["change"] == "removed";
                    updates.push(change.body);
                    if is_removed || updates.len() == most {
                        break 'watch if is_removed { "removed" } else { "max_updates" };
                    }
                }
            }
        };
        Ok(json!({"device": device.brief(), "count": updates.len(), "updates": updates, "ended": ended}))
    }
}
