//! `estop` and `resume`, for the fleet as a whole.

use fleet_config::Name;
use fleet_ipc::command::{HaltResult, Refusal, Reply};
use tokio::sync::oneshot;

use super::commands::{Later, caught_up};
use super::fleet::Fleet;
use crate::hub::Hub;
use crate::process::member::Member;

/// The results to come of an e-stop. One is `None` if its robot turns out to move nothing.
pub type Halts = Vec<(Name, oneshot::Receiver<Option<HaltResult>>)>;

impl Fleet {
    pub fn estop(&mut self, name: Option<&str>, caller: &str) -> Result<Later, Refusal> {
        let only = self.robot_named(name)?;
        self.latch.own.set(only.as_ref(), true);
        let mut halts = self.halt_members(only.as_ref());
        halts.extend(self.estop_far(only.as_ref(), caller));
        let subject = name.unwrap_or("the fleet");
        self.context.alert(
            fleet_config::AlertKind::Estop,
            subject,
            format!("{caller} has put {subject} in e-stop"),
        );
        let stored = self.store_latch();
        let unlisted = self.hub.as_ref().filter(|_| only.is_none()).and_then(Hub::warning_of_unlisted);
        Ok(Box::pin(async move {
            let robots = gather(halts).await;
            let warning =
                stored.await.into_iter().chain(unlisted).reduce(|first, second| format!("{first}; {second}"));
            Ok(Reply::Halted { robots, warning })
        }))
    }

    /// Brings a robot to rest whose commander is gone. Nothing is latched.
    pub fn rest(&mut self, index: usize, cause: &str) -> Later {
        let member = &mut self.members[index];
        let news = format!("{cause}; bringing it to rest");
        let halt = member.moves().then(|| (member.name().clone(), member.halt(&news, &mut self.context)));
        Box::pin(async { Ok(Reply::Halted { robots: gather(Vec::from_iter(halt)).await, warning: None }) })
    }

    /// Stops one of this computer's robots, or all. Those that the latch holds stay stopped.
    pub fn halt_members(&mut self, only: Option<&Name>) -> Halts {
        let halt = |robot: &mut Member| {
            robot.estop.is_latched |= self.latch.holds(robot.name());
            (robot.name().clone(), robot.halt("e-stop", &mut self.context))
        };
        self.members.iter_mut().filter(|member| is_meant(member, only)).map(halt).collect()
    }

    pub fn resume(&mut self, name: Option<&str>, caller: &str) -> Result<Later, Refusal> {
        let only = self.robot_named(name)?;
        if self.joined.as_ref().is_some_and(|joined| joined.is_revoked()) {
            self.latch.inherit();
        }
        self.latch.own.set(only.as_ref(), false);
        // No warning if the write fails: a latch that stays on disk errs on the safe side.
        let stored = self.store_latch();
        let (robots, far) = (self.resume_members(), self.resume_far(only.as_ref(), caller));
        let held =
            self.members.iter().filter(|member| is_meant(member, only.as_ref()) && member.estop.is_latched);
        let held = held.map(|robot| {
            format!(
                "{} is held by the hub's e-stop; run `fleet resume` there, or `fleet leave` here",
                robot.name()
            )
        });
        let held: Vec<_> = held.collect();
        // The proxy is asked after the hosts, whose reports open its gate.
        let far = self.after(far, |fleet, far| (far, fleet.context.proxy.ping()));
        Ok(Box::pin(async move {
            let (mut resumed, pong) = far.await.ok_or_else(super::commands::going_down)?;
            tokio::join!(caught_up(pong), stored);
            resumed.robots.splice(..0, robots);
            resumed.held.extend(held);
            resumed.into_answer().map(Reply::Done)
        }))
    }

    /// Resumes the robots of this computer that the latch no longer holds, and gives their names.
    pub fn resume_members(&mut self) -> Vec<String> {
        let is_free = |member: &&mut Member| member.estop.is_latched && !self.latch.holds(member.name());
        let resume = |robot: &mut Member| {
            robot.resume(&self.context);
            robot.name().to_string()
        };
        self.members.iter_mut().filter(is_free).map(resume).collect()
    }

    /// Looks only at the members. An e-stop must not wait for `fleet.yaml` to be read, as other commands do
    /// for an unknown name.
    fn robot_named(&self, name: Option<&str>) -> Result<Option<Name>, Refusal> {
        let Some(name) = name else { return Ok(None) };
        let own = self.members.iter().filter(|member| member.is_robot()).map(Member::name);
        let names: Vec<_> =
            own.chain(self.hub.iter().flat_map(Hub::robots).map(|robot| &robot.name)).collect();
        let found = names.iter().find(|known| known.as_str() == name).map(|known| Some(Name::clone(known)));
        found.ok_or_else(|| {
            let next_step = fleet_config::did_you_mean(name, &names);
            Refusal::Invalid(format!("no robot is named {name:?}, and nothing was done; {next_step} Leave the name out for all robots"))
        })
    }
}

fn is_meant(member: &Member, only: Option<&Name>) -> bool {
    member.moves() && only.is_none_or(|name| name == member.name())
}

pub async fn gather(halts: Halts) -> Vec<(Name, HaltResult)> {
    let mut robots = Vec::new();
    for (name, halt) in halts {
        let halt =
            halt.await.unwrap_or_else(|_| Some(HaltResult::Unconfirmed("it left the fleet".to_owned())));
        robots.extend(halt.map(|halt| (name, halt)));
    }
    robots
}

/// What came of a `resume`.
#[derive(Default)]
pub struct Resumed {
    pub robots: Vec<String>,
    pub notes: Vec<String>,
    /// Why each robot that stays in e-stop does so.
    pub held: Vec<String>,
}

impl Resumed {
    fn into_answer(self) -> Result<String, Refusal> {
        let resumed = (!self.robots.is_empty()).then(|| format!("resumed {}", self.robots.join(", ")));
        let lines: Vec<_> = resumed.into_iter().chain(self.notes).chain(self.held.iter().cloned()).collect();
        match self.held.is_empty() {
            true if lines.is_empty() => Ok("nothing was in e-stop".to_owned()),
            true => Ok(lines.join("\n")),
            false => Err(Refusal::Failed(lines.join("\n"))),
        }
    }
}
