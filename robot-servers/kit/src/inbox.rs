//! Notes calls, stops and cancellations as they arrive, on the thread that reads stdin.
//!
//! While a driver blocks the main thread, these pile up unhandled. Without the notes, a waiting action would
//! begin before the stop or the cancellation behind it was seen.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::manifest::Manifest;
use crate::threads::locked;
use crate::tool::Class;
use crate::{Driver, Failure};

/// Past this many notes, those of requests that never reached a tool are dropped by their age.
const MAX_NOTES: usize = 1024;
const NOTE_LIFETIME: Duration = Duration::from_secs(600);
/// Longer arguments are not read twice. Such a stop is seen when the main thread gets to it.
const MAX_ARGUMENTS: usize = 8 << 10;

#[derive(Deserialize)]
struct Message<'a> {
    id: Option<Value>,
    method: String,
    #[serde(borrow)]
    params: Params<'a>,
}

#[derive(Deserialize)]
struct Params<'a> {
    name: Option<String>,
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
    #[serde(rename = "requestId")]
    request_id: Option<Value>,
}

#[derive(Clone)]
pub(crate) struct Arrival {
    pub at: SystemTime,
    stops_before: u64,
    cancelled: CancellationToken,
}

#[derive(Default)]
pub(crate) struct Inbox {
    /// How many stops have been read.
    pub stops: watch::Sender<u64>,
    /// By the requests' ids.
    calls: Mutex<HashMap<Value, Arrival>>,
}

impl Inbox {
    pub fn note<D: Driver>(&self, line: &[u8], manifest: &Manifest<D>) {
        let Ok(Message { id, method, params }) = serde_json::from_slice(line) else { return };
        let mut calls = locked(&self.calls);
        match (method.as_str(), id, params.name) {
            ("notifications/cancelled", ..) => {
                params.request_id.and_then(|id| calls.get(&id)).inspect(|call| call.cancelled.cancel());
            }
            ("tools/call", Some(id), Some(name)) => {
                let arguments =
                    params.arguments.map(RawValue::get).filter(|text| text.len() <= MAX_ARGUMENTS);
                let arguments =
                    arguments.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
                if manifest.find(&name).is_ok_and(|tool| tool.class(&arguments) == Class::Stop) {
                    self.stops.send_modify(|stops| *stops += 1);
                }
                if calls.len() >= MAX_NOTES {
                    calls.retain(|_, call| call.at.elapsed().is_ok_and(|age| age < NOTE_LIFETIME));
                }
                calls.insert(id, self.arrival_now());
            }
            _ => {}
        }
    }

    /// The note of a request, which is kept until the result is dropped.
    pub fn open(self: &Arc<Self>, id: Value) -> OpenCall {
        let noted = locked(&self.calls).get(&id).cloned();
        OpenCall { arrival: noted.unwrap_or_else(|| self.arrival_now()), inbox: self.clone(), id }
    }

    /// Refuses an action that a stop or its own cancellation has followed.
    pub fn admit(&self, arrival: &Arrival) -> Result<(), Failure> {
        if *self.stops.borrow() > arrival.stops_before {
            Err(Failure::not_sent("a stop came first; nothing was sent"))
        } else if arrival.cancelled.is_cancelled() {
            Err(Failure::not_sent("cancelled; nothing was sent"))
        } else {
            Ok(())
        }
    }

    fn arrival_now(&self) -> Arrival {
        Arrival {
            at: SystemTime::now(),
            stops_before: *self.stops.borrow(),
            cancelled: CancellationToken::new(),
        }
    }
}

pub(crate) struct OpenCall {
    pub arrival: Arrival,
    inbox: Arc<Inbox>,
    id: Value,
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        locked(&self.inbox.calls).remove(&self.id);
    }
}
