use proptest::prelude::*;

use super::*;

const INSPECT: &str = "
name: inspect
steps:
  - {robot: tello, tool: status, expect: {battery: {minimum: 30}}}
  - together:
      - - repeat: 2
          steps:
            - {robot: tello, tool: move, arguments: {distance: 100, note: '${HOME} \u{1f916}'}}
      - - {robot: base, go_to: kitchen}
        - {wait: 2s}
finally:
  - {robot: tello, tool: land}
";

fn problems(text: &str) -> Vec<Problem> {
    Plan::parse(text).map_or_else(|problem| vec![problem], |plan| plan.problems(|_| None))
}

#[test]
fn steps_are_numbered_with_their_repeats_written_out() {
    let plan = Plan::parse(INSPECT).unwrap();
    let lanes = vec![vec![Node::Step(1), Node::Step(2)], vec![Node::Step(3), Node::Step(4)]];
    assert_eq!(
        (&plan.main, &plan.finally),
        (&vec![Node::Step(0), Node::Together(lanes)], &vec![Node::Step(5)])
    );
    assert_eq!(Vec::from_iter((0..6).map(|index| plan.step(index).line)), [4, 8, 8, 9, 10, 12]);
    assert_eq!((plan.robots(), problems(INSPECT)), (vec!["tello".to_owned(), "base".to_owned()], vec![]));
    assert_eq!(plan.outline[4], "      tello move {\"distance\":100,\"note\":\"${HOME} \u{1f916}\"}");
}

#[test]
fn json_and_a_windows_editor_give_the_same_mission() {
    let value: serde_json::Value = fleet_config::parse_yaml("m".as_ref(), INSPECT).unwrap();
    let pretty = format!("{value:#}");
    let forms = [
        format!("\u{feff}{}", INSPECT.replace('\n', "\r\n")),
        value.to_string(),
        pretty.replace("  ", "\t"),
        pretty.replace('\u{1f916}', "\\ud83e\\udd16"),
    ];
    for text in forms {
        assert_eq!(Plan::parse(&text).unwrap().outline, Plan::parse(INSPECT).unwrap().outline, "{text}");
    }
}

#[test]
fn each_mistake_gets_its_line_its_step_and_the_fix() {
    for (step, fix) in [
        ("{robot: a, tool: b, argumnts: {}}", "did you mean \"arguments\""),
        ("{robot: a, tol: b}", "did you mean \"tool\""),
        ("{robot:a, tool: b}", "a space after the colon"),
        ("{tool: b}", "\"robot\" is missing"),
        ("{robot: a}", "does not say what to do"),
        ("{robot: a, tool: b, go_to: c}", "\"go_to\" does not belong"),
        ("{robot: a, tool: b, arguments: [1]}", "arguments: expected"),
        ("{robot: a, tool: b, expect: {x: {min: 1}}}", "bounds like"),
        ("takeoff", "not a step"),
        ("{wait: soon}", "like 30s"),
        ("{wait: 2h}", "an hour"),
        ("{repeat: 0, steps: [{wait: 1}]}", "from 1"),
        ("{repeat: 1.5, steps: [{wait: 1}]}", "whole number"),
        ("{repeat: 2, steps: []}", "no steps"),
        ("{together: {wait: 1}}", "list of lanes"),
        ("{together: [[{wait: 1}], []]}", "no steps"),
    ] {
        let found = problems(&format!("steps:\n- {{repeat: 3, steps: [{{wait: 1}}]}}\n- {step}\n- {step}\n"));
        let places: Vec<_> = found.iter().map(|it| (it.line, it.step, it.message.contains(fix))).collect();
        assert_eq!(places, [(Some(3), Some(4), true), (Some(4), Some(5), true)], "{found:?}");
    }
}

#[test]
fn a_robot_in_two_lanes_is_found_at_any_depth() {
    let [a, b] = ["{robot: a, tool: t}", "{robot: b, tool: t}"];
    let nested = format!(
        "steps:\n- together:\n  - [{a}]\n  - [{b}, {{repeat: 2, steps: [{{together: [{a}]}}]}}]\n- {a}"
    );
    let [Problem { line: Some(4), step: Some(3), message }] = &problems(&nested)[..] else { panic!() };
    assert!(message.starts_with("a is in two lanes"));
    assert_eq!(problems(&format!("steps: [{{repeat: 2, steps: [{{together: [[{a}, {a}], [{b}]]}}]}}]")), []);
}

#[test]
fn a_mission_past_a_limit_is_refused_before_it_is_written_out() {
    let nested = |depth, times| {
        (0..depth).fold("{wait: 1}".to_owned(), |inner, _| format!("{{repeat: {times}, steps: [{inner}]}}"))
    };
    for (text, limit) in [
        (format!("steps: [{}]", nested(6, "1e18")), "50000 steps"),
        (format!("steps: [{}]", nested(1, "50001")), "50000 steps"),
        (format!("steps: [{}]", nested(7, "1")), "6 deep"),
        (format!("steps: [{{wait: 1}}]\nfinally: [{}]", nested(1, "61")), "a minute"),
        ("#".repeat(MAX_MISSION + 1), "4 MiB"),
    ] {
        assert!(problems(&text)[0].message.contains(limit), "{limit}");
    }
    assert_eq!(Plan::parse(&format!("steps: [{}]", nested(1, "50000"))).unwrap().steps.len(), MAX_STEPS);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_mission_gives_a_plan_that_has_every_step_once_or_a_problem(at in 0..INSPECT.len(), cut in 0..30usize, added in "[-a-z0-9:,{}\\[\\] \n]{0,6}") {
        let (start, end) = (INSPECT.floor_char_boundary(at), INSPECT.floor_char_boundary(at + cut));
        if let Ok(plan) = Plan::parse(&format!("{}{added}{}", &INSPECT[..start], &INSPECT[end..])) {
            fn steps(nodes: &[Node]) -> Vec<usize> {
                nodes.iter().flat_map(|node| match node {
                    Node::Step(index) => vec![*index],
                    Node::Together(lanes) => lanes.iter().flat_map(|lane| steps(lane)).collect(),
                }).collect()
            }
            prop_assert_eq!([steps(&plan.main), steps(&plan.finally)].concat(), Vec::from_iter(0..plan.steps.len()));
            prop_assert!(plan.problems(|_| None).iter().all(|problem| problem.step >= Some(1)));
        }
    }
}
