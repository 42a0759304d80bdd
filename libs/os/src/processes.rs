//! Finding and ending the processes of a fleet, without ever signalling a reused pid.
//! The facts come from `/proc`; where there is none, no process is found.

use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, SysconfVar, sysconf};
use serde::{Deserialize, Serialize};

/// The environment variable that holds [`Run::mark`] in every robot and service.
pub const MARK_VARIABLE: &str = "FLEET_RUN";

#[derive(Debug, Clone, PartialEq)]
pub struct Process {
    pub pid: i32,
    pub group: i32,
    /// Stopped by a signal.
    pub frozen: bool,
    /// The start time in clock ticks since boot. With the pid, it identifies a process even
    /// if pids are reused.
    started: u64,
    resident_pages: u64,
}

impl Process {
    /// Every process that has not yet ended.
    pub fn all() -> impl Iterator<Item = Self> {
        let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        entries.filter_map(|entry| Self::with_pid(entry.file_name().to_str()?.parse().ok()?))
    }

    pub fn with_pid(pid: i32) -> Option<Self> {
        Self::parse(pid, &String::from_utf8_lossy(&std::fs::read(format!("/proc/{pid}/stat")).ok()?))
    }

    fn parse(pid: i32, stat: &str) -> Option<Self> {
        // The name, in parentheses, may hold anything; `fields` starts at the third of proc_pid_stat(5).
        let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let field = |number: usize| fields.get(number - 3).copied();
        let state = field(3).filter(|state| !["Z", "X"].contains(state))?;
        Some(Self {
            pid,
            group: field(5)?.parse().ok()?,
            frozen: state == "T",
            started: field(22)?.parse().ok()?,
            resident_pages: field(24)?.parse().ok()?,
        })
    }

    pub fn resident_bytes(&self) -> u64 {
        let page = sysconf(SysconfVar::PAGE_SIZE).ok().flatten().unwrap_or(4096);
        self.resident_pages * page.unsigned_abs()
    }

    /// The value of a variable that the process was started with.
    pub fn variable(&self, name: &str) -> Option<String> {
        let environment = std::fs::read(format!("/proc/{}/environ", self.pid)).ok()?;
        let mut variables = environment.split(|byte| *byte == 0);
        let value = variables.find_map(|it| it.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
        Some(String::from_utf8_lossy(value).into_owned())
    }

    pub fn is_younger_than(&self, other: &Self) -> bool {
        self.started >= other.started
    }

    pub fn is_alive(&self) -> bool {
        Self::with_pid(self.pid).is_some_and(|now| now.started == self.started)
    }

    fn signal(&self, signal: Signal) {
        if self.is_alive() {
            let _ = kill(Pid::from_raw(self.pid), signal);
        }
    }
}

/// A process group: a child and all that it starts.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Group {
    pub pid: i32,
    started: u64,
    pub stop_timeout: Duration,
    pub kind: Kind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Robot,
    /// Ends after the robots, which may need it to come to rest.
    Service,
    Proxy,
}

/// Compares only the leader, since `stop_timeout` may change while the group runs.
impl PartialEq for Group {
    fn eq(&self, other: &Self) -> bool {
        (self.pid, self.started) == (other.pid, other.started)
    }
}

impl Group {
    pub fn led_by(child: &std::process::Child, stop_timeout: Duration, kind: Kind) -> Self {
        let pid = child.id().cast_signed();
        Self { pid, started: Process::with_pid(pid).map_or(0, |leader| leader.started), stop_timeout, kind }
    }

    /// Only the parent may call this: it knows that the id is still this group's while the
    /// group is not empty.
    pub fn signal(&self, signal: Signal) {
        let _ = killpg(Pid::from_raw(self.pid), signal);
    }

    pub fn is_empty(&self) -> bool {
        killpg(Pid::from_raw(self.pid), None) == Err(nix::Error::ESRCH)
    }

    pub fn is_frozen(&self) -> bool {
        Process::all().any(|process| process.group == self.pid && process.frozen)
    }

    fn has_leader(&self) -> bool {
        Process::with_pid(self.pid).is_some_and(|leader| leader.started == self.started)
    }
}

/// One `fleet up`, as it is recorded on disk for the next.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Run {
    version: u32,
    boot: String,
    /// A random id in each child's environment. It finds processes that left their group or
    /// outlived its leader.
    pub mark: String,
    pub groups: Vec<Group>,
    /// The supervisor's pid and start time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    supervisor: Option<(i32, u64)>,
}

impl Run {
    /// The `stop_timeout` of a process that is in none of the recorded groups.
    const STRAY_TIMEOUT: Duration = Duration::from_secs(2);

    pub fn new(mark: String) -> Self {
        let supervisor = Process::with_pid(Pid::this().as_raw()).map(|this| (this.pid, this.started));
        Self { version: 1, boot: boot_id(), mark, groups: Vec::new(), supervisor }
    }

    /// Whether the run's supervisor is alive, as when this record was copied from a running fleet's folder.
    pub fn has_live_supervisor(&self) -> bool {
        let is_alive = |(pid, started)| Process::with_pid(pid).is_some_and(|now| now.started == started);
        self.boot == boot_id() && self.supervisor.is_some_and(is_alive)
    }

    pub fn survivors(&self) -> Vec<Process> {
        if self.boot != boot_id() {
            return Vec::new();
        }
        let led: Vec<i32> =
            self.groups.iter().filter(|group| group.has_leader()).map(|group| group.pid).collect();
        let others = Process::all().filter(|process| process.pid != Pid::this().as_raw());
        others
            .filter(|it| led.contains(&it.group) || it.variable(MARK_VARIABLE).as_ref() == Some(&self.mark))
            .collect()
    }

    /// Whether the run's proxy is still at work, ending the robots in the ordinary way.
    pub fn has_working_proxy(&self) -> bool {
        let proxies = self.groups.iter().filter(|group| group.kind == Kind::Proxy && group.has_leader());
        proxies.filter_map(|group| Process::with_pid(group.pid)).any(|proxy| !proxy.frozen)
            && self.boot == boot_id()
    }

    pub async fn let_proxy_finish(&self) {
        // Three timeouts: for the proxy's stop calls, then the robots, then the services.
        let longest = self.groups.iter().map(|group| group.stop_timeout).max().unwrap_or_default();
        let deadline = Instant::now() + longest * 3;
        while self.has_working_proxy() && Instant::now() < deadline {
            tokio::time::sleep(POLL).await;
        }
    }

    /// Ends every survivor: `grace` to leave unasked, then SIGTERM, and SIGKILL at its
    /// `stop_timeout`. Returns those that even SIGKILL has not ended.
    pub async fn end(&self, grace: Duration) -> Vec<Process> {
        let is_service =
            |process: &Process| self.group_of(process).is_some_and(|group| group.kind == Kind::Service);
        let (services, robots): (Vec<_>, Vec<_>) = self.survivors().into_iter().partition(is_service);
        if services.is_empty() && robots.is_empty() {
            return Vec::new();
        }
        self.end_these(robots, grace).await;
        self.end_these(services, Duration::ZERO).await;
        // Kills what was forked meanwhile.
        for _ in 0..100 {
            let late = self.survivors();
            if late.is_empty() {
                break;
            }
            late.iter().for_each(|process| process.signal(Signal::SIGKILL));
            tokio::time::sleep(POLL).await;
        }
        self.survivors()
    }

    async fn end_these(&self, mut processes: Vec<Process>, grace: Duration) {
        let began = Instant::now();
        let mut is_terminated = false;
        while !processes.is_empty() {
            let waited = began.elapsed();
            if !is_terminated && waited >= grace {
                processes.iter().for_each(|process| process.signal(Signal::SIGTERM));
                is_terminated = true;
            }
            let timeout = |process: &Process| {
                self.group_of(process).map_or(Self::STRAY_TIMEOUT, |group| group.stop_timeout)
            };
            // A frozen process cannot stop by itself, and thawing it would run stale commands.
            let overdue = processes.extract_if(.., |process| process.frozen || waited >= timeout(process));
            overdue.for_each(|process| process.signal(Signal::SIGKILL));
            tokio::time::sleep(POLL).await;
            processes.retain(Process::is_alive);
        }
    }

    fn group_of(&self, process: &Process) -> Option<&Group> {
        self.groups.iter().find(|group| group.pid == process.group)
    }
}

/// The polling interval for processes that are not our children, whose exit raises no event.
const POLL: Duration = Duration::from_millis(20);

fn boot_id() -> String {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned()
}

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_name_cannot_confuse_the_parser() {
        let stat = "7 (a) Z 1 (b) T 1 9 9 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 555 1000 3 0";
        let expected = Process { pid: 7, group: 9, frozen: true, started: 555, resident_pages: 3 };
        assert_eq!(Process::parse(7, stat), Some(expected));
    }

    #[tokio::test]
    async fn a_reused_pid_is_not_a_survivor() {
        let mut child = crate::sys::in_own_session(Command::new("sleep").arg("60")).spawn().unwrap();
        let group = Group::led_by(&child, Duration::from_secs(5), Kind::Robot);
        let run = |group| Run { groups: vec![group], ..Run::new("unused".to_owned()) };

        assert_eq!(run(Group { started: group.started - 1, ..group }).survivors(), []);
        assert_eq!(Run { boot: "earlier".to_owned(), ..run(group) }.survivors(), []);
        assert_eq!(run(group).survivors().len(), 1);
        assert_eq!(run(group).end(Duration::ZERO).await, []);
        assert!(!child.wait().unwrap().success());
    }
}
