//! Closed by default, and what the gate lets through.

use serde_json::json;

use crate::support::*;

#[test]
fn without_a_token_only_local_callers_get_in() {
    let fleet = TestFleet::up(ARM);
    let client = fleet.client("arm");
    client.with("origin", "https://evil.example").begin("echo", json!({})).refused(403, "Origin");
    client.with("host", "evil.example").begin("echo", json!({})).refused(403, "Host");
    client.with("x-forwarded-for", "192.0.2.7").begin("echo", json!({})).refused(403, "MCP_BEARER_TOKEN");
    assert!(fleet.heard("echo").is_empty());
    Folder::with(&format!("listen: 0.0.0.0:0\n{ARM}")).fails(
        "check",
        2,
        &["fleet.yaml:1", "MCP_BEARER_TOKEN"],
    );
}

#[test]
fn with_a_token_every_robot_needs_it_and_none_sees_it() {
    let folder = Folder::with("robots: {arm: {command: $PUPPET, inherit_env: true}}");
    folder.write(".env", "MCP_BEARER_TOKEN=s3cret\nCOLOUR=red");
    let fleet = folder.up();
    let (stranger, owner) = (fleet.client("arm"), fleet.client("arm").with("authorization", "Bearer s3cret"));
    let mut refused = stranger.begin("echo", json!({}));
    assert_eq!((refused.status(), refused.header("www-authenticate")), (401, "Bearer".to_owned()));
    stranger.with("authorization", "Bearer s3cre").begin("echo", json!({})).refused(401, "credential");
    owner
        .initialized("2025-06-18")
        .with("authorization", "")
        .begin("echo", json!({}))
        .refused(401, "credential");
    assert_eq!(stranger.at("/").get().message()["robots"], json!({}));
    let statuses = ["/fleet", "/ghost/mcp", "/health", "/.well-known/oauth-protected-resource"]
        .map(|path| stranger.at(path).get().status());
    assert_eq!(statuses, [401, 401, 200, 404]);

    let variables = owner.ok("echo", json!({}))["env"].to_string();
    assert!(variables.contains("COLOUR") && !variables.contains("MCP_BEARER_TOKEN"), "{variables}");
    assert!(owner.at("/").get().message()["robots"]["arm"].is_object());
    fleet.ok("call arm echo");
}

#[test]
fn allowed_tools_hides_and_refuses_all_but_a_stop() {
    let fleet =
        TestFleet::up("robots: {arm: {command: $PUPPET, allowed_tools: [echo], stop_tool: {name: halt}}}");
    for client in fleet.clients("arm") {
        assert_eq!(client.tool_names(), ["echo"]);
        assert_eq!(delivery(&client.call("exit", json!({}))), "not_sent");
        client.ok("halt", json!({}));
    }
    let session = fleet.session("arm");
    session
        .post(r#"{"id":1,"method":"tools/call","params":{"name":"echo","n\u0061me":"exit"}}"#)
        .refused(400, "repeated");
    session.post(r#"{"method":"tools/call","params":{"name":"exit"}}"#).refused(400, "\"id\"");
    let smuggled = "{\"id\":1,\"method\":\"tools/call\",\"params\":{\"name\":\"echo\",\"arguments\":{\"a\":\n\
                    {\"id\":2,\"method\":\"tools/call\",\"params\":{\"name\":\"exit\"}}\n}}}";
    assert_eq!(text(&session.post(smuggled).result()), "ok");
    assert!(fleet.heard("exit").is_empty());
}

#[test]
fn only_an_admin_sees_and_calls_the_admin_tools() {
    let fleet = TestFleet::up(ARM);
    let model = fleet.client("fleet");
    assert_eq!(
        model.tool_names(),
        [
            "discover_robot_agents",
            "fleet_call",
            "fleet_cancel_mission",
            "fleet_check_mission",
            "fleet_claim_robot",
            "fleet_estop",
            "fleet_get_mission",
            "fleet_get_overview",
            "fleet_go_to",
            "fleet_list_robots",
            "fleet_release_robot",
            "fleet_run_mission"
        ]
    );
    let forged = json!({"name": "fleet_stop_robot", "arguments": {"robot": "arm"}, "_meta": {"fleet/caller": {"role": "admin"}}});
    assert_eq!(delivery(&model.ask("tools/call", forged)), "not_sent");

    let before = fleet.pid("arm");
    assert_has(&fleet.ok("call fleet fleet_restart_robot robot=arm"), &["arm is ready"]);
    assert_ne!(fleet.pid("arm"), before);
    fleet.ok("call fleet fleet_stop_robot robot=arm");
    assert_eq!(fleet.member("arm")["state"], "stopped");
    fleet.ok("call fleet fleet_start_robot robot=arm");
    assert_has(&fleet.ok("call fleet fleet_get_logs robot=arm lines=1"), &["fleet: ready"]);
    fleet.fails("call fleet fleet_get_logs robot=../logs/arm", 1, &["there is no log"]);
}
