//! Calls that wait for a person.

use serde_json::{Value, json};

use crate::support::*;

const GUARDED: &str =
    "robots: {arm: {command: $PUPPET, require_approval: [echo, halt], stop_tool: {name: halt}}}";

/// Returns the call, and its id as its caller was told.
fn ask(client: &Client, arguments: Value) -> (Exchange, String) {
    let params = json!({"name": "echo", "arguments": arguments, "_meta": {"progressToken": "p"}});
    let mut call = client.send(json!(1), "tools/call", params);
    let progress = call.message()["params"]["message"].take();
    (call, progress.as_str().unwrap().trim_end_matches('`').rsplit(' ').next().unwrap().to_owned())
}

#[test]
fn a_call_runs_only_once_approved_and_exactly_as_shown() {
    let fleet = TestFleet::up(GUARDED);
    for (done, client) in fleet.clients("arm").into_iter().enumerate() {
        let ((mut wanted, yes), (mut unwanted, no)) =
            (ask(&client, json!({"cm": 30})), ask(&client, json!({"to": "\x1b[2J"})));
        assert_has(&fleet.ok("approvals"), &[&yes, "arm echo by anonymous", r#"{"cm":30}"#, r"\u001b[2J"]);
        assert_eq!(delivery(&fleet.client("fleet").call("fleet_approve", json!({"id": yes}))), "not_sent");
        assert_eq!(fleet.heard("echo").len(), done);

        assert_has(&fleet.ok(&format!("deny {no}")), &["denied", r"\u001b[2J"]);
        assert_has(text(&unwanted.result()), &["not sent: cli denied it"]);
        assert_has(&fleet.ok(&format!("approve {yes}")), &["approved", r#"{"cm":30}"#]);
        assert_eq!(wanted.result()["structuredContent"]["request"]["params"]["arguments"], json!({"cm": 30}));
        fleet.fails(&format!("approve {yes}"), 1, &["no call waits"]);
    }
    assert_eq!(fleet.heard("echo").len(), 2);
    assert!(
        fleet.audit("").iter().any(|line| line["outcome"] == "begun" && line["detail"] == "approved by cli")
    );
}

#[test]
fn a_call_that_is_left_stopped_or_unanswered_is_not_sent() {
    let fleet = TestFleet::up(GUARDED);
    let session = fleet.session("arm");
    drop(ask(&session, json!({})));
    until("it no longer waits", || fleet.json("approvals")["approvals"] == json!([]));

    let (mut overtaken, _) = ask(&session, json!({}));
    session.ok("halt", json!({}));
    assert_has(text(&overtaken.result()), &["not sent: a stop overtook it"]);
    let (mut overtaken, _) = ask(&session, json!({}));
    fleet.ok("estop");
    assert_has(text(&overtaken.result()), &["not sent: an e-stop"]);
    fleet.ok("resume");
    let (mut outlived, _) = ask(&session, json!({}));
    fleet.ok("restart arm");
    assert_has(text(&outlived.result()), &["not sent: arm was stopped while it waited"]);

    fleet.write(
        "fleet.yaml",
        "robots: {arm: {command: $PUPPET, require_approval: [echo, ehco], call_timeout: 200ms}}",
    );
    fleet.ok("reload");
    assert_has(text(&session.call("echo", json!({}))), &["not sent: nobody approved it within 200ms"]);
    assert!(fleet.heard("echo").is_empty());
    assert_has(&fleet.ok("status"), &["require_approval names \"ehco\""]);
    fleet.write("fleet.yaml", GUARDED);
    fleet.ok("reload");
    let (mut orphan, _) = ask(&session, json!({}));
    fleet.ok("down");
    assert_eq!(delivery(&orphan.result()), "not_sent");
    Folder::with("robots: {arm: {command: x, require_approval: true}}").fails("check", 2, &["names no tool"]);
}
