//! Who is calling, and how far their credential reaches.

use std::borrow::Cow;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use fleet_config::Name;
use fleet_mcp::Failure;
use fleet_mcp::endpoint::is_own;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;
use wildmatch::WildMatch;

use crate::keys::{Key, Role, builtin};
use crate::{Bounds, RateLimiter};

#[derive(Debug, Clone)]
pub struct Caller {
    pub name: String,
    /// Whatever passes from one request to the next goes by this, since a new key may have an old one's name.
    pub id: Rc<str>,
    pub role: Role,
    pub key: Option<Key>,
    /// Cancelled when the credential is revoked, which ends the caller's open calls and streams.
    pub revocation: CancellationToken,
    pub from_hub: Option<FromHub>,
    pub mission: Option<InMission>,
    tools: Patterns,
    topics: Patterns,
    resources: Patterns,
    limiter: Option<Rc<RateLimiter>>,
}

/// How a caller of the hub has reached this host.
#[derive(Debug, Clone)]
pub struct FromHub {
    /// This host's name at the hub.
    pub host: Rc<str>,
    /// The session whose lease the caller acts under.
    pub session: u64,
}

/// The mission that makes a call in its caller's name.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct InMission {
    pub id: String,
    /// The step's number, from 1. It is 0 for the stops that end the mission.
    pub step: usize,
    /// Who has approved the whole mission.
    pub approver: Option<String>,
}

/// What the holder of a mission's claim starts with. No key's name has a space.
pub const MISSION: &str = "mission ";

/// The name that a hub shows for a caller on `host`: its own callers' as they are, and the host's with its name.
pub fn name_at_hub(name_on_host: &str, host: &Name) -> String {
    match name_on_host.strip_suffix(builtin::AT_HUB) {
        Some(name) => format!("{name:.80}"),
        None => format!("{name_on_host:.80}@{host}"),
    }
}

/// Glob patterns. `None` matches every name.
#[derive(Debug, Clone, Default)]
struct Patterns(Option<Vec<WildMatch>>);

impl Patterns {
    fn of(globs: Option<&Vec<String>>) -> Self {
        Self(globs.map(|globs| globs.iter().map(|glob| WildMatch::new(glob)).collect()))
    }

    fn matches(&self, name: &str) -> bool {
        self.0.as_ref().is_none_or(|globs| globs.iter().any(|glob| glob.matches(name)))
    }
}

impl Caller {
    pub fn builtin(name: &str, role: Role) -> Rc<Self> {
        Rc::new(Self::keyless(name.to_owned(), role))
    }

    /// A caller of the hub, which has already applied the bounds of their key.
    pub fn of_hub(
        name: &str,
        role: Role,
        mission: Option<InMission>,
        from_hub: FromHub,
        revocation: CancellationToken,
    ) -> Rc<Self> {
        let name = format!("{name:.32}{}", builtin::AT_HUB);
        let mission =
            mission.map(|it| InMission { approver: it.approver.map(|name| name + builtin::AT_HUB), ..it });
        Rc::new(Self { from_hub: Some(from_hub), mission, revocation, ..Self::keyless(name, role) })
    }

    fn keyless(name: String, role: Role) -> Self {
        let (revocation, tools, topics, resources) = Default::default();
        Self {
            id: name.as_str().into(),
            resources,
            name,
            role,
            key: None,
            revocation,
            from_hub: None,
            mission: None,
            tools,
            topics,
            limiter: None,
        }
    }

    pub fn holding(key: Key) -> Rc<Self> {
        Rc::new(Self {
            name: key.name.to_string(),
            id: key.id().into(),
            resources: Patterns::of(key.bounds.resources.as_ref()),
            role: key.role,
            revocation: CancellationToken::new(),
            from_hub: None,
            mission: None,
            tools: Patterns::of(key.tools.as_ref()),
            topics: Patterns::of(key.topics.as_ref()),
            limiter: key.rate.map(|rate| Rc::new(RateLimiter::new(rate))),
            key: Some(key),
        })
    }

    /// The caller for an OAuth client that acts for this one. It shares its rate and its revocation.
    pub fn delegate(&self) -> Rc<Self> {
        Rc::new(Self {
            role: self.role.min(Role::Operator),
            revocation: self.revocation.child_token(),
            ..self.clone()
        })
    }

    /// The same caller, with the role that their key has on this robot.
    pub fn on(self: &Rc<Self>, robot: &str) -> Rc<Self> {
        match self.role_on(robot) {
            role if role == self.role => Rc::clone(self),
            role => Rc::new(Self { role, ..Self::clone(self) }),
        }
    }

    pub fn role_on(&self, robot: &str) -> Role {
        let mut roles = self.bounds().into_iter().flat_map(|bounds| &bounds.roles);
        roles.find(|(name, _)| name.as_str() == robot).map_or(self.role, |(_, role)| self.role.min(*role))
    }

    pub fn bounds(&self) -> Option<&Bounds> {
        self.key.as_ref().map(|key| &key.bounds)
    }

    /// Fails outside the key's hours, and after its end.
    pub fn check_time(&self) -> Result<(), Failure> {
        let why = self.bounds().filter(|it| it.is_timed()).and_then(|it| it.why_not_now(SystemTime::now()));
        why.map_or(Ok(()), |why| {
            Err(Failure::denied(format!("the key {} {why}; ask an admin for more time", self.name)))
        })
    }

    pub fn max_claim(&self) -> Option<Duration> {
        self.bounds()?.max_claim_seconds.map(Duration::from_secs)
    }

    pub fn has_resource(&self, uri: &str) -> bool {
        self.resources.matches(uri)
    }

    pub fn in_mission(&self, mission: InMission) -> Rc<Self> {
        Rc::new(Self { mission: Some(mission), ..self.clone() })
    }

    /// The holder of a claim that lets this caller act: their mission, or else themselves.
    pub fn claimant(&self) -> Cow<'_, str> {
        let place = if self.from_hub.is_some() { builtin::AT_HUB } else { "" };
        self.mission.as_ref().map_or(Cow::from(&self.name), |it| format!("{MISSION}{}{place}", it.id).into())
    }

    pub fn is_revoked(&self) -> bool {
        self.revocation.is_cancelled()
    }

    /// Whether the caller may hold a claim. Many share the other built-in names, so theirs
    /// would keep nobody out.
    pub fn can_claim(&self) -> bool {
        self.key.is_some() || builtin::is_local_admin(&self.name)
    }

    pub fn reaches_all(&self) -> bool {
        self.key.as_ref().is_none_or(|key| key.robots.is_none())
    }

    pub fn reaches(&self, robot: &str) -> bool {
        let robots = self.key.as_ref().and_then(|key| key.robots.as_ref());
        robots.is_none_or(|robots| is_own(robot) || robots.iter().any(|name| name.as_str() == robot))
    }

    pub fn has_all_tools(&self) -> bool {
        self.tools.0.is_none()
    }

    pub fn has_tool(&self, tool: &str) -> bool {
        self.tools.matches(tool)
    }

    pub fn patterns_matching_none_of(&self, tools: &[&str]) -> impl Iterator<Item = String> {
        let patterns = self.tools.0.iter().flatten();
        patterns.filter(|pattern| !tools.iter().any(|tool| pattern.matches(tool))).map(WildMatch::to_string)
    }

    pub fn has_topic(&self, topic: &str) -> bool {
        self.topics.matches(topic)
    }

    /// How long until the key's rate allows this many calls, or as many as it ever does at once.
    pub fn wait_for_rate(&self, calls: u32, now: Instant) -> Duration {
        self.limiter
            .as_ref()
            .map(|limiter| limiter.wait(calls.min(limiter.rate.calls), now))
            .unwrap_or_default()
    }

    /// Counts one call against the key's rate.
    pub fn spend(&self, now: Instant) -> Result<(), Failure> {
        let Some(limiter) = &self.limiter else { return Ok(()) };
        limiter.try_acquire(now).map_err(|wait| {
            let seconds = (wait.as_secs_f64() * 10.0).ceil() / 10.0;
            Failure::denied(format!(
                "the key {} is over its rate of {}; wait {seconds} s",
                self.name, limiter.rate
            ))
        })
    }
}
