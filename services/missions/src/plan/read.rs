//! Reads the YAML or JSON of a mission, and applies the limits on its size before anything is written out.

use std::time::Duration;

use fleet_config::yaml::{self, Entry, Node, Value};
use fleet_config::{ParseError, Time, did_you_mean};
use fleet_ipc::mission::{Action, Call};
use serde::de::DeserializeOwned;

use super::{MAX_STEPS, Problem, Task, Written};

/// How deeply `repeat` and `together` may nest.
const MAX_DEPTH: usize = 6;
const MAX_NAME: usize = 100;
const MAX_ARGUMENTS: usize = 64 << 10;
const MAX_WAIT: Duration = Duration::from_secs(3600);
/// Nothing cancels `finally`, so it may not wait for long.
const MAX_FINAL_WAITS: Duration = Duration::from_secs(60);

const STEP_FORMS: &str = "write {robot, tool}, {robot, go_to}, {wait}, {repeat, steps} or {together}";
/// Each form of a step, by the key that tells it from the others.
const FORMS: [(&str, &[&str]); 5] = [
    ("tool", &["robot", "tool", "arguments", "expect", "contains"]),
    ("go_to", &["robot", "go_to", "expect", "contains"]),
    ("wait", &["wait"]),
    ("repeat", &["repeat", "steps"]),
    ("together", &["together"]),
];

pub enum Item {
    /// An index into [`Mission::written`].
    Step(usize),
    Repeat(usize, Vec<Item>),
    Together(Vec<Vec<Item>>),
}

pub struct Mission {
    pub name: String,
    pub written: Vec<Written>,
    pub steps: Vec<Item>,
    pub finally: Vec<Item>,
}

impl From<ParseError> for Problem {
    fn from(error: ParseError) -> Self {
        Self { line: error.line, step: None, message: error.to_string() }
    }
}

pub fn mission(text: &str) -> Result<Mission, Problem> {
    let root = yaml::parse(text).or_else(|_| yaml::parse(&without_surrogate_pairs(text)))?;
    let keys =
        Keys::of(&root, "a mission has the keys name, steps and finally; put its steps under `steps:`")?;
    keys.allow(&["name", "steps", "finally"])?;
    let name: String = keys.optional("name")?.unwrap_or_default();
    if name.chars().count() > MAX_NAME {
        return Err(Problem::at(
            keys.get("name")?.line,
            format!("a name may have {MAX_NAME} characters; shorten it"),
        ));
    }
    let mut reader = Reader::default();
    let steps = reader.list(&keys.get("steps")?.node, Place { depth: 0, times: 1, is_final: false })?;
    let finally = keys.find("finally").map(|it| &it.node).filter(|it| !is_empty(it));
    let finally =
        finally.map(|node| reader.list(node, Place { depth: 0, times: 1, is_final: true })).transpose()?;
    Ok(Mission { name, written: reader.written, steps, finally: finally.unwrap_or_default() })
}

/// JSON spells some characters as pairs of escapes, which YAML refuses.
fn without_surrogate_pairs(text: &str) -> String {
    let (mut plain, mut rest) = (String::new(), text);
    while let Some(at) = rest.find("\\u") {
        let pair =
            rest.get(at..at + 12).and_then(|it| serde_json::from_str::<char>(&format!("\"{it}\"")).ok());
        let (kept, skipped) = if pair.is_some() { (at, at + 12) } else { (at + 2, at + 2) };
        plain.push_str(&rest[..kept]);
        plain.extend(pair);
        rest = &rest[skipped..];
    }
    plain + rest
}

fn is_empty(node: &Node) -> bool {
    matches!(node.value, Value::Empty) || matches!(&node.value, Value::List(items) if items.is_empty())
}

#[derive(Default)]
struct Reader {
    written: Vec<Written>,
    steps: usize,
    final_waits: Duration,
}

#[derive(Clone, Copy)]
struct Place {
    depth: usize,
    /// How often a step that is written here runs.
    times: usize,
    is_final: bool,
}

/// A mistake costs its step, and passing a limit the whole mission.
enum Error {
    Mistake(Problem),
    Limit(Problem),
}

impl<T: Into<Problem>> From<T> for Error {
    fn from(problem: T) -> Self {
        Self::Mistake(problem.into())
    }
}

impl Reader {
    fn list(&mut self, node: &Node, place: Place) -> Result<Vec<Item>, Problem> {
        self.items(node, place).map_err(|(Error::Mistake(problem) | Error::Limit(problem))| problem)
    }

    fn items(&mut self, node: &Node, place: Place) -> Result<Vec<Item>, Error> {
        let nodes = match &node.value {
            _ if is_empty(node) => {
                Err(Problem::at(node.line, "there are no steps here; add one, after a dash"))?
            }
            Value::List(nodes) => nodes,
            _ => Err(Problem::at(node.line, "steps are a list; begin each with a dash"))?,
        };
        nodes.iter().map(|node| self.item(node, place)).collect()
    }

    fn item(&mut self, node: &Node, place: Place) -> Result<Item, Error> {
        let before = (self.written.len(), self.steps);
        match self.try_item(node, place) {
            Err(Error::Mistake(problem)) => {
                self.written.truncate(before.0);
                self.steps = before.1;
                self.add(node.line, Task::Mistake(problem), place)
            }
            other => other,
        }
    }

    fn try_item(&mut self, node: &Node, place: Place) -> Result<Item, Error> {
        let keys = Keys::of(node, &format!("this is not a step; {STEP_FORMS}"))?;
        let Some((form, allowed)) = FORMS.iter().find(|(key, _)| keys.find(key).is_some()) else {
            keys.allow(&FORMS.iter().flat_map(|(_, keys)| keys.iter().copied()).collect::<Vec<_>>())?;
            return Err(
                Problem::at(node.line, format!("this step does not say what to do; {STEP_FORMS}")).into()
            );
        };
        keys.allow(allowed)?;
        let inner = Place { depth: place.depth + 1, ..place };
        match *form {
            "repeat" | "together" if place.depth == MAX_DEPTH => Err(Error::Limit(Problem::at(
                node.line,
                format!("repeat and together may nest {MAX_DEPTH} deep; flatten it"),
            ))),
            "repeat" => {
                let count = keys
                    .read::<String>("repeat")?
                    .trim()
                    .parse::<f64>()
                    .ok()
                    .filter(|it| *it >= 1.0 && it.fract() == 0.0);
                let times = count
                    .ok_or_else(|| Problem::at(node.line, "repeat takes a whole number from 1"))?
                    as usize;
                let inner = Place { times: place.times.saturating_mul(times), ..inner };
                Ok(Item::Repeat(times, self.items(&keys.get("steps")?.node, inner)?))
            }
            "together" => self.lanes(&keys.get("together")?.node, inner),
            "wait" => {
                let task = self.wait(keys.read::<Time>("wait")?.0, node.line, place)?;
                self.add(node.line, task, place)
            }
            _ => self.add(node.line, call(&keys)?, place),
        }
    }

    /// A lane of one step needs no list around it.
    fn lanes(&mut self, node: &Node, place: Place) -> Result<Item, Error> {
        let (Value::List(lanes), false) = (&node.value, is_empty(node)) else {
            return Err(Problem::at(node.line, "together takes a list of lanes, each a list of steps").into());
        };
        let lane = |lane: &Node| match lane.value {
            Value::Map(_) => Ok(vec![self.item(lane, place)?]),
            _ => self.items(lane, place),
        };
        Ok(Item::Together(lanes.iter().map(lane).collect::<Result<_, _>>()?))
    }

    fn wait(&mut self, time: Duration, line: usize, place: Place) -> Result<Task, Problem> {
        if place.is_final {
            self.final_waits = self
                .final_waits
                .saturating_add(time.saturating_mul(place.times.try_into().unwrap_or(u32::MAX)));
        }
        match time {
            _ if time > MAX_WAIT => {
                Err(Problem::at(line, "a wait may last an hour; shorten it, or repeat it"))
            }
            _ if self.final_waits > MAX_FINAL_WAITS => {
                Err(Problem::at(line, "finally may wait for a minute in all; shorten it"))
            }
            _ => Ok(Task::Wait(time)),
        }
    }

    fn add(&mut self, line: usize, task: Task, place: Place) -> Result<Item, Error> {
        self.steps = self.steps.saturating_add(place.times);
        if self.steps > MAX_STEPS {
            let why = format!(
                "with its repeats written out, a mission may have {MAX_STEPS} steps; repeat less, or split it"
            );
            return Err(Error::Limit(Problem::at(line, why)));
        }
        self.written.push(Written { line, task, is_final: place.is_final });
        Ok(Item::Step(self.written.len() - 1))
    }
}

fn call(keys: &Keys<'_>) -> Result<Task, Problem> {
    let word = |key| keys.read::<String>(key).map(|text| format!("{:.200}", text.trim()));
    let action = match keys.find("tool") {
        Some(_) => {
            Action::Tool { name: word("tool")?, arguments: keys.optional("arguments")?.unwrap_or_default() }
        }
        None => Action::GoTo(Some(word("go_to")?)),
    };
    if serde_json::to_vec(&action).is_ok_and(|bytes| bytes.len() > MAX_ARGUMENTS) {
        return Err(Problem::at(keys.line, "a step's arguments may have 64 KiB; send less"));
    }
    let (expect, contains) = (keys.optional("expect")?.unwrap_or_default(), keys.optional("contains")?);
    Ok(Task::Call { call: Call { robot: word("robot")?, action }, expect, contains })
}

struct Keys<'a> {
    line: usize,
    entries: &'a [Entry],
}

impl<'a> Keys<'a> {
    fn of(node: &'a Node, otherwise: &str) -> Result<Self, Problem> {
        let Value::Map(entries) = &node.value else { return Err(Problem::at(node.line, otherwise)) };
        Ok(Self { line: node.line, entries })
    }

    /// As in `fleet.yaml`, keys that start with `x-` are ignored. They hold anchors.
    fn allow(&self, allowed: &[&str]) -> Result<(), Problem> {
        let Some(Entry { key, line, .. }) =
            self.entries.iter().find(|it| !it.key.starts_with("x-") && !allowed.contains(&&*it.key))
        else {
            return Ok(());
        };
        let fix = match key.contains(':') {
            true => "put a space after the colon".to_owned(),
            false => did_you_mean(key, allowed),
        };
        Err(Problem::at(*line, format!("the key {:?} does not belong here; {fix}", format!("{key:.64}"))))
    }

    fn find(&self, key: &str) -> Option<&'a Entry> {
        self.entries.iter().find(|entry| entry.key == key)
    }

    fn get(&self, key: &str) -> Result<&'a Entry, Problem> {
        self.find(key).ok_or_else(|| Problem::at(self.line, format!("the key \"{key}\" is missing; add it")))
    }

    fn read<T: DeserializeOwned>(&self, key: &str) -> Result<T, Problem> {
        let problem = |error: ParseError| Problem { message: format!("{key}: {error}"), ..error.into() };
        self.get(key)?.node.read().map_err(problem)
    }

    fn optional<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, Problem> {
        self.find(key).map_or(Ok(None), |_| self.read(key))
    }
}
