//! The tools of the gateway's own participant: the wire format of spaces.

mod change;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Instant;

use fleet_credentials::Caller;
use fleet_mcp::tool::{coerce, tidy_schema};
use fleet_mcp::topic::{self, Permission, Role};
use fleet_mcp::wire::Json;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::spaces::{lineage, parent};
use crate::{Fleet, MAX_PAGE, Participant, Query, Refusal, Router, Topics, check_name};
use change::Change;

/// Each variant's comment is what a model reads. All but `space_leave` also take `space`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "name", content = "arguments", rename_all = "snake_case", deny_unknown_fields)]
enum SpaceCall {
    /// Describes a space: its parent, children, participants, robots, state and roles.
    Get {},
    /// Says what you may do in a space.
    GetPermissions {
        /// Also say whether this one is allowed.
        #[schemars(with = "Option<String>", extend("enum" = Permission::ALL))]
        permission: Option<Permission>,
    },
    /// Lists a space's events, oldest first: the last ones, or the first after `since`.
    GetEvents {
        /// An event's id, or a time.
        since: Option<String>,
        /// Default 100.
        #[schemars(range(min = 1, max = MAX_PAGE))]
        limit: Option<usize>,
    },
    /// Moves you into a space. Your open calls end.
    Enter {},
    /// Moves you to the nearest space above that you may enter, or else to the topic fleet.
    Leave {},
    /// Tells everyone in a space what happens there, as its representative.
    Narrate { text: String },
    /// Adds an event of your own type to a space's log.
    AddEvent {
        r#type: String,
        #[serde(default)]
        data: Map<String, Value>,
    },
    /// Changes a space's stored state.
    SetState {
        /// Each key replaces the one that is stored; null removes it.
        state: Map<String, Value>,
    },
    /// Grants a role in a space and in those below it.
    SetRole {
        /// A key's name, or * for all who have no role of their own.
        participant: String,
        /// "unset" or null removes the grant.
        #[schemars(with = "Option<String>", extend("enum" = ["none", "observer", "participant", "space", "god", "unset"]))]
        role: Option<Role>,
    },
    /// Makes a robot a peer in a space, and takes it out of its last one.
    PlaceRobot { robot: String },
    /// Takes a robot out of a space.
    RemoveRobot { robot: String },
    /// Stores a space, or sets its name.
    Create {
        /// For people to read.
        name: Option<String>,
    },
    /// Forgets a space's state, roles, robots and history. It must have no stored subspace.
    Remove {},
}

const PREFIX: &str = "space_";
const READS: [&str; 3] = ["get", "get_permissions", "get_events"];
const NEED_A_SPACE: [&str; 2] = ["enter", "remove"];

static DEFINITIONS: LazyLock<Vec<Value>> = LazyLock::new(definitions);

fn definitions() -> Vec<Value> {
    let settings = schemars::generate::SchemaSettings::draft2020_12().with(|it| it.inline_subschemas = true);
    let orders = settings.into_generator().into_root_schema_for::<SpaceCall>().to_value();
    let definition = |order: &Value| {
        let name = order["properties"]["name"]["const"].as_str().unwrap_or_default();
        let mut schema = order["properties"]["arguments"].clone();
        if NEED_A_SPACE.contains(&name) {
            schema["required"] = json!(["space"]);
        }
        if name != "leave" {
            let usual = if NEED_A_SPACE.contains(&name) { "" } else { " Default: where you are." };
            schema["properties"]["space"] =
                json!({"type": "string", "description": format!("A dotted name, like lab.bay2.{usual}")});
        }
        schema.as_object_mut().into_iter().for_each(tidy_schema);
        json!({
            "name": format!("{PREFIX}{name}"),
            "description": order["description"],
            "inputSchema": schema,
            "annotations": {"readOnlyHint": READS.contains(&name)},
        })
    };
    orders["oneOf"].as_array().into_iter().flatten().map(definition).collect()
}

pub fn names<'a>() -> impl Iterator<Item = &'a str> {
    DEFINITIONS.iter().filter_map(|tool| tool["name"].as_str())
}

pub fn listed_for(caller: &Caller) -> Vec<Value> {
    let can_work = |tool| {
        is_for_all(tool) || (caller.role != fleet_credentials::keys::Role::Viewer && caller.has_tool(tool))
    };
    DEFINITIONS.iter().filter(|tool| can_work(tool["name"].as_str().unwrap_or_default())).cloned().collect()
}

fn is_for(caller: &Caller, tool: &str) -> bool {
    is_for_all(tool) || caller.has_tool(tool)
}

/// Every key may read, enter and leave, whatever its tools.
fn is_for_all(tool: &str) -> bool {
    let name = tool.strip_prefix(PREFIX).unwrap_or(tool);
    READS.contains(&name) || ["enter", "leave"].contains(&name)
}

pub async fn call(
    topics: &Topics,
    fleet: &dyn Fleet,
    participant: &Rc<Participant>,
    tool: &str,
    arguments: &Json,
) -> Result<Value, Refusal> {
    run(topics, fleet, participant, read(participant, tool, arguments)?).await
}

/// Parses a tool call into its `SpaceCall` and the space that it is about.
fn read(participant: &Participant, tool: &str, arguments: &Json) -> Result<(SpaceCall, String), Refusal> {
    let known: Vec<_> = names().collect();
    let Some(name) = tool.strip_prefix(PREFIX).filter(|_| known.contains(&tool)) else {
        let tool = format!("{tool:.100}");
        if tool.starts_with("fleet_") {
            return Err(Refusal::invalid(format!(
                "of the fleet's own tools only fleet_estop is here; call {tool} at /fleet/mcp"
            )));
        }
        return Err(Refusal::invalid(format!(
            "no tool is named {tool:?}; {}",
            fleet_config::did_you_mean(&tool, &known)
        )));
    };
    if !is_for(&participant.caller, tool) {
        return Err(Refusal::forbidden(format!("{tool} is not among the tools of your key; ask an admin")));
    }
    let mistake = |error: serde_json::Error| {
        Refusal::invalid(format!("{:.200}; see this tool's schema", error.to_string()))
    };
    let mut arguments = serde_json::from_slice(arguments.as_bytes()).map_err(mistake)?;
    for definition in DEFINITIONS.iter().filter(|definition| definition["name"] == tool) {
        coerce(&mut arguments, &definition["inputSchema"]);
    }
    let mut arguments: Map<_, _> =
        serde_json::from_value::<Option<_>>(arguments).map_err(mistake)?.unwrap_or_default();
    let space = match serde_json::from_value::<Option<String>>(arguments.shift_remove("space").into())
        .map_err(mistake)?
    {
        Some(space) => space.trim().to_owned(),
        None if NEED_A_SPACE.contains(&name) => {
            return Err(Refusal::invalid("name the space, like lab.bay2"));
        }
        None => participant.topic(),
    };
    check_name(&space)?;
    match arguments.get_mut("role") {
        None if name == "set_role" => {
            return Err(Refusal::invalid("name the role, or give null to remove the grant"));
        }
        Some(role) if role == "unset" => *role = Value::Null,
        _ => {}
    }
    Ok((serde_json::from_value(json!({"name": name, "arguments": arguments})).map_err(mistake)?, space))
}

async fn run(
    topics: &Topics,
    fleet: &dyn Fleet,
    participant: &Rc<Participant>,
    (order, space): (SpaceCall, String),
) -> Result<Value, Refusal> {
    let caller = &*participant.caller;
    match order {
        SpaceCall::Get {} => topics.with(|router| describe(fleet, router, caller, &space)),
        SpaceCall::GetPermissions { permission: Some(Permission::Other) } => {
            Err(Refusal::invalid("there is no such permission; see this tool's schema"))
        }
        SpaceCall::GetPermissions { permission } => {
            let rights = topics.with(|router| router.spaces.rights(caller, &space));
            let permissions: Vec<_> = Permission::ALL.iter().filter(|it| rights.allow(**it)).collect();
            let allowed = permission.map(|permission| rights.allow(permission));
            Ok(json!({"space": space, "role": rights.role(), "permissions": permissions, "allowed": allowed}))
        }
        SpaceCall::GetEvents { since, limit } => {
            topics.with(|router| router.may_read(caller, &space))?;
            let limit = Some(limit.unwrap_or(100)).filter(|limit| (1..=MAX_PAGE).contains(limit));
            let limit =
                limit.ok_or_else(|| Refusal::invalid(format!("limit must be from 1 to {MAX_PAGE}")))?;
            let frames = topics.page(caller, Query::events(caller, &space, since, limit)).await?;
            let event =
                |frame: &String| Some(serde_json::from_str::<Value>(frame).ok()?["payload"]["params"].take());
            Ok(json!({"events": frames.iter().rev().filter_map(event).collect::<Vec<_>>()}))
        }
        SpaceCall::Enter {} => topics.with(|router| enter(router, participant, &space)),
        SpaceCall::Leave {} => topics.with(|router| {
            let here = participant.topic();
            let mut outside = lineage(&here).chain([topic::FLEET]).filter(|topic| *topic != here);
            let next = outside.find(|topic| router.may_read(caller, topic).is_ok());
            enter(
                router,
                participant,
                next.ok_or(Refusal::forbidden("there is no space above this one that you may enter"))?,
            )
        }),
        order => {
            let (store, _turn) = (topics.open().await.map_err(Refusal::failed)?, topics.editing.lock().await);
            if caller.is_revoked() {
                return Err(Refusal::forbidden("your credential was revoked; ask an admin for a key"));
            }
            let change = topics.with(|router| {
                let change = Change::plan(order, &space, caller, &router.spaces, fleet)?;
                router.spend_on_all(caller, Instant::now())?;
                caller.spend(Instant::now()).map_err(Refusal::of_rate)?;
                Ok::<_, Refusal>(change)
            })?;
            if !change.spaces.is_empty() {
                store.save(change.spaces.clone()).await.map_err(Refusal::failed)?;
            }
            let event = topics.with(|router| change.apply(router, &space, &caller.name));
            store.settle().await;
            Ok(json!({"event": event}))
        }
    }
}

fn enter(router: &mut Router, participant: &Rc<Participant>, topic: &str) -> Result<Value, Refusal> {
    if router.is_member(participant) && participant.topic() != topic {
        router.check_join(&participant.caller, topic, Instant::now())?;
        router.join(participant, topic);
    }
    Ok(json!({"topic": topic}))
}

fn describe(fleet: &dyn Fleet, router: &Router, caller: &Caller, id: &str) -> Result<Value, Refusal> {
    router.may_read(caller, id)?;
    let space = router.spaces.0.get(id).cloned().unwrap_or_default();
    let visible = router.topics().filter(|topic| router.may_read(caller, topic).is_ok());
    let children: BTreeSet<_> = visible.flat_map(lineage).filter(|topic| parent(topic) == Some(id)).collect();
    let is_current = |(name, grant): &(&String, &super::spaces::Grant)| {
        grant.key_sha256.is_none() || fleet.holder_named(name).is_some_and(|holder| grant.is_for(&holder))
    };
    let roles: BTreeMap<_, _> =
        space.roles.iter().filter(is_current).map(|(name, it)| (name, it.role)).collect();
    Ok(json!({
        "id": id,
        "is_space": router.spaces.is_space(id),
        "name": space.name.as_deref().or(id.rsplit('.').next()),
        "parent": parent(id),
        "children": children,
        "participants": router.peers(id, caller),
        "robots": space.robots.iter().filter(|robot| caller.reaches(robot)).collect::<Vec<_>>(),
        "state": space.state,
        "roles": roles,
    }))
}

pub fn is_read(tool: &str) -> bool {
    tool.strip_prefix(PREFIX).is_some_and(|name| READS.contains(&name))
}
