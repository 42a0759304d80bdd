//! What the kit offers beyond the included robots, through `support/kit_robot.rs`.

use std::path::Path;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::robots_alone::{Process, TELLO, assert_fails};
use crate::support::*;

const HALT: &str = "device: speed 0";

fn executable() -> String {
    Path::new(TELLO).with_file_name("examples/kit-robot").display().to_string()
}

fn alone() -> Process {
    Process::robot(&executable(), &["--simulate"], &[])
}

fn in_a_fleet(stop_timeout: &str) -> TestFleet {
    let robot = json!({"command": [executable(), "--simulate"], "stop_timeout": stop_timeout});
    TestFleet::up(&json!({"robots": {"base": robot}}).to_string())
}

fn logged(fleet: &TestFleet, text: &str) {
    until(&format!("it has logged {text}"), || fleet.ok("logs base -n 1000").contains(text));
}

/// Waits for the halt, and shows that no setpoint follows it.
fn assert_ends(robot: &mut Process) {
    while robot.stderr.recv_timeout(TIMEOUT).unwrap() != HALT {}
    robot.ok("base_attach", json!({"name": "marker"}));
    let later = robot.logs("base_attach: ok");
    assert!(later.iter().all(|line| !line.starts_with("device") || line == HALT), "{later:?}");
}

#[test]
fn a_stream_in_an_action_ends_on_cancel_stop_deadline_and_silence() {
    let soon = || fleet_os::time::unix_millis(SystemTime::now() + Duration::from_secs(1));
    for ending in ["cancel", "stop", "deadline", "no new setpoint"] {
        let mut robot = alone();
        let arguments = json!({"speed": 1, "readings": if ending == "no new setpoint" { 2 } else { 9999 }});
        let meta = if ending == "deadline" { json!({"fleet/deadline": soon()}) } else { json!({}) };
        let id =
            robot.send("tools/call", json!({"name": "base_drive", "arguments": arguments, "_meta": meta}));
        (0..3).for_each(|_| drop(robot.logs("device: speed 1")));
        match ending {
            "cancel" => robot.cancel(id),
            "stop" => drop(robot.ok("base_stop", json!({}))),
            _ => {}
        }
        assert_ends(&mut robot);
        if ending != "cancel" {
            assert_fails(&robot.result(id), ending, Some("unknown"));
        }
    }
}

#[test]
fn a_streamed_tool_repeats_its_latest_call_until_silence_or_a_stop() {
    let mut robot = alone();
    robot.ok("base_jog", json!({"speed": 1}));
    robot.ok("base_jog", json!({"speed": -1}));
    assert_fails(&robot.call("base_jog", json!({"speed": 2})), "at most 1 m/s", Some("not_sent"));
    let before: Vec<_> = (0..3).flat_map(|_| robot.logs("device: speed -1")).collect();
    assert!(!before.contains(&HALT.to_owned()), "{before:?}");
    assert_ends(&mut robot);

    robot.ok("base_jog", json!({"speed": 1}));
    let overtaken = robot.begin("base_jog", json!({"speed": 1}));
    robot.ok("base_stop", json!({}));
    robot.result(overtaken);
    assert!(
        robot.logs("base_stop: ok").iter().rev().find(|line| line.starts_with("device")).unwrap() == HALT
    );
    robot.ok("base_attach", json!({"name": "marker"}));
    assert!(robot.logs("base_attach: ok").iter().all(|line| !line.starts_with("device")));
}

#[test]
fn a_check_judges_the_arguments_and_runs_nothing() {
    let mut robot = alone();
    let mut check = |name, arguments: Value| {
        let result = robot.request("fleet/check", json!({"name": name, "arguments": arguments}));
        assert_eq!(result["ok"], result["message"].is_null());
        result["message"].as_str().unwrap_or("ok").to_owned()
    };
    assert_eq!(check("base_drive", json!({"speed": "0.5"})), "ok");
    assert_eq!(check("base_stop", json!({"why": 1})), "ok");
    assert_eq!(check("base_drive", json!({"speed": -1})), "it cannot reverse blindly");
    assert_has(&check("base_drive", json!({})), &["speed is missing"]);
    assert_has(&check("base_fly", json!({})), &["Unknown tool"]);
    assert_fails(&robot.call("base_drive", json!({"speed": -1})), "reverse blindly", Some("not_sent"));
    assert!(robot.logs("base_drive: failed").iter().all(|line| !line.starts_with("device")));

    let mut drone = Process::robot(TELLO, &["--simulate", "--ceiling", "200"], &[]);
    let climb = |cm| json!({"name": "tello_move", "arguments": {"direction": "up", "distance": cm}});
    assert_eq!([100, 200].map(|cm| drone.request("fleet/check", climb(cm))["ok"].clone()), [true, false]);
}

#[test]
fn a_tool_that_is_found_at_run_time_reaches_the_fleets_clients() {
    let fleet = in_a_fleet("20s");
    for name in ["grip", "drill"] {
        fleet.ok(&format!("call base base_attach name={name}"));
        until("the tool is listed", || fleet.ok("tools base").contains(&format!("base_{name}")));
    }
    assert!(!fleet.ok("tools base").contains("base_grip"));
    assert_has(&fleet.ok("call base base_drill force=2"), &[r#"{"used":"drill","with":{"force":2}}"#]);
    fleet.fails("call base base_drill force=6", 1, &["at most 5 N"]);
}

#[test]
fn an_e_stop_passes_a_driver_that_blocks_and_is_confirmed_only_afterwards() {
    let fleet = in_a_fleet("20s");
    let (pid, _blocked) = (fleet.pid("base"), fleet.client("base").begin("base_block", json!({"ms": 3000})));
    logged(&fleet, "device: speed 1");
    assert_eq!(fleet.json("estop")["robots"][0]["confirmed_by"], "robot");
    logged(&fleet, "e-stop: at rest");
    let log = fleet.ok("logs base -n 1000");
    let events: Vec<_> = log
        .lines()
        .filter_map(|line| line.split_once("device: ").or(line.split_once("returned; ")))
        .collect();
    let events: Vec<_> = events.iter().map(|(_, event)| *event).collect();
    assert_eq!(events, ["speed 1", "speed 0", "cancelled: true", "speed 2", "speed 0"]);
    assert_eq!(fleet.pid("base"), pid);
}

#[test]
fn a_stop_a_cancellation_or_a_signal_keeps_a_waiting_action_from_beginning_after_a_block() {
    for ending in ["a stop came first", "cancelled", "shutting down"] {
        let mut robot = alone();
        robot.begin("base_block", json!({"ms": 1500}));
        robot.logs("device: speed 1");
        let waiting = robot.begin("base_block", json!({"ms": 1}));
        match ending {
            "cancelled" => robot.cancel(waiting),
            "shutting down" => robot.signal(Signal::SIGTERM),
            _ => drop(robot.begin("base_stop", json!({}))),
        }
        let while_blocked = robot.logs("returned; ");
        assert_eq!(while_blocked.contains(&HALT.to_owned()), ending != "cancelled", "{while_blocked:?}");
        let later = robot
            .logs(&format!("base_block: failed: {}", ending.replace("shutting", "the robot is shutting")));
        assert!(!later.contains(&"device: speed 1".to_owned()), "{later:?}");
    }
}

#[test]
fn a_setpoint_that_was_asked_too_long_ago_is_not_sent() {
    let mut robot = alone();
    let asked = fleet_os::time::unix_millis(SystemTime::now() - Duration::from_secs(3));
    let stale = json!({"name": "base_jog", "arguments": {"speed": 1}, "_meta": {"fleet/asked": asked}});
    assert_fails(&robot.request("tools/call", stale), "stale", Some("not_sent"));
}

#[test]
fn a_driver_that_still_blocks_at_stop_timeout_is_replaced() {
    let fleet = in_a_fleet("1s");
    let (pid, _blocked) =
        (fleet.pid("base"), fleet.client("base").begin("base_block", json!({"ms": 600_000})));
    logged(&fleet, "device: speed 1");
    assert_eq!(fleet.json("estop")["robots"][0]["confirmed_by"], "robot");
    assert_ne!(fleet.pid("base"), pid);
    logged(&fleet, "still blocks at stop_timeout");
}

#[test]
fn the_drones_state_has_its_reckoned_pose() {
    let mut drone = Process::robot(TELLO, &["--simulate", "--sim-speed", "20"], &[]);
    drone.ok("tello_takeoff", json!({}));
    drone.ok("tello_move", json!({"direction": "forward", "distance": 100}));
    drone.ok("tello_rotate", json!({"direction": "counter_clockwise", "degrees": 90}));
    drone.ok("tello_move", json!({"direction": "forward", "distance": 50}));
    let read = drone.request("resources/read", json!({"uri": "tello://state"}));
    let state: fleet_kit::State =
        serde_json::from_str(read["contents"][0]["text"].as_str().unwrap()).unwrap();
    let pose = state.pose.unwrap();
    assert_eq!((pose.x_m, pose.y_m, pose.yaw_deg, &*pose.frame), (1.0, 0.5, 90.0, "takeoff"));
    assert!((0.6..1.0).contains(&pose.z_m) && pose.source == fleet_kit::PoseSource::DeadReckoning);
    assert!(state.moving == Some(false) && state.at_ms.is_some());
}
