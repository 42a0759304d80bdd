//! Which fleet a command is for, and the way to its supervisor. No YAML is read here, so a running
//! fleet can be managed while its file is broken.

use std::path::{Path, PathBuf};
use std::time::Duration;

use fleet_control::channel::{self, Receiver, Sender};
use fleet_control::command::{self, Answer, Command, Greeting, Reply};
use fleet_control::state_dir::StateDir;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::error::{Error, Status};

/// The logs are still worth reading when the supervisor is in trouble.
const FLUSH_PATIENCE: Duration = Duration::from_secs(2);
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Target {
    /// From `-f` or `FLEET_FILE`.
    named: Option<PathBuf>,
    pub state: StateDir,
}

/// A supervisor that has said who it is, and awaits one command.
pub struct Conversation {
    pub greeting: Greeting,
    sender: Sender,
    receiver: Receiver,
}

impl Target {
    pub fn new(file: Option<PathBuf>) -> Self {
        let named = file
            .or_else(|| std::env::var_os("FLEET_FILE").filter(|file| !file.is_empty()).map(PathBuf::from));
        Self { state: StateDir::of(file_or_default(named.as_deref())), named }
    }

    pub fn file(&self) -> &Path {
        file_or_default(self.named.as_deref())
    }

    pub fn is_named(&self) -> bool {
        self.named.is_some()
    }

    /// Where nothing points to a fleet, takes this user's only running one.
    pub fn or_only_running(self) -> Result<Self, Error> {
        if self.is_named()
            || self.file().exists()
            || self.state.path().exists()
            || StateDir::moved().is_some()
        {
            return Ok(self);
        }
        match &StateDir::running()[..] {
            [] => Ok(self),
            [only] => Ok(Self { state: only.clone(), ..self }),
            several => Err(Error::usage(format!(
                "several fleets are running; name the file of one with -f{}",
                listed(several)
            ))),
        }
    }

    /// This fleet, and unless a file was named, every other that this user runs.
    pub fn and_all_running(&self) -> Vec<Self> {
        let own = self.state.path().canonicalize().ok();
        let others = if self.named.is_none() { StateDir::running() } else { Vec::new() };
        let others = others.into_iter().filter(|other| other.path().canonicalize().ok() != own);
        [self.state.clone()].into_iter().chain(others).map(|state| Self { named: None, state }).collect()
    }

    pub async fn status(&self) -> Result<command::Status, Error> {
        match self.ask(Command::Status).await? {
            Reply::Status(status) => Ok(*status),
            other => Err(unexpected(&other)),
        }
    }

    /// Has a running fleet write out what it holds.
    pub async fn flush_logs(&self) {
        let _ = tokio::time::timeout(FLUSH_PATIENCE, self.ask(Command::FlushLogs)).await;
    }

    /// `None` if the fleet is not running.
    pub async fn greet(&self) -> Result<Option<Conversation>, Error> {
        let conversation = self.greet_with(|_| {}).await?;
        conversation.iter().try_for_each(|conversation| self.check_file(&conversation.greeting))?;
        Ok(conversation)
    }

    /// For an e-stop: wakes a supervisor that Ctrl-Z has suspended, and minds no file's name.
    pub async fn greet_urgently(&self) -> Result<Option<Conversation>, Error> {
        self.greet_with(|supervisor| _ = kill(supervisor, Signal::SIGCONT)).await
    }

    async fn greet_with(&self, prepare: impl FnOnce(Pid)) -> Result<Option<Conversation>, Error> {
        let stream = match self.state.connect() {
            Ok(stream) => stream,
            Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
                return Err(Error::failed(format!(
                    "{} is another user's; run this as that user",
                    self.state.path().display()
                )));
            }
            Err(_) => return Ok(None),
        };
        stream.set_nonblocking(true)?;
        let stream = tokio::net::UnixStream::from_std(stream)?;
        // Zero, from another pid namespace, would mean our own process group.
        if let Some(pid @ 1..) = stream.peer_cred().ok().and_then(|peer| peer.pid()) {
            prepare(Pid::from_raw(pid));
        }
        let (sender, mut receiver) = channel::open(stream);
        let greeting: Greeting = match tokio::time::timeout(GREETING_TIMEOUT, receiver.receive()).await {
            Ok(Ok(greeting)) => greeting,
            Ok(Err(_)) => return Ok(None),
            Err(_) => {
                return Err(Error::failed(
                    "the supervisor does not answer; if Ctrl-Z suspended `fleet up`, resume it with fg",
                ));
            }
        };
        greeting.check().map_err(Error::failed)?;
        Ok(Some(Conversation { greeting, sender, receiver }))
    }

    /// Files in one folder share a state folder, and a command must not land on the other's fleet.
    fn check_file(&self, greeting: &Greeting) -> Result<(), Error> {
        if let (Some(Ok(named)), Ok(running)) =
            (self.named.as_ref().map(std::fs::canonicalize), std::fs::canonicalize(&greeting.file))
            && named != running
        {
            let (named, running) = (named.display(), running.display());
            return Err(Error::usage(format!(
                "the fleet that runs here is {running}, not {named}; name that one with -f"
            )));
        }
        Ok(())
    }

    pub async fn ask(&self, command: Command) -> Result<Reply, Error> {
        self.greet().await?.ok_or_else(|| self.not_running())?.ask(command).await
    }

    pub fn not_running(&self) -> Error {
        let running = StateDir::running();
        let others = if running.is_empty() {
            String::new()
        } else {
            format!(", or name the file of a running one with -f{}", listed(&running))
        };
        let file = self.file().display();
        match self.file().exists() {
            true => {
                Error::failed(format!("the fleet of {file} is not running; start it with `fleet up`{others}"))
            }
            false => {
                let status = if self.named.is_some() { Status::Usage } else { Status::Failed };
                let next_step = match running.is_empty() {
                    true => "start one with `fleet init` and `fleet up`".to_owned(),
                    false => format!("name the file of a running one with -f{}", listed(&running)),
                };
                Error::new(status, format!("there is no {file}, and its fleet is not running; {next_step}"))
            }
        }
    }
}

impl Conversation {
    pub async fn ask(mut self, command: Command) -> Result<Reply, Error> {
        self.sender.send(&command);
        let cut = |_| {
            Error::new(
                Status::Unknown,
                "outcome unknown: the supervisor ended before it answered; see `fleet logs proxy`",
            )
        };
        Ok(self.receiver.receive::<Answer>().await.map_err(cut)??)
    }
}

pub fn unexpected(reply: &Reply) -> Error {
    Error::failed(format!("the supervisor answered another question: {reply:?}"))
}

fn file_or_default(named: Option<&Path>) -> &Path {
    named.unwrap_or(Path::new("fleet.yaml"))
}

fn listed(fleets: &[StateDir]) -> String {
    let describe = |state: &StateDir| match state.path().with_file_name("fleet.yaml") {
        file if file.is_file() && StateDir::at(file.with_file_name(".fleet")) == *state => {
            format!("\n  {}", file.display())
        }
        _ => format!("\n  one keeps its state in {}", state.path().display()),
    };
    fleets.iter().map(describe).collect()
}
