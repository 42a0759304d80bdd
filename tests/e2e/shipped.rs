//! The fleet that `fleet init` writes, from start to stop.

use serde_json::json;

use crate::support::*;

fn shipped(flags: &str) -> TestFleet {
    let folder = Folder::empty();
    assert_has(&folder.ok("init"), &["fakerover-mcp, ros2-mcp, site-mcp, tello-mcp, tumbller-mcp"]);
    folder.up_with(flags, |_| {})
}

#[test]
fn the_drone_flies_the_rovers_drive_and_ctrl_c_lands_it() {
    let mut fleet = shipped("");
    assert_has(&fleet.banner, &[&format!("tello      ready  http://{}/tello/mcp", fleet.address)]);
    fleet.client("tello").ok("tello_takeoff", json!({}));
    let moved = fleet.session("tello").ok("tello_move", json!({"direction": "up", "distance": 20}));
    assert_eq!(moved, json!({"status": "ok", "direction": "up", "distance_cm": 20}));
    assert_has(&fleet.ok("call fakerover fakerover_move direction=left"), &["Motor: left"]);
    assert_has(&fleet.ok(r#"call tumbller tumbller_move {"direction":"forward"}"#), &["\"ok\""]);
    fleet.fails("call tello tello_move direction=up distance=5", 1, &["distance must be 20-500 cm"]);

    signal(fleet.pid("supervisor"), Signal::SIGINT);
    assert_eq!(fleet.wait(), Some(0));
    assert!(fleet.processes().is_empty());
    assert_has(
        &fleet.ok("logs tello"),
        &["call: tello_takeoff {} by anonymous", "simulator: land", "at rest"],
    );
}

#[test]
fn a_crash_in_mid_flight_is_an_unknown_outcome_and_the_client_carries_on() {
    let fleet = shipped("--robots tello");
    let pilot = fleet.session("tello");
    pilot.ok("tello_takeoff", json!({}));
    let mut flight = pilot.begin("tello_move", json!({"direction": "forward", "distance": 500}));
    until("it flies", || fleet.ok("logs tello").contains("simulator: forward 500"));
    signal(fleet.pid("tello"), SIGKILL);

    let result = flight.result();
    assert_eq!((delivery(&result), &result["isError"]), ("unknown", &json!(true)));
    assert_has(text(&result), &["outcome unknown"]);
    assert_eq!(pilot.ok("tello_is_online", json!({}))["online"], true);
    assert_eq!(fleet.member("tello")["restarts"], 1);
    assert_eq!(fleet.member("tello")["last_exit"], "was killed by SIGKILL");
}

#[test]
fn a_flight_reports_progress_and_changes_of_state_in_both_protocols() {
    let fleet = shipped("--robots tello");
    let [new, old] = fleet.clients("tello");
    old.ask("resources/subscribe", json!({"uri": "tello://state"}));
    let filter = json!({"notifications": {"resourceSubscriptions": ["tello://state"]}});
    let mut streams = [old.get(), new.send(json!(1), "subscriptions/listen", filter.clone())];
    assert_eq!(
        (streams[0].status(), &streams[1].message()["params"]["notifications"]),
        (200, &filter["notifications"])
    );

    new.ok("tello_takeoff", json!({}));
    assert_eq!(
        streams.each_mut().map(|stream| stream.message()["params"]["uri"].take()),
        ["tello://state"; 2]
    );
    let state = old.ask("resources/read", json!({"uri": "tello://state"}));
    assert_has(state["contents"][0]["text"].as_str().unwrap(), &["battery"]);
    let arguments = json!({"direction": "forward", "distance": 300});
    let mut flight = old.send(
        json!(1),
        "tools/call",
        json!({"name": "tello_move", "arguments": arguments, "_meta": {"progressToken": "p"}}),
    );
    assert_eq!(flight.message()["params"]["progressToken"], "p");
}

#[test]
fn the_fleet_describes_itself() {
    let fleet = shipped("--robots tumbller fakerover");
    let index = fleet.client("fleet").at("/").get().message();
    let tools = json!(["tumbller_move", "tumbller_is_online", "tumbller_get_temperature_humidity"]);
    assert_eq!(index["robots"]["tumbller"], json!({"mcp_endpoint": "/tumbller/mcp", "tools": tools}));
    assert_eq!(
        (&index["service"], &index["fleet_endpoint"]),
        (&json!("Robot Fleet Gateway"), &json!("/fleet/mcp"))
    );
    assert_eq!(fleet.client("fleet").at("/health").get().message(), json!({"status": "ok"}));

    fleet.ok("stop fakerover");
    let listing = fleet.client("fleet").at("/fleet").get().message();
    assert_eq!((&listing["count"], &listing["robots"][0]["state"]), (&json!(2), &json!("stopped")));
    assert_eq!(listing["robots"][0]["metadata"]["fleet_domain"], "yakrover.com/dev");
    for client in fleet.clients("fleet") {
        assert_eq!(client.ok("fleet_list_robots", json!({})), listing);
    }
    assert_has(&fleet.ok("tools"), &["fakerover_move", "tumbller_move"]);
}

#[test]
fn the_published_schema_is_that_of_the_types() {
    assert_eq!(
        Folder::empty().ok("schema"),
        include_str!("../../docs/fleet.schema.json"),
        "run `fleet schema > docs/fleet.schema.json`"
    );
}
