//! Keys: who may do what, and for how long.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::*;

/// Makes one call through `fleet connect`.
fn through_connect(fleet: &TestFleet, server: &str, token: &str, tool: &str) -> Value {
    let mut command = fleet.command(&format!("connect {server}"));
    let mut child =
        command.env("FLEET_KEY", token).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let meta = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}});
    let call =
        json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "_meta": meta}});
    writeln!(child.stdin.as_ref().unwrap(), "{call}").unwrap();
    let reply = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    child.wait().unwrap();
    serde_json::from_str::<Value>(&reply).unwrap()["result"].take()
}

#[test]
fn each_role_gets_each_class_of_call_alike_on_each_way_in() {
    let folder = Folder::with(ARM_AND_LEG);
    folder.write(".env", "MCP_BEARER_TOKEN=s3cret");
    let fleet = folder.up();
    let at = |token: &str, path: &str| fleet.client("arm").at(path).with_token(token);
    let own_path = |robot: &str| format!("/{robot}/mcp");
    let joint_name =
        |robot: &str, tool: &str| if robot == "fleet" { tool.to_owned() } else { format!("{robot}_{tool}") };
    type AccessCache<'a> = &'a dyn Fn(&str, &str, &str) -> Value;
    let ways: [(&str, AccessCache); 8] = [
        ("connect NAME", &|token, robot, tool| through_connect(&fleet, robot, token, tool)),
        ("/NAME/mcp", &|token, robot, tool| at(token, &own_path(robot)).call(tool, json!({}))),
        ("a session", &|token, robot, tool| {
            at(token, &own_path(robot)).initialized("2025-11-25").call(tool, json!({}))
        }),
        ("a batch", &|token, robot, tool| {
            let batch =
                json!([{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool}}]);
            at(token, &own_path(robot)).initialized("2025-03-26").post(batch).message()[0]["result"].take()
        }),
        ("/mcp", &|token, robot, tool| at(token, "/mcp").call(&joint_name(robot, tool), json!({}))),
        ("fleet_call", &|token, robot, tool| {
            at(token, "/fleet/mcp").call("fleet_call", json!({"calls": [{"robot": robot, "tool": tool}]}))
        }),
        ("fleet_call at /mcp", &|token, robot, tool| {
            at(token, "/mcp")
                .initialized("2025-06-18")
                .call("fleet_call", json!({"robot": robot, "tool": tool}))
        }),
        ("connect URL", &|token, robot, tool| {
            through_connect(&fleet, &format!("http://{}/{robot}/mcp", fleet.address), token, tool)
        }),
    ];
    let classes = [("arm", "big"), ("arm", "halt"), ("arm", "echo"), ("fleet", "fleet_list_approvals")];
    let check = |who: &str, (name, way): (&str, AccessCache), token: &str, expected: [bool; 4]| {
        for ((robot, tool), passes) in classes.into_iter().zip(expected) {
            let (before, result) = (fleet.heard(tool).len(), way(token, robot, tool));
            let seen = (delivery(&result), result["isError"] == true, fleet.heard(tool).len() - before);
            let wanted =
                if passes { ("answered", false, usize::from(robot == "arm")) } else { ("not_sent", true, 0) };
            assert_eq!(seen, wanted, "{who} calls {tool} by {name}: {result}");
        }
    };
    for (key, expected) in [
        ("vi --role viewer", [true, true, false, false]),
        ("op --role operator", [true, true, true, false]),
        ("ad --role admin", [true, true, true, true]),
        ("narrow --role admin --tools say", [false, true, false, false]),
        ("", [true, true, true, false]),
    ] {
        let token = if key.is_empty() { "s3cret".to_owned() } else { fleet.ok(&format!("key add {key}")) };
        ways.into_iter().for_each(|way| check(key, way, &token, expected));
    }
    check("this user", ways[0], "", [true, true, true, false]);
    let call: AccessCache = &|_, robot, tool| fleet.json(&format!("call {robot} {tool}"));
    check("this user", ("fleet call", call), "", [true; 4]);
}

#[test]
fn a_caller_lists_only_what_it_may_call() {
    let fleet = TestFleet::up(ARM_AND_LEG);
    let viewer = fleet.holder("arm", "vi --role viewer --robots arm");
    assert_eq!(
        viewer.at("/mcp").tool_names(),
        [
            "arm_big",
            "arm_halt",
            "discover_robot_agents",
            "fleet_call",
            "fleet_cancel_mission",
            "fleet_check_mission",
            "fleet_estop",
            "fleet_get_mission",
            "fleet_get_overview",
            "fleet_list_robots"
        ]
    );
    assert_eq!(viewer.tool_names(), ["big"]);
    let listed = viewer.at("/fleet/mcp").ok("fleet_list_robots", json!({}));
    assert_eq!((&listed["count"], &listed["robots"][0]["tools"]), (&json!(1), &json!(["big", "halt"])));
    for path in ["/", "/fleet", "/tools", "/metrics", "/legs/mcp"] {
        assert!(!viewer.at(path).get().body().replace("/legs", "").contains("leg"), "{path}");
    }
    viewer.at("/leg/mcp").begin("halt", json!({})).refused(404, "no robot is served");
    assert_eq!(
        delivery(&viewer.at("/mcp").call("fleet_call", json!({"robot": "leg", "tool": "big"}))),
        "not_sent"
    );
    viewer.at("/mcp").ok("fleet_estop", json!({}));
    assert_eq!(["arm", "leg"].map(|robot| fleet.member(robot)["estop"] == true), [true, false]);

    assert_has(
        text(&fleet.holder("fleet", "lost --role viewer --robots amr").call("fleet_estop", json!({}))),
        &["nothing was stopped"],
    );
    let admin = fleet.holder("fleet", "ad --role admin --robots leg");
    for tool in ["fleet_resume", "fleet_stop_robot", "fleet_get_logs", "fleet_claim_robot"] {
        assert_has(text(&admin.call(tool, json!({"robot": "arm"}))), &["no robot is named"]);
    }
}

#[test]
fn a_change_of_keys_applies_at_once_and_the_fleet_never_reopens() {
    let fleet = TestFleet::up(ARM_AND_LEG);
    let mut anonymous = fleet.client("arm").begin("hold", json!({}));
    fleet.wait_until_heard("hold", 1);
    let token = fleet.ok("key add ada --role operator");
    assert_has(text(&anonymous.result()), &["revoked"]);
    assert!(token.starts_with("fleet_") && token.lines().count() == 1);
    assert!(!fleet.read(".fleet/keys.json").contains(&token[6..30]));

    let (ada, bo) = (fleet.client("arm").with_token(&token), fleet.ok("key add bo --role operator"));
    let session = ada.initialized("2025-11-25");
    session.with_token(&bo).begin("echo", json!({})).refused(404, "initialize again");
    let listen = json!({"notifications": {"toolsListChanged": true}});
    let mut streams = [session.get(), ada.at("/mcp").send(json!(1), "subscriptions/listen", listen)];
    assert_eq!(streams.each_mut().map(Exchange::status), [200; 2]);
    ada.at("/mcp").ok("fleet_claim_robot", json!({"robot": "arm"}));
    let mut held = ada.begin("hold", json!({}));
    fleet.wait_until_heard("hold", 2);

    fleet.ok("key revoke ada");
    session.begin("echo", json!({})).refused(401, "credential");
    assert_eq!(delivery(&held.result()), "unknown");
    streams.iter_mut().for_each(|stream| drop(stream.body()));
    assert!(fleet.member("arm")["claim"].is_null());

    assert_has(&fleet.ok("key revoke bo"), &["stays closed"]);
    std::fs::remove_file(fleet.path(".fleet/keys.json")).unwrap();
    fleet.ok("reload");
    signal(fleet.pid("proxy"), SIGKILL);
    fleet.client("arm").begin("echo", json!({})).refused(401, "credential");
}

#[test]
fn a_key_is_a_credential_before_the_fleet_is_up_and_a_damaged_file_admits_nobody() {
    let folder = Folder::with(&format!("public_url: https://lab.example\n{ARM}"));
    folder.fails("check", 2, &["fleet key add"]);
    let token = folder.ok("key add ada --role viewer --rate 30/min --tools a*,b?");
    folder.fails("key add ADA --role admin", 2, &["already named"]);
    folder.fails("key add cli --role admin", 2, &["own name"]);
    folder.fails("key add bo --role boss", 2, &["viewer, operator or admin"]);
    folder.fails("key revoke adda", 2, &["ada"]);
    assert_has(&folder.run("key add bo --role admin --robots amr").stderr, &["no robot named \"amr\""]);
    let listed = folder.json("key list")["keys"][0].take();
    assert_eq!((&listed["rate"], &listed["tools"]), (&json!("30/min"), &json!(["a*", "b?"])));

    folder.write(".fleet/keys.json", "{");
    let fleet = folder.up();
    assert_has(&fleet.banner, &["no key is accepted", "damaged"]);
    fleet.client("arm").with_token(&token).begin("echo", json!({})).refused(401, "credential");
    fleet.fails("key add cy --role admin", 1, &["damaged"]);
    assert_eq!(fleet.read(".fleet/keys.json"), "{");
}

#[test]
fn a_key_whose_token_cannot_be_printed_still_closes_the_fleet() {
    let fleet = TestFleet::up(ARM);
    let ran = Folder::finish(
        fleet.command("key add ada --role admin").stdout(std::fs::File::create("/dev/full").unwrap()),
    );
    assert_has(&ran.stderr, &["fleet key revoke ada"]);
    fleet.client("arm").begin("echo", json!({})).refused(401, "credential");
}

#[test]
fn a_rate_and_a_flood_of_guesses_hold_up_no_stop() {
    let fleet = TestFleet::up(ARM_AND_LEG);
    let ada = fleet.holder("arm", "ada --role operator --rate 2/h");
    let calls = ["echo", "big", "echo", "halt"].map(|tool| ada.call(tool, json!({})));
    assert_eq!(calls.each_ref().map(delivery), ["answered", "answered", "not_sent", "answered"]);
    assert_has(text(&calls[2]), &["rate of 2/h", "wait"]);

    let mut guesses: Vec<_> =
        (0..200).map(|guess| ada.with_token(&guess.to_string()).begin("halt", json!({}))).collect();
    ada.ok("halt", json!({}));
    let statuses: Vec<_> = guesses.iter_mut().map(Exchange::status).collect();
    assert!(statuses.contains(&429) && statuses.iter().all(|status| [401, 429].contains(status)));
    assert_eq!(guesses[0].body(), fleet.client("ghost").begin("halt", json!({})).body());
}

#[test]
fn a_claim_keeps_others_from_acting_but_not_from_reading_or_stopping() {
    let fleet = TestFleet::up(ARM_AND_LEG);
    let arm = json!({"robot": "arm"});
    assert_has(text(&fleet.client("fleet").call("fleet_claim_robot", arm.clone())), &["fleet key add"]);
    let [ada, bo] =
        ["ada", "bo"].map(|name| fleet.holder("arm", &format!("{name} --role operator")).at("/mcp"));
    let until_then =
        ada.ok("fleet_claim_robot", arm.clone())["claim"]["until"].as_str().unwrap()[..13].to_owned();
    signal(fleet.pid("proxy"), SIGKILL);

    assert_has(text(&bo.call("arm_echo", json!({}))), &["not sent", "claimed by ada until", &until_then]);
    for tool in ["fleet_claim_robot", "fleet_release_robot"] {
        assert_has(text(&bo.call(tool, arm.clone())), &["claimed by ada"]);
    }
    ["arm_big", "arm_halt", "leg_echo"].into_iter().for_each(|tool| drop(bo.ok(tool, json!({}))));
    ada.ok("arm_echo", json!({}));
    assert_has(&fleet.ok("status"), &["arm is claimed by ada"]);

    assert_has(&fleet.ok("call fleet fleet_release_robot robot=arm"), &["claim of ada is broken"]);
    bo.ok("fleet_claim_robot", json!({"robot": "arm", "seconds": 1}));
    until("the claim has run out", || delivery(&ada.call("arm_echo", json!({}))) == "answered");
}
