//! Authentication in the supervisor: it signs tokens for the local user, and passes the keys on to the proxy.

use std::time::{Instant, SystemTime};

use fleet_credentials::keys::{self, builtin};
use fleet_credentials::signer::{ADMIN_PASS, CONNECT_PASS, CONSOLE_PASS, Holder, LINK_PASS};
use fleet_ipc::command::{Refusal, Reply};
use fleet_ipc::link::ToProxy;
use fleet_os::random::random_word;

use super::commands::{Later, at_once};
use super::fleet::Fleet;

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
            let pong = fleet.context.proxy.ping();
            // A proxy that does not answer is replaced, and its successor is given the new keys.
            Ok(Box::pin(async move { pong.await.or(Ok(())).map(|()| Reply::Done(String::new())) }))
        })
    }

    /// Installs the keys. From here on every caller needs a credential, even if the keys file is removed.
    pub fn set_keys(&mut self, loaded: keys::Loaded) {
        (self.overrides.has_keys, self.config.gateway.has_keys, self.keys) = (true, true, loaded);
        self.configure_proxy();
        for index in 0..self.members.len() {
            if self.members[index]
                .claim
                .at(Instant::now())
                .is_some_and(|claim| self.has_lost_key(&claim.holder))
            {
                self.members[index].set_claim(None, &self.context);
            }
        }
        self.end_orphaned_far_claims(None);
    }

    /// Whether a claim's holder is a key of this fleet that is gone. Another computer's callers have an `@`.
    pub fn has_lost_key(&self, holder: &str) -> bool {
        let is_key = self.keys.keys.iter().any(|key| key.name.as_str() == holder);
        !is_key
            && holder != builtin::COMMAND_LINE
            && !holder.contains('@')
            && !holder.starts_with(fleet_credentials::MISSION)
    }

    pub fn configure_proxy(&self) {
        self.context.proxy.send(&ToProxy::Configure(self.config.gateway.clone().into(), self.keys.clone()));
    }
}
