//! The entities and relationships read from another program's file, and how they merge into the map.
//!
//! Each item has a key that is stable across exports of that file, and only what changed since the last
//! import is applied. So nothing is duplicated, and people's edits and removals survive.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use super::archive::Origin;
use super::{ImportCounts, same_place};
use crate::model::{Entity, Kind, Link, Object, Source, object, variant_name};
use crate::routes::GRAPH_PREFIX;
use crate::store::{Stored, Transaction, parsed};
use crate::{Error, Result};

pub struct Draft {
    /// Identifies the source file. Items that its last import had, and this one lacks, are removed.
    scope: String,
    entities: Vec<(String, Kind, Value)>,
    links: Vec<(String, Link, String, Object)>,
    /// The keys of entities that another file may know under a different one.
    shared_places: HashSet<String>,
    /// What the person should know of this file.
    pub notes: Vec<String>,
}

impl Draft {
    pub fn new(scope: String) -> Self {
        let (entities, links, shared_places, notes) = Default::default();
        Self { scope, entities, links, shared_places, notes }
    }

    pub fn add(&mut self, key: &str, kind: Kind, name: &str, content: Value) {
        let name = name.split_whitespace().collect::<Vec<_>>().join(" ");
        self.entities.push((
            key.to_owned(),
            kind,
            json!({"name": format!("{name:.255}"), "content": object(content)}),
        ));
    }

    /// Adds a room that [`same_place`] matches with those of the building's other files.
    pub fn add_place(&mut self, key: &str, name: &str, content: Value) {
        self.add(key, Kind::Room, name, content);
        self.shared_places.insert(key.to_owned());
    }

    /// Adds a relationship between two keys; it is skipped if either end is not in the map. The property
    /// `through` holds keys too.
    pub fn link(&mut self, from: &str, link: Link, to: &str, properties: Value) {
        self.links.push((from.to_owned(), link, to.to_owned(), object(properties)));
    }

    /// Its scope, and what it says of each place that other files may share.
    pub fn places(&self) -> (String, Vec<Value>) {
        let shared = self.entities.iter().filter(|(key, ..)| self.shared_places.contains(key));
        (self.scope.clone(), shared.map(|(.., said)| said.clone()).collect())
    }

    pub fn apply(
        self,
        tx: &Transaction,
        arriving: &same_place::Arriving,
        counts: &mut ImportCounts,
    ) -> Result<()> {
        counts.notes.extend(self.notes);
        let (mut merge, mut keys) =
            (Merge { tx, counts, scope: &self.scope, present: HashSet::new() }, HashMap::new());
        for (usual, kind, said) in self.entities {
            let key = match self.shared_places.contains(&usual) {
                true => same_place::key_of(tx, &self.scope, &usual, &said, &merge.present, arriving)?,
                false => usual.clone(),
            };
            merge.entity(&key, kind, said).map_err(|Error(why)| format!("{key:.200}: {why}"))?;
            keys.insert(usual, key);
        }
        for (from, link, to, properties) in self.links {
            let [from, to] = [&from, &to].map(|usual| keys.get(usual).unwrap_or(usual));
            merge.link(from, link, to, properties)?;
        }
        merge.remove_missing()
    }
}

struct Merge<'a> {
    tx: &'a Transaction<'a>,
    counts: &'a mut ImportCounts,
    scope: &'a str,
    present: HashSet<String>,
}

/// The members of `now` that differ from `before`, with `null` for those that are gone.
fn difference(before: &Value, now: &Value) -> Object {
    let keys = [now, before].into_iter().filter_map(Value::as_object).flat_map(Object::keys);
    keys.filter(|key| before[key] != now[key]).map(|key| (key.clone(), now[key].clone())).collect()
}

impl Merge<'_> {
    /// The id of `key` and its last imported value, which is `null` if every file has dropped it since.
    fn known(&self, key: &str) -> Result<Option<(String, Value)>> {
        let own_first =
            "SELECT id, said FROM origins WHERE key = ? ORDER BY said = 'null', scope != ? LIMIT 1";
        Ok(self.tx.rows(own_first, [key, self.scope], |row| Ok((row.get(0)?, parsed(row, 1)?)))?.pop())
    }

    /// The scopes whose latest import contains `key`.
    fn scopes_with(&self, key: &str) -> Result<Vec<String>> {
        self.tx.rows("SELECT scope FROM origins WHERE key = ? AND said != 'null'", [key], |row| row.get(0))
    }

    fn present_entity(&self, key: &str) -> Result<Option<Stored>> {
        Ok(self
            .known(key)?
            .map(|(id, _)| self.tx.by_id(&id))
            .transpose()?
            .flatten()
            .filter(|stored| !stored.removed))
    }

    fn record(&mut self, key: &str, id: String, said: Value, before: Option<&Value>) -> Result<()> {
        *match before {
            None | Some(Value::Null) => &mut self.counts.added,
            Some(before) if *before == said => &mut self.counts.unchanged,
            Some(_) => &mut self.counts.updated,
        } += 1;
        self.present.insert(key.to_owned());
        Origin { key: key.to_owned(), scope: self.scope.to_owned(), id, said }.store(self.tx)
    }

    fn entity(&mut self, key: &str, kind: Kind, said: Value) -> Result<()> {
        let known = self.known(key)?;
        let stored = known
            .as_ref()
            .map(|(id, _)| self.tx.by_id(id))
            .transpose()?
            .flatten()
            .map(|stored| stored.entity);
        let before = known.as_ref().filter(|_| stored.is_some()).map_or(&Value::Null, |(_, before)| before);
        let mut entity = stored.clone().unwrap_or_else(|| Entity {
            source_type: Source::Imported,
            ..Entity::new(kind, "", Object::new())
        });
        entity.removed &= !before.is_null();
        if before["name"] != said["name"] {
            entity.name = said["name"].as_str().unwrap_or_default().to_owned();
        }
        // A file may remove only the properties of an entity that it has itself imported.
        let is_from_this_scope = self.scopes_with(key)?.iter().any(|scope| scope == self.scope);
        let changes = difference(&before["content"], &said["content"]);
        entity
            .content
            .extend(changes.into_iter().filter(|(_, value)| is_from_this_scope || !value.is_null()));
        entity.content.retain(|_, value| !value.is_null());
        let id = entity.id.clone();
        if !entity.removed && stored.as_ref() != Some(&entity) {
            self.tx.save(entity)?;
        }
        self.record(key, id, said, Some(before))
    }

    fn link(&mut self, from: &str, link: Link, to: &str, mut properties: Object) -> Result<()> {
        let key = json!([from, variant_name(&link), to]).to_string();
        let Some((from, to)) =
            self.present_entity(from)?.zip(self.present_entity(to)?).filter(|_| !self.present.contains(&key))
        else {
            return Ok(());
        };
        self.replace_keys_of_doors(&mut properties)?;
        let is_from_this_scope = self.scopes_with(&key)?.iter().any(|scope| scope == self.scope);
        let (known, said) =
            (self.known(&key)?.filter(|(_, before)| !before.is_null()), Value::from(properties));
        let id = match &known {
            Some((id, before)) if *before == said || self.tx.relationship(id)?.is_none() => id.clone(),
            _ => {
                let mut changes =
                    difference(known.as_ref().map_or(&Value::Null, |(_, before)| before), &said);
                // A passage keeps the graphs that other files have given it.
                changes.retain(|key, value| {
                    is_from_this_scope || !(value.is_null() && key.starts_with(GRAPH_PREFIX))
                });
                self.tx.relate(&from, link, &to, changes)?.0.id
            }
        };
        self.record(&key, id, said, known.as_ref().map(|(_, before)| before))
    }

    fn replace_keys_of_doors(&self, properties: &mut Object) -> Result<()> {
        for door in properties.get_mut("through").and_then(Value::as_array_mut).into_iter().flatten() {
            *door = json!(self.known(door.as_str().unwrap_or_default())?.map(|(id, _)| id));
        }
        properties
            .values_mut()
            .filter_map(Value::as_object_mut)
            .try_for_each(|graph| self.replace_keys_of_doors(graph))
    }

    /// Takes this file's graphs from a passage that it has dropped and another file still has.
    fn leave_passage(&self, id: &str, said: &Value) -> Result<()> {
        let mut graphs = difference(said, &Value::Null);
        graphs.retain(|key, _| key.starts_with(GRAPH_PREFIX));
        if let Some((from, passage, to)) = self.tx.relationship(id)? {
            let has_another = passage
                .properties
                .keys()
                .any(|key| key.starts_with(GRAPH_PREFIX) && !graphs.contains_key(key));
            has_another.then(|| self.tx.relate(&from, passage.relationship_type, &to, graphs)).transpose()?;
        }
        Ok(())
    }

    fn remove_missing(self) -> Result<()> {
        let earlier = "SELECT key, id, said FROM origins WHERE scope = ? AND said != 'null'";
        let earlier: Vec<(String, String, Value)> =
            self.tx.rows(earlier, [self.scope], |row| Ok((row.get(0)?, row.get(1)?, parsed(row, 2)?)))?;
        for (key, id, said) in earlier.into_iter().filter(|(key, ..)| !self.present.contains(key)) {
            self.tx
                .run("UPDATE origins SET said = 'null' WHERE key = ? AND scope = ?", [&key, self.scope])?;
            if !self.scopes_with(&key)?.is_empty() {
                self.leave_passage(&id, &said)?;
                continue;
            } else if let Some((from, relationship, to)) = self.tx.relationship(&id)? {
                self.tx.unrelate(&from, &relationship, &to)?;
            } else if let Some(stored) = self.present_entity(&key)? {
                self.tx.save(Entity { removed: true, ..stored.entity })?;
            }
            self.counts.removed += 1;
        }
        Ok(())
    }
}
