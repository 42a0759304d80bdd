//! Claims on robots. The supervisor holds them, so that they outlive a proxy.

use std::time::Instant;

use fleet_config::{AlertKind, Name};
use fleet_ipc::claim::{Claim, Lease};
use fleet_ipc::command::{Command, Refusal, Reply};
use tokio::sync::oneshot;

use super::commands::{Later, at_once};
use super::fleet::{FLEET, Fleet};

impl Fleet {
    pub fn claim(&mut self, index: usize, claim: Claim, caller: &str) -> Result<Later, Refusal> {
        let member = &mut self.members[index];
        let done = judge_claim(member.name(), member.claim.at(Instant::now()), &claim, caller)
            .map_err(Refusal::Failed)?;
        member.callers_claim = if claim.is_missions() { member.claim.clone() } else { Lease::default() };
        member.set_claim(Some(claim), &self.context);
        Ok(at_once(Reply::Done(done)))
    }

    pub fn release(&mut self, index: usize, caller: &str, is_admin: bool) -> Result<Later, Refusal> {
        let (member, now) = (&mut self.members[index], Instant::now());
        let held = member.claim.at(now);
        let is_holder = held.as_ref().is_some_and(|held| held.holder == caller);
        let done = judge_release(member.name(), held, caller, is_admin).map_err(Refusal::Failed)?;
        let next = std::mem::take(&mut member.callers_claim).at(now);
        let next =
            next.filter(|claim| is_holder && !self.has_lost_key(&claim.holder, self.members[index].name()));
        self.members[index].set_claim(next, &self.context);
        Ok(at_once(Reply::Done(done)))
    }

    /// Missions end with the proxy that they called through. Their robots come to rest, and are released.
    pub fn end_missions(&mut self) {
        let is_of_own_mission = |claim: &Claim| claim.is_missions() && !claim.holder.contains('@');
        for index in 0..self.members.len() {
            if let Some(claim) = self.members[index].claim.at(Instant::now()).filter(is_of_own_mission) {
                let (robot, cause) =
                    (self.members[index].name().to_string(), format!("its {} was cut off", claim.holder));
                self.context.alert(
                    AlertKind::Mission,
                    &claim.holder,
                    format!("the {} was cut off by a crash", claim.holder),
                );
                self.execute_and_audit(Command::Rest { robot, cause }, FLEET, oneshot::channel().0);
                drop(self.release(index, &claim.holder, false));
            }
        }
        self.with_hub(|hub, _| hub.lose_missions());
        self.end_orphaned_far_claims(None);
    }
}

/// What to say of a claim on a robot that has the claim `held`.
pub fn judge_claim(robot: &Name, held: Option<Claim>, claim: &Claim, caller: &str) -> Result<String, String> {
    match held.filter(|held| held.holder != claim.holder && held.holder != caller) {
        Some(held) if held.is_missions() => Err(format!("{robot} is {held}; wait, or cancel it")),
        Some(held) => Err(format!("{robot} is {held}; wait, or ask them to release it")),
        None => Ok(format!("{robot} is {claim}")),
    }
}

pub fn judge_release(
    robot: &Name,
    held: Option<Claim>,
    caller: &str,
    is_admin: bool,
) -> Result<String, String> {
    match held {
        None => Ok(format!("{robot} was not claimed")),
        Some(held) if held.holder == caller => Ok(format!("{robot} is released")),
        Some(held) if is_admin => Ok(format!("{robot} is released; the claim of {} is broken", held.holder)),
        Some(held) => Err(format!("{robot} is {held}; only they or an admin can release it")),
    }
}
