//! What the rest of the proxy can ask of a robot's dispatcher. Each method borrows it for one step and
//! supplies the time, so no code outside `bridge` can hold that borrow across another.

use std::rc::Rc;
use std::time::{Duration, Instant};

use fleet_config::StopTool;
use fleet_ipc::claim::{Claim, Lease};
use fleet_ipc::command::{HaltResult, State};
use fleet_ipc::link::Unfinished;
use fleet_mcp::Failure;
use fleet_mcp::declaration::Capability;
use fleet_mcp::far::{Approval, Interrupted};
use fleet_mcp::wire::{Json, Response};
use serde_json::Value;
use tokio::sync::watch;

use super::mailbox::{Receiver, Sender};
use super::{Bridge, ClientRequest, Interest, Photo, Session, Ticket};
use crate::record::Verdict;

const CHECK_TIMEOUT: Duration = Duration::from_secs(10);

/// What is known of a robot at one moment. It is cheap to compare.
#[derive(PartialEq)]
pub struct Status {
    pub state: State,
    pub restarts: u64,
    pub has_process: bool,
    pub is_latched: bool,
    pub estops: u64,
    pub halt: Option<HaltResult>,
    pub claim: Option<Lease>,
}

/// Calls.
impl Bridge {
    pub fn submit(&self, call: Rc<ClientRequest>) -> (Ticket, Receiver) {
        self.dispatcher().submit(call, Instant::now())
    }

    pub fn notify(&self, notification: &ClientRequest) {
        self.dispatcher().notify(notification, Instant::now());
    }

    pub fn answer(&self, session: &Rc<Session>, response: Response) {
        self.dispatcher().answer(|client| client.is_in(session), response, Instant::now());
    }

    pub fn answer_for_hub(&self, response: Response) {
        self.dispatcher().answer(|client| client.caller.from_hub.is_some(), response, Instant::now());
    }

    pub fn hang_up(&self, ticket: Ticket) {
        self.dispatcher().hang_up(ticket, Instant::now());
    }

    pub fn cancel(&self, session: &Rc<Session>, id: Option<&Json>) {
        self.dispatcher().cancel(session, id, Instant::now());
    }

    pub fn abandon(&self, session: &Rc<Session>) {
        self.dispatcher().abandon(session, Instant::now());
    }

    pub fn drop_revoked(&self) {
        self.dispatcher().drop_revoked(Instant::now());
    }

    pub fn request_of(&self, ticket: Ticket) -> Option<Rc<ClientRequest>> {
        self.dispatcher().request_of(ticket)
    }

    pub fn may_see_task(&self, task: &str, caller: &str) -> bool {
        self.dispatcher().may_see_task(task, caller)
    }

    pub fn record_refusal(&self, call: &ClientRequest, failure: &Failure) {
        self.dispatcher().record_refusal(call, failure);
    }

    pub fn record_ending(&self, call: &ClientRequest, verdict: Verdict, detail: &str, took: Duration) {
        self.dispatcher().record_ending(call, verdict, detail, took);
    }

    /// Records one of several lines that share an id.
    pub fn record_as(
        &self,
        id: Ticket,
        call: &ClientRequest,
        verdict: Verdict,
        detail: &str,
        took: Duration,
    ) {
        self.dispatcher().record(id, call, verdict, detail, took);
    }

    pub fn approvals(&self) -> Vec<Value> {
        self.dispatcher().approvals(Instant::now())
    }

    /// The hub's calls that wait for approval here. Those of local callers are not the hub's to see or decide.
    pub fn hubs_waiting_calls(&self) -> Vec<Approval> {
        self.dispatcher()
            .waiting_calls(Instant::now())
            .into_iter()
            .filter(|call| call.request.is_some())
            .collect()
    }

    /// Ends at the next change of [`Bridge::hubs_waiting_calls`], or when the robot leaves the fleet.
    pub fn approvals_changed(&self) -> impl Future<Output = ()> + use<> {
        let mut changes = self.dispatcher().wakers.approvals.subscribe();
        async move { _ = changes.changed().await }
    }

    pub fn approval_ids(&self) -> Vec<String> {
        self.dispatcher().approval_ids().map(str::to_owned).collect()
    }

    pub fn decide(&self, id: &str, is_approved: bool, admin: &str) -> Option<Value> {
        self.dispatcher().decide(id, is_approved, admin, Instant::now())
    }

    pub fn add_subscriber(&self, interest: Interest, mailbox: Sender) {
        self.dispatcher().subscribers.join(interest, mailbox);
    }

    /// Has the subscriptions at the robot brought in line with what its clients now want.
    pub fn resync(&self) {
        self.dispatcher().wakers.resync.notify_one();
    }
}

/// Stops and claims.
impl Bridge {
    pub fn latch(&self, estops: u64, holds: bool, is_passing: bool, halt: Option<HaltResult>) {
        self.dispatcher().is_passing = is_passing;
        self.dispatcher().latch(estops, holds, Instant::now());
        self.halted.replace(halt);
    }

    pub fn note_rest(&self) {
        // The supervisor has cleared its own copy.
        self.reported.borrow_mut().moved_by_hub = None;
        self.dispatcher().note_rest();
    }

    /// The supervisor has cleared its own copy.
    pub fn forget_mover(&self, key: &str) {
        self.reported.borrow_mut().moved_by_key.take_if(|it| it == key);
        self.dispatcher().moved_by_key.take_if(|it| it == key);
    }

    pub fn stop_if_moved_by_hub(&self, session: u64) {
        self.dispatcher().stop_if_moved_by_hub(session, Instant::now());
    }

    pub fn hold(&self) {
        self.dispatcher().hold(Instant::now());
    }

    pub fn release_hold(&self) {
        self.dispatcher().release_hold();
    }

    pub fn is_overtaken(&self, asked: Instant) -> bool {
        self.dispatcher().is_overtaken(asked)
    }

    pub fn promise_stop(&self, stop: StopTool) -> Ticket {
        self.dispatcher().promise_stop(stop)
    }

    pub fn forget_promise(&self, ticket: Ticket) {
        self.dispatcher().forget_promise(ticket);
    }

    pub fn take_over(&self, unfinished: Unfinished, since_stop: Option<Duration>) {
        self.reported.borrow_mut().moved_by_hub = unfinished.moved_by_hub;
        self.reported.borrow_mut().moved_by_key.clone_from(&unfinished.moved_by_key);
        let (mut dispatcher, now) = (self.dispatcher(), Instant::now());
        since_stop
            .and_then(|since| now.checked_sub(since))
            .into_iter()
            .for_each(|time| dispatcher.note_stop(time));
        dispatcher.take_over(unfinished, now);
    }

    pub fn set_claim(&self, claim: Option<Claim>) {
        self.dispatcher().set_claim(claim, Instant::now());
    }
}

/// Missions.
impl Bridge {
    /// Whether the call would be taken now, and if so, whether it would wait for approval.
    pub fn judge(&self, call: &ClientRequest, has_arguments: bool) -> Result<bool, Failure> {
        let dispatcher = self.dispatcher();
        if !dispatcher.is_open() && !dispatcher.is_returning() {
            return Err(dispatcher.absence());
        }
        has_arguments.then(|| dispatcher.judge_arguments(call)).transpose()?;
        dispatcher.judge_rights(call, Instant::now()).map(|()| dispatcher.would_wait_for_approval(call))
    }

    /// The holder of the claim, if that is a mission.
    pub fn mission(&self) -> Option<String> {
        self.dispatcher().mission(Instant::now())
    }

    pub fn interruptions(&self) -> watch::Receiver<Option<Interrupted>> {
        self.dispatcher().wakers.interrupted.subscribe()
    }

    pub fn end_mission_calls(&self, mission: &str, why: &str) {
        self.dispatcher().end_mission_calls(mission, why, Instant::now());
    }

    pub fn gentlest_stop(&self) -> Option<StopTool> {
        self.dispatcher().gentlest_stop()
    }

    /// Has the robot judge the params of a call. Gives false if it cannot be asked.
    pub async fn check(&self, params: Value) -> Result<bool, String> {
        let Some(profile) =
            self.profile().filter(|it| it.declaration().lists(Capability::Check) && self.is_open())
        else {
            return Ok(false);
        };
        match self.ask(fleet_mcp::CHECK_METHOD, params, profile.revision, CHECK_TIMEOUT).await {
            Ok(verdict) if verdict.get("ok").is_some_and(Json::is_true) => Ok(true),
            Ok(verdict) => {
                Err(format!("{:.1000}", verdict.text("message").unwrap_or("it gives no reason".into())))
            }
            Err(error) => Err(format!("{} could not judge it: {error}", self.name)),
        }
    }
}

/// State.
impl Bridge {
    pub fn is_open(&self) -> bool {
        self.dispatcher().is_open()
    }

    /// The failure that callers get while the robot cannot take calls.
    pub fn absence(&self) -> Failure {
        self.dispatcher().absence()
    }

    pub fn photo(&self) -> Option<Rc<Photo>> {
        self.dispatcher().photo.clone()
    }

    pub fn status(&self) -> Status {
        let (state, dispatcher) = (self.state(), self.dispatcher());
        Status {
            state,
            restarts: self.restarts.get(),
            has_process: self.started.get().is_some(),
            is_latched: dispatcher.needs_resume(),
            estops: dispatcher.estops,
            halt: self.halted.borrow().clone(),
            claim: dispatcher.claim.at(Instant::now()).map(|_| dispatcher.claim.clone()),
        }
    }
}
