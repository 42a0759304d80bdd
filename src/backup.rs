//! `fleet backup` and `fleet restore`.

use std::io::ErrorKind;
use std::path::Path;

use fleet_backup::Restoration;
use fleet_client::local::Target;
use fleet_config::{Config, Variables};
use fleet_credentials::keys::builtin::COMMAND_LINE;
use fleet_state::audit::Act;
use serde_json::json;

use crate::error::Error;
use crate::output::{print, print_json, warn};

fn config(target: &Target) -> Result<Config, Error> {
    // Without the file, the maps would be missed.
    if !target.file().exists() {
        let file = target.file().display();
        return Err(Error::usage(format!(
            "there is no {file}; put the fleet's file there, or name it with -f"
        )));
    }
    target.check_state()?;
    Ok(Config::load_unserved(target.file(), Variables::of_this_process())?.0)
}

pub fn backup(target: &Target, file: &Path, json: bool) -> Result<(), Error> {
    let exists = || Error::usage(format!("{} exists; name a new file", file.display()));
    if file.exists() {
        return Err(exists());
    }
    let copied =
        fleet_backup::write(&config(target)?, &target.state, file).map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => exists(),
            ErrorKind::NotFound | ErrorKind::PermissionDenied => Error::unwritable(file, &error),
            _ => Error::failed(format!("no backup was made: {error}")),
        })?;
    warn(
        "this file holds secrets, such as the key that signs the fleet's tokens; keep it as safe as a password",
    );
    let maps = copied.iter().filter(|name| name.starts_with("maps")).count();
    match json {
        true => print_json(&json!({"backup": file.to_string_lossy(), "files": copied.len(), "maps": maps})),
        false => print(format_args!(
            "{} has {} file(s), with {maps} map(s); fleet.yaml and .env are not in it",
            file.display(),
            copied.len()
        )),
    }
}

pub fn restore(target: &Target, file: &Path, is_forced: bool, json: bool) -> Result<(), Error> {
    if !file.exists() {
        return Err(Error::usage(format!("{}: no such file; check its name", file.display())));
    }
    let restoration = Restoration::prepare(&config(target)?, &target.state, file).map_err(Error::failed)?;
    let Restoration { revived, changed_keys, overwritten, notes, .. } = &restoration;
    revived
        .iter()
        .for_each(|it| warn(&format!("{it} was revoked after this backup, and a restore brings it back")));
    changed_keys.iter().for_each(|change| warn(change));
    overwritten.iter().for_each(|it| warn(&format!("a restore overwrites {}", it.display())));
    if !is_forced && !overwritten.is_empty() {
        return Err(Error::failed("nothing was changed; add --force to go ahead"));
    }
    notes.iter().for_each(|note| warn(note));
    let (act, revived) =
        (Act::new(COMMAND_LINE, "restore", None, json!({"revived": revived})), revived.clone());
    let applied = restoration.apply().map_err(Error::failed);
    crate::audit::record(
        target,
        &act,
        &applied.as_ref().map(drop).map_err(|error| Error::failed(&error.message)),
    );
    let files = applied?;
    match json {
        true => print_json(&json!({"files": files, "revived": revived})),
        false => print(format_args!("{files} file(s) are restored; `fleet up` starts the fleet")),
    }
}
