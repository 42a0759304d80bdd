//! `new-robot`: writes a project for a robot of the user's own.
//!
//! The kits are on no registry, so the project gets a copy of its kit.

mod project;
mod python;
mod rust;

use std::io::ErrorKind;

use crate::error::Error;
use crate::output::{print, print_json};
use project::Project;

pub fn create(name: String, is_python: bool, json: bool) -> Result<(), Error> {
    let project = Project::named(name).map_err(Error::usage)?;
    let name = project.name();
    let write = || if is_python { python::write(&project) } else { rust::write(&project) };
    std::fs::create_dir(project.folder()).and_then(|()| write()).map_err(|error| {
        Error::failed(match error.kind() {
            ErrorKind::AlreadyExists => {
                format!("{name} already exists and was left alone; choose another name")
            }
            _ => format!("cannot write {name}: {error}; run this in a folder that you can write to"),
        })
    })?;
    if json {
        return print_json(&serde_json::json!({"folder": name}));
    }
    let steps = if is_python { python::next_steps(name) } else { rust::next_steps(name) };
    print(format_args!("{steps}\n\nThen: fleet up -d && fleet call {name} {name}_turn angle=90"))
}
