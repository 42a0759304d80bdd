//! Imports files into the map. All are read first and then applied in one transaction, so a bad file changes
//! nothing.

pub mod archive;
mod draft;
mod home_assistant;
mod lanes;
mod lifts;
mod rmf;
mod same_place;

use std::fmt;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::store::Transaction;
use crate::{Error, Result};
use archive::Archive;
use draft::Draft;

const MAX_FILE_MIB: u64 = 1024;

pub struct File {
    path: PathBuf,
    content: Content,
}

enum Content {
    Archive(Archive),
    Drafts(Vec<Draft>),
}

/// How many entities and relationships an import changed.
#[derive(Debug, Default, PartialEq)]
pub struct ImportCounts {
    added: usize,
    updated: usize,
    removed: usize,
    unchanged: usize,
    /// What the files lacked.
    notes: Vec<String>,
}

impl fmt::Display for ImportCounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { added, updated, removed, unchanged, notes } = self;
        notes.iter().try_for_each(|note| writeln!(f, "note: {}", fleet_text::printable(note)))?;
        write!(
            f,
            "entities and relationships: {added} added, {updated} updated, {removed} removed, {unchanged} unchanged"
        )
    }
}

pub fn read(path: &Path, name: Option<&str>) -> Result<File> {
    #[derive(Deserialize)]
    struct Marks {
        format: Option<String>,
        version: Option<u64>,
        levels: Option<serde::de::IgnoredAny>,
    }
    let shown = path.display();
    let content = if path.is_dir() || home_assistant::is_registry(path) {
        Content::Drafts(home_assistant::read(path, name)?)
    } else if path.parent().is_some_and(|folder| folder.ends_with(".storage")) {
        // Other files in Home Assistant's `.storage` hold credentials, and must not be opened.
        return Err(format!(
            "{shown} is not one of Home Assistant's four registries, and was not opened; name its folder"
        )
        .into());
    } else {
        let text = text_of(path)?;
        match text.trim_start().starts_with("{").then(|| json_of::<Marks>(path, &text)).transpose()? {
            Some(Marks { format: Some(format), version, .. }) if format == archive::FORMAT => match version {
                Some(version) if version > archive::VERSION => {
                    return Err(format!("a later version of site-mcp wrote {shown}; upgrade this one").into());
                }
                _ => Content::Archive(json_of(path, &text)?),
            },
            Some(Marks { levels: None, .. }) => {
                return Err(format!("{shown} is not an export, an Open-RMF map, or a Home Assistant registry under its own name").into());
            }
            _ => Content::Drafts(vec![rmf::read(path, &text, name)?]),
        }
    };
    Ok(File { path: path.to_owned(), content })
}

pub fn apply(tx: &Transaction, files: Vec<File>) -> Result<ImportCounts> {
    let drafts = files.iter().flat_map(|file| match &file.content {
        Content::Archive(_) => &[][..],
        Content::Drafts(drafts) => drafts,
    });
    let (arriving, mut counts) = (drafts.map(|draft| draft.places()).collect(), ImportCounts::default());
    for File { path, content } in files {
        let applied = match content {
            Content::Archive(archive) => archive.apply(tx, &mut counts),
            Content::Drafts(drafts) => {
                drafts.into_iter().try_for_each(|draft| draft.apply(tx, &arriving, &mut counts))
            }
        };
        applied.map_err(|Error(why)| format!("{}: {why}; nothing was imported", path.display()))?;
    }
    Ok(counts)
}

pub fn add_example(tx: &Transaction) -> Result<()> {
    match tx.number("SELECT max(n) FROM entities")? {
        0 => json_of::<Archive>(Path::new("example.json"), include_str!("example.json"))?
            .apply(tx, &mut ImportCounts::default()),
        _ => Ok(()),
    }
}

fn text_of(path: &Path) -> Result<String> {
    fleet_config::load_text_up_to(path, MAX_FILE_MIB).map_err(|error| error.to_string().into())
}

fn json_of<T: DeserializeOwned>(path: &Path, text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| format!("{}:{}: {error}", path.display(), error.line()).into())
}
