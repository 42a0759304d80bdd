//! Decides what is worth telling. It does no I/O.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use fleet_config::{AlertKind, Name};
use fleet_ipc::command::{MemberStatus, State, Status};
use fleet_ipc::health::{Alert, DeviceState, LOW_BATTERY, Waiting};

/// A fault is told again only after it has been gone for this long.
const QUIET: Duration = Duration::from_secs(300);
/// The same for an e-stop, which a person causes, and often twice.
const QUIET_AFTER_ESTOP: Duration = Duration::from_secs(5);
/// This many restarts within [`QUIET`] are a crash loop.
const CRASH_LOOP: usize = 3;

#[derive(Default)]
pub struct Alerts {
    last_seen: BTreeMap<(AlertKind, String), Instant>,
    /// For each member: its count of restarts, and when the last ones were.
    restarts: BTreeMap<Name, (u64, VecDeque<Instant>)>,
}

impl Alerts {
    /// `news` is what has happened since the last time, and `status` has what still holds.
    pub fn select(&mut self, status: &Status, mut news: Vec<Alert>, now: Instant) -> Vec<Alert> {
        for member in status.robots.iter().chain(&status.services) {
            let is_looping = self.is_in_crash_loop(member, now);
            news.extend(of_member(member, is_looping));
        }
        news.extend(of_fleet(status));
        self.unless_repeated(news, now)
    }

    fn unless_repeated(&mut self, mut alerts: Vec<Alert>, now: Instant) -> Vec<Alert> {
        self.last_seen.retain(|(kind, _), seen| {
            now - *seen < if *kind == AlertKind::Estop { QUIET_AFTER_ESTOP } else { QUIET }
        });
        alerts.retain(|alert| self.last_seen.insert((alert.kind, alert.subject.clone()), now).is_none());
        alerts
    }

    fn is_in_crash_loop(&mut self, member: &MemberStatus, now: Instant) -> bool {
        let (count, times) = self.restarts.entry(member.name.clone()).or_default();
        let new = member.process.restarts.saturating_sub(std::mem::replace(count, member.process.restarts));
        times.extend((0..new).take(CRASH_LOOP).map(|_| now));
        times.retain(|time| now - *time < QUIET);
        times.len() >= CRASH_LOOP
    }
}

fn alert(kind: AlertKind, subject: &(impl ToString + ?Sized), text: String) -> Alert {
    Alert { kind, subject: subject.to_string(), text }
}

fn of_member(member: &MemberStatus, is_looping: bool) -> impl Iterator<Item = Alert> {
    let (name, device, exit) =
        (&member.name, &member.device, member.last_exit.as_deref().unwrap_or_default());
    let low =
        device.battery.filter(|percent| *percent <= LOW_BATTERY && device.device == DeviceState::Online);
    let texts = [
        (AlertKind::Failed, (member.state == State::Failed).then(|| format!("{name} has failed: {exit}"))),
        (AlertKind::Failed, is_looping.then(|| format!("{name} keeps crashing: {exit}"))),
        (
            AlertKind::Offline,
            (device.device == DeviceState::Offline).then(|| format!("the device of {name} is offline")),
        ),
        (AlertKind::Battery, low.map(|percent| format!("the battery of {name} is at {percent} %"))),
        (
            AlertKind::Estop,
            member.estop_on_host.then(|| format!("{name} is in an e-stop that was set on its host")),
        ),
        (
            AlertKind::Unconfirmed,
            member.unconfirmed.as_ref().map(|why| format!("the stop of {name} is unconfirmed: {why}")),
        ),
    ];
    texts.into_iter().filter_map(move |(kind, text)| Some(alert(kind, name, text?)))
}

fn of_fleet(status: &Status) -> impl Iterator<Item = Alert> {
    let lost = status.hosts.iter().filter(|host| !host.connected && host.lost_at.is_some());
    let lost = lost.map(|host| {
        alert(
            AlertKind::Offline,
            &format!("host {}", host.name),
            format!("the host {} is offline", host.name),
        )
    });
    let by_hub = status.hub.iter().filter(|hub| !hub.estop.is_empty());
    let by_hub = by_hub.map(|hub| {
        alert(AlertKind::Estop, "hub", format!("the hub has put robots of {} in e-stop", hub.host))
    });
    let waiting = status.approvals.iter().map(|Waiting { id, robot, tool, caller }| {
        alert(
            AlertKind::Approval,
            id,
            format!("{caller} waits for approval of {tool} on {robot}; `fleet approvals` shows it as {id}"),
        )
    });
    lost.chain(by_hub).chain(waiting)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flapping_fault_is_told_once_and_again_after_a_quiet_time() {
        let (mut alerts, start) = (Alerts::default(), Instant::now());
        let mut is_told = |second| {
            let offline = vec![alert(AlertKind::Offline, "tello", String::new())];
            !alerts.unless_repeated(offline, start + Duration::from_secs(second)).is_empty()
        };
        assert_eq!([0, 1, 200, 400, 699, 1000].map(&mut is_told), [true, false, false, false, false, true]);
    }
}
