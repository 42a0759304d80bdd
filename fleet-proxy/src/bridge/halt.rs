//! Brings a robot to rest through its stdin, and finds out whether it is: for an e-stop that no lifeline
//! carries, and before a process ends.

use std::rc::Rc;
use std::time::{Duration, Instant};

use fleet_config::{RestCheck, StopTool};
use fleet_ipc::command::HaltResult;
use fleet_ipc::link::{Fault, FromProxy};
use fleet_mcp::Revision;
use fleet_mcp::declaration::Capability;
use fleet_mcp::wire::{Json, Object, Outcome};
use fleet_os::processes::Group;
use fleet_text::printable;
use serde_json::json;

use super::handshake::{RequestError, await_answer};
use super::{Bridge, ClientRequest};

/// A robot that has not read an e-stop by now is busy with something that it should not finish.
const READING_TIMEOUT: Duration = Duration::from_millis(500);
const CHECK_INTERVAL: Duration = Duration::from_millis(200);

impl Bridge {
    /// Carries out the supervisor's order to halt, in place of any earlier one. If the process ends
    /// meanwhile, the supervisor repeats the order for the next.
    pub fn halt_and_report(self: &Rc<Self>, count: u64, is_stopped: bool, timeout: Duration) {
        let bridge = Rc::clone(self);
        let task = tokio::task::spawn_local(async move {
            if let Some(halt) = bridge.halt(is_stopped, timeout).await {
                bridge.tell(|name| FromProxy::Halted { name, count, halt });
            }
        });
        self.halting.replace(Some(task.abort_handle())).inspect(|earlier| earlier.abort());
    }

    /// Calls the stop and then the `rest_check`; with `is_stopped`, only the check. Gives `None` if there is
    /// no process, or nothing to ask.
    pub async fn halt(&self, is_stopped: bool, timeout: Duration) -> Option<HaltResult> {
        let group = self.attachment.borrow().as_ref().filter(|_| self.dispatcher().is_open())?.group;
        let (profile, robot, deadline) = (self.profile()?, self.robot(), Instant::now() + timeout);
        let stop = self.dispatcher().stop_call();
        let halt = match stop {
            _ if is_stopped && robot.rest_check.is_none() => return None,
            _ if is_stopped => HaltResult::Stopped,
            None => return Some(HaltResult::NoStopTool),
            Some(stop) => match self.send_stop(&stop, group, timeout).await {
                Err(_) if !self.dispatcher().is_open() => return None,
                Err(why) => return Some(HaltResult::Unconfirmed(format!("{} failed: {why}", stop.name))),
                Ok(_) if profile.can(Capability::ConfirmedStop) && robot.stop_tool.is_none() => {
                    HaltResult::Stopped
                }
                Ok(reply) => HaltResult::Answered { tool: stop.name, reply: self.quote(&reply) },
            },
        };
        let Some(check) = &robot.rest_check else { return Some(halt) };
        let rested = self.await_rest(check, profile.revision, deadline).await;
        Some(rested.map_or_else(HaltResult::Unconfirmed, |()| HaltResult::Checked(check.name.clone())))
    }

    /// Sends the stop. Has the robot killed if it leaves the stop unread while not at work on an earlier one.
    async fn send_stop(
        &self,
        stop: &StopTool,
        group: Option<Group>,
        timeout: Duration,
    ) -> Result<Object, String> {
        let now = Instant::now();
        let (_, answer) = self.dispatcher().submit(Rc::new(ClientRequest::own_stop(stop, now)), now);
        let kill_if_unread = async {
            let Some(group) = group else { return std::future::pending().await };
            // Timed from the oldest stop, so that a repeated e-stop does not restart the clock.
            loop {
                let (open, ignored) = self.dispatcher().stop_waits(Instant::now());
                if ignored >= READING_TIMEOUT || (open >= READING_TIMEOUT && group.is_frozen()) {
                    break;
                }
                tokio::time::sleep(READING_TIMEOUT - ignored).await;
            }
            let fault = Fault::Wedged("left an e-stop unread, and was killed".to_owned());
            self.tell(|name| FromProxy::Unusable { name, group, fault });
            std::future::pending().await
        };
        tokio::select! {
            answer = await_answer(&answer, timeout) => succeeded(answer),
            never = kill_if_unread => never,
        }
    }

    /// Calls the stop past the dispatcher's queue, for a process that is starting or ending.
    pub(super) async fn call_stop(
        &self,
        stop: &StopTool,
        revision: Revision,
        timeout: Duration,
    ) -> Result<(), String> {
        let outcome = succeeded(self.ask("tools/call", json!(stop), revision, timeout).await).map(drop);
        let said = outcome.as_ref().err().map_or("ok", String::as_str);
        self.dispatcher().call_log.note(&format!("called the stop {}: {said}", stop.name));
        outcome
    }

    /// Calls the stop and waits for the `rest_check`, before the process is ended.
    pub(super) async fn bring_to_rest(&self, revision: Revision, timeout: Duration) -> Result<(), String> {
        let (deadline, stop) = (Instant::now() + timeout, self.dispatcher().stop_call());
        let Some(stop) = stop else { return Ok(()) };
        self.call_stop(&stop, revision, timeout)
            .await
            .map_err(|why| format!("its stop_tool failed: {why}"))?;
        match &self.robot().rest_check {
            Some(check) => self.await_rest(check, revision, deadline).await,
            None => Ok(()),
        }
    }

    async fn await_rest(
        &self,
        check: &RestCheck,
        revision: Revision,
        deadline: Instant,
    ) -> Result<(), String> {
        let mut seen = None;
        while let Some(left) = deadline.checked_duration_since(Instant::now()) {
            match self.check_rest(check, revision, left).await {
                Ok(()) => return Ok(()),
                // An answer that the deadline cut off says less than the one before it.
                Err(why) if seen.is_none() || Instant::now() < deadline => seen = Some(why),
                Err(_) => {}
            }
            tokio::time::sleep_until(deadline.min(Instant::now() + CHECK_INTERVAL).into()).await;
        }
        let seen = seen.unwrap_or_else(|| "no time was left to ask".to_owned());
        Err(format!("its rest_check, {}, has not held: {}", check.name, self.on_one_line(&seen)))
    }

    async fn check_rest(
        &self,
        check: &RestCheck,
        revision: Revision,
        timeout: Duration,
    ) -> Result<(), String> {
        let params = json!({"name": check.name, "arguments": check.arguments});
        let result =
            self.ask("tools/call", params, revision, timeout).await.map_err(|error| error.to_string())?;
        check.judge(&result.to_json().tree())
    }

    fn quote(&self, result: &Object) -> String {
        let first_block = result.get("content").and_then(|content| content.items()?.first()?.object());
        let text = first_block.and_then(|block| block.text("text").map(String::from));
        let text = text.or_else(|| result.get("structuredContent").map(Json::to_string));
        self.on_one_line(&text.unwrap_or_else(|| result.to_json().to_string()))
    }

    fn on_one_line(&self, text: &str) -> String {
        let redacted =
            self.recorder.redactor.borrow().text(text).split_whitespace().collect::<Vec<_>>().join(" ");
        printable(&redacted).into_owned()
    }
}

fn succeeded(answer: Result<Object, RequestError>) -> Result<Object, String> {
    let result = answer.map_err(|error| error.to_string())?;
    match Outcome::Result(result.clone()) {
        outcome if !outcome.is_complete() => Err("it did not finish".to_owned()),
        outcome if outcome.is_error() => Err(RequestError::Refused(outcome).to_string()),
        outcome if outcome.delivery().is_some() => Err("it could not confirm the stop".to_owned()),
        _ => Ok(result),
    }
}
