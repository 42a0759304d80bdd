//! The fleet as `fleet status` shows it.

use std::time::Instant;

use fleet_ipc::command::{MemberStatus, ProcessStatus, State, Status};
use fleet_os::processes::Process;

use super::fleet::Fleet;
use crate::hub::Hub;
use crate::process::member::Member;

impl Fleet {
    /// Memory is summed over `processes`; pass none to leave it out.
    pub fn status(&self, processes: &[Process]) -> Status {
        let memory = |counts: &dyn Fn(&Process) -> bool| {
            processes
                .iter()
                .filter(|process| counts(process))
                .map(Process::resident_bytes)
                .reduce(|a, b| a + b)
        };
        let of_group = |running: Option<(i32, Instant)>, restarts| ProcessStatus {
            pid: running.map(|(pid, _)| pid),
            uptime_seconds: running.map(|(_, started)| started.elapsed().as_secs()),
            memory_bytes: running.and_then(|(pid, _)| memory(&|process| process.group == pid)),
            restarts,
        };
        let of_member = |member: &Member| MemberStatus {
            name: member.name().clone(),
            state: member.life.state(),
            process: of_group(
                member.child.as_ref().map(|child| (child.group.pid, child.started)),
                member.life.restarts,
            ),
            device: member.device.status(member.life.state() == State::Ready),
            estop: member.estop.is_latched,
            unconfirmed: member.estop.doubt(),
            claim: member.claim.at(Instant::now()).map(|claim| claim.status()),
            endpoint: member.is_robot().then(|| format!("/{}/mcp", member.name())),
            last_exit: member.last_exit.clone(),
            last_stderr: member.last_stderr.clone(),
            host: None,
            estop_on_host: false,
            on_link_loss: member.on_link_loss(),
        };
        let (mut robots, services): (Vec<_>, _) =
            self.members.iter().map(of_member).partition(|member| member.endpoint.is_some());
        let (hosts, far_robots) = self.hub.as_ref().map(Hub::status).unwrap_or_default();
        robots.extend(far_robots);
        let no_server = self.hub.as_ref().and(self.context.relay.trouble()).map(|why| {
            format!("no host can be reached, since the NATS server cannot be used ({why}); see `fleet logs`")
        });
        let (proxy, own_pid) = (&self.context.proxy, std::process::id().cast_signed());
        let unconfirmed = |member: &Member| {
            let left_moving = || {
                format!("{} is not confirmed at rest since its hub was lost; check the device", member.name())
            };
            let unconfirmed = member
                .estop
                .unconfirmed()
                .map(|why| format!("the e-stop of {} is unconfirmed: {why}", member.name()));
            unconfirmed.or(member.estop.is_left_moving().then(left_moving))
        };
        let upgrade = proxy.was_replaced_on_disk().then(|| {
            "fleet's executables were replaced on disk; the supervisor and the proxy stay at the old version \
             until `fleet down` and `fleet up`"
                .to_owned()
        });
        Status {
            url: self.context.url.clone(),
            tunnel_url: self.tunnel_url.clone(),
            file: self.config.file.display().to_string(),
            supervisor: ProcessStatus {
                memory_bytes: memory(&|process| process.pid == own_pid),
                ..of_group(Some((own_pid, self.started)), 0)
            },
            proxy: of_group(
                proxy.group_and_start().map(|(group, started)| (group.pid, started)),
                proxy.generation,
            ),
            robots,
            services,
            approvals: self.approvals.clone(),
            hosts,
            hub: self.hub_status(),
            warnings: upgrade
                .into_iter()
                .chain(self.members.iter().filter_map(unconfirmed))
                .chain(self.members.iter().filter_map(|member| member.child.as_ref()?.tunnel_warning.clone()))
                .chain(self.strays(processes))
                .chain(no_server)
                .chain(self.hub.iter().flat_map(Hub::warnings))
                .chain(self.joined.iter().flat_map(|joined| joined.refusals.clone()))
                .chain(self.context.log.troubles())
                .chain(self.storage.trouble.clone())
                .chain(proxy.warnings())
                .chain(self.config.notes.clone())
                .collect(),
        }
    }

    /// Warns of each helper that left its robot's process group, and so has outlived the process that started it.
    fn strays(&self, processes: &[Process]) -> Vec<String> {
        let has_ended_any = self.members.iter().any(|member| !member.past_tokens.is_empty());
        let this =
            processes.iter().find(|it| it.pid == std::process::id().cast_signed()).filter(|_| has_ended_any);
        let is_suspect = |process: &&Process| {
            this.is_some_and(|this| process.is_younger_than(this))
                && self.context.run.groups.iter().all(|group| group.pid != process.group)
        };
        let describe = |process: &Process| {
            let (token, pid) = (process.variable(fleet_lifeline::TOKEN_VARIABLE)?, process.pid);
            let robot = self.members.iter().find(|member| member.past_tokens.contains(&token))?.name();
            Some(format!(
                "an earlier process of {robot} has left a helper running as pid {pid}, which may still hold the device; end it with `kill {pid}`"
            ))
        };
        processes.iter().filter(is_suspect).filter_map(describe).collect()
    }
}
