//! How rooms connect, and the shortest route between two. No I/O.
//!
//! A door or a lift joins all the rooms that it `connects_to`. A relationship between two rooms is a passage
//! too; if it is `via` a door, it replaces that door's own passage between them. Windows are ignored.
//!
//! An imported passage belongs to the nav graphs of some fleets of robots, and a route stays within one graph.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

// Routes look up every room that they reach, which is slow with the standard hasher.
use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::model::{Caller, Kind, Object, Relationship};
use crate::places::Extent;

/// The length assumed for a passage with no `distance_m`.
const DEFAULT_METRES: f64 = 5.0;
/// Starts the name of each property that describes a passage for one nav graph.
pub const GRAPH_PREFIX: &str = "graph:";
/// The properties that a passage may have for each of its graphs.
const PER_GRAPH: [&str; 4] = ["via", "through", "one_way", "distance_m"];

#[derive(Debug, Deserialize)]
pub struct Place {
    pub id: String,
    pub name: String,
    pub entity_type: Kind,
    #[serde(default)]
    pub content: Extent,
    allowed_callers: Option<Vec<String>>,
    /// The ids of the zones that a room is in. Its level is among them.
    #[serde(skip)]
    pub zones: Vec<String>,
}

impl Place {
    pub fn is_visible_to(&self, caller: &Caller) -> bool {
        caller.is_admin || self.allowed_callers.as_ref().is_none_or(|names| names.contains(&caller.name))
    }

    /// Any zone may be a level, so it is on the level of these only if one set of zones holds the other.
    pub fn is_on_level(&self, zones: &[String]) -> bool {
        self.zones.iter().all(|zone| zones.contains(zone))
            || zones.iter().all(|zone| self.zones.contains(zone))
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Passage {
    pub to: usize,
    /// The doors on the passage, in the order in which they are passed.
    pub doors: Vec<usize>,
    pub metres: Option<f64>,
    /// The number of its nav graph. `None` if it is open to every robot.
    graph: Option<usize>,
}

pub struct Layout {
    pub places: Vec<Place>,
    numbers: HashMap<String, usize>,
    /// The passages out of each place, indexed like `places`.
    exits: Vec<Vec<Passage>>,
    /// The rooms that have a pose, by its frame.
    posed: HashMap<String, Vec<usize>>,
}

/// The forms of a passage: one for each of its graphs, or else the one that is open to all.
fn variants(relationship: &Relationship) -> impl Iterator<Item = (Option<&str>, &Object)> {
    let properties = &relationship.properties;
    let per_graph = || {
        properties
            .iter()
            .filter_map(|(key, it)| Some((Some(key.strip_prefix(GRAPH_PREFIX)?), it.as_object()?)))
    };
    per_graph().chain(per_graph().next().is_none().then_some((None, properties)))
}

/// Makes a person's edit of an imported passage hold in each of its graphs.
pub fn for_every_graph(mut edit: Object, passage: Option<&Relationship>) -> Object {
    let changes: Map<_, _> =
        edit.clone().into_iter().filter(|(key, _)| PER_GRAPH.contains(&key.as_str())).collect();
    for (graph, variant) in passage.into_iter().flat_map(variants) {
        let mut variant = variant.clone();
        variant.extend(changes.clone());
        variant.retain(|_, value| !value.is_null());
        graph.map(|graph| edit.entry(format!("{GRAPH_PREFIX}{graph}")).or_insert(variant.into()));
    }
    edit
}

/// The ids of the doors that a passage names, in any of its forms.
pub fn doors_of(relationship: &Relationship) -> impl Iterator<Item = &str> {
    variants(relationship).map(|(_, variant)| variant).chain([&relationship.properties]).flat_map(doors_in)
}

fn doors_in(properties: &Object) -> impl Iterator<Item = &str> {
    properties.get("through").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str)
}

fn is_set(properties: &Object, key: &str) -> bool {
    properties.get(key) == Some(&Value::Bool(true))
}

impl Layout {
    /// `connections` are all the relationships of type `connects_to`.
    pub fn new(places: Vec<Place>, connections: &[Relationship]) -> Self {
        let numbers: HashMap<_, _> =
            places.iter().enumerate().map(|(number, place)| (place.id.clone(), number)).collect();
        let (mut exits, mut rooms_of) = (vec![Vec::new(); places.len()], vec![Vec::new(); places.len()]);
        let (mut doors_at, mut direct) = (vec![Vec::new(); places.len()], Vec::new());
        for connection in connections {
            let Some((&from, &to)) =
                numbers.get(&connection.from_entity_id).zip(numbers.get(&connection.to_entity_id))
            else {
                continue;
            };
            match places[from].entity_type {
                Kind::Room => direct.extend(variants(connection).map(|variant| (from, to, variant))),
                // A door from an Open-RMF import is crossed only by the passages that name it.
                _ if is_set(&connection.properties, "lanes_only") => {}
                _ => {
                    rooms_of[from].push((to, is_set(&connection.properties, "one_way")));
                    doors_at[to].push(from);
                }
            }
        }
        let (mut replaced, mut graphs) = (HashSet::new(), HashMap::new());
        for (from, to, (graph, connection)) in direct {
            // A passage through a door that has been removed is closed.
            let Some(named) =
                doors_in(connection).map(|id| numbers.get(id).copied()).collect::<Option<Vec<_>>>()
            else {
                continue;
            };
            let count = graphs.len();
            let graph = graph.map(|name| *graphs.entry(name).or_insert(count));
            let shared: Vec<_> = doors_at[from]
                .iter()
                .filter(|door| doors_at[to].contains(door))
                .map(|door| vec![*door])
                .collect();
            let ways = match connection.get("via").and_then(Value::as_str) {
                Some("window") => continue,
                Some("door" | "lift") if named.is_empty() && !shared.is_empty() => shared,
                _ => vec![named],
            };
            let metres = connection.get("distance_m").and_then(Value::as_f64);
            for doors in ways {
                replaced.extend(doors.iter().flat_map(|&door| [(from, door, to), (to, door, from)]));
                if !is_set(connection, "one_way") {
                    exits[to].push(Passage {
                        to: from,
                        doors: doors.iter().rev().copied().collect(),
                        metres,
                        graph,
                    });
                }
                exits[from].push(Passage { to, doors, metres, graph });
            }
        }
        for (door, rooms) in rooms_of.iter().enumerate() {
            // A door that is one way into a room is no way out of it.
            for &(from, _) in rooms.iter().filter(|(_, is_only_entered)| !is_only_entered) {
                let others =
                    rooms.iter().filter(|(to, _)| *to != from && !replaced.contains(&(from, door, *to)));
                exits[from].extend(others.map(|&(to, _)| Passage {
                    to,
                    doors: vec![door],
                    metres: None,
                    graph: None,
                }));
            }
        }
        let mut posed = HashMap::<_, Vec<_>>::new();
        for (number, room) in places.iter().enumerate().filter(|(_, place)| place.entity_type == Kind::Room) {
            room.content
                .pose()
                .into_iter()
                .for_each(|pose| posed.entry(pose.frame).or_default().push(number));
        }
        Self { places, numbers, exits, posed }
    }

    /// Each pair is the id of a room and of a zone that it is in.
    pub fn with_zones(mut self, pairs: Vec<(String, String)>) -> Self {
        for (room, zone) in pairs {
            self.number_of(&room).into_iter().for_each(|room| self.places[room].zones.push(zone.clone()));
        }
        self
    }

    /// The rooms that have a pose in this frame.
    pub fn rooms_in(&self, frame: &str) -> impl Iterator<Item = &Place> {
        self.posed.get(frame).into_iter().flatten().map(|number| &self.places[*number])
    }

    pub fn has_several_levels(&self, frame: &str) -> bool {
        let first = self.rooms_in(frame).map(|room| &room.zones).find(|zones| !zones.is_empty());
        first.is_some_and(|zones| self.rooms_in(frame).any(|room| !room.is_on_level(zones)))
    }

    pub fn number_of(&self, id: &str) -> Option<usize> {
        self.numbers.get(id).copied()
    }

    /// The passages out of `room` whose doors and destination the caller may see.
    pub fn exits(&self, room: usize, caller: &Caller) -> impl Iterator<Item = &Passage> {
        let sees = |place: &usize| self.places[*place].is_visible_to(caller);
        self.exits[room].iter().filter(move |passage| sees(&passage.to) && passage.doors.iter().all(sees))
    }

    /// The passages of the shortest route, in order.
    pub fn route(&self, from: usize, to: usize, caller: &Caller) -> Option<Vec<&Passage>> {
        let mut best = Arrivals { unbound: vec![UNREACHED; self.places.len()], bound: HashMap::new() };
        best.at((from, None)).0 = 0;
        let mut frontier = BinaryHeap::from([Reverse((0, (from, None)))]);
        while let Some(Reverse((distance, here @ (room, graph)))) = frontier.pop() {
            if room == to {
                let steps = std::iter::successors(best.at(here).1, |(earlier, _)| best.at(*earlier).1);
                return Some(
                    steps.map(|(_, passage)| passage).collect::<Vec<_>>().into_iter().rev().collect(),
                );
            } else if distance > best.at(here).0 {
                continue;
            }
            for passage in
                self.exits(room, caller).filter(|it| it.graph.zip(graph).is_none_or(|(a, b)| a == b))
            {
                let (further, next) =
                    (distance + passage.millimetres(), (passage.to, graph.or(passage.graph)));
                let known = best.at(next);
                if further < known.0 {
                    *known = (further, Some((here, passage)));
                    frontier.push(Reverse((further, next)));
                }
            }
        }
        None
    }
}

/// A search is at a room, and is bound to the graph of the first imported passage that it took.
type Position = (usize, Option<usize>);
/// The least distance to a position so far, and the last step of that route.
type Arrival<'a> = (u64, Option<(Position, &'a Passage)>);

const UNREACHED: Arrival<'_> = (u64::MAX, None);

struct Arrivals<'a> {
    /// Indexed like the places.
    unbound: Vec<Arrival<'a>>,
    /// A map, since there may be many graphs that each have few rooms.
    bound: HashMap<(usize, usize), Arrival<'a>>,
}

impl<'a> Arrivals<'a> {
    fn at(&mut self, (room, graph): Position) -> &mut Arrival<'a> {
        match graph {
            None => &mut self.unbound[room],
            Some(graph) => self.bound.entry((room, graph)).or_insert(UNREACHED),
        }
    }
}

impl Passage {
    fn millimetres(&self) -> u64 {
        (self.metres.unwrap_or(DEFAULT_METRES) * 1e3) as u64 + 1
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    /// Rooms are letters and doors are digits; `x` and `9` are restricted to another caller.
    fn layout(connections: &[(char, char, Value)]) -> Layout {
        let place = |c: char| Place {
            id: c.into(),
            name: c.into(),
            entity_type: if c.is_ascii_digit() { Kind::Door } else { Kind::Room },
            content: Extent::default(),
            zones: Vec::new(),
            allowed_callers: "x9".contains(c).then(|| vec!["other".into()]),
        };
        let connection = |(from, to, properties): &(char, char, Value)| json!({"from_entity_id": from, "to_entity_id": to, "relationship_type": "connects_to", "properties": properties});
        let connections: Vec<_> =
            connections.iter().map(|it| serde_json::from_value(connection(it)).unwrap()).collect();
        Layout::new("abcdefx129".chars().map(place).collect(), &connections)
    }

    fn way(layout: &Layout, from: &str, to: &str) -> Option<String> {
        let route = layout.route(layout.number_of(from)?, layout.number_of(to)?, &Caller::public())?;
        Some(
            route
                .iter()
                .flat_map(|step| step.doors.iter().chain([&step.to]))
                .map(|place| layout.places[*place].id.as_str())
                .collect(),
        )
    }

    #[test]
    fn doors_are_crossed_and_windows_one_way_lanes_and_hidden_places_are_not() {
        let (plain, one_way) = (|| json!({}), || json!({"one_way": true}));
        let door = |name| vec![(name, 'a', plain()), (name, 'b', plain())];
        for (connections, there, back) in [
            (door('1'), Some("1b"), Some("1a")),
            (
                [door('1'), vec![('a', 'b', json!({"via": "door", "one_way": true}))]].concat(),
                Some("1b"),
                None,
            ),
            ([door('9'), vec![('a', 'b', json!({"via": "door"}))]].concat(), None, None),
            (vec![('1', 'a', plain()), ('1', 'b', one_way())], Some("1b"), None),
            (vec![('a', 'b', json!({"through": ["1", "2"]}))], Some("12b"), Some("21a")),
            (vec![('a', 'b', json!({"via": "window"}))], None, None),
            (vec![('a', 'b', json!({"through": ["a door that was removed"]}))], None, None),
            (vec![('a', 'c', json!({"graph:0": {}})), ('c', 'b', json!({"graph:1": {}}))], None, None),
            (
                vec![
                    ('a', 'c', json!({"graph:0": {}, "graph:1": one_way()})),
                    ('c', 'b', json!({"graph:1": {}})),
                ],
                Some("cb"),
                None,
            ),
            (vec![('a', 'c', json!({"graph:0": {}})), ('c', 'b', plain())], Some("cb"), Some("ca")),
            (vec![('a', 'x', plain()), ('x', 'b', plain())], None, None),
            (vec![('a', 'b', one_way()), ('b', 'c', plain()), ('a', 'c', plain())], Some("b"), Some("ca")),
        ] {
            let layout = layout(&connections);
            assert_eq!(
                (way(&layout, "a", "b").as_deref(), way(&layout, "b", "a").as_deref()),
                (there, back),
                "{connections:?}"
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(10), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_route_is_as_short_as_any(lanes in prop::collection::vec((0..6_u8, 0..6_u8, 0..20_u64), 0..14)) {
            let connection = |&(from, to, metres): &(u8, u8, u64)| ((b'a' + from) as char, (b'a' + to) as char, json!({"one_way": true, "distance_m": metres}));
            let (layout, mut least) = (layout(&lanes.iter().map(connection).collect::<Vec<_>>()), [None; 6]);
            least[0] = Some(0);
            for &(from, to, metres) in lanes.iter().cycle().take(6 * lanes.len()) {
                least[to as usize] = least[to as usize].into_iter().chain(least[from as usize].map(|so_far| so_far + metres)).min();
            }
            let route = layout.route(0, 5, &Caller::public());
            prop_assert_eq!(route.map(|steps| steps.iter().map(|step| step.metres.unwrap() as u64).sum()), least[5]);
        }
    }
}
