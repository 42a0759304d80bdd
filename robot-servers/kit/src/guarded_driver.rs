//! A driver behind everything that decides whether it may act: the helm, the device lock and the lifeline.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use fleet_lifeline::LAST_STATE_PREFIX;
use rmcp::model::JsonObject;

use crate::device_lock::DeviceLock;
use crate::inbox::{Arrival, Inbox};
use crate::lifeline::Lifeline;
use crate::state::standard_part;
use crate::{Driver, Failure, Helm, log};

pub(crate) struct GuardedDriver<D> {
    pub driver: Arc<D>,
    pub helm: Arc<Helm>,
    pub inbox: Arc<Inbox>,
    key: &'static str,
    lock: DeviceLock,
    has_device: AtomicBool,
    pub lifeline: Option<Arc<Lifeline>>,
}

impl<D: Driver> GuardedDriver<D> {
    pub fn new(key: &'static str, driver: D, lock: DeviceLock) -> Self {
        let (driver, lifeline, (helm, inbox, has_device)) =
            (Arc::new(driver), Lifeline::connect(), Default::default());
        let guarded = Self { driver, helm, inbox, key, lock, has_device, lifeline };
        if let Err(refusal) = guarded.claim_device() {
            log(refusal);
        }
        guarded
    }

    pub fn has_device(&self) -> bool {
        self.has_device.load(Relaxed)
    }

    /// Takes the device lock. Tried at startup and for each action, but never in the background: a process
    /// that waited for the lock would grab the device while a fleet restarts its driver.
    fn claim_device(&self) -> Result<(), Failure> {
        if !self.has_device.load(Relaxed) {
            self.lock.take(self.key)?;
            self.has_device.store(true, Relaxed);
            tokio::spawn(self.driver.clone().watch(self.helm.clone()));
        }
        Ok(())
    }

    /// Adds the likeliest cause to the failure of a process that does not have the device.
    pub fn add_lock_hint(&self, mut failure: Failure) -> Failure {
        let hint = format!("`fleet connect {}`", self.key);
        if !self.has_device.load(Relaxed) && !failure.message.contains(&hint) {
            failure.message +=
                &format!(". Another process drives this device; if it is a fleet's, use {hint}");
        }
        failure
    }

    /// Whether an action with this `_meta` may begin at this moment.
    pub fn admit(&self, request_meta: &JsonObject, arrival: &Arrival) -> Result<(), Failure> {
        if self.helm.is_closed() {
            return Err(Failure::not_sent("the robot is shutting down; nothing was sent"));
        }
        check_deadline(request_meta)?;
        if let Some(lifeline) = &self.lifeline {
            let estops_when_sent =
                request_meta.get(fleet_lifeline::ESTOPS_KEY).and_then(serde_json::Value::as_u64);
            let is_allowed_in_estop =
                request_meta.get("fleet/allowed_in_estop").is_some_and(|flag| flag == true);
            lifeline.admit(estops_when_sent, is_allowed_in_estop)?;
        }
        self.inbox.admit(arrival).and_then(|()| self.claim_device())
    }

    /// Brings the device to rest before the process exits. A device that another process drives is left
    /// alone.
    pub async fn rest(&self) -> Result<(), Failure> {
        // A stop that this takes over may reach further than the driver's own motion.
        let takes_over_a_stop = self.helm.has_open_stop();
        let rest = self.helm.preempt(async {
            if !self.has_device.load(Relaxed) {
                return Ok(());
            }
            let outcome =
                if takes_over_a_stop { self.driver.stop_now().await } else { self.driver.rest().await };
            log(format_args!("{LAST_STATE_PREFIX}{}", standard_part(self.driver.state())));
            outcome
        });
        match &self.lifeline {
            Some(lifeline) => lifeline.report_rest(rest).await,
            None => rest.await,
        }
    }
}

/// Refuses a call that has waited past the time that its caller gave it.
pub fn check_deadline(request_meta: &JsonObject) -> Result<(), Failure> {
    match deadline(request_meta)?.is_some_and(|deadline| SystemTime::now() > deadline) {
        true => Err(Failure::not_sent(
            "the call's deadline passed before it could run; repeat it if still wanted",
        )),
        false => Ok(()),
    }
}

pub fn deadline(request_meta: &JsonObject) -> Result<Option<SystemTime>, Failure> {
    let Some(stamp) = request_meta.get("fleet/deadline") else { return Ok(None) };
    let milliseconds = stamp.as_f64().ok_or_else(|| {
        Failure::not_sent("_meta[\"fleet/deadline\"] must be a number: Unix time in milliseconds")
    })?;
    // A deadline too far off to represent counts as none.
    Ok(SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(milliseconds as u64)))
}
