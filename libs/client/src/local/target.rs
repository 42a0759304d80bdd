//! Which fleet a command is for, and how to connect to its supervisor. No YAML is read here, so a running
//! fleet can be managed while its file is broken.

use std::path::{Path, PathBuf};
use std::time::Duration;

use fleet_ipc::channel::{self, Receiver, Sender};
use fleet_ipc::command::{self, Answer, Command, Greeting, Reply};
use fleet_state::StateDir;
use fleet_state::running::Address;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::net::UnixStream;

use super::{Error, Status};

/// Short, since the logs are still worth reading when the supervisor does not answer.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Target {
    /// The fleet file, if `-f` or `FLEET_FILE` names one.
    named: Option<PathBuf>,
    pub state: StateDir,
    /// The address of a fleet that runs from the file, but keeps its state elsewhere than in `state`.
    address: Option<Address>,
    /// Whether to resume a supervisor that Ctrl-Z has suspended.
    wakes: bool,
}

/// A supervisor that has said who it is, and awaits one command.
pub struct ControlConnection {
    pub greeting: Greeting,
    sender: Sender,
    receiver: Receiver,
}

impl Target {
    pub fn new(file: Option<PathBuf>) -> Self {
        let named = file
            .or_else(|| std::env::var_os("FLEET_FILE").filter(|file| !file.is_empty()).map(PathBuf::from));
        Self { state: StateDir::of(file_or_default(named.as_deref())), named, address: None, wakes: false }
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

    /// Finds the file's fleet even if `up` had a `FLEET_STATE_DIR` that this shell lacks. A command that
    /// opens the state folder must also [`Target::check_state`].
    pub fn wherever_its_state(self) -> Result<Self, Error> {
        match &self.of_same_file()[..] {
            [] => Ok(self),
            [only] => {
                let own = StateDir::running().into_iter().find(|state| only.is_of(state));
                Ok(Self { address: Some(only.clone()), state: own.unwrap_or(self.state), ..self })
            }
            _ => Err(Error::usage(format!(
                "several fleets run from {}; set FLEET_STATE_DIR as it was for the `fleet up` of one",
                self.file().display()
            ))),
        }
    }

    /// Finds the fleet both from another folder and with its state elsewhere.
    pub fn find(self) -> Result<Self, Error> {
        self.or_only_running()?.wherever_its_state()
    }

    /// Fails if the fleet runs, but its state folder was not found.
    pub fn check_state(&self) -> Result<(), Error> {
        if self.address.is_some() && self.state.connect().is_err() {
            let advice = "set FLEET_STATE_DIR as it was for its `fleet up`";
            return Err(Error::usage(format!("this fleet keeps its state in another folder; {advice}")));
        }
        Ok(())
    }

    /// Fails if there is neither a fleet file nor any state.
    pub fn check_exists(&self) -> Result<(), Error> {
        if self.file().exists() || self.state.path().exists() { Ok(()) } else { Err(self.not_running()) }
    }

    /// Fails if the fleet runs the first release, which would misread what was added since.
    pub async fn check_release(&self) -> Result<(), Error> {
        let greeting = self.greet_any().await.ok().flatten().map(|connection| connection.greeting);
        if greeting.is_some_and(|it| it.is_of_first_release()) {
            let advice = "run `fleet down` and `fleet up`, and then this command again";
            return Err(Error::failed(format!(
                "the running fleet is of the first release, which lacks this; {advice}"
            )));
        }
        Ok(())
    }

    /// The fleets of this file, unless the one that has the state folder is among them or was asked for by name.
    fn of_same_file(&self) -> Vec<Address> {
        let own = if StateDir::moved().is_none() { Address::of_file(self.file()) } else { Vec::new() };
        if own.iter().any(|address| address.is_of(&self.state)) { Vec::new() } else { own }
    }

    /// Resumes a suspended supervisor on connecting. For a command that may carry a stop, or must not be left
    /// to take effect after one.
    pub fn waking(self) -> Self {
        Self { wakes: true, ..self }
    }

    /// Every fleet of the file and, unless a file was named, every other that this user runs. A
    /// fleet may appear twice.
    pub fn and_all_running(&self) -> Vec<Self> {
        let target = |state, address| Self { named: None, state, address, wakes: true };
        let others = if self.named.is_none() { StateDir::running() } else { Vec::new() };
        let by_state = [self.state.clone()].into_iter().chain(others).map(|state| target(state, None));
        by_state
            .chain(
                Address::of_file(self.file())
                    .into_iter()
                    .map(|address| target(self.state.clone(), Some(address))),
            )
            .collect()
    }

    pub async fn status(&self) -> Result<command::Status, Error> {
        match self.ask(Command::Status).await? {
            Reply::Status(status) => Ok(*status),
            other => Err(unexpected(&other)),
        }
    }

    /// Has a running fleet write out its buffered log lines.
    pub async fn flush_logs(&self) {
        let _ = tokio::time::timeout(FLUSH_TIMEOUT, self.ask(Command::FlushLogs)).await;
    }

    /// Connects to the supervisor and checks its greeting. `None` if the fleet is not running.
    pub async fn greet(&self) -> Result<Option<ControlConnection>, Error> {
        let connection = self.greet_any().await?;
        connection.iter().try_for_each(|connection| self.check_file(&connection.greeting))?;
        Ok(connection)
    }

    /// Like [`Target::greet`], but takes the fleet that has the state folder, whichever file it runs from.
    pub async fn greet_any(&self) -> Result<Option<ControlConnection>, Error> {
        let Some((_, stream)) = self.connect()? else { return Ok(None) };
        let (sender, mut receiver) = channel::open(stream);
        let greeting = receive_greeting(&mut receiver).await?;
        greeting.iter().try_for_each(Greeting::check).map_err(Error::failed)?;
        Ok(greeting.map(|greeting| ControlConnection { greeting, sender, receiver }))
    }

    /// Gives the supervisor's pid with the connection. `None` if the fleet is not running.
    pub fn connect(&self) -> Result<Option<(Option<i32>, UnixStream)>, Error> {
        let stream = match self.address.as_ref().map_or_else(|| self.state.connect(), Address::connect) {
            Ok(stream) => stream,
            Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
                let folder = self.state.path().display();
                return Err(Error::failed(format!("{folder} is another user's; run this as that user")));
            }
            Err(_) => return Ok(None),
        };
        stream.set_nonblocking(true)?;
        let stream = UnixStream::from_std(stream)?;
        // A peer in another pid namespace shows as pid 0, which `kill` takes for our own process group.
        let pid = stream.peer_cred().ok().and_then(|peer| peer.pid()).filter(|pid| *pid > 0);
        if let Some(pid) = pid.filter(|_| self.wakes) {
            let _ = kill(Pid::from_raw(pid), Signal::SIGCONT);
        }
        Ok(Some((pid, stream)))
    }

    /// Connects to the proxy's e-stop socket, for when the supervisor does not answer.
    pub fn connect_to_proxy(&self) -> Option<UnixStream> {
        let supervisor = self.address.clone().or_else(|| Address::of_state(&self.state).pop())?;
        UnixStream::from_std(supervisor.of_proxy().connect().ok()?).ok()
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
                Error::new(
                    status,
                    format!("there is no {file}, and a fleet of that file is not running; {next_step}"),
                )
            }
        }
    }
}

impl ControlConnection {
    pub async fn ask(mut self, command: Command) -> Result<Reply, Error> {
        self.sender.send(&command);
        receive_reply(&mut self.receiver).await
    }
}

/// Reads the supervisor's greeting, of whatever release. `None` if the supervisor has just ended.
pub async fn receive_greeting(receiver: &mut Receiver) -> Result<Option<Greeting>, Error> {
    let silent = |_| {
        Error::failed("the supervisor does not answer; if Ctrl-Z suspended `fleet up`, resume it with fg")
    };
    Ok(tokio::time::timeout(GREETING_TIMEOUT, receiver.receive()).await.map_err(silent)?.ok())
}

pub async fn receive_reply(receiver: &mut Receiver) -> Result<Reply, Error> {
    let cut = |_| {
        Error::new(
            Status::Unknown,
            "outcome unknown: the supervisor ended before it answered; see `fleet logs proxy`",
        )
    };
    Ok(receiver.receive::<Answer>().await.map_err(cut)??)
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
