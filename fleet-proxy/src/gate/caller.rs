//! Who is calling, and how far their credential reaches.

use std::rc::Rc;
use std::time::Instant;

use fleet_control::keys::{Key, Role, builtin};
use fleet_mcp::Failure;
use tokio_util::sync::CancellationToken;
use wildmatch::WildMatch;

use super::Pace;
use crate::proxy::{FLEET, HUB};

#[derive(Debug, Clone)]
pub struct Caller {
    pub name: String,
    pub role: Role,
    pub key: Option<Key>,
    /// Cancelled when the credential is withdrawn, which also ends what it has open.
    pub revocation: CancellationToken,
    tools: Option<Vec<WildMatch>>,
    pace: Option<Rc<Pace>>,
}

impl Caller {
    pub fn builtin(name: &str, role: Role) -> Rc<Self> {
        let revocation = CancellationToken::new();
        Rc::new(Self { name: name.to_owned(), role, key: None, revocation, tools: None, pace: None })
    }

    pub fn holding(key: Key) -> Rc<Self> {
        Rc::new(Self {
            name: key.name.to_string(),
            role: key.role,
            revocation: CancellationToken::new(),
            tools: key.tools.as_ref().map(|globs| globs.iter().map(|glob| WildMatch::new(glob)).collect()),
            pace: key.rate.map(|rate| Rc::new(Pace::new(rate))),
            key: Some(key),
        })
    }

    /// An OAuth client that acts for this caller. It shares the rate, and is revoked with it.
    pub fn delegate(&self) -> Rc<Self> {
        Rc::new(Self {
            role: self.role.min(Role::Operator),
            revocation: self.revocation.child_token(),
            ..self.clone()
        })
    }

    pub fn is_revoked(&self) -> bool {
        self.revocation.is_cancelled()
    }

    /// Many may be behind the other names, so a claim would keep nobody out.
    pub fn can_claim(&self) -> bool {
        self.key.is_some() || self.name == builtin::COMMAND_LINE
    }

    pub fn reaches_all(&self) -> bool {
        self.key.as_ref().is_none_or(|key| key.robots.is_none())
    }

    pub fn reaches(&self, robot: &str) -> bool {
        let robots = self.key.as_ref().and_then(|key| key.robots.as_ref());
        robots.is_none_or(|robots| {
            [FLEET, HUB].contains(&robot) || robots.iter().any(|name| name.as_str() == robot)
        })
    }

    pub fn has_all_tools(&self) -> bool {
        self.tools.is_none()
    }

    pub fn has_tool(&self, tool: &str) -> bool {
        self.tools.as_ref().is_none_or(|globs| globs.iter().any(|glob| glob.matches(tool)))
    }

    /// Counts one call against the key's rate.
    pub fn spend(&self, now: Instant) -> Result<(), Failure> {
        let Some(pace) = &self.pace else { return Ok(()) };
        pace.admit(now).map_err(|wait| {
            let seconds = (wait.as_secs_f64() * 10.0).ceil() / 10.0;
            Failure::refused(format!(
                "the key {} is over its rate of {}; wait {seconds} s",
                self.name, pace.rate
            ))
        })
    }
}
