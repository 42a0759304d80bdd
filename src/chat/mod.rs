//! `fleet chat`: a person in a topic.

mod screen;

use std::io::IsTerminal;

use fleet_agent::{Agent, Client, GATEWAY, Gateway, PeerKind, SpaceAgent};
use fleet_control::keys::Role;
use fleet_control::signer::ADMIN_PASS;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

use crate::error::{Error, Status};
use crate::mcp::{SCHEMA_PATIENCE, arguments, readable};
use crate::output::warn;
use crate::reach::Access;
use crate::target::Target;
use crate::way;
use screen::Screen;

const MAX_LINE: u64 = 4 << 20;
const HELP: &str = "\
TEXT                           say it; // starts a line with /
/who                           who is here
/tools PEER                    its tools; `gateway` has those of spaces
/call PEER TOOL [key=value…]   call one; the arguments may also be one JSON object
/estop                         stop every robot
/enter SPACE, /leave, /quit";

#[derive(clap::Args)]
pub struct Options {
    /// `fleet` has every robot; a name with dots is a space
    topic: String,
    /// A fleet elsewhere, with the key in FLEET_KEY
    #[arg(long)]
    url: Option<String>,
}

impl From<fleet_agent::Error> for Error {
    fn from(error: fleet_agent::Error) -> Self {
        let is_unknown = matches!(error, fleet_agent::Error::Unknown(_));
        Self::new(if is_unknown { Status::Unknown } else { Status::Failed }, error.to_string())
    }
}

pub async fn run(options: Options, target: Target, json: bool) -> Result<(), Error> {
    let target = options.url.is_none().then(|| target.or_only_running()).transpose()?;
    let gateway = match (&target, options.url) {
        (Some(target), _) => Access::ask(target, Role::Admin).await?.with_key(way::key()).gateway()?,
        (None, url) => {
            let gateway =
                Gateway::new(&url.unwrap_or_default()).map_err(|it| Error::usage(it.to_string()))?;
            way::key().iter().fold(gateway, |gateway, key| gateway.with_key(key))
        }
    };
    let client = Client::connect(gateway.clone().with_kind(PeerKind::Human), options.topic.trim()).await?;
    let screen = Screen::new(json);
    let agent = SpaceAgent::from(&Agent::on(client, screen.clone()).await?);
    let outcome = tokio::select! {
        outcome = converse(&agent, &screen) => outcome,
        ending = agent.stopped() => return Ok(ending?),
        () = renew_pass(target.as_ref().filter(|_| way::key().is_none()), &gateway) => Ok(()),
    };
    agent.stop();
    agent.stopped().await?;
    outcome
}

/// The command line's pass is short, and the next connection needs a good one.
async fn renew_pass(target: Option<&Target>, gateway: &Gateway) {
    let Some(target) = target else { return std::future::pending().await };
    loop {
        tokio::time::sleep(ADMIN_PASS / 4).await;
        Access::ask(target, Role::Admin).await.iter().for_each(|access| gateway.set_key(&access.token));
    }
}

/// On a terminal a call holds up no line, so that a stop can be typed during a move.
async fn converse(agent: &SpaceAgent, screen: &Screen) -> Result<(), Error> {
    let (is_terminal, mut input) = (std::io::stdin().is_terminal(), BufReader::new(tokio::io::stdin()));
    let (mut running, mut bytes, mut failure) = (FuturesUnordered::new(), Vec::new(), None);
    let mut note = |outcome: Result<(), Error>| {
        if let Err(error) = outcome {
            warn(&screen::indented(&error.message));
            failure = Some(if failure == Some(Status::Unknown) { Status::Unknown } else { error.status });
        }
    };
    loop {
        let mut rest_of_line = (&mut input).take(MAX_LINE - bytes.len() as u64);
        tokio::select! {
            Some(outcome) = running.next() => note(outcome),
            read = rest_of_line.read_until(b'\n', &mut bytes), if is_terminal || running.is_empty() => {
                read?;
                let line = String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').trim().to_owned();
                if bytes.len() as u64 == MAX_LINE {
                    return Err(Error::usage("a line may have 4 MiB; send less"));
                } else if std::mem::take(&mut bytes).is_empty() || line == "/quit" {
                    break;
                }
                running.push(obey(agent, screen, line));
            }
        }
    }
    drop(running);
    screen.catch_up(agent).await;
    let failure = failure.or(screen.has_seen_refusal().then_some(Status::Failed)).filter(|_| !is_terminal);
    failure.map_or(Ok(()), |status| Err(Error::new(status, "")))
}

async fn obey(agent: &SpaceAgent, screen: &Screen, line: String) -> Result<(), Error> {
    let Some(order) = line.strip_prefix('/').filter(|rest| !rest.starts_with('/')) else {
        return if line.is_empty() {
            Ok(())
        } else {
            Ok(agent.chat(line.strip_prefix('/').unwrap_or(&line))?)
        };
    };
    // Quotes within JSON are not the shell's.
    let (words, object) =
        order.split_at(order.find(" {").filter(|at| !order[..*at].contains('=')).unwrap_or(order.len()));
    let mut words = shlex::split(words).ok_or_else(|| Error::usage("a quote is not closed; close it"))?;
    words.extend((!object.is_empty()).then(|| object.to_owned()));
    let peer = |name: &str| {
        if name == "gateway" && agent.peer(name).is_none() { GATEWAY.to_owned() } else { name.to_owned() }
    };
    match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["help"] => screen.show(json!({"help": HELP}), &format!("commands:\n{HELP}")),
        ["who"] => screen.show_peers(&agent.peers()),
        ["tools", name] => screen.show_tools(&agent.tools_of(&peer(name)).await?),
        ["call", name, tool, ..] => call(agent, screen, &peer(name), tool, &words[3..]).await,
        ["estop"] => show_call(agent, screen, GATEWAY, "fleet_estop", json!({})).await,
        ["enter", space] => Ok(agent.enter(space).await?),
        ["leave"] => Ok(agent.leave().await.map(drop)?),
        _ => Err(Error::usage(format!("that is no command; these are:\n{HELP}"))),
    }
}

async fn call(agent: &Agent, screen: &Screen, peer: &str, tool: &str, words: &[String]) -> Result<(), Error> {
    let listed = tokio::time::timeout(SCHEMA_PATIENCE, agent.tools_of(peer)).await.ok().and_then(Result::ok);
    let schema =
        listed.into_iter().flatten().find(|listed| listed.name == tool).map(|tool| tool.input_schema);
    show_call(agent, screen, peer, tool, arguments(words, &schema.unwrap_or_default())?.into()).await
}

async fn show_call(
    agent: &Agent,
    screen: &Screen,
    peer: &str,
    tool: &str,
    arguments: Value,
) -> Result<(), Error> {
    let result = agent.call_tool(peer, tool, arguments).await.map_err(Error::from);
    let result =
        result.map_err(|error| Error::new(error.status, format!("{tool}: {}", error.message)))?.into_result();
    screen.show(
        json!({"result": {"peer": peer, "tool": tool, "result": result}}),
        &format!("{tool}: {}", readable(&result)),
    )
}
