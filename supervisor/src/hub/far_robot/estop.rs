//! The e-stop of a far robot: who waits for its result, and what may be said of it while the host is away.

use std::time::{Duration, Instant};

use fleet_config::OnLinkLoss;
use fleet_ipc::command::HaltResult;
use fleet_ipc::hosts::RobotReport;
use fleet_ipc::link::ToProxy;
use fleet_state::audit::Act;
use tokio::sync::oneshot;

use super::FarRobot;
use crate::hub::link::Link;
use crate::process::Context;

const MAX_HALT_TIMEOUT: Duration = Duration::from_secs(15 * 60);

impl FarRobot {
    pub fn estop(&mut self, lease: Duration) -> oneshot::Receiver<Option<HaltResult>> {
        let (waiter, halt) = oneshot::channel();
        let timeout =
            self.details().map_or(Duration::ZERO, |details| details.halt_timeout.min(MAX_HALT_TIMEOUT));
        self.waiters.push(waiter);
        self.halt_deadline = Some(Instant::now() + lease + timeout.max(fleet_lifeline::DEFAULT_REST_TIMEOUT));
        (self.estops, self.stopped_at) = (self.estops + 1, Some(Instant::now()));
        halt
    }

    pub fn is_latched(&self) -> bool {
        self.is_latched
    }

    /// The receiver fires when the host has lifted the hub's e-stop, and is dropped if the host is out of reach.
    pub fn resume(&mut self) -> oneshot::Receiver<()> {
        let (waiter, resumed) = oneshot::channel();
        self.resumers.push(waiter);
        self.stopped_at = Some(Instant::now());
        resumed
    }

    /// Whether an e-stop that was set on the host holds it.
    pub fn has_own_estop(&self) -> bool {
        self.report.as_ref().is_some_and(|report| report.has_own_estop)
    }

    /// What came of the last e-stop, or `None` while that is awaited.
    fn result(&self, link: &Link, now: Instant) -> Option<HaltResult> {
        let is_final = |report: &&RobotReport| {
            !link.owes_estop(&self.name) && !report.is_halting && (report.has_hub_estop || !self.is_latched)
        };
        let unconfirmed = |why: String| Some(HaltResult::Unconfirmed(why));
        match (self.report.as_ref().filter(is_final), link.contact) {
            (Some(report), _) => {
                report.halt.clone().or_else(|| unconfirmed("its host's report cannot be read".to_owned()))
            }
            (None, Some(_)) if self.halt_deadline.is_none_or(|deadline| now < deadline) => None,
            (None, Some(_)) => {
                unconfirmed(format!("no confirmation came in time from its host {}", link.host))
            }
            (None, None) if link.lease_end(now).is_some() => None,
            (None, None) => {
                let fate = match self.settings.on_link_loss {
                    _ if !self.has_stop => "it has no stop, so it may still be moving",
                    OnLinkLoss::Stop => "from then on the host stops what the hub set moving",
                    OnLinkLoss::Continue => "it has on_link_loss: continue, so it may still be moving",
                };
                unconfirmed(format!(
                    "{}; {fate}. The e-stop is carried out when the host returns",
                    link.absence()?
                ))
            }
        }
    }

    pub(super) fn sync_estop(&mut self, link: &Link, now: Instant, context: &Context) {
        let current = self.report.as_ref().filter(|_| link.contact.is_some());
        let (is_held_there, is_halting) =
            current.map_or((false, false), |it| (it.has_hub_estop, it.is_halting));
        if self.is_latched || link.contact.is_none() {
            self.resumers.clear();
        } else if !is_held_there {
            self.resumers.drain(..).for_each(|resumer| _ = resumer.send(()));
        }
        let is_held = self.is_latched || is_held_there || self.has_own_estop();
        let result = self.result(link, now).filter(|_| is_held || !self.waiters.is_empty());
        if !self.moves {
            self.waiters.drain(..).for_each(|waiter| drop(waiter.send(None)));
        } else if let Some(result) = &result {
            self.on_result(result, context);
        }
        self.halt.take_if(|_| !is_held);
        let holds = is_held || is_halting || !self.waiters.is_empty();
        let latch @ (count, ..) = (self.estops, holds, !is_held, result.filter(|_| holds));
        if self.told.latch.as_ref() != Some(&latch) {
            let (name, halt) = (self.name.clone(), self.told.latch.insert(latch).3.clone());
            context.proxy.send(&ToProxy::Latch { name, count, holds, is_passing: !is_held, halt });
        }
    }

    fn on_result(&mut self, result: &HaltResult, context: &Context) {
        let before = self.halt.replace(result.clone());
        if !self.waiters.is_empty() || before.as_ref().map(HaltResult::word) != Some(result.word()) {
            context.warn(self.name.as_str(), format_args!("e-stop: {result}"));
        }
        if self.waiters.is_empty() && result.is_stopped() && before.is_some_and(|before| !before.is_stopped())
        {
            let act = Act::new(
                fleet_mcp::endpoint::FLEET,
                "estop report",
                Some(self.name.as_str()),
                serde_json::json!({}),
            );
            context.log.audit(act.on_host(self.host()).ended(Ok(&result.to_string())));
        }
        self.waiters.drain(..).for_each(|waiter| drop(waiter.send(Some(result.clone()))));
    }

    pub fn warning(&self) -> Option<String> {
        match &self.halt {
            Some(HaltResult::Unconfirmed(why)) => {
                Some(format!("the e-stop of {} is unconfirmed: {why}", self.name))
            }
            _ => self.details()?.is_left_moving.then(|| {
                format!(
                    "{} is not confirmed at rest since its host lost the link; check the device",
                    self.name
                )
            }),
        }
    }
}
