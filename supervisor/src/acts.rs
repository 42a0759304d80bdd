//! Which commands are admin acts, and how they read in the audit. What comes through the proxy is
//! recorded there, under its caller's name.

use fleet_control::audit::Act;
use fleet_control::command::{Answer, Command, Reply};
use fleet_control::keys::builtin::COMMAND_LINE;
use serde_json::json;
use tokio::sync::oneshot;

use crate::fleet::{Fleet, Responder};

impl Fleet {
    pub fn obey_and_record(&mut self, command: Command, responder: Responder) {
        let Some(act) = act_of(&command) else { return self.obey(command, responder) };
        let (log, (recorder, answer)) = (self.context.log.clone(), oneshot::channel());
        log.audit(act.begun());
        self.obey(command, recorder);
        tokio::task::spawn_local(async move {
            if let Ok(answer) = answer.await {
                log.audit(act.ended(summary(&answer).as_deref().map_err(String::as_str)));
                let _ = responder.send(answer);
            }
        });
    }
}

/// `down` is recorded where it begins, since a signal also leads there.
fn act_of(command: &Command) -> Option<Act> {
    let (verb, robot) = match command {
        Command::Start(name) => ("start", Some(name)),
        Command::Stop(name) => ("stop", Some(name)),
        Command::Restart(name) => ("restart", Some(name)),
        Command::Estop(name) => ("estop", name.as_ref()),
        Command::Resume(name) => ("resume", name.as_ref()),
        Command::Reload { dry_run: false } => ("reload", None),
        _ => return None,
    };
    Some(Act::new(COMMAND_LINE, verb, robot.map(String::as_str), json!({})))
}

fn summary(answer: &Answer) -> Result<String, String> {
    match answer.as_ref().map_err(ToString::to_string)? {
        Reply::Done(message) => Ok(message.clone()),
        Reply::Halted { robots, .. } => Ok(robots
            .iter()
            .map(|(name, halt)| format!("{name}: {}", halt.word()))
            .collect::<Vec<_>>()
            .join(", ")),
        Reply::Reloaded(changes) if changes.failures.is_empty() => Ok(json!(changes).to_string()),
        Reply::Reloaded(changes) => Err(json!(changes).to_string()),
        _ => Ok(String::new()),
    }
}
