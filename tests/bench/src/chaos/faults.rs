//! Kills and freezes the fleet's processes, stalls its files, and restarts robots as an operator would.

use std::collections::BTreeMap;
use std::process::{Child, Stdio};
use std::rc::Rc;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use fastrand::Rng;
use nix::sys::signal::Signal;

use super::outages::Outages;
use super::stall::Stall;
use super::strays::Strays;
use crate::fleet::{Fleet, Member, Status};
use crate::processes::{Process, descendants};
use crate::report::print_table;
use crate::{Result, children, clock};

/// From the start of one fault to the next, so that a slow machine takes hardly longer.
const MAX_INTERVAL_MS: u64 = 120;
/// Some thaws come before the fleet has noticed, and some while it is stopping the process.
const MAX_FREEZE_MS: u64 = 2500;
/// Longer than an action waits for the audit.
const MAX_STALL_MS: u64 = 4000;
/// The faults that concern every client take turns, and are the rarer ones.
const FLEET_WIDE: [Target; 9] = {
    use Target::{Audit, Logs, Proxy, Supervisor};
    // Most stalls of the audit must end before the proxy is hit again, or its lines would always be lost.
    [Proxy, Supervisor, Proxy, Logs, Proxy, Audit, Supervisor, Logs, Logs]
};
const ONE_IN_FLEET_WIDE: usize = 12;
const ONE_IN_RESTARTS: u8 = 10;
/// Python needs seconds to start, so its robot is spared all but one in this many strikes.
const ONE_IN_PYTHON: u8 = 6;
const POLL: Duration = Duration::from_millis(20);
/// Asking for the status costs more than a fault, so several go by one answer.
const STATUS_LIFETIME: Duration = Duration::from_millis(150);
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Kill,
    Freeze,
    FreezeAndThaw,
    Stall,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Target {
    Robot,
    /// A fault for a robot that happened to hit the one on the Python kit.
    Python,
    Proxy,
    Supervisor,
    /// The trail of calls. Its stall begins with a kill of the proxy, since only a new one opens it anew.
    Audit,
    /// One log, or the trail of admin acts.
    Logs,
}

pub struct Saboteur<'a> {
    pub strays: Strays,
    pub outages: Outages,
    fleet: &'a Fleet,
    rng: Rng,
    hits: BTreeMap<(Target, Fault), usize>,
    restarting: Vec<(String, Child)>,
    restarts: usize,
    stalls: Vec<(Target, Stall)>,
    /// How many stalls made a writer wait.
    felt_stalls: usize,
    /// A frozen supervisor gives no status, and faults go on by its last one.
    status: Rc<Status>,
    status_due: Instant,
}

impl<'a> Saboteur<'a> {
    pub fn new(fleet: &'a Fleet, status: Status, rng: Rng) -> Self {
        let (strays, outages, hits, restarting, stalls) = Default::default();
        let status = Rc::new(status);
        Self {
            strays,
            outages,
            fleet,
            rng,
            hits,
            restarting,
            restarts: 0,
            stalls,
            felt_stalls: 0,
            status,
            status_due: Instant::now(),
        }
    }

    pub fn hits(&self) -> usize {
        self.hits.values().sum()
    }

    pub fn strike_until(&mut self, total: usize, spares_proxy: bool) -> Result<()> {
        while self.hits() < total {
            let target = match target_of(self.hits()) {
                Target::Proxy | Target::Audit if spares_proxy => Target::Robot,
                target => target,
            };
            let fault = match (target, self.rng.u8(..4)) {
                (Target::Audit | Target::Logs, _) => Fault::Stall,
                // Nothing but an e-stop would wake or replace the supervisor.
                (Target::Supervisor, _) | (_, 0) => Fault::FreezeAndThaw,
                (_, 1) => Fault::Freeze,
                _ => Fault::Kill,
            };
            // How often a strike misses depends on timing, and must not change the faults that follow.
            let mut rng = self.rng.fork();
            let next = Instant::now() + Duration::from_millis(rng.u64(..MAX_INTERVAL_MS));
            let mut hit = target;
            self.until("nothing was left to hit", |this, status, processes| {
                if rng.u8(..ONE_IN_RESTARTS) == 0 && target == Target::Robot {
                    this.restart(&status.robots[rng.usize(..status.robots.len())].name)?;
                }
                if fault == Fault::Stall {
                    return this.stall(target, processes, &mut rng);
                }
                let victim = rng.choice(this.victims(target, fault, processes));
                let is_python = victim.is_some_and(|victim| victim.name == children::COUNTING_PYTHON);
                hit = if is_python { Target::Python } else { target };
                let victim = victim.filter(|_| !is_python || rng.u8(..ONE_IN_PYTHON) == 0);
                Ok(victim.is_some_and(|victim| strike(victim, fault, &mut rng)))
            })?;
            *self.hits.entry((hit, fault)).or_default() += 1;
            if self.hits().is_multiple_of(100) {
                eprintln!("{} faults", self.hits());
            }
            sleep(next.saturating_duration_since(Instant::now()));
        }
        Ok(())
    }

    /// What is frozen for good is the fleet's to replace.
    pub fn await_recovery(&mut self) -> Result<()> {
        self.until("the fleet did not recover", |this, status, processes| {
            let is_running = |pid| processes.iter().any(|process| Some(process.pid) == pid);
            Ok(this.restarting.is_empty()
                && this.stalls.is_empty()
                && is_running(status.proxy.pid())
                && status.robots.iter().all(|robot| robot.state == "ready" && is_running(robot.pid()))
                && !processes.iter().any(|process| process.is_frozen))
        })
    }

    pub fn print_faults(&self) {
        let row = |(name, target): (&str, Target)| {
            let [killed, frozen, thawed, stalled] =
                [Fault::Kill, Fault::Freeze, Fault::FreezeAndThaw, Fault::Stall]
                    .map(|fault| self.hits.get(&(target, fault)).map_or(String::new(), usize::to_string));
            [name.to_owned(), killed, frozen, thawed, stalled]
        };
        let targets = [
            ("a robot", Target::Robot),
            ("the Python robot", Target::Python),
            ("the proxy", Target::Proxy),
            ("the supervisor", Target::Supervisor),
            ("the audit", Target::Audit),
            ("a log", Target::Logs),
        ];
        print_table(
            ["Faults that hit", "Killed", "Frozen", "Frozen, with a thaw due", "Stalled"],
            targets.map(row),
        );
        println!(
            "`fleet restart` ran {} times among them. {} stalls made a writer wait.\n",
            self.restarts, self.felt_stalls
        );
    }

    /// Watches the fleet, and cuts backoff short so that faults keep finding live robots.
    fn until(
        &mut self,
        complaint: &str,
        mut is_done: impl FnMut(&mut Self, &Status, &[Process]) -> Result<bool>,
    ) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            let processes = self.look()?;
            let status = Rc::clone(&self.status);
            if is_done(self, &status, &processes)? {
                return Ok(());
            }
            sleep(POLL);
        }
        let status = self.fleet.run(&["status"])?;
        Err(format!("{complaint} within {PATIENCE:?}\n{}", String::from_utf8_lossy(&status)).into())
    }

    fn look(&mut self) -> Result<Vec<Process>> {
        let is_frozen =
            Process::with_pid(self.fleet.supervisor.pid()).is_some_and(|process| process.is_frozen);
        let is_fresh = !is_frozen && self.status_due <= Instant::now();
        if is_fresh {
            self.status = Rc::new(self.fleet.status()?);
            self.status_due = Instant::now() + STATUS_LIFETIME;
        }
        let (status, since) = (Rc::clone(&self.status), clock::now());
        let processes = descendants(nix::unistd::Pid::this());
        if let Some(proxy) = processes.iter().find(|process| Some(process.pid) == status.proxy.pid()) {
            self.outages.see_proxy(proxy, since);
        }
        self.restarting.retain_mut(|(_, command)| matches!(command.try_wait(), Ok(None)));
        self.stalls.retain_mut(|(target, stall)| {
            let Some(was_felt) = stall.poll() else { return true };
            self.felt_stalls += usize::from(was_felt);
            if *target == Target::Audit {
                self.outages.audit_stalls.push(stall.began..clock::now());
            }
            false
        });
        if is_fresh {
            self.strays.look(&status, &processes);
            for robot in status.robots.iter().filter(|robot| robot.state == "backoff") {
                if self.restarting.iter().all(|(name, _)| *name != robot.name) {
                    self.restart(&robot.name)?;
                }
            }
        }
        Ok(processes)
    }

    /// Behind a shell, a kill may hit the shell and leave the driver.
    fn victims<'p>(&self, target: Target, fault: Fault, processes: &'p [Process]) -> Vec<&'p Process> {
        let groups: Vec<_> = self.status.robots.iter().filter_map(Member::pid).collect();
        let is_wanted = |process: &Process| match target {
            Target::Supervisor => process.pid == self.fleet.supervisor.pid(),
            Target::Proxy => Some(process.pid) == self.status.proxy.pid(),
            _ if [children::COUNTING, children::COUNTING_PYTHON].contains(&&*process.name) => {
                groups.contains(&process.group)
            }
            _ => fault == Fault::Kill && groups.contains(&process.pid),
        };
        processes.iter().filter(|process| is_wanted(process) && !process.is_frozen).collect()
    }

    /// Whether it hit.
    fn stall(&mut self, target: Target, processes: &[Process], rng: &mut Rng) -> Result<bool> {
        let (state, length) = (self.fleet.state_folder(), Duration::from_millis(rng.u64(..MAX_STALL_MS)));
        let stall = match (target, rng.u8(..3)) {
            (Target::Audit, _) => {
                let Some(proxy) = self.victims(Target::Proxy, Fault::Kill, processes).pop() else {
                    return Ok(false);
                };
                let aside = state.join(format!("audit/calls-before-fault-{}.jsonl", self.hits()));
                let stall = Stall::begin_on_replacement(&state.join("audit/calls.jsonl"), &aside, length)?;
                stall.inspect(|_| _ = proxy.signal(Signal::SIGKILL))
            }
            (_, 0) => Stall::begin(&state.join("audit/admin.jsonl"), length)?,
            _ => {
                let robot = &self.status.robots[rng.usize(..self.status.robots.len())].name;
                Stall::begin(&state.join(format!("logs/{robot}.log")), length)?
            }
        };
        Ok(stall.map(|stall| self.stalls.push((target, stall))).is_some())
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

/// The first fleet-wide faults come in quick succession, so that a short run has every kind.
fn target_of(fault: usize) -> Target {
    let one_in = if fault < 2 * FLEET_WIDE.len() { 2 } else { ONE_IN_FLEET_WIDE };
    if fault % one_in == 1 { FLEET_WIDE[fault / one_in % FLEET_WIDE.len()] } else { Target::Robot }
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
