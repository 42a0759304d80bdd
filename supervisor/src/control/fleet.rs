//! The loop that owns every process.

use std::cell::LazyCell;
use std::collections::VecDeque;
use std::net::TcpListener;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use fleet_config::{Config, Name, Overrides};
use fleet_credentials::keys;
use fleet_credentials::keys::builtin::COMMAND_LINE;
use fleet_credentials::signer::Signer;
use fleet_ipc::channel::Sender;
use fleet_ipc::command::{Answer, Command, Refusal, Reply};
use fleet_ipc::health::Waiting;
use fleet_ipc::link::{Setup, ToProxy};
use fleet_lifeline::Report;
use fleet_os::processes::{Group, Process};
use fleet_state::audit::Act;
pub use fleet_state::audit::FLEET;
use fleet_state::logs::PROXY;
use nix::sys::signal::Signal;
use serde_json::json;
use tokio::sync::{mpsc, oneshot};

use super::as_host::Joined;
use super::sockets::Sockets;
use super::storage::{RUN_FILE, Storage, WRITE_TIMEOUT};
use super::systemd;
use crate::estop::Latch;
use crate::hub::Hub;
use crate::lifecycle;
use crate::process::member::{Member, Outcome, failures};
use crate::process::{self, Context, Notice, child};

/// How long the status table of `fleet up` waits for the tunnel's URL.
const TUNNEL_TIMEOUT: Duration = Duration::from_secs(5);
const LAST_ANSWERS_TIMEOUT: Duration = Duration::from_millis(500);
/// A loop that wakes this long after its deadline was itself held up. It then puts off its deadlines for as
/// long again, so that answers that wait in its sockets are read before anything times out.
const HELD_UP: Duration = Duration::from_millis(50);

pub type Events = mpsc::UnboundedSender<Event>;
pub type Responder = oneshot::Sender<Answer>;

pub enum Event {
    Command(Command, Responder),
    Signal(Signal),
    Process(process::Event),
    /// A kit robot has connected to the lifeline socket.
    Lifeline {
        token: String,
        sender: Sender,
    },
    Twin {
        token: String,
        command: Vec<String>,
    },
    Report {
        token: String,
        report: Report,
    },
    /// The rest of some work that had to wait; see [`Fleet::after`].
    Continuation(Box<dyn FnOnce(&mut Fleet)>),
}

/// Going down, robots stop before the services that they may need, the relay before the server that carries its last
/// words, and the proxy last of all.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Phase {
    Running,
    StoppingRobots,
    StoppingServices,
    StoppingNats,
    StoppingProxy,
}

impl Phase {
    fn that_stops(member: &Member) -> Self {
        match member.is_robot() {
            true => Self::StoppingRobots,
            false if *member.name() == Name::nats() => Self::StoppingNats,
            false => Self::StoppingServices,
        }
    }
}

pub struct Fleet {
    pub members: Vec<Member>,
    pub context: Context,
    pub config: Config,
    pub overrides: Overrides,
    pub latch: Latch,
    pub hub: Option<Hub>,
    /// Set if the fleet has joined a hub.
    pub joined: Option<Joined>,
    /// The fleet is not up until its hosts, or its hub, have been heard or have had their time.
    pub awaits_first_contact: bool,
    /// Each is dropped when the relay has taken one more [`ToRelay::Configure`](fleet_ipc::relay::ToRelay).
    pub awaiting_relay: VecDeque<oneshot::Sender<()>>,
    /// Whether the proxy has the listening socket.
    pub is_serving: bool,
    pub storage: Storage,
    pub keys: keys::Loaded,
    /// The ids of the keys that were revoked while the disk could not take that.
    pub revoked_keys: Vec<String>,
    pub approvals: Vec<Waiting>,
    /// The OAuth grants, stored for the proxy and opaque to the supervisor.
    pub grants: Option<serde_json::Value>,
    pub listener: TcpListener,
    /// The tunnel's URL, as last sent to the proxy.
    pub tunnel_url: Option<String>,
    pub signer: Signer,
    /// The nonces of the console's sign-in links that have not been used.
    pub unused_links: Vec<String>,
    pub started: Instant,
    pub phase: Phase,
    pub stops: Vec<Outcome>,
    pub awaiting_down: Vec<Responder>,
    /// Why the fleet could not come up.
    pub failure: Option<String>,
    pub going_down: Option<Act>,
    pub inbox: mpsc::UnboundedReceiver<Event>,
    pub sockets: Sockets,
}

impl Fleet {
    pub async fn run(mut self) -> Result<(), Refusal> {
        tracing::info!("supervisor {} is listening at {}", std::process::id(), self.context.url);
        self.context.log.audit(Act::new(COMMAND_LINE, "up", None, json!({})).ended(Ok(&self.context.url)));
        self.start_proxy();
        self.watch_folder();
        for index in 0..self.members.len() {
            if self.phase == Phase::Running {
                self.members[index].handle(lifecycle::Event::Start, &mut self.context);
            }
            // Lets queued pipes reach the proxy, so that the first robots need not wait for the last.
            tokio::task::yield_now().await;
        }
        let (mut events, mut deadlines_from) = (Vec::new(), Instant::now());
        while self.settle() {
            let members = self
                .members
                .iter()
                .flat_map(|member| [member.life.deadline(), member.estop.deadline()])
                .chain([self.hosts_deadline()])
                .flatten();
            let deadline = members.fold(self.context.proxy.deadline(), Instant::min).max(deadlines_from);
            let _ = tokio::time::timeout_at(deadline.into(), self.inbox.recv_many(&mut events, 256)).await;
            events.drain(..).for_each(|event| self.handle(event));
            let now = Instant::now();
            if now > deadline + HELD_UP && deadline > deadlines_from {
                deadlines_from = now + HELD_UP;
            } else if now >= deadlines_from {
                self.handle_deadlines();
            }
        }
        self.finish().await
    }

    /// Awaits `wait` outside the loop, and then runs `then` inside it. Gives `None` if the loop has ended.
    pub fn after<W: Future, T: 'static, F: FnOnce(&mut Self, W::Output) -> T + 'static>(
        &self,
        wait: W,
        then: F,
    ) -> impl Future<Output = Option<T>> + use<W, T, F>
    where
        W::Output: 'static,
    {
        let events = self.sockets.events.clone();
        async move {
            let (waited, (sender, result)) = (wait.await, oneshot::channel());
            events
                .send(Event::Continuation(Box::new(|fleet| drop(sender.send(then(fleet, waited))))))
                .ok()?;
            result.await.ok()
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Command(command, responder) => self.execute_and_audit(command, COMMAND_LINE, responder),
            Event::Process(process::Event::FromProxy(message)) => self.on_proxy_message(message),
            Event::Lifeline { token, sender } => {
                if let Some(member) = holder_of(&token, &mut self.members) {
                    member.on_lifeline(sender, &mut self.context);
                }
            }
            Event::Twin { token, command } => {
                if let Some(child) =
                    holder_of(&token, &mut self.members).and_then(|member| member.child.as_mut())
                {
                    child.twin = Some(command);
                }
            }
            Event::Report { token, report } => {
                if let Some(member) = holder_of(&token, &mut self.members) {
                    member.on_report(report, &mut self.context);
                }
            }
            Event::Process(process::Event::TunnelUrl { token, url }) => {
                if let Some(child) =
                    holder_of(&token, &mut self.members).and_then(|member| member.child.as_mut())
                {
                    child.tunnel_url = Some(url);
                }
            }
            Event::Process(process::Event::TunnelRoutes { token, warning }) => {
                warning.iter().for_each(|warning| self.context.show(warning.clone()));
                if let Some(child) =
                    holder_of(&token, &mut self.members).and_then(|member| member.child.as_mut())
                {
                    child.tunnel_warning = warning;
                }
            }
            Event::Process(process::Event::ProxyHungUp) => self.context.proxy.on_hang_up(),
            Event::Process(process::Event::Relay { token, event }) => self.on_relay_event(token, event),
            Event::Continuation(work) => work(self),
            Event::Signal(Signal::SIGXFSZ) => {}

            Event::Signal(Signal::SIGCHLD) => self.reap(),
            Event::Signal(signal) if self.phase == Phase::Running => self.go_down(FLEET, signal.as_str()),
            Event::Signal(Signal::SIGINT) => {
                self.context.show("hurrying; a robot that is coming to rest is left to finish".to_owned());
                self.members
                    .iter_mut()
                    .for_each(|member| member.handle(lifecycle::Event::Hurry, &mut self.context));
            }
            Event::Signal(_) => {}
        }
    }

    pub fn reap(&mut self) {
        for (pid, exit) in child::reap() {
            self.context.proxy.on_exit(pid, exit);
            let is_leader = |member: &&mut Member| member.group().is_some_and(|group| group.pid == pid);
            if let Some(member) = self.members.iter_mut().find(is_leader) {
                member.on_exit(exit, &mut self.context);
            }
        }
        self.members.iter_mut().for_each(|member| member.check_group(&mut self.context));
    }

    fn handle_deadlines(&mut self) {
        let now = Instant::now();
        let is_due = |member: &Member| member.life.deadline().is_some_and(|deadline| deadline <= now);
        for member in self.members.iter_mut().filter(|member| is_due(member)) {
            // A group whose last process was not our child empties without a SIGCHLD.
            member.check_group(&mut self.context);
            if is_due(member) {
                member.handle(lifecycle::Event::Timeout, &mut self.context);
            }
        }
        // All members share one reading of the processes, since each takes milliseconds.
        let frozen =
            LazyCell::new(|| Vec::from_iter(Process::all().filter(|it| it.frozen).map(|it| it.group)));
        let is_frozen = |group: Group| frozen.contains(&group.pid);
        self.members.iter_mut().for_each(|member| member.check_estop(now, is_frozen, &mut self.context));
        self.check_hosts(now);
        // The proxy's pings bring this round twice a second.
        if self.keys.keys.iter().any(|key| key.bounds.is_timed()) {
            self.end_what_keys_left();
        }
        if self.context.proxy.deadline() <= now {
            if self.context.proxy.is_running() { self.context.proxy.check() } else { self.start_proxy() }
        }
    }

    fn start_proxy(&mut self) {
        let Context { proxy, log, run, emit, .. } = &mut self.context;
        let setup = Setup {
            gateway: self.config.gateway.clone(),
            keys: self.keys.clone(),
            grants: self.grants.clone(),
            address: self.sockets.address.of_proxy(),
            signer: self.signer.clone(),
            state_dir: self.storage.state.path().into(),
            generation: proxy.generation,
            mark: run.mark.clone(),
            kept: proxy.kept(),
        };
        let spawned = proxy.spawn(&self.sockets.greeting, &setup, log, emit);
        match spawned {
            Ok(group) => {
                tracing::info!("starting the proxy as pid {}", group.pid);
                self.context.record(group);
                self.context
                    .proxy
                    .send(&ToProxy::Lease(self.joined.as_ref().and_then(|joined| joined.lease)));
                self.members.iter_mut().for_each(|member| member.sync_to_proxy(&mut self.context));
                self.with_hub(|hub, local| hub.sync_to_proxy(local));
                self.context.proxy.send(&ToProxy::Tunnel(self.tunnel_url.clone()));
                self.is_serving = false;
                self.serve();
                self.context.proxy.ping();
            }
            Err(error) => self.on_proxy_failure(format!("cannot start fleet-proxy: {error}")),
        }
    }

    /// Lends the proxy the listening socket. A host that has just started first learns its hub's e-stops, if it can.
    pub fn serve(&mut self) {
        if !self.is_serving && (self.joined.is_none() || !self.awaits_first_contact) {
            self.is_serving = true;
            match self.listener.as_fd().try_clone_to_owned() {
                Ok(listener) => self.context.proxy.send_with(&ToProxy::Serve, vec![listener]),
                Err(error) => {
                    self.context.proxy.replace(&format!("cannot be given the listening socket: {error}"))
                }
            }
        }
    }

    fn on_proxy_failure(&mut self, failure: String) {
        if self.context.proxy.has_answered {
            self.context.warn(PROXY, format_args!("{failure}; replacing it"));
        } else if self.phase == Phase::Running {
            self.go_down(FLEET, &failure);
            self.failure = Some(failure);
        }
    }

    pub fn go_down(&mut self, caller: &'static str, cause: &str) {
        let act = self.going_down.insert(Act::new(caller, "down", None, json!({"cause": cause})));
        self.context.log.audit(act.begun());
        systemd::notify("STOPPING=1");
        tracing::info!("going down: {cause}");
        if self.context.is_up {
            self.context.show("stopping every robot".to_owned());
        }
        self.enter(Phase::StoppingRobots);
    }

    fn enter(&mut self, phase: Phase) {
        self.phase = phase;
        let its_turn = |member: &&mut Member| Phase::that_stops(member) == phase;
        self.stops.extend(
            self.members.iter_mut().rev().filter(its_turn).map(|member| member.stop(&mut self.context)),
        );
    }

    /// Acts on the state that a batch of events has left. Returns whether anything still runs.
    fn settle(&mut self) -> bool {
        if let Some((group, exit, last_words)) = self.context.proxy.take_exit() {
            self.context.forget(group);
            self.members.iter_mut().for_each(|member| member.on_proxy_lost(&mut self.context));
            self.approvals.clear();
            self.end_missions();
            if self.phase != Phase::StoppingProxy {
                let said = last_words.last().map(|line| format!(" ({line})")).unwrap_or_default();
                self.on_proxy_failure(format!("fleet-proxy {exit}{said}"));
            }
        }
        for left in self.members.extract_if(.., |member| member.is_leaving && member.child.is_none()) {
            self.context.proxy.send(&ToProxy::Remove(left.name().clone()));
            self.hub.iter().for_each(|hub| hub.retry_refused(&self.context));
        }
        if !std::mem::replace(&mut self.context.is_run_stored, true) {
            self.storage.store(RUN_FILE, self.context.run.clone());
        }
        self.follow_tunnel();
        self.settle_hosts();
        self.advance();
        self.phase != Phase::StoppingProxy || self.context.proxy.is_running()
    }

    fn follow_tunnel(&mut self) {
        let url = self.members.iter().find_map(|member| member.child.as_ref()?.tunnel_url.clone());
        if url != self.tunnel_url {
            url.iter().for_each(|url| self.context.announce("tunnel", format_args!("serving at {url}")));
            self.context.proxy.send(&ToProxy::Tunnel(url.clone()));
            self.tunnel_url = url;
        }
    }

    fn advance(&mut self) {
        let is_over = !self
            .members
            .iter()
            .any(|member| Phase::that_stops(member) == self.phase && member.child.is_some());
        let awaits_url = |member: &Member| {
            let is_young = member.life.restarts == 0
                && member.child.is_some()
                && self.started.elapsed() < TUNNEL_TIMEOUT;
            member.config.tunnel.is_some() && self.tunnel_url.is_none() && is_young
        };
        let has_settled =
            |member: &Member| (member.has_settled && !awaits_url(member)) || !member.life.is_returning();
        let may_be_up = !self.context.is_up && self.context.proxy.has_answered && !self.awaits_first_contact;
        match self.phase {
            Phase::Running if may_be_up && self.members.iter().all(has_settled) => {
                self.context.is_up = true;
                systemd::notify(&format!("READY=1\nSTATUS=Serving at {}", self.context.url));
                let _ = self.context.notices.try_send(Notice::Up(self.status(&[]).into()));
            }
            Phase::StoppingRobots if is_over => {
                self.enter(Phase::StoppingServices);
                self.advance();
            }
            Phase::StoppingServices if is_over => {
                self.enter(Phase::StoppingNats);
                self.advance();
            }
            Phase::StoppingNats if is_over => {
                self.phase = Phase::StoppingProxy;
                // The stops that the proxy keeps for hosts are stored, and the hub then takes no more news.
                self.store_hub();
                self.hub = None;
                self.context.proxy.dismiss();
            }
            _ => {}
        }
    }

    async fn finish(mut self) -> Result<(), Refusal> {
        let latch = self.latch.holds_any().then(|| self.store_latch());
        drop(self.listener);
        let mut failures: Vec<String> = self.failure.into_iter().chain(failures(self.stops).await).collect();
        // Ends the processes that escaped from their process group.
        let stuck = self.context.run.end(Duration::ZERO).await;
        failures.extend(
            stuck.iter().map(|process| format!("process {} survives SIGKILL; end it by hand", process.pid)),
        );
        child::reap();
        let is_clean = stuck.is_empty() && !self.members.iter().any(|member| member.life.owes_stop_call());
        let warning = if let Some(stored) = latch { stored.await } else { None };
        warning.iter().for_each(|warning| self.context.warn(PROXY, warning));
        let outcome = if failures.is_empty() { Ok(()) } else { Err(failures.join("\n")) };
        let ending = outcome.as_ref().map(|()| "").map_err(String::as_str);
        self.going_down.iter().for_each(|act| self.context.log.audit(act.ended(ending)));
        tracing::info!("the fleet is down");
        self.context.log.flush().await;
        let Storage { state, lock, writer, .. } = self.storage;
        let leave_folder = move || {
            if is_clean {
                state.remove(RUN_FILE);
            }
            state.stop_listening();
            state.unregister();
            drop(lock);
        };
        writer.run(WRITE_TIMEOUT, leave_folder).await;
        let outcome = outcome.map_err(Refusal::Failed);
        self.inbox.close();
        while let Ok(event) = self.inbox.try_recv() {
            if let Event::Command(Command::Down, responder) = event {
                self.awaiting_down.push(responder);
            }
        }
        let done = warning
            .iter()
            .fold("the fleet is down".to_owned(), |done, warning| format!("{done}\nwarning: {warning}"));
        for responder in self.awaiting_down {
            let _ = responder.send(outcome.clone().map(|()| Reply::Done(done.clone())));
        }
        self.sockets.conversations.close();
        let _ = tokio::time::timeout(LAST_ANSWERS_TIMEOUT, self.sockets.conversations.wait()).await;
        outcome
    }
}

fn holder_of<'a>(token: &str, members: &'a mut [Member]) -> Option<&'a mut Member> {
    members.iter_mut().find(|member| member.child.as_ref().is_some_and(|child| child.token == token))
}
