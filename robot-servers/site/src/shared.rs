//! The state that the server's requests share: the store, its latest change, and the subscriptions.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use fleet_kit::passive;
use rmcp::model::Resource;
use tokio::sync::watch;

use crate::Result;
use crate::model::{Caller, Kind};
use crate::reading::Readings;
use crate::store::Store;

pub const URI_PREFIX: &str = "site://entity/";
pub const JSON: &str = "application/json";
/// How many robots, rooms and devices are listed as resources, of each kind. Other entities are found by
/// search.
const MAX_LISTED: u32 = 100;

pub struct Shared {
    store: Mutex<Store>,
    last_change: watch::Sender<i64>,
    /// The URIs that a session-protocol client has subscribed to.
    subscriptions: Mutex<BTreeSet<String>>,
    /// The latest states that the proxy has pushed for the open calls of `monitor_device`.
    pub readings: watch::Sender<Readings>,
    pub notifier_started: OnceLock<()>,
    pub shutdown: passive::Shutdown,
}

impl Shared {
    pub fn new(store: Store) -> Self {
        let (last_change, subscriptions, readings, notifier_started, shutdown) = Default::default();
        Self { store: Mutex::new(store), last_change, subscriptions, readings, notifier_started, shutdown }
    }

    pub fn store(&self) -> MutexGuard<'_, Store> {
        self.store.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn change_watch(&self) -> watch::Receiver<i64> {
        self.last_change.subscribe()
    }

    pub fn poll_changes(&self) {
        if let Ok(last) = self.store().read(&Caller::public(), |tx| tx.last_change()) {
            self.last_change.send_if_modified(|known| std::mem::replace(known, last) != last);
        }
    }

    pub fn subscriptions(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.subscriptions.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn resources(&self) -> Result<Vec<Resource>> {
        let mut listed = Vec::new();
        for kind in [Kind::Robot, Kind::Room, Kind::Device] {
            listed.extend(self.store().read(&Caller::public(), |tx| tx.of_kind(kind, None, MAX_LISTED))?);
        }
        // The name includes the type, since a resource named "state" would be taken for telemetry.
        let name = |entity: &crate::model::Entity| {
            format!("{} ({})", entity.name, crate::model::variant_name(&entity.entity_type))
        };
        Ok(listed
            .iter()
            .map(|entity| {
                Resource::new(format!("{URI_PREFIX}{}", entity.id), name(entity)).with_mime_type(JSON)
            })
            .collect())
    }
}
