//! The calls that bring a robot to rest, for servers that have no lifeline.

use std::rc::Rc;
use std::time::Duration;

use fleet_config::StopTool;
use fleet_control::command::Halt;
use fleet_control::link::{Fault, FromProxy};
use fleet_mcp::Revision;
use serde_json::json;

use super::Bridge;
use super::handshake::{Miss, await_answer};
use crate::wire::{Object, Outcome};

/// A robot that has not read an e-stop by now is busy with something that it should not finish.
const READING_TIMEOUT: Duration = Duration::from_millis(500);

impl Bridge {
    /// Carries out an e-stop. If the process goes meanwhile, the supervisor asks again of the next.
    pub async fn halt(self: Rc<Self>, count: u64) {
        let attachment = self.attachment.borrow().clone().filter(|_| self.board().is_open());
        let (Some(group), Some(profile)) =
            (attachment.and_then(|attachment| attachment.group), self.profile())
        else {
            return;
        };
        let declared = profile.tools().iter().find_map(|tool| {
            Some(StopTool { name: tool.name.clone(), arguments: tool.stop_arguments.clone()? })
        });
        let Some(stop) = self.robot().stop_tool.clone().or(declared) else {
            return self.tell(|name| FromProxy::Halted { name, count, halt: Halt::NoStopTool });
        };
        let (id, called) = self.call_stop(&stop, profile.revision, group.stop_timeout);
        let left_unread = async {
            tokio::time::sleep(READING_TIMEOUT).await;
            if self.board().has_robot_read(id) {
                std::future::pending().await
            }
        };
        tokio::select! {
            biased;
            outcome = called => if outcome.is_ok() || self.board().is_connected() {
                let halt = outcome.map_or_else(|why| Halt::Unconfirmed(format!("{} failed: {why}", stop.name)), |()| Halt::Stopped);
                self.tell(|name| FromProxy::Halted { name, count, halt });
            },
            () = left_unread => {
                let fault = Fault::Wedged("left an e-stop unread, and was killed".to_owned());
                self.tell(|name| FromProxy::Unusable { name, group, fault });
            }
        }
    }

    /// Succeeds at once for a robot that has no `stop_tool`.
    pub(super) async fn call_stop_tool(&self, revision: Revision, patience: Duration) -> Result<(), String> {
        match &self.robot().stop_tool {
            Some(stop) => self.call_stop(stop, revision, patience).1.await,
            None => Ok(()),
        }
    }

    /// Sends the call, and gives its id and its outcome to come.
    fn call_stop(
        &self,
        stop: &StopTool,
        revision: Revision,
        patience: Duration,
    ) -> (u64, impl Future<Output = Result<(), String>>) {
        let (id, answer) = self.board().request("tools/call", Object::of(&json!(stop)), revision);
        let outcome = async move {
            let failure = match await_answer(&answer, patience).await {
                Ok(result) if result.text("resultType").is_some_and(|kind| kind != "complete") => {
                    Some("it did not finish".to_owned())
                }
                Ok(result) => Some(Outcome::Result(result))
                    .filter(|it| it.complaint().is_some())
                    .map(|it| Miss::Refused(it).to_string()),
                Err(miss) => Some(miss.to_string()),
            };
            self.board().journal.note(&format!(
                "called the stop {}: {}",
                stop.name,
                failure.as_deref().unwrap_or("ok")
            ));
            failure.map_or(Ok(()), Err)
        };
        (id, outcome)
    }
}
