//! One twin: a throwaway process that stands for a robot, and gets nothing of the robot's but its live state.

use std::io;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use fleet_config::Launch;
use fleet_ipc::mission::{self, Original};
use fleet_lifeline::{ADVANCE_METHOD, TWIN_VARIABLE};
use fleet_mcp::declaration::{Capability, Declaration};
use fleet_mcp::{Revision, code, key};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::watch;
use tokio::time::timeout;

const START_TIMEOUT: Duration = Duration::from_secs(30);
const CALL_TIMEOUT: Duration = Duration::from_secs(120);
/// A twin on real time sits out this much of each pause.
const MAX_PAUSE: Duration = Duration::from_secs(10);
const MAX_LINE: u64 = 64 << 20;
/// A host's word may start only these here, since with `--simulate` no flag makes them reach anything.
const BUNDLED: [&str; 4] = ["tello-mcp", "ros2-mcp", "tumbller-mcp", "fakerover-mcp"];

pub struct Twin {
    pub declaration: Value,
    /// That of its robot.
    pub call_timeout: Duration,
    /// For a twin on real time, how far it has come in the mission.
    pub time: Duration,
    _process: Child,
    stdin: ChildStdin,
    stdout: BufReader<ChildStdout>,
    last_words: watch::Receiver<String>,
    last_id: u64,
    /// What the stateless protocol wants in the `_meta` of each request.
    envelope: Value,
    state_uri: Option<Value>,
}

impl Twin {
    pub async fn start(original: &Original) -> Result<Self, String> {
        let launch = match original.twin.clone().ok_or("it has no twin; give it `rehearse` in fleet.yaml")? {
            mission::Twin::Configured(launch) | mission::Twin::Declared(launch, _) => launch,
            mission::Twin::Far(command) => {
                bundled(command).ok_or("its twin is on its host, and is not one of fleet's own robots")?
            }
        };
        let mut twin =
            Self::spawn(&launch, original).map_err(|error| format!("its twin cannot be started: {error}"))?;
        twin.connect().await.map_err(|why| format!("its twin did not start: {why}"))?;
        let is_harmless = twin.declaration["simulated"] == true || !Declaration(&twin.declaration).moves();
        match is_harmless || matches!(original.twin, Some(mission::Twin::Configured(_))) {
            true => Ok(twin),
            false => Err("its twin does not say that it is simulated, and was not called".to_owned()),
        }
    }

    fn spawn(launch: &Launch, original: &Original) -> io::Result<Self> {
        let mut command = Command::new(launch.locate().map_err(io::Error::other)?);
        command.args(&launch.args).current_dir(&launch.cwd).env_clear().envs(&launch.env).kill_on_drop(true);
        command.env(
            TWIN_VARIABLE,
            json!({"state": original.state, "simulated": original.is_simulated}).to_string(),
        );
        // By this mark `fleet down` finds a twin that has outlived its runner.
        command.envs(
            std::env::var_os(fleet_os::processes::MARK_VARIABLE)
                .map(|mark| (fleet_os::processes::MARK_VARIABLE, mark)),
        );
        let mut process =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let (Some(stdin), Some(stdout), Some(stderr)) =
            (process.stdin.take(), process.stdout.take(), process.stderr.take())
        else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        let (said, last_words) = watch::channel(String::new());
        tokio::spawn(async move {
            let (mut stderr, mut line) = (BufReader::new(stderr), Vec::new());
            while (&mut stderr).take(1000).read_until(b'\n', &mut line).await.is_ok_and(|count| count > 0) {
                said.send_replace(
                    String::from_utf8_lossy(std::mem::take(&mut line).trim_ascii()).into_owned(),
                );
            }
        });
        let (stdout, declaration, envelope) = (BufReader::new(stdout), Value::Null, json!({}));
        Ok(Self {
            declaration,
            call_timeout: original.call_timeout,
            time: Duration::ZERO,
            _process: process,
            stdin,
            stdout,
            last_words,
            last_id: 0,
            envelope,
            state_uri: None,
        })
    }

    async fn connect(&mut self) -> Result<(), String> {
        let hello = json!({"protocolVersion": Revision::Jun2025.as_str(), "capabilities": {}, "clientInfo": fleet_mcp::identity()});
        let mut greeting = self.exchange("initialize", hello, START_TIMEOUT).await?;
        if greeting.get("result").is_some() {
            self.write(json!({"method": "notifications/initialized"})).await;
        } else {
            self.envelope =
                json!({key::PROTOCOL_VERSION: Revision::NEWEST.as_str(), key::CLIENT_CAPABILITIES: {}});
            greeting = self.exchange("server/discover", json!({}), START_TIMEOUT).await?;
        }
        let capabilities = &greeting["result"]["capabilities"];
        self.declaration = capabilities["experimental"][key::ROBOT].clone();
        if capabilities.get("resources").is_some() {
            let listed = self.ask("resources/list", json!({})).await.unwrap_or_default();
            let state = listed["resources"].as_array().into_iter().flatten().find(|it| it["name"] == "state");
            self.state_uri = state.map(|state| state["uri"].clone());
        }
        self.advance(Duration::ZERO).await.map(drop)
    }

    /// Lets the twin reach `time`. Gives its own time, if that is virtual.
    pub async fn advance(&mut self, time: Duration) -> Result<Option<Duration>, String> {
        if !Declaration(&self.declaration).lists(Capability::VirtualTime) {
            if Declaration(&self.declaration).moves() {
                tokio::time::sleep(time.saturating_sub(self.time).min(MAX_PAUSE)).await;
            }
            self.time = self.time.max(time);
            return Ok(None);
        }
        let answer = self.ask(ADVANCE_METHOD, json!({"to_ms": time.as_millis() as u64})).await?;
        Ok(answer["now_ms"].as_u64().map(Duration::from_millis))
    }

    pub async fn state(&mut self) -> Value {
        let Some(uri) = self.state_uri.clone() else { return Value::Null };
        let read = self.ask("resources/read", json!({"uri": uri})).await.unwrap_or_default();
        read["contents"][0]["text"]
            .as_str()
            .and_then(|text| serde_json::from_str(text).ok())
            .unwrap_or_default()
    }

    /// Gives the result, unless the call has failed.
    pub async fn call(&mut self, params: Value) -> Result<Value, String> {
        let result = self.ask("tools/call", params).await?;
        let outcome = fleet_mcp::wire::Outcome::Result(fleet_mcp::wire::Object::of(&result));
        outcome.reason().map_or(Ok(result), Err)
    }

    async fn ask(&mut self, method: &str, params: Value) -> Result<Value, String> {
        let mut answer = self.exchange(method, params, CALL_TIMEOUT).await?;
        let error = answer["error"]["message"].as_str().unwrap_or("its twin gave no result").to_owned();
        answer.get_mut("result").map(Value::take).ok_or(error)
    }

    async fn exchange(&mut self, method: &str, mut params: Value, limit: Duration) -> Result<Value, String> {
        self.envelope
            .as_object()
            .into_iter()
            .flatten()
            .for_each(|(key, value)| params["_meta"][key] = value.clone());
        self.last_id += 1;
        let exchange = async {
            self.write(json!({"id": self.last_id, "method": method, "params": params})).await;
            self.read_answer().await
        };
        match timeout(limit, exchange).await {
            Ok(Some(answer)) => Ok(answer),
            Ok(None) => {
                let _ = timeout(Duration::from_secs(1), self.last_words.wait_for(|_| false)).await;
                Err(format!("its twin ended: {}", *self.last_words.borrow()))
            }
            Err(_) => Err(format!("its twin gave no answer within {} s", limit.as_secs())),
        }
    }

    async fn read_answer(&mut self) -> Option<Value> {
        loop {
            let mut line = Vec::new();
            (&mut self.stdout)
                .take(MAX_LINE)
                .read_until(b'\n', &mut line)
                .await
                .ok()
                .filter(|count| *count > 0)?;
            let message: Value = serde_json::from_slice(&line).unwrap_or_default();
            match (message.get("id"), message.get("method")) {
                (Some(id), None) if *id == self.last_id => return Some(message),
                (Some(id), Some(_)) => {
                    let error = json!({"code": code::METHOD_NOT_FOUND, "message": "nobody can be asked in a rehearsal"});
                    self.write(json!({"id": id, "error": error})).await;
                }
                _ => {}
            }
        }
    }

    /// A twin that has ended shows at its stdout.
    async fn write(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        let _ = self.stdin.write_all(format!("{message}\n").as_bytes()).await;
    }
}

fn bundled(command: Vec<String>) -> Option<Launch> {
    let (program, flags) = command.split_first()?;
    let name = BUNDLED.into_iter().find(|name| Path::new(program).ends_with(name))?;
    let flags = flags.iter().filter(|flag| *flag != "--simulate").cloned();
    Some(Launch::bare(
        [name, "--simulate"].map(String::from).into_iter().chain(flags).collect(),
        Path::new("/"),
    ))
}
