//! The flags that narrow a key, which `key add` and `key edit` share.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use clap::{Args, ValueEnum};
use fleet_config::{Conditions, Name, parse_duration};
use fleet_credentials::keys::{Key, Rate, Role};
use fleet_credentials::{ArgumentLimit, Hours};
use fleet_ipc::claim::Claim;
use jiff::Timestamp;
use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use serde_json::{Map, Value, json};

use crate::error::Error;

/// The bytes that each of a key's lists may take.
const MAX_LIST: usize = 8 << 10;

#[derive(Args, Default, PartialEq)]
pub struct Scope {
    /// Only these robots; NAME:viewer gives one a role of its own [default: all]
    #[arg(long, num_args = 1.., value_delimiter = ',', value_name = "NAME", value_parser = robot)]
    robots: Option<Vec<(Name, Option<Role>)>>,
    /// Only tools whose names match, with * and ?; stops always pass [default: all]
    #[arg(long, num_args = 1.., value_delimiter = ',', value_name = "GLOB", value_parser = glob)]
    tools: Option<Vec<String>>,
    /// Only resources whose URIs match; --tools does not narrow them [default: all]
    #[arg(long, num_args = 1.., value_delimiter = ',', value_name = "GLOB", value_parser = glob)]
    resources: Option<Vec<String>>,
    /// Only topics whose names match [default: all]
    #[arg(long, num_args = 1.., value_delimiter = ',', value_name = "GLOB", value_parser = glob)]
    topics: Option<Vec<String>>,
    /// At most so many calls, like 5/s or 30/min; stops always pass
    #[arg(long, value_name = "N/s")]
    rate: Option<Rate>,
    /// When it ends: in 2h, at 2027-06-30T16:00, or with the day 2027-06-30, in this computer's time
    #[arg(long, value_name = "TIME", value_parser = expiry)]
    expires: Option<Timestamp>,
    /// When it works, like 'Tue 14:00-16:00' or 'Mon-Fri 9:00-17:00 Europe/Helsinki'; stops always pass
    #[arg(long)]
    hours: Option<Hours>,
    /// The longest claim that it may make, like 10m
    #[arg(long, value_name = "TIME", value_parser = claim_seconds)]
    max_claim: Option<u64>,
    /// A YAML file of bounds on arguments, like tello_move: {distance: {maximum: 50}}
    #[arg(long, value_name = "FILE")]
    limits: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Bound {
    Robots,
    Tools,
    Resources,
    Topics,
    Rate,
    Expires,
    Hours,
    MaxClaim,
    Limits,
}

impl Bound {
    pub fn lift(self, key: &mut Key) {
        match self {
            Self::Robots => {
                (key.role, key.robots, key.bounds.roles) = (lowest_role(key), None, BTreeMap::new())
            }
            Self::Tools => key.tools = None,
            Self::Resources => key.bounds.resources = None,
            Self::Topics => key.topics = None,
            Self::Rate => key.rate = None,
            Self::Expires => key.bounds.expires = None,
            Self::Hours => key.bounds.hours = None,
            Self::MaxClaim => key.bounds.max_claim_seconds = None,
            Self::Limits => key.bounds.limits.clear(),
        }
    }
}

impl Scope {
    /// Sets what was given, and leaves the rest of the key as it is.
    pub fn apply(self, key: &mut Key) -> Result<(), Error> {
        fn set<T>(field: &mut Option<T>, given: Option<T>) {
            *field = given.or(field.take());
        }
        if let Some(robots) = self.robots {
            set_robots(key, robots)?;
        }
        if let Some(file) = self.limits {
            key.bounds.limits = read_limits(&file)?;
        }
        set(&mut key.tools, self.tools);
        set(&mut key.topics, self.topics);
        set(&mut key.rate, self.rate);
        set(&mut key.bounds.resources, self.resources);
        set(&mut key.bounds.expires, self.expires);
        set(&mut key.bounds.hours, self.hours);
        set(&mut key.bounds.max_claim_seconds, self.max_claim);
        let lists = [
            json!(key.robots),
            json!(key.tools),
            json!(key.topics),
            json!(key.bounds.resources),
            json!(key.bounds.limits),
        ];
        if lists.iter().any(|list| list.to_string().len() > MAX_LIST) {
            Err(Error::usage(
                "a key's robots, tools, resources, topics and limits may each take 8 KiB; use fewer, or patterns",
            ))
        } else if key.role == Role::Admin && !key.bounds.roles.is_empty() {
            Err(Error::usage(
                "an admin has that role on each of its robots; make a second key for the others",
            ))
        } else {
            Ok(())
        }
    }
}

fn lowest_role(key: &Key) -> Role {
    key.bounds.roles.values().copied().fold(key.role, Role::min)
}

/// The key's own role becomes the highest that it has on any robot. No role rises unless it is written.
fn set_robots(key: &mut Key, robots: Vec<(Name, Option<Role>)>) -> Result<(), Error> {
    let role_so_far = |name: &Name| match key.robots.iter().flatten().any(|known| known == name) {
        true => *key.bounds.roles.get(name).unwrap_or(&key.role),
        false => lowest_role(key),
    };
    let roles: Vec<_> = robots
        .into_iter()
        .map(|(name, role)| (name.clone(), role.unwrap_or_else(|| role_so_far(&name))))
        .collect();
    if let Some((name, _)) =
        roles.iter().find(|(name, role)| roles.iter().any(|it| it.0 == *name && it.1 != *role))
    {
        return Err(Error::usage(format!("{name} is given two roles; choose one")));
    }
    key.role = roles.iter().map(|(_, role)| *role).fold(key.role, Role::max);
    key.robots = Some(roles.iter().map(|(name, _)| name.clone()).collect());
    key.bounds.roles = roles.into_iter().filter(|(_, role)| *role < key.role).collect();
    Ok(())
}

fn robot(text: &str) -> Result<(Name, Option<Role>), String> {
    let (name, role) = text.split_once(':').map_or((text, None), |(name, role)| (name, Some(role)));
    match role.map(str::parse).transpose()? {
        Some(Role::Admin) => Err("a role for one robot is viewer or operator".to_owned()),
        role => Ok((super::name(name)?, role)),
    }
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

fn expiry(text: &str) -> Result<Timestamp, &'static str> {
    let text = text.trim();
    let after = |time| {
        Timestamp::try_from(SystemTime::now().checked_add(time)?).ok()?.round(jiff::Unit::Millisecond).ok()
    };
    let local = || {
        let time = match text.contains(':') {
            true => text.parse::<DateTime>().ok()?,
            false => text.parse::<Date>().ok()?.tomorrow().ok()?.into(),
        };
        TimeZone::system().to_timestamp(time).ok()
    };
    match parse_duration(text).and_then(after).or_else(|| text.parse().ok()).or_else(local) {
        Some(end) if end > Timestamp::now() => Ok(end),
        Some(_) => Err("that time has passed; to end a key now, use `fleet key revoke`"),
        None => Err("write it like 2h, 30d, 2027-06-30 or 2027-06-30T16:00"),
    }
}

fn claim_seconds(text: &str) -> Result<u64, &'static str> {
    let seconds =
        parse_duration(text.trim()).filter(|time| *time <= Claim::LONGEST).map(|time| time.as_secs());
    seconds.filter(|seconds| *seconds > 0).ok_or("write a time from 1s to 24h, like 10m")
}

/// The file maps tools to conditions, or robots to such maps.
fn read_limits(file: &Path) -> Result<Vec<ArgumentLimit>, Error> {
    let (mut written, mut limits) = (fleet_config::load_yaml::<Map<String, Value>>(file)?, Vec::new());
    if let Some(Value::Object(inner)) = written.remove("argument_limits") {
        written.extend(inner);
    }
    // `{tool: {argument: {max: 1}}}` must not pass for `{robot: {tool: {argument: 1}}}`.
    let is_misspelt_bound = |key: &String| {
        ["min", "max", "enu"].iter().any(|start| key.to_lowercase().starts_with(start)) && !key.contains('_')
    };
    for (name, value) in written {
        match (
            serde_json::from_value::<Conditions>(value.clone()),
            serde_json::from_value::<BTreeMap<String, Conditions>>(value),
        ) {
            (Ok(arguments), _) => limits.push(ArgumentLimit { robot: None, tool: name, arguments }),
            (_, Ok(tools)) if !tools.values().flat_map(Conditions::keys).any(is_misspelt_bound) => limits
                .extend(tools.into_iter().map(|(tool, arguments)| ArgumentLimit {
                    robot: Some(name.clone()),
                    tool,
                    arguments,
                })),
            (Err(why), _) => return Err(Error::usage(format!("{}: {name}: {why}", file.display()))),
        }
    }
    let empty = || {
        Error::usage(format!(
            "{} has no limits; write them like tello_move: {{distance: {{maximum: 50}}}}",
            file.display()
        ))
    };
    Some(limits).filter(|limits| !limits.is_empty()).ok_or_else(empty)
}
