//! `fleet key`. It works on the file, so also before the first `fleet up`, and then tells a fleet that runs.

mod scope;

use std::cell::OnceCell;
use std::time::{Duration, Instant};

use clap::Subcommand;
use fleet_client::local::Target;
use fleet_config::{Config, Name, Variables, did_you_mean};
use fleet_credentials::keys::{self, Key, Role, builtin};
use fleet_ipc::command::{Command, Status};
use fleet_state::audit::Act;
use serde_json::{Value, json};

use crate::error::Error;
use crate::output::{print, print_json, print_table, warn};
use scope::{Bound, Scope};

const MAX_KEYS: usize = 10_000;
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Subcommand)]
pub enum Verb {
    /// Make a key, and print its token; from then on every caller needs a credential
    #[command(after_help = "Example:\n  fleet key add ada --role operator --robots tello --rate 5/s")]
    Add {
        /// Who it is for, as claims and the audit will show it
        #[arg(value_parser = name)]
        name: Name,
        /// viewer (reads and stops), operator (actions too) or admin (lifecycle, logs, resume, approve)
        #[arg(long)]
        role: Role,
        #[command(flatten)]
        scope: Scope,
    },
    /// Change a key, and keep its token; its open calls and missions end
    #[command(after_help = "Example:\n  fleet key edit ada --expires 2h --clear hours")]
    Edit {
        /// As `fleet key list` shows it
        name: String,
        /// viewer, operator or admin
        #[arg(long)]
        role: Option<Role>,
        #[command(flatten)]
        scope: Scope,
        /// The bounds to lift
        #[arg(long, num_args = 1.., value_delimiter = ',', value_name = "BOUND")]
        clear: Vec<Bound>,
    },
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

pub fn name(text: &str) -> Result<Name, String> {
    text.trim().to_owned().try_into()
}

pub async fn run(verb: Verb, target: Target, json: bool) -> Result<(), Error> {
    let target = target.find()?.waking();
    target.check_exists()?;
    target.check_state()?;
    match verb {
        Verb::Add { name, role, scope } => add(&target, name, role, scope, json).await,
        Verb::Edit { role: None, scope, clear, .. } if scope == Scope::default() && clear.is_empty() => {
            Err(Error::usage("nothing is to be changed; `fleet key edit --help` lists what can be"))
        }
        Verb::Edit { name, role, scope, clear } => {
            let change = |key: &mut Key| {
                clear.iter().for_each(|bound| bound.lift(key));
                key.role = role.unwrap_or(key.role);
                scope.apply(key)
            };
            target.check_release().await?;
            edit(&target, name.trim(), change, json).await
        }
        Verb::List => list(
            &keys::load(&target.state).map_err(Error::failed)?,
            keys::were_ever_made(&target.state),
            json,
        ),
        Verb::Revoke { name } => revoke(&target, &name, json).await,
    }
}

async fn add(target: &Target, name: Name, role: Role, scope: Scope, json: bool) -> Result<(), Error> {
    let is_taken = |other: &str| other.eq_ignore_ascii_case(name.as_str());
    if builtin::ALL.into_iter().any(is_taken) {
        return Err(Error::usage(format!(
            "\"{name}\" is fleet's own name for callers that have no key; choose another"
        )));
    }
    let (token, is_first) = (keys::new_token()?, !keys::were_ever_made(&target.state));
    let mut key = Key::new(name.clone(), role, &token);
    scope.apply(&mut key)?;
    if !key.bounds.is_empty() {
        target.check_release().await?;
    }
    let act = Act::new(builtin::COMMAND_LINE, "key add", None, describe(&key));
    change(
        target,
        || act,
        |keys| {
            if keys.iter().any(|other| is_taken(other.name.as_str())) {
                return Err(Error::usage(format!(
                    "a key is already named \"{name}\"; choose another name, or revoke it first"
                )));
            } else if keys.len() >= MAX_KEYS {
                return Err(Error::failed(format!("a fleet may have {MAX_KEYS} keys; revoke some")));
            }
            keys.push(key.clone());
            Ok(())
        },
    )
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
    warn_of_mistakes(target, &key).await;
    Ok(())
}

async fn edit(
    target: &Target,
    name: &str,
    edit: impl FnOnce(&mut Key) -> Result<(), Error>,
    json: bool,
) -> Result<(), Error> {
    let edited = OnceCell::new();
    let act = || {
        Act::new(
            builtin::COMMAND_LINE,
            "key edit",
            None,
            edited.get().map_or(json!({"name": format!("{name:.32}")}), describe),
        )
    };
    change(target, act, |keys| {
        let index = position(keys, name)?;
        edit(&mut keys[index])?;
        edited.get_or_init(|| keys[index].clone());
        Ok(())
    })
    .await?;
    announce(target).await?;
    let Some(key) = edited.get() else { return Ok(()) };
    warn_of_mistakes(target, key).await;
    if json {
        print_json(&json!({"key": describe(key)}))
    } else {
        list(std::slice::from_ref(key), true, false)
    }
}

fn position(keys: &[Key], name: &str) -> Result<usize, Error> {
    keys.iter().position(|key| key.name.as_str().eq_ignore_ascii_case(name)).ok_or_else(|| {
        let names: Vec<_> = keys.iter().map(|key| &key.name).collect();
        Error::usage(format!("no key is named {name:?}; {}", did_you_mean(name, &names)))
    })
}

async fn warn_of_mistakes(target: &Target, key: &Key) {
    let (status, subject) = (target.status().await.ok(), format!("the key {} ", key.name));
    warn_of_unknown_robots(target, status.as_ref(), key);
    let warnings = status.iter().flat_map(|status| &status.warnings);
    warnings.filter(|warning| warning.starts_with(&subject)).for_each(|warning| warn(warning));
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
    let (mut is_last, mut revoked) = (false, None);
    let changed = change(
        target,
        || act,
        |keys| {
            revoked = Some(keys.remove(position(keys, name)?).id());
            is_last = keys.is_empty();
            Ok(())
        },
    )
    .await;
    if let (Err(error), Some(id), Some(supervisor)) = (&changed, revoked, target.greet_any().await?) {
        supervisor.ask(Command::RevokeKey(id)).await?;
        return Err(Error::failed(format!(
            "{}\n{name} is revoked in the running fleet, but will work again after the next `fleet up`; make room on the disk, and revoke it again",
            error.message
        )));
    }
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
    act: impl FnOnce() -> Act,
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
    crate::audit::record(target, &act(), &outcome);
    outcome
}

/// Has the running fleet reload the keys. Fleet files in one folder share their keys, so any of them will do.
async fn announce(target: &Target) -> Result<(), Error> {
    match target.greet_any().await? {
        Some(supervisor) => Ok(supervisor.ask(Command::ReadKeys).await.map(drop)?),
        None => Ok(()),
    }
}

fn describe(key @ Key { name, role, robots, tools, topics, rate, bounds, .. }: &Key) -> Value {
    let mut described = json!({"name": name, "role": role, "robots": robots, "tools": tools, "topics": topics, "rate": rate, "created": key.created_second()});
    json!(bounds).as_object().into_iter().flatten().for_each(|(name, bound)| described[name] = bound.clone());
    described
}

fn describe_bounds(Key { bounds, .. }: &Key) -> String {
    let ending = if bounds.has_expired(std::time::SystemTime::now()) { "expired" } else { "expires" };
    let parts = [
        bounds.expires.map(|end| format!("{ending} {end:.0}")),
        bounds.hours.as_ref().map(ToString::to_string),
        bounds.max_claim_seconds.map(|seconds| format!("claims up to {seconds} s")),
        bounds.resources.as_ref().map(|patterns| format!("resources {}", patterns.join(" "))),
    ];
    let roles = bounds.roles.iter().map(|(robot, role)| format!("{} on {robot}", role.as_str()));
    let limits = bounds.limits.iter().map(|limit| format!("limits on {}", limit.tool));
    parts.into_iter().flatten().chain(roles).chain(limits).collect::<Vec<_>>().join("; ")
}

fn list(keys: &[Key], is_closed: bool, json: bool) -> Result<(), Error> {
    fn joined(list: Option<&Vec<impl AsRef<str>>>) -> String {
        list.map_or("all".to_owned(), |list| list.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(" "))
    }
    let row = |key: &Key| {
        let (robots, tools, topics) =
            (joined(key.robots.as_ref()), joined(key.tools.as_ref()), joined(key.topics.as_ref()));
        let rate = key.rate.map_or("-".to_owned(), String::from);
        [
            key.name.to_string(),
            key.role.as_str().to_owned(),
            robots,
            tools,
            topics,
            rate,
            key.created_second(),
            describe_bounds(key),
        ]
    };
    match keys {
        _ if json => print_json(&json!({"keys": keys.iter().map(describe).collect::<Vec<_>>()})),
        [] if is_closed => print(
            "there are no keys, and the fleet stays closed; make one with `fleet key add NAME --role operator`",
        ),
        [] => print("there are no keys; make one with `fleet key add NAME --role operator`"),
        _ => print_table(
            ["NAME", "ROLE", "ROBOTS", "TOOLS", "TOPICS", "RATE", "CREATED", "BOUNDS"],
            keys.iter().map(row),
        ),
    }
}
