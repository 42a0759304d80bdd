//! The entry of `scripts/fuzz rosbridge`: the messages of the topics that the driver follows, and its flags.

use serde_json::Value;
use tokio::time::Instant;

use crate::geometry::{Area, Pose};
use crate::interface::{Feed, Named};
use crate::readings::Readings;
use crate::url::BridgeUrl;

/// Each JSON value is given to every topic.
pub fn messages(text: &str) {
    let _ = (text.parse::<BridgeUrl>(), text.parse::<Named>(), text.parse::<Area>(), text.parse::<Pose>());
    let (mut readings, now) = (Readings::default(), Instant::now());
    readings.connect();
    for message in serde_json::Deserializer::from_str(text).into_iter::<Value>().map_while(Result::ok) {
        Feed::ALL.into_iter().for_each(|feed| readings.observe(feed, &message, 0.0, now));
        let _ = (readings.location(), readings.is_moving(), readings.has_active_goal());
        if let Some(scan) = readings.fresh_scan(now) {
            let _ = (scan.sectors().count(), scan.free_distance(false, 0.2));
        }
    }
}
