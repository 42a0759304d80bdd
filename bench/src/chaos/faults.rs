//! Kills and freezes the fleet's processes, and restarts robots as an operator would.

use std::collections::BTreeMap;
use std::process::{Child, Stdio};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use fastrand::Rng;
use nix::sys::signal::Signal;

use super::strays::Strays;
use crate::fleet::{Fleet, Status};
use crate::processes::{Process, descendants};
use crate::report::print_table;
use crate::{Result, children};

const MAX_PAUSE_MS: u64 = 200;
/// Some thaws come before the fleet has noticed, and some while it is stopping the process.
const MAX_FREEZE_MS: u64 = 2500;
/// Every client is cut off for up to a second after each of the proxy's, so they are the rarer faults.
const ONE_IN_HITS_PROXY: usize = 7;
const ONE_IN_RESTARTS: u8 = 10;
const POLL: Duration = Duration::from_millis(50);
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Kill,
    Freeze,
    FreezeAndThaw,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    Robot,
    Proxy,
}

pub struct Saboteur<'a> {
    pub strays: Strays,
    fleet: &'a Fleet,
    rng: Rng,
    hits: BTreeMap<(Target, Fault), usize>,
    restarting: Vec<(String, Child)>,
    restarts: usize,
}

impl<'a> Saboteur<'a> {
    pub fn new(fleet: &'a Fleet, rng: Rng) -> Self {
        let (strays, hits) = Default::default();
        Self { strays, fleet, rng, hits, restarting: Vec::new(), restarts: 0 }
    }

    pub fn hits(&self) -> usize {
        self.hits.values().sum()
    }

    /// The proxy's share is fixed, so that a short run has it too.
    pub fn strike_until(&mut self, total: usize, spares_proxy: bool) -> Result<()> {
        while self.hits() < total {
            let is_proxys_turn = !spares_proxy && self.hits() % ONE_IN_HITS_PROXY == 1;
            let target = if is_proxys_turn { Target::Proxy } else { Target::Robot };
            let fault = match self.rng.u8(..4) {
                0 => Fault::Freeze,
                1 => Fault::FreezeAndThaw,
                _ => Fault::Kill,
            };
            // How often a strike misses depends on timing, and must not change the faults that follow.
            let mut rng = self.rng.fork();
            sleep(Duration::from_millis(rng.u64(..MAX_PAUSE_MS)));
            self.until("nothing was left to hit", |this, status, processes| {
                if rng.u8(..ONE_IN_RESTARTS) == 0 && !is_proxys_turn {
                    this.restart(&status.robots[rng.usize(..status.robots.len())].name)?;
                }
                let victim = choose_victim(target, fault, status, processes, &mut rng);
                Ok(victim.is_some_and(|victim| strike(victim, fault, &mut rng)))
            })?;
            *self.hits.entry((target, fault)).or_default() += 1;
            if self.hits().is_multiple_of(100) {
                eprintln!("{} faults", self.hits());
            }
        }
        Ok(())
    }

    /// What is frozen for good is the fleet's to replace.
    pub fn await_recovery(&mut self) -> Result<()> {
        self.until("the fleet did not recover", |this, status, processes| {
            let is_running = |pid| processes.iter().any(|process| Some(process.pid) == pid);
            Ok(this.restarting.is_empty()
                && is_running(status.proxy.pid())
                && status.robots.iter().all(|robot| robot.state == "ready" && is_running(robot.pid()))
                && !processes.iter().any(|process| process.is_frozen))
        })
    }

    pub fn print_faults(&self) {
        let row = |(name, target): (&str, Target)| {
            let [killed, frozen, thawed] = [Fault::Kill, Fault::Freeze, Fault::FreezeAndThaw]
                .map(|fault| self.hits.get(&(target, fault)).unwrap_or(&0).to_string());
            [name.to_owned(), killed, frozen, thawed]
        };
        let targets = [("a robot", Target::Robot), ("the proxy", Target::Proxy)];
        print_table(["Faults that hit", "Killed", "Frozen", "Frozen, with a thaw due"], targets.map(row));
        println!("`fleet restart` ran {} times among them.\n", self.restarts);
    }

    /// Watches the fleet, and cuts backoff short so that faults keep finding live robots.
    fn until(
        &mut self,
        complaint: &str,
        mut is_done: impl FnMut(&mut Self, &Status, &[Process]) -> Result<bool>,
    ) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            let (status, processes) = (self.fleet.status()?, descendants(nix::unistd::Pid::this()));
            self.strays.look(&status, &processes);
            self.restarting.retain_mut(|(_, command)| matches!(command.try_wait(), Ok(None)));
            for robot in status.robots.iter().filter(|robot| robot.state == "backoff") {
                if self.restarting.iter().all(|(name, _)| *name != robot.name) {
                    self.restart(&robot.name)?;
                }
            }
            if is_done(self, &status, &processes)? {
                return Ok(());
            }
            sleep(POLL);
        }
        let status = self.fleet.run(&["status"])?;
        Err(format!("{complaint} within {PATIENCE:?}\n{}", String::from_utf8_lossy(&status)).into())
    }

    /// The command may well fail, since faults go on while it runs; it only has to end.
    fn restart(&mut self, robot: &str) -> Result<()> {
        let mut command = self.fleet.command(&["restart", robot]);
        self.restarting
            .push((robot.to_owned(), command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?));
        self.restarts += 1;
        Ok(())
    }
}

/// Behind a shell, a kill may hit the shell and leave the driver.
fn choose_victim<'p>(
    target: Target,
    fault: Fault,
    status: &Status,
    processes: &'p [Process],
    rng: &mut Rng,
) -> Option<&'p Process> {
    let member = match target {
        Target::Robot => rng.choice(&status.robots)?,
        Target::Proxy => &status.proxy,
    };
    let group = member.pid()?;
    let may_hit_leader = target == Target::Proxy || fault == Fault::Kill;
    let is_fair = |process: &&Process| {
        let is_wanted = process.name == children::COUNTING || (may_hit_leader && process.pid == group);
        process.group == group && is_wanted && !process.is_frozen
    };
    rng.choice(processes.iter().filter(is_fair).collect::<Vec<_>>())
}

/// Whether it hit.
fn strike(victim: &Process, fault: Fault, rng: &mut Rng) -> bool {
    let has_hit = victim.signal(if fault == Fault::Kill { Signal::SIGKILL } else { Signal::SIGSTOP });
    if has_hit && fault == Fault::FreezeAndThaw {
        let (victim, freeze) = (victim.clone(), Duration::from_millis(rng.u64(..MAX_FREEZE_MS)));
        thread::spawn(move || {
            sleep(freeze);
            victim.signal(Signal::SIGCONT)
        });
    }
    has_hit
}
