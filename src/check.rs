//! `check`: reads the file and starts nothing.

use fleet_client::local::Target;
use fleet_config::{Config, Overrides, Server, Variables};
use fleet_credentials::hosts::Membership;
use fleet_credentials::keys;
use serde_json::json;

use crate::error::Error;
use crate::output::{print, print_json, print_table};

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
    let located: Vec<_> = config.members.iter().map(|member| (member, member.locate())).collect();
    let problems = problems(&config, target);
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

/// What would keep a valid file from coming up.
pub fn problems(config: &Config, target: &Target) -> Vec<String> {
    let missing = config
        .members
        .iter()
        .filter_map(|member| Some(format!("{}: {}", member.name, member.locate().err()?)));
    missing.chain(problem_of_hosts(config, target)).collect()
}

fn problem_of_hosts(config: &Config, target: &Target) -> Option<String> {
    let credentials = match &config.hosts.as_ref()?.server {
        Server::External { credentials, .. } => credentials.as_deref(),
        Server::Supervised(_) => None,
    };
    let unreadable = credentials.and_then(|path| fleet_relay::nats::read_credentials(path).err());
    let as_host =
        Membership::load(&target.state).and_then(|joined| config.clone().set_joined(joined.is_some()));
    as_host.err().or(unreadable.map(|error| format!("hosts.credentials: {error}")))
}
