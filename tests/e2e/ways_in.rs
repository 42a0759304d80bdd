//! `/mcp`, `fleet_call` and the `tools` routes.

use serde_json::{Value, json};

use crate::support::*;

fn calls(calls: &[(&str, &str)]) -> Value {
    json!({"calls": calls.iter().map(|(robot, tool)| json!({"robot": robot, "tool": tool})).collect::<Vec<_>>()})
}

fn outcomes(result: &Value) -> Vec<&str> {
    result["structuredContent"]["results"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["outcome"].as_str().unwrap())
        .collect()
}

#[test]
fn one_url_has_every_tool_and_reports_a_clash() {
    let fleet = TestFleet::up(
        "robots:
           alpha: {command: fakerover-mcp --simulate}
           alpha_is: {command: sh, args: [-c, '$PUPPET | sed -u s/flood/online/']}",
    );
    let combined = fleet.client("").at("/mcp");
    let list = combined.ask("tools/list", json!({}));
    assert_eq!(
        list["_meta"]["fleet/clashes"],
        json!({"alpha_is_online": ["fakerover_is_online of alpha", "online of alpha_is"]})
    );
    let has = |name: &str| combined.tool_names().contains(&name.to_owned());
    assert_eq!(
        ["alpha_move", "alpha_is_echo", "fleet_estop", "alpha_is_online"].map(has),
        [true, true, true, false]
    );
    assert_has(text(&combined.call("alpha_is_online", json!({}))), &["not sent", "could mean"]);
    assert_has(&combined.begin("alpha_mvoe", json!({})).message().to_string(), &["-32602", "alpha_move"]);

    let session = combined.initialized("2025-11-25");
    let mut held = session.send(json!(7), "tools/call", json!({"name": "alpha_is_hold"}));
    fleet.wait_until_heard("hold", 1);
    session
        .post(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 7}}))
        .status();
    assert_has(text(&held.result()), &["cancelled"]);

    let mut events = session.get();
    assert_eq!(events.status(), 200);
    fleet.write("fleet.yaml", "robots: {alpha: {command: fakerover-mcp --simulate}}");
    fleet.ok("reload");
    assert_eq!(events.message()["method"], "notifications/tools/list_changed");
    session.ok("alpha_is_online", json!({}));
}

#[test]
fn fleet_call_runs_robots_side_by_side_and_each_in_order() {
    let fleet = TestFleet::up(ARM_AND_LEG);
    let client = fleet.client("fleet");
    let mut many = client
        .begin("fleet_call", calls(&[("arm", "hold"), ("arm", "echo"), ("leg", "hold"), ("ghost", "echo")]));
    fleet.wait_until_heard("hold", 2);
    assert!(fleet.heard("echo").is_empty());
    fleet.write("release", "");
    let result = many.result();
    assert_eq!((outcomes(&result), &result["isError"]), (vec!["ok", "ok", "ok", "not_sent"], &json!(false)));
    assert_eq!(
        result["structuredContent"]["results"][1]["result"]["structuredContent"]["pid"],
        fleet.pid("arm")
    );

    let crash = client.call(
        "fleet_call",
        calls(&[("arm", "exit"), ("arm", "echo"), ("arm", "big"), ("leg", "halt"), ("leg", "echo")]),
    );
    assert_eq!(
        (outcomes(&crash), delivery(&crash)),
        (vec!["unknown", "not_sent", "ok", "ok", "ok"], "unknown")
    );
    for wrong in [json!({"calls": []}), json!({"calls": [{"robot": "arm", "tool": "say"}, {"robot": "arm"}]})]
    {
        assert_eq!(delivery(&client.call("fleet_call", wrong)), "not_sent");
    }
    assert!(fleet.heard("say").is_empty());
}

#[test]
fn a_stop_or_a_hang_up_ends_the_rest_of_a_fleet_call() {
    let fleet = TestFleet::up(ARM_AND_LEG);
    let client = fleet.session("fleet");
    let left = client.begin("fleet_call", calls(&[("leg", "hold"), ("leg", "echo"), ("leg", "halt")]));
    let mut stopped = client.begin("fleet_call", calls(&[("arm", "hold"), ("arm", "echo")]));
    fleet.wait_until_heard("hold", 2);
    drop(left);
    fleet.wait_until_heard("halt", 1);
    fleet.client("arm").ok("halt", json!({}));
    fleet.write("release", "");
    assert_eq!(outcomes(&stopped.result()), ["ok", "not_sent"]);
    until("both have ended", || fleet.audit("").iter().filter(|line| line["tool"] == "hold").count() == 4);
    assert!(fleet.heard("echo").is_empty());
    assert!(
        fleet.audit("--robot leg").iter().any(|line| line["tool"] == "echo" && line["outcome"] == "not_sent")
    );
}

#[test]
fn a_robot_that_is_starting_holds_up_no_other_with_a_like_name() {
    let fleet = TestFleet::up("{robots: {arm_left: {command: $PUPPET}}, limits: {restart_wait: 1h}}");
    fleet.write("fleet.yaml", "{robots: {arm_left: {command: $PUPPET}, arm: {command: $PUPPET --gated, start_timeout: 1h}}, limits: {restart_wait: 1h}}");
    let mut reload = fleet.command("reload").stdout(std::process::Stdio::null()).spawn().unwrap();
    fleet.wait_for_state("arm", "starting");
    fleet.client("").at("/mcp").ok("arm_left_halt", json!({}));
    fleet.write("gate", "");
    assert!(reload.wait().unwrap().success());
}

#[test]
fn definitions_come_with_a_tag_that_changes_with_them() {
    let fleet = TestFleet::up(ARM);
    let at = |path: &str| fleet.client("").at(path);
    assert_eq!(at("/arm/tools").get().message()["tools"].as_array().unwrap().len(), 8);
    assert_eq!(at("/arm/tools/echo").get().message()["name"], "echo");
    at("/arm/tools/ehco").get().refused(404, "echo");
    at("/tools?format=yaml").get().refused(400, "openai");
    let functions = at("/tools?format=openai").get().message();
    assert_eq!(functions["tools"][0]["function"]["name"], "mcp__arm__big");
    assert_eq!(functions["names"]["mcp__arm__big"], json!({"robot": "arm", "tool": "big"}));

    let known = ["/tools", "/arm/tools"]
        .map(|path| at(path).with("if-none-match", &format!("\"x\", W/{}", at(path).get().header("etag"))));
    assert_eq!(known.each_ref().map(|client| client.get().status()), [304; 2]);
    fleet.write("fleet.yaml", "robots: {arm: {command: $PUPPET, allowed_tools: [echo]}}");
    fleet.ok("reload");
    assert_eq!(known.each_ref().map(|client| client.get().status()), [200; 2]);
}
