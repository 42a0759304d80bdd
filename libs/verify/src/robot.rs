//! One process of the driver under test, and all that can be seen of it.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use fleet_lifeline::{
    LAST_STATE_PREFIX, Order, PATH_VARIABLE, Report, SIMULATED_DEVICE_VARIABLE, TOKEN_VARIABLE,
    UNCLEAN_VARIABLE,
};
use fleet_mcp::{Revision, key};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixListener;
use tokio::process::{Child, ChildStdin, Command};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::lifeline::{self, Lifeline};
use crate::plan::{Call, Plan};

/// The longest motion that can be tested with.
pub const ACTION_TIMEOUT: Duration = Duration::from_secs(120);
pub const POLL_INTERVAL: Duration = Duration::from_millis(10);
const START_TIMEOUT: Duration = Duration::from_secs(60);
const READ_TIMEOUT: Duration = Duration::from_secs(5);
const KILL_AFTER: Duration = Duration::from_secs(2);
const MAX_LINE: u64 = 16 << 20;
const LAST_LINES: usize = 8;

#[derive(PartialEq)]
pub enum Start {
    Clean,
    /// The last process may have left the device moving.
    Unclean,
}

#[derive(Clone)]
pub struct Answer {
    pub at: Instant,
    message: Value,
}

impl Answer {
    pub fn failure(&self) -> Option<String> {
        let result = &self.message["result"];
        let texts = [
            &result["structuredContent"]["message"],
            &result["content"][0]["text"],
            &self.message["error"]["message"],
        ];
        let text = texts.into_iter().find_map(Value::as_str).unwrap_or("no reason given");
        (result.is_null() || result["isError"] == true).then(|| format!("{text:.300}"))
    }

    pub fn is_not_sent(&self) -> bool {
        self.failure().is_some() && self.message["result"]["_meta"][key::DELIVERY] == "not_sent"
    }
}

#[derive(Default)]
struct Output {
    answers: HashMap<u64, Option<Answer>>,
    last_state: Option<Value>,
    last_lines: VecDeque<String>,
    /// How many of stdout and stderr have ended.
    ended: usize,
}

pub struct Robot<'a> {
    plan: &'a Plan,
    child: Child,
    group: Pid,
    stdin: Option<ChildStdin>,
    output: watch::Sender<Output>,
    lifeline: watch::Sender<Lifeline>,
    last_id: u64,
    /// What the stateless protocol wants on each request.
    envelope: Value,
    state_uri: Option<String>,
    _folder: tempfile::TempDir,
}

impl<'a> Robot<'a> {
    pub fn spawn(plan: &'a Plan, start: Start) -> Result<Self, String> {
        Self::try_spawn(plan, start).map_err(|error| format!("cannot start the driver: {error}"))
    }

    fn try_spawn(plan: &'a Plan, start: Start) -> io::Result<Self> {
        let (folder, token) = (tempfile::tempdir_in("/tmp")?, fleet_os::random::random_word()?);
        let (socket, lifeline) = (folder.path().join("lifeline"), watch::Sender::default());
        tokio::spawn(lifeline::serve(UnixListener::bind(&socket)?, token.clone(), lifeline.clone()));
        let (program, arguments) = plan.command.split_first().ok_or(io::ErrorKind::NotFound)?;
        let mut command = Command::new(program);
        command
            .args(arguments)
            .env(PATH_VARIABLE, socket)
            .env(TOKEN_VARIABLE, token)
            .env_remove(UNCLEAN_VARIABLE);
        command.env(SIMULATED_DEVICE_VARIABLE, format!("verify-{}", std::process::id())).process_group(0);
        command.envs((start == Start::Unclean).then_some((UNCLEAN_VARIABLE, "1")));
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let (Some(pid), Some(stdout), Some(stderr)) = (child.id(), child.stdout.take(), child.stderr.take())
        else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        let output = watch::Sender::default();
        tokio::spawn(read_lines(stdout, output.clone(), Output::take_message));
        tokio::spawn(read_lines(stderr, output.clone(), Output::take_log_line));
        let (group, stdin, envelope) = (Pid::from_raw(pid.cast_signed()), child.stdin.take(), json!({}));
        Ok(Self {
            plan,
            child,
            group,
            stdin,
            output,
            lifeline,
            last_id: 0,
            envelope,
            state_uri: None,
            _folder: folder,
        })
    }

    /// Shakes hands in either protocol, and finds the state.
    pub async fn connect(&mut self) -> Result<(), String> {
        let mut greeting = self.ask("initialize", fleet_mcp::initialize_params(), START_TIMEOUT).await;
        if greeting.is_ok() {
            self.write(json!({"method": "notifications/initialized"})).await;
        } else {
            self.envelope =
                json!({key::PROTOCOL_VERSION: Revision::NEWEST.as_str(), key::CLIENT_CAPABILITIES: {}});
            greeting = self.ask("server/discover", json!({}), READ_TIMEOUT).await;
        }
        let greeting = greeting.map_err(|why| format!("the MCP handshake {why}{}", self.last_words()))?;
        if self.plan.action.is_none() {
            return Ok(());
        } else if !self.plan.is_real
            && greeting["capabilities"]["experimental"][key::ROBOT]["simulated"] != true
        {
            return Err(
                "its --describe says that it is simulated, but its handshake does not; it was not moved"
                    .into(),
            );
        }
        let listed = self.ask("resources/list", json!({}), READ_TIMEOUT).await.unwrap_or_default();
        let state = listed["resources"].as_array().into_iter().flatten().find(|it| it["name"] == "state");
        self.state_uri = state.and_then(|state| state["uri"].as_str()).map(str::to_owned);
        Ok(())
    }

    pub async fn state(&mut self) -> Result<Value, String> {
        let uri =
            self.state_uri.clone().ok_or("it has no resource named state, by which it could be judged")?;
        let read = self.ask("resources/read", json!({"uri": uri}), READ_TIMEOUT).await;
        let read = read.map_err(|why| format!("a read of its state {why}"))?;
        let text = read["contents"][0]["text"].as_str().unwrap_or_default();
        serde_json::from_str(text).map_err(|_| "its state is not JSON".to_owned())
    }

    pub async fn is_moving(&mut self) -> Result<bool, String> {
        let state = self.state().await?;
        state["moving"].as_bool().ok_or_else(|| {
            format!("its state must have \"moving\", true or false, and is {:.200}", state.to_string())
        })
    }

    pub async fn is_moving_once_online(&mut self) -> Result<bool, String> {
        let deadline = Instant::now() + self.plan.rest_timeout;
        while self.state().await?["online"] == false && Instant::now() < deadline {
            sleep(POLL_INTERVAL).await;
        }
        self.is_moving().await
    }

    /// Waits until the device is online and still.
    pub async fn until_ready(&mut self) -> Result<(), String> {
        let deadline = Instant::now() + self.plan.rest_timeout;
        while self.state().await?["online"] == false || self.is_moving().await? {
            if Instant::now() > deadline {
                return Err(format!("the device is offline, or moves unasked{}", self.last_words()));
            }
            sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }

    pub async fn send_call(&mut self, call: &Call) -> u64 {
        self.send_call_with(call, json!({})).await
    }

    pub async fn send_call_with(&mut self, call: &Call, meta: Value) -> u64 {
        self.send("tools/call", json!({"name": call.name, "arguments": call.arguments, "_meta": meta})).await
    }

    pub async fn cancel(&mut self, id: u64) {
        self.write(json!({"method": "notifications/cancelled", "params": {"requestId": id}})).await;
    }

    pub async fn answer(&self, id: u64, limit: Duration) -> Option<Answer> {
        let is_settled = |output: &Output| output.answer(id).is_some() || output.ended == 2;
        _ = timeout(limit, self.output.subscribe().wait_for(is_settled)).await;
        self.output.borrow().answer(id).cloned()
    }

    /// The error completes a sentence about the request.
    pub async fn success(&self, id: u64, limit: Duration) -> Result<Answer, String> {
        let answer = self.answer(id, limit).await.ok_or("got no answer")?;
        answer.failure().map_or(Ok(answer), |why| Err(format!("failed: {why}")))
    }

    async fn ask(&mut self, method: &str, params: Value, limit: Duration) -> Result<Value, String> {
        let id = self.send(method, params).await;
        self.success(id, limit).await.map(|mut answer| answer.message["result"].take())
    }

    async fn send(&mut self, method: &str, mut params: Value) -> u64 {
        for (name, value) in self.envelope.as_object().into_iter().flatten() {
            params["_meta"][name] = value.clone();
        }
        self.last_id += 1;
        self.output.send_modify(|output| _ = output.answers.insert(self.last_id, None));
        self.write(json!({"id": self.last_id, "method": method, "params": params})).await;
        self.last_id
    }

    async fn write(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        if let Some(stdin) = &mut self.stdin {
            _ = timeout(READ_TIMEOUT, stdin.write_all(format!("{message}\n").as_bytes())).await;
        }
    }

    pub async fn has_lifeline(&self) -> bool {
        timeout(KILL_AFTER, self.lifeline.subscribe().wait_for(|it| it.sender.is_some())).await.is_ok()
    }

    pub fn order(&self, order: Order) {
        self.lifeline.borrow().sender.iter().for_each(|sender| sender.send(&order));
    }

    pub async fn report(&self, limit: Duration, is_wanted: impl Fn(&Report) -> bool) -> Option<Report> {
        let find = |lifeline: &Lifeline| lifeline.reports.iter().find(|report| is_wanted(report)).cloned();
        _ = timeout(limit, self.lifeline.subscribe().wait_for(|lifeline| find(lifeline).is_some())).await;
        find(&self.lifeline.borrow())
    }

    pub fn cut_lifeline(&self) {
        self.lifeline.send_modify(|lifeline| lifeline.sender = None);
    }

    pub fn end_input(&mut self) {
        self.stdin = None;
    }

    pub fn signal(&self, signal: Signal) {
        _ = killpg(self.group, signal);
    }

    /// Waits for the pipes too, since a wrapper may exit before the driver does.
    async fn exit(&mut self, limit: Duration) -> Option<ExitStatus> {
        let exit = async {
            _ = self.output.subscribe().wait_for(|output| output.ended == 2).await;
            self.child.wait().await.ok()
        };
        timeout(limit, exit).await.ok().flatten()
    }

    /// Waits for the exit, and fails unless the driver says that its device is at rest.
    pub async fn exit_at_rest(&mut self) -> Result<(), String> {
        let limit = self.plan.rest_timeout;
        let status = self.exit(limit).await.ok_or_else(|| format!("it had not exited after {limit:?}"))?;
        match self.report(Duration::ZERO, |report| matches!(report, Report::Rested { .. })).await {
            Some(Report::Rested { failure: Some(why) }) => {
                Err(format!("it could not confirm rest: {why:.300}"))
            }
            None if !status.success() => Err(format!("it ended with {status}")),
            _ => Ok(()),
        }
    }

    pub fn last_state(&self) -> Option<Value> {
        self.output.borrow().last_state.clone()
    }

    pub fn last_words(&self) -> String {
        self.output.borrow().last_lines.iter().flat_map(|line| ["\n  | ", line]).collect()
    }

    /// Stops the device and ends the process, whatever the driver gets wrong. Returns whether it claims rest.
    pub async fn end(&mut self) -> bool {
        if let Some(stop) = &self.plan.stop {
            let id = self.send_call(stop).await;
            self.answer(id, if self.stdin.is_some() { self.plan.rest_timeout } else { Duration::ZERO }).await;
        }
        self.end_input();
        let is_at_rest = self.exit_at_rest().await.is_ok();
        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            if self.exit(Duration::ZERO).await.is_none() {
                self.signal(signal);
                self.exit(KILL_AFTER).await;
            }
        }
        // Ends whatever the driver has left behind in its group.
        self.signal(Signal::SIGKILL);
        is_at_rest && self.last_state().is_none_or(|state| state["moving"] != true)
    }
}

impl Output {
    fn answer(&self, id: u64) -> Option<&Answer> {
        self.answers.get(&id)?.as_ref()
    }

    fn take_message(&mut self, line: &str) {
        let message: Value = serde_json::from_str(line).unwrap_or_default();
        let id = message["id"].as_u64().filter(|_| message.get("method").is_none());
        if let Some(answer) = id.and_then(|id| self.answers.get_mut(&id)) {
            answer.get_or_insert(Answer { at: Instant::now(), message });
        }
    }

    fn take_log_line(&mut self, line: &str) {
        if let Some(state) = line.strip_prefix(LAST_STATE_PREFIX) {
            self.last_state = serde_json::from_str(state).ok();
        }
        self.last_lines.push_back(format!("{:.300}", line.trim_end()));
        if self.last_lines.len() > LAST_LINES {
            self.last_lines.pop_front();
        }
    }
}

async fn read_lines(
    pipe: impl AsyncRead + Unpin,
    output: watch::Sender<Output>,
    take: fn(&mut Output, &str),
) {
    let (mut pipe, mut line) = (BufReader::new(pipe), Vec::new());
    while (&mut pipe).take(MAX_LINE).read_until(b'\n', &mut line).await.is_ok_and(|length| length > 0) {
        output.send_modify(|output| take(output, &String::from_utf8_lossy(&line)));
        line.clear();
    }
    output.send_modify(|output| output.ended += 1);
}
