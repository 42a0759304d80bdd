//! A fleet among others: as a `hub`, or as a `host` that has joined one. Either way it has a relay.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use fleet_config::Name;
use fleet_credentials::hosts::{Membership, Roster};
use fleet_ipc::command::{Refusal, Reply, State};
use fleet_ipc::link::Fault;
use fleet_ipc::relay::{FromRelay, Setup, ToRelay};
use fleet_os::processes::Process;
use fleet_state::StateDir;
use nix::sys::signal::Signal;

use super::as_host::Joined;
use super::commands::Later;
use super::fleet::{Fleet, Phase};
use crate::hub::{KNOWN_FILE, Known};
use crate::lifecycle;
use crate::process::member::Member;
use crate::process::relay::{Event, Running};

/// A relay that is silent for this long, or for a hub's lease, is replaced.
const RELAY_TIMEOUT: Duration = Duration::from_secs(5);
/// How long `fleet up` waits for a hub's hosts, or for a host's hub.
pub const FIRST_CONTACT: Duration = Duration::from_secs(2);

/// What is stored about a hub's hosts, or a host's hub.
pub struct Stored {
    roster: Option<(Roster, Known)>,
    pub membership: Option<Membership>,
}

impl Stored {
    pub fn load(state: &StateDir, is_hub: bool) -> Result<Self, String> {
        // Without this file the hosts tell their robots anew.
        let known = || state.load(KNOWN_FILE, 1).ok().flatten().unwrap_or_default();
        let roster = is_hub.then(|| Roster::lock(state)).transpose()?.map(|(roster, _)| (roster, known()));
        Ok(Self { roster, membership: Membership::load(state)? })
    }
}

impl Fleet {
    pub fn reload_hosts(&mut self) -> Later {
        self.then(self.read_hosts(self.config.hosts.is_some()), |fleet, stored| {
            let mut config = fleet.config.clone();
            config.set_joined(stored.membership.is_some()).map_err(Refusal::Invalid)?;
            let applied = fleet.change_to(config, stored, false)?;
            let configured = fleet.configure_hub_relay();
            Ok(Box::pin(
                async move { tokio::join!(applied, configured).0.map(|_| Reply::Done(String::new())) },
            ))
        })
    }

    /// Becomes a hub or a host, or stops being one, as `stored` and the settings say.
    pub fn follow_roles(&mut self, stored: Stored) {
        self.follow_roster(stored.roster);
        self.follow_membership(stored.membership);
    }

    pub fn on_relay_event(&mut self, token: String, event: Event) {
        let running = self.context.relay.running.as_mut().filter(|running| running.token == token);
        match (event, running) {
            (Event::Started(sender), _) => {
                self.on_relay_lost();
                sender.send(&self.sockets.greeting);
                let max_reply = self.config.gateway.limits.max_reply;
                let as_hub = self.hub.as_ref().map(|hub| Setup::Hub(hub.setup(max_reply)));
                as_hub.or_else(|| self.host_setup()).inspect(|setup| sender.send(setup));
                self.context.relay.running = Some(Running { token, sender, last_heard: Instant::now() });
            }
            (Event::Message(message, descriptor), Some(running)) => {
                running.last_heard = Instant::now();
                self.on_relay_message(message, descriptor);
            }
            (Event::HungUp, Some(_)) => self.on_relay_lost(),
            (_, None) => {}
        }
    }

    fn on_relay_message(&mut self, message: FromRelay, descriptor: Option<OwnedFd>) {
        match message {
            FromRelay::Alive => self.context.relay.send(&ToRelay::Alive),
            FromRelay::Trouble(trouble) => {
                let connection = Some(trouble.map_or(Ok(()), Err));
                if std::mem::replace(&mut self.context.relay.connection, connection)
                    != self.context.relay.connection
                {
                    let news = self.context.relay.trouble().unwrap_or("connected");
                    tracing::info!(log = Name::relay().as_str(), "the NATS server: {news}");
                }
                let is_frozen = |member: &Member| Some(Process::with_pid(member.group()?.pid)?.frozen);
                if self.service(&Name::nats()).and_then(is_frozen) == Some(true) {
                    self.replace(&Name::nats(), "was frozen, and was killed");
                }
            }
            message if self.hub.is_some() => self.on_message_for_hub(message),
            message => self.on_message_for_host(message, descriptor),
        }
    }

    fn on_relay_lost(&mut self) {
        if std::mem::take(&mut self.context.relay).running.is_some() {
            self.awaiting_relay.clear();
            self.with_hub(|hub, local| hub.on_relay_lost(local));
            self.on_host_relay_lost();
        }
    }

    fn service(&self, name: &Name) -> Option<&Member> {
        self.members.iter().find(|member| member.name() == name)
    }

    fn replace(&mut self, service: &Name, why: &str) {
        for member in self.members.iter_mut().filter(|member| member.name() == service) {
            member.handle(lifecycle::Event::Unusable(Fault::Wedged(why.to_owned())), &mut self.context);
        }
    }

    pub fn signal(&self, service: &Name, signal: Signal) {
        self.service(service).and_then(Member::group).inspect(|group| group.signal(signal));
    }

    fn relay_deadline(&self) -> Option<Instant> {
        let timeout = self.hub.as_ref().map_or(RELAY_TIMEOUT, |hub| hub.lease.min(RELAY_TIMEOUT));
        Some(self.context.relay.running.as_ref()?.last_heard + timeout)
    }

    pub fn hosts_deadline(&self) -> Option<Instant> {
        let first_contact = Some(self.started + FIRST_CONTACT).filter(|_| self.awaits_first_contact);
        let (of_hub, of_host) =
            (self.hub.as_ref().and_then(|hub| hub.deadline), self.joined.as_ref().and_then(Joined::deadline));
        [first_contact, self.relay_deadline(), of_hub, of_host].into_iter().flatten().min()
    }

    pub fn check_hosts(&mut self, now: Instant) {
        if self.relay_deadline().is_some_and(|deadline| deadline <= now) {
            self.replace(&Name::relay(), "stopped answering, and was killed");
            self.on_relay_lost();
        }
        if self.hub.as_ref().is_some_and(|hub| hub.deadline.is_some_and(|deadline| deadline <= now)) {
            self.with_hub(|hub, local| hub.sync_all(local));
        }
        self.check_lease(now);
    }

    /// Acts on the state that a batch of events has left.
    pub fn settle_hosts(&mut self) {
        self.rest_what_the_hub_left_moving();
        self.report_to_hub();
        if let Some(hub) = self.hub.as_ref().filter(|hub| !hub.is_stored && !self.storage.writer.is_busy()) {
            hub.retry_refused(&self.context);
            self.store_hub();
        }
        if self.awaits_first_contact && self.has_first_contact() {
            self.awaits_first_contact = false;
            self.serve();
        }
    }

    pub fn store_hub(&mut self) {
        if let Some(hub) = &mut self.hub {
            hub.is_stored = true;
            self.storage.store(KNOWN_FILE, hub.known());
        }
    }

    /// Whether the other side has been heard, or is not worth waiting for.
    fn has_first_contact(&self) -> bool {
        let connection = &self.context.relay.connection;
        let is_heard = match (&self.hub, &self.joined) {
            (Some(hub), _) => {
                let has_no_server =
                    self.service(&Name::nats()).is_some_and(|nats| nats.life.state() == State::Failed);
                has_no_server || (*connection == Some(Ok(())) && hub.has_heard_all())
            }
            (None, Some(joined)) => joined.is_answered() || matches!(connection, Some(Err(_))),
            (None, None) => true,
        };
        is_heard || self.started.elapsed() >= FIRST_CONTACT || self.phase != Phase::Running
    }
}
