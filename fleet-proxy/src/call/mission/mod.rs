//! The proxy's part in missions. A runner, in a process of its own, reads the mission and decides what comes next.
//! The proxy makes its calls in the caller's name, and ends them when anything interrupts the mission, so a runner
//! that is slow or dead leaves nothing moving.

mod judge;
mod run;
mod runner;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Instant;

use fleet_credentials::Caller;
use fleet_credentials::keys::Role;
use fleet_ipc::mission::{Job, MAX_MISSION, Requester, Verb};
use fleet_mcp::Failure;
use fleet_mcp::wire::{Json, Object, Outcome, Response};
use fleet_state::StateDir;
use rmcp::model::{Tool, ToolAnnotations};
use serde_json::{Value, json};

use super::{CallPath, Events, Incoming, Restriction, not_a_stop, refuse, reply};
use crate::bridge::Bridge;
use crate::bridge::mailbox::Mail;
use crate::policy::Class;
use crate::record::Verdict;
use run::Run;

pub const CHECK: &str = "fleet_check_mission";
pub const RUN: &str = "fleet_run_mission";
pub const GET: &str = "fleet_get_mission";
pub const CANCEL: &str = "fleet_cancel_mission";
pub const TOOLS: [&str; 4] = [CHECK, RUN, GET, CANCEL];

/// How many runners there may be: in all, and of one caller that are not running a mission.
const MAX_RUNNERS: usize = 64;
const MAX_JOBS_OF_A_CALLER: usize = 8;

pub fn definitions() -> [Tool; 4] {
    let language = "YAML or JSON: {name, steps, finally}. A step is {robot, tool, arguments, expect}, {robot, go_to: \
        PLACE}, {wait: 2s}, {repeat: N, steps} or {together: [[steps], [steps]]}. finally has reads and stops, and runs last, also after a failure.";
    let (text, flag, read) =
        (json!({"type": "string"}), json!({"type": "boolean"}), ToolAnnotations::new().read_only(true));
    let tool = |name, description, properties: Value, required: &[&str]| {
        let schema = json!({"type": "object", "properties": properties, "required": required});
        Tool::new(name, description, rmcp::model::object(schema))
    };
    // An object is taken too, but several clients refuse a parameter of two types.
    let mission = |description| json!({"type": "string", "description": description});
    [
        tool(
            CHECK,
            "Finds a mission's mistakes, and moves nothing. With rehearse it also runs on simulated twins.",
            json!({"mission": mission(language), "rehearse": flag}),
            &["mission"],
        )
        .with_annotations(read.clone()),
        tool(
            RUN,
            "Checks and starts a mission, and returns its id at once. An id of yours starts nothing twice.",
            json!({"mission": mission("As for fleet_check_mission."), "id": text}),
            &["mission"],
        ),
        tool(
            GET,
            "Tells a mission's outcome and steps, or with no id lists missions. photo is a step's number.",
            json!({"id": text, "photo": {"type": "integer"}}),
            &[],
        )
        .with_annotations(read),
        tool(CANCEL, "Ends a mission and halts its robots.", json!({"id": text}), &["id"])
            .with_annotations(ToolAnnotations::new().destructive(false).idempotent(true)),
    ]
}

pub struct Missions {
    pub bearer_token: RefCell<Option<String>>,
    state: StateDir,
    running: RefCell<BTreeMap<String, Rc<Run>>>,
    runners: RefCell<Vec<std::rc::Weak<Place>>>,
}

/// One runner's share of the limits.
struct Place {
    caller: String,
    /// The id that its caller gave a mission that is to run, by which it can be cancelled during its check.
    id: Option<String>,
    is_cancelled: Cell<bool>,
}

impl Missions {
    pub fn new(state: StateDir) -> Self {
        Self {
            bearer_token: RefCell::default(),
            state,
            running: RefCell::default(),
            runners: RefCell::default(),
        }
    }

    fn reached_by(&self, caller: &Caller) -> Vec<Rc<Run>> {
        self.running
            .borrow()
            .values()
            .filter(|run| run.robots.iter().all(|it| caller.reaches(&it.name)))
            .cloned()
            .collect()
    }

    pub fn cut_off(&self) {
        self.running.borrow().values().for_each(|run| run.cut_off());
    }

    /// Gives false if the caller has no such mission to cancel. Whoever may stop a robot that it moves may, since that
    /// stop would end it too.
    fn cancel(&self, id: &str, caller: &Caller, may_be_repeat: bool) -> bool {
        if let Some(run) = self.running.borrow().get(id) {
            let may_cancel = run.caller.name == caller.name
                || caller.reaches_all()
                || run.claimed.iter().any(|it| caller.reaches(&it.name));
            return may_cancel.then(|| run.cancel(&caller.name, may_be_repeat)).is_some();
        }
        let is_meant = |it: &Rc<Place>| it.caller == caller.name && it.id.as_deref() == Some(id);
        let checking: Vec<_> =
            self.runners.borrow().iter().filter_map(|it| it.upgrade()).filter(is_meant).collect();
        checking.iter().for_each(|place| place.is_cancelled.set(true));
        !checking.is_empty()
    }

    /// How far the running missions have come. Only admins see others'.
    pub fn progress(&self, watcher: &Caller) -> Vec<Value> {
        let is_shown = |run: &&Rc<Run>| watcher.role == Role::Admin || run.caller.id == watcher.id;
        self.reached_by(watcher).iter().filter(is_shown).map(|run| run.progress()).collect()
    }

    /// The missions that wait for approval, in the form of calls that do.
    pub fn approvals(&self, admin: &Caller) -> Vec<Value> {
        self.reached_by(admin).iter().filter_map(|run| run.approval()).collect()
    }

    pub fn approval_ids(&self, admin: &Caller) -> Vec<String> {
        self.reached_by(admin).iter().filter_map(|run| run.approval_id()).collect()
    }

    pub fn decide(&self, id: &str, is_approved: bool, admin: &Caller) -> Option<Value> {
        let run =
            self.reached_by(admin).into_iter().find(|run| run.approval_id().is_some_and(|it| it == id))?;
        run.approval().inspect(|_| run.decide(is_approved, &admin.name))
    }

    /// The runner counts for as long as the result lives.
    fn make_room(&self, caller: &Caller, id: Option<String>) -> Result<Rc<Place>, Failure> {
        let mut runners = self.runners.borrow_mut();
        runners.retain(|runner| runner.strong_count() > 0);
        let own = runners
            .iter()
            .filter(|runner| runner.upgrade().is_some_and(|it| it.caller == caller.name))
            .count();
        let missions = self.running.borrow().values().filter(|run| run.caller.name == caller.name).count();
        if runners.len() >= MAX_RUNNERS || own.saturating_sub(missions) >= MAX_JOBS_OF_A_CALLER {
            return Err(Failure::not_sent("too many missions are being checked or run; wait for some"));
        }
        caller.spend(Instant::now())?;
        let runner = Rc::new(Place { caller: caller.name.clone(), id, is_cancelled: Cell::new(false) });
        runners.push(Rc::downgrade(&runner));
        Ok(runner)
    }
}

pub fn serve(path: &Rc<CallPath>, fleet: &Rc<Bridge>, tool: &str, mut incoming: Incoming) -> Events {
    let (began, caller) = (Instant::now(), Rc::clone(&incoming.client.caller));
    let arguments = incoming.request.params.get("arguments").cloned().unwrap_or(Json::literal("{}"));
    // The audit has each step. The mission's text may hold secrets in a form that cannot be found.
    let mut recorded = arguments.object().unwrap_or_default();
    recorded.retain(|key, _| key != b"mission");
    incoming.request.params.set("arguments", recorded.to_json());
    let (verb, class) = match tool {
        CANCEL => return cancel(path, fleet, &recorded, incoming),
        _ if incoming.is_stops_only() => return not_a_stop(fleet, incoming),
        RUN => (Verb::Run, Class::Action),
        CHECK => (Verb::Check, Class::ReadOnly),
        _ => (Verb::Get, Class::ReadOnly),
    };
    let admitted = match &incoming.restriction {
        Some(Restriction::NoActions(failure)) if verb == Verb::Run => Err(failure.clone()),
        _ if verb == Verb::Run && caller.role < Role::Operator => Err(Failure::denied(
            "a viewer may check a mission, but not run one; ask an admin for an operator's key",
        )),
        // As text in JSON, each of its bytes may take two.
        _ if arguments.as_bytes().len() > 2 * MAX_MISSION => {
            Err(Failure::denied("a mission may have 4 MiB; use repeat, or split it"))
        }
        // A key whose hours have ended its mission can still read how that went.
        _ if verb == Verb::Get => path.missions.make_room(&caller, None),
        _ => caller.check_time().and_then(|()| {
            let id = recorded.text("id").filter(|_| verb == Verb::Run);
            path.missions.make_room(&caller, id.map(|id| id.trim().to_owned()))
        }),
    };
    let place = match admitted {
        Ok(place) => place,
        Err(failure) => {
            return reply::refusal(fleet, &incoming.classified_as(Some(tool.to_owned()), class), &failure);
        }
    };
    let job = Job {
        verb,
        arguments: arguments.to_string(),
        caller: Requester::of(&caller),
        state_dir: path.missions.state.path().into(),
        max_recordings: path.robots.limits().max_recordings,
        bearer_token: path.missions.bearer_token.borrow().clone(),
    };
    let (path, own, request) =
        (Rc::clone(path), Rc::clone(fleet), Rc::new(incoming.classified_as(Some(tool.to_owned()), class)));
    // A mission does not depend on its caller's connection.
    reply::of_task(fleet, Rc::clone(&request), verb != Verb::Run, async move |mailbox| {
        runner::serve(&path, &own, &request, &job, &place, |outcome| {
            let detail = outcome.reason().unwrap_or_default();
            own.record_ending(&request, Verdict::of_answer(&outcome), &detail, began.elapsed());
            mailbox.post(Mail::Reply(Response::new(Json::NULL, outcome)));
        })
        .await;
    })
}

fn cancel(path: &CallPath, fleet: &Rc<Bridge>, arguments: &Object, incoming: Incoming) -> Events {
    let (id, caller) = (arguments.text("id").unwrap_or_default(), &incoming.client.caller);
    // A client that repeats its stops says so with `"hurry": false`.
    let may_be_repeat = arguments.get("hurry").is_some_and(|hurry| hurry.tree() == false);
    if !path.missions.cancel(id.trim(), caller, may_be_repeat) {
        let why = format!("no mission {:?} is running; {GET} tells how one has ended", format!("{id:.64}"));
        return refuse(fleet, incoming, &Failure::denied(why));
    }
    let request = incoming.classified_as(Some(CANCEL.to_owned()), Class::Stop);
    fleet.record_ending(&request, Verdict::Ok, "", std::time::Duration::ZERO);
    let message = "it is cancelled; its robots are being halted, and then its finally runs";
    reply::own(
        fleet,
        &request,
        Outcome::structured(&json!({"status": "ok", "id": id.trim(), "message": message}), false),
    )
}
