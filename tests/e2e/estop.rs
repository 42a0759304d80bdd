//! A stop gets through, says truthfully what came of it, and holds until a person resumes.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::support::*;

const DRONE: &str = "robots: {tello: {command: tello-mcp, args: [--simulate]}}";
const HALTING: &str = "robots: {arm: {command: $PUPPET, stop_tool: {name: halt}, read_only_tools: [echo]}}";

fn results(report: &Value) -> Vec<(&str, &str)> {
    let robots = report["robots"].as_array().unwrap().iter();
    robots.map(|robot| (robot["name"].as_str().unwrap(), robot["result"].as_str().unwrap())).collect()
}

/// A simulated drone in a process of its own, so that it outlives its driver.
struct Sky {
    simulator: Child,
    folder: Folder,
    flags: String,
}

impl Sky {
    fn new() -> Self {
        let folder = Folder::empty();
        let port = std::net::UdpSocket::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
        let mut command = Command::new(env!("CARGO_BIN_EXE_tello-mcp"));
        command.args(["sim", "--port", "0", "--state-port", &port]).current_dir(folder.path(""));
        let log = std::fs::File::create(folder.path("log")).unwrap();
        let mut simulator = command.stdout(Stdio::piped()).stderr(log).spawn().unwrap();
        let address = BufReader::new(simulator.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { simulator, folder, flags: format!("--host {address} --state-port {port}") }
    }

    fn fleet_with_a_drone_aloft(&self, wrapper: &str) -> TestFleet {
        let command =
            wrapper.replace("DRIVER", &format!("{} {}", env!("CARGO_BIN_EXE_tello-mcp"), self.flags));
        let fleet = TestFleet::up(&format!(
            "robots: {{tello: {{command: [sh, -c, '{command}'], stop_timeout: 400ms}}}}"
        ));
        fleet.client("tello").ok("tello_takeoff", json!({}));
        fleet
    }

    fn has_heard(&self, command: &str) -> bool {
        self.folder.read("log").contains(&format!("simulator: {command}"))
    }
}

impl Drop for Sky {
    fn drop(&mut self) {
        let _ = self.simulator.kill().and_then(|()| self.simulator.wait());
    }
}

#[test]
fn a_drone_in_mid_move_lands_and_takes_no_action_until_resumed() {
    let fleet = TestFleet::up(DRONE);
    let pilot = fleet.session("tello");
    pilot.ok("tello_takeoff", json!({}));
    let mut flight = pilot.begin("tello_move", json!({"direction": "forward", "distance": 500}));
    until("it flies", || fleet.ok("logs tello").contains("simulator: forward 500"));

    let report = fleet.session("fleet").ok("fleet_estop", json!({}));
    assert_eq!(results(&report), [("tello", "stopped")]);
    assert_eq!(delivery(&flight.result()), "unknown");
    assert_eq!(pilot.ok("tello_get_status", json!({}))["is_flying"], false);
    assert_has(text(&pilot.call("tello_takeoff", json!({}))), &["not sent", "fleet resume"]);
    pilot.ok("tello_land", json!({}));
    assert_eq!(fleet.client("fleet").at("/fleet").get().message()["robots"][0]["estop"], true);

    assert_eq!(fleet.ok("resume"), "resumed tello\n");
    pilot.ok("tello_takeoff", json!({}));
}

#[test]
fn the_latch_outlives_the_robot_the_proxy_and_the_fleet() {
    let fleet = TestFleet::up(HALTING);
    let is_held = |fleet: &TestFleet| {
        fleet.client("arm").ok("echo", json!({}));
        (
            fleet.member("arm")["estop"] == true,
            delivery(&fleet.client("arm").call("big", json!({}))) == "not_sent",
        )
    };
    fleet.write("fleet.yaml", "broken: [");
    assert_eq!(results(&fleet.json("estop")), [("arm", "stopped")]);
    assert_eq!(fleet.heard("halt").len(), 1);
    fleet.write("fleet.yaml", &HALTING.replace("robots: {", "robots: {leg: {command: $PUPPET}, "));
    fleet.ok("reload");
    assert_eq!(fleet.member("leg")["estop"], true);

    for name in ["arm", "proxy"] {
        let pid = fleet.pid(name);
        signal(pid, SIGKILL);
        fleet.wait_until_replaced(name, pid);
        assert_eq!(is_held(&fleet), (true, true));
    }
    fleet.ok("down");
    let fleet = fleet.folder.up();
    assert_eq!(is_held(&fleet), (true, true));
    fleet.ok("resume arm");
    assert_eq!((is_held(&fleet), &fleet.member("leg")["estop"]), ((false, false), &json!(true)));
}

#[test]
fn the_report_is_truthful_for_each_kind_of_robot() {
    let fleet = TestFleet::up(
        "robots:
  jammed: {command: $PUPPET, stop_tool: {name: halt}}
  plain: {command: $PUPPET}
  ghost: {command: no-such-mcp}
  off: {command: tumbller-mcp, args: [--url, 'http://127.0.0.1:1']}
  parked: {command: tumbller-mcp, args: [--simulate]}
  rover: {command: fakerover-mcp, args: [--simulate], allowed_tools: []}
  cut-off: {command: [env, -u, FLEET_LIFELINE, $ROVER, --simulate]}"
            .replace("$ROVER", env!("CARGO_BIN_EXE_fakerover-mcp"))
            .as_str(),
    );
    fleet.write("jammed", "");
    fleet.ok("stop parked");
    let ran = fleet.run("estop --json");
    let expected =
        ["unconfirmed", "no_stop_tool", "unconfirmed", "unconfirmed", "unconfirmed", "stopped", "stopped"];
    let report = serde_json::from_str(&ran.stdout).unwrap();
    assert_eq!(results(&report).iter().map(|(_, result)| *result).collect::<Vec<_>>(), expected, "{report}");
    assert_eq!(ran.code, 1);
    fleet.fails("estop rovr", 2, &["did you mean \"rover\"?"]);
    Folder::empty().fails("estop", 1, &["nothing was stopped"]);
}

#[test]
fn it_passes_a_frozen_proxy_and_a_suspended_supervisor() {
    let fleet = TestFleet::up(
        &HALTING.replace("robots: {", "robots: {rover: {command: fakerover-mcp, args: [--simulate]}, "),
    );
    let pids = ["proxy", "supervisor"].map(|name| fleet.pid(name));
    pids.iter().rev().for_each(|pid| signal(*pid, SIGSTOP));
    let mut queued = fleet.client("arm").begin("exit", json!({}));
    assert_eq!(results(&fleet.json("estop")), [("rover", "stopped"), ("arm", "stopped")]);
    assert_eq!(delivery(&queued.result()), "not_sent");
    assert_eq!(fleet.heard("tools/call").len(), 1);
}

#[test]
fn a_server_that_is_not_reading_is_replaced_and_its_queue_never_runs() {
    let fleet = TestFleet::up(&HALTING.replace("$PUPPET", "$PUPPET, args: [--sequential], restart: never"));
    let (pid, client) = (fleet.pid("arm"), fleet.client("arm"));
    let mut running = (client.begin("hold", json!({})), fleet.wait_until_heard("hold", 1)).0;
    let mut queued = client.begin("exit", json!({}));
    assert_eq!(results(&fleet.json("estop arm")), [("arm", "stopped")]);
    assert_eq!((delivery(&running.result()), delivery(&queued.result())), ("unknown", "not_sent"));
    assert!(!is_alive(pid) && fleet.heard("exit").is_empty() && !fleet.heard("halt").is_empty());
}

#[test]
fn with_no_file_it_reaches_every_fleet() {
    let first = TestFleet::up(HALTING);
    let second = Folder::with(&HALTING.replace("arm", "leg"))
        .up_with("", |command| _ = command.env("XDG_STATE_HOME", first.path("state")));
    assert_eq!(results(&first.json("estop -f fleet.yaml")), [("arm", "stopped")]);
    assert_eq!(results(&first.json("estop leg")), [("leg", "stopped")]);
    assert_eq!(Folder::finish(first.command("estop").current_dir("/")).code, 0);
    assert_eq!([&first, &second].map(|fleet| fleet.heard("halt").len()), [2, 2]);
}

#[test]
fn a_frozen_driver_is_replaced_by_one_that_lands_the_drone() {
    let sky = Sky::new();
    let fleet = sky.fleet_with_a_drone_aloft("exec DRIVER");
    signal(fleet.pid("tello"), SIGSTOP);
    let mut queued = fleet.client("tello").begin("tello_move", json!({"direction": "up", "distance": 20}));
    assert_eq!(results(&fleet.json("estop")), [("tello", "stopped")]);
    assert_eq!(delivery(&queued.result()), "not_sent");
    assert!(sky.has_heard("land") && !sky.has_heard("up"));
}

#[test]
fn a_driver_that_is_stopped_as_it_starts_still_lands_what_it_finds() {
    let sky = Sky::new();
    let fleet = sky.fleet_with_a_drone_aloft("exec DRIVER");
    let crashed = fleet.pid("tello");
    signal(crashed, SIGKILL);
    fleet.wait_until_replaced("tello", crashed);
    fleet.ok("down");
    assert!(sky.has_heard("land"));
}

#[test]
fn down_lands_a_drone_whose_driver_is_frozen() {
    let sky = Sky::new();
    let fleet = sky.fleet_with_a_drone_aloft("exec DRIVER");
    signal(fleet.pid("tello"), SIGSTOP);
    fleet.ok("down");
    assert!(sky.has_heard("land"));
}

#[test]
fn a_crash_early_in_a_takeoff_is_not_taken_for_rest() {
    let sky = Sky::new();
    let fleet =
        TestFleet::up(&format!("robots: {{tello: {{command: tello-mcp {}, restart: never}}}}", sky.flags));
    let _takeoff = fleet.client("tello").begin("tello_takeoff", json!({}));
    until("it spins up", || sky.has_heard("takeoff"));
    signal(fleet.pid("tello"), SIGKILL);
    fleet.wait_for_state("tello", "failed");
    assert_eq!(results(&fleet.json("estop")), [("tello", "stopped")]);
    fleet.ok("resume");
    let pilot = fleet.client("tello");
    assert_eq!(pilot.ok("tello_get_status", json!({}))["is_flying"], false);
    pilot.ok("tello_takeoff", json!({}));
    assert_has(
        text(&pilot.call("tello_move", json!({"direction": "down", "distance": 300}))),
        &["cannot descend"],
    );
}

#[test]
fn a_landing_outlasts_a_short_stop_timeout_and_a_second_ctrl_c() {
    let sky = Sky::new();
    let mut fleet = sky.fleet_with_a_drone_aloft("DRIVER; exit 9");
    let supervisor = fleet.pid("supervisor");
    signal(supervisor, Signal::SIGINT);
    until("it lands", || sky.has_heard("land"));
    signal(supervisor, Signal::SIGINT);
    assert_eq!(fleet.wait(), Some(0));
    assert_has(&fleet.ok("logs tello"), &["stderr: at rest"]);
}

#[test]
fn with_both_fleet_processes_killed_the_lifeline_lands_the_drone() {
    let sky = Sky::new();
    // The pipeline keeps the driver's input open, so only the lifeline can tell it.
    let mut fleet = sky.fleet_with_a_drone_aloft("(cat; sleep 600) | DRIVER");
    let pids = ["supervisor", "proxy"].map(|name| fleet.pid(name));
    for how in [SIGSTOP, SIGKILL] {
        pids.iter().for_each(|pid| signal(*pid, how));
    }
    fleet.wait();
    until("it lands", || sky.has_heard("land"));
}

#[test]
fn a_second_driver_refuses_actions_and_leaves_the_drone_alone() {
    let sky = Sky::new();
    let fleet = sky.fleet_with_a_drone_aloft("exec DRIVER");
    let intruder = TestFleet::up(&format!("robots: {{tello: {{command: tello-mcp {}}}}}", sky.flags));
    let refusal = intruder.client("tello").call("tello_move", json!({"direction": "up", "distance": 20}));
    assert_has(text(&refusal), &[&format!("pid {}", fleet.pid("tello")), "fleet connect tello"]);
    intruder.ok("down");
    assert_eq!(fleet.client("tello").ok("tello_get_status", json!({}))["is_flying"], true);
    assert!(!sky.has_heard("land") && !sky.has_heard("up"));
}

#[test]
fn connect_shares_a_robot_by_name_as_an_operator() {
    let folder = Folder::with(ARM);
    folder.write(".env", "MCP_BEARER_TOKEN=s3cret");
    folder.write("requests", "{\"id\":1,\"method\":\"initialize\"}\n{\"id\":2,\"method\":\"tools/call\",\"params\":{\"name\":\"echo\"}}\n");
    let fleet = folder.up();
    let requests = std::fs::File::open(fleet.path("requests")).unwrap();
    let ran = Folder::finish(fleet.command("connect arm").current_dir("/").stdin(requests));
    assert_has(&ran.stdout, &[r#""fleet/caller":{"name":"connect","role":"operator"}"#]);
}
