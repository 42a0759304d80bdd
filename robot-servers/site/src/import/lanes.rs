//! Turns a graph of lanes into rooms and passages. Each named point is a room; a chain of lanes through
//! unnamed points is a passage, with the doors and lifts along it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap};

use serde_json::{Value, json};

use super::draft::Draft;
use crate::Result;
use crate::model::{Kind, Link, Object, object};
use crate::routes::GRAPH_PREFIX;

const MAX_GRAPHS: usize = 64;
const MAX_PASSAGES: usize = 200_000;
/// The distance that routing assumes for a ride in a lift.
const LIFT_METRES: f64 = 10.0;

pub struct Point {
    pub level: String,
    /// Empty for a plain waypoint, which does not become a room.
    pub name: String,
    pub content: Value,
    /// The lift whose cabin contains this point.
    pub lift: Option<String>,
}

/// A directed edge between two points.
#[derive(Clone)]
pub struct Lane {
    pub from: usize,
    pub to: usize,
    /// `None` where the map has no scale.
    pub metres: Option<f64>,
    /// The keys of the doors that the lane crosses, in order.
    pub doors: Vec<String>,
    /// The lane's nav graph. Each fleet of robots has its own, so a path cannot change graphs.
    pub graph: String,
}

pub struct Building {
    pub draft: Draft,
    key: String,
    pub points: Vec<Point>,
    pub lanes: Vec<Lane>,
}

#[derive(Clone, Default, PartialEq)]
struct LanePath {
    millimetres: u64,
    is_guessed: bool,
    doors: Vec<String>,
}

impl LanePath {
    fn properties(&self, is_two_way: bool) -> Object {
        let (metres, has_doors) = ((self.millimetres as f64 / 10.0).round() / 100.0, !self.doors.is_empty());
        object(json!({
            "via": has_doors.then_some("door"), "through": has_doors.then_some(&self.doors),
            "one_way": (!is_two_way).then_some(true), "distance_m": (!self.is_guessed).then_some(metres),
        }))
    }
}

impl Building {
    /// Files that describe one building share its places; `scope` tells the files apart.
    pub fn new(name: &str, scope: &str) -> Self {
        let key = format!("rmf/{name}");
        let mut draft = Draft::new(format!("{key}/{scope}"));
        draft.add(&key, Kind::Home, name, json!({}));
        Self { draft, key, points: Vec::new(), lanes: Vec::new() }
    }

    fn key_of(&self, kind: &str, level: &str, name: &str) -> String {
        format!("{}/{kind}/{level}/{name}", self.key)
    }

    pub fn add_level(&mut self, level: &str, content: Value) {
        let key = self.key_of("level", level, "");
        self.draft.add(&key, Kind::Zone, level, content);
        self.draft.link(&key, Link::LocatedIn, &self.key, json!({}));
    }

    /// Adds a door and returns its key. `level` is empty for a lift.
    pub fn add_door(&mut self, level: &str, name: &str, content: Value) -> String {
        let key = self.key_of("door", level, name);
        self.draft.add(&key, Kind::Door, name, content);
        key
    }

    pub fn finish(mut self) -> Result<Draft> {
        let graphs: BTreeSet<_> = self.lanes.iter().map(|lane| lane.graph.clone()).collect();
        if graphs.len() > MAX_GRAPHS {
            return Err(format!("it has over {MAX_GRAPHS} nav graphs; import one graph at a time").into());
        }
        self.join_lifts(&graphs);
        let (mut keys, mut counts) = (BTreeMap::new(), HashMap::new());
        for (number, Point { level, name, content, .. }) in
            self.points.iter().enumerate().filter(|(_, point)| !point.name.is_empty())
        {
            let count = counts.entry((level, name)).and_modify(|count| *count += 1).or_insert(0);
            let key = self.key_of("place", level, &format!("{name}/{count}"));
            self.draft.add_place(&key, name, content.clone());
            self.draft.link(&key, Link::LocatedIn, &self.key_of("level", level, ""), json!({}));
            keys.insert(number, key);
        }
        // Each passage has its shortest form as its own properties, and one more property for each graph.
        let mut passages = BTreeMap::<_, (u64, Object)>::new();
        for graph in &graphs {
            let paths =
                self.paths(keys.keys().copied(), graph, MAX_PASSAGES.saturating_sub(passages.len()))?;
            for ((from, to), path) in &paths {
                let mirrored = LanePath { doors: path.doors.iter().rev().cloned().collect(), ..path.clone() };
                let is_two_way = paths.get(&(*to, *from)) == Some(&mirrored);
                if is_two_way && keys[from] > keys[to] {
                    continue;
                }
                let (shortest, properties) =
                    passages.entry((*from, *to)).or_insert((u64::MAX, Object::new()));
                if path.millimetres < *shortest {
                    *shortest = path.millimetres;
                    properties.retain(|key, _| key.starts_with(GRAPH_PREFIX));
                    properties.extend(path.properties(is_two_way));
                }
                properties.insert(format!("{GRAPH_PREFIX}{graph}"), path.properties(is_two_way).into());
                for (door, room) in
                    path.doors.first().into_iter().zip([from]).chain(path.doors.last().into_iter().zip([to]))
                {
                    self.draft.link(door, Link::ConnectsTo, &keys[room], json!({"lanes_only": true}));
                }
            }
        }
        for ((from, to), (_, properties)) in passages {
            self.draft.link(&keys[&from], Link::ConnectsTo, &keys[&to], properties.into());
        }
        Ok(self.draft)
    }

    /// A graph's robots ride a lift between the cabins that its lanes lead to, or that no lane does.
    fn join_lifts(&mut self, graphs: &BTreeSet<String>) {
        let (mut cabins, mut graphs_at) =
            (BTreeMap::<_, Vec<_>>::new(), vec![BTreeSet::new(); self.points.len()]);
        for (number, point) in self.points.iter().enumerate() {
            point.lift.iter().for_each(|lift| cabins.entry(lift.clone()).or_default().push(number));
        }
        for lane in &self.lanes {
            [lane.from, lane.to].into_iter().for_each(|end| _ = graphs_at[end].insert(lane.graph.clone()));
        }
        for (name, stops) in cabins {
            let doors = vec![self.add_door("", &name, json!({"kind": "lift"}))];
            for graph in graphs {
                let stops = || {
                    stops
                        .iter()
                        .copied()
                        .filter(|stop| graphs_at[*stop].is_empty() || graphs_at[*stop].contains(graph))
                };
                let rides = stops().flat_map(|from| stops().map(move |to| (from, to)));
                let rides = rides.filter(|(from, to)| self.points[*from].level != self.points[*to].level);
                let ride = |(from, to)| Lane {
                    from,
                    to,
                    metres: Some(LIFT_METRES),
                    doors: doors.clone(),
                    graph: graph.clone(),
                };
                self.lanes.extend(rides.take(MAX_PASSAGES / graphs.len()).map(ride));
            }
        }
    }

    /// In one graph, the shortest path from each named point to each other that it reaches without passing a third.
    fn paths(
        &self,
        named: impl Iterator<Item = usize>,
        graph: &str,
        most: usize,
    ) -> Result<BTreeMap<(usize, usize), LanePath>> {
        let (mut exits, mut paths) = (vec![Vec::new(); self.points.len()], BTreeMap::new());
        self.lanes.iter().filter(|lane| lane.graph == graph).for_each(|lane| exits[lane.from].push(lane));
        for start in named {
            let (mut best, mut frontier) =
                (HashMap::from([(start, LanePath::default())]), BinaryHeap::from([Reverse((0, start))]));
            while let Some(Reverse((_, point))) = frontier.pop() {
                let so_far = best[&point].clone();
                if point != start && !self.points[point].name.is_empty() {
                    paths.entry((start, point)).or_insert(so_far);
                    continue;
                }
                for lane in exits[point].iter().filter(|lane| lane.to != start) {
                    let millimetres =
                        so_far.millimetres.saturating_add((lane.metres.unwrap_or(1.0) * 1e3) as u64);
                    if best.get(&lane.to).is_none_or(|known| millimetres < known.millimetres) {
                        let mut doors = [&so_far.doors[..], &lane.doors].concat();
                        // A point right in a doorway has the door on both of its lanes.
                        doors.dedup();
                        best.insert(
                            lane.to,
                            LanePath {
                                millimetres,
                                is_guessed: so_far.is_guessed || lane.metres.is_none(),
                                doors,
                            },
                        );
                        frontier.push(Reverse((millimetres, lane.to)));
                    }
                }
            }
            if paths.len() > most {
                return Err(format!("its lanes make over {MAX_PASSAGES} passages; name its junctions, or import one graph at a time").into());
            }
        }
        Ok(paths)
    }
}
