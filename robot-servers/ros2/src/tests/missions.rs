//! Seeded random missions over a link that is cut and stalled, with stops at any moment, judged by what the
//! simulated robot really did. `ROS2_MISSIONS` sets how many are driven.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use fastrand::Rng;
use fleet_kit::{Delivery, Driver};
use tokio::time::{sleep, timeout};

use super::Rig;
use super::relay::Condition;
use crate::base::Reach;
use crate::geometry::{Pose, wrap};

const USUAL_MISSIONS: u64 = 12;
const PLACES: [(f64, f64); 5] = [(0.0, 0.0), (1.0, 1.0), (3.5, 0.0), (3.5, -2.0), (1.0, -4.0)];
const FAULTS: [Condition; 5] = [
    Condition::Cut,
    Condition::Stalled,
    Condition::StalledToRobot,
    Condition::StalledToDriver,
    Condition::StalledGoals,
];

#[derive(Debug, Default)]
struct Tally {
    calls: u32,
    succeeded: u32,
    not_sent: u32,
    unknown: u32,
    stops_confirmed: u32,
    stops_unconfirmed: u32,
    /// Goals that the network held until after their stop was confirmed, and that were cancelled on arrival.
    late_goals: u32,
    /// This and the following fields list the seeds of the missions that had each fault.
    goals_run_twice: Vec<u64>,
    false_successes: Vec<u64>,
    false_denials: Vec<u64>,
    left_moving: Vec<u64>,
}

#[derive(Debug, Clone, Copy)]
enum Step {
    Drive(f64),
    Turn(f64),
    Navigate(Pose),
}

impl Step {
    fn random(random: &mut Rng) -> Self {
        let (x, y) = PLACES[random.usize(..PLACES.len())];
        match random.u8(..4) {
            0 => Self::Drive(2.0 * random.f64() - 0.8),
            1 => Self::Turn(300.0 * random.f64() - 150.0),
            _ => Self::Navigate(Pose { x, y, yaw: 0.0 }),
        }
    }

    async fn run(self, rig: &Rig) -> Result<(), Delivery> {
        let outcome = match self {
            Self::Drive(distance) => rig.drive(distance).await.map(drop),
            Self::Turn(degrees) => rig.act(rig.base.turn(degrees)).await.map(drop),
            Self::Navigate(goal) => rig.navigate(goal.x, goal.y).await,
        };
        outcome.map_err(|failure| failure.delivery)
    }

    fn has_happened(self, before: Pose, after: Pose) -> bool {
        match self {
            Self::Drive(distance) => before.ahead(distance).distance_to(after) < 0.15,
            Self::Turn(degrees) => wrap(after.yaw - before.yaw - degrees.to_radians()).abs() < 0.2,
            Self::Navigate(goal) => goal.distance_to(after) < 0.25,
        }
    }
}

fn random_flags(random: &mut Rng) -> String {
    let twist = ["plain", "stamped"][random.usize(..2)];
    let kindness = ["", "", "--sim-lenient all", "--sim-lenient threaded-goals"][random.usize(..4)];
    let faults = ["", "--sim-fault no-timeout", "--sim-fault late-sensors"][random.usize(..3)];
    let (offset, heading) = (random.i32(-5..=5), random.u32(..360));
    format!("--twist {twist} {kindness} {faults} --sim-clock-offset {offset} --sim-start 0,0,{heading}")
}

async fn drive_mission(seed: u64, tally: &Mutex<Tally>) {
    let mut random = Rng::with_seed(seed);
    let (rig, mut goals_asked) = (Rig::new(&random_flags(&mut random)).await, 0);
    let millis = |random: &mut Rng, most| Duration::from_millis(random.u64(..most));

    for _ in 0..random.u8(3..6) {
        let (step, fault) = (Step::random(&mut random), random.choice(FAULTS).filter(|_| random.bool()));
        // Half of the faults and stops come in the moments when a command is on its way.
        let [begins, stops] =
            [(); 2].map(|()| if random.bool() { 400 } else { 4000 }).map(|most| millis(&mut random, most));
        let (lasts, stops) =
            (millis(&mut random, 6000), if random.u8(..3) == 0 { stops } else { Duration::MAX });
        let trouble = async {
            if let Some(fault) = fault {
                sleep(begins).await;
                rig.relay.set(fault);
                sleep(lasts).await;
                rig.relay.set(Condition::Good);
            }
        };
        let (before, goals_before) = (rig.robot().pose, rig.robot().nav2.received);
        let call = async {
            let Ok(outcome) = timeout(stops, step.run(&rig)).await else {
                let is_confirmed = rig.helm.stop(rig.base.stop(Reach::Everything)).await.is_ok();
                let mut tally = tally.lock().unwrap();
                *if is_confirmed { &mut tally.stops_confirmed } else { &mut tally.stops_unconfirmed } += 1;
                tally.false_successes.extend((is_confirmed && !rig.is_at_rest()).then_some(seed));
                return (None, is_confirmed.then(|| rig.robot().nav2.received));
            };
            let is_true = rig.is_at_rest() && step.has_happened(before, rig.robot().pose);
            tally.lock().unwrap().false_successes.extend((outcome.is_ok() && !is_true).then_some(seed));
            (Some(outcome), None)
        };
        let ((outcome, goals_when_stopped), ()) = tokio::join!(call, trouble);
        sleep(Duration::from_secs(4)).await;

        let (goals, after, mut tally) = (rig.robot().nav2.received, rig.robot().pose, tally.lock().unwrap());
        tally.calls += 1;
        tally.late_goals += u32::from(goals_when_stopped.is_some_and(|then| goals > then));
        match outcome {
            Some(Ok(())) => tally.succeeded += 1,
            Some(Err(Delivery::NotSent)) if goals > goals_before || before.distance_to(after) > 1e-6 => {
                tally.false_denials.push(seed)
            }
            Some(Err(Delivery::NotSent)) => tally.not_sent += 1,
            Some(Err(_)) => tally.unknown += 1,
            None => {}
        }
        goals_asked += u64::from(matches!(step, Step::Navigate(_)));
        tally.goals_run_twice.extend((goals > goals_before + 1 || goals > goals_asked).then_some(seed));
        tally.left_moving.extend((!rig.is_at_rest()).then_some(seed));
    }
    let is_at_rest = rig.helm.stop(rig.base.rest()).await.is_ok() && rig.is_at_rest();
    tally.lock().unwrap().left_moving.extend((!is_at_rest).then_some(seed));
}

#[test]
fn no_mission_runs_a_goal_twice_claims_a_false_success_or_is_left_moving() {
    let missions = std::env::var("ROS2_MISSIONS").map_or(USUAL_MISSIONS, |count| count.parse().unwrap());
    let (next_seed, tally) = (AtomicU64::new(0), Mutex::new(Tally::default()));
    let drive_missions = || {
        for seed in
            std::iter::repeat_with(|| next_seed.fetch_add(1, Relaxed)).take_while(|seed| *seed < missions)
        {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build();
            runtime.unwrap().block_on(drive_mission(seed, &tally));
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(drive_missions);
        }
    });

    let tally = tally.into_inner().unwrap();
    println!("{missions} missions: {tally:?}");
    let faults = [&tally.goals_run_twice, &tally.false_successes, &tally.false_denials, &tally.left_moving];
    assert!(faults.iter().all(|seeds| seeds.is_empty()), "{tally:?}");
    assert!(tally.succeeded > tally.calls / 5 && tally.unknown > 0 && tally.stops_confirmed > 0, "{tally:?}");
}
