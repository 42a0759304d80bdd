//! Resolves a typed name or id to an entity, and suggests near matches.

use serde_json::Value;

use super::{Direction, Stored, Transaction, VISIBLE};
use crate::Result;
use crate::model::{Kind, Link, variant_name};
use crate::names::fold;

/// How many results of a search for its words are looked through for an alias.
const MAX_ALIAS_CANDIDATES: usize = 100;
const MAX_CANDIDATES: usize = 10;
/// How many names on each side of an unknown one, in sort order, are considered as suggestions.
const NEIGHBOURS: u32 = 300;

impl Transaction<'_> {
    /// Finds an entity by id or by name. Empty `kinds` allows any kind.
    pub fn find(&self, typed: &str, kinds: &[Kind]) -> Result<Stored> {
        let found = self.find_even_removed(typed, kinds)?;
        match found.removed {
            true => {
                Err(format!("{:?} has been removed; get_entity_history shows what it was", found.name).into())
            }
            false => Ok(found),
        }
    }

    pub fn find_even_removed(&self, typed: &str, kinds: &[Kind]) -> Result<Stored> {
        let typed = &typed[..typed.floor_char_boundary(1024)];
        let wanted = kinds.first().map_or("entity".to_owned(), variant_name);
        let fits = |stored: &Stored| kinds.is_empty() || kinds.contains(&stored.entity_type);
        let by_name = format!(
            "SELECT n, body FROM entities e WHERE folded = ?2 AND {VISIBLE} AND (?3 = '' OR instr(?3, type)) ORDER BY removed LIMIT 100"
        );
        let named_among = |kinds: &[Kind]| {
            self.rows(
                &by_name,
                (self.viewer(), fold(typed), kinds.iter().map(variant_name).collect::<Vec<_>>().join(" ")),
                Stored::read,
            )
        };
        let with_id = match self.by_id(typed.trim())? {
            Some(stored) if fits(&stored) && !stored.removed => return Ok(stored),
            other => other,
        };
        let mut named = named_among(kinds)?;
        if named.iter().all(|stored| stored.removed) {
            named.extend(self.with_alias(typed)?.into_iter().filter(fits));
        }
        if named.is_empty()
            && let Some(other) = with_id.or(named_among(&[])?.into_iter().find(|other| !other.removed))
        {
            let kind = variant_name(&other.entity_type);
            let mismatch =
                format!("{:?} is of the type {kind}, and this needs the type {wanted}", other.name);
            return if fits(&other) { Ok(other) } else { Err(mismatch.into()) };
        }
        if named.iter().any(|stored| !stored.removed) {
            named.retain(|stored| !stored.removed);
        }
        match named.len() {
            0 => Err(format!(
                "no {wanted} is named {:?}; {}",
                format!("{typed:.100}"),
                self.suggest(typed, kinds)?
            )
            .into()),
            1 => Ok(named.remove(0)),
            _ => {
                let candidates: Vec<_> = named
                    .iter()
                    .take(MAX_CANDIDATES)
                    .map(|stored| self.describe_candidate(stored))
                    .collect::<Result<_>>()?;
                let more = if named.len() > MAX_CANDIDATES { "; and more" } else { "" };
                Err(format!("{typed:?} is ambiguous; give the id of one: {}{more}", candidates.join("; "))
                    .into())
            }
        }
    }

    /// The rooms and zones that have this name among their `aliases`.
    fn with_alias(&self, typed: &str) -> Result<Vec<Stored>> {
        let (folded, hits) =
            (fold(typed), self.search(typed, &[Kind::Room, Kind::Zone], MAX_ALIAS_CANDIDATES)?);
        let has_alias = |stored: &Stored| {
            let aliases = stored.content.get("aliases").and_then(Value::as_array).into_iter().flatten();
            aliases.filter_map(Value::as_str).any(|alias| fold(alias) == folded)
        };
        let found: Vec<_> = hits.iter().map(|hit| self.by_id(&hit.id)).collect::<Result<_>>()?;
        Ok(found.into_iter().flatten().filter(has_alias).collect())
    }

    /// Whether `find` has one room or more for this name or id.
    pub fn has_room_named(&self, typed: &str) -> Result<bool> {
        let sql = format!(
            "SELECT 1 FROM entities e WHERE type = 'room' AND NOT removed AND (folded = ?2 OR id = ?3) AND {VISIBLE}"
        );
        let is_named = !self.rows(&sql, (self.viewer(), fold(typed), typed.trim()), |_| Ok(()))?.is_empty();
        Ok(is_named || self.with_alias(typed)?.iter().any(|stored| stored.entity_type == Kind::Room))
    }

    fn describe_candidate(&self, stored: &Stored) -> Result<String> {
        let place = self.related(stored.n, Direction::Out, Some(Link::LocatedIn), 1)?.pop();
        let place = place.map(|place| format!(" in {}", place.other.name)).unwrap_or_default();
        Ok(format!("{} ({} {:?}{place})", stored.id, variant_name(&stored.entity_type), stored.name))
    }

    fn suggest(&self, typed: &str, kinds: &[Kind]) -> Result<String> {
        let (folded, mut names) = (fold(typed), Vec::<(String, String)>::new());
        let any = if kinds.is_empty() {
            vec![None]
        } else {
            kinds.iter().map(|kind| Some(variant_name(kind))).collect()
        };
        for (kind, (side, order)) in
            any.iter().flat_map(|kind| [(kind, (">=", "ASC")), (kind, ("<", "DESC"))])
        {
            let of_kind = if kind.is_some() { "type = ?3" } else { "?3 IS NULL" };
            let sql = format!(
                "SELECT name, folded FROM entities e WHERE {of_kind} AND folded {side} ?2 AND NOT removed AND {VISIBLE}
                 ORDER BY folded {order} LIMIT {NEIGHBOURS}"
            );
            names.extend(self.rows(&sql, (self.viewer(), &folded, kind), |row| row.try_into())?);
        }
        names
            .extend(self.search(typed, kinds, 5)?.into_iter().map(|hit| (hit.name.clone(), fold(&hit.name))));
        let similarity = |other: &str| {
            strsim::jaro_winkler(&folded, other) + if other.contains(&folded) { 0.5 } else { 0.0 }
        };
        let mut scored: Vec<_> =
            names.into_iter().map(|(name, other)| (similarity(&other), format!("{name:?}"))).collect();
        scored.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
        scored.dedup();
        let nearest: Vec<_> = scored.into_iter().take(3).map(|(_, name)| name).collect();
        Ok(if nearest.is_empty() {
            "there are none yet".to_owned()
        } else {
            format!("the nearest are {}", nearest.join(", "))
        })
    }
}
