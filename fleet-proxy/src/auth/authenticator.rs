//! Maps a credential to its caller. Denies by default.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::SystemTime;

use fleet_config::Gateway;
use fleet_credentials::Caller;
use fleet_credentials::keys::{Key, Role, builtin, hash_of};
use fleet_credentials::signer::{Holder, Pass, Signer};
use hyper::header::{AUTHORIZATION, HeaderMap};

use super::{Grants, Hosts};

pub struct Authenticator {
    pub hosts: Hosts,
    pub grants: Grants,
    signer: Signer,
    run: String,
    /// The caller for requests without a token. `None` once the fleet has any credential.
    anonymous: Option<Rc<Caller>>,
    command_line: Rc<Caller>,
    connect: Rc<Caller>,
    console: Rc<Caller>,
    /// For a console that was signed in before the last `fleet up`, so that its stop button still works.
    earlier_console: Rc<Caller>,
    /// Keys and `MCP_BEARER_TOKEN`, by hash, so that the time a lookup takes says nothing of a token.
    holders: HashMap<String, Rc<Caller>>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum AuthError {
    ForeignHost,
    ForeignOrigin,
    Forwarded,
    NoToken,
    /// An unknown token, which may be a guess.
    WrongToken,
    /// A token that fleet signed, but that has expired or is for another run or path.
    StaleToken,
}

impl Authenticator {
    pub fn new(signer: Signer, run: &str, grants: Grants) -> Self {
        Self {
            hosts: Hosts::default(),
            grants,
            signer,
            run: run.to_owned(),
            anonymous: None,
            command_line: Caller::builtin(builtin::COMMAND_LINE, Role::Admin),
            connect: Caller::builtin(builtin::CONNECT, Role::Operator),
            console: Caller::builtin(builtin::CONSOLE, Role::Admin),
            earlier_console: Caller::builtin(builtin::EARLIER_CONSOLE, Role::Viewer),
            holders: HashMap::new(),
        }
    }

    /// Callers whose credential is as before stay as they are; the others are revoked.
    pub fn configure(&mut self, gateway: &Gateway, keys: Vec<Key>) {
        let bearer = gateway.bearer_token.iter().map(|token| (hash_of(token), None));
        let mut before = std::mem::take(&mut self.holders);
        for (hash, key) in bearer.chain(keys.into_iter().map(|key| (key.sha256.clone(), Some(key)))) {
            let is_unchanged = before.get(&hash).is_some_and(|caller| caller.key == key);
            let caller = is_unchanged.then(|| before.remove(&hash)).flatten().unwrap_or_else(|| {
                key.map_or_else(|| Caller::builtin(builtin::BEARER, Role::Operator), Caller::holding)
            });
            self.holders.insert(hash, caller);
        }
        self.hosts.is_closed = gateway.is_closed();
        self.hosts.allowed_origins.clone_from(&gateway.allowed_origins);
        let shut_out = self.anonymous.take_if(|_| gateway.is_closed());
        before.into_values().chain(shut_out).for_each(|caller| caller.revocation.cancel());
        if !gateway.is_closed() {
            self.anonymous.get_or_insert_with(|| Caller::builtin(builtin::ANONYMOUS, Role::Operator));
        }
        self.grants.follow_keys(|hash| self.holders.get(hash).filter(|_| gateway.oauth.is_some()).cloned());
    }

    /// Revokes the holders of the keys whose hours have ended since `before`, and gives them a fresh start in which they
    /// can still stop. Keys that have expired are dropped. Gives whether there were any.
    pub fn follow_clock(&mut self, before: SystemTime, now: SystemTime) -> bool {
        let has_ended = |caller: &Caller| {
            caller.bounds().is_some_and(|it| {
                it.has_expired(now) || (it.why_not_now(now).is_some() && it.why_not_now(before).is_none())
            })
        };
        let ended: Vec<_> = self.holders.extract_if(|_, caller| has_ended(caller)).collect();
        for (hash, caller) in &ended {
            caller.revocation.cancel();
            let key = caller.key.clone().filter(|key| !key.bounds.has_expired(now));
            self.holders.extend(key.map(|key| (hash.clone(), Caller::holding(key))));
        }
        if !ended.is_empty() {
            self.grants.follow_keys(|hash| self.holders.get(hash).cloned());
        }
        !ended.is_empty()
    }

    /// `path` has no slash at either end.
    pub fn identify(
        &self,
        headers: &HeaderMap,
        path: &str,
        now: SystemTime,
    ) -> Result<Rc<Caller>, AuthError> {
        let credential = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let token =
            credential.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token);
        self.identify_token(token, path, now)
    }

    pub fn holder_of_key(&self, token: &str) -> Option<&Rc<Caller>> {
        self.holders.get(&hash_of(token)).filter(|caller| caller.key.is_some())
    }

    pub fn holders(&self) -> impl Iterator<Item = &Rc<Caller>> {
        self.holders.values()
    }

    pub fn holder_named(&self, name: &str) -> Option<&Rc<Caller>> {
        self.holders.values().find(|caller| caller.name == name)
    }

    pub fn identify_token(
        &self,
        token: Option<&str>,
        path: &str,
        now: SystemTime,
    ) -> Result<Rc<Caller>, AuthError> {
        let Some(token) = token.map(str::trim) else {
            return self.anonymous.clone().ok_or(AuthError::NoToken);
        };
        if let Some(caller) = self.holders.get(&hash_of(token)) {
            let is_valid = caller.bounds().is_none_or(|bounds| !bounds.has_expired(now));
            return is_valid.then(|| Rc::clone(caller)).ok_or(AuthError::WrongToken);
        }
        let caller = match self.signer.read_pass(token, now) {
            // A client may be set up with a token for another fleet, or with a placeholder.
            None => return self.anonymous.clone().ok_or(AuthError::WrongToken),
            Some(Pass::Good(Holder::CommandLine { run })) if run == self.run => Some(&self.command_line),
            Some(Pass::Good(Holder::Connect { run })) if run == self.run => Some(&self.connect),
            Some(Pass::Good(Holder::Console { run })) if run == self.run => Some(&self.console),
            Some(Pass::Good(Holder::Console { .. })) => {
                self.anonymous.as_ref().or(Some(&self.earlier_console))
            }
            Some(Pass::Good(Holder::Grant(id))) => self.grants.caller(&id, path),
            Some(_) => None,
        };
        caller.cloned().ok_or(AuthError::StaleToken)
    }
}

#[cfg(test)]
pub mod tests {
    use std::time::Duration;

    use super::*;

    pub fn key(name: &str, role: Role) -> Key {
        Key { created: String::new(), ..Key::new(name.to_owned().try_into().unwrap(), role, name) }
    }

    fn identify(authenticator: &Authenticator, authorization: &str) -> Result<Rc<Caller>, AuthError> {
        let headers = [(AUTHORIZATION, authorization.parse().unwrap())].into_iter().collect();
        authenticator.identify(&headers, "arm/mcp", SystemTime::now())
    }

    #[test]
    fn the_token_decides() {
        let signer = Signer::random().unwrap();
        let pass = |run: &str| {
            let expiry = SystemTime::now() + Duration::from_secs(60);
            format!("Bearer {}", signer.pass(&Holder::CommandLine { run: run.into() }, expiry))
        };
        let mut authenticator = Authenticator::new(signer.clone(), "now", Grants::default());
        let gateway = Gateway { bearer_token: Some("s3cret".into()), ..Gateway::default() };
        authenticator.configure(&gateway, vec![key("ada", Role::Viewer)]);
        for (authorization, expected) in [
            ("bearer  s3cret", Ok("bearer")),
            ("Bearer ada", Ok("ada")),
            (&pass("now"), Ok("cli")),
            (&pass("earlier"), Err(AuthError::StaleToken)),
            ("Bearer s3cre", Err(AuthError::WrongToken)),
            (&format!("Bearer {}", hash_of("ada")), Err(AuthError::WrongToken)),
            ("", Err(AuthError::NoToken)),
        ] {
            assert_eq!(
                identify(&authenticator, authorization).map(|it| it.name.clone()),
                expected.map(String::from)
            );
        }
    }

    #[test]
    fn only_those_whose_credential_changed_are_revoked() {
        let mut authenticator = Authenticator::new(Signer::random().unwrap(), "now", Grants::default());
        authenticator.configure(&Gateway::default(), Vec::new());
        let anonymous = identify(&authenticator, "").unwrap();
        let closed = Gateway { has_keys: true, ..Gateway::default() };
        authenticator.configure(&closed, vec![key("ada", Role::Admin), key("bo", Role::Admin)]);
        let [ada, bo] = ["Bearer ada", "Bearer bo"].map(|token| identify(&authenticator, token).unwrap());
        authenticator.configure(&closed, vec![key("ada", Role::Admin)]);
        assert_eq!([anonymous, ada, bo].map(|caller| caller.is_revoked()), [true, false, true]);
        authenticator.configure(&closed, Vec::new());
        assert_eq!(identify(&authenticator, "").err(), Some(AuthError::NoToken));
    }
}
