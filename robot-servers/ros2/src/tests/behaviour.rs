use std::time::Duration;

use fleet_kit::{Delivery, Driver, Failure};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::Rig;
use super::relay::Condition;
use crate::base::Reach;
use crate::socket::Socket;

const KITCHEN: (f64, f64) = (0.25, -4.0);

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(outcome: Result<T, Failure>, delivery: Delivery, words: &str) {
    let failure = outcome.unwrap_err();
    assert!(failure.delivery == delivery && failure.message.contains(words), "{failure:?}");
}

/// Runs an action until the robot is in this condition, and drops it there, as a stop does.
async fn interrupt<T>(
    rig: &Rig,
    action: impl Future<Output = T>,
    when: impl FnMut(&crate::sim::Robot) -> bool,
) {
    tokio::select! {
        _ = action => panic!("the action ended by itself"),
        () = rig.until(when) => {}
    }
}

async fn send_someone_elses_goal(rig: &Rig) {
    let mut socket = Socket::connect(&rig.relay.address.into()).await.unwrap();
    let pose = json!({"pose": {"position": {"x": 8, "y": 0}}});
    socket
        .send(&json!({"op": "send_action_goal", "action": "/navigate_to_pose", "args": {"pose": pose}}))
        .await
        .unwrap();
    rig.until(|robot| robot.velocity.linear > 0.1).await;
    socket.close();
}

#[tokio::test(start_paused = true)]
async fn it_drives_turns_and_navigates_with_either_twist_and_any_clock() {
    for flags in [
        "--twist plain --sim-lenient all",
        "--sim-clock-offset -90 --sim-start -1,0.5,0",
        "--sim-clock-offset 90",
    ] {
        let rig = Rig::new(flags).await;
        let start = rig.robot().pose;
        assert!((rig.drive(1.0).await.unwrap() - 1.0).abs() < 0.05);
        assert!((rig.act(rig.base.turn(-270.0)).await.unwrap() + 270.0).abs() < 5.0);
        assert!(
            rig.robot().pose.distance_to(start.ahead(1.0)) < 0.05
                && (rig.robot().pose.yaw - 1.57).abs() < 0.1
        );
        rig.navigate(KITCHEN.0, KITCHEN.1).await.unwrap();
        let (state, truth) = (rig.base.state(), rig.robot().pose);
        assert!(
            (state["pose"]["y_m"].as_f64().unwrap() - truth.y).abs() < 0.05
                && (truth.y - KITCHEN.1).abs() < 0.1
        );
        assert_eq!((&state["pose"]["source"], &state["moving"]), (&json!("localised"), &json!(false)));
        assert!(rig.is_at_rest() && !rig.robot().has_hit_a_wall);
    }
}

#[tokio::test(start_paused = true)]
async fn a_motion_past_a_limit_is_not_sent() {
    let cases = [
        ("", -1.8, "obstacle 2.00 m that way, so the base may go 1.70 m"),
        ("--area -1,-1,1,1", 1.2, "outside the allowed area (x -1 to 1, y -1 to 1); it may go 1.00 m"),
        ("--keep-out 0.5,-1,0.6,1", 1.0, "in a keep-out area"),
        ("--keep-out -0.2,-1,1,1", 0.1, "in a keep-out area"),
        ("--area -1,-1,1,1 --sim-fault no-amcl", 0.1, "not localised in map"),
        ("--sim-battery 9", 0.1, "battery is at 9 %"),
        ("--sim-fault no-scan", 0.1, "--scan-topic"),
        ("--odom-topic odometry", 0.1, "--odom-topic"),
    ];
    for (flags, distance, words) in cases {
        let rig = Rig::new(flags).await;
        sleep(Duration::from_secs(1)).await;
        assert_fails(rig.drive(distance).await, Delivery::NotSent, words);
        assert_eq!(rig.robot().pose, Default::default());
    }
    for flags in ["--keep-out -0.2,-1,1,1", "--scan-topic '' --sim-fault no-scan", "--sim-fault late-sensors"]
    {
        assert!(Rig::new(flags).await.drive(-0.5).await.is_ok(), "{flags}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_obstacle_that_appears_ends_a_drive() {
    let rig = Rig::new("").await;
    let come_near_a_wall = async {
        rig.until(|robot| robot.pose.x > 0.3).await;
        rig.robot.send_modify(|robot| {
            // The odometry must not jump with it.
            (robot.pose.x, robot.options.sim_start.x) = (robot.pose.x + 3.2, 3.2);
        });
    };
    assert_fails(
        tokio::join!(rig.drive(2.0), come_near_a_wall).0,
        Delivery::Unknown,
        "the scan shows an obstacle",
    );
    assert!(rig.is_at_rest() && !rig.robot().has_hit_a_wall);
}

#[tokio::test(start_paused = true)]
async fn when_nothing_moves_the_failure_names_the_flag() {
    assert_fails(Rig::new("--sim-twist plain").await.drive(1.0).await, Delivery::Unknown, "--twist plain");
    assert_fails(
        Rig::new("--cmd-vel-topic wheels").await.drive(1.0).await,
        Delivery::Unknown,
        "--cmd-vel-topic",
    );
    for faults in ["inactive", "inactive --sim-lenient all", "no-nav2"] {
        let rig = Rig::new(&format!("--sim-fault {faults}")).await;
        assert_fails(
            rig.navigate(1.0, 0.0).await,
            Delivery::Unknown,
            "inactive or not running; else check --navigate-action",
        );
        rig.drive(0.2).await.unwrap();
    }
    assert_fails(Rig::new("").await.navigate(50.0, 0.0).await, Delivery::Unknown, "no valid path");
}

#[tokio::test(start_paused = true)]
async fn a_goal_is_checked_and_is_cancelled_when_its_path_breaches_an_area() {
    let rig = Rig::new("--keep-out 2.5,-3,4.5,-1").await;
    assert_fails(rig.navigate(3.5, -2.0).await, Delivery::NotSent, "keep-out");
    assert_fails(
        rig.navigate(KITCHEN.0, KITCHEN.1).await,
        Delivery::Unknown,
        "path took the base in a keep-out area",
    );
    assert!(rig.is_at_rest() && rig.robot().pose.y > -1.6);
    rig.navigate(0.0, 0.0).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_stop_ends_a_goal_however_early_it_comes() {
    let moments: [fn(&crate::sim::Robot) -> bool; 2] =
        [|robot| robot.nav2.received == 1, |robot| robot.pose.x > 0.5];
    for moment in moments {
        let rig = Rig::new("").await;
        interrupt(&rig, rig.navigate(KITCHEN.0, KITCHEN.1), moment).await;
        rig.helm.stop(rig.base.halt()).await.unwrap();
        assert!(rig.is_at_rest() && rig.robot().pose.x < 1.0 && rig.robot().nav2.received == 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_goal_that_reaches_nav2_after_its_stop_is_cancelled() {
    let rig = Rig::new("").await;
    rig.relay.set(Condition::StalledGoals);
    assert!(timeout(Duration::from_secs(2), rig.navigate(KITCHEN.0, KITCHEN.1)).await.is_err());
    rig.helm.stop(rig.base.stop(Reach::Everything)).await.unwrap();
    rig.relay.set(Condition::Good);
    sleep(Duration::from_secs(3)).await;
    assert!(rig.is_at_rest() && rig.robot().nav2.received == 1 && rig.robot().pose.x < 0.4);
}

#[tokio::test(start_paused = true)]
async fn delayed_velocities_do_not_move_the_base() {
    for twist in ["plain", "stamped"] {
        let rig = Rig::new(&format!("--twist {twist}")).await;
        let stall = async {
            rig.until(|robot| robot.pose.x > 0.3).await;
            rig.relay.set(Condition::StalledToRobot);
        };
        assert_fails(tokio::join!(rig.drive(2.0), stall).0, Delivery::Unknown, "stale");
        let stopped_at = rig.robot().pose;
        rig.relay.set(Condition::Good);
        sleep(Duration::from_secs(5)).await;
        assert!(rig.robot().pose.distance_to(stopped_at) < 0.02, "{twist}");
        rig.drive(0.2).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_stop_that_could_not_be_sent_follows_when_the_link_is_back() {
    let rig = Rig::new("--sim-nav-speed 20").await;
    let cut = async {
        rig.until(|robot| robot.pose.x > 0.3).await;
        rig.relay.set(Condition::Cut);
    };
    assert_fails(
        tokio::join!(rig.navigate(KITCHEN.0, KITCHEN.1), cut).0,
        Delivery::Unknown,
        "not seen to stop",
    );
    assert!(!rig.is_at_rest() && rig.base.rest().await.is_err() && rig.base.state()["online"] == false);
    rig.relay.set(Condition::Good);
    sleep(Duration::from_secs(2)).await;
    assert!(rig.is_at_rest() && rig.robot().nav2.received == 1);
}

#[tokio::test(start_paused = true)]
async fn another_persons_goal_ends_only_by_a_stop_or_after_a_crash() {
    let rig = Rig::new("--sim-nav-speed 20").await;
    send_someone_elses_goal(&rig).await;
    let (clean, _) = Rig::driver(&rig.relay, &rig.flags, false, None);
    sleep(Duration::from_secs(2)).await;
    assert_fails(rig.drive(0.1).await, Delivery::NotSent, "someone else's Nav2 goal");
    clean.rest().await.unwrap();
    assert!(!rig.is_at_rest());
    rig.helm.stop(rig.base.stop_now()).await.unwrap();
    assert!(rig.is_at_rest());

    send_someone_elses_goal(&rig).await;
    let _unclean = Rig::driver(&rig.relay, &rig.flags, true, None);
    sleep(Duration::from_secs(2)).await;
    assert!(rig.is_at_rest());
}

#[tokio::test(start_paused = true)]
async fn a_crash_with_no_goal_leaves_later_goals_alone() {
    let rig = Rig::new("--sim-nav-speed 20").await;
    let _unclean = Rig::driver(&rig.relay, &rig.flags, true, None);
    sleep(Duration::from_secs(5)).await;
    send_someone_elses_goal(&rig).await;
    sleep(Duration::from_secs(3)).await;
    assert!(!rig.is_at_rest());
}

#[tokio::test(start_paused = true)]
async fn a_drive_gives_way_to_another_persons_goal() {
    let rig = Rig::new("--sim-nav-speed 20").await;
    let goal = async {
        rig.until(|robot| robot.pose.x > 0.2).await;
        send_someone_elses_goal(&rig).await;
    };
    assert_fails(tokio::join!(rig.drive(2.0), goal).0, Delivery::Unknown, "someone else's Nav2 goal");
    timeout(Duration::from_millis(1), rig.base.rest()).await.unwrap().unwrap();
    assert!(!rig.is_at_rest());
}

#[tokio::test(start_paused = true)]
async fn an_exit_finishes_a_stop_that_it_has_cut_short() {
    let rig = Rig::new("--sim-nav-speed 20").await;
    send_someone_elses_goal(&rig).await;
    assert!(timeout(Duration::ZERO, rig.base.stop(Reach::Everything)).await.is_err());
    rig.helm.stop(rig.base.rest()).await.unwrap();
    assert!(rig.is_at_rest());
}

#[tokio::test(start_paused = true)]
async fn an_exit_waits_for_a_goal_that_is_on_its_way() {
    let rig = Rig::new("").await;
    rig.relay.set(Condition::StalledGoals);
    assert!(timeout(Duration::from_secs(2), rig.navigate(KITCHEN.0, KITCHEN.1)).await.is_err());
    let arrival = async {
        sleep(Duration::from_secs(3)).await;
        rig.relay.set(Condition::Good);
    };
    tokio::join!(rig.helm.stop(rig.base.rest()), arrival).0.unwrap();
    assert!(rig.is_at_rest() && rig.robot().nav2.received == 1);
}

#[tokio::test(start_paused = true)]
async fn the_next_driver_stops_a_drive_that_the_last_one_left() {
    let (rig, folder) = (Rig::new("--sim-fault no-timeout").await, tempfile::tempdir().unwrap());
    let start = || Rig::driver(&rig.relay, &rig.flags, false, Some(folder.path().join("note"))).0;
    let first = start();
    first.prepare().await.unwrap();
    // Forgotten and not dropped, so that no code of the drive runs again, as in a crash.
    let mut drive = Box::pin(first.drive(1.5, 0.3));
    interrupt(&rig, &mut drive, |robot| robot.pose.x > 0.2).await;
    std::mem::forget(drive);
    sleep(Duration::from_secs(1)).await;
    assert!(!rig.is_at_rest());
    let _second = start();
    sleep(Duration::from_secs(2)).await;
    assert!(rig.is_at_rest() && !folder.path().join("note").exists());
}

#[tokio::test(start_paused = true)]
async fn a_base_that_has_just_connected_is_not_said_to_be_lost() {
    for (flags, frame) in [("", "map"), ("--sim-fault no-amcl", "odom"), ("--pose-topic ''", "odom")] {
        let rig = Rig::new(flags).await;
        while rig.base.state()["pose"].is_null() {
            sleep(Duration::from_millis(1)).await;
        }
        assert_eq!(rig.base.state()["pose"]["frame"], frame, "{flags}");
    }
}
