//! The envelopes that are kept: their bounds, and pages of them.

use std::collections::BTreeMap;

use fleet_credentials::Caller;
use fleet_mcp::topic::method;
use fleet_mcp::wire::{Json, Object};
use rusqlite::{Connection, Result, named_params, params};

use crate::entry::{Entry, HistoryKind};
use crate::spaces::lineage;

const MAX_PAGE_BYTES: usize = 4 << 20;
/// A smaller bound for pages of events, which are parsed on the thread that carries stops.
const MAX_EVENTS_BYTES: usize = 256 << 10;
const MAX_LANE_ENTRIES: i64 = 10_000;
const MAX_LANE_BYTES: i64 = 8 << 20;
const MAX_BYTES: i64 = 128 << 20;
/// Past this many lanes, the one that has been silent longest is dropped.
const MAX_LANES: usize = 10_000;
fn spaced(names: &[impl AsRef<str>]) -> String {
    names.iter().fold(" ".to_owned(), |all, name| all + name.as_ref() + " ")
}

type LaneKey = (String, i64);

#[derive(Clone, Copy, Default)]
struct Extent {
    entries: i64,
    bytes: i64,
    last_time: i64,
}

/// The size of each lane of the `envelopes` table, tracked in memory.
pub struct History {
    pub last_time: i64,
    lanes: BTreeMap<LaneKey, Extent>,
}

impl History {
    pub fn of(database: &Connection) -> Result<Self> {
        let extents =
            "SELECT topic, lane, count(*), sum(weight), max(time) FROM envelopes GROUP BY topic, lane";
        let extent = |row: &rusqlite::Row| {
            let (topic, lane, entries, bytes, last_time) = row.try_into()?;
            Ok(((topic, lane), Extent { entries, bytes, last_time }))
        };
        let lanes: BTreeMap<_, _> =
            database.prepare(extents)?.query_map([], extent)?.collect::<Result<_>>()?;
        Ok(Self { last_time: lanes.values().map(|lane| lane.last_time).max().unwrap_or(0), lanes })
    }

    pub fn topics(&self) -> Vec<String> {
        self.lanes.keys().map(|(topic, _)| topic.clone()).collect()
    }

    pub fn append(&mut self, database: &mut Connection, entries: &[Entry]) -> Result<()> {
        let appended = database.transaction().and_then(|change| {
            entries.iter().try_for_each(|entry| self.insert(&change, entry))?;
            self.trim(&change)?;
            change.commit()
        });
        if appended.is_err() {
            *self = Self::of(database)?;
        }
        appended
    }

    fn insert(&mut self, database: &Connection, entry: &Entry) -> Result<()> {
        let Entry { time, topic, id, ts, robot, .. } = entry;
        let (lane, weight) = (entry.lane as i64, entry.weight() as i64);
        let parties = (!entry.parties.is_empty()).then(|| spaced(&entry.parties));
        let mut insert =
            database.prepare_cached("INSERT OR IGNORE INTO envelopes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)")?;
        let mut insert_as = |id: &str, frame: &str| {
            insert.execute(params![time, topic, lane, id, ts, parties, robot, weight, frame])
        };
        if insert_as(id, &entry.frame)? == 0 {
            // Clients page by id, so an id that is used again is stored with a suffix.
            let (id, envelope) =
                (format!("{id}~{time}"), Object::parse(entry.frame.as_ref()).unwrap_or_default());
            if insert_as(&id, &envelope.with("id", Json::of(&id)).to_json().to_string())? == 0 {
                return Ok(());
            }
        }
        let extent = self.lanes.entry((topic.clone(), lane)).or_default();
        *extent = Extent { entries: extent.entries + 1, bytes: extent.bytes + weight, last_time: *time };
        Ok(())
    }

    /// Deletes the history of a space and of the spaces below it, which its roles have guarded.
    pub fn forget(&mut self, database: &Connection, space: &str) -> Result<()> {
        let mut within = self.lanes.iter_mut().filter(|((topic, _), _)| lineage(topic).any(|it| it == space));
        within.try_for_each(|(key, extent)| cut(database, key, extent, 0))
    }

    fn trim(&mut self, database: &Connection) -> Result<()> {
        for (key, extent) in &mut self.lanes {
            cut(database, key, extent, MAX_LANE_BYTES)?;
        }
        // Trims the largest lane, so that whoever fills the disk loses their own history first.
        while self.lanes.values().map(|lane| lane.bytes).sum::<i64>() > MAX_BYTES
            && let Some((key, largest)) = self.lanes.iter_mut().max_by_key(|(_, lane)| lane.bytes)
        {
            cut(database, key, largest, largest.bytes * 7 / 8)?;
        }
        self.lanes.retain(|_, lane| lane.entries > 0);
        while self.lanes.len() > MAX_LANES
            && let Some((key, oldest)) = self.lanes.iter_mut().min_by_key(|(_, lane)| lane.last_time)
        {
            cut(database, key, oldest, 0)?;
            self.lanes.retain(|_, lane| lane.entries > 0);
        }
        Ok(())
    }
}

fn cut(database: &Connection, (topic, lane): &LaneKey, extent: &mut Extent, room: i64) -> Result<()> {
    let fits = |extent: &Extent| extent.entries <= MAX_LANE_ENTRIES && extent.bytes <= room;
    if fits(extent) {
        return Ok(());
    }
    let mut oldest_first = database
        .prepare_cached("SELECT time, weight FROM envelopes WHERE topic = ? AND lane = ? ORDER BY time")?;
    let (mut rows, mut until) = (oldest_first.query((topic, lane))?, 0_i64);
    while !fits(extent) {
        let Some(row) = rows.next()? else {
            *extent = Extent::default();
            break;
        };
        (until, extent.entries, extent.bytes) =
            (row.get(0)?, extent.entries - 1, extent.bytes - row.get::<_, i64>(1)?);
    }
    drop(rows);
    let mut delete =
        database.prepare_cached("DELETE FROM envelopes WHERE topic = ? AND lane = ? AND time <= ?")?;
    delete.execute((topic, lane, until)).map(drop)
}

/// An envelope's id, or a time.
pub type Mark = Option<String>;

/// A page for one reader.
pub struct Query {
    topic: String,
    reader: String,
    /// When the reader's key was made. What was addressed to its name before that was for another key.
    reader_since: i64,
    robots: Option<String>,
    lanes: &'static [HistoryKind],
    before: Mark,
    after: Mark,
    limit: usize,
    max_bytes: usize,
    starts_at_oldest: bool,
    is_only_talk: bool,
}

const VISIBLE: &str = "topic = :topic AND (parties IS NULL OR (instr(parties, :reader) AND time >= :since))
    AND (robot IS NULL OR :robots IS NULL OR instr(:robots, ' ' || robot || ' '))";

impl Query {
    /// A page of a topic's history, newest first.
    pub fn history(caller: &Caller, topic: &str, before: Mark, after: Mark, limit: usize) -> Self {
        let robots = caller.key.as_ref().and_then(|key| key.robots.as_ref());
        let created = caller.key.as_ref().and_then(|key| key.created.parse().ok());
        Self {
            topic: topic.to_owned(),
            reader_since: created.map_or(0, jiff::Timestamp::as_microsecond),
            reader: spaced(&[&caller.name]),
            robots: robots.map(|robots| spaced(robots)),
            lanes: &[HistoryKind::Addressed, HistoryKind::Broadcasts, HistoryKind::Events],
            before,
            after,
            limit,
            max_bytes: MAX_PAGE_BYTES,
            starts_at_oldest: false,
            is_only_talk: false,
        }
    }

    /// Leaves out all but chats and events, and gives each the time at which it passed the gateway.
    pub fn only_talk(self, is_only_talk: bool) -> Self {
        Self { is_only_talk, ..self }
    }

    /// A page of a space's events: the first after `since`, or else the last. Newest first.
    pub fn events(caller: &Caller, space: &str, since: Mark, limit: usize) -> Self {
        let starts_at_oldest = since.is_some();
        Self {
            lanes: &[HistoryKind::Events],
            max_bytes: MAX_EVENTS_BYTES,
            starts_at_oldest,
            ..Self::history(caller, space, None, since, limit)
        }
    }

    pub fn run(&self, database: &Connection) -> Result<Vec<String>> {
        let Self { topic, reader, robots, .. } = self;
        // An unknown mark counts as older than every entry, since its own entry may have been trimmed.
        let time_of =
            |mark: &Mark, usual| mark.as_ref().map_or(Ok(usual), |mark| self.time_of(database, mark));
        let (before, after) = (time_of(&self.before, i64::MAX)?, time_of(&self.after, 0)?);
        let order = if self.starts_at_oldest { "ASC" } else { "DESC" };
        let methods =
            format!("AND frame ->> '$.payload.method' IN ('{}', '{}')", method::CHAT, method::SPACE_EVENT);
        let methods = if self.is_only_talk { &methods } else { "" };
        let mut of_lane = database.prepare_cached(&format!(
            "SELECT time, weight FROM envelopes WHERE {VISIBLE} AND lane = :lane AND time < :before AND time > :after
             {methods} ORDER BY time {order} LIMIT :limit"
        ))?;
        let mut found = Vec::<(i64, u32)>::new();
        for lane in self.lanes {
            let bounds = named_params! {
                ":topic": topic, ":reader": reader, ":since": self.reader_since, ":robots": robots,
                ":lane": *lane as i64, ":before": before, ":after": after, ":limit": self.limit as i64,
            };
            found.extend(of_lane.query_map(bounds, |row| row.try_into())?.collect::<Result<Vec<(_, _)>>>()?);
        }
        found.sort_by_key(|(time, _)| if self.starts_at_oldest { *time } else { -time });
        let mut bytes = 0;
        found.retain(|(_, weight)| {
            bytes += *weight as usize;
            bytes <= self.max_bytes
        });
        found.truncate(self.limit);
        found.sort_by_key(|(time, _)| -time);
        let mut frame = database.prepare_cached("SELECT frame FROM envelopes WHERE time = ?")?;
        let read = |(time, _): &(i64, u32)| {
            let frame: String = frame.query_row([time], |row| row.get(0))?;
            let Some(time) = jiff::Timestamp::from_microsecond(*time).ok().filter(|_| self.is_only_talk)
            else {
                return Ok(frame);
            };
            let envelope = Object::parse(&frame.into()).unwrap_or_default();
            Ok(envelope.with("ts", Json::of(&time.to_string())).to_json().to_string())
        };
        found.iter().map(read).collect()
    }

    /// When the envelope with this id or `ts` arrived, or else the mark read as a time.
    fn time_of(&self, database: &Connection, mark: &str) -> Result<i64> {
        let terms = named_params! {
            ":topic": self.topic, ":reader": self.reader, ":since": self.reader_since, ":robots": self.robots,
            ":mark": mark,
        };
        for column in ["id", "ts"] {
            let mut marked = database.prepare_cached(&format!(
                "SELECT min(time) FROM envelopes WHERE {VISIBLE} AND {column} = :mark"
            ))?;
            if let Some(time) = marked.query_row(terms, |row| row.get(0))? {
                return Ok(time);
            }
        }
        Ok(mark.parse().map_or(0, jiff::Timestamp::as_microsecond))
    }
}

#[cfg(test)]
mod tests {
    use fleet_credentials::keys::Role;

    use super::*;

    fn entry(time: i64, lane: HistoryKind, parties: &[&str]) -> Entry {
        let (id, parties) = (format!("e{time}"), parties.iter().map(|it| it.to_string()).collect());
        Entry {
            time,
            topic: "t".into(),
            lane,
            frame: id.clone().into(),
            id,
            ts: String::new(),
            parties,
            robot: None,
        }
    }

    #[test]
    fn a_flood_of_calls_is_bounded_and_pushes_out_no_talk_and_pages_end() {
        let mut database = Connection::open_in_memory().unwrap();
        database.execute_batch(include_str!("schema.sql")).unwrap();
        let calls =
            (2..MAX_LANE_ENTRIES + 12).map(|time| entry(time, HistoryKind::Addressed, &["ada", "bob"]));
        let entries: Vec<_> = [entry(1, HistoryKind::Broadcasts, &[])].into_iter().chain(calls).collect();
        History::of(&database).unwrap().append(&mut database, &entries).unwrap();
        let page = |reader, before: &str| {
            let reader = Caller::builtin(reader, Role::Admin);
            Query::history(&reader, "t", Some(before.to_owned()), None, 3).run(&database).unwrap()
        };
        assert_eq!(page("ada", "e14"), ["e13", "e12", "e1"]);
        assert_eq!(page("bo", "2100-01-01T00:00:00Z"), ["e1"]);
        assert!(page("ada", "e1").is_empty() && page("ada", "e5").is_empty());
    }
}
