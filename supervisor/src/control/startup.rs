//! Startup: the lock, the cleanup after a killed run, the sockets and the stored state.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener};
use std::rc::Rc;
use std::sync::mpsc::SyncSender;
use std::time::Duration;

use fleet_config::{Config, Overrides};
use fleet_credentials::keys::{self, GRANTS_FILE};
use fleet_credentials::signer::Signer;
use fleet_ipc::command::Greeting;
use fleet_os::net::on_this_machine;
use fleet_os::processes::Run;
use fleet_os::random::random_word;
use fleet_os::sys;
use fleet_state::running::Address;
use fleet_state::{CONTROL, LIFELINE, StateDir};
use nix::sys::signal::Signal;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::task::TaskTracker;

use super::fleet::{Event, Events, Fleet, Phase};
use super::hosts;
use super::sockets::Sockets;
use super::storage::{RUN_FILE, SIGNER_FILE, Storage};
use crate::estop::{Latch, latch};
use crate::process::log::Log;
use crate::process::member::Member;
use crate::process::proxy::Proxy;
use crate::process::{Context, Notice};

/// How long a client may take no data, or not acknowledge any, before it loses its connection.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(60);

pub async fn prepare(
    mut config: Config,
    overrides: Overrides,
    notices: SyncSender<Notice>,
) -> Result<Fleet, String> {
    sys::raise_file_limit();
    sys::adopt_orphans();
    let proxy = Proxy::locate()?;
    let state = StateDir::of(&config.file);
    let unusable = |error: io::Error| {
        format!(
            "cannot use {}: {error}; make it writable, or move it with FLEET_STATE_DIR",
            state.path().display()
        )
    };
    // Looks for the abstract socket first: a running fleet whose folder was just removed has no lock file.
    let lock = if Address::of_state(&state).is_empty() { state.lock().map_err(unusable)? } else { None };
    let lock = lock.ok_or_else(|| {
        format!(
            "a fleet is already running from {}; see it with `fleet status` or stop it with `fleet down` \
             (a second fleet in one folder needs its own FLEET_STATE_DIR)",
            state.path().display()
        )
    })?;
    for file in [latch::FILE, SIGNER_FILE, GRANTS_FILE] {
        fleet_config::check_version_of(&state.path().join(file), 1)?;
    }
    let stored = hosts::Stored::load(&state, config.hosts.is_some())?;
    config.set_joined(stored.membership.is_some())?;
    let log = Log::start(state.clone());
    log.receive_diagnostics();
    let unclean = end_survivors(&state, |news| {
        tracing::info!("{news}");
        let _ = notices.try_send(Notice::Line(news));
    });
    let unclean = unclean.await?;
    let listener = listen(config.listen)?;

    let (events, inbox) = tokio::sync::mpsc::unbounded_channel();
    forward_signals(&events).map_err(|error| format!("cannot handle signals: {error}"))?;
    let random = || random_word().map_err(|error| error.to_string());
    let sockets = Sockets {
        greeting: Greeting::new(&config.file),
        address: Address::new(&config.file, &state, &random()?),
        events: events.clone(),
        conversations: TaskTracker::new(),
    };
    let in_folder = [state.listen(CONTROL).map_err(unusable)?, state.listen(LIFELINE).map_err(unusable)?];
    sockets.serve(in_folder).map_err(unusable)?;
    if let Err(error) = sockets.serve_address() {
        tracing::warn!("commands will not find the fleet without its state folder: {error}");
    }

    if let Err(error) = state.register() {
        tracing::warn!("commands run from other folders will need -f: {error}");
    }
    let run = Run::new(random()?);
    // Stored before any child exists, so that the next `fleet up` can find every child by the run's mark.
    let _ = state.store(RUN_FILE, &run);

    let url =
        format!("http://{}", on_this_machine(listener.local_addr().map_err(|error| error.to_string())?));
    let (latch, lifeline) = (Latch::load(&state), state.path().join(LIFELINE));
    let mut fleet = Fleet {
        members: config.members.iter().map(|member| Member::new(member.clone(), unclean, &latch)).collect(),
        context: Context {
            proxy,
            relay: Default::default(),
            log,
            notices,
            url,
            lifeline,
            run,
            is_run_stored: true,
            is_up: false,
            alerts: Default::default(),
            emit: Rc::new(move |event| drop(events.send(Event::Process(event)))),
        },
        signer: signer(&state).map_err(|error| error.to_string())?,
        keys: keys::load(&state).into(),
        // Clients whose grants are lost sign in again.
        grants: state.load(GRANTS_FILE, 1).ok().flatten(),
        started: std::time::Instant::now(),
        phase: Phase::Running,
        stops: Vec::new(),
        awaiting_down: Vec::new(),
        failure: None,
        revoked_keys: Vec::new(),
        approvals: Vec::new(),
        unused_links: Vec::new(),
        going_down: None,
        tunnel_url: None,
        hub: None,
        joined: None,
        awaits_first_contact: true,
        awaiting_relay: Default::default(),
        is_serving: false,
        storage: Storage::new(state, lock, &config.file),
        config,
        overrides,
        latch,
        listener,
        inbox,
        sockets,
    };
    fleet.follow_roles(stored);
    Ok(fleet)
}

/// Ends what a killed fleet left behind; the caller holds the lock. Returns whether the last run ended
/// without bringing every robot to rest.
pub async fn end_survivors(state: &StateDir, tell: impl Fn(String)) -> Result<bool, String> {
    fleet_config::check_version_of(&state.path().join(RUN_FILE), 1)?;
    let Ok(Some(run)) = state.load::<Run>(RUN_FILE, 1) else { return Ok(false) };
    if run.has_live_supervisor() {
        return Ok(false);
    }
    if run.has_working_proxy() {
        tell("waiting for the last run's proxy to bring its robots to rest".to_owned());
        run.let_proxy_finish().await;
    }
    if let count @ 1.. = run.survivors().len() {
        tell(format!("ending {count} process(es) that the last run left behind"));
    }
    match run.end(Duration::ZERO).await.first() {
        None => Ok(true),
        Some(stuck) => Err(format!(
            "process {} of the last run survives SIGKILL and may still drive a robot; end it, or restart the machine",
            stuck.pid
        )),
    }
}

fn listen(address: SocketAddr) -> Result<TcpListener, String> {
    let listener = TcpListener::bind(address).map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => format!(
            "cannot listen on {address}: the port is already in use; stop the program that has it, or choose another with --port"
        ),
        _ => format!("cannot listen on {address}: {error}; correct `listen` in fleet.yaml, or use --port"),
    })?;
    sys::tune_listener(&listener, CLIENT_TIMEOUT)
        .map_err(|error| format!("cannot listen on {address}: {error}"))?;
    Ok(listener)
}

/// Loads or makes the signing key. It is stored so that sessions outlive `fleet down`; with a full disk they
/// only outlive a proxy.
fn signer(state: &StateDir) -> io::Result<Signer> {
    let stored = state.load(SIGNER_FILE, 1).ok().flatten();
    stored.map_or_else(|| Signer::random().inspect(|new| drop(state.store(SIGNER_FILE, new))), Ok)
}

fn forward_signals(events: &Events) -> io::Result<()> {
    // SIGXFSZ is caught only so that a log over `ulimit -f` fails a write instead of killing the process.
    for kind in
        [Signal::SIGCHLD, Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT, Signal::SIGXFSZ]
    {
        if kind == Signal::SIGHUP && sys::is_ignored(kind) {
            continue;
        }
        let (mut arrivals, events) = (signal(SignalKind::from_raw(kind as i32))?, events.clone());
        tokio::task::spawn_local(async move {
            while arrivals.recv().await.is_some() && events.send(Event::Signal(kind)).is_ok() {}
        });
    }
    Ok(())
}
