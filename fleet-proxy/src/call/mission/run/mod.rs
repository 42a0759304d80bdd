//! One running mission: the robots that it has claimed and moved, and its interruption.

mod approval;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::{Duration, Instant};

use fleet_credentials::{Caller, InMission, MISSION};
use fleet_ipc::claim::Claim;
use fleet_ipc::command::{Command, State};
use fleet_ipc::mission::{Action, Call, Called, Ending, Interruption, Overview};
use fleet_mcp::endpoint::FLEET;
use fleet_mcp::far::{Interrupted, Interrupter};
use fleet_mcp::wire::{Json, Outcome};
use fleet_mcp::{Asked, Failure};
use futures_util::future::{LocalBoxFuture, OptionFuture, Shared, join_all, select_all};
use futures_util::{FutureExt, StreamExt};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::judge::incoming;
use crate::bridge::Bridge;
use crate::call::{CallPath, Event, Events, classify, places, send};
use crate::policy::Class;
use crate::record::{Verdict, split_images};
use approval::Waiting;

/// A mission ends before its claims do.
const LONGEST: Duration = Claim::LONGEST.saturating_sub(Duration::from_secs(600));
/// After this long, `finally` only sends its stops.
const LONGEST_FINALLY: Duration = Duration::from_secs(120);
/// How long a step of `finally` waits for the halt of its robot.
const HALT_WAIT: Duration = Duration::from_secs(2);

pub struct Run {
    pub id: String,
    pub caller: Rc<Caller>,
    pub robots: Vec<Rc<Bridge>>,
    /// The id of its lines in the audit.
    pub audit_id: u64,
    pub overview: RefCell<Overview>,
    is_interrupted: CancellationToken,
    /// Cancelled when the reads and waits of `finally` are to be left out.
    pub hurry: CancellationToken,
    finally_began: OnceCell<Instant>,
    is_cut_off: Cell<bool>,
    /// The count of e-stops that each claimed robot had at the start.
    estops: Vec<u64>,
    path: Rc<CallPath>,
    /// The holder of its claims.
    holder: String,
    pub claimed: Vec<Rc<Bridge>>,
    waiting: RefCell<Option<Waiting>>,
    approver: RefCell<Option<String>>,
    interruption: RefCell<Option<Interruption>>,
    /// The stops that followed the interruption, by robot.
    halting: RefCell<BTreeMap<String, Halting>>,
    /// The robots that it has sent an action, and those of them that it has not sent a stop since.
    moved: RefCell<BTreeSet<String>>,
    moving: RefCell<BTreeSet<String>>,
}

/// Gives the failure of a stop.
type Halting = Shared<LocalBoxFuture<'static, Option<String>>>;

impl Run {
    pub fn new(
        path: &Rc<CallPath>,
        caller: &Rc<Caller>,
        id: String,
        robots: &[String],
        claimed: &[String],
    ) -> Result<Self, String> {
        let robots =
            robots.iter().map(|name| path.robots.find_for(caller, name)).collect::<Result<Vec<_>, _>>()?;
        let (waiting, approver, interruption, halting, moved, moving, is_interrupted) = Default::default();
        let claimed: Vec<_> = robots.iter().filter(|robot| claimed.contains(&robot.name)).cloned().collect();
        Ok(Self {
            estops: claimed.iter().map(|robot| robot.status().estops).collect(),
            hurry: caller.revocation.child_token(),
            overview: RefCell::default(),
            finally_began: OnceCell::new(),
            is_cut_off: Cell::new(false),
            audit_id: path.robots.recorder.ids.next(),
            holder: format!("{MISSION}{id}"),
            claimed,
            id,
            caller: Rc::clone(caller),
            robots,
            is_interrupted,
            path: Rc::clone(path),
            waiting,
            approver,
            interruption,
            halting,
            moved,
            moving,
        })
    }

    pub async fn claim(&self, asked: Asked) -> Result<(), String> {
        let claim = Claim { holder: self.holder.clone(), remaining: Claim::LONGEST };
        let claims = self.command_each(&self.claimed, |robot| Command::Claim { robot, claim: claim.clone() });
        claims.await.into_iter().collect::<Result<(), _>>()?;
        match self.claimed.iter().find(|robot| robot.is_overtaken(asked.earliest)) {
            Some(robot) => {
                Err(format!("{} was stopped after this was asked; find out why before you go on", robot.name))
            }
            None => Ok(()),
        }
    }

    /// With a `cause`, the robots that it has moved are first brought to rest, since nobody commands them any more.
    pub async fn release(&self, cause: Option<&str>) {
        let has_moved = |robot: &&Rc<Bridge>| self.moved.borrow().contains(&robot.name) && self.has(robot);
        let moved: Vec<_> = self
            .claimed
            .iter()
            .filter(has_moved)
            .filter(|robot| !robot.status().is_latched)
            .cloned()
            .collect();
        if let Some(cause) = cause {
            self.command_each(&moved, |robot| Command::Rest {
                robot,
                cause: format!("its {} {cause}", self.holder),
            })
            .await;
        }
        self.command_each(&self.claimed, |robot| Command::Release {
            robot,
            caller: self.holder.clone(),
            is_admin: false,
        })
        .await;
    }

    async fn command_each(
        &self,
        robots: &[Rc<Bridge>],
        command: impl Fn(String) -> Command,
    ) -> Vec<Result<(), String>> {
        let supervisor = &self.path.robots.supervisor;
        let answers = join_all(
            robots.iter().map(|robot| supervisor.ask(&self.caller.name, command(robot.name.clone()))),
        );
        supervisor
            .keep_awake(answers)
            .await
            .into_iter()
            .map(|it| it.map(drop).map_err(|why| why.to_string()))
            .collect()
    }

    /// Why the robots that it has moved cannot be left as they are.
    pub async fn cause_of_rest(&self) -> Option<&'static str> {
        if self.caller.is_revoked() {
            Some("has lost its key")
        } else if self.has_met_estop() {
            Some("was ended by an e-stop")
        } else {
            (!self.halted().await.is_empty()).then_some("could not halt its robots")
        }
    }

    /// Bringing a robot to rest counts as an e-stop that does not hold.
    fn has_met_estop(&self) -> bool {
        let statuses = self.claimed.iter().map(|robot| robot.status());
        statuses.zip(&self.estops).any(|(now, at_start)| now.is_latched || now.estops != *at_start)
    }

    /// Whether the fleet itself is bringing the robot to rest.
    fn is_leaving(&self, robot: &Bridge) -> bool {
        self.is_cut_off.get() || matches!(robot.state(), State::Stopping | State::Stopped)
    }

    /// For when the supervisor is gone. Nothing more is sent, not even by `finally`.
    pub fn cut_off(&self) {
        self.is_cut_off.set(true);
        self.hurry.cancel();
        self.interrupt("the fleet is going down".to_owned(), true);
    }

    fn has(&self, robot: &Bridge) -> bool {
        robot.mission().is_some_and(|mission| mission == self.holder)
    }

    fn interruption_of(&self, robot: &Bridge) -> Option<Interrupted> {
        robot.interruptions().borrow().clone().filter(|it| it.mission == self.holder)
    }

    /// A second cancel cuts `finally` short, unless it may be only a repeat of the first.
    pub fn cancel(&self, by: &str, may_be_repeat: bool) {
        if self.is_interrupted.is_cancelled() && !may_be_repeat {
            self.hurry.cancel();
        }
        self.interrupt(format!("{by} cancelled it"), false);
    }

    /// Looks at the robots and the key, so that the answer is true even before [`Run::watch`] has woken.
    pub fn interruption(&self) -> Option<Interruption> {
        if let Some(it) = self.claimed.iter().find_map(|robot| self.interruption_of(robot)) {
            self.interrupt(it.why, it.cause == Interrupter::Fault);
        } else if self.caller.is_revoked() {
            self.interrupt(format!("the key of {} has ended", self.caller.name), false);
        }
        self.interruption.borrow().clone()
    }

    /// Returns once the mission is interrupted.
    pub async fn watch(&self) -> Interruption {
        let (mut robots, deadline) = (
            Vec::from_iter(self.claimed.iter().map(|it| it.interruptions())),
            tokio::time::Instant::now() + self.caller.max_claim().unwrap_or(LONGEST).min(LONGEST),
        );
        loop {
            if let Some(interruption) = self.interruption() {
                return interruption;
            }
            let changes = robots.iter_mut().map(|robot| robot.changed().map(drop).boxed_local());
            tokio::select! {
                _ = select_all(changes.chain([self.is_interrupted.cancelled().boxed_local()])) => {}
                () = self.caller.revocation.cancelled() => {}
                () = tokio::time::sleep_until(deadline) => self.interrupt("it has held its robots for as long as a claim may".to_owned(), true),
            }
        }
    }

    /// Ends every open call, and stops what may be moving. Only the first interruption counts.
    pub fn interrupt(&self, why: String, is_fault: bool) {
        self.halt(Interruption { why, is_fault, step: None });
    }

    fn halt(&self, interruption: Interruption) {
        if self.is_interrupted.is_cancelled() {
            return;
        }
        self.is_interrupted.cancel();
        self.waiting.take();
        // A hover must not cut short the landing that someone else has begun.
        let needs_stop = |robot: &&Rc<Bridge>| {
            self.moving.borrow().contains(&robot.name)
                && !self.is_leaving(robot)
                && self.interruption_of(robot).is_none_or(|it| it.cause != Interrupter::Stop)
        };
        let moving: Vec<_> = self.claimed.iter().filter(needs_stop).collect();
        self.robots.iter().for_each(|robot| robot.end_mission_calls(&self.holder, &interruption.why));
        let stop = |robot: &Rc<Bridge>| {
            let sent = robot.gentlest_stop().map(|stop| {
                send(
                    &self.path,
                    robot,
                    Some(stop.name.clone()),
                    incoming(self.caller_at(0), &stop.name, &stop.arguments),
                )
            });
            let name = robot.name.clone();
            async move {
                let Some(sent) = sent else {
                    return Some(format!("{name} has no stop, so it may still be moving"));
                };
                Some(format!("the stop of {name} failed: {}", outcome_of(sent).await.reason()?))
            }
        };
        let stops = moving.into_iter().map(|robot| (robot.name.clone(), stop(robot).boxed_local().shared()));
        self.halting.replace(stops.collect());
        self.interruption.replace(Some(interruption));
    }

    /// From here on nothing interrupts it, such as the end of its own claims.
    pub fn finish(&self) {
        self.is_interrupted.cancel();
        self.interruption.borrow_mut().get_or_insert(Interruption {
            why: "it has ended".to_owned(),
            is_fault: false,
            step: None,
        });
    }

    pub async fn halted(&self) -> Vec<String> {
        let halting = self.halting.borrow().clone();
        join_all(halting.into_values()).await.into_iter().flatten().collect()
    }

    fn caller_at(&self, step: usize) -> Rc<Caller> {
        self.caller.in_mission(InMission {
            id: self.id.clone(),
            step,
            approver: self.approver.borrow().clone(),
        })
    }

    /// Makes the call of a step. It waits for the key's rate, where a client would be told to.
    pub async fn call(
        &self,
        fleet: &Rc<Bridge>,
        step: usize,
        call: Call,
        is_final: bool,
    ) -> Result<Called, String> {
        let robot = self
            .robots
            .iter()
            .find(|robot| robot.name == call.robot)
            .ok_or("it is no robot of this mission")?;
        let (endpoint, tool, arguments) = match call.action {
            Action::Tool { name, arguments } => (robot, name, Value::Object(arguments)),
            Action::GoTo(place) => {
                (fleet, places::GO_TO.to_owned(), json!({"robot": robot.name, "place": place}))
            }
        };
        let request = || incoming(self.caller_at(step), &tool, &arguments);
        let class =
            classify(endpoint, endpoint.profile().as_deref(), Some(tool.clone()), &mut request().request).1;
        // `fleet_go_to` asks the map first.
        let calls = u32::from(class != Class::Stop) + u32::from(endpoint.name == FLEET);
        let cut_short = if is_final { &self.hurry } else { &self.is_interrupted };
        if is_final {
            if self.finally_began.get_or_init(Instant::now).elapsed() > LONGEST_FINALLY {
                self.hurry.cancel();
            }
            let halting = self.halting.borrow().get(&robot.name).cloned();
            let _ = tokio::time::timeout(HALT_WAIT, OptionFuture::from(halting)).await;
        }
        while let wait = self.caller.wait_for_rate(calls, Instant::now())
            && !wait.is_zero()
            && cut_short.run_until_cancelled(tokio::time::sleep(wait)).await.is_some()
        {}
        if let Some(ending) = self.bar(robot, class, is_final) {
            return Ok(Called { ending, result: Json::NULL, interruption: self.interruption() });
        }
        let is_first_move = class == Class::Action && self.moved.borrow_mut().insert(robot.name.clone());
        if class == Class::Action {
            self.moving.borrow_mut().insert(robot.name.clone());
        }
        let outcome = outcome_of(send(&self.path, endpoint, Some(tool.clone()), request())).await;
        let ending = ending_of(&outcome);
        if is_first_move && matches!(ending, Ending::NotSent(_)) {
            self.moved.borrow_mut().remove(&robot.name);
            self.moving.borrow_mut().remove(&robot.name);
        }
        match ending {
            Ending::Ok if class == Class::Stop => drop(self.moving.borrow_mut().remove(&robot.name)),
            Ending::Ok => {}
            // The other lanes must not depend on a runner that may be held up.
            _ if self.interruption().is_none() => self.halt(Interruption {
                why: format!("step {step} failed"),
                is_fault: false,
                step: Some(step),
            }),
            _ => {}
        }
        let result = if let Outcome::Result(result) = &outcome {
            split_images(result).0.to_json()
        } else {
            Json::NULL
        };
        Ok(Called { ending, result, interruption: self.interruption() })
    }

    /// Why the call is not made.
    fn bar(&self, robot: &Bridge, class: Class, is_final: bool) -> Option<Ending> {
        let is_claimed = self.claimed.iter().any(|claimed| claimed.name == robot.name);
        let skipped = match class {
            _ if !is_final => return self.interruption().map(|it| Ending::NotSent(it.why)),
            Class::Action => "it is an action",
            _ if !self.moved.borrow().contains(&robot.name) => "this run has not moved the robot",
            _ if is_claimed && !self.has(robot) => "this run no longer has the robot",
            _ if self.is_leaving(robot) => "fleet is stopping the robot",
            Class::Stop if self.has_met_estop() => {
                "after an e-stop, or once fleet has brought a robot to rest, finally only reads"
            }
            Class::ReadOnly if self.hurry.is_cancelled() => "finally was cut short",
            _ => return None,
        };
        Some(Ending::Skipped(skipped.to_owned()))
    }

    pub fn progress(&self) -> Value {
        let mut progress = json!(self.overview);
        let state = match self.approval_id() {
            Some(_) => "waiting",
            None if self.is_interrupted.is_cancelled() => "ending",
            None => "running",
        };
        (progress["id"], progress["caller"], progress["state"]) =
            (json!(self.id), json!(self.caller.name), json!(state));
        progress
    }
}

async fn outcome_of(mut events: Events) -> Outcome {
    while let Some(event) = events.next().await {
        if let Event::Response(response) = event {
            return response.outcome;
        }
    }
    Outcome::failed(&Failure::unknown("it got no answer"), "tools/call")
}

fn ending_of(outcome: &Outcome) -> Ending {
    let why = outcome.reason().unwrap_or_default();
    match Verdict::of_answer(outcome) {
        Verdict::Ok => Ending::Ok,
        Verdict::NotSent => Ending::NotSent(why),
        Verdict::Unknown => Ending::Unknown(why),
        _ => Ending::Error(why),
    }
}
