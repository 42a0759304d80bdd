//! What another program's file says of the site. Each thing has a key that is the same in every export
//! of that file, and only what the file has changed since the last import is applied. So nothing is
//! duplicated, and people's edits and removals stay.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::Tally;
use super::archive::Origin;
use crate::model::{Entity, Kind, Link, Object, Source, object, word};
use crate::store::{Stored, Visit, parsed};
use crate::{Mistake, Result};

pub struct Draft {
    /// What an earlier import of this scope had, and this one lacks, is removed.
    scope: String,
    entities: Vec<(String, Kind, Value)>,
    links: Vec<(String, Link, String, Object)>,
}

impl Draft {
    pub fn new(scope: String) -> Self {
        Self { scope, entities: Vec::new(), links: Vec::new() }
    }

    pub fn add(&mut self, key: &str, kind: Kind, name: &str, content: Value) {
        let name = name.split_whitespace().collect::<Vec<_>>().join(" ");
        self.entities.push((
            key.to_owned(),
            kind,
            json!({"name": format!("{name:.255}"), "content": object(content)}),
        ));
    }

    /// `through` in the properties holds keys. One whose end is not in the map is left out.
    pub fn link(&mut self, from: &str, link: Link, to: &str, properties: Value) {
        self.links.push((from.to_owned(), link, to.to_owned(), object(properties)));
    }

    pub fn apply(self, visit: &Visit, tally: &mut Tally) -> Result<()> {
        let mut merge = Merge { visit, tally, scope: &self.scope, present: HashSet::new() };
        for (key, kind, said) in self.entities {
            merge.entity(&key, kind, said).map_err(|Mistake(why)| format!("{key:.200}: {why}"))?;
        }
        self.links
            .into_iter()
            .try_for_each(|(from, link, to, properties)| merge.link(&from, link, &to, properties))?;
        merge.remove_the_rest()
    }
}

struct Merge<'a> {
    visit: &'a Visit<'a>,
    tally: &'a mut Tally,
    scope: &'a str,
    present: HashSet<String>,
}

/// The members that differ; `null` for one that is gone.
fn difference(before: &Value, now: &Value) -> Object {
    let keys = [now, before].into_iter().filter_map(Value::as_object).flat_map(Object::keys);
    keys.filter(|key| before[key] != now[key]).map(|key| (key.clone(), now[key].clone())).collect()
}

impl Merge<'_> {
    /// The id that a key has, and what was last said of it; `null` if every file has dropped it since.
    fn known(&self, key: &str) -> Result<Option<(String, Value)>> {
        let own_first =
            "SELECT id, said FROM origins WHERE key = ? ORDER BY said = 'null', scope != ? LIMIT 1";
        Ok(self.visit.rows(own_first, [key, self.scope], |row| Ok((row.get(0)?, parsed(row, 1)?)))?.pop())
    }

    /// The scopes that say it.
    fn sayers(&self, key: &str) -> Result<Vec<String>> {
        self.visit.rows("SELECT scope FROM origins WHERE key = ? AND said != 'null'", [key], |row| row.get(0))
    }

    fn present_entity(&self, key: &str) -> Result<Option<Stored>> {
        Ok(self
            .known(key)?
            .map(|(id, _)| self.visit.by_id(&id))
            .transpose()?
            .flatten()
            .filter(|stored| !stored.removed))
    }

    fn note(&mut self, key: &str, id: String, said: Value, before: Option<&Value>) -> Result<()> {
        *match before {
            None | Some(Value::Null) => &mut self.tally.added,
            Some(before) if *before == said => &mut self.tally.unchanged,
            Some(_) => &mut self.tally.updated,
        } += 1;
        self.present.insert(key.to_owned());
        Origin { key: key.to_owned(), scope: self.scope.to_owned(), id, said }.store(self.visit)
    }

    fn entity(&mut self, key: &str, kind: Kind, said: Value) -> Result<()> {
        let known = self.known(key)?;
        let stored = known
            .as_ref()
            .map(|(id, _)| self.visit.by_id(id))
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
        // A file takes away only what it has itself said.
        let has_said_it = self.sayers(key)?.iter().any(|scope| scope == self.scope);
        let changes = difference(&before["content"], &said["content"]);
        entity.content.extend(changes.into_iter().filter(|(_, value)| has_said_it || !value.is_null()));
        entity.content.retain(|_, value| !value.is_null());
        let id = entity.id.clone();
        if !entity.removed && stored.as_ref() != Some(&entity) {
            self.visit.save(entity)?;
        }
        self.note(key, id, said, Some(before))
    }

    fn link(&mut self, from: &str, link: Link, to: &str, mut properties: Object) -> Result<()> {
        let key = json!([from, word(&link), to]).to_string();
        let Some((from, to)) =
            self.present_entity(from)?.zip(self.present_entity(to)?).filter(|_| !self.present.contains(&key))
        else {
            return Ok(());
        };
        for door in properties.get_mut("through").and_then(Value::as_array_mut).into_iter().flatten() {
            *door = json!(self.known(door.as_str().unwrap_or_default())?.map(|(id, _)| id));
        }
        let (known, said) =
            (self.known(&key)?.filter(|(_, before)| !before.is_null()), Value::from(properties));
        let id = match &known {
            Some((id, before)) if *before == said || self.visit.relationship(id)?.is_none() => id.clone(),
            _ => {
                self.visit
                    .relate(
                        &from,
                        link,
                        &to,
                        difference(known.as_ref().map_or(&Value::Null, |(_, before)| before), &said),
                    )?
                    .0
                    .id
            }
        };
        self.note(&key, id, said, known.as_ref().map(|(_, before)| before))
    }

    fn remove_the_rest(self) -> Result<()> {
        let earlier = "SELECT key, id FROM origins WHERE scope = ? AND said != 'null'";
        let earlier: Vec<(String, String)> = self.visit.rows(earlier, [self.scope], |row| row.try_into())?;
        for (key, id) in earlier.into_iter().filter(|(key, _)| !self.present.contains(key)) {
            self.visit
                .run("UPDATE origins SET said = 'null' WHERE key = ? AND scope = ?", [&key, self.scope])?;
            if !self.sayers(&key)?.is_empty() {
                continue;
            } else if let Some((from, relationship, to)) = self.visit.relationship(&id)? {
                self.visit.unrelate(&from, &relationship, &to)?;
            } else if let Some(stored) = self.present_entity(&key)? {
                self.visit.save(Entity { removed: true, ..stored.entity })?;
            }
            self.tally.removed += 1;
        }
        Ok(())
    }
}
