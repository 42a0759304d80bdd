//! What `site-mcp export` writes. Merged into a map that has the same ids, the later version of each wins.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Tally;
use crate::model::{Entity, Relationship};
use crate::store::Visit;
use crate::tools::image;
use crate::{Mistake, Result};

pub const FORMAT: &str = "fleet-site";
pub const VERSION: u64 = 1;

#[derive(Deserialize)]
pub struct Archive {
    entities: Vec<Entry>,
    #[serde(default)]
    relationships: Vec<Relationship>,
    #[serde(default)]
    origins: Vec<Origin>,
}

#[derive(Serialize, Deserialize)]
pub struct Entry {
    #[serde(flatten)]
    pub entity: Entity,
    /// The versions before it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<Entity>,
    /// In base64.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
}

/// What an imported file last said of an entity or a relationship.
#[derive(Serialize, Deserialize)]
pub struct Origin {
    pub key: String,
    /// What is missing from the next import of this scope is removed.
    pub scope: String,
    pub id: String,
    pub said: Value,
}

impl Origin {
    pub fn store(&self, visit: &Visit) -> Result<()> {
        visit
            .run(
                "REPLACE INTO origins VALUES (?, ?, ?, ?)",
                (&self.key, &self.scope, &self.id, self.said.to_string()),
            )
            .map(drop)
    }
}

impl Archive {
    pub fn apply(self, visit: &Visit, tally: &mut Tally) -> Result<()> {
        for entry in self.entities {
            let name = format!("{:.100}", entry.entity.name);
            entry.apply(visit, tally).map_err(|Mistake(why)| format!("{name:?}: {why}"))?;
        }
        for relationship in self.relationships {
            let end = |id: &str| {
                visit.by_id(id)?.ok_or_else(|| {
                    Mistake(format!("a relationship names {id:.100}, which is no entity's id"))
                })
            };
            let (from, to) = (end(&relationship.from_entity_id)?, end(&relationship.to_entity_id)?);
            let before = visit.between(&from, relationship.relationship_type, &to)?;
            let is_known = |before: &Relationship| {
                before.properties == relationship.properties
                    || (before.updated_at > relationship.updated_at && !relationship.updated_at.is_empty())
            };
            if from.removed || to.removed || before.as_ref().is_some_and(is_known) {
                tally.unchanged += 1;
                continue;
            }
            visit.put_relationship(&from, &relationship, &to)?;
            *(if before.is_some() { &mut tally.updated } else { &mut tally.added }) += 1;
        }
        self.origins.iter().try_for_each(|origin| origin.store(visit))
    }
}

impl Entry {
    fn apply(self, visit: &Visit, tally: &mut Tally) -> Result<()> {
        let Self { entity, history, image } = self;
        let (before, id) = (visit.by_id(&entity.id)?.map(|stored| stored.entity), entity.id.clone());
        if let Some(odd) = history
            .iter()
            .chain([&entity].into_iter().filter(|it| !it.version.is_empty()))
            .find(|it| !it.is_stamped())
        {
            return Err(format!(
                "the version {:.100} is not as site-mcp wrote it; leave it out",
                odd.version
            )
            .into());
        }
        let stored = match (&before, entity.version.is_empty()) {
            // An export that someone has edited.
            (Some(before), false) if before.version == entity.version && *before != entity => {
                visit.save(entity)?
            }
            (_, false) => visit.put(entity)?,
            // One that was written by hand has no version, and is an edit if it differs.
            (None, true) => visit.save(entity)?,
            (Some(before), true) => {
                let allowed_callers = entity.allowed_callers.or(before.allowed_callers.clone());
                let edited = Entity {
                    entity_type: entity.entity_type,
                    name: entity.name,
                    content: entity.content,
                    allowed_callers,
                    ..before.clone()
                };
                if edited == *before { visit.put(edited)? } else { visit.save(edited)? }
            }
        };
        history
            .into_iter()
            .try_for_each(|version| visit.put(Entity { id: id.clone(), ..version }).map(drop))?;
        if let Some(bytes) = image.as_deref().map(image::decode).transpose()? {
            image::check(&bytes).and_then(|_| visit.set_image(stored.n, &bytes))?;
        }
        *match before {
            None => &mut tally.added,
            Some(before) if before.version == stored.version => &mut tally.unchanged,
            Some(_) => &mut tally.updated,
        } += 1;
        Ok(())
    }
}
