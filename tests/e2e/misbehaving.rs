//! A robot's faults cost only the calls concerned.

use serde_json::json;

use crate::support::*;

#[test]
fn junk_floods_and_large_replies() {
    let fleet = TestFleet::up(ARM);
    let client = fleet.client("arm");
    let junk = "hello\n\n[1]\n{\"id\": 99999, \"result\": {}}\n{broken\nno newline before the reply: ";
    client.ok("say", json!({"text": junk}));
    assert_has(&fleet.ok("logs arm"), &["stdout: hello", "stdout: {broken"]);
    let by_hand = client
        .call("say", json!({"text": "{\"id\": \"$ID\", \"error\": null, \"result\": {\"mine\": 1}}\r\n"}));
    assert_eq!(by_hand["mine"], 1);
    let not_json = client.call("say", json!({"text": "{\"id\": $ID, \"result\": {\"x\": NaN}}\n"}));
    assert_has(text(&not_json), &["outcome unknown", "not valid JSON"]);

    assert_eq!(text(&client.call("big", json!({"count": 8 << 20}))).len(), 8 << 20);
    let long = "é".repeat(1 << 20);
    assert_eq!(client.ok("echo", json!({"long": long}))["request"]["params"]["arguments"]["long"], long);
    client.ok("flood", json!({"count": 100 << 20}));
    assert_eq!(fleet.member("arm")["restarts"], 0);
}

#[test]
fn the_era_probe_survives_silence_and_death() {
    let fleet = TestFleet::up(
        "robots: {mute: {command: $PUPPET, args: [--mute]}, fragile: {command: $PUPPET, args: [--fragile], restart: never, health_timeout: 2s}}",
    );
    for robot in ["mute", "fragile"] {
        assert_has(&fleet.banner, &[&format!("{robot:7}  ready")]);
    }
    assert_eq!(fleet.heard("server/discover").len(), 2);
    // Two pages for each handshake, and then a health probe that it can survive.
    fleet.wait_until_heard("tools/list", 5);
    fleet.client("fragile").ok("echo", json!({}));

    let told = TestFleet::up("robots: {arm: {command: $PUPPET, protocol: 2025-03-26}}");
    assert!(told.heard("server/discover").is_empty());
    assert_eq!(told.heard("initialize")[0]["params"]["protocolVersion"], "2025-03-26");
}

#[test]
fn a_death_is_noticed_while_a_grandchild_holds_stdout() {
    let fleet = TestFleet::up("robots: {arm: {command: [sh, -c, 'sleep 600 & exec $PUPPET']}}");
    let (before, client) = (fleet.processes().len(), fleet.client("arm"));
    fleet.fails("call arm exit count=3", 3, &["outcome unknown"]);
    client.ok("echo", json!({}));
    assert_eq!(fleet.processes().len(), before);
    assert_eq!(fleet.member("arm")["last_exit"], "exited with status 3");
}

#[test]
fn a_wedged_robot_is_replaced_and_a_busy_or_terse_one_is_not() {
    let robot = |flag| format!("{{command: $PUPPET, args: [{flag}], health_timeout: 2s}}");
    let fleet = TestFleet::up(&format!(
        "robots: {{wedged: {}, busy: {}, terse: {}}}",
        robot(""),
        robot("--sequential"),
        robot("--mute")
    ));
    let mut long = (fleet.client("busy").begin("hold", json!({})), fleet.wait_until_heard("hold", 1)).0;
    // Twice, so that the others have been silent for two timeouts.
    for _ in 0..2 {
        let pid = fleet.pid("wedged");
        fleet.client("wedged").ok("wedge", json!({}));
        fleet.wait_until_replaced("wedged", pid);
    }
    assert_has(fleet.member("wedged")["last_exit"].as_str().unwrap(), &["health_timeout"]);
    fleet.write("release", "");
    assert_eq!(text(&long.result()), "ok");
    assert_eq!(["busy", "terse"].map(|name| fleet.member(name)["restarts"].clone()), [0, 0]);
}

#[test]
fn a_robot_frozen_in_mid_call_is_replaced() {
    let fleet = TestFleet::up("robots: {arm: {command: $PUPPET, health_timeout: 1s}}");
    let mut call = (fleet.client("arm").begin("hold", json!({})), fleet.wait_until_heard("hold", 1)).0;
    let pid = fleet.pid("arm");
    signal(pid, SIGSTOP);
    assert_eq!(delivery(&call.result()), "unknown");
    fleet.wait_until_replaced("arm", pid);
}

#[test]
fn a_thawed_robot_runs_nothing_whose_caller_has_timed_out_or_left() {
    let fleet = TestFleet::up("robots: {arm: {command: $PUPPET, call_timeout: 1s}}");
    let (pid, [new, old]) = (fleet.pid("arm"), fleet.clients("arm"));
    signal(pid, SIGSTOP);
    let left = old.begin("exit", json!({}));
    let mut large = new.begin("exit", json!({"pad": "x".repeat(200_000)}));
    drop(left);
    assert_eq!(delivery(&new.call("exit", json!({}))), "not_sent");
    assert_eq!(delivery(&large.result()), "not_sent");
    signal(pid, SIGCONT);
    assert_eq!(new.ok("echo", json!({}))["pid"], pid);
    assert!(!fleet.read("heard").contains("\"exit\""));
}

#[test]
fn one_that_never_answers_or_always_exits_says_why() {
    let fleet = TestFleet::up(
        "robots: {silent: {command: sleep 600, start_timeout: 200ms, stop_timeout: 1s},
        dying: {command: [sh, -c, 'echo no serial port >&2; exit 7']}, arm: {command: $PUPPET}}",
    );
    until("it backs off", || fleet.ok("logs dying").contains("; restarting in 0."));
    assert_has(&fleet.ok("status"), &["start_timeout", "exited with status 7", "| no serial port"]);
    fleet.fails("restart dying", 1, &["exited with status 7", "no serial port", "fleet logs dying"]);
    fleet.client("arm").ok("echo", json!({}));
}
