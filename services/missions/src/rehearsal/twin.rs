//! One twin: a throwaway process that stands for a robot, and gets nothing of the robot's but its live state.

use std::io;
use std::path::Path;
use std::time::Duration;

use fleet_client::stdio::Server;
use fleet_config::Launch;
use fleet_ipc::mission::{self, Original};
use fleet_lifeline::{ADVANCE_METHOD, TWIN_VARIABLE};
use fleet_mcp::declaration::{Capability, Declaration};
use fleet_mcp::key;
use fleet_os::processes::MARK_VARIABLE;
use serde_json::{Value, json};

const START_TIMEOUT: Duration = Duration::from_secs(30);
const CALL_TIMEOUT: Duration = Duration::from_secs(120);
/// A twin on real time sits out this much of each pause.
const MAX_PAUSE: Duration = Duration::from_secs(10);
/// A host's word may start only these here, since with `--simulate` no flag makes them reach anything.
const BUNDLED: [&str; 4] = ["tello-mcp", "ros2-mcp", "tumbller-mcp", "fakerover-mcp"];

pub struct Twin {
    pub declaration: Value,
    /// That of its robot.
    pub call_timeout: Duration,
    /// For a twin on real time, how far it has come in the mission.
    pub time: Duration,
    server: Server,
    state_uri: Option<Value>,
}

impl Twin {
    pub async fn start(original: &Original) -> Result<Self, String> {
        let no_twin = "it has no twin; if it is on this computer, give it `rehearse` in fleet.yaml";
        let launch = match original.twin.clone().ok_or(no_twin)? {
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
        let mut command = launch.command().map_err(io::Error::other)?;
        let start = json!({"state": original.state, "simulated": original.is_simulated});
        command.env(TWIN_VARIABLE, start.to_string());
        // By this mark `fleet down` finds a twin that has outlived its runner.
        command.envs(std::env::var_os(MARK_VARIABLE).map(|mark| (MARK_VARIABLE, mark)));
        Ok(Self {
            declaration: Value::Null,
            call_timeout: original.call_timeout,
            time: Duration::ZERO,
            server: Server::spawn(command)?,
            state_uri: None,
        })
    }

    async fn connect(&mut self) -> Result<(), String> {
        let capabilities = self.server.connect(START_TIMEOUT).await.map_err(|why| format!("it {why}"))?;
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
        let answer = self.server.exchange(method, params, CALL_TIMEOUT).await;
        let mut answer = answer.map_err(|why| format!("its twin {why}"))?;
        let error = answer["error"]["message"].as_str().unwrap_or("its twin gave no result").to_owned();
        answer.get_mut("result").map(Value::take).ok_or(error)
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
