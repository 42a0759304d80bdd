//! Each mistake gets a message that names the cause and the next step.

use serde_json::json;

use crate::support::*;

#[test]
fn a_broken_or_missing_file() {
    Folder::with("robots:\n  arm: [").fails(
        "up",
        2,
        &["fleet.yaml:", "not valid YAML", "check the indentation"],
    );
    Folder::with("robots:\n  arm:\n    comand: x").fails(
        "check",
        2,
        &["fleet.yaml:3", "did you mean \"command\"?"],
    );
    Folder::empty().fails("up -d", 2, &["no such file", "fleet init"]);
    Folder::empty().fails("status", 1, &["not running", "fleet up"]);
    Folder::with(ARM).fails("up --robots aem", 2, &["no robot is named \"aem\"", "arm"]);
}

#[test]
fn init_leaves_an_existing_file_alone() {
    let folder = Folder::with("mine");
    folder.fails("init", 1, &["already exists"]);
    assert_eq!(folder.read("fleet.yaml"), "mine");
}

#[test]
fn a_missing_command_spoils_nothing_else() {
    let folder = Folder::with("robots: {ghost: {command: no-such-mcp}, arm: {command: $PUPPET}}");
    let why = ["ghost", "cannot start \"no-such-mcp\"", "give its full path"];
    folder.fails("check", 2, &why);
    let fleet = folder.up();
    assert_has(&fleet.ok("status"), &why);
    assert_eq!(fleet.member("ghost")["state"], "failed");
    fleet.fails("start ghost", 1, &why);
    let result = fleet.client("ghost").call("echo", json!({}));
    assert_eq!(delivery(&result), "not_sent");
    assert_has(text(&result), &why);
    fleet.client("arm").ok("echo", json!({}));
}

#[test]
fn a_port_in_use_starts_no_robot() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let folder = Folder::with(ARM);
    folder.fails(
        &format!("up --port {}", taken.local_addr().unwrap().port()),
        1,
        &["already in use", "--port"],
    );
    assert!(!folder.path("heard").exists());
}

#[test]
fn mistakes_against_a_running_fleet() {
    let fleet = TestFleet::up(ARM);
    fleet.fails("up --port 0", 1, &["already running", "fleet down"]);
    for line in ["restart arn", "logs arn", "tools arn", "call arn echo"] {
        fleet.fails(line, 2, &["\"arn\"", "did you mean \"arm\"?"]);
    }
    fleet.fails("call arm echo left", 2, &["key=value"]);
    fleet.fails("logs -f arm", 2, &["--follow"]);
    fleet.fails("logs arm -f", 2, &["--follow"]);
    fleet.write("other.yaml", ARM);
    fleet.fails("down -f other.yaml", 2, &["fleet.yaml, not", "-f"]);

    let client = fleet.client("arm");
    assert_eq!(client.post("takeoff!").refused(400, "not JSON")["code"], -32700);
    client.at("/arn/mcp").post("{}").refused(404, "did you mean \"/arm/mcp\"?");
    client.get().refused(405, "POST");
    client.post(json!({"id": 1, "method": "tools/list"})).refused(400, "send initialize first");
    client
        .with("mcp-session-id", "stale")
        .post(json!({"id": 1, "method": "tools/list"}))
        .refused(404, "initialize again");
    client.ok("echo", json!({}));
}
