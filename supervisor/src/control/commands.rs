//! What each command does. A command takes effect at once, inside the loop; only its answer waits.

use std::time::Duration;

use fleet_config::{Config, Launch, did_you_mean};
use fleet_credentials::keys::builtin::COMMAND_LINE;
use fleet_ipc::command::{Answer, Changes, Command, Refusal, Reply, State};
use fleet_ipc::mission::Twin;
use fleet_os::processes::Process;
use tokio::sync::oneshot;

use super::fleet::{Fleet, Phase, Responder};
use super::{hosts, reload};
use crate::hub::Hub;
use crate::process::member::{Member, Outcome, failures};

/// How long an answer waits for the proxy to catch up.
const PONG_TIMEOUT: Duration = Duration::from_millis(500);

/// An answer that may not be known yet.
pub type Later = std::pin::Pin<Box<dyn Future<Output = Answer>>>;

impl Fleet {
    pub fn execute(&mut self, command: Command, caller: &str, responder: Responder) {
        let is_running = self.phase == Phase::Running;
        if let Some(later) = self.forward(&command, caller) {
            return drop(tokio::task::spawn_local(async move { responder.send(later.await) }));
        }
        let later = match command {
            Command::Down => {
                if is_running {
                    self.go_down(COMMAND_LINE, "fleet down");
                }
                return self.awaiting_down.push(responder);
            }
            Command::Status => {
                Ok(at_once(Reply::Status(self.status(&Process::all().collect::<Vec<_>>()).into())))
            }
            Command::Health => {
                Ok(at_once(Reply::Health(self.status(&[]).into(), self.context.alerts.drain(..).collect())))
            }
            Command::RevokeKey(id) => Ok(self.revoke_key(id)),
            Command::Access => Ok(at_once(self.access())),
            Command::MakeLink => self.make_link(),
            Command::UseLink(nonce) => self.use_link(&nonce),
            Command::ReadKeys => Ok(self.reload_keys()),
            Command::Claim { robot, claim } => {
                self.with_member(robot, |fleet, index| fleet.claim(index, claim, caller))
            }
            Command::Rest { robot, cause } => {
                self.with_member(robot, |fleet, index| Ok(fleet.rest(index, &cause)))
            }
            Command::Twin(robot) => Ok(at_once(Reply::Twin(self.twin_of(&robot)))),
            Command::Release { robot, caller, is_admin } => {
                self.with_member(robot, |fleet, index| fleet.release(index, &caller, is_admin))
            }
            Command::FlushLogs => Ok(self.flush_logs()),
            Command::Estop(name) => self.estop(name.as_deref(), caller),
            Command::Stop(name) => self.with_member(name, Self::stop),
            _ if !is_running => Err(going_down()),
            Command::Resume(name) => self.resume(name.as_deref(), caller),
            Command::ReadHosts => Ok(self.reload_hosts()),
            Command::Start(name) => self.with_member(name, Self::start),
            Command::Restart(name) => self.with_member(name, Self::restart),
            Command::Reload { dry_run } => Ok(self.reload(dry_run)),
        };
        tokio::task::spawn_local(async move { responder.send(async { later?.await }.await) });
    }

    /// Goes on with a command, inside the loop, once a file has been read.
    pub fn then<T: 'static>(
        &self,
        read: impl Future<Output = Result<T, Refusal>> + 'static,
        go_on: impl FnOnce(&mut Self, T) -> Result<Later, Refusal> + 'static,
    ) -> Later {
        let later = self.after(read, |fleet, read| go_on(fleet, read?));
        Box::pin(async move { later.await.ok_or_else(going_down)??.await })
    }

    /// Runs `act` with the index of the named member.
    fn with_member(
        &mut self,
        name: String,
        act: impl FnOnce(&mut Self, usize) -> Result<Later, Refusal>,
    ) -> Result<Later, Refusal> {
        let is_named = |member: &Member| !member.is_leaving && member.name().as_str() == name;
        if let Some(index) = self.members.iter().position(is_named) {
            return act(self, index);
        }
        let own = self.members.iter().filter(|member| !member.is_leaving).map(Member::name);
        let names: Vec<_> =
            own.chain(self.hub.iter().flat_map(Hub::robots).map(|robot| &robot.name)).collect();
        let (suggestion, config) = (did_you_mean(&name, &names), self.read_config());
        Ok(Box::pin(async move {
            let is_new =
                config.await.is_ok_and(|it| it.members.iter().any(|member| member.name.as_str() == name));
            let next_step = if is_new { "it is new in the file, so run `fleet reload`" } else { &suggestion };
            Err(Refusal::Invalid(format!("no robot is named {name:?}; {next_step}")))
        }))
    }

    fn start(&mut self, index: usize) -> Result<Later, Refusal> {
        let member = &mut self.members[index];
        Ok(when_done([member.start(&mut self.context)], format!("{} is ready", member.name())))
    }

    fn stop(&mut self, index: usize) -> Result<Later, Refusal> {
        let member = &mut self.members[index];
        Ok(when_done([member.stop(&mut self.context)], format!("{} is stopped", member.name())))
    }

    fn restart(&mut self, index: usize) -> Result<Later, Refusal> {
        let (running, written, member) = (self.config.clone(), self.read_config(), &mut self.members[index]);
        let name = member.name().clone();
        tracing::info!(log = name.as_str(), "restart requested");
        let outcomes = member.restart(&mut self.context);
        Ok(Box::pin(async move {
            let pending = match written.await {
                Ok(written) if written == running => "",
                _ => "\nthe file has pending edits, which a restart does not apply; `fleet reload` does",
            };
            when_done(outcomes, format!("{name} is ready{pending}")).await
        }))
    }

    fn twin_of(&mut self, robot: &str) -> Option<Twin> {
        let Some(member) = self.members.iter().find(|member| member.name().as_str() == robot) else {
            return self.hub.as_mut()?.robot(robot)?.twin().map(Twin::Far);
        };
        let declared = || {
            let own = &member.config.launch;
            let twin = Launch::bare(member.child.as_ref()?.twin.clone()?, &own.cwd);
            let lacks = own.env.keys().filter(|name| !twin.env.contains_key(*name)).cloned().collect();
            Some(Twin::Declared(twin, lacks))
        };
        member.config.twin.clone().map(Twin::Configured).or_else(declared)
    }

    pub fn flush_logs(&mut self) -> Later {
        self.members
            .iter()
            .filter_map(|member| member.child.as_ref())
            .for_each(|child| child.stderr.catch_up());
        let (pong, far, log) = (self.context.proxy.ping(), self.flush_far_logs(), self.context.log.clone());
        Box::pin(async move {
            tokio::join!(caught_up(pong), far);
            log.flush().await;
            Ok(Reply::Done(String::new()))
        })
    }

    fn reload(&self, dry_run: bool) -> Later {
        let (config, keys) = (self.read_config(), self.read_keys());
        if !dry_run {
            tracing::info!("reloading the file");
        }
        self.then(async { Ok((config.await?, keys.await?)) }, move |fleet, (mut config, keys)| {
            keys.into_iter().filter(|_| !dry_run).for_each(|keys| fleet.set_keys(keys));
            config.gateway.has_keys |= fleet.config.gateway.has_keys;
            let stored = fleet.read_hosts(config.hosts.is_some() && !dry_run);
            Ok(fleet.then(stored, move |fleet, stored| {
                config.set_joined(stored.membership.is_some()).map_err(Refusal::Invalid)?;
                fleet.change_to(config, stored, dry_run)
            }))
        })
    }

    pub fn change_to(
        &mut self,
        config: Config,
        stored: hosts::Stored,
        dry_run: bool,
    ) -> Result<Later, Refusal> {
        if self.phase != Phase::Running {
            return Err(going_down());
        }
        self.check_far_names(&config).map_err(Refusal::Invalid)?;
        let is_stopped = |name: &_| {
            self.members.iter().any(|member| member.name() == name && is_meant_to_stay_stopped(member))
        };
        let mut changes = reload::plan(&self.config, &config, is_stopped).map_err(Refusal::Invalid)?;
        if dry_run {
            return Ok(at_once(Reply::Reloaded(changes)));
        }
        self.config = config;
        self.follow_roles(stored);
        let outcomes = self.apply(&changes);
        let pong = self.context.proxy.ping();
        Ok(Box::pin(async move {
            changes.failures = failures(outcomes).await;
            caught_up(pong).await;
            Ok(Reply::Reloaded(changes))
        }))
    }

    fn apply(&mut self, changes: &Changes) -> Vec<Outcome> {
        if changes.settings {
            self.configure_proxy();
            tokio::task::spawn_local(self.configure_hub_relay());
        }
        let Self { members, context, latch, config, .. } = self;
        let mut outcomes = Vec::new();
        for member in members.iter_mut().filter(|member| changes.removed.contains(member.name())) {
            member.is_leaving = true;
            outcomes.push(member.stop(context));
        }
        for wanted in &config.members {
            let index =
                members.iter().position(|member| *member.name() == wanted.name).unwrap_or_else(|| {
                    members.push(Member::new(wanted.clone(), false, latch));
                    members.len() - 1
                });
            let member = &mut members[index];
            // One that is added may be one that an earlier reload is still stopping.
            let needs_restart =
                changes.added.contains(&wanted.name) || changes.restarted.contains(&wanted.name);
            if needs_restart || changes.updated.contains(&wanted.name) {
                member.is_leaving = false;
                member.configure(wanted.clone(), needs_restart, context);
                member.estop.is_passive &= !needs_restart;
                member.follow_latch(latch, context);
            }
            if needs_restart {
                outcomes.extend(member.restart(context));
            }
        }
        members.sort_by_cached_key(|member| {
            config.members.iter().position(|wanted| wanted.name == *member.name())
        });
        outcomes
    }
}

/// Whether a reload should leave the member down: it retries what has failed, but does not start what a
/// person has stopped.
fn is_meant_to_stay_stopped(member: &Member) -> bool {
    matches!(member.life.state(), State::Stopped | State::Stopping) && !member.life.is_returning()
}

pub fn going_down() -> Refusal {
    Refusal::Failed("the fleet is going down; run `fleet up` when it has".to_owned())
}

pub async fn caught_up(pong: oneshot::Receiver<()>) {
    let _ = tokio::time::timeout(PONG_TIMEOUT, pong).await;
}

pub fn at_once(reply: Reply) -> Later {
    Box::pin(std::future::ready(Ok(reply)))
}

fn when_done<const N: usize>(outcomes: [Outcome; N], message: String) -> Later {
    Box::pin(async move {
        let failures = failures(outcomes).await;
        if failures.is_empty() { Ok(Reply::Done(message)) } else { Err(Refusal::Failed(failures.join("\n"))) }
    })
}
