use serde_json::{Value, json};

use super::*;
use crate::model::object;
use crate::reading::Reading;

/// The last field has the states of the caller's robots.
struct Lab(Store, #[expect(dead_code, reason = "holds the file")] tempfile::TempDir, Object);

impl Lab {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut store = Store::open(&folder.path().join("site.db")).unwrap();
        store.write(&Caller::public(), crate::import::add_example).unwrap();
        Self(store, folder, Object::new())
    }

    fn call(&mut self, who: &str, tool: &str, given: Value) -> std::result::Result<Value, String> {
        let now_ms = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as f64;
        let reading = |(name, state): (&String, &Value)| {
            (name.clone(), Reading { state: state.clone(), read_ms: now_ms })
        };
        let caller = Caller {
            name: who.into(),
            is_admin: who == "admin",
            readings: self.2.iter().map(reading).collect(),
        };
        let result = call(&mut self.0, &caller, tool, object(given)).unwrap();
        result.map(|result| result.structured_content.unwrap()).map_err(|error| error.0)
    }

    fn sees(&mut self, robot: &str, (x, y): (f64, f64), source: &str) {
        let pose = json!({"frame": "map", "x_m": x, "y_m": y, "yaw_deg": 90, "source": source});
        self.2.insert(robot.into(), json!({"online": true, "moving": false, "battery": 80, "pose": pose}));
    }

    fn devices_in(&mut self, room: &str) -> Value {
        self.call("ada", "get_devices_in_room", json!({"room_name": room})).unwrap()["devices"].take()
    }

    fn way(&mut self, who: &str, from: &str, to: &str) -> String {
        let found =
            self.call(who, "get_room_connections", json!({"from_room": from, "to_room": to})).unwrap();
        names(&found["path"])
    }
}

fn names(list: &Value) -> String {
    list.as_array().unwrap().iter().map(|item| item["name"].as_str().unwrap()).collect::<Vec<_>>().join(", ")
}

#[test]
fn the_example_in_each_description_works() {
    let mut lab = Lab::new();
    lab.sees("base", (1.0, 1.0), "localised");
    for tool in DEFINITIONS.iter().filter(|tool| tool.name != "monitor_device") {
        let (_, example) = tool.description.as_ref().unwrap().split_once("Example: ").unwrap();
        let result = lab.call("ada", &tool.name, serde_json::from_str(example).unwrap());
        assert!(result.as_ref().is_ok_and(|result| result["count"] != 0), "{}: {result:?}", tool.name);
    }
}

#[test]
fn an_edit_is_a_version_that_keeps_edges_and_catches_a_rival() {
    let mut lab = Lab::new();
    let read =
        lab.call("ada", "get_entity", json!({"entity_id": "kitchen"})).unwrap()["entity"]["version"].take();
    let edit = json!({"entity_id": "example:kitchen", "updates": {"name": "Küche", "content": {"area": 9}}, "expected_version": read});
    assert_eq!(lab.call("ada", "update_entity", edit.clone()).unwrap()["parent_versions"], json!([read]));
    assert!(lab.call("bo", "update_entity", edit).unwrap_err().contains("ada has changed it"));
    assert_eq!(lab.way("bo", " DOCK ", "kuche"), "Dock, Dock door, Corridor, Kitchen door, Küche");
    for forged in [json!({"id": "x"}), json!({"entity_type": "door"}), json!({"user_id": "cy"})] {
        assert!(lab.call("bo", "update_entity", json!({"entity_id": "kitchen", "updates": forged})).is_err());
    }

    lab.call("bo", "remove_entity", json!({"entity_id": "Küche"})).unwrap();
    assert!(
        lab.call("bo", "get_devices_in_room", json!({"room_name": "Küche"})).unwrap_err().contains("removed")
    );
    let history =
        lab.call("cy", "get_entity_history", json!({"entity_id": "Küche"})).unwrap()["versions"].take();
    assert_eq!(
        (names(&history), &history[0]["removed"], &history[1]["user_id"]),
        ("Küche, Küche, Kitchen".into(), &json!(true), &json!("ada"))
    );
}

#[test]
fn objects_and_lists_may_come_as_json_text() {
    let mut lab = Lab::new();
    let edit = json!({"entity_id": "kitchen", "updates": r#"{"content": "{\"area\": 9}"}"#, "expected_version": null});
    assert_eq!(
        lab.call("ada", "update_entity", edit).unwrap()["changes_applied"]["content"],
        json!({"area": 9})
    );
    let search = json!({"query": "kitchen", "entity_types": r#"["door"]"#, "limit": 5.0});
    assert_eq!(names(&lab.call("ada", "search_entities", search).unwrap()["results"]), "Kitchen door");
}

#[test]
fn a_name_that_is_unknown_or_ambiguous_gets_help() {
    let mut lab = Lab::new();
    let unknown = lab.call("ada", "get_devices_in_room", json!({"room_name": "kitchn"})).unwrap_err();
    assert!(unknown.contains("the nearest are \"Kitchen\""), "{unknown}");
    let twin =
        lab.call("ada", "create_entity", json!({"entity_type": "device", "name": "BENCH  LAMP"})).unwrap();
    let ambiguous =
        lab.call("ada", "find_device_controls", json!({"device_name": "bench lamp"})).unwrap_err();
    assert!(
        ambiguous.contains("in Lab") && ambiguous.contains(twin["entity"]["id"].as_str().unwrap()),
        "{ambiguous}"
    );
}

#[test]
fn search_text_is_only_text() {
    let mut lab = Lab::new();
    let mut search = |query: &str| {
        names(&lab.call("ada", "search_entities", json!({"query": query, "limit": "2"})).unwrap()["results"])
    };
    assert_eq!(
        [search("KITCHEN"), search("coff"), search("battery net")],
        ["Kitchen, Kitchen door", "Coffee machine", "Before a flight, Lab"]
    );
    for query in ["\"", "*", "type : room", "NEAR(x y)", "'; DROP TABLE entities; --", "%", "\u{0}"] {
        assert_eq!(search(query), "", "{query}");
    }
}

#[test]
fn a_restricted_entity_leaks_nowhere() {
    let mut lab = Lab::new();
    lab.call(
        "ada",
        "add_device_manual",
        json!({"device_id": "bench lamp", "title": "Bench secrets", "content": "x"}),
    )
    .unwrap();
    for name in ["bench lamp", "kitchen door"] {
        let restrict = json!({"entity_id": name, "updates": {"allowed_callers": ["ada"]}});
        assert!(lab.call("bo", "update_entity", restrict.clone()).unwrap_err().contains("lock you out"));
        lab.call("ada", "update_entity", restrict).unwrap();
    }
    assert_eq!(
        ["ada", "admin", "bo"].map(|who| lab.way(who, "dock", "kitchen").is_empty()),
        [false, false, true]
    );
    for (tool, given) in [
        ("search_entities", json!({"query": "secrets brightness door"})),
        ("get_devices_in_room", json!({"room_name": "lab"})),
        ("get_room_connections", json!({"from_room": "corridor"})),
        ("get_entity", json!({"entity_id": "lab"})),
        ("find_device_controls", json!({"device_name": "bnch lamp"})),
        ("get_entity_history", json!({"entity_id": "bench-lamp"})),
    ] {
        let [owner, other] = ["ada", "bo"].map(|who| format!("{:?}", lab.call(who, tool, given.clone())));
        let leaks = |text: &str| text.contains("Bench") || text.contains("Kitchen door");
        assert!(leaks(&owner) && !leaks(&other), "{tool}: {other}");
    }
}

#[test]
fn what_makes_no_sense_is_refused_and_leaves_nothing_behind() {
    let mut lab = Lab::new();
    let huge = format!("iVBORw0KGgo{}", "A".repeat(14 << 20));
    for (tool, given, cause) in [
        (
            "create_relationship",
            json!({"from_entity_id": "lab", "to_entity_id": "tello", "relationship_type": "located_in"}),
            "device → room",
        ),
        (
            "create_relationship",
            json!({"from_entity_id": "lab", "to_entity_id": "dock", "relationship_type": "connects_to", "properties": {"one_way": "yes"}}),
            "true or false",
        ),
        ("create_entity", json!({"entity_type": "robot", "name": "Stray"}), "name in the fleet"),
        (
            "create_procedure",
            json!({"title": "Stray", "steps": ["a"], "category": "b", "related_entities": ["lab"]}),
            "procedure → device",
        ),
        (
            "add_device_image",
            json!({"device_id": "tello", "image_data": "PHN2Zz48L3N2Zz4gICAgICAg"}),
            "not a PNG",
        ),
        ("add_device_image", json!({"device_id": "tello", "image_data": huge}), "10 MiB"),
    ] {
        let why = lab.call("ada", tool, given).unwrap_err();
        assert!(why.contains(cause), "{why}");
    }
    assert_eq!(lab.call("ada", "search_entities", json!({"query": "stray image"})).unwrap()["count"], 0);
}

#[test]
fn the_map_follows_a_localised_robot_and_only_guesses_at_a_reckoned_one() {
    let mut lab = Lab::new();
    lab.sees("base", (0.0, -4.0), "localised");
    let kitchen = lab.devices_in("kitchen");
    assert_eq!(
        (names(&kitchen), &kitchen[1]["live"]["place"]),
        ("Coffee machine, Base".into(), &json!("Kitchen"))
    );
    assert!(!names(&lab.devices_in("dock")).contains("Base"));
    let controls =
        lab.call("ada", "find_device_controls", json!({"device_name": "base"})).unwrap()["controls"].take();
    assert_eq!(
        controls[2],
        json!({"name": "battery", "type": "integer", "value": 80, "writable": false, "age_seconds": 0.0})
    );
    assert_eq!(lab.call("ada", "get_entity_history", json!({"entity_id": "base"})).unwrap()["count"], 1);

    // The office is above the lab.
    lab.sees("base", (7.0, 0.0), "localised");
    assert_eq!(
        [lab.devices_in("lab"), lab.devices_in("office")].map(|it| names(&it).contains("Base")),
        [true, false]
    );
    lab.sees("base", (20.0, 0.0), "localised");
    assert!(!names(&lab.devices_in("dock")).contains("Base"));

    for source in ["odometry", "dead_reckoning"] {
        lab.sees("base", (0.0, -4.0), source);
        let dock = lab.devices_in("dock");
        let base = dock.as_array().unwrap().iter().find(|it| it["name"] == "Base").unwrap();
        assert_eq!(
            (&base["live"]["place"], &base["live"]["estimated_place"]),
            (&json!(null), &json!("Kitchen"))
        );
        assert_eq!(names(&lab.devices_in("kitchen")), "Coffee machine");
    }
}

#[test]
fn a_place_is_found_only_on_the_robots_level() {
    let mut lab = Lab::new();
    let find =
        |lab: &mut Lab, place, robot| lab.call("ada", "find_place", json!({"place": place, "robot": robot}));
    assert_eq!(
        find(&mut lab, "kitchen", "base").unwrap()["pose"],
        json!({"frame": "map", "x_m": 1.0, "y_m": -4.0, "yaw_deg": 180.0})
    );
    assert!(find(&mut lab, "office", "base").unwrap_err().contains("another level"));
    assert!(find(&mut lab, "kitchen", "stranger").unwrap_err().contains("does not say which"));
    let upstairs =
        json!({"from_entity_id": "base", "to_entity_id": "office", "relationship_type": "located_in"});
    lab.call("ada", "create_relationship", upstairs).unwrap();
    assert!(find(&mut lab, "office", "base").is_ok() && find(&mut lab, "kitchen", "base").is_err());

    let shed = |content: Value| json!({"entity_type": "room", "name": "Shed", "properties": content});
    assert!(
        lab.call("ada", "create_entity", shed(json!({"pose": {"x": 1, "y": 2}})))
            .unwrap_err()
            .contains("x_m")
    );
    lab.call("ada", "create_entity", shed(json!({}))).unwrap();
    assert!(find(&mut lab, "shed", "base").unwrap_err().contains("has no pose"));
}

#[test]
fn a_spot_is_marked_only_where_a_robot_is_known_to_stand() {
    let mut lab = Lab::new();
    let mark = |lab: &mut Lab| lab.call("ada", "mark_place", json!({"name": "Window seat", "robot": "Base"}));
    assert!(mark(&mut lab).unwrap_err().contains("no robot named Base"));
    lab.sees("base", (-1.0, -5.0), "odometry");
    assert!(mark(&mut lab).unwrap_err().contains("only reckoned"));
    lab.sees("base", (-1.0, -5.0), "localised");
    lab.2["base"]["at_ms"] = json!(1);
    assert!(mark(&mut lab).unwrap_err().contains("old"));

    lab.sees("base", (-1.0, -5.0), "localised");
    assert_eq!(mark(&mut lab).unwrap()["created"], true);
    assert!(lab.way("ada", "dock", "window seat").ends_with("Kitchen, Window seat"));
    assert_eq!(lab.devices_in("kitchen")[1]["live"]["place"], "Window seat");
    lab.sees("base", (-1.0, -3.0), "localised");
    assert_eq!(mark(&mut lab).unwrap()["entity"]["content"]["pose"]["y_m"], -3.0);
}

#[test]
fn removing_a_door_closes_the_passage_that_was_via_it() {
    let mut lab = Lab::new();
    let passage = json!({"from_entity_id": "lab", "to_entity_id": "corridor", "relationship_type": "connects_to", "properties": {"via": "door"}});
    lab.call("ada", "create_relationship", passage).unwrap();
    lab.call("ada", "remove_entity", json!({"entity_id": "lab door"})).unwrap();
    assert_eq!(lab.way("ada", "lab", "corridor"), "");
}
