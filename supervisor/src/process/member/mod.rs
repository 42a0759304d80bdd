//! One robot or service: carries out what its lifecycle decides, and answers those who wait for it.

mod estop;

use std::collections::VecDeque;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use fleet_config::{AlertKind, Name};
use fleet_ipc::claim::{Claim, Lease};
use fleet_ipc::command::State;
use fleet_ipc::health::Device;
use fleet_ipc::link::{Detachment, Fault, Opening, ToProxy, Unfinished};
use fleet_lifeline::DEFAULT_REST_TIMEOUT;
use fleet_os::processes::Group;
use fleet_state::audit::{Act, FLEET};
use tokio::sync::oneshot;

use super::Context;
use super::child::Child;
use crate::estop::{Estop, Latch};
use crate::lifecycle::{Action, Event, Exit, Lifecycle, Policy, backoff};

/// Caps the backoff of the relay and of `nats-server` low, since no far robot is served without them.
const LINK_MAX_DELAY: Duration = Duration::from_secs(1);

const MAX_PAST_TOKENS: usize = 256;

/// How a start or a stop turned out.
pub type Outcome = oneshot::Receiver<Result<(), String>>;
type Waiters = Vec<oneshot::Sender<Result<(), String>>>;

/// What a robot's last process that was ready said about stopping.
#[derive(Clone, Copy)]
pub struct Declared {
    pub has_stop: bool,
    pub rest_timeout: Option<Duration>,
    pub has_lifeline: bool,
}

const UNDECLARED: Declared = Declared { has_stop: false, rest_timeout: None, has_lifeline: false };

pub struct Member {
    pub config: fleet_config::Member,
    pub life: Lifecycle,
    pub child: Option<Child>,
    pub estop: Estop,
    pub claim: Lease,
    /// The claim of a mission's caller, while the mission's own stands in for it.
    pub callers_claim: Lease,
    /// The robot's profile as a proxy last reported it, from which lists are answered during a restart.
    pub profile: Option<String>,
    /// What the proxy has begun for the robot, and the next proxy must finish.
    pub unfinished: Unfinished,
    pub device: Device,
    /// The tokens of its last processes, by which the helpers that they have left behind are known.
    pub past_tokens: VecDeque<String>,
    pub last_exit: Option<String>,
    pub last_stderr: Vec<String>,
    /// A reload has removed the member; it is dropped once it has stopped.
    pub is_leaving: bool,
    /// Whether its first start has succeeded or failed.
    pub has_settled: bool,
    declared: Declared,
    /// New settings that wait for the running process to stop, which it does under its old settings.
    next_config: Option<fleet_config::Member>,
    /// A handshake that is put off until a proxy runs.
    unopened: Option<Opening>,
    /// The state, whether it is returning, and the count of restarts, as last sent to the proxy.
    told: Option<(State, bool, u64)>,
    starters: Waiters,
    stoppers: Waiters,
}

impl Member {
    pub fn new(config: fleet_config::Member, unclean: bool, latch: &Latch) -> Self {
        Self {
            life: Lifecycle::new(policy(&config, UNDECLARED), unclean, fastrand::u64(..)),
            estop: Estop::latched(
                config.robot.as_ref().is_some_and(|robot| robot.moves != Some(false))
                    && latch.holds(&config.name),
                unclean,
            ),
            config,
            child: None,
            claim: Lease::default(),
            callers_claim: Lease::default(),
            profile: None,
            unfinished: Unfinished::default(),
            declared: UNDECLARED,
            device: Device::default(),
            past_tokens: VecDeque::new(),
            last_exit: None,
            last_stderr: Vec::new(),
            is_leaving: false,
            has_settled: false,
            next_config: None,
            unopened: None,
            told: None,
            starters: Vec::new(),
            stoppers: Vec::new(),
        }
    }

    pub fn name(&self) -> &Name {
        &self.config.name
    }

    pub fn is_robot(&self) -> bool {
        self.config.robot.is_some()
    }

    pub fn group(&self) -> Option<Group> {
        self.child.as_ref().map(|child| child.group)
    }

    pub fn start(&mut self, context: &mut Context) -> Outcome {
        let ready = wait(&mut self.starters);
        self.handle(Event::Start, context);
        ready
    }

    pub fn stop(&mut self, context: &mut Context) -> Outcome {
        answer(&mut self.starters, &Err(format!("{} was stopped before it was ready", self.config.name)));
        let stopped = wait(&mut self.stoppers);
        self.handle(Event::Stop, context);
        stopped
    }

    /// The outcomes of the stop and of the start.
    pub fn restart(&mut self, context: &mut Context) -> [Outcome; 2] {
        let outcomes = [wait(&mut self.stoppers), wait(&mut self.starters)];
        if self.child.is_none() {
            answer(&mut self.stoppers, &Ok(()));
        }
        self.handle(Event::Restart, context);
        outcomes
    }

    /// Applies new settings at once, or after the running process has ended if they need a restart.
    pub fn configure(&mut self, config: fleet_config::Member, needs_restart: bool, context: &Context) {
        if self.child.is_some() && (needs_restart || self.next_config.is_some()) {
            self.next_config = Some(config);
            return;
        }
        if self.is_robot() && config.robot.is_none() {
            context.proxy.send(&ToProxy::Remove(config.name.clone()));
        }
        self.life.policy = policy(&config, self.declared);
        self.config = config;
        self.declare(context);
    }

    pub fn set_declared(&mut self, declared: Declared, context: &mut Context) {
        let before = std::mem::replace(&mut self.declared, declared);
        self.life.policy = policy(&self.config, declared);
        if before.rest_timeout != declared.rest_timeout {
            self.follow_rest_timeout(context);
        }
    }

    /// Tells a new proxy all that it needs to take over.
    pub fn sync_to_proxy(&mut self, context: &mut Context) {
        self.declare(context);
        self.have_watched(context);
        let awaits_stop_call = self.life.awaits_stop_call();
        let resume = (self.life.state() == State::Ready || awaits_stop_call).then_some(Opening::Adopt);
        if let Some(event) = self.unopened.take().or(resume).and_then(|opening| self.attach(opening, context))
        {
            self.handle(event, context);
        }
        if self.is_robot() {
            let (name, unfinished) = (self.name().clone(), self.unfinished.clone());
            context.proxy.send(&ToProxy::TakeOver { name, unfinished, since_stop: self.estop.since_stop() });
        }
        if awaits_stop_call {
            self.detach(true, context);
        }
        self.ask_proxy_to_halt(context);
    }

    pub fn on_proxy_lost(&mut self, context: &mut Context) {
        self.child.iter().for_each(Child::discard_abandoned_commands);
        self.lose_allowed_action();
        self.handle(Event::ProxyLost, context);
    }

    pub fn on_exit(&mut self, exit: Exit, context: &mut Context) {
        if let Some(child) = &mut self.child {
            child.has_exited = true;
            self.handle(Event::Exited(exit), context);
        }
    }

    pub fn check_group(&mut self, context: &mut Context) {
        if self.child.as_ref().is_some_and(|child| child.has_exited && child.group.is_empty()) {
            self.handle(Event::Emptied, context);
        }
    }

    pub fn handle(&mut self, event: Event, context: &mut Context) {
        let mut events = VecDeque::from([event]);
        while let Some(event) = events.pop_front() {
            let actions = self.life.handle(event, Instant::now());
            // Ahead of the actions: a proxy must know whether to hold calls before it gets a release.
            self.tell_state(context);
            events.extend(actions.into_iter().filter_map(|action| self.perform(action, context)));
        }
        self.tell_state(context);
        if self.child.is_none() {
            answer(&mut self.stoppers, &Ok(()));
        } else if self.life.state() == State::Ready {
            answer(&mut self.starters, &Ok(()));
        }
        self.follow_up_estop(context);
    }

    /// Returns the event that the action leads to at once, if any.
    fn perform(&mut self, action: Action, context: &mut Context) -> Option<Event> {
        match action {
            Action::Spawn(opening) => return self.spawn(opening, context),
            Action::Detach { rest } => {
                tracing::info!(log = self.name().as_str(), "stopping");
                return self.detach(rest, context);
            }
            Action::EndInput => self.child.as_mut()?.end_input(),
            Action::Signal(signal) => {
                tracing::info!(log = self.name().as_str(), "sending {signal}");
                self.group()?.signal(signal);
            }
            Action::Ended { how } => self.on_ended(how, context),
            Action::Unconfirmed(why) => {
                let doubt = format!("{} is not confirmed at rest: {why}; check the device", self.name());
                tracing::warn!(log = self.name().as_str(), "{doubt}");
                context.alert(AlertKind::Unconfirmed, self.name().as_str(), doubt.clone());
                answer(&mut self.stoppers, &Err(doubt));
            }
            Action::Down { reason, retry } => self.report_down(reason, retry, context),
            Action::Up => {
                self.has_settled = true;
                context.announce(self.config.name.as_str(), "ready");
                self.ask_proxy_to_halt(context);
            }
        }
        None
    }

    fn spawn(&mut self, opening: Opening, context: &mut Context) -> Option<Event> {
        let program = match self.config.locate() {
            Ok(program) => program,
            Err(reason) => return Some(Event::SpawnFailed { reason, is_missing: true }),
        };
        let is_unclean = matches!(opening, Opening::Handshake { stop_first: true, .. });
        let child = match Child::spawn(&self.config, &program, is_unclean, context) {
            Ok(child) => self.child.insert(child),
            Err(error) => {
                let reason =
                    format!("cannot start {program:?}: {error}; try it by hand, and check any #! line");
                return Some(Event::SpawnFailed { reason, is_missing: false });
            }
        };
        tracing::info!(
            log = self.config.name.as_str(),
            "starting {} as pid {}",
            program.display(),
            child.group.pid
        );
        context.record(child.group);
        self.have_watched(context);
        if self.is_robot() {
            self.attach(opening, context)
        } else {
            Some(Event::Ready { rests_itself: false })
        }
    }

    fn attach(&mut self, opening: Opening, context: &Context) -> Option<Event> {
        let child = self.child.as_ref().filter(|_| self.is_robot())?;
        if !context.proxy.is_running() {
            self.unopened = Some(opening);
            return None;
        }
        let message = ToProxy::Attach { name: self.name().clone(), group: Some(child.group), opening };
        let lent = child.lend_pipes().map(|pipes| context.proxy.send_with(&message, pipes));
        lent.err()
            .map(|error| Event::Unusable(Fault::Broken(format!("could not be handed to the proxy: {error}"))))
    }

    fn detach(&mut self, rest: bool, context: &Context) -> Option<Event> {
        self.unopened = None;
        if self.is_robot() && context.proxy.is_running() {
            context.proxy.send(&ToProxy::Detach { name: self.name().clone(), group: self.group()?, rest });
            return None;
        }
        (!rest).then(|| Event::Detached(Detachment::default()))
    }

    fn on_ended(&mut self, how: String, context: &mut Context) {
        let Some(child) = self.child.take() else { return };
        context.forget(child.group);
        self.past_tokens.truncate(MAX_PAST_TOKENS - 1);
        self.past_tokens.push_front(child.token.clone());
        self.last_stderr = child.stderr.finish();
        tracing::info!(log = self.name().as_str(), "stopped: pid {} {how}", child.group.pid);
        self.last_exit = Some(how);
        if !self.life.is_started_to_stop() {
            answer(&mut self.stoppers, &Ok(()));
        }
        if let Some(config) = self.next_config.take() {
            self.configure(config, false, context);
        }
    }

    fn report_down(&mut self, reason: String, retry: Option<Duration>, context: &Context) {
        let name = self.config.name.as_str();
        let next = match retry {
            Some(Duration::ZERO) => "restarting now".to_owned(),
            Some(delay) => format!("restarting in {:.1} s", delay.as_secs_f64()),
            None => format!("`fleet start {name}` starts it again"),
        };
        context.warn(name, format_args!("{reason}; {next}"));
        context.log.audit(Act::new(FLEET, "crash", Some(name), serde_json::json!({})).ended(Err(&reason)));
        let last_words: String = self.last_stderr.iter().flat_map(|line| ["\n  | ", line]).collect();
        answer(&mut self.starters, &Err(format!("{name}: {reason}; see `fleet logs {name}`{last_words}")));
        self.last_exit = Some(reason);
        self.has_settled = true;
        self.told = None;
    }

    fn declare(&mut self, context: &Context) {
        let Some(robot) = self.config.robot.clone() else { return };
        let (name, profile) = (self.name().clone(), self.profile.clone());
        context.proxy.send(&ToProxy::Declare { name, robot: robot.into(), profile });
        self.tell_latch(context);
        self.tell_claim(context);
        self.told = None;
        self.tell_state(context);
    }

    pub fn set_claim(&mut self, claim: Option<Claim>, context: &Context) {
        self.claim = Lease::new(claim, Instant::now());
        self.tell_claim(context);
    }

    pub fn tell_claim(&self, context: &Context) {
        context
            .proxy
            .send(&ToProxy::Claim { name: self.name().clone(), claim: self.claim.at(Instant::now()) });
    }

    fn tell_state(&mut self, context: &Context) {
        let news @ (state, returning, restarts) =
            (self.life.state(), self.life.is_returning(), self.life.restarts);
        if self.is_robot() && self.told.replace(news) != Some(news) {
            let (name, last_exit) = (self.name().clone(), self.last_exit.clone());
            let uptime = self.child.as_ref().map(|child| child.started.elapsed());
            context.proxy.send(&ToProxy::State {
                name,
                state,
                returning,
                may_be_moving: self.life.may_be_moving(),
                last_exit,
                restarts,
                uptime,
            });
        }
    }

    fn have_watched(&self, context: &Context) {
        if let Some(child) = &self.child
            && let Ok(stderr) = child.stderr.as_fd().try_clone_to_owned()
        {
            context.proxy.send_with(&ToProxy::Watch(child.group), vec![stderr]);
        }
    }
}

fn policy(config: &fleet_config::Member, declared: Declared) -> Policy {
    Policy {
        restart: config.launch.restart,
        max_delay: if config.name.is_link_service() { LINK_MAX_DELAY } else { backoff::MAX_DELAY },
        start_timeout: config.robot.as_ref().map(|robot| robot.start_timeout),
        stop_timeout: config.launch.stop_timeout,
        has_stop_tool: config
            .robot
            .as_ref()
            .is_some_and(|robot| robot.stop_tool.is_some() || declared.has_stop),
        rest_timeout: declared.rest_timeout.unwrap_or(DEFAULT_REST_TIMEOUT),
        unannounced_rest: declared.rest_timeout.filter(|_| !declared.has_lifeline).unwrap_or_default(),
    }
}

fn wait(waiters: &mut Waiters) -> Outcome {
    let (waiter, outcome) = oneshot::channel();
    waiters.push(waiter);
    outcome
}

fn answer(waiters: &mut Waiters, outcome: &Result<(), String>) {
    for waiter in waiters.drain(..) {
        let _ = waiter.send(outcome.clone());
    }
}

/// Waits for all of the outcomes, and returns the failures.
pub async fn failures(outcomes: impl IntoIterator<Item = Outcome>) -> Vec<String> {
    let mut failures = Vec::new();
    for outcome in outcomes {
        failures.extend(outcome.await.unwrap_or_else(|_| Err("the fleet went down".to_owned())).err());
    }
    failures
}
