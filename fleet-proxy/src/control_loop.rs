//! Builds the proxy's parts, applies the supervisor's messages to them, and ends the fleet if
//! the supervisor dies.

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use fleet_config::Gateway;
use fleet_credentials::{Caller, Redactor, keys};
use fleet_ipc::channel::{self, Receiver};
use fleet_ipc::command::State;
use fleet_ipc::link::{FromProxy, Setup, ToProxy};
use fleet_os::processes::{Group, Run};
use fleet_state::StateDir;
use fleet_topics::Topics;
use futures_util::future::join_all;
use nix::sys::signal::Signal;
use tokio::net::unix::pipe;
use tokio::net::{TcpListener, UnixStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::{JoinHandle, spawn_local};

use crate::auth::Auth;
use crate::bridge::{Robots, combined, directory};
use crate::call::CallPath;
use crate::fleet_tools::{self, Discoveries};
use crate::process::{Supervisor, log};
use crate::record::Recorder;
use crate::transport::{self, HubLink, Routes, TopicsGateway, command_line};

/// How long log lines gather before they are sent. A proxy that is killed loses at most this much of the log.
const LOG_DELAY: Duration = Duration::from_millis(20);
/// After this long without a call, the memory that calls needed goes back to the system.
const QUIET: Duration = Duration::from_secs(1);
/// How long a robot may take to exit once its stdin is closed, before it gets SIGTERM.
const LEAVE_AFTER_INPUT: Duration = Duration::from_secs(2);
/// How long the last replies get to reach their clients.
const LAST_REPLIES: Duration = Duration::from_millis(10);

/// How long the topics' history gets to reach the disk.
const LAST_HISTORY: Duration = Duration::from_millis(500);

struct ControlLoop {
    robots: Rc<Robots>,
    routes: Rc<Routes>,
    hub: HubLink,
    discoveries: Rc<Discoveries>,
    receiver: Receiver,
    /// Sessions' choices, as earlier proxies left them.
    kept: Vec<(String, String)>,
    /// Every process group of the fleet, with its stderr.
    watched: HashMap<i32, (Group, OwnedFd)>,
    server: Option<JoinHandle<()>>,
    max_files: usize,
}

pub async fn run() -> io::Result<()> {
    let (sender, mut receiver) = channel::of_stdin("run `fleet up` instead").await?;
    let setup: Setup = receiver.receive().await?;

    // Caught so that an audit file over `ulimit -f` fails a write instead of killing the process.
    let _caught = signal(SignalKind::from_raw(Signal::SIGXFSZ as i32))?;
    log::init();
    let mut control = ControlLoop::start(&setup, Supervisor::new(sender), receiver)?;
    loop {
        match control.receiver.receive().await {
            Ok(message) => control.apply(message)?,
            Err(error)
                if matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset) =>
            {
                break;
            }
            Err(error) => return Err(error),
        }
    }
    control.end_the_fleet(Run::new(setup.mark)).await;
    Ok(())
}

async fn flush_after_calls(path: Rc<CallPath>) {
    let robots = &path.robots;
    loop {
        if tokio::time::timeout(QUIET, log::HAS_LINES.notified()).await.is_err() {
            robots.recorder.calls.release_memory();
            fleet_os::sys::release_free_memory();
            log::HAS_LINES.notified().await;
        }
        tokio::time::sleep(LOG_DELAY).await;
        flush(robots);
        if robots.recorder.has_waiting_calls.get() {
            report_approvals(&path);
        }
    }
}

/// Tells the supervisor what waits for approval, if anything does or did.
fn report_approvals(path: &CallPath) {
    let all = path.approvals(&Caller::builtin(keys::builtin::COMMAND_LINE, keys::Role::Admin));
    let waiting: Vec<_> = all.into_iter().filter_map(|it| serde_json::from_value(it).ok()).collect();
    if path.robots.recorder.has_waiting_calls.replace(!waiting.is_empty()) || !waiting.is_empty() {
        path.robots.supervisor.tell(&FromProxy::Approvals(waiting));
    }
}

fn flush(Robots { recorder, supervisor, .. }: &Robots) {
    recorder.calls.flush();
    supervisor.warn("the audit", recorder.calls.trouble().or_else(|| recorder.refused_requests.trouble()));
    supervisor.flush_log();
}

impl ControlLoop {
    fn start(setup: &Setup, supervisor: Supervisor, receiver: Receiver) -> io::Result<Self> {
        let state = StateDir::at(&setup.state_dir);
        let robots = Rc::new(Robots::new(
            supervisor,
            Recorder::new(Some(&state), setup.generation),
            setup.signer.clone(),
        ));
        let (auth, path) = (
            Rc::new(Auth::new(setup, Rc::clone(&robots))),
            Rc::new(CallPath::new(Rc::clone(&robots), state.clone())),
        );
        let supervisor = Rc::clone(&robots.supervisor);
        let topics =
            Topics::new(state.clone(), Box::new(move |subject, warning| supervisor.warn(subject, warning)));
        let topics = Rc::new(TopicsGateway { topics, path: Rc::clone(&path), auth: Rc::clone(&auth) });
        let discoveries = Rc::new(Discoveries::new(state.clone()));

        let context = fleet_tools::Context {
            path: Rc::clone(&path),
            discoveries: Rc::clone(&discoveries),
            logs: state.logs(),
            decisions: Default::default(),
        };
        fleet_tools::mount(context, &setup.kept)?;
        let keys = Rc::clone(&auth);
        combined::mount(&robots, &setup.kept, move || keys.check_key_patterns());
        if let Err(error) = command_line::serve(Rc::clone(&path), &setup.address) {
            let warning = format!("`fleet estop` depends on the supervisor alone: {error}");
            robots.supervisor.warn("the e-stop's socket", Some(warning));
        }
        spawn_local(flush_after_calls(Rc::clone(&path)));

        let hub = HubLink::new(Rc::clone(&path));
        let routes = Rc::new(Routes {
            auth,
            path,
            topics,
            state,
            proxy_restarts: setup.generation,
            tickets: Default::default(),
        });
        let (kept, max_files) = (setup.kept.clone(), fleet_os::sys::raise_file_limit());
        let control = Self {
            robots,
            routes,
            hub,
            discoveries,
            receiver,
            kept,
            watched: HashMap::new(),
            server: None,
            max_files,
        };
        control.configure(setup.gateway.clone(), setup.keys.clone());
        Ok(control)
    }

    fn configure(&self, settings: Gateway, keys: keys::Loaded) {
        self.robots.recorder.redactor.replace(Redactor::new(settings.bearer_token.clone()));
        self.routes.path.missions.bearer_token.replace(settings.bearer_token.clone());
        self.robots.set_limits(settings.limits);
        self.discoveries.settings.replace(settings.clone());
        self.routes.auth.configure(settings, keys);
    }

    fn apply(&mut self, message: ToProxy) -> io::Result<()> {
        let (robots, topics) = (&self.robots, &self.routes.topics.topics);
        match message {
            ToProxy::Serve => {
                let listener = TcpListener::from_std(self.receiver.descriptor()?.into())?;
                self.server =
                    Some(spawn_local(transport::serve(listener, Rc::clone(&self.routes), self.max_files)));
                self.kept = Vec::new();
            }
            ToProxy::Configure(settings, keys) => self.configure(*settings, keys),
            ToProxy::Tunnel(url) => self.routes.auth.set_tunnel_url(url),
            ToProxy::Claim { name, claim } => {
                if let Some(bridge) = robots.get(name.as_str()) {
                    bridge.set_claim(claim);
                }
            }
            ToProxy::Declare { name, robot, profile } => match robots.get(name.as_str()) {
                Some(bridge) => bridge.configure(*robot),
                None => robots.add(name.as_str(), *robot).restore(profile.as_deref(), &self.kept),
            },
            ToProxy::TakeOver { name, unfinished, since_stop } => {
                if let Some(bridge) = robots.get(name.as_str()) {
                    bridge.take_over(unfinished, since_stop);
                }
            }
            ToProxy::Remove(name) => {
                robots.remove(name.as_str());
                topics.with(|router| router.remove_robot(name.as_str()));
            }
            ToProxy::State { name, state, returning, may_be_moving, last_exit, restarts, uptime } => {
                if let Some(bridge) = robots.get(name.as_str()) {
                    bridge.restarts.set(restarts);
                    bridge.started.set(uptime.and_then(|uptime| Instant::now().checked_sub(uptime)));
                    bridge.set_state(state, returning, may_be_moving, last_exit);
                    let peer = (state == State::Ready).then(|| directory::peer(&bridge));
                    topics.with(|router| router.set_robot(name.as_str(), peer));
                }
            }
            ToProxy::Attach { name, group, opening } => {
                let (stdin, stdout) = (self.receiver.descriptor()?, self.receiver.descriptor()?);
                if let Some(bridge) = robots.get(name.as_str()) {
                    bridge.attach(group, opening, stdin, stdout)?;
                }
            }
            ToProxy::Detach { name, group, rest } => {
                let Some(bridge) = robots.get(name.as_str()) else { return Ok(()) };
                let released = bridge.release(rest);
                spawn_local(async move {
                    let release = released.await;
                    bridge.tell(|_| FromProxy::Detached { name, group, release });
                });
            }
            ToProxy::Latch { name, count, holds, is_passing, halt } => {
                if let Some(bridge) = robots.get(name.as_str()) {
                    if holds && !is_passing && count != bridge.status().estops {
                        self.routes.path.note_estop();
                    }
                    bridge.latch(count, holds, is_passing, halt);
                }
            }
            ToProxy::Halt { name, count, is_stopped, timeout } => {
                robots
                    .get(name.as_str())
                    .inspect(|bridge| bridge.halt_and_report(count, is_stopped, timeout));
            }
            ToProxy::AtRest(name) => robots.get(name.as_str()).iter().for_each(|bridge| bridge.note_rest()),
            ToProxy::KeyEnded { name, key } => {
                robots.get(name.as_str()).iter().for_each(|bridge| bridge.forget_mover(&key))
            }
            ToProxy::Lease(lease) => self.hub.set_lease(lease),
            ToProxy::ServeHub { name, host, session } => {
                let socket = UnixStream::from_std(self.receiver.descriptor()?.into())?;
                self.hub.serve(&name, &host, session, socket);
            }
            ToProxy::Watch(group) => {
                drop(self.watched.insert(group.pid, (group, self.receiver.descriptor()?)))
            }
            ToProxy::Unwatch(group) => drop(self.watched.remove(&group.pid)),
            ToProxy::Ping(ping) => {
                flush(robots);
                report_approvals(&self.routes.path);
                self.routes.auth.follow_clock();
                topics.report_trouble();
                robots.supervisor.tell(&FromProxy::Pong(ping));
            }
            ToProxy::Taken(id) => robots.supervisor.on_taken(id),
            ToProxy::Answer(id, answer) => robots.supervisor.on_answer(id, answer),
        }
        Ok(())
    }

    /// Ends the fleet's processes when the link to the supervisor closes. After an orderly `fleet down` none
    /// is left, and this only ends the clients' streams.
    async fn end_the_fleet(mut self, mut run: Run) {
        self.hub.set_lease(None);
        self.routes.path.missions.cut_off();
        // Frees the port for the next `fleet up`.
        self.server.iter().for_each(JoinHandle::abort);
        for (group, stderr) in self.watched.into_values() {
            run.groups.push(group);
            // A robot that is landing must be able to write to its stderr.
            if let Ok(mut stderr) = pipe::Receiver::from_owned_fd(stderr) {
                spawn_local(async move { tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await });
            }
        }
        let bridges = self.robots.endpoints();
        join_all(bridges.iter().map(|bridge| bridge.release(true))).await;
        bridges.iter().for_each(|bridge| bridge.retire("is stopped, as the fleet is going down"));
        self.robots.recorder.calls.settle().await;
        let _ = tokio::time::timeout(LAST_HISTORY, self.routes.topics.topics.close()).await;
        run.end(if run.groups.is_empty() { Duration::ZERO } else { LEAVE_AFTER_INPUT }).await;
        tokio::time::sleep(LAST_REPLIES).await;
    }
}
