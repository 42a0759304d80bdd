//! `init`: writes a first `fleet.yaml`.

use std::io::{ErrorKind, Write};
use std::path::Path;

use fleet_config::Name;
use serde_json::json;

use crate::error::Error;
use crate::output::{print, print_json};

const SHIPPED: &str = include_str!("../fleet.yaml");

pub fn init(file: &Path, json: bool) -> Result<(), Error> {
    let executables = robot_executables();
    let as_comment = |command: &String| {
        let name = Name::try_from(command.strip_suffix("-mcp")?.to_owned()).ok()?;
        (!SHIPPED.contains(&format!("command: {command}")))
            .then(|| format!("\n  # {name}:\n  #   command: {command}\n"))
    };
    // A build without the `site` feature has no map server.
    let shipped =
        if cfg!(feature = "site") { SHIPPED } else { SHIPPED.split("\n  site:").next().unwrap_or(SHIPPED) };
    let text = shipped.to_owned() + &executables.iter().filter_map(as_comment).collect::<String>();
    let shown = file.display();
    std::fs::File::create_new(file).and_then(|mut new| new.write_all(text.as_bytes())).map_err(|error| {
        match error.kind() {
            ErrorKind::AlreadyExists => Error::failed(format!(
                "{shown} already exists and was left alone; run `fleet up`, or name a new file with -f"
            )),
            _ => {
                Error::failed(format!("cannot write {shown}: {error}; choose a folder that you can write to"))
            }
        }
    })?;
    if json {
        return print_json(&json!({"file": shown.to_string()}));
    }
    let map = if cfg!(feature = "site") { " and a map" } else { "" };
    let found = if executables.is_empty() { "none".to_owned() } else { executables.join(", ") };
    print(format_args!(
        "Wrote {shown}, with four simulated robots{map}.\nRobot executables beside fleet: {found}\nNext: fleet up"
    ))
}

fn robot_executables() -> Vec<String> {
    let entries = fleet_config::executables_folder()
        .and_then(|folder| folder.read_dir().ok())
        .into_iter()
        .flatten()
        .flatten();
    let names = entries
        .filter(|entry| fleet_config::is_executable(&entry.path()))
        .filter_map(|entry| entry.file_name().into_string().ok());
    let mut names: Vec<_> = names.filter(|name| name.ends_with("-mcp")).collect();
    names.sort();
    names
}
