//! `init` and `check`: the commands that need only the file.

use std::io::{ErrorKind, Write};
use std::path::Path;

use fleet_config::{Config, Name, Overrides, Variables};
use fleet_control::keys;
use serde_json::json;

use crate::error::Error;
use crate::output::{print, print_json, print_table};
use crate::target::Target;

const SHIPPED: &str = include_str!("../fleet.yaml");

pub fn init(file: &Path, json: bool) -> Result<(), Error> {
    let executables = robot_executables();
    let as_comment = |command: &String| {
        let name = Name::try_from(command.strip_suffix("-mcp")?.to_owned()).ok()?;
        (!SHIPPED.contains(&format!("command: {command}")))
            .then(|| format!("\n  # {name}:\n  #   command: {command}\n"))
    };
    // A build may leave the map out.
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
        "Wrote {shown}, with three simulated robots{map}.\nRobot executables beside fleet: {found}\nNext: fleet up"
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

pub fn check(target: &Target, json: bool) -> Result<(), Error> {
    let (file, has_keys) = (target.file(), keys::were_ever_made(&target.state));
    let config =
        Config::load(file, Variables::of_this_process(), &Overrides { has_keys, ..Overrides::default() });
    if let (Err(error), true) = (&config, json) {
        print_json(
            &json!({"ok": false, "listen": null, "robots": [], "services": [], "problems": [error.to_string()], "notes": []}),
        )?;
    }
    let config = config?;
    let located: Vec<_> = config.members.iter().map(|member| (member, member.launch.locate())).collect();
    let problems: Vec<_> = located
        .iter()
        .filter_map(|(member, found)| Some(format!("{}: {}", member.name, found.as_ref().err()?)))
        .collect();
    let found = located
        .iter()
        .filter_map(|(member, found)| Some((*member, found.as_ref().ok()?.display().to_string())));
    if json {
        let (robots, services): (Vec<_>, Vec<_>) = found.partition(|(member, _)| member.robot.is_some());
        let [robots, services] = [robots, services].map(|members| {
            members.iter().map(|(member, path)| json!({"name": member.name, "command": path, "args": member.launch.args})).collect::<Vec<_>>()
        });
        print_json(
            &json!({"ok": problems.is_empty(), "listen": config.listen, "robots": robots, "services": services, "problems": problems, "notes": config.notes}),
        )?;
    } else if problems.is_empty() {
        print_table(["NAME", "COMMAND"], found.map(|(member, path)| [member.name.to_string(), path]))?;
        config.notes.iter().try_for_each(|note| print(format_args!("note: {note}")))?;
        print(format_args!("{} is valid; `fleet up` will listen on {}", file.display(), config.listen))?;
    }
    if problems.is_empty() { Ok(()) } else { Err(Error::usage(problems.join("\n"))) }
}
