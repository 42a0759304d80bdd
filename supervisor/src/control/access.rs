//! Authentication in the supervisor: it signs tokens for the local user, and passes the keys on to the proxy.

use std::collections::HashSet;
use std::time::{Instant, SystemTime};

use fleet_config::Name;
use fleet_credentials::keys::{self, Key, builtin};
use fleet_credentials::signer::{ADMIN_PASS, CONNECT_PASS, CONSOLE_PASS, Holder, LINK_PASS};
use fleet_ipc::command::{Command, Refusal, Reply};
use fleet_ipc::link::ToProxy;
use fleet_os::random::random_word;
use tokio::sync::oneshot;

use super::commands::{Later, at_once};
use super::fleet::{FLEET, Fleet};
use crate::hub::Hub;

const MAX_UNUSED_LINKS: usize = 64;

impl Fleet {
    pub fn access(&self) -> Reply {
        let (run, now) = (|| self.context.run.mark.clone(), SystemTime::now());
        Reply::Access {
            url: self.context.url.clone(),
            admin_token: self.signer.pass(&Holder::CommandLine { run: run() }, now + ADMIN_PASS),
            operator_token: self.signer.pass(&Holder::Connect { run: run() }, now + CONNECT_PASS),
        }
    }

    pub fn make_link(&mut self) -> Result<Later, Refusal> {
        let nonce = random_word().map_err(|error| Refusal::Failed(error.to_string()))?;
        self.unused_links.drain(..self.unused_links.len().saturating_sub(MAX_UNUSED_LINKS));
        self.unused_links.push(nonce.clone());
        let code = self.signer.pass(&Holder::Link { nonce }, SystemTime::now() + LINK_PASS);
        // A browser does not send what follows the #, so it reaches no log.
        Ok(at_once(Reply::Done(format!("{}/console/#link={code}", self.context.url))))
    }

    pub fn use_link(&mut self, nonce: &str) -> Result<Later, Refusal> {
        let index = self.unused_links.iter().position(|unused| unused == nonce);
        self.unused_links.remove(index.ok_or_else(|| Refusal::Failed("the link has been used".to_owned()))?);
        let holder = Holder::Console { run: self.context.run.mark.clone() };
        Ok(at_once(Reply::Done(self.signer.pass(&holder, SystemTime::now() + CONSOLE_PASS))))
    }

    pub fn reload_keys(&mut self) -> Later {
        self.then(self.read_keys(), |fleet, keys| {
            fleet.set_keys(keys.unwrap_or_default());
            Ok(fleet.once_proxy_has_keys())
        })
    }

    pub fn revoke_key(&mut self, id: String) -> Later {
        self.revoked_keys.push(id);
        self.set_keys(self.keys.clone());
        self.once_proxy_has_keys()
    }

    /// A proxy that does not answer is replaced, and its successor is given the new keys.
    fn once_proxy_has_keys(&mut self) -> Later {
        let pong = self.context.proxy.ping();
        Box::pin(async move { pong.await.or(Ok(())).map(|()| Reply::Done(String::new())) })
    }

    /// Installs the keys. From here on every caller needs a credential, even if the keys file is removed.
    pub fn set_keys(&mut self, mut loaded: keys::Loaded) {
        loaded.keys.retain(|key| !self.revoked_keys.contains(&key.id()));
        // Claims go by name, so those of a key that is gone end before another can have its name.
        let hashes: HashSet<_> = loaded.keys.iter().map(|key| &key.sha256).collect();
        self.keys.keys.retain(|key| hashes.contains(&key.sha256));
        self.end_orphaned_claims();
        (self.overrides.has_keys, self.config.gateway.has_keys, self.keys) = (true, true, loaded);
        self.configure_proxy();
        self.end_what_keys_left();
    }

    /// Ends the claims of the keys that have ended, and brings to rest the robots that they moved last.
    pub fn end_what_keys_left(&mut self) {
        let own = self.members.iter().map(|member| (member.name(), &member.unfinished));
        let far = self.hub.iter().flat_map(Hub::robots).map(|robot| (&robot.name, &robot.unfinished));
        let moved: Vec<_> = own
            .chain(far)
            .filter(|(_, it)| it.moved_by_key.is_some())
            .map(|(name, _)| name.clone())
            .collect();
        moved.iter().for_each(|robot| self.rest_if_key_ended(robot));
        self.end_orphaned_claims();
    }

    pub fn rest_if_key_ended(&mut self, robot: &Name) {
        let Self { members, hub, keys, .. } = self;
        let own =
            members.iter_mut().find(|member| member.name() == robot).map(|member| &mut member.unfinished);
        let unfinished = own.or_else(|| Some(&mut hub.as_mut()?.robot(robot.as_str())?.unfinished));
        let has_ended = |id: &mut String| {
            let is_named = |key: &&Key| id.starts_with(key.name.as_str()) && key.id() == *id;
            keys.keys.iter().find(is_named).is_none_or(|key| !key.commands(robot, SystemTime::now()))
        };
        let Some(key) = unfinished.and_then(|it| it.moved_by_key.take_if(has_ended)) else { return };
        let cause = format!("the key {} has ended", key.split('#').next().unwrap_or_default());
        self.context.proxy.send(&ToProxy::KeyEnded { name: robot.clone(), key });
        self.execute_and_audit(
            Command::Rest { robot: robot.to_string(), cause },
            FLEET,
            oneshot::channel().0,
        );
    }

    fn end_orphaned_claims(&mut self) {
        for index in 0..self.members.len() {
            let member = &self.members[index];
            if member
                .claim
                .at(Instant::now())
                .is_some_and(|claim| self.has_lost_key(&claim.holder, member.name()))
            {
                self.members[index].set_claim(None, &self.context);
            }
        }
        self.end_orphaned_far_claims(None);
    }

    /// Whether a claim's holder is a key of this fleet that may no longer command the robot. Another computer's
    /// callers have an `@`.
    pub fn has_lost_key(&self, holder: &str, robot: &Name) -> bool {
        !self
            .keys
            .keys
            .iter()
            .any(|key| key.name.as_str() == holder && key.commands(robot, SystemTime::now()))
            && !builtin::is_local_admin(holder)
            && !holder.contains('@')
            && !holder.starts_with(fleet_credentials::MISSION)
    }

    pub fn configure_proxy(&self) {
        self.context.proxy.send(&ToProxy::Configure(self.config.gateway.clone().into(), self.keys.clone()));
    }
}
