//! Claims on robots. The supervisor holds them, so that they outlive a proxy.

use std::time::Instant;

use fleet_config::Name;
use fleet_ipc::claim::Claim;
use fleet_ipc::command::{Refusal, Reply};

use super::commands::{Later, at_once};
use super::fleet::Fleet;

impl Fleet {
    pub fn claim(&mut self, index: usize, claim: Claim) -> Result<Later, Refusal> {
        let member = &mut self.members[index];
        let done =
            judge_claim(member.name(), member.claim.at(Instant::now()), &claim).map_err(Refusal::Failed)?;
        member.set_claim(Some(claim), &self.context);
        Ok(at_once(Reply::Done(done)))
    }

    pub fn release(&mut self, index: usize, caller: &str, is_admin: bool) -> Result<Later, Refusal> {
        let member = &mut self.members[index];
        let done = judge_release(member.name(), member.claim.at(Instant::now()), caller, is_admin)
            .map_err(Refusal::Failed)?;
        member.set_claim(None, &self.context);
        Ok(at_once(Reply::Done(done)))
    }
}

/// What to say of a claim on a robot that has the claim `held`.
pub fn judge_claim(robot: &Name, held: Option<Claim>, claim: &Claim) -> Result<String, String> {
    match held.filter(|held| held.holder != claim.holder) {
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
