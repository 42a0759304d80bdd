//! What a member needs of the fleet around it.

use std::collections::VecDeque;
use std::fmt::Display;
use std::path::PathBuf;
use std::sync::mpsc::SyncSender;

use fleet_config::AlertKind;
use fleet_ipc::command::Status;
use fleet_ipc::health::{Alert, Device, DeviceState};
use fleet_ipc::link::ToProxy;
use fleet_os::processes::{Group, Run};
use fleet_state::audit::{Act, FLEET};

use super::Emit;
use super::log::Log;
use super::proxy::Proxy;
use super::relay::Relay;

const MAX_ALERTS: usize = 100;

/// What the person who ran `fleet up` should see.
pub enum Notice {
    /// The proxy is serving, and every robot is ready or has failed to start.
    Up(Box<Status>),
    Line(String),
}

pub struct Context {
    pub proxy: Proxy,
    pub relay: Relay,
    pub log: Log,
    pub notices: SyncSender<Notice>,
    pub emit: Emit,
    /// Where this machine reaches the fleet.
    pub url: String,
    /// The path of the socket that kit robots connect to.
    pub lifeline: PathBuf,
    pub run: Run,
    pub is_run_stored: bool,
    pub is_up: bool,
    /// What the notifier has yet to take.
    pub alerts: VecDeque<Alert>,
}

impl Context {
    /// Logs news, and shows it at the terminal.
    pub fn announce(&self, name: &str, news: impl Display) {
        tracing::info!(log = name, "{news}");
        self.show_if_up(name, news);
    }

    /// Logs a failure or an e-stop as a warning, and shows it at the terminal.
    pub fn warn(&self, name: &str, news: impl Display) {
        tracing::warn!(log = name, "{news}");
        self.show_if_up(name, news);
    }

    /// Until the fleet is up, its opening table has yet to tell the news.
    fn show_if_up(&self, name: &str, news: impl Display) {
        if self.is_up {
            self.show(format!("{name}: {news}"));
        }
    }

    pub fn alert(&mut self, kind: AlertKind, subject: &str, text: String) {
        self.alerts.drain(..self.alerts.len().saturating_sub(MAX_ALERTS - 1));
        self.alerts.push_back(Alert { kind, subject: subject.to_owned(), text });
    }

    /// Logs what has changed about a robot's device.
    pub fn note_device(&self, name: &str, before: &Device, now: &Device) {
        match now.state {
            state if state == before.state => {}
            DeviceState::Offline => self.warn(name, "the device is offline; `fleet doctor` says what to try"),
            state => tracing::info!(log = name, "the device is {state}"),
        }
        if let Some(why) = now.landed_because.as_ref().filter(|_| now.landed_because != before.landed_because)
        {
            self.log.audit(Act::new(FLEET, "landing", Some(name), serde_json::json!({})).ended(Ok(why)));
        }
    }

    pub fn show(&self, line: String) {
        let _ = self.notices.try_send(Notice::Line(line));
    }

    pub fn record(&mut self, group: Group) {
        self.run.groups.push(group);
        self.is_run_stored = false;
    }

    pub fn forget(&mut self, group: Group) {
        self.proxy.send(&ToProxy::Unwatch(group));
        self.run.groups.retain(|recorded| *recorded != group);
    }
}
