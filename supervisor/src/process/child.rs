//! A spawned process group, and the supervisor's ends of its pipes.

use std::io::{self, PipeReader};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Instant;

use fleet_config::{Member, Name, Tunnel};
use fleet_ipc::channel::Sender;
use fleet_lifeline::{PATH_VARIABLE, STOP_TIMEOUT_VARIABLE, TOKEN_VARIABLE, UNCLEAN_VARIABLE};
use fleet_os::input::Input;
use fleet_os::processes::{Group, Kind, MARK_VARIABLE};
use fleet_os::random::random_word;
use fleet_os::sys;

use tokio::net::unix::pipe;

use super::output::{Filter, Output};
use super::{Context, Event, relay, tunnel};
use crate::lifecycle::Exit;

pub struct Child {
    pub group: Group,
    pub started: Instant,
    pub stderr: Output,
    pub has_exited: bool,
    /// Identifies this process in events, and a kit robot on its lifeline.
    pub token: String,
    pub lifeline: Option<Sender>,
    /// The command that it has declared for its twin.
    pub twin: Option<Vec<String>>,
    pub tunnel_url: Option<String>,
    pub tunnel_warning: Option<String>,
    /// A robot's stdin and stdout. Holding them is what lets a robot outlive a proxy.
    pipes: Option<(Input, PipeReader)>,
}

impl Child {
    /// The child's ends of the pipes close when this returns; a copy that stayed open would hide end of file.
    pub fn spawn(member: &Member, program: &Path, is_unclean: bool, context: &Context) -> io::Result<Self> {
        let launch = &member.launch;
        let (stderr, its_stderr) = io::pipe()?;
        let token = random_word()?;
        let filter = member.tunnel.clone().map(|tunnel| follow_agent(tunnel, token.clone(), context));
        let stderr = Output::capture(member.name.as_str(), stderr, &context.log, filter)?;
        let mut command = Command::new(program);
        command
            .args(&launch.args)
            .args(member.tunnel.iter().flat_map(|tunnel| tunnel::arguments(tunnel, &context.url)))
            .env_clear()
            .envs(&launch.env)
            .env(MARK_VARIABLE, &context.run.mark)
            .current_dir(&launch.cwd);
        let pipes = if member.robot.is_some() {
            let ((its_stdin, stdin), (stdout, its_stdout)) = (io::pipe()?, io::pipe()?);
            command.env(PATH_VARIABLE, &context.lifeline).env(TOKEN_VARIABLE, &token);
            command.env(STOP_TIMEOUT_VARIABLE, launch.stop_timeout.as_millis().to_string());
            command.envs(is_unclean.then_some((UNCLEAN_VARIABLE, "1")));
            command.stdin(its_stdin).stdout(its_stdout);
            Some((Input::new(stdin.into())?, stdout))
        } else {
            // So that a service such as `fleet mqtt`, or an agent, finds this fleet.
            command
                .env("FLEET_URL", &context.url)
                .envs(context.lifeline.parent().map(|state| (fleet_state::VARIABLE, state)))
                .envs(&launch.env);
            let stdin = match member.name == Name::relay() {
                true => relay::connect(token.clone(), &context.emit)?.into(),
                false => Stdio::null(),
            };
            command.stdin(stdin).stdout(its_stderr.try_clone()?);
            None
        };
        let process = sys::in_own_session(command.stderr(its_stderr)).spawn()?;
        let group = Group::led_by(
            &process,
            launch.stop_timeout,
            if member.robot.is_some() { Kind::Robot } else { Kind::Service },
        );
        Ok(Self {
            group,
            started: Instant::now(),
            stderr,
            has_exited: false,
            token,
            lifeline: None,
            twin: None,
            tunnel_url: None,
            tunnel_warning: None,
            pipes,
        })
    }

    /// Copies of stdin and stdout, for a proxy.
    pub fn lend_pipes(&self) -> io::Result<Vec<OwnedFd>> {
        let (stdin, stdout) = self.pipes.as_ref().ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(vec![stdin.as_fd().try_clone_to_owned()?, stdout.as_fd().try_clone_to_owned()?])
    }

    pub fn discard_abandoned_commands(&self) {
        if let Some((stdin, _)) = &self.pipes {
            stdin.discard_abandoned();
        }
    }

    /// Closes stdin. Stdout is drained, so that an exiting robot neither blocks nor gets SIGPIPE.
    pub fn end_input(&mut self) {
        self.discard_abandoned_commands();
        let stdout =
            self.pipes.take().and_then(|(_, stdout)| pipe::Receiver::from_owned_fd(stdout.into()).ok());
        if let Some(mut stdout) = stdout {
            tokio::task::spawn_local(
                async move { tokio::io::copy(&mut stdout, &mut tokio::io::sink()).await },
            );
        }
    }
}

fn follow_agent(agent: Tunnel, token: String, context: &Context) -> Filter {
    let (emit, local_url) = (context.emit.clone(), context.url.clone());
    Box::new(move |line| {
        if let Some(url) = tunnel::url_in(&agent, line) {
            emit(Event::TunnelUrl { token: token.clone(), url });
        } else if let Some(routes) = tunnel::routes_in(&agent, line, &local_url) {
            emit(Event::TunnelRoutes { token: token.clone(), warning: routes.err() });
        }
        tunnel::without_token(&agent, line)
    })
}

/// Collects every child that has ended, adopted orphans included.
pub fn reap() -> Vec<(i32, Exit)> {
    let exit = |status: ExitStatus| {
        status.code().map_or_else(|| Exit::Signal(status.signal().unwrap_or_default()), Exit::Code)
    };
    std::iter::from_fn(sys::reap_child).map(|(pid, status)| (pid, exit(status))).collect()
}
