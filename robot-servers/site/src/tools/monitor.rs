//! `monitor_device`, the only tool that waits.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::{Arguments, within};
use crate::Result;
use crate::live::live_values;
use crate::model::{Caller, Kind};
use crate::reading::Readings;
use crate::shared::Shared;

/// How often progress is sent while nothing changes, since the proxy and clients time out a silent call.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(20);

/// Waits for changes of a device or robot, live ones too, and returns them.
/// Example: {"device_name": "bench lamp", "seconds": 1}
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MonitorDevice {
    #[serde(alias = "device_id")]
    device_name: String,
    /// Default 30.
    #[schemars(range(min = 1, max = 600))]
    seconds: Option<i64>,
    /// Default 20.
    #[schemars(range(min = 1, max = 100))]
    max_updates: Option<i64>,
}

impl Arguments for MonitorDevice {
    const NAME: &str = "monitor_device";
    const READS: bool = true;
}

impl MonitorDevice {
    pub async fn run(self, site: &Shared, caller: &Caller) -> Result<Value> {
        let (seconds, max) = (
            within("seconds", self.seconds, 30, 600)?,
            within("max_updates", self.max_updates, 20, 100)? as usize,
        );
        let (began, mut change_watch) = (Instant::now(), site.change_watch());
        let (device, mut seen) = site
            .store()
            .read(caller, |tx| Ok((tx.find(&self.device_name, Kind::EQUIPMENT)?, tx.last_change()?)))?;
        let (end, mut updates) = (began + Duration::from_secs(seconds.into()), Vec::<Value>::new());
        let report = |message: &dyn std::fmt::Display| {
            fleet_kit::progress(began.elapsed().as_secs_f64(), seconds.into(), message)
        };
        report(&"watching");
        let live_now =
            |readings: &Readings| site.store().read(caller, |tx| live_values(tx, &device, readings));
        let (mut readings, mut pushed) = (caller.readings.clone(), site.readings.subscribe());
        let mut live = live_now(&readings)?;
        let ended = 'watch: loop {
            let change = async {
                tokio::select! { _ = change_watch.changed() => {}, _ = pushed.changed() => {} }
            };
            match timeout_at(end.min(Instant::now() + KEEP_ALIVE_INTERVAL), change).await {
                Err(_) if Instant::now() >= end => break "time",
                Err(_) => report(&"watching"),
                Ok(()) => {}
            }
            let mut news = Vec::new();
            for change in site.store().read(caller, |tx| tx.changes_after(seen))? {
                seen = change.number;
                news.extend((change.entity_id == device.id).then_some(change.body));
            }
            // What is pushed may be for other callers too, so only this one's robots are taken.
            for (name, own) in &mut readings {
                pushed
                    .borrow()
                    .get(name)
                    .filter(|it| it.read_ms > own.read_ms)
                    .into_iter()
                    .for_each(|it| *own = it.clone());
            }
            let before = std::mem::replace(&mut live, live_now(&readings)?);
            news.extend(
                live.as_ref()
                    .filter(|now| is_news(before.as_ref(), now))
                    .map(|live| json!({"change": "live", "live": live})),
            );
            for update in news {
                report(&update);
                // Lets this report be sent, since the next one would replace it.
                tokio::time::sleep(Duration::from_millis(1)).await;
                let is_removed = update["change"] == "removed";
                updates.push(update);
                if is_removed || updates.len() == max {
                    break 'watch if is_removed { "removed" } else { "max_updates" };
                }
            }
        };
        let mut result =
            json!({"device": device.summary(), "count": updates.len(), "updates": updates, "ended": ended});
        live_now(&readings)?.into_iter().for_each(|live| result["live"] = live);
        Ok(result)
    }
}

/// A new age alone is no news.
fn is_news(before: Option<&Value>, now: &Value) -> bool {
    let values =
        |live: &Value| live.as_object().cloned().map(|mut live| (live.remove("age_seconds"), live).1);
    before.and_then(values) != values(now)
}
