//! The proxy's process: started, pinged, and replaced when it dies or stops answering.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use fleet_ipc::channel;
use fleet_ipc::command::Greeting;
use fleet_ipc::link::{MAX_KEPT, Setup, ToProxy};
use fleet_os::processes::{Group, Kind, Process};
use fleet_os::sys;
use fleet_state::logs;
use nix::sys::signal::Signal;
use tokio::sync::oneshot;

use super::log::Log;
use super::output::Output;
use super::{Emit, Event};
use crate::lifecycle::Exit;
use crate::lifecycle::backoff::Backoff;

const EXECUTABLE: &str = "fleet-proxy";
const PING_INTERVAL: Duration = Duration::from_millis(500);
/// Pings are counted, not timed, so that a pause of the supervisor is not blamed on the proxy. A proxy
/// that is merely starved of CPU gets this many; one that a signal has stopped gets one.
const MAX_MISSED_PINGS: u32 = 10;
/// How long a proxy may take to acknowledge an e-stop.
const ESTOP_TIMEOUT: Duration = Duration::from_millis(250);
/// Caps the proxy's restart backoff low, since no robot is served without a proxy.
const MAX_DELAY: Duration = Duration::from_secs(1);
/// How long a proxy that is no longer needed may take to send its last replies.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Proxy {
    /// How many proxies have come before the current one.
    pub generation: u64,
    /// Whether any proxy of this run has answered a ping.
    pub has_answered: bool,
    executable: Executable,
    running: Option<Running>,
    backoff: Backoff,
    /// When to ping a running proxy, or start the next.
    deadline: Instant,
    kept: VecDeque<(String, String)>,
    last_ping: u64,
    awaiting_pong: Vec<(u64, oneshot::Sender<()>)>,
}

struct Running {
    group: Group,
    started: Instant,
    /// `None` once the proxy has been told to exit.
    sender: Option<channel::Sender>,
    stderr: Output,
    missed_pings: u32,
    /// The ping that was sent after an e-stop, until it is answered.
    demanded: Option<u64>,
    exit: Option<Exit>,
    has_hung_up: bool,
    /// The proxy's warnings for `fleet status`, by subject.
    warnings: BTreeMap<String, Vec<String>>,
}

impl Proxy {
    pub fn locate() -> Result<Self, String> {
        Ok(Self {
            generation: 0,
            has_answered: false,
            executable: Executable::locate()?,
            running: None,
            backoff: Backoff::new(fastrand::u64(..)),
            deadline: Instant::now(),
            kept: VecDeque::new(),
            last_ping: 0,
            awaiting_pong: Vec::new(),
        })
    }

    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    pub fn group_and_start(&self) -> Option<(Group, Instant)> {
        self.running.as_ref().map(|running| (running.group, running.started))
    }

    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    pub fn was_replaced_on_disk(&self) -> bool {
        self.executable.is_replaced()
    }

    pub fn spawn(&mut self, greeting: &Greeting, setup: &Setup, log: &Log, emit: &Emit) -> io::Result<Group> {
        self.deadline = Instant::now() + PING_INTERVAL;
        let (near, far) = std::os::unix::net::UnixStream::pair()?;
        let (stderr, its_stderr) = io::pipe()?;
        let stderr = Output::capture(logs::PROXY, stderr, log, None)?;
        near.set_nonblocking(true)?;
        let (sender, mut receiver) = channel::open(tokio::net::UnixStream::from_std(near)?);
        let mut command = self.executable.command();
        command.stdin(OwnedFd::from(far)).stdout(Stdio::null()).stderr(its_stderr);
        let group = Group::led_by(&sys::in_own_session(&mut command).spawn()?, LEAVE_TIMEOUT, Kind::Proxy);

        sender.send(greeting);
        sender.send(setup);
        let emit = emit.clone();
        tokio::task::spawn_local(async move {
            while let Ok(message) = receiver.receive().await {
                emit(Event::FromProxy(message));
            }
            emit(Event::ProxyHungUp);
        });
        let (started, sender) = (Instant::now(), Some(sender));
        self.running = Some(Running {
            group,
            started,
            sender,
            stderr,
            missed_pings: 0,
            demanded: None,
            exit: None,
            has_hung_up: false,
            warnings: BTreeMap::new(),
        });
        Ok(group)
    }

    /// Drops the message if no proxy runs; the next one is sent the whole state.
    pub fn send(&self, message: &ToProxy) {
        self.send_with(message, Vec::new());
    }

    pub fn send_with(&self, message: &ToProxy, descriptors: Vec<OwnedFd>) {
        if let Some(Running { sender: Some(sender), .. }) = &self.running {
            sender.send_with(message, descriptors);
        }
    }

    pub fn kept(&self) -> Vec<(String, String)> {
        self.kept.iter().cloned().collect()
    }

    pub fn keep(&mut self, key: String, value: String) {
        self.kept.retain(|(kept, _)| *kept != key);
        self.kept.push_back((key, value));
        if self.kept.len() > MAX_KEPT {
            self.kept.pop_front();
        }
    }

    pub fn warn(&mut self, subject: String, warnings: Vec<String>) {
        if let Some(running) = &mut self.running {
            running.warnings.insert(subject, warnings);
            running.warnings.retain(|_, warnings| !warnings.is_empty());
        }
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.running.iter().flat_map(|running| running.warnings.values().flatten().cloned())
    }

    /// The receiver fires when the proxy has dealt with all that was sent before, or is gone.
    pub fn ping(&mut self) -> oneshot::Receiver<()> {
        let (waiter, pong) = oneshot::channel();
        if self.is_running() {
            self.last_ping += 1;
            self.send(&ToProxy::Ping(self.last_ping));
            self.awaiting_pong.push((self.last_ping, waiter));
        }
        pong
    }

    pub fn on_pong(&mut self, ping: u64) {
        self.has_answered = true;
        self.awaiting_pong.retain(|(awaited, _)| *awaited > ping);
        if let Some(running) = &mut self.running {
            running.missed_pings = 0;
            running.demanded.take_if(|demanded| *demanded <= ping);
        }
    }

    /// Pings the proxy after an e-stop. One that does not answer within `ESTOP_TIMEOUT` is replaced.
    pub fn demand_pong(&mut self) {
        self.ping();
        match &mut self.running {
            None => self.deadline = Instant::now(),
            Some(running) if running.is_frozen() => running.kill(),
            Some(running) if running.demanded.is_none() => {
                running.demanded = Some(self.last_ping);
                self.deadline = Instant::now() + ESTOP_TIMEOUT;
            }
            Some(_) => {}
        }
        self.backoff.reset();
    }

    /// Pings the proxy, and kills it if it has stopped answering. Called at [`Proxy::deadline`].
    pub fn check(&mut self) {
        self.deadline = Instant::now() + PING_INTERVAL;
        let Some(running) = &mut self.running else { return };
        let is_silent =
            running.demanded.is_some() || (running.missed_pings >= MAX_MISSED_PINGS && self.has_answered);
        if running.sender.is_none() || is_silent || (running.missed_pings > 0 && running.is_frozen()) {
            running.kill();
        }
        running.missed_pings += 1;
        self.ping();
    }

    /// Kills the proxy, so that the next one is started.
    pub fn replace(&self, why: &str) {
        self.running.iter().for_each(|running| running.kill_because(why));
    }

    /// Closes the link, upon which the proxy finishes its replies and exits.
    pub fn dismiss(&mut self) {
        if self.running.as_mut().and_then(|running| running.sender.take()).is_some() {
            self.deadline = Instant::now() + LEAVE_TIMEOUT;
        }
    }

    pub fn on_exit(&mut self, pid: i32, exit: Exit) {
        if let Some(running) = self.running.as_mut().filter(|running| running.group.pid == pid) {
            running.exit = Some(exit);
        }
    }

    /// Notes that the link has closed. A proxy that lives on then misses its pings, and is killed.
    pub fn on_hang_up(&mut self) {
        self.running.iter_mut().for_each(|running| running.has_hung_up = true);
    }

    /// The group, exit and last stderr lines of a proxy that has been reaped and whose messages have all been
    /// read. Only then may the robots' pipes go to another.
    pub fn take_exit(&mut self) -> Option<(Group, Exit, Vec<String>)> {
        let over = self.running.take_if(|running| running.has_hung_up && running.exit.is_some())?;
        self.generation += 1;
        self.awaiting_pong.clear();
        self.deadline = Instant::now() + self.backoff.after(over.started.elapsed()).min(MAX_DELAY);
        Some((over.group, over.exit?, over.stderr.finish()))
    }
}

impl Running {
    fn is_frozen(&self) -> bool {
        Process::with_pid(self.group.pid).is_some_and(|process| process.frozen)
    }

    fn kill(&self) {
        self.kill_because("has stopped answering");
    }

    fn kill_because(&self, why: &str) {
        if self.exit.is_none() {
            tracing::warn!("pid {} {why}; killing it", self.group.pid);
            self.group.signal(Signal::SIGKILL);
        }
    }
}

/// The proxy's executable, held open so that a replacement proxy is of the same build after an upgrade.
struct Executable {
    path: PathBuf,
    file: File,
}

impl Executable {
    fn locate() -> Result<Self, String> {
        let path = fleet_config::executables_folder().unwrap_or_default().join(EXECUTABLE);
        match File::open(&path) {
            Ok(file) => Ok(Self { path, file }),
            Err(error) => Err(format!(
                "cannot open {}: {error}; it must stand beside fleet, so run `cargo build` or install all the executables together",
                path.display()
            )),
        }
    }

    fn is_replaced(&self) -> bool {
        let inode =
            |metadata: io::Result<std::fs::Metadata>| metadata.ok().map(|file| (file.dev(), file.ino()));
        inode(self.path.metadata()) != inode(self.file.metadata())
    }

    fn command(&self) -> Command {
        let original = sys::path_of(&self.file).filter(|_| self.is_replaced());
        let mut command = Command::new(original.as_ref().unwrap_or(&self.path));
        command.arg0(&self.path);
        // The proxy gets the few secrets that it needs over the link.
        for secret in fleet_config::SECRETS {
            command.env_remove(secret);
        }
        command
    }
}
