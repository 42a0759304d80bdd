//! A mission's text as a plan: its steps in order and numbered, with every `repeat` written out.

mod read;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use fleet_config::Conditions;
use fleet_ipc::mission::{Action, Call, MAX_MISSION};
use serde::{Deserialize, Serialize};
use serde_json::json;

use read::Item;

pub const MAX_STEPS: usize = 50_000;
pub const MAX_ROBOTS: usize = 256;
const MAX_WAITING: Duration = Duration::from_secs(23 * 3600);

/// Something that keeps a mission from running.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    pub line: Option<usize>,
    pub step: Option<usize>,
    pub message: String,
}

impl Problem {
    fn at(line: usize, message: impl Into<String>) -> Self {
        Self { line: Some(line), step: None, message: message.into() }
    }
}

/// A step as it is written. A `repeat` makes several steps of one.
#[derive(Debug, Clone, PartialEq)]
pub struct Written {
    pub line: usize,
    pub task: Task,
    pub is_final: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Task {
    Call {
        call: Call,
        expect: Conditions,
        contains: Option<String>,
    },
    Wait(Duration),
    /// It keeps its number, so that the steps after it have theirs.
    Mistake(Problem),
}

/// Steps are indices into [`Plan::steps`], and so one less than their numbers.
#[derive(Debug, Clone, PartialEq)]
pub enum Node {
    Step(usize),
    Together(Vec<Vec<Node>>),
}

#[derive(Debug, Default)]
pub struct Plan {
    pub name: String,
    pub written: Vec<Written>,
    /// For each step, the index of how it is written.
    pub steps: Vec<usize>,
    pub main: Vec<Node>,
    pub finally: Vec<Node>,
    /// The whole mission, with its repeats as they are written, for a person to read.
    pub outline: Vec<String>,
    /// Whether the lines are those of the caller's own text.
    has_lines: bool,
    /// The robots that are in two lanes, by the written step that is the second use.
    lane_clashes: BTreeMap<usize, String>,
}

impl Plan {
    /// Fails if the text as a whole is unusable. [`Plan::problems`] has the mistakes in its steps.
    pub fn parse(text: &str) -> Result<Self, Problem> {
        if text.len() > MAX_MISSION {
            return Err(Problem::at(1, "a mission may have 4 MiB; use repeat, or split it"));
        }
        let read::Mission { name, written, steps, finally } =
            read::mission(text.trim_start_matches('\u{feff}'))?;
        let mut plan = Self { name, written, has_lines: true, ..Self::default() };
        plan.outline = outline(&steps, &plan.written, 0);
        if !finally.is_empty() {
            plan.outline.extend(["finally:".to_owned()].into_iter().chain(outline(
                &finally,
                &plan.written,
                1,
            )));
        }
        for items in [&steps, &finally] {
            plan.find_robots(items);
        }
        (plan.main, plan.finally) = (plan.expand(&steps), plan.expand(&finally));
        if plan.waiting_time(&plan.main) > MAX_WAITING {
            return Err(Problem::at(
                1,
                "a mission ends within a day, so its waits may add up to 23 hours; split it",
            ));
        }
        match plan.robots().len() {
            ..=MAX_ROBOTS => Ok(plan),
            _ => Err(Problem::at(1, format!("a mission may use {MAX_ROBOTS} robots; split it"))),
        }
    }

    fn waiting_time(&self, lane: &[Node]) -> Duration {
        let of = |node: &Node| match node {
            Node::Step(index) => match self.step(*index).task {
                Task::Wait(time) => time,
                _ => Duration::ZERO,
            },
            Node::Together(lanes) => {
                lanes.iter().map(|lane| self.waiting_time(lane)).max().unwrap_or_default()
            }
        };
        lane.iter().map(of).sum()
    }

    /// For a mission that came as an object, and so has no lines.
    pub fn of_value(mission: &serde_json::Value) -> Result<Self, Problem> {
        let plan = Self::parse(&mission.to_string()).map_err(|problem| Problem { line: None, ..problem })?;
        Ok(Self { has_lines: false, ..plan })
    }

    pub fn step(&self, index: usize) -> &Written {
        &self.written[self.steps[index]]
    }

    pub fn line_of(&self, written: &Written) -> Option<usize> {
        self.has_lines.then_some(written.line)
    }

    /// In the order of their first use.
    pub fn robots(&self) -> Vec<String> {
        let mut seen = std::collections::HashSet::new();
        self.written
            .iter()
            .filter_map(Written::robot)
            .filter(|robot| seen.insert(*robot))
            .map(String::from)
            .collect()
    }

    /// The mistakes in the text, and those that `others` gives for each written step, in order.
    pub fn problems(&self, others: impl Fn(usize) -> Option<String>) -> Vec<Problem> {
        let mut first_steps = vec![0; self.written.len()];
        self.steps.iter().enumerate().rev().for_each(|(index, written)| first_steps[*written] = index + 1);
        let mut problems = Vec::new();
        for ((index, written), step) in self.written.iter().enumerate().zip(first_steps) {
            let own = if let Task::Mistake(problem) = &written.task { Some(problem.clone()) } else { None };
            let more = self.lane_clashes.get(&index).cloned().into_iter().chain(others(index));
            let found = own.into_iter().chain(more.map(|message| Problem::at(written.line, message)));
            problems.extend(found.map(|it| Problem {
                step: Some(step),
                line: it.line.filter(|_| self.has_lines),
                ..it
            }));
        }
        problems
    }

    fn expand(&mut self, items: &[Item]) -> Vec<Node> {
        let mut nodes = Vec::new();
        for item in items {
            match item {
                Item::Step(written) => {
                    nodes.push(Node::Step(self.steps.len()));
                    self.steps.push(*written);
                }
                Item::Repeat(times, items) => (0..*times).for_each(|_| nodes.extend(self.expand(items))),
                Item::Together(lanes) => {
                    nodes.push(Node::Together(lanes.iter().map(|it| self.expand(it)).collect()))
                }
            }
        }
        nodes
    }

    /// Gives each robot's first written step among the items, and takes note of those that are in two lanes.
    fn find_robots(&mut self, items: &[Item]) -> BTreeMap<String, usize> {
        let mut robots = BTreeMap::new();
        for item in items {
            let found = match item {
                Item::Step(index) => {
                    self.written[*index].robot().map(|it| (it.to_owned(), *index)).into_iter().collect()
                }
                Item::Repeat(_, items) => self.find_robots(items),
                Item::Together(lanes) => self.find_robots_in_lanes(lanes),
            };
            found.into_iter().for_each(|(robot, index)| _ = robots.entry(robot).or_insert(index));
        }
        robots
    }

    fn find_robots_in_lanes(&mut self, lanes: &[Vec<Item>]) -> BTreeMap<String, usize> {
        let mut robots = BTreeMap::new();
        for (robot, index) in Vec::from_iter(lanes.iter().flat_map(|lane| self.find_robots(lane))) {
            if *robots.entry(robot.clone()).or_insert(index) != index {
                let why =
                    format!("{robot} is in two lanes of one together; put all of its steps into one lane");
                self.lane_clashes.insert(index, why);
            }
        }
        robots
    }
}

fn outline(items: &[Item], written: &[Written], depth: usize) -> Vec<String> {
    let line = |depth: usize, text: &dyn fmt::Display| vec![format!("{}{text}", "  ".repeat(depth))];
    let of_item = |item: &Item| match item {
        Item::Step(index) => line(depth, &written[*index].task),
        Item::Repeat(times, items) => {
            [line(depth, &format!("repeat {times} times:")), outline(items, written, depth + 1)].concat()
        }
        Item::Together(lanes) => {
            let lane = |(index, lane): (usize, &Vec<Item>)| {
                [line(depth + 1, &format!("lane {}:", index + 1)), outline(lane, written, depth + 2)].concat()
            };
            line(depth, &"together:").into_iter().chain(lanes.iter().enumerate().flat_map(lane)).collect()
        }
    };
    items.iter().flat_map(of_item).collect()
}

impl Written {
    pub fn call(&self) -> Option<&Call> {
        if let Task::Call { call, .. } = &self.task { Some(call) } else { None }
    }

    pub fn robot(&self) -> Option<&str> {
        self.call().map(|call| call.robot.as_str())
    }

    /// Holds a result against `expect` and `contains`.
    pub fn judge(&self, result: &serde_json::Value) -> Result<(), String> {
        let Task::Call { expect, contains, .. } = &self.task else { return Ok(()) };
        expect
            .check_result(contains.as_deref(), result)
            .map_err(|why| format!("the result is not as expected: {why}"))
    }

    /// What the step is, with the keys of the file.
    pub fn to_json(&self) -> serde_json::Value {
        match &self.task {
            Task::Call { call: Call { robot, action: Action::GoTo(place) }, .. } => {
                json!({"robot": robot, "go_to": place})
            }
            Task::Call { call: Call { robot, action: Action::Tool { name, arguments } }, .. } => {
                json!({"robot": robot, "tool": name, "arguments": arguments})
            }
            Task::Wait(time) => json!({"wait": humantime::format_duration(*time).to_string()}),
            Task::Mistake(_) => json!({}),
        }
    }
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Call { robot, action }, expect, contains) = match self {
            Self::Call { call, expect, contains } => (call, expect, contains),
            Self::Wait(time) => return write!(f, "wait {}", humantime::format_duration(*time)),
            Self::Mistake(problem) => return f.write_str(&problem.message),
        };
        match action {
            Action::Tool { name, arguments } if arguments.is_empty() => write!(f, "{robot} {name}")?,
            Action::Tool { name, arguments } => write!(f, "{robot} {name} {}", json!(arguments))?,
            Action::GoTo(place) => write!(f, "{robot} go_to {}", json!(place))?,
        }
        if !expect.is_empty() {
            write!(f, ", expect {}", json!(expect))?;
        }
        contains.iter().try_for_each(|text| write!(f, ", contains {}", json!(text)))
    }
}
