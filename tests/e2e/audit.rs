//! The record of who did what.

use serde_json::{Value, json};

use crate::support::*;

fn brief(lines: &[Value]) -> Vec<String> {
    let brief = |line: &Value| {
        ["caller", "robot", "tool", "outcome"].map(|key| line[key].as_str().unwrap()).join(" ")
    };
    lines.iter().map(brief).collect()
}

#[test]
fn every_call_refusal_and_admin_act_is_on_record_without_secrets() {
    let fleet = TestFleet::up(ARM_AND_LEG);
    let token = fleet.ok("key add ada --role operator");
    let ada = fleet.client("arm").with_token(&token);
    ada.ok("echo", json!({"cm": 30, "wifi_password": "hunter2", "note": token.trim()}));
    ada.at("/leg/mcp").ok("big", json!({"padding": "x".repeat(100_000)}));
    assert_eq!(ada.with_token("fleet_guess").begin("echo", json!({})).status(), 401);
    fleet.ok("estop");
    ada.call("echo", json!({}));
    fleet.ok("resume leg");
    fleet.ok("down");

    let lines = fleet.audit("");
    let expected = "cli fleet up ok, cli fleet key add ok, ada arm echo begun, ada arm echo ok, ada leg big ok, \
        stranger arm POST /arm/mcp refused, cli fleet estop begun, cli fleet estop ok, ada arm echo refused, \
        cli leg resume begun, cli leg resume ok, cli fleet down begun, cli fleet down ok";
    assert_eq!(brief(&lines).join(", "), expected);
    assert_eq!(lines[3]["arguments"], json!({"cm": 30, "wifi_password": "[hidden]", "note": "[hidden]"}));
    assert!(
        lines[2]["id"] == lines[3]["id"]
            && lines[3]["duration_ms"].is_f64()
            && lines[4].to_string().len() < 1500
    );
    let all = fleet.ok("audit") + &fleet.ok("logs");
    assert!(![token.trim(), "hunter2", "fleet_guess"].iter().any(|secret| all.contains(secret)), "{all}");

    let since = lines[6]["time"].as_str().unwrap();
    assert_eq!(brief(&fleet.audit("--caller ada --robot leg")), ["ada leg big ok"]);
    assert_eq!(
        fleet.audit(&format!("--robot arm --since {since}")),
        [6, 7, 8, 11, 12].map(|at| lines[at].clone())
    );
    assert_eq!(fleet.audit(&format!("--until {since} --since 1h -n 2")), lines[5..7]);
}

#[test]
fn what_is_refused_before_it_is_a_call_is_on_record_and_no_error_repeats_a_secret() {
    let fleet = TestFleet::up(ARM_AND_LEG);
    let ada = fleet.holder("arm", "ada --role operator --robots arm");
    ada.with("mcp-name", "big").begin("echo", json!({})).refused(400, "Mcp-Name");
    ada.at("/mcp").call("fleet_call", json!({"robot": "leg", "tool": "echo"}));
    let complaint = "{\"id\":$ID,\"error\":\"bad hunter2\"}\n";
    ada.begin("say", json!({"text": complaint.replace("2", "\\u0032"), "password": "hunter2"})).message();
    let lines = fleet.audit("--caller ada");
    assert_eq!(
        brief(&lines),
        ["ada arm POST /arm/mcp refused", "ada leg echo refused", "ada arm say begun", "ada arm say error"]
    );
    assert!(!(fleet.ok("audit") + &fleet.ok("logs")).contains("hunter2"));
    assert_has(
        &fleet.ok(&format!("audit --until {}", lines[2]["time"].as_str().unwrap())),
        &["error    say"],
    );
}

#[test]
fn an_action_that_a_robot_has_seen_is_on_record_after_a_kill() {
    let fleet = TestFleet::up(ARM);
    let _held = fleet.client("arm").begin("hold", json!({"tag": "last"}));
    fleet.wait_until_heard("hold", 1);
    signal(fleet.pid("proxy"), SIGKILL);
    fleet.client("arm").ok("echo", json!({}));
    let expected = ["anonymous arm hold begun", "anonymous arm echo begun", "anonymous arm echo ok"];
    assert_eq!(brief(&fleet.audit("--caller anonymous")), expected);
    assert_has(fleet.ok("audit").split("no ending on record").nth(1).unwrap(), &[r#"hold {"tag":"last"}"#]);
}

#[test]
fn an_audit_that_cannot_be_written_stops_no_call_and_shows_in_status() {
    let folder = Folder::with(ARM);
    std::fs::create_dir_all(folder.path(".fleet/audit/calls.jsonl")).unwrap();
    let fleet = folder.up();
    fleet.client("arm").ok("echo", json!({}));
    until("status warns", || fleet.ok("status").contains("the audit is losing lines"));
    std::fs::remove_dir(fleet.path(".fleet/audit/calls.jsonl")).unwrap();
    fleet.client("arm").ok("echo", json!({}));
    assert_eq!(fleet.audit("--caller anonymous").len(), 2);
    assert!(!fleet.ok("status").contains("losing"));
}
