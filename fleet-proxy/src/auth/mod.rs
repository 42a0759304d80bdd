//! Who is calling. `authenticator`, `hosts` and `grants` decide without I/O; this module shares them among
//! the transports, and tells the rest of the proxy when a credential changes.

mod authenticator;
pub mod grants;
mod hosts;
mod throttle;

use std::cell::{Cell, Ref, RefCell};
use std::rc::Rc;
use std::time::SystemTime;

use fleet_config::Gateway;
use fleet_credentials::signer::Signer;
use fleet_credentials::{ArgumentLimit, Caller, keys};
use fleet_ipc::link::{FromProxy, Setup};
use fleet_mcp::endpoint::FLEET;

use crate::bridge::Robots;
use crate::policy::Gate;

pub use authenticator::{AuthError, Authenticator};
pub use grants::Grants;
pub use hosts::{Hosts, is_loopback};
pub use throttle::Throttle;

pub struct Auth {
    pub signer: Signer,
    pub throttle: Throttle,
    pub robots: Rc<Robots>,
    authenticator: RefCell<Authenticator>,
    settings: RefCell<Gateway>,
    tunnel_url: RefCell<Option<String>>,
    clock: Cell<SystemTime>,
}

impl Auth {
    pub fn new(setup: &Setup, robots: Rc<Robots>) -> Self {
        // Clients whose grants are lost sign in again.
        let grants =
            setup.grants.clone().and_then(|grants| serde_json::from_value(grants).ok()).unwrap_or_default();
        let mut authenticator = Authenticator::new(setup.signer.clone(), &setup.mark, grants);
        authenticator.hosts.machine_name =
            nix::unistd::gethostname().unwrap_or_default().display().to_string();
        let (throttle, (settings, tunnel_url)) = (Throttle::new(Rc::clone(&robots)), Default::default());
        Self {
            signer: setup.signer.clone(),
            throttle,
            robots,
            authenticator: authenticator.into(),
            settings,
            tunnel_url,
            clock: Cell::new(SystemTime::now()),
        }
    }

    pub fn authenticator(&self) -> Ref<'_, Authenticator> {
        self.authenticator.borrow()
    }

    pub fn oauth(&self) -> Option<fleet_config::Oauth> {
        self.settings.borrow().oauth.clone()
    }

    pub fn configure(&self, settings: Gateway, keys::Loaded { keys, error }: keys::Loaded) {
        self.robots.supervisor.warn("the keys", error.map(|why| format!("no key is accepted: {why}")));
        self.authenticator.borrow_mut().configure(&settings, keys);
        self.settings.replace(settings);
        self.set_tunnel_url(self.tunnel_url.take());
        self.change_grants(|_| {});
        self.check_key_patterns();
    }

    /// Ends the calls and streams of the keys whose time has run out since the last time.
    pub fn follow_clock(&self) {
        let now = SystemTime::now();
        if self.authenticator.borrow_mut().follow_clock(self.clock.replace(now), now) {
            self.change_grants(|_| {});
        }
    }

    pub fn set_tunnel_url(&self, url: Option<String>) {
        let public_url = self.settings.borrow().public_url.clone();
        self.authenticator.borrow_mut().hosts.set_public(public_url.into_iter().chain(url.clone()));
        self.tunnel_url.replace(url);
    }

    /// Applies `change`, then ends the calls of revoked callers and has the supervisor store the grants.
    pub fn change_grants<T>(&self, change: impl FnOnce(&mut Grants) -> T) -> T {
        let grants = &mut self.authenticator.borrow_mut().grants;
        let outcome = change(grants);
        self.robots.endpoints().iter().for_each(|bridge| bridge.drop_revoked());
        if std::mem::take(&mut grants.have_changed) {
            self.robots.supervisor.tell(&FromProxy::Grants(serde_json::json!(grants)));
        }
        outcome
    }

    /// Warns of each pattern of a key's `--tools` that matches no tool. Patterns go by a tool's own name, so
    /// one that was written for the names at `/mcp` would silently give the key nothing.
    pub fn check_key_patterns(&self) {
        let has_patterns = |caller: &&Rc<Caller>| {
            !caller.has_all_tools() || caller.bounds().is_some_and(|it| !it.limits.is_empty())
        };
        let mut warnings: Vec<_> =
            self.authenticator().holders().filter(has_patterns).flat_map(|it| self.unmatched(it)).collect();
        warnings.sort();
        self.robots.supervisor.warn("the keys' patterns", warnings);
    }

    fn unmatched(&self, caller: &Caller) -> Vec<String> {
        let profiles =
            self.robots.reached_by(caller).chain(self.robots.get(FLEET)).map(|bridge| bridge.profile());
        let Some(profiles) = profiles.collect::<Option<Vec<_>>>().filter(|all| !all.is_empty()) else {
            return Vec::new();
        };
        let listed = profiles.iter().flat_map(|profile| profile.tools()).map(|tool| tool.name.as_str());
        let tools: Vec<_> = listed.chain(fleet_topics::tools::names()).collect();
        let describe = |pattern| {
            format!(
                "the key {} has the pattern {pattern:?}, which matches no tool of its robots; \
                 patterns go by the names that `fleet tools` lists",
                caller.name
            )
        };
        let is_listed = |limit: &&ArgumentLimit| {
            self.robots.reached_by(caller).any(|bridge| {
                let Some(profile) = bridge.profile() else { return false };
                let gate = Gate { name: &bridge.name, robot: &bridge.robot(), profile: &profile, caller };
                profile
                    .tools()
                    .iter()
                    .any(|tool| gate.limits(&tool.name).any(|it| std::ptr::eq(it, &limit.arguments)))
            })
        };
        let idle =
            caller.bounds().into_iter().flat_map(|bounds| &bounds.limits).filter(|limit| !is_listed(limit));
        let idle = idle.map(|limit| {
            format!(
                "the key {} has limits for {:?}, which is no tool of its robots; correct its --limits",
                caller.name, limit.tool
            )
        });
        caller.patterns_matching_none_of(&tools).map(describe).chain(idle).collect()
    }
}
