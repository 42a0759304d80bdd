use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use fleet_os::processes::Process;
use serde_json::Value;
use tokio::signal::unix::SignalKind;

use super::{Client, SIGKILL, assert_has, until};

pub const ARM: &str = "robots: {arm: {command: $PUPPET}}";
/// `big` reads, `halt` stops, and all else acts.
pub const ARM_AND_LEG: &str = "robots:
  arm: &limb {command: $PUPPET, read_only_tools: [big], stop_tool: {name: halt}}
  leg: *limb";

/// After this long a test's processes are killed, so that whatever waits for one of them fails and does not hang.
const LONGEST_TEST: Duration = Duration::from_secs(300);

/// A folder of its own, with its own list of running fleets.
pub struct Folder {
    root: tempfile::TempDir,
    pub executable: PathBuf,
    _watchdog: mpsc::Sender<()>,
}

pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Folder {
    pub fn empty() -> Self {
        let_children_hear_sighup();
        let root = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let ((_watchdog, ended), path) = (mpsc::channel(), root.path().to_owned());
        std::thread::spawn(move || {
            while ended.recv_timeout(LONGEST_TEST) == Err(RecvTimeoutError::Timeout) {
                kill_processes_in(&path);
            }
        });
        Self { root, executable: env!("CARGO_BIN_EXE_fleet").into(), _watchdog }
    }

    pub fn with(yaml: &str) -> Self {
        let folder = Self::empty();
        folder.write("fleet.yaml", yaml);
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        let puppet = Path::new(env!("CARGO_BIN_EXE_fleet")).with_file_name("examples/puppet");
        assert!(puppet.exists(), "run `cargo build --examples`, or plain `cargo test`");
        std::fs::write(self.path(name), text.replace("$PUPPET", puppet.to_str().unwrap())).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(&self.executable);
        command.args(line.split_whitespace()).current_dir(self.root.path()).stdin(Stdio::null());
        command
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("XDG_STATE_HOME", self.path("state"));
        command
    }

    pub fn run(&self, line: &str) -> Ran {
        Self::finish(&mut self.command(line))
    }

    pub fn finish(command: &mut Command) -> Ran {
        let output = command.output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Ran { code: output.status.code().unwrap(), stdout, stderr }
    }

    /// Runs a command that must succeed, and returns its stdout.
    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        let ran = self.run(line);
        assert_eq!(ran.code, 0, "fleet {line}: {}{}", ran.stdout, ran.stderr);
        ran.stdout
    }

    #[track_caller]
    pub fn fails(&self, line: &str, code: i32, parts: &[&str]) {
        let ran = self.run(line);
        assert_has(&(ran.stdout + &ran.stderr), parts);
        assert_eq!(ran.code, code, "fleet {line}");
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} --json"))).unwrap()
    }

    /// Every live process that works in this folder.
    pub fn processes(&self) -> Vec<i32> {
        processes_in(self.root.path())
    }

    /// The messages that the puppets have read, with this method or tool name.
    pub fn heard(&self, name: &str) -> Vec<Value> {
        let heard = self.read("heard");
        let messages = heard.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        messages.filter(|message| message["method"] == name || message["params"]["name"] == name).collect()
    }

    #[track_caller]
    pub fn wait_until_heard(&self, name: &str, count: usize) {
        until(&format!("the robot has read {name}"), || self.heard(name).len() >= count);
    }

    pub fn up(self) -> TestFleet {
        self.up_with("", |_| {})
    }

    pub fn up_with(self, flags: &str, prepare: impl FnOnce(&mut Command)) -> TestFleet {
        let mut command = self.command(&format!("up --port 0 {flags}"));
        prepare(&mut command);
        let stderr = std::fs::File::create(self.path("up.stderr")).unwrap();
        let mut supervisor = command.stdout(Stdio::piped()).stderr(stderr).spawn().unwrap();
        let mut banner = String::new();
        let mut stdout = BufReader::new(supervisor.stdout.take().unwrap());
        while !banner.contains("The fleet is up") {
            assert_ne!(stdout.read_line(&mut banner).unwrap(), 0, "{}", self.read("up.stderr"));
        }
        let address = banner.rsplit("http://").next().unwrap().split('/').next().unwrap().to_owned();
        TestFleet { folder: self, supervisor, banner, address }
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.run("logs -n 60").stdout);
        }
        kill_processes_in(self.root.path());
    }
}

fn processes_in(folder: &Path) -> Vec<i32> {
    let is_here =
        |pid: &i32| std::fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|cwd| cwd.starts_with(folder));
    Process::all().map(|process| process.pid).filter(is_here).collect()
}

/// All of them were started by the test that made the folder.
fn kill_processes_in(folder: &Path) {
    for pid in processes_in(folder) {
        let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), SIGKILL);
    }
}

/// Under `nohup`, children would inherit that SIGHUP is ignored. They do not inherit a handler, which stays for good.
fn let_children_hear_sighup() {
    if fleet_os::sys::is_ignored(super::Signal::SIGHUP) {
        let listen = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
            drop(runtime.block_on(async { tokio::signal::unix::signal(SignalKind::hangup()).unwrap() }));
        };
        // The test may have a runtime of its own.
        std::thread::spawn(listen).join().unwrap();
    }
}

pub struct TestFleet {
    pub folder: Folder,
    pub supervisor: Child,
    pub banner: String,
    pub address: String,
}

impl std::ops::Deref for TestFleet {
    type Target = Folder;

    fn deref(&self) -> &Folder {
        &self.folder
    }
}

impl TestFleet {
    pub fn up(yaml: &str) -> Self {
        Folder::with(yaml).up()
    }

    pub fn member(&self, name: &str) -> Value {
        let status = self.json("status");
        let members = ["robots", "services"].iter().flat_map(|kind| status[kind].as_array().unwrap());
        members.into_iter().find(|member| member["name"] == name).unwrap_or(&status[name]).clone()
    }

    /// Of a member, the `proxy` or the `supervisor`.
    pub fn pid(&self, name: &str) -> i32 {
        self.member(name)["pid"].as_i64().unwrap_or(0) as i32
    }

    #[track_caller]
    pub fn wait_for_state(&self, name: &str, state: &str) {
        until(&format!("{name} is {state}"), || self.member(name)["state"] == state);
    }

    #[track_caller]
    pub fn wait_until_replaced(&self, name: &str, old: i32) {
        until(&format!("{name} is replaced"), || ![0, old].contains(&self.pid(name)));
        if name != "proxy" {
            self.wait_for_state(name, "ready");
        }
    }

    /// A client of the stateless protocol.
    pub fn client(&self, robot: &str) -> Client {
        Client::new(&self.address, &format!("/{robot}/mcp"))
    }

    /// Makes a key from the rest of a `fleet key add` line, and returns a client of the robot that holds it.
    pub fn holder(&self, robot: &str, key: &str) -> Client {
        self.client(robot).with_token(&self.ok(&format!("key add {key}")))
    }

    /// The lines of `fleet audit` with these flags.
    pub fn audit(&self, flags: &str) -> Vec<Value> {
        self.ok(&format!("audit --json {flags}"))
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// A client of the session protocol, after its handshake.
    pub fn session(&self, robot: &str) -> Client {
        self.client(robot).initialized("2025-11-25")
    }

    pub fn clients(&self, robot: &str) -> [Client; 2] {
        [self.client(robot), self.session(robot)]
    }

    /// Waits for the supervisor to exit, and returns its status.
    pub fn wait(&mut self) -> Option<i32> {
        self.supervisor.wait().unwrap().code()
    }
}
