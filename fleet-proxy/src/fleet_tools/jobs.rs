//! What the fleet's own tools do. Each touches only the robots that its caller reaches.

use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use fleet_credentials::Caller;
use fleet_credentials::keys::Role;
use fleet_ipc::claim::Claim;
use fleet_ipc::command::{Command, Reply};
use fleet_mcp::endpoint::FLEET;
use fleet_state::logs;
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::discovery::Query;
use super::{Decisions, Discoveries};
use crate::bridge::{ClientRequest, Robots, directory};
use crate::call::CallPath;

pub const MAX_LOG_LINES: usize = 1000;
const DEFAULT_CLAIM_SECONDS: u64 = 300;
pub const MAX_CLAIM_SECONDS: u64 = Claim::LONGEST.as_secs();

pub struct Context {
    pub path: Rc<CallPath>,
    pub discoveries: Rc<Discoveries>,
    pub logs: PathBuf,
    pub decisions: Decisions,
}

pub enum Job {
    List,
    Overview,
    Discover(Query),
    Resume(Option<String>),
    Lifecycle(fn(String) -> Command, String),
    Claim(String, Option<u64>),
    Release { robot: String, holder: Option<String> },
    Approvals,
    Decide { id: String, is_approved: bool },
    Logs(String, usize),
}

impl Job {
    pub async fn run(self, context: &Context, request: &ClientRequest) -> Result<Value, String> {
        let (caller, robots) = (&*request.client.caller, &*context.path.robots);
        // The supervisor also knows of services, and can say more about a name that it does not know.
        let in_reach = |name: String| match caller.reaches_all() {
            true => Ok(name),
            false => robots.find_for(caller, &name).map(|_| name),
        };
        let one_or_all = |name: Option<String>| match name.filter(|name| !name.is_empty()) {
            Some(name) => in_reach(name).map(|name| vec![Some(name)]),
            None if caller.reaches_all() => Ok(vec![None]),
            None => Ok(robots.reached_by(caller).map(|bridge| Some(bridge.name.clone())).collect()),
        };
        match self {
            Self::List => Ok(directory::robots(robots, caller)),
            Self::Overview => Ok(super::overview::overview(&context.path, request).await),
            Self::Discover(query) => Ok(context.discoveries.answer(&query, robots).await),
            Self::Resume(_) if context.path.has_estop_since(request.asked.earliest) => {
                Err("an e-stop came after this was asked, and still holds; find out why before you resume"
                    .to_owned())
            }
            // Keeps the supervisor awake: a resume that waited for it could take effect after a later e-stop.
            Self::Resume(name) => {
                robots
                    .supervisor
                    .keep_awake(ask_supervisor(
                        robots,
                        caller,
                        one_or_all(name)?.into_iter().map(Command::Resume),
                    ))
                    .await
            }
            Self::Lifecycle(command, name) => {
                robots.supervisor.keep_awake(ask_supervisor(robots, caller, [command(in_reach(name)?)])).await
            }
            Self::Claim(..) if !caller.can_claim() => Err(format!(
                "{} is a name that callers share, so it cannot hold a claim; a person can make you a key with `fleet key add`",
                caller.name
            )),
            Self::Claim(robot, seconds) => {
                let most = caller.max_claim().map_or(MAX_CLAIM_SECONDS, |most| most.as_secs());
                let seconds = seconds.unwrap_or(DEFAULT_CLAIM_SECONDS.min(most));
                if !(1..=most).contains(&seconds) {
                    return Err(format!("seconds may be from 1 to {most}; claim again to extend it"));
                }
                let bridge = robots.find_for(caller, &robot)?;
                if caller.role_on(&robot) < Role::Operator {
                    return Err(format!("your key may only read and stop {robot}, so it cannot claim it"));
                }
                let claim = Claim { holder: caller.name.clone(), remaining: Duration::from_secs(seconds) };
                let status = claim.status();
                let mut done =
                    ask_supervisor(robots, caller, [Command::Claim { robot: bridge.name.clone(), claim }])
                        .await?;
                done["claim"] = json!(status);
                Ok(done)
            }
            Self::Release { robot, holder } => {
                let (robot, is_admin) = (in_reach(robot)?, caller.role == Role::Admin);
                let claim = robots.get(&robot).and_then(|bridge| bridge.status().claim?.at(Instant::now()));
                if let Some(claim) = claim.filter(|claim| holder.is_some_and(|it| it != claim.holder)) {
                    return Err(format!(
                        "the claim has changed hands, and was not ended: {robot} is {claim}"
                    ));
                }
                ask_supervisor(
                    robots,
                    caller,
                    [Command::Release { robot, caller: caller.name.clone(), is_admin }],
                )
                .await
            }
            Self::Approvals => Ok(json!({"approvals": context.path.approvals(caller)})),
            Self::Decide { id, is_approved } => {
                context.decisions.decide(&context.path, &id.trim().to_lowercase(), is_approved, caller).await
            }
            Self::Logs(name, count @ ..=MAX_LOG_LINES) => {
                read_log(robots, context.logs.clone(), in_reach(name)?, count).await
            }
            Self::Logs(..) => Err(format!("lines may be {MAX_LOG_LINES} at most")),
        }
    }
}

async fn ask_supervisor(
    robots: &Robots,
    caller: &Caller,
    commands: impl IntoIterator<Item = Command>,
) -> Result<Value, String> {
    let mut messages = Vec::new();
    for answer in
        join_all(commands.into_iter().map(|command| robots.supervisor.ask(&caller.name, command))).await
    {
        if let Reply::Done(message) = answer.map_err(|refusal| refusal.to_string())? {
            messages.push(message);
        }
    }
    Ok(json!({"status": "ok", "message": messages.join("; ")}))
}

async fn read_log(robots: &Robots, folder: PathBuf, robot: String, count: usize) -> Result<Value, String> {
    let _ = robots.supervisor.ask(FLEET, Command::FlushLogs).await;

    let read = move || {
        let known = logs::names(&folder);
        if !known.contains(&robot) {
            return Err(format!(
                "there is no log of {robot:?}; {}",
                fleet_config::did_you_mean(&robot, &known)
            ));
        }
        let lines = logs::Reader::new(&folder, &robot).last(count).map_err(|error| error.to_string())?;
        Ok(json!({"robot": robot, "lines": lines}))
    };
    tokio::task::spawn_blocking(read).await.map_err(|error| error.to_string())?
}
