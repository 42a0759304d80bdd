//! A robot that runs on a host, as the hub shows it. To the hub's proxy it is a robot whose pipes lead to the relay.

mod estop;

use std::collections::BTreeSet;
use std::io;
use std::time::{Duration, Instant};

use fleet_config::{Far, Name, Robot};
use fleet_credentials::name_at_hub;
use fleet_ipc::claim::{Claim, Lease};
use fleet_ipc::command::{HaltResult, MemberStatus, ProcessStatus, State};
use fleet_ipc::hosts::{Details, RobotReport};
use fleet_ipc::link::{Opening, ToProxy, Unfinished};
use fleet_ipc::relay::{Contact, ToRelay};
use fleet_mcp::Revision;
use tokio::sync::oneshot;

use super::known::{KnownRobot, MAX_PROFILE};
use super::link::Link;
use crate::process::Context;

/// The pause before a stream that has closed is opened again.
const REOPEN_PAUSE: Duration = Duration::from_millis(100);
/// The host times a call out, since only it knows whether the call was sent. The hub allows for that, and for a
/// wait as long again for approval, and then this much more.
const TIMEOUT_MARGIN: Duration = Duration::from_secs(10);
/// Bounds every duration that a host reports.
const LONGEST: Duration = Duration::from_secs(365 * 86_400);
const MAX_STDERR_LINES: usize = 20;

pub struct FarRobot {
    pub name: Name,
    pub moves: bool,
    pub claim: Lease,
    /// The hub's missions that have asked to claim it, and have not released it.
    pub missions: BTreeSet<String>,
    /// The mission that had it when the proxy ended.
    pub lost_mission: Option<String>,
    pub profile: Option<String>,
    pub unfinished: Unfinished,
    pub stopped_at: Option<Instant>,
    pub device: fleet_ipc::health::Device,
    has_stop: bool,
    settings: Robot,
    report: Option<RobotReport>,
    started: Option<Instant>,
    is_latched: bool,
    estops: u64,
    /// The callers of `estop`, and when they are told that no confirmation has come.
    waiters: Vec<oneshot::Sender<Option<HaltResult>>>,
    halt_deadline: Option<Instant>,
    /// The last result of an e-stop that was given to anyone.
    halt: Option<HaltResult>,
    /// The callers of `resume`.
    resumers: Vec<oneshot::Sender<()>>,
    stream: Option<u64>,
    reopen_at: Option<Instant>,
    told: Told,
}

/// What the proxy knows.
#[derive(Default)]
struct Told {
    settings: Option<Robot>,
    latch: Option<(u64, bool, bool, Option<HaltResult>)>,
    claim: Option<Option<(String, fleet_os::time::Uptime)>>,
    state: Option<(State, bool, u64, Option<String>)>,
}

impl FarRobot {
    pub fn new(name: Name, host: &Name, moves: bool) -> Self {
        let settings = Robot {
            far: Some(Far { host: host.clone(), clock_ahead_ms: 0, require_approval: Vec::new() }),
            protocol: Some(Revision::NEWEST),
            // The host watches the robot's process, and the relay the link.
            health_timeout: LONGEST,
            moves: Some(moves),
            ..Robot::default()
        };
        let (claim, profile, unfinished, stopped_at, report, started) = Default::default();
        let (waiters, halt_deadline, halt, resumers, stream, reopen_at, told) = Default::default();
        Self {
            name,
            moves,
            claim,
            missions: BTreeSet::new(),
            lost_mission: None,
            profile,
            unfinished,
            stopped_at,
            has_stop: true,
            settings,
            device: Default::default(),
            report,
            started,
            is_latched: false,
            estops: 0,
            waiters,
            halt_deadline,
            halt,
            resumers,
            stream,
            reopen_at,
            told,
        }
    }

    pub fn restored(name: Name, host: &Name, known: KnownRobot) -> Self {
        let mut robot = Self::new(name, host, known.moves);
        (robot.settings.on_link_loss, robot.settings.stop_tool) = (known.on_link_loss, known.stop_tool);
        (robot.has_stop, robot.profile, robot.unfinished.stops) =
            (known.has_stop, known.profile, known.stops);
        robot
    }

    /// The stops for a host that is in reach are on their way, and need no storing.
    pub fn known(&self, is_away: bool) -> KnownRobot {
        KnownRobot {
            moves: self.moves,
            has_stop: self.has_stop,
            on_link_loss: self.settings.on_link_loss,
            stop_tool: self.settings.stop_tool.clone(),
            profile: self.profile.clone().filter(|profile| profile.len() <= MAX_PROFILE),
            stops: if is_away { self.unfinished.stops.clone() } else { Vec::new() },
        }
    }

    pub fn twin(&self) -> Option<Vec<String>> {
        self.details()?.twin.clone()
    }

    pub fn host(&self) -> Option<&Name> {
        self.settings.far.as_ref().map(|far| &far.host)
    }

    pub fn remove(self, context: &Context) {
        context.proxy.send(&ToProxy::Remove(self.name));
    }

    /// Returns whether what is stored of the robot has changed.
    pub fn on_report(&mut self, mut report: RobotReport, contact: &Contact) -> bool {
        let stored =
            |it: &Self| (it.moves, it.has_stop, it.settings.on_link_loss, it.settings.stop_tool.clone());
        let before = stored(self);
        let (settings, now) = (&mut self.settings, Instant::now());
        (self.moves, settings.moves) = (report.moves, Some(report.moves));
        settings.far.iter_mut().for_each(|far| far.clock_ahead_ms = contact.clock_ahead_ms);
        report.halt = report.halt.map(HaltResult::shortened);
        if let Some(details) = &mut report.details {
            let (rules, host) = (details.rules.clone(), settings.far.as_ref().map(|far| &far.host));
            let claim = details.claim.as_ref().zip(host).map(|((holder, end), host)| Claim {
                holder: name_at_hub(holder, host),
                remaining: (*end - contact.sent).min(LONGEST),
            });
            self.claim = Lease::new(claim, now);
            self.started =
                details.started.and_then(|started| now.checked_sub((contact.sent - started).min(LONGEST)));
            details.last_stderr.truncate(MAX_STDERR_LINES);
            details
                .last_exit
                .iter_mut()
                .chain(&mut details.last_stderr)
                .for_each(|it| *it = format!("{it:.2000}"));
            settings.far.iter_mut().for_each(|far| far.require_approval.clone_from(&rules.require_approval));
            settings.call_timeout = 2 * rules.call_timeout.min(LONGEST) + TIMEOUT_MARGIN;
            (settings.allowed_tools, settings.denied_tools) = (rules.allowed_tools, rules.denied_tools);
            (settings.read_only_tools, settings.stop_tool) = (rules.read_only_tools, rules.stop_tool);
            (settings.allowed_in_estop, settings.on_link_loss) = (rules.allowed_in_estop, rules.on_link_loss);
            (settings.metadata, self.has_stop) = (rules.metadata, details.has_stop);
        }
        self.estops += u64::from(report.has_own_estop && !self.has_own_estop());
        self.report = Some(report);
        stored(self) != before
    }

    pub fn on_closed(&mut self, stream: u64) {
        if self.stream.take_if(|open| *open == stream).is_some() {
            self.reopen_at = Some(Instant::now() + REOPEN_PAUSE);
        }
    }

    pub fn forget_proxy(&mut self) {
        (self.told, self.stream) = Default::default();
    }

    fn details(&self) -> Option<&Details> {
        self.report.as_ref()?.details.as_ref()
    }

    /// Why no call can reach the robot.
    fn absence(&self, link: &Link) -> Option<String> {
        let unreadable =
            || format!("its host {} reports settings that cannot be read, or are too long", link.host);
        link.absence().or_else(|| self.details().is_none().then(unreadable))
    }

    /// Tells the proxy what has changed, and answers those who wait. Returns when this is next needed.
    pub fn sync(&mut self, link: &Link, context: &Context) -> Option<Instant> {
        let (now, is_new_proxy) = (Instant::now(), self.told.settings.is_none());
        self.is_latched = self.moves && link.stops.latched.contains(&self.name);
        if self.told.settings.as_ref() != Some(&self.settings) {
            let robot = self.told.settings.insert(self.settings.clone()).clone().into();
            context.proxy.send(&ToProxy::Declare {
                name: self.name.clone(),
                robot,
                profile: self.profile.clone(),
            });
        }
        self.sync_estop(link, now, context);
        let claim = Some(self.details().and_then(|details| details.claim.clone()));
        if std::mem::replace(&mut self.told.claim, claim) != self.told.claim {
            context.proxy.send(&ToProxy::Claim { name: self.name.clone(), claim: self.claim.at(now) });
        }
        self.sync_state(link, now, context);
        self.sync_stream(link, now, context);
        if is_new_proxy {
            let (unfinished, since_stop) = (self.unfinished.clone(), self.stopped_at.map(|time| now - time));
            context.proxy.send(&ToProxy::TakeOver { name: self.name.clone(), unfinished, since_stop });
        }
        [link.lease_end(now), self.halt_deadline, self.reopen_at]
            .into_iter()
            .flatten()
            .filter(|it| now < *it)
            .min()
    }

    fn sync_state(&mut self, link: &Link, now: Instant, context: &Context) {
        let MemberStatus { state, last_exit, process, .. } = self.status(link);
        let details = self.details().filter(|_| state != State::Unreachable);
        let returning = details.map_or(link.lease_end(now).is_some(), |details| details.is_returning);
        let may_be_moving = details.is_none_or(|details| details.may_be_moving);
        let news = Some((state, returning, process.restarts, last_exit.clone()));
        if std::mem::replace(&mut self.told.state, news) != self.told.state {
            let (name, restarts, uptime) =
                (self.name.clone(), process.restarts, process.uptime_seconds.map(Duration::from_secs));
            context.proxy.send(&ToProxy::State {
                name,
                state,
                returning,
                may_be_moving,
                last_exit,
                restarts,
                uptime,
            });
        }
    }

    /// The stream stays open while the robot restarts, since its host's proxy then answers for it.
    fn sync_stream(&mut self, link: &Link, now: Instant, context: &Context) {
        let is_served =
            self.absence(link).is_none() && self.details().is_some_and(|details| details.has_been_ready);
        self.stream.take_if(|_| link.contact.is_none());
        let is_due = self.stream.is_none() && self.reopen_at.is_none_or(|time| time <= now);
        if is_served && is_due && context.proxy.is_running() {
            self.stream = self.open_stream(link, context).ok();
            self.reopen_at = self.stream.is_none().then(|| now + REOPEN_PAUSE);
        }
    }

    fn open_stream(&self, link: &Link, context: &Context) -> io::Result<u64> {
        let ((requests, stdin), (stdout, replies), stream) = (io::pipe()?, io::pipe()?, fastrand::u64(..));
        let open = ToRelay::Open { host: link.host.clone(), robot: self.name.clone(), stream };
        context.relay.send_with(&open, vec![requests.into(), replies.into()]);
        // With a profile at hand, a stop that was kept need not wait for a handshake.
        let opening = if self.profile.is_some() {
            Opening::Adopt
        } else {
            Opening::Handshake { probe: true, stop_first: false }
        };
        let attach = ToProxy::Attach { name: self.name.clone(), group: None, opening };
        context.proxy.send_with(&attach, vec![stdin.into(), stdout.into()]);
        Ok(stream)
    }

    pub fn status(&self, link: &Link) -> MemberStatus {
        let absence = self.absence(link);
        let details = self.details().filter(|_| absence.is_none());
        MemberStatus {
            name: self.name.clone(),
            state: details.map_or(State::Unreachable, |details| details.state),
            // Its pid and its memory would be taken for this computer's.
            process: ProcessStatus {
                uptime_seconds: details.and(self.started).map(|started| started.elapsed().as_secs()),
                restarts: self.details().map_or(0, |details| details.restarts),
                ..ProcessStatus::default()
            },
            device: self.device.status(details.is_some_and(|details| details.state == State::Ready)),
            estop: self.is_latched || self.has_own_estop(),
            estop_on_host: self.has_own_estop(),
            unconfirmed: self
                .halt
                .as_ref()
                .filter(|halt| self.is_latched && !halt.is_stopped())
                .map(HaltResult::detail),
            claim: self.claim.at(Instant::now()).map(|claim| claim.status()),
            endpoint: Some(format!("/{}/mcp", self.name)),
            last_exit: absence.or_else(|| details?.last_exit.clone()),
            last_stderr: details.map(|details| details.last_stderr.clone()).unwrap_or_default(),
            host: Some(link.host.clone()),
            on_link_loss: self.settings.on_link_loss,
        }
    }
}
