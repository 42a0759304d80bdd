//! Relationships. A caller sees one only if it sees both of its ends.

use serde_json::{Value, json};

use super::{Stored, Transaction, VISIBLE, parsed};
use crate::Result;
use crate::model::{Kind, Link, Object, Relationship, new_id, now, object, variant_name};

/// Bounds routing, which considers every pair of a door's rooms.
const MAX_ROOMS_OF_A_DOOR: u32 = 200;

#[derive(Clone, Copy)]
pub enum Direction {
    Out,
    In,
}

/// A relationship, with its far end.
pub struct Related {
    pub relationship: Relationship,
    pub other: Stored,
}

impl Transaction<'_> {
    pub fn related(
        &self,
        n: i64,
        direction: Direction,
        link: Option<Link>,
        limit: u32,
    ) -> Result<Vec<Related>> {
        let (near, far) =
            if matches!(direction, Direction::Out) { ("source", "target") } else { ("target", "source") };
        let of_type = if link.is_some() { "r.type = ?3" } else { "?3 IS NULL" };
        let sql = format!(
            "SELECT e.n, e.body, r.body FROM relationships r CROSS JOIN entities e ON e.n = r.{far}
             WHERE r.{near} = ?2 AND {of_type} AND {VISIBLE} LIMIT ?4"
        );
        let read =
            |row: &rusqlite::Row| Ok(Related { other: Stored::read(row)?, relationship: parsed(row, 2)? });
        self.rows(&sql, (self.viewer(), n, link.as_ref().map(variant_name), limit), read)
    }

    pub fn between(&self, from: &Stored, link: Link, to: &Stored) -> Result<Option<Relationship>> {
        let sql = "SELECT body FROM relationships WHERE source = ? AND type = ? AND target = ?";
        Ok(self.rows(sql, (from.n, variant_name(&link), to.n), |row| parsed(row, 0))?.pop())
    }

    /// The relationship with this id and its two ends, if the caller may see both.
    pub fn relationship(&self, id: &str) -> Result<Option<(Stored, Relationship, Stored)>> {
        let found: Option<Relationship> =
            self.rows("SELECT body FROM relationships WHERE id = ?", [id], |row| parsed(row, 0))?.pop();
        let Some(found) = found else { return Ok(None) };
        Ok(self
            .by_id(&found.from_entity_id)?
            .zip(self.by_id(&found.to_entity_id)?)
            .map(|(from, to)| (from, found, to)))
    }

    /// Creates a relationship, or merges `properties` into the existing one. The flag says whether it is new.
    pub fn relate(
        &self,
        from: &Stored,
        link: Link,
        to: &Stored,
        properties: Object,
    ) -> Result<(Relationship, bool)> {
        let before = self.between(from, link, to)?;
        let mut relationship = before.clone().unwrap_or_else(|| Relationship {
            id: new_id(),
            from_entity_id: from.id.clone(),
            to_entity_id: to.id.clone(),
            relationship_type: link,
            properties: Object::new(),
            user_id: String::new(),
            created_at: now(),
            updated_at: String::new(),
        });
        relationship.properties.extend(properties);
        relationship.properties.retain(|_, value| !value.is_null());
        if before.as_ref() != Some(&relationship) {
            (relationship.user_id, relationship.updated_at) = (self.caller.name.clone(), now());
            self.put_relationship(from, &relationship, to)?;
        }
        Ok((relationship, before.is_none()))
    }

    pub fn put_relationship(&self, from: &Stored, relationship: &Relationship, to: &Stored) -> Result<()> {
        let link = relationship.relationship_type;
        link.check(from, to).and_then(|()| relationship.check_properties())?;
        match (from.entity_type, link, to.entity_type) {
            // A robot is in one room at a time.
            (Kind::Robot, Link::LocatedIn, Kind::Room) => {
                let elsewhere = "DELETE FROM relationships WHERE source = ? AND type = 'located_in' AND (SELECT type FROM entities WHERE n = target) = 'room'";
                self.run(elsewhere, [from.n])?;
            }
            (Kind::Door, ..)
                if self.related(from.n, Direction::Out, Some(link), MAX_ROOMS_OF_A_DOOR)?.len()
                    == MAX_ROOMS_OF_A_DOOR as usize =>
            {
                return Err(format!("a door or a lift may join {MAX_ROOMS_OF_A_DOOR} rooms").into());
            }
            _ => {}
        }
        self.run(
            "REPLACE INTO relationships VALUES (?, ?, ?, ?, ?)",
            (&relationship.id, from.n, variant_name(&link), to.n, json!(relationship).to_string()),
        )?;
        self.record_relation("related", from, link, to)
    }

    /// Before a door is removed: a passage that is `via` it must name it, or would be left open without it.
    pub fn name_door_in_its_passages(&self, door: &Stored) -> Result<()> {
        let connected = |n, direction| self.related(n, direction, Some(Link::ConnectsTo), u32::MAX);
        let doors_of = |room: &Stored| -> Result<Vec<i64>> {
            let others = connected(room.n, Direction::In)?.into_iter().map(|related| related.other);
            Ok(others.filter(|other| other.entity_type == Kind::Door).map(|door| door.n).collect())
        };
        for Related { other: from, .. } in connected(door.n, Direction::Out)? {
            for Related { relationship, other: to } in connected(from.n, Direction::Out)? {
                let is_via_a_door = matches!(
                    relationship.properties.get("via").and_then(Value::as_str),
                    Some("door" | "lift")
                );
                let (near, far) = (doors_of(&from)?, doors_of(&to)?);
                let is_the_only_one = near.iter().filter(|it| far.contains(it)).eq([&door.n]);
                if is_via_a_door && is_the_only_one && !relationship.properties.contains_key("through") {
                    self.relate(&from, Link::ConnectsTo, &to, object(json!({"through": [door.id]})))?;
                }
            }
        }
        Ok(())
    }

    pub fn unrelate(&self, from: &Stored, relationship: &Relationship, to: &Stored) -> Result<()> {
        self.run("DELETE FROM relationships WHERE id = ?", [&relationship.id])?;
        self.record_relation("unrelated", from, relationship.relationship_type, to)
    }

    fn record_relation(&self, change: &str, from: &Stored, link: Link, to: &Stored) -> Result<()> {
        if link == Link::ConnectsTo || (from.entity_type, to.entity_type) == (Kind::Room, Kind::Zone) {
            self.record_layout_change()?;
        }
        let body =
            json!({"change": change, "type": link, "from_entity": from.summary(), "to_entity": to.summary()});
        self.record_change(from.n, Some(to.n), body.clone())
            .and_then(|()| self.record_change(to.n, Some(from.n), body))
    }

    /// A relationship in the JSON form that callers get. `None` for a passage through a door that the caller
    /// may not see.
    pub fn relationship_json(
        &self,
        from: &Stored,
        relationship: &Relationship,
        to: &Stored,
    ) -> Result<Option<Value>> {
        for door in crate::routes::doors_of(relationship) {
            if self.by_id(door)?.is_none() {
                return Ok(None);
            }
        }
        let Relationship { id, relationship_type, properties, .. } = relationship;
        Ok(Some(
            json!({"id": id, "from_entity": from.summary(), "to_entity": to.summary(), "type": relationship_type, "properties": properties}),
        ))
    }
}
