//! Entities and their versions.

use rusqlite::Row;
use serde_json::{Value, json};

use super::{Transaction, VISIBLE, parsed};
use crate::Result;
use crate::model::{Entity, Kind, variant_name};
use crate::names::{append_members_text, fold};
use crate::places::Extent;

const PREVIEW: usize = 600;
/// How many earlier versions an entity lists as `parent_versions`.
const MAX_PARENTS: u32 = 100;

/// The newest version of an entity, with its row number `n`.
#[derive(Debug, Clone)]
pub struct Stored {
    pub n: i64,
    pub entity: Entity,
}

impl Stored {
    /// Reads a row whose first columns are `e.n, e.body`.
    pub fn read(row: &Row) -> rusqlite::Result<Self> {
        Ok(Self { n: row.get(0)?, entity: parsed(row, 1)? })
    }
}

impl std::ops::Deref for Stored {
    type Target = Entity;

    fn deref(&self) -> &Entity {
        &self.entity
    }
}

impl Transaction<'_> {
    /// The visible entity with this id, even if it has been removed.
    pub fn by_id(&self, id: &str) -> Result<Option<Stored>> {
        Ok(self
            .rows(
                &format!("SELECT n, body FROM entities e WHERE id = ?2 AND {VISIBLE}"),
                (self.viewer(), id),
                Stored::read,
            )?
            .pop())
    }

    /// Stores the entity's next version, with the caller as its author.
    pub fn save(&self, mut entity: Entity) -> Result<Stored> {
        entity.stamp(&self.caller.name);
        if !self.caller.is_admin
            && entity.allowed_callers.as_ref().is_some_and(|names| !names.contains(&self.caller.name))
        {
            return Err(format!(
                "allowed_callers would lock you out; add your own name, {:?}",
                self.caller.name
            )
            .into());
        }
        let before = self.by_id(&entity.id)?.map(|before| before.entity.allowed_callers);
        let stored = self.put(entity)?;
        let attached = self.rows(
            "SELECT n, body FROM entities WHERE attached_to = ? AND NOT removed",
            [&stored.id],
            Stored::read,
        )?;
        for Stored { entity: own, .. } in attached {
            // An attachment follows its device's restriction, but one with a restriction of its own is never
            // widened.
            let allowed_callers = match (&own.allowed_callers, &stored.allowed_callers) {
                (names, _) if before.as_ref() == Some(names) => stored.allowed_callers.clone(),
                (Some(names), Some(now)) => {
                    Some(names.iter().filter(|name| now.contains(name)).cloned().collect())
                }
                (names, now) => names.clone().or(now.clone()),
            };
            let mut following = Entity { allowed_callers, removed: stored.removed, ..own.clone() };
            if following != own {
                following.stamp(&self.caller.name);
                self.put(following)?;
            }
        }
        Ok(stored)
    }

    /// Stores a version unchanged. It becomes the newest, unless a later one exists.
    pub fn put(&self, entity: Entity) -> Result<Stored> {
        entity.check()?;
        let before =
            self.rows("SELECT n, body FROM entities WHERE id = ?", [&entity.id], Stored::read)?.pop();
        if before.as_ref().is_some_and(|before| before.entity_type != entity.entity_type) {
            return Err(format!("the id {} is that of an entity of another type", entity.id).into());
        }
        let body = json!(entity).to_string();
        let stored = match before {
            Some(before) if before.version >= entity.version => before,
            before => self.make_newest(entity.clone(), &body, before)?,
        };
        self.run("INSERT OR IGNORE INTO versions VALUES (?, ?, ?)", (stored.n, &entity.version, body))?;
        Ok(stored)
    }

    fn make_newest(&self, entity: Entity, body: &str, before: Option<Stored>) -> Result<Stored> {
        let (mut text, folded, kind) = (String::new(), fold(&entity.name), variant_name(&entity.entity_type));
        append_members_text(&entity.content, &mut text);
        let category = entity
            .content
            .get("category")
            .and_then(Value::as_str)
            .filter(|_| entity.entity_type == Kind::Procedure);
        let (callers, preview) = (
            entity.allowed_callers.as_ref().map(|names| json!(names).to_string()),
            format!("{:.PREVIEW$}", text.trim()),
        );
        let known = before.as_ref().map(|before| before.n);
        let Entity { id, name, version, removed, attached_to, .. } = &entity;
        let columns = (
            known,
            id,
            &kind,
            name,
            &folded,
            version,
            removed,
            callers,
            attached_to,
            category.map(fold),
            preview,
            body,
        );
        self.run("REPLACE INTO entities VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", columns)?;
        let n = self.database.last_insert_rowid();

        known.map(|n| self.run("DELETE FROM words WHERE rowid = ?", [n])).transpose()?;
        if entity.removed {
            self.run("DELETE FROM relationships WHERE source = ?1 OR target = ?1", [n])?;
        } else {
            self.run(
                "INSERT INTO words (rowid, name, prose, type) VALUES (?, ?, ?, ?)",
                (n, folded, fold(&text), kind),
            )?;
        }
        let is_same_place = |before: &Stored| {
            (&before.name, before.removed, &before.allowed_callers, Extent::of(&before.content))
                == (name, *removed, &entity.allowed_callers, Extent::of(&entity.content))
        };
        if matches!(entity.entity_type, Kind::Room | Kind::Door | Kind::Zone)
            && !before.as_ref().is_some_and(is_same_place)
        {
            self.record_layout_change()?;
        }
        self.record_change(n, None, describe_change(before.as_deref(), &entity))?;
        Ok(Stored { n, entity })
    }

    /// One version of an entity, in the JSON form that callers get.
    pub fn version_json(&self, n: i64, entity: &Entity) -> Result<Value> {
        let earlier =
            "SELECT version FROM versions WHERE entity = ? AND version < ? ORDER BY version DESC LIMIT ?";
        let mut parents: Vec<String> =
            self.rows(earlier, (n, &entity.version, MAX_PARENTS), |row| row.get(0))?;
        parents.reverse();
        let mut shown = json!(entity);
        shown["parent_versions"] = json!(parents);
        Ok(shown)
    }

    pub fn entity_json(&self, stored: &Stored) -> Result<Value> {
        self.version_json(stored.n, stored)
    }

    /// An entity's versions, newest first.
    pub fn history(&self, n: i64, before: Option<&str>, limit: u32) -> Result<Vec<Entity>> {
        let sql = "SELECT body FROM versions WHERE entity = ? AND version < coalesce(?, '~') ORDER BY version DESC LIMIT ?";
        self.rows(sql, (n, before, limit), |row| parsed(row, 0))
    }

    pub fn image(&self, n: i64) -> Result<Option<Vec<u8>>> {
        Ok(self.rows("SELECT bytes FROM images WHERE entity = ?", [n], |row| row.get(0))?.pop())
    }

    pub fn set_image(&self, n: i64, bytes: &[u8]) -> Result<()> {
        self.run("REPLACE INTO images VALUES (?, ?)", (n, bytes)).map(drop)
    }

    /// The visible entities of one kind, sorted by name. `category` filters procedures.
    pub fn of_kind(&self, kind: Kind, category: Option<&str>, limit: u32) -> Result<Vec<Stored>> {
        let (column, value) =
            category.map_or(("type", variant_name(&kind)), |category| ("category", fold(category)));
        let sql = format!(
            "SELECT n, body FROM entities e WHERE {column} = ?2 AND NOT removed AND {VISIBLE} ORDER BY folded LIMIT ?3"
        );
        self.rows(&sql, (self.viewer(), value, limit), Stored::read)
    }
}

fn describe_change(before: Option<&Entity>, now: &Entity) -> Value {
    const MAX_VALUE: usize = 2048;
    let Some(before) = before.filter(|_| !now.removed) else {
        return json!({"change": if now.removed { "removed" } else { "created" }, "version": now.version});
    };
    let differs = |key: &&String| before.content.get(*key) != now.content.get(*key);
    let shown = |key: &String| match now.content.get(key) {
        Some(value) if value.to_string().len() > MAX_VALUE => (key.clone(), json!("[large; see get_entity]")),
        value => (key.clone(), json!(value)),
    };
    let content: crate::model::Object =
        now.content.keys().chain(before.content.keys()).filter(differs).take(32).map(shown).collect();
    json!({"change": "updated", "version": now.version, "name": now.name, "content": content})
}
