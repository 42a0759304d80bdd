//! Records in the audit the admin commands of the command line and of a hub. The proxy records those that come
//! through it.

use fleet_credentials::keys::builtin::AT_HUB;
use fleet_ipc::command::{Answer, Command, HaltResult, Refusal, Reply};
use fleet_state::audit::Act;
use serde_json::json;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::fleet::{Fleet, Responder};

impl Fleet {
    pub fn execute_and_audit(&mut self, command: Command, caller: &str, responder: Responder) {
        let joined = self.joined.as_ref().filter(|_| caller.ends_with(AT_HUB));
        let Some((verb, robot)) = verb_of(&command) else { return self.execute(command, caller, responder) };
        let far = self.hub.as_ref().zip(robot).and_then(|(hub, robot)| hub.owner_of(robot));
        let arguments =
            if let Command::Rest { cause, .. } = &command { json!({"cause": cause}) } else { json!({}) };
        let act =
            Act::new(caller, verb, robot, arguments).on_host(far.or(joined.map(|it| &it.membership.name)));
        let ((recorder, answer), is_estop) = (oneshot::channel(), matches!(command, Command::Estop(_)));
        let recorded = self.audit(act, async { answer.await.ok() });
        self.execute(command, caller, recorder);
        if is_estop {
            self.context.proxy.demand_pong();
        }
        tokio::task::spawn_local(async move { responder.send(recorded.await.ok()??).ok() });
    }

    /// Records that the act has begun, and later its answer, which the task then gives.
    pub fn audit(
        &self,
        act: Act,
        answer: impl Future<Output = Option<Answer>> + 'static,
    ) -> JoinHandle<Option<Answer>> {
        let log = self.context.log.clone();
        log.audit(act.begun());
        tokio::task::spawn_local(async move {
            let answer = answer.await?;
            let (outcome, detail) = ending(&answer);
            log.audit(act.ended_as(outcome, &detail));
            Some(answer)
        })
    }
}

/// `down` is left out: `Fleet::go_down` records it, since a signal also leads there.
fn verb_of(command: &Command) -> Option<(&'static str, Option<&str>)> {
    let (verb, robot) = match command {
        Command::Start(name) => ("start", Some(name)),
        Command::Stop(name) => ("stop", Some(name)),
        Command::Restart(name) => ("restart", Some(name)),
        Command::Estop(name) => ("estop", name.as_ref()),
        Command::Resume(name) => ("resume", name.as_ref()),
        Command::Claim { robot, .. } => ("claim", Some(robot)),
        Command::Release { robot, .. } => ("release", Some(robot)),
        Command::Rest { robot, .. } => ("rest", Some(robot)),
        Command::Reload { dry_run: false } => ("reload", None),
        _ => return None,
    };
    Some((verb, robot.map(String::as_str)))
}

/// The outcome and the detail for the audit.
fn ending(answer: &Answer) -> (&'static str, String) {
    match answer {
        Err(Refusal::Unknown(why)) => ("unknown", why.clone()),
        Err(refusal) => ("error", refusal.to_string()),
        Ok(Reply::Done(message)) => ("ok", message.clone()),
        Ok(Reply::Halted { robots, .. }) => {
            let is_confirmed = robots.iter().all(|(_, halt)| halt.is_stopped());
            (if is_confirmed { "ok" } else { "unknown" }, HaltResult::summary(robots))
        }
        Ok(Reply::Reloaded(changes)) => {
            (if changes.failures.is_empty() { "ok" } else { "error" }, json!(changes).to_string())
        }
        Ok(_) => ("ok", String::new()),
    }
}
