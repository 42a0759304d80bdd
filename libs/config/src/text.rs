//! From a file to text, and from other tools' YAML files to types.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use serde::de::DeserializeOwned;

use crate::mistake::{ConfigError, Mistake};
use crate::{typed, yaml};

const MAX_FILE: u64 = 1 << 20;

pub fn load_text(path: &Path) -> Result<String, ConfigError> {
    read_text(path).map_err(|mistake| mistake.in_file(path))
}

/// Reads as `fleet.yaml` is read, but leaves `${VAR}` as it is.
pub fn load_yaml<T: DeserializeOwned>(path: &Path) -> Result<T, ConfigError> {
    parse_yaml(path, &load_text(path)?)
}

/// Like [`load_yaml`], for text that was read from `path` under another limit.
pub fn parse_yaml<T: DeserializeOwned>(path: &Path, text: &str) -> Result<T, ConfigError> {
    yaml::parse(text).and_then(|root| typed::read(&root, None)).map_err(|mistake| mistake.in_file(path))
}

pub(crate) fn read_text(path: &Path) -> Result<String, Mistake> {
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(MAX_FILE + 1).read_to_end(&mut bytes)).map_err(|error| {
        Mistake::new(match error.kind() {
            ErrorKind::NotFound => {
                "no such file; create one with `fleet init`, or name yours with -f".to_owned()
            }
            ErrorKind::IsADirectory => "this is a folder; name the fleet.yaml in it".to_owned(),
            _ => format!("cannot read it: {error}; check its permissions"),
        })
    })?;
    if bytes.len() as u64 > MAX_FILE {
        return Err(Mistake::new("the file is over the limit of 1 MiB; check that it is the right one"));
    }
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
    match text.lines().position(|line| line.contains('\0') || (is_damaged && line.contains('\u{fffd}'))) {
        Some(index) => Err(Mistake::at(index + 1, "this is not UTF-8 text; save the file as UTF-8")),
        None => Ok(text.into_owned()),
    }
}
