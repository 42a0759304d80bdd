//! A stop does not depend on its caller, the supervisor, the state folder or its spelling, and every
//! report of it is true.

use std::io::{Read, Write};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::support::*;

const T1: &str = "robots: {t1: {command: tello-mcp, args: [--simulate]}}";

fn arm_with(keys: &str) -> String {
    format!("robots: {{arm: {{command: $PUPPET, stop_tool: {{name: halt}}, {keys}}}}}")
}

fn flying() -> TestFleet {
    let fleet = TestFleet::up(T1);
    fleet.client("t1").ok("tello_takeoff", json!({}));
    fleet
}

fn is_flying(fleet: &TestFleet) -> bool {
    fleet.client("t1").ok("tello_get_status", json!({}))["is_flying"] == true
}

fn last_outcome(fleet: &TestFleet, tool: &str) -> Value {
    let is_ending = |line: &Value| line["tool"] == tool && line["outcome"] != "begun";
    fleet.audit("").into_iter().rfind(is_ending).unwrap()["outcome"].clone()
}

#[test]
fn the_proxy_latches_and_wakes_a_suspended_supervisor() {
    let fleet = flying();
    signal(fleet.pid("supervisor"), SIGSTOP);
    let report = fleet.client("fleet").ok("fleet_estop", json!({"reason": "added by a client"}));
    assert_eq!(report["robots"][0]["confirmed_by"], "robot");
    let refusal = fleet.client("t1").call("tello_takeoff", json!({}));
    assert_has(text(&refusal), &["fleet resume"]);
    assert!(!text(&refusal).contains("safe to repeat") && !is_flying(&fleet));
}

#[test]
fn an_e_stop_outlives_its_caller_and_is_recorded_as_it_ended() {
    let fleet = TestFleet::up(&arm_with("restart: always"));
    for count in 1..=10 {
        drop(fleet.client("fleet").begin("fleet_estop", json!({})));
        let has_worked = |line: &&Value| line["tool"] == "fleet_estop" && line["outcome"] == "ok";
        until("it is on record", || fleet.audit("").iter().filter(has_worked).count() == count);
        assert_eq!(fleet.ok("resume"), "resumed arm\n");
    }
}

#[test]
fn an_abandoned_stop_waits_for_a_busy_server_and_for_the_next_proxy() {
    let fleet = TestFleet::up(&arm_with("args: [--sequential]"));
    let _busy = fleet.client("arm").begin("hold", json!({}));
    fleet.wait_until_heard("hold", 1);
    let mut unread = fleet.client("arm").begin("echo", json!({}));
    until("it is on its way", || fleet.audit("").iter().any(|line| line["tool"] == "echo"));
    drop(fleet.client("arm").begin("halt", json!({"note": "x"})));
    assert_has(text(&unread.result()), &["not sent", "a stop overtook it"]);

    let proxy = fleet.pid("proxy");
    fleet.ok("logs arm");
    signal(proxy, SIGKILL);
    fleet.wait_until_replaced("proxy", proxy);
    fleet.write("release", "");
    fleet.wait_until_heard("halt", 1);
    assert_eq!(fleet.heard("halt")[0]["params"]["arguments"], json!({}));
    assert!(fleet.heard("echo").is_empty());
}

#[test]
fn a_removed_state_folder_hides_no_fleet_and_loses_no_latch() {
    let fleet = flying();
    std::fs::remove_dir_all(fleet.path(".fleet")).unwrap();
    fleet.fails("up --port 0", 1, &["already running"]);
    assert_eq!(fleet.json("estop")["all_stopped"], true);
    assert!(!is_flying(&fleet));
    until("the folder is made again", || fleet.path(".fleet/control.sock").exists());
    std::fs::remove_dir_all(fleet.path(".fleet")).unwrap();
    assert_eq!(fleet.ok("down"), "the fleet is down\n");
    assert_eq!(fleet.folder.up().member("t1")["estop"], true);
}

#[test]
fn a_latch_that_cannot_be_stored_is_said_not_to_hold() {
    let fleet = TestFleet::up(&arm_with("restart: always"));
    std::fs::create_dir(fleet.path(".fleet/estop.json")).unwrap();
    assert_has(fleet.json("estop")["warnings"][0].as_str().unwrap(), &["will not hold"]);
    assert_has(&fleet.ok("down"), &["will not hold"]);
}

#[test]
fn a_shell_without_the_state_folder_of_up_still_stops_the_fleet() {
    let folder = Folder::with(&arm_with("restart: always"));
    let elsewhere = folder.path("elsewhere");
    let mut fleet = folder.up_with("", |up| _ = up.env("FLEET_STATE_DIR", elsewhere));
    for line in ["estop -f fleet.yaml", "estop"] {
        assert_eq!(fleet.json(line)["robots"].as_array().unwrap().len(), 1);
    }
    assert_eq!(fleet.ok("down"), "the fleet is down\n");
    assert_eq!(fleet.wait(), Some(0));
}

#[test]
fn a_copy_of_a_running_fleets_folder_leaves_that_fleet_alone() {
    let (fleet, copy) = (TestFleet::up(ARM), Folder::empty());
    let pids = ["arm", "proxy"].map(|name| fleet.pid(name));
    assert!(Command::new("cp").arg("-a").arg(fleet.path(".")).arg(copy.path("")).status().unwrap().success());
    assert_eq!(copy.ok("down"), "the fleet is not running\n");
    copy.up().ok("down");
    assert_eq!(["arm", "proxy"].map(|name| fleet.pid(name)), pids);
}

#[test]
fn a_request_of_very_many_values_is_refused_unless_it_is_a_stop() {
    let (fleet, junk) = (flying(), json!({"junk": vec![1; 300_000]}));
    for (robot, tool, limit) in [
        ("fleet", "fleet_list_robots", "64 KiB"),
        ("fleet", "fleet_call", "65536"),
        ("t1", "tello_get_status", "65536"),
    ] {
        assert_has(text(&fleet.client(robot).call(tool, junk.clone())), &["not sent", limit]);
    }
    fleet.client("t1").ok("tello_land", junk);
    assert!(!is_flying(&fleet));
}

#[test]
fn a_call_takes_either_name_and_a_pattern_that_matches_neither_is_told() {
    let fleet = flying();
    fleet.ok(r#"call fleet fleet_call {"robot":"t1","tool":"t1_land","why":"done"}"#);
    assert!(!is_flying(&fleet));
    let calls = r#"{"calls":[{"robot":"t1","tool":"t1_get_status"},{"robot":"t1","tool":"t1_lnad"}]}"#;
    fleet.fails(&format!("call fleet fleet_call {calls}"), 1, &["t1_get_status: ok", "not every call"]);
    let added = fleet.run("key add ada --role operator --tools t1_* tello_get_*");
    assert_has(&added.stderr, &[r#"the key ada has the pattern "t1_*""#]);
    assert!(!added.stderr.contains("tello_get_"));
}

#[test]
fn a_robots_own_word_on_delivery_is_the_outcome_everywhere() {
    let fleet = flying();
    let pilot = fleet.session("t1");
    let too_far = pilot.call("tello_move", json!({"direction": "up", "distance": 1000}));
    assert_eq!((delivery(&too_far), last_outcome(&fleet, "tello_move")), ("not_sent", json!("not_sent")));
    let mut flight = pilot.begin("tello_move", json!({"direction": "forward", "distance": 500}));
    until("it flies", || fleet.ok("logs t1").contains("simulator: forward 500"));
    pilot.ok("tello_land", json!({}));
    assert_eq!(
        (delivery(&flight.result()), last_outcome(&fleet, "tello_move")),
        ("unknown", json!("unknown"))
    );
    let metrics = fleet.client("t1").at("/metrics").get().body();
    assert_has(&metrics, &[r#"kind="unknown",robot="t1",tool="tello_move"} 1"#]);
}

#[test]
fn an_e_stop_says_only_what_is_known_and_is_repeated_until_it_is_answered() {
    let fleet = TestFleet::up(&arm_with("restart: always"));
    fleet.write("jammed", "");
    let result = fleet.client("fleet").call("fleet_estop", json!({}));
    assert_eq!((delivery(&result), last_outcome(&fleet, "fleet_estop")), ("unknown", json!("unknown")));
    fleet.fails("estop", 1, &["unconfirmed", "jammed"]);
    assert_eq!(last_outcome(&fleet, "estop"), "unknown");

    std::fs::remove_file(fleet.path("jammed")).unwrap();
    let report = || fleet.client("fleet").at("/fleet").get().message()["robots"][0]["estop_report"].clone();
    until("the stop is repeated", || report()["result"] == "stopped");
    assert_eq!(report()["confirmed_by"], Value::Null);
    assert_has(report()["detail"].as_str().unwrap(), &["halt answered: ok", "nothing shows"]);
}

#[test]
fn a_rest_check_confirms_a_stop_or_leaves_it_unconfirmed() {
    let check = |expected| {
        arm_with(&format!(
            "stop_timeout: 1s, rest_check: {{name: echo, arguments: {{speed: 0}}, expect: {{request.params.arguments.speed: {expected}}}}}"
        ))
    };
    let fleet = TestFleet::up(&check("{maximum: 0.1}"));
    assert_eq!(fleet.json("estop")["robots"][0]["confirmed_by"], "rest_check");
    fleet.write("fleet.yaml", &check("1"));
    fleet.ok("reload");
    fleet.fails("estop", 1, &["unconfirmed", "speed is 0, and must be 1"]);
    assert_has(&fleet.ok("status"), &["the e-stop of arm is unconfirmed"]);
    fleet.wait_until_heard("halt", 3);
    fleet.fails("down", 1, &["not confirmed at rest", "rest_check"]);
}

#[test]
fn a_kit_robot_runs_an_action_that_is_allowed_in_an_e_stop() {
    let fleet = TestFleet::up(
        "robots: {rover: {command: fakerover-mcp, args: [--simulate], allowed_in_estop: [rover_move]}}",
    );
    fleet.ok("estop");
    fleet.client("rover").ok("fakerover_move", json!({"direction": "forward"}));
    let report = || fleet.client("fleet").at("/fleet").get().message()["robots"][0]["estop_report"].clone();
    until("it is no longer said to be at rest", || report()["result"] == "unconfirmed");
}

#[test]
fn a_name_that_the_robot_does_not_list_and_a_missing_stop_are_warned_of() {
    let fleet = TestFleet::up(ARM);
    assert_has(&fleet.banner, &["arm has no stop"]);
    let keys = "stop_tool: {name: hlat}, rest_check: {name: r, contains: x}, allowed_in_estop: [e], \
                require_approval: [a, arm_echo], allowed_tools: [t], read_only_tools: [o]";
    fleet.write("fleet.yaml", &format!("robots: {{arm: {{command: $PUPPET, {keys}}}}}"));
    let expected = [
        "stop_tool names \"hlat\"",
        "\"halt\"?",
        "names \"r\"",
        "names \"e\"",
        "names \"a\"",
        "names \"t\"",
        "names \"o\"",
    ];
    assert_has(&fleet.run("reload").stderr, &expected);
    assert_eq!(fleet.json("status")["warnings"].as_array().unwrap().len(), 6);

    fleet.write("fleet.yaml", &arm_with("require_approval: [“move”]"));
    fleet.fails("check", 2, &["require_approval", "remove the quotes"]);
}

#[test]
fn a_latch_follows_its_folder_when_that_is_moved() {
    let folder = Folder::empty();
    std::fs::create_dir(folder.path("old")).unwrap();
    folder.write("old/fleet.yaml", &arm_with("restart: always"));
    let fleet = folder.up_with("-f old/fleet.yaml", |_| {});
    std::fs::rename(fleet.path("old"), fleet.path("new")).unwrap();
    std::fs::remove_dir_all(fleet.path("new/.fleet")).unwrap();
    assert_eq!(fleet.json("estop -f new/fleet.yaml")["warnings"], json!([]));
    fleet.ok("down -f new/fleet.yaml");
    let fleet = fleet.folder.up_with("-f new/fleet.yaml", |_| {});
    assert_eq!(fleet.json("status -f new/fleet.yaml")["robots"][0]["estop"], true);
}

#[test]
fn a_resume_that_was_asked_before_an_e_stop_does_not_undo_it() {
    let fleet = Folder::with(&arm_with("args: [--gated]"));
    fleet.write("gate", "");
    let fleet = fleet.up();
    let admin = fleet.holder("fleet", "ada --role admin");
    std::fs::remove_file(fleet.path("gate")).unwrap();
    let call = |tool, arguments| json!({"robot": "fleet", "tool": tool, "arguments": arguments});
    let calls = [
        call("fleet_restart_robot", json!({"robot": "arm"})),
        call("fleet_list_approvals", json!({})),
        call("fleet_resume", json!({})),
    ];
    let mut batch = admin.begin("fleet_call", json!({"calls": calls}));
    fleet.wait_for_state("arm", "starting");
    let _estop = admin.begin("fleet_estop", json!({}));
    until("it is latched", || fleet.member("arm")["estop"] == true);
    fleet.write("gate", "");
    assert_eq!(batch.result()["structuredContent"]["results"][2]["outcome"], "error");
    assert_eq!(fleet.member("arm")["estop"], true);
}

#[test]
fn a_process_that_a_real_time_signal_kills_is_replaced() {
    let fleet = TestFleet::up(&arm_with("restart: always"));
    for name in ["arm", "proxy"] {
        let pid = fleet.pid(name);
        assert!(Command::new("sh").args(["-c", &format!("kill -40 {pid}")]).status().unwrap().success());
        fleet.wait_until_replaced(name, pid);
    }
    assert_has(&fleet.ok("logs arm"), &["was killed by signal 40"]);
    fleet.ok("estop");
}

#[test]
fn connect_forwards_a_stop_for_a_client_that_has_stopped_reading() {
    let fleet = TestFleet::up(&arm_with("restart: always"));
    let mut connect =
        fleet.command("connect arm").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut call = |id: u32, name: &str, arguments: Value| {
        let meta = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}});
        let params = json!({"name": name, "arguments": arguments, "_meta": meta});
        let request = json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params});
        writeln!(connect.stdin.as_mut().unwrap(), "{request}").unwrap();
    };
    call(1, "echo", json!({"more than a pipe holds": "x".repeat(200_000)}));
    connect.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    call(2, "halt", json!({}));
    until("the stop has run", || fleet.ok("logs arm").contains("call: halt"));
    connect.kill().unwrap();
    connect.wait().unwrap();
}

#[test]
fn no_stop_waits_for_a_process_that_was_frozen_while_starting() {
    for (stop, status) in [("estop", 0), ("call arm halt", 0), ("stop arm", 1)] {
        let folder = Folder::with(
            "robots: {arm: {command: [sh, wrapper, $PUPPET], stop_tool: {name: halt}, start_timeout: 10m}}",
        );
        // Only the server will be frozen, and not the leader of its group.
        folder.write("wrapper", "exec 3<&0; $1 --gated <&3 & echo $! > pid; wait $!");
        folder.write("gate", "");
        let fleet = folder.up();
        std::fs::remove_file(fleet.path("gate")).unwrap();
        let server = || fleet.read("pid").trim().parse::<i32>().ok();
        let first = server().unwrap();
        signal(first, SIGKILL);
        until("its successor runs", || server().is_some_and(|pid| pid != first));
        signal(server().unwrap(), SIGSTOP);
        fleet.write("gate", "");
        let ran = fleet.run(stop);
        assert_eq!((ran.code, fleet.heard("halt").is_empty()), (status, status != 0), "{}", ran.stderr);
    }
}

#[test]
fn no_odd_json_makes_a_client_drop_a_stop_or_its_answer() {
    let fleet = TestFleet::up(&arm_with("restart: always"));
    let odd = r#"{"id":$ID,"result":{"content":[{"type":"text","text":"cut \ud83d"}],"far":1e999}}"#;
    let said = Folder::finish(fleet.command("call arm say").arg(format!("text={odd}\n")));
    assert_has(&said.stdout, &["cut \u{fffd}"]);

    let mut connect =
        fleet.command("connect arm").stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    let meta = r#"{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}"#;
    let params = format!(r#"{{"name":"halt","arguments":{{"why":"cut \ud83d"}},"_meta":{meta}}}"#);
    let stop = format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}"#);
    writeln!(connect.stdin.as_ref().unwrap(), "{stop}").unwrap();
    fleet.wait_until_heard("halt", 1);
    connect.wait().unwrap();
}

#[test]
fn a_kit_robot_obeys_a_stop_with_odd_meta_and_answers_an_action_with_an_odd_number() {
    let fleet = flying();
    let session = fleet.session("t1");
    let post = |params: &str| {
        session
            .post(format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}"#))
            .result()
    };
    let refused = post(r#"{"name":"tello_move","arguments":{"direction":"up","distance":1e999}}"#);
    assert_eq!(delivery(&refused), "not_sent");
    post(r#"{"name":"tello_land","requestState":5,"_meta":{"note":"cut \ud83d","far":1e999}}"#);
    assert!(!is_flying(&fleet));
}

#[test]
fn a_strict_server_can_read_a_stop_with_odd_meta() {
    let fleet = TestFleet::up(&arm_with("restart: always"));
    let stop =
        r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"halt","_meta":{"a":"\ud83d"}}}"#;
    assert_eq!(text(&fleet.session("arm").post(stop).result()), "ok");
}
