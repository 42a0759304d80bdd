//! What a runner may ask without moving anything.

use std::rc::Rc;
use std::time::Instant;

use fleet_config::did_you_mean;
use fleet_credentials::Caller;
use fleet_ipc::command::{Command, Reply};
use fleet_ipc::mission::{Action, Call, Judgement, Original};
use fleet_mcp::Asked;
use fleet_mcp::wire::Json;
use serde_json::{Value, json};

use crate::bridge::{Bridge, Client, Via, directory, tool_call};
use crate::call::{CallPath, Incoming, classify, places};
use crate::policy::Class;

pub fn incoming(caller: Rc<Caller>, tool: &str, arguments: &impl serde::Serialize) -> Incoming {
    let client = Client { caller, session: None, streams: false };
    Incoming {
        via: Via::Batch,
        ..Incoming::new(tool_call(tool, Json::of(arguments)), client, Asked::at(Instant::now()))
    }
}

/// Applies all that the gate and the robot would, as things stand.
pub async fn judge(
    path: &Rc<CallPath>,
    fleet: &Bridge,
    caller: &Rc<Caller>,
    call: Call,
) -> Result<Judgement, String> {
    let robot = path.robots.find_for(caller, &call.robot)?;
    let (name, arguments, is_go_to) = match call.action {
        Action::Tool { name, arguments } => (name, Some(Value::Object(arguments)), false),
        Action::GoTo(place) => {
            let (_, profile, tool) =
                places::navigator(path, fleet, caller, &call.robot).await.map_err(|it| it.why)?;
            let (tool, mut goal) = (&profile.tools()[tool], None);
            if let Some(place) = place {
                tokio::time::sleep(caller.wait_for_rate(1, Instant::now())).await;
                let asking = incoming(Rc::clone(caller), places::GO_TO, &());
                goal = Some(places::goal(path, &robot, tool, &place, &asking).await.map_err(|it| it.why)?);
            }
            (tool.name.clone(), goal, true)
        }
    };
    let profile = robot.profile_soon().await.map_err(|failure| failure.why)?;
    if profile.tool_by_either_name(&robot.name, &name).is_none() {
        let name = format!("{name:.64}");
        return Err(format!(
            "{} has no tool named {name:?}; {}",
            robot.name,
            did_you_mean(&name, &directory::tools(&robot, caller))
        ));
    }
    let mut incoming = incoming(Rc::clone(caller), &name, &arguments);
    let (tool, class) = classify(&robot, Some(&profile), Some(name), &mut incoming.request);
    let request = incoming.classified_as(tool.clone(), class);
    let needs_approval = robot.judge(&request, arguments.is_some()).map_err(|failure| failure.why)?;
    // A stop is taken whatever else it is given.
    let is_checked = match &arguments {
        Some(arguments) if class != Class::Stop => {
            robot.check(json!({"name": tool, "arguments": arguments})).await?
        }
        _ => true,
    };
    let goal = arguments.filter(|_| is_go_to).map(rmcp::model::object);
    let (tool, is_action) = (tool.unwrap_or_default(), class == Class::Action);
    Ok(Judgement { tool, goal, is_action, moves: robot.moves(), needs_approval, is_checked })
}

pub fn schema(path: &CallPath, caller: &Caller, robot: &str, tool: &str) -> Result<Json, String> {
    let profile = path.robots.find_for(caller, robot)?.profile();
    let schema = profile.and_then(|profile| profile.tool(tool)?.definition.object()?.take("inputSchema"));
    Ok(schema.unwrap_or(Json::literal("{}")))
}

pub async fn original(path: &CallPath, caller: &Caller, robot: &str) -> Result<Original, String> {
    let robot = path.robots.find_for(caller, robot)?;
    let twin = path.robots.supervisor.ask(&caller.name, Command::Twin(robot.name.clone()));
    let Ok(Reply::Twin(twin)) = path.robots.supervisor.keep_awake(twin).await else {
        return Err("the supervisor did not say how its twin is started".to_owned());
    };
    let state = robot.fresh_sample().await.map(|sample| sample.state.tree()).unwrap_or_default();
    Ok(Original {
        twin,
        state,
        call_timeout: robot.robot().call_timeout,
        is_simulated: robot.profile().is_some_and(|profile| profile.is_simulated()),
    })
}
