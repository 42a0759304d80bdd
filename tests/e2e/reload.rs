//! `fleet reload` applies what has changed, and nothing else.

use serde_json::json;

use crate::support::*;

const BEFORE: &str = "robots: {same: {command: $PUPPET}, gone: {command: $PUPPET}, args: {command: $PUPPET}, rules: {command: $PUPPET}}";
const AFTER: &str =
    "robots: {same: {command: $PUPPET}, new: {command: $PUPPET}, args: {command: $PUPPET, args: [--new]},
  rules: {command: $PUPPET, allowed_tools: [echo]}}";

#[test]
fn only_what_changed_is_touched_and_clients_are_told() {
    let fleet = TestFleet::up(BEFORE);
    let pids = || ["same", "gone", "args", "rules"].map(|name| fleet.pid(name));
    let before = pids();
    let mut streams = ["gone", "args", "rules"].map(|name| fleet.session(name).get());
    assert_eq!(streams.each_mut().map(Exchange::status), [200; 3]);
    fleet.write("fleet.yaml", AFTER);
    assert_eq!(
        fleet.ok("reload --dry-run"),
        "would add new\nwould remove gone\nwould restart args\nwould update rules\n"
    );
    assert_eq!(pids(), before);
    fleet.fails("start new", 2, &["fleet reload"]);

    assert_eq!(fleet.ok("reload"), "added new\nremoved gone\nrestarted args\nupdated rules\n");
    let kept: Vec<_> = pids().iter().zip(before).map(|(now, before)| *now == before).collect();
    assert_eq!(kept, [true, false, false, true]);
    assert_eq!(
        streams.each_mut().map(|stream| stream.message()["method"].take()),
        ["notifications/tools/list_changed"; 3]
    );
    assert_eq!(fleet.client("rules").tool_names(), ["echo"]);
    fleet.client("new").ok("echo", json!({}));
    fleet.client("gone").begin("echo", json!({})).refused(404, "no robot");
    assert_eq!(fleet.ok("reload"), "nothing has changed\n");
}

#[test]
fn an_invalid_file_changes_nothing_and_restart_speaks_of_pending_edits() {
    let fleet = TestFleet::up(ARM);
    assert_eq!(fleet.ok("restart arm"), "arm is ready\n");
    let pid = fleet.pid("arm");
    fleet.write("fleet.yaml", "robots:\n  leg: {comand: x}");
    fleet.fails("reload", 2, &["fleet.yaml:2", "nothing was changed"]);
    assert_eq!(fleet.pid("arm"), pid);
    assert_has(&fleet.ok("restart arm"), &["pending edits", "fleet reload"]);
}

#[test]
fn a_new_token_applies_at_once_and_a_stopped_robot_stays_stopped() {
    let fleet = TestFleet::up(ARM);
    fleet.ok("stop arm");
    fleet.write("fleet.yaml", "robots: {arm: {command: $PUPPET, env: [COLOUR=red]}}");
    fleet.write(".env", "MCP_BEARER_TOKEN=s3cret");
    fleet.ok("reload");
    assert_eq!(fleet.member("arm")["state"], "stopped");
    fleet.client("arm").begin("echo", json!({})).refused(401, "credential");
    fleet.ok("start arm");
    assert_has(&fleet.ok("call arm echo --json"), &["COLOUR"]);
}
