//! A robot that a mission has claimed. Once anything interrupts the mission, none of its actions passes any more.

use std::time::Instant;

use fleet_credentials::keys::builtin::AT_HUB;
use fleet_mcp::far::{Interrupted, Interrupter};
use fleet_mcp::wire::Object;
use fleet_mcp::{Cause, Failure};

use super::{ClientRequest, Dispatcher};

impl Dispatcher {
    /// The holder of the claim, if that is a mission.
    pub fn mission(&self, now: Instant) -> Option<String> {
        self.claim.at(now).filter(|claim| claim.is_missions()).map(|claim| claim.holder)
    }

    /// Takes note of the first interruption of the mission that has the robot, and of any stop after that.
    pub(super) fn interrupt_mission(
        &mut self,
        cause: Interrupter,
        why: impl FnOnce(&str) -> String,
        now: Instant,
    ) {
        let Some(mission) = self.mission(now) else { return };
        self.wakers.interrupted.send_if_modified(|known| {
            let is_news = known
                .as_ref()
                .is_none_or(|it| it.mission != mission || (cause == Interrupter::Stop && it.cause != cause));
            if is_news {
                *known = Some(Interrupted { mission, why: why(&self.name), cause });
            }
            is_news
        });
    }

    pub(super) fn interrupt_mission_for(&mut self, stop: &ClientRequest, now: Instant) {
        let caller = &stop.client.caller;
        if self.mission(now).is_some_and(|mission| mission != caller.claimant()) {
            self.interrupt_mission(
                Interrupter::Stop,
                |robot| format!("{} stopped {robot}", caller.name),
                now,
            );
        }
    }

    pub(super) fn on_far_interrupted(&mut self, params: &Object, now: Instant) {
        let Some(Interrupted { mission, why, cause }) = params.to_json().read() else { return };
        if let Some(far) =
            self.robot.far.clone().filter(|_| self.mission(now).as_deref() == mission.strip_suffix(AT_HUB))
        {
            self.interrupt_mission(cause, |_| format!("{why:.200}, on its host {}", far.host), now);
        }
    }

    /// Ends the reads and actions of this mission, and bars its later actions.
    pub fn end_mission_calls(&mut self, mission: &str, why: &str, now: Instant) {
        if self.mission(now).is_some_and(|holder| holder == mission) {
            self.interrupt_mission(Interrupter::Mission, |_| why.to_owned(), now);
        }
        self.give_up_all(|call| call.request.client.caller.claimant() == mission, &interrupted(why), now);
    }

    pub(super) fn judge_mission(&self, action: &ClientRequest) -> Result<(), Failure> {
        let caller = &action.client.caller;
        let known = caller.mission.as_ref().and_then(|_| self.wakers.interrupted.borrow().clone());
        known.filter(|it| it.mission == caller.claimant()).map_or(Ok(()), |it| Err(interrupted(&it.why)))
    }
}

fn interrupted(why: &str) -> Failure {
    Failure::not_sent(format!("its mission has ended, as {why}")).caused_by(Cause::Stop)
}
