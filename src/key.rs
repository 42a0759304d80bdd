//! `fleet key`. It works on the file, so also before the first `fleet up`, and then tells a fleet that runs.

use std::time::{Duration, Instant};

use clap::{Args, Subcommand};
use fleet_client::local::Target;
use fleet_config::{Config, Name, Variables, did_you_mean};
use fleet_credentials::keys::{self, Key, Rate, Role, builtin};
use fleet_ipc::command::{Command, Status};
use fleet_state::audit::Act;
use serde_json::{Value, json};

use crate::error::Error;
use crate::output::{print, print_json, print_table, warn};

const MAX_KEYS: usize = 10_000;
/// The bytes that each of a key's lists may take.
const MAX_LIST: usize = 8 << 10;
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Subcommand)]
pub enum Verb {
    /// Make a key, and print its token; from then on every caller needs a credential
    #[command(after_help = "Example:\n  fleet key add ada --role operator --robots tello --rate 5/s")]
    Add(NewKey),
    /// Show the keys; their tokens are not stored
    #[command(after_help = "Example:\n  fleet key list")]
    List,
    /// Withdraw a key, and end its calls, streams, claims and OAuth tokens
    #[command(after_help = "Example:\n  fleet key revoke ada")]
    Revoke {
        /// As `fleet key list` shows it
        name: String,
    },
}

#[derive(Args)]
pub struct NewKey {
    /// Who it is for, as claims and the audit will show it
    #[arg(value_parser = name)]
    name: Name,
    /// viewer (reads and stops), operator (actions too) or admin (lifecycle, logs, resume, approve)
    #[arg(long)]
    role: Role,
    /// Only these robots [default: all]
    #[arg(long, num_args = 1.., value_delimiter = ',', value_name = "NAME", value_parser = name)]
    robots: Option<Vec<Name>>,
    /// Only tools whose names match, with * and ?; stops always pass [default: all]
    #[arg(long, num_args = 1.., value_delimiter = ',', value_name = "GLOB", value_parser = glob)]
    tools: Option<Vec<String>>,
    /// Only topics whose names match [default: all]
    #[arg(long, num_args = 1.., value_delimiter = ',', value_name = "GLOB", value_parser = glob)]
    topics: Option<Vec<String>>,
    /// At most so many calls, like 5/s or 30/min; stops always pass
    #[arg(long, value_name = "N/s")]
    rate: Option<Rate>,
}

pub fn name(text: &str) -> Result<Name, String> {
    text.trim().to_owned().try_into()
}

fn glob(text: &str) -> Result<String, &'static str> {
    match text.trim() {
        "" => Err("a pattern cannot be empty"),
        glob if glob.contains(['[', '{', ' ']) => {
            Err("only * and ? are special; give each pattern as a word of its own")
        }
        glob => Ok(glob.to_owned()),
    }
}

pub async fn run(verb: Verb, target: Target, json: bool) -> Result<(), Error> {
    let target = target.or_only_running()?.waking();
    if !target.file().exists() && !target.state.path().exists() {
        return Err(target.not_running().into());
    }
    match verb {
        Verb::Add(new) => add(&target, new, json).await,
        Verb::List => list(
            &keys::load(&target.state).map_err(Error::failed)?,
            keys::were_ever_made(&target.state),
            json,
        ),
        Verb::Revoke { name } => revoke(&target, &name, json).await,
    }
}

async fn add(
    target: &Target,
    NewKey { name, role, robots, tools, topics, rate }: NewKey,
    json: bool,
) -> Result<(), Error> {
    let is_taken = |other: &str| other.eq_ignore_ascii_case(name.as_str());
    if builtin::ALL.into_iter().any(is_taken) {
        return Err(Error::usage(format!(
            "\"{name}\" is fleet's own name for callers that have no key; choose another"
        )));
    } else if [json!(robots), json!(tools), json!(topics)]
        .iter()
        .any(|list| list.to_string().len() > MAX_LIST)
    {
        return Err(Error::usage(
            "a key's robots, tools and topics may each take 8 KiB; use fewer, or patterns",
        ));
    }
    let (token, is_first) = (keys::new_token()?, !keys::were_ever_made(&target.state));
    let key = Key { robots, tools, topics, rate, ..Key::new(name.clone(), role, &token) };
    let act = Act::new(builtin::COMMAND_LINE, "key add", None, describe(&key));
    change(target, &act, |keys| {
        if keys.iter().any(|other| is_taken(other.name.as_str())) {
            return Err(Error::usage(format!(
                "a key is already named \"{name}\"; choose another name, or revoke it first"
            )));
        } else if keys.len() >= MAX_KEYS {
            return Err(Error::failed(format!("a fleet may have {MAX_KEYS} keys; revoke some")));
        }
        keys.push(key.clone());
        Ok(())
    })
    .await?;
    // Printing and announcing must both be tried: the token is stored nowhere, and the first
    // key closes the fleet.
    let printed =
        if json { print_json(&json!({"key": describe(&key), "token": token})) } else { print(token) };
    announce(target).await?;
    printed.map_err(|_| {
        Error::failed(format!(
            "the token could not be printed; run `fleet key revoke {name}`, and add it again"
        ))
    })?;
    warn("this token is shown only once; clients send it as the header Authorization: Bearer TOKEN");
    if is_first {
        warn("from now on every caller needs a credential; `fleet call` and `fleet connect` bring their own");
    }
    let status = target.status().await.ok();
    warn_of_unknown_robots(target, status.as_ref(), &key);
    if let Some(status) = status.filter(|_| key.tools.is_some()) {
        let subject = format!("the key {name} ");
        status
            .warnings
            .iter()
            .filter(|warning| warning.starts_with(&subject))
            .for_each(|warning| warn(warning));
    }
    Ok(())
}

/// Only warns, since a robot may be added after its key.
fn warn_of_unknown_robots(target: &Target, status: Option<&Status>, key: &Key) {
    let loaded =
        target.file().exists().then(|| Config::load_unserved(target.file(), Variables::of_this_process()));
    let Some(Ok((config, _))) = loaded else { return };
    let far = status.iter().flat_map(|status| &status.hosts).flat_map(|host| &host.robots);
    let known: Vec<_> = config.robots().map(|robot| &robot.name).chain(far).collect();
    if known.contains(&&key.name) {
        warn(&format!("a robot is named \"{}\" too, so this key cannot join topics", key.name));
    }
    for unknown in key.robots.iter().flatten().filter(|name| !known.contains(name)) {
        warn(&format!(
            "the file has no robot named \"{unknown}\"; {}",
            did_you_mean(unknown.as_str(), &known)
        ));
    }
}

async fn revoke(target: &Target, name: &str, json: bool) -> Result<(), Error> {
    let act = Act::new(builtin::COMMAND_LINE, "key revoke", None, json!({"name": format!("{name:.32}")}));
    let mut is_last = false;
    let changed = change(target, &act, |keys| {
        let names: Vec<_> = keys.iter().map(|key| key.name.clone()).collect();
        keys.retain(|key| !key.name.as_str().eq_ignore_ascii_case(name));
        is_last = keys.is_empty();
        match keys.len() < names.len() {
            true => Ok(()),
            false => Err(Error::usage(format!("no key is named {name:?}; {}", did_you_mean(name, &names)))),
        }
    })
    .await;
    // Also after an error: an earlier try may have changed the file and not reached the fleet.
    if keys::were_ever_made(&target.state) {
        announce(target).await?;
    }
    changed?;
    let message = format!(
        "{name} is revoked{}",
        if is_last { "; no key is left, and the fleet stays closed" } else { "" }
    );
    crate::lifecycle::show_message(&message, json)
}

async fn change(
    target: &Target,
    act: &Act,
    edit: impl FnOnce(&mut Vec<Key>) -> Result<(), Error>,
) -> Result<(), Error> {
    let began = Instant::now();
    let _lock = loop {
        match target.state.lock_for("keys.lock")? {
            Some(lock) => break lock,
            None if began.elapsed() > LOCK_TIMEOUT => {
                return Err(Error::failed("another `fleet key` is at work; try again"));
            }
            None => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    };
    let mut keys = keys::load(&target.state).map_err(Error::failed)?;
    let outcome = edit(&mut keys).and_then(|()| keys::store(&target.state, keys).map_err(Error::failed));
    crate::audit::record(target, act, &outcome);
    outcome
}

/// Has the running fleet reload the keys. Fleet files in one folder share their keys, so any of them will do.
async fn announce(target: &Target) -> Result<(), Error> {
    match target.greet_any().await? {
        Some(supervisor) => Ok(supervisor.ask(Command::ReadKeys).await.map(drop)?),
        None => Ok(()),
    }
}

fn describe(Key { name, role, robots, tools, topics, rate, created, .. }: &Key) -> Value {
    json!({"name": name, "role": role, "robots": robots, "tools": tools, "topics": topics, "rate": rate, "created": created})
}

fn list(keys: &[Key], is_closed: bool, json: bool) -> Result<(), Error> {
    fn joined(list: Option<&Vec<impl AsRef<str>>>) -> String {
        list.map_or("all".to_owned(), |list| list.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(" "))
    }
    let row = |key: &Key| {
        let (robots, tools, topics) =
            (joined(key.robots.as_ref()), joined(key.tools.as_ref()), joined(key.topics.as_ref()));
        let rate = key.rate.map_or("-".to_owned(), String::from);
        [key.name.to_string(), key.role.as_str().to_owned(), robots, tools, topics, rate, key.created.clone()]
    };
    match keys {
        _ if json => print_json(&json!({"keys": keys.iter().map(describe).collect::<Vec<_>>()})),
        [] if is_closed => print(
            "there are no keys, and the fleet stays closed; make one with `fleet key add NAME --role operator`",
        ),
        [] => print("there are no keys; make one with `fleet key add NAME --role operator`"),
        _ => print_table(
            ["NAME", "ROLE", "ROBOTS", "TOOLS", "TOPICS", "RATE", "CREATED"],
            keys.iter().map(row),
        ),
    }
}
