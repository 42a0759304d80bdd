//! Whether a host is in reach, and what the hub may say of it when it is not.

use std::time::{Instant, SystemTime};

use fleet_config::Name;
use fleet_ipc::hosts::Stops;
use fleet_ipc::relay::Contact;

pub struct Link {
    pub host: Name,
    /// `None` while the host is out of reach.
    pub contact: Option<Contact>,
    pub stops: Stops,
    /// While it is out of reach: the latest that its lease can end, also as a time of day.
    lease_end: (Instant, SystemTime),
}

impl Link {
    pub fn new(host: Name, stops: Stops, lease_end: Instant) -> Self {
        Self { host, contact: None, stops, lease_end: with_time_of_day(lease_end) }
    }

    pub fn lose(&mut self, lease_end: Instant) {
        (self.contact, self.lease_end) = (None, with_time_of_day(lease_end));
    }

    /// The end of the lease of a host that is out of reach, if that is still to come.
    pub fn lease_end(&self, now: Instant) -> Option<Instant> {
        Some(self.lease_end.0).filter(|end| self.contact.is_none() && now < *end)
    }

    /// Why no call can reach the host.
    pub fn absence(&self) -> Option<String> {
        let (host, end) = (&self.host, humantime::format_rfc3339_millis(self.lease_end.1));
        match self.contact {
            Some(contact) if contact.takes_calls => None,
            Some(_) => Some(format!(
                "its host {host} runs a release of fleet that takes only e-stops from this one; upgrade the older"
            )),
            None if self.lease_end(Instant::now()).is_some() => {
                Some(format!("its host {host} is out of reach"))
            }
            None => Some(format!("its host {host} is out of reach, and its lease ran out by {end}")),
        }
    }

    /// Whether the host has yet to report on an e-stop of this robot.
    pub fn owes_estop(&self, robot: &Name) -> bool {
        self.stops.estops.iter().any(|estop| estop.robot.as_ref().is_none_or(|name| name == robot))
    }
}

fn with_time_of_day(time: Instant) -> (Instant, SystemTime) {
    let now = Instant::now();
    (time, (SystemTime::now() + (time - now) - (now - time)).max(SystemTime::UNIX_EPOCH))
}
