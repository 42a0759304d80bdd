//! Decides which named vertices of a building's files are one place.
//!
//! A building's map and its nav graphs share their places by name. But two graphs may each have a vertex of one
//! name far apart, and those are two places.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::Result;
use crate::store::{Transaction, parsed};

/// Vertices of one name that are no further apart than this, in metres, are one place.
const SAME_WITHIN: f64 = 0.5;
/// In the scope of a file that is a nav graph.
pub const NAV_GRAPH: &str = "/nav graph ";

/// What each file of one import says of its places, by its scope.
pub type Arriving = HashMap<String, Vec<Value>>;

/// What a file has said of a place.
struct Claim {
    key: String,
    scope: String,
    said: Value,
}

/// The key under which to import a place. `usual` is its name's key and its number among the file's of that name.
pub fn key_of(
    tx: &Transaction,
    scope: &str,
    usual: &str,
    said: &Value,
    taken: &HashSet<String>,
    arriving: &Arriving,
) -> Result<String> {
    let of_its_name = format!("{}/", usual.rsplit_once('/').map_or(usual, |(name, _)| name));
    let sql = "SELECT key, scope, said FROM origins WHERE key >= ?1 AND key < ?1 || char(1114111) AND said != 'null'";
    let claims = tx.rows(sql, [&of_its_name], |row| {
        Ok(Claim { key: row.get(0)?, scope: row.get(1)?, said: parsed(row, 2)? })
    })?;
    let claims: Vec<_> =
        claims.into_iter().filter(|it| it.said["name"] == said["name"] && !taken.contains(&it.key)).collect();
    let (own_key, (own, others)): (_, (Vec<_>, Vec<_>)) = (
        format!("{usual} of {}", scope.replace('/', " ")),
        claims.iter().partition(|claim| claim.scope == scope),
    );
    let before = own.iter().find(|claim| claim.key == usual || claim.key == own_key);
    let is_moving_here = |claim: &Claim| {
        let mut places = arriving.get(&claim.scope).into_iter().flatten();
        places.any(|place| place["name"] == said["name"] && is_near(place, said))
    };
    // Only nav graphs are sure to have the same coordinates.
    let is_another_place = |claim: &&Claim| {
        [scope, &claim.scope].iter().all(|scope| scope.contains(NAV_GRAPH))
            && !is_near(&claim.said, said)
            && !is_moving_here(claim)
    };
    let is_free = |key: &str| {
        !taken.contains(key) && !others.iter().filter(|claim| claim.key == key).any(is_another_place)
    };
    let near =
        others.iter().chain(&own).filter(|claim| is_near(&claim.said, said)).map(|claim| claim.key.as_str());
    let key = near.chain(before.map(|claim| claim.key.as_str())).chain([usual]).find(|key| is_free(key));
    Ok(key.map_or(own_key.clone(), str::to_owned))
}

fn is_near(a: &Value, b: &Value) -> bool {
    let apart = |axis| Some(a["content"][axis].as_f64()? - b["content"][axis].as_f64()?);
    apart("x_m").zip(apart("y_m")).is_some_and(|(x, y)| x.hypot(y) <= SAME_WITHIN)
}
