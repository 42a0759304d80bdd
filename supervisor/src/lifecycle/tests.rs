use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::backoff::{MAX_DELAY, STABLE_RUN};
use super::*;

const POLICY: Policy = Policy {
    restart: Restart::Always,
    max_delay: backoff::MAX_DELAY,
    start_timeout: Some(Duration::from_secs(30)),
    stop_timeout: Duration::from_secs(20),
    has_stop_tool: false,
    rest_timeout: Duration::from_secs(90),
    unannounced_rest: Duration::ZERO,
};
const READY: Event = Event::Ready { rests_itself: false };
const TERM: Action = Action::Signal(Signal::SIGTERM);
const KILL: Action = Action::Signal(Signal::SIGKILL);

struct Robot {
    life: Lifecycle,
    now: Instant,
}

impl Robot {
    fn starting(policy: Policy) -> Self {
        let mut robot = Self { life: Lifecycle::new(policy, false, 7), now: Instant::now() };
        robot.on([Event::Start]);
        robot
    }

    fn ready(policy: Policy) -> Self {
        let mut robot = Self::starting(policy);
        robot.on([READY]);
        robot
    }

    fn on(&mut self, events: impl IntoIterator<Item = Event>) -> Vec<Action> {
        events.into_iter().flat_map(|event| self.life.handle(event, self.now)).collect()
    }

    fn wait(&mut self) -> Vec<Action> {
        self.now = self.now.max(self.life.deadline().unwrap());
        self.on([Event::Timeout])
    }

    /// The last action that follows from the process ending.
    fn exit(&mut self, code: i32, release: Detachment) -> Action {
        self.on([Event::Exited(Exit::Code(code)), Event::Emptied, Event::Detached(release)]).pop().unwrap()
    }

    fn crash(&mut self) -> Duration {
        let Action::Down { retry: Some(delay), .. } = self.exit(1, Detachment::default()) else { panic!() };
        delay
    }
}

#[test]
fn backoff_starts_at_zero_grows_to_its_cap_and_is_forgiven() {
    let mut robot = Robot::starting(POLICY);
    let delays: Vec<_> = (0..200).map(|_| (robot.crash(), robot.wait()).0).collect();
    assert_eq!(delays[0], Duration::ZERO);
    assert!(delays[..8].is_sorted());
    assert!(delays[9..].iter().all(|delay| (MAX_DELAY * 3 / 4..=MAX_DELAY).contains(delay)));
    assert_ne!(delays[10], delays[11]);
    assert_eq!(robot.life.restarts, 200);

    robot.on([READY]);
    robot.now += STABLE_RUN;
    assert_eq!(robot.crash(), Duration::ZERO);
}

#[test]
fn each_policy_has_its_answer_to_each_exit() {
    for (restart, code, state) in [
        (Restart::Always, 0, State::Backoff),
        (Restart::Always, 1, State::Backoff),
        (Restart::OnFailure, 0, State::Stopped),
        (Restart::OnFailure, 1, State::Backoff),
        (Restart::Never, 0, State::Stopped),
        (Restart::Never, 1, State::Failed),
    ] {
        let mut robot = Robot::ready(Policy { restart, ..POLICY });
        robot.exit(code, Detachment::default());
        assert_eq!(robot.life.state(), state, "{restart:?} {code}");
    }
}

#[test]
fn a_stop_escalates_in_order() {
    let mut robot = Robot::ready(Policy { has_stop_tool: true, ..POLICY });
    let began = robot.now;
    assert_eq!(robot.on([Event::Stop]), [Action::Detach { rest: true }]);
    assert_eq!(robot.on([Event::ProxyLost]), []);
    assert_eq!(robot.on([Event::Detached(Detachment::default())]), [Action::EndInput]);
    assert_eq!(robot.wait(), [TERM]);
    assert_eq!(robot.wait(), [KILL]);
    assert_eq!(robot.now - began, POLICY.stop_timeout);
}

#[test]
fn a_landing_robot_is_not_hurried_and_its_failure_is_told() {
    let mut robot = Robot::starting(POLICY);
    robot.on([Event::Ready { rests_itself: true }, Event::Stop, Event::Detached(Detachment::default())]);
    assert_eq!(robot.on([Event::Hurry]), []);
    let ending = robot.on([Event::Exited(Exit::Code(1)), Event::Emptied]);
    assert_eq!(ending[0], Action::Unconfirmed("it exited with status 1".to_owned()));
}

#[test]
fn a_robot_with_no_lifeline_gets_the_time_that_it_has_declared() {
    let mut robot = Robot::starting(Policy { unannounced_rest: Duration::from_secs(90), ..POLICY });
    robot.on([Event::Ready { rests_itself: true }, Event::Stop, Event::Detached(Detachment::default())]);
    let began = robot.now;
    assert_eq!([robot.wait(), robot.wait()], [vec![], vec![TERM]]);
    assert_eq!((robot.now - began).as_secs(), 90);
}

#[test]
fn a_landing_robot_is_given_time_up_to_a_cap() {
    let mut robot = Robot::starting(POLICY);
    robot.on([Event::Ready { rests_itself: true }, Event::Stop, Event::Detached(Detachment::default())]);
    let began = robot.now;
    while robot.life.deadline().unwrap() > robot.now || !robot.on([Event::Timeout]).contains(&KILL) {
        robot.now += Duration::from_millis(250);
        robot.on([Event::Resting]);
    }
    assert_eq!((robot.now - began).as_secs(), 20 + 90 + 15);
}

#[test]
fn a_stop_after_a_crash_starts_one_process_to_bring_the_device_to_rest() {
    let mut robot = Robot::ready(Policy { restart: Restart::Never, has_stop_tool: true, ..POLICY });
    robot.exit(1, Detachment::default());
    assert_eq!(
        robot.on([Event::Stop]),
        [Action::Spawn(Opening::Handshake { probe: true, stop_first: true })]
    );
    assert_eq!(robot.on([READY]), [Action::Detach { rest: true }]);
    robot.on([Event::Detached(Detachment::default())]);
    robot.exit(0, Detachment::default());
    assert_eq!((robot.life.state(), robot.on([Event::Stop])), (State::Stopped, vec![]));
}

#[test]
fn after_a_crash_the_stop_tool_comes_first() {
    let mut robot = Robot::ready(Policy { has_stop_tool: true, ..POLICY });
    robot.crash();
    assert_eq!(robot.wait(), [Action::Spawn(Opening::Handshake { probe: true, stop_first: true })]);
}

#[test]
fn a_server_that_dies_of_the_probe_gets_one_start_without_it() {
    let mut robot = Robot::starting(Policy { restart: Restart::Never, ..POLICY });
    let on_probe = || Detachment { died_on_probe: true, ..Detachment::default() };
    assert_eq!(
        robot.exit(1, on_probe()),
        Action::Spawn(Opening::Handshake { probe: false, stop_first: false })
    );
    robot.exit(1, on_probe());
    assert_eq!((robot.life.state(), robot.life.restarts), (State::Failed, 0));
}

fn any_event() -> impl Strategy<Value = Event> {
    proptest::sample::select(vec![
        Event::Start,
        Event::Stop,
        Event::Restart,
        Event::Hurry,
        READY,
        Event::Ready { rests_itself: true },
        Event::Unusable(Fault::Wedged(String::new())),
        Event::Unusable(Fault::Broken(String::new())),
        Event::Exited(Exit::Code(0)),
        Event::Exited(Exit::Signal(Signal::SIGSEGV as i32)),
        Event::Emptied,
        Event::Detached(Detachment::default()),
        Event::Detached(Detachment { died_on_probe: true, stop_failure: None }),
        Event::Resting,
        Event::Rested(None),
        Event::ProxyLost,
        Event::Timeout,
    ])
}

/// The processes as they really are, beside what the lifecycle believes.
#[derive(Default)]
struct World {
    has_leader: bool,
    has_group: bool,
}

impl World {
    fn step(&mut self, robot: &mut Robot, event: Event) -> Vec<Action> {
        let actions = match event {
            Event::Exited(_) if !std::mem::take(&mut self.has_leader) => vec![],
            Event::Emptied if self.has_leader || !std::mem::take(&mut self.has_group) => vec![],
            Event::Timeout if robot.life.deadline().is_none() => vec![],
            Event::Timeout => robot.wait(),
            event => robot.on([event]),
        };
        for action in &actions {
            match action {
                Action::Spawn(_) => {
                    assert!(!self.has_group, "two drivers");
                    *self = Self { has_leader: true, has_group: true };
                }
                Action::Signal(_) => assert!(self.has_group, "signalled an id that may be another's"),
                _ => {}
            }
        }
        actions
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 2000, ..Default::default() })]

    #[test]
    fn there_is_one_driver_and_a_stop_always_ends_it(
        events in proptest::collection::vec(any_event(), 0..60),
        restart in proptest::sample::select(&[Restart::Always, Restart::OnFailure, Restart::Never][..]),
        has_stop_tool: bool,
    ) {
        let mut robot = Robot::starting(Policy { restart, has_stop_tool, ..POLICY });
        let mut world = World { has_leader: true, has_group: true };
        for event in events {
            world.step(&mut robot, event);
        }

        // From here on, the processes ignore all but SIGKILL and the proxy never answers. One more process
        // may be started to bring the device to rest.
        let asked = robot.now;
        world.step(&mut robot, Event::Stop);
        while robot.life.deadline().is_some() {
            if world.step(&mut robot, Event::Timeout).contains(&KILL) {
                world.step(&mut robot, Event::Exited(Exit::Signal(Signal::SIGKILL as i32)));
                world.step(&mut robot, Event::Emptied);
            }
            prop_assert!(robot.now - asked <= 2 * POLICY.stop_timeout + POLICY.start_timeout.unwrap());
        }
        prop_assert_eq!(robot.life.state(), State::Stopped);
        prop_assert!(!world.has_group);
    }
}
