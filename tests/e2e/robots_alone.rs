//! Each robot executable on its own, started as a desktop MCP client starts it. Everything is on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, UdpSocket};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

pub const TELLO: &str = env!("CARGO_BIN_EXE_tello-mcp");
const TUMBLLER: &str = env!("CARGO_BIN_EXE_tumbller-mcp");
const FAKEROVER: &str = env!("CARGO_BIN_EXE_fakerover-mcp");
pub const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Process {
    child: Child,
    pub stdout: Receiver<String>,
    pub stderr: Receiver<String>,
    next_id: u64,
    pub early_replies: Vec<Value>,
}

impl Process {
    pub fn spawn(program: &str, args: &[&str], env: &[(&str, &str)]) -> Self {
        let mut command = Command::new(program);
        command.args(args).env_clear().envs(env.iter().copied()).current_dir("/");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().expect("the executable starts");
        let (stdout, stderr) = (lines(child.stdout.take()), lines(child.stderr.take()));
        Self { child, stdout, stderr, next_id: 0, early_replies: Vec::new() }
    }

    pub fn robot(program: &str, args: &[&str], env: &[(&str, &str)]) -> Self {
        let mut robot = Self::spawn(program, args, env);
        robot.initialize();
        robot
    }

    fn initialize(&mut self) -> Value {
        let client = json!({"name": "test", "version": "1"});
        let params = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client});
        let result = self.request("initialize", params);
        self.write(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        result
    }

    pub fn write(&mut self, message: Value) {
        let stdin = self.child.stdin.as_mut().expect("stdin is open");
        stdin.write_all(format!("{message}\n").as_bytes()).expect("the robot reads");
    }

    pub fn cancel(&mut self, id: u64) {
        self.write(
            json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}}),
        );
    }

    pub fn send(&mut self, method: &str, params: Value) -> u64 {
        self.next_id += 1;
        self.write(json!({"jsonrpc": "2.0", "id": self.next_id, "method": method, "params": params}));
        self.next_id
    }

    pub fn result(&mut self, id: u64) -> Value {
        loop {
            if let Some(reply) = self.early_replies.iter().find(|reply| reply["id"] == id) {
                return reply.get("result").unwrap_or_else(|| panic!("{reply}")).clone();
            }
            let line = self.stdout.recv_timeout(TIMEOUT).expect("a reply");
            self.early_replies.push(serde_json::from_str(&line).expect("only JSON on stdout"));
        }
    }

    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        self.result(id)
    }

    pub fn begin(&mut self, tool: &str, arguments: Value) -> u64 {
        self.send("tools/call", json!({"name": tool, "arguments": arguments}))
    }

    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        let id = self.begin(tool, arguments);
        self.result(id)
    }

    /// The body of a call that must succeed.
    pub fn ok(&mut self, tool: &str, arguments: Value) -> Value {
        let result = self.call(tool, arguments);
        assert_eq!(result["isError"], false, "{result}");
        assert_eq!(result["content"][0]["text"], result["structuredContent"].to_string());
        result["structuredContent"].clone()
    }

    /// Waits for a log line that contains `text`, and returns the lines before it.
    pub fn logs(&self, text: &str) -> Vec<String> {
        let next =
            || self.stderr.recv_timeout(TIMEOUT).unwrap_or_else(|_| panic!("no log line has {text:?}"));
        std::iter::repeat_with(next).take_while(|line| !line.contains(text)).collect()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id().cast_signed()), signal).expect("the process exists");
    }

    pub fn end_input(&mut self) {
        self.child.stdin = None;
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        loop {
            match self.stdout.recv_timeout(TIMEOUT) {
                Ok(_) => {}
                Err(RecvTimeoutError::Disconnected) => return self.child.wait().expect("a status").code(),
                Err(RecvTimeoutError::Timeout) => panic!("the process did not exit"),
            }
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

fn lines(pipe: Option<impl Read + Send + 'static>) -> Receiver<String> {
    let (sender, receiver) = mpsc::channel();
    let lines = BufReader::new(pipe.expect("a pipe")).lines();
    thread::spawn(move || lines.map_while(Result::ok).try_for_each(|line| sender.send(line)));
    receiver
}

#[track_caller]
pub fn assert_fails(result: &Value, words: &str, delivery: Option<&str>) {
    let body = &result["structuredContent"];
    assert_eq!((&result["isError"], &body["status"]), (&json!(true), &json!("error")), "{result}");
    assert!(body["message"].as_str().is_some_and(|message| message.contains(words)), "{result}");
    assert_eq!(result["_meta"]["fleet/delivery"].as_str(), delivery, "{result}");
}

pub fn free_udp_port() -> String {
    UdpSocket::bind("127.0.0.1:0").and_then(|socket| socket.local_addr()).expect("a port").port().to_string()
}

#[test]
fn every_robot_describes_itself_alike_in_both_protocols_and_on_the_command_line() {
    let stateless = json!({"_meta": {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
        "io.modelcontextprotocol/clientInfo": {"name": "test", "version": "1"},
    }});
    for (program, name, stop_tool, stop) in [
        (TELLO, "DJI Tello Drone", "tello_land", json!({})),
        (TUMBLLER, "Tumbller Self-Balancing Robot", "tumbller_move", json!({"direction": "stop"})),
        (FAKEROVER, "FakeRover-Finland-01", "fakerover_move", json!({"direction": "stop"})),
    ] {
        let output = Command::new(program).args(["--simulate", "--describe"]).env_clear().output().unwrap();
        let described: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(described["metadata"]["simulated"], true);
        let tools = described["tools"].as_array().unwrap();
        let stops: Vec<_> = tools.iter().filter(|tool| tool["_meta"]["fleet/stop"] == stop).collect();
        assert_eq!(stops[0]["name"], stop_tool);

        let mut old = Process::spawn(program, &["--simulate"], &[]);
        let hello = old.initialize();
        assert_eq!(hello["serverInfo"]["name"], name);
        assert_eq!(hello["instructions"], format!("Control and monitor: {name}"));
        assert_eq!(hello["capabilities"]["experimental"]["fleet/robot"], described["metadata"]);
        assert_eq!(old.request("tools/list", json!({}))["tools"], described["tools"]);

        let mut new = Process::spawn(program, &["--simulate"], &[]);
        assert_eq!(new.request("server/discover", stateless.clone())["capabilities"], hello["capabilities"]);
        assert_eq!(new.request("tools/list", stateless.clone())["tools"], described["tools"]);
        let mut late = stateless.clone();
        late["name"] = tools[0]["name"].clone();
        late["arguments"] = if program == TELLO { json!({}) } else { json!({"direction": "left"}) };
        late["_meta"]["fleet/deadline"] = json!(1);
        assert_fails(&new.request("tools/call", late), "deadline", Some("not_sent"));
        new.end_input();
        assert_eq!(new.exit_code(), Some(0));
    }
}

#[test]
fn a_bad_address_is_a_usage_error() {
    for (program, variable, value, hint) in [
        (TELLO, "TELLO_HOST", "localhost", "IP or IP:PORT"),
        (TELLO, "TELLO_STATE_PORT", "0", "state-port"),
        (TUMBLLER, "TUMBLLER_URL", "127.0.0.1", "http://HOST"),
        (FAKEROVER, "FAKEROVER_URL", "http://127.0.0.1:99999", "1-65535"),
    ] {
        let mut robot = Process::spawn(program, &["--simulate"], &[(variable, value)]);
        robot.logs(hint);
        assert_eq!(robot.exit_code(), Some(2));
    }
}

#[test]
fn robots_answer_with_their_devices_off() {
    let silent = UdpSocket::bind("127.0.0.1:0").unwrap();
    let host = silent.local_addr().unwrap().to_string();
    let mut tello = Process::robot(TELLO, &["--host", &host, "--state-port", &free_udp_port()], &[]);
    assert_eq!(tello.ok("tello_is_online", json!({})), json!({"online": false}));
    assert_fails(&tello.call("tello_takeoff", json!({})), "switch it on", Some("not_sent"));

    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut rover = Process::robot(TUMBLLER, &[], &[("TUMBLLER_URL", &format!("http://{closed}"))]);
    assert_eq!(rover.ok("tumbller_is_online", json!({})), json!({"online": false}));
    assert_fails(
        &rover.call("tumbller_move", json!({"direction": "left"})),
        "cannot reach",
        Some("not_sent"),
    );

    for mut robot in [tello, rover] {
        robot.end_input();
        assert_eq!(robot.exit_code(), Some(0));
    }
}

#[test]
fn both_rovers_drive_and_sense_and_stop_before_they_exit() {
    for (program, key, body) in
        [(TUMBLLER, "tumbller", "\r\n"), (FAKEROVER, "fakerover", "<h1>Motor: back</h1>")]
    {
        let mut rover = Process::robot(program, &["--simulate"], &[]);
        let reading = rover.ok(&format!("{key}_get_temperature_humidity"), json!({}));
        assert!((22.0..23.0).contains(&reading["temperature"].as_f64().unwrap()), "{reading}");
        assert_eq!(rover.ok(&format!("{key}_is_online"), json!({})), json!({"online": true}));
        let moved = rover.ok(&format!("{key}_move"), json!({"direction": "back"}));
        assert_eq!(moved, json!({"status": "ok", "body": body, "duration_s": 2, "ended": false}));
        rover.end_input();
        rover.logs("simulator: /motor/stop");
        assert_eq!(rover.exit_code(), Some(0));
    }
}

#[test]
fn a_rover_finishes_one_move_before_the_next_but_stops_at_once() {
    let simulator = Process::spawn(FAKEROVER, &["sim", "--port", "0"], &[]);
    let url = simulator.stdout.recv_timeout(TIMEOUT).unwrap();
    let mut rover = Process::robot(FAKEROVER, &["--url", &url], &[]);
    let started = Instant::now();
    rover.ok("fakerover_move", json!({"direction": "left"}));
    rover.ok("fakerover_move", json!({"direction": "forward"}));
    assert!(started.elapsed() >= Duration::from_secs(1));

    let waiting = rover.begin("fakerover_move", json!({"direction": "back"}));
    let stop =
        json!({"name": "fakerover_move", "arguments": {"direction": "stop"}, "_meta": {"fleet/deadline": 1}});
    assert_eq!(rover.request("tools/call", stop)["isError"], false);
    assert_fails(&rover.result(waiting), "stop", Some("not_sent"));
    assert_eq!(simulator.logs("/motor/stop"), ["simulator: /motor/left", "simulator: /motor/forward"]);
}

#[test]
fn a_move_that_is_waited_for_reports_progress_and_halts_when_cancelled() {
    let mut rover = Process::robot(TUMBLLER, &["--simulate"], &[]);
    let arguments = json!({"direction": "forward", "wait": true});
    let params = json!({"name": "tumbller_move", "arguments": arguments, "_meta": {"progressToken": 1}});
    let call = rover.send("tools/call", params);
    assert!(rover.stdout.recv_timeout(TIMEOUT).unwrap().contains("notifications/progress"));
    rover
        .write(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": call}}));
    rover.logs("simulator: /motor/stop");
}

#[test]
fn a_rover_takes_photos_only_with_a_camera() {
    let simulator = Process::spawn(TUMBLLER, &["sim", "--port", "0", "--sim-camera"], &[]);
    let [url, camera] = [(); 2].map(|()| simulator.stdout.recv_timeout(TIMEOUT).unwrap());
    let mut rover = Process::robot(TUMBLLER, &["--url", &url], &[("TUMBLLER_CAMERA_URL", &camera)]);
    assert_eq!(rover.call("tumbller_get_photo", json!({}))["content"][0]["mimeType"], "image/jpeg");
    let mut blind = Process::robot(TUMBLLER, &["--simulate"], &[]);
    assert_fails(&blind.call("tumbller_get_photo", json!({})), "Unknown tool", Some("not_sent"));
}

#[test]
fn a_rover_that_hangs_up_leaves_the_outcome_unknown() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut rover =
        Process::robot(TUMBLLER, &["--url", &format!("http://{}", listener.local_addr().unwrap())], &[]);
    let call = rover.begin("tumbller_move", json!({"direction": "forward"}));
    let request = BufReader::new(listener.accept().unwrap().0).lines().next().unwrap().unwrap();
    assert!(request.starts_with("GET /motor/forward "));
    drop(listener);
    assert_fails(&rover.result(call), "may have acted", Some("unknown"));
    rover.end_input();
    assert_eq!(rover.exit_code(), Some(1));
}
