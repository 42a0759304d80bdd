//! A robot is trusted for the capabilities that it lists, and for no others.

use serde_json::{Value, json};

use crate::support::*;

fn declaring(declaration: Value) -> TestFleet {
    let folder = Folder::with(ARM);
    folder.write("declaration", &declaration.to_string());
    folder.up()
}

#[test]
fn a_stop_confirms_rest_only_if_the_robot_says_so() {
    for (capabilities, confirmed_by) in
        [(json!([]), json!(null)), (json!(["confirmed_stop"]), json!("robot"))]
    {
        let fleet = declaring(json!({"name": "arm", "capabilities": capabilities}));
        assert_eq!(fleet.json("estop")["robots"][0]["confirmed_by"], confirmed_by);
    }
}

#[test]
fn a_robot_with_only_metadata_gets_its_stop_after_a_crash_and_before_its_end() {
    let capable = json!({"capabilities": ["unclean_start", "rest_on_exit"]});
    for (declaration, stops) in [(json!({"name": "arm"}), [1, 2]), (capable, [0, 0])] {
        let fleet = declaring(declaration);
        let pid = fleet.pid("arm");
        signal(pid, SIGKILL);
        fleet.wait_until_replaced("arm", pid);
        let after_the_crash = fleet.heard("halt").len();
        fleet.ok("stop arm");
        assert_eq!([after_the_crash, fleet.heard("halt").len()], stops);
    }
}

#[test]
fn the_released_template_runs_in_a_fleet() {
    let folder = Folder::empty();
    let robot = folder.executable.with_file_name("examples/released-template");
    folder.write("fleet.yaml", &json!({"robots": {"arm": {"command": [robot, "--simulate"]}}}).to_string());
    let fleet = folder.up();
    assert_has(&fleet.ok("call arm myrobot_turn angle=90"), &["ok, at 90"]);
    fleet.fails("call arm myrobot_turn angle=181", 1, &["angle must be 0-180 degrees"]);
    assert_eq!(fleet.json("estop")["robots"][0]["confirmed_by"], "robot");
}
