//! What the supervisor does about each message from the proxy.

use fleet_config::Name;
use fleet_ipc::command::Command;
use fleet_ipc::health::Alert;
use fleet_ipc::link::{FromProxy, ToProxy};
use fleet_os::processes::Group;
use tokio::sync::oneshot;

use super::fleet::Fleet;
use crate::lifecycle::Event;
use crate::process::member::{Declared, Member};

impl Fleet {
    pub fn on_proxy_message(&mut self, message: FromProxy) {
        let Self { members, context, latch, hub, .. } = self;
        match message {
            FromProxy::Ready { name, group, rests_itself, moves, declares_stop, rest_timeout } => {
                if let Some(member) = running(members, &name, group) {
                    member.estop.is_passive = !moves;
                    let has_lifeline = member.child.as_ref().is_some_and(|child| child.lifeline.is_some());
                    member.set_declared(
                        Declared { has_stop: declares_stop, rest_timeout, has_lifeline },
                        context,
                    );
                    member.follow_latch(latch, context);
                    member.handle(Event::Ready { rests_itself }, context);
                }
            }
            FromProxy::Unusable { name, group, fault } => {
                // A closed pipe usually means that the process died, and then its exit status says more.
                self.reap();
                if let Some(member) = running(&mut self.members, &name, group) {
                    member.handle(Event::Unusable(fault), &mut self.context);
                }
            }
            FromProxy::Detached { name, group, release } => running(members, &name, group)
                .into_iter()
                .for_each(|it| it.handle(Event::Detached(release.clone()), context)),
            FromProxy::Profile { name, profile } => {
                if let Some(member) = named(members, &name) {
                    member.profile = Some(profile);
                } else if let Some(hub) = hub {
                    hub.on_profile(&name, profile);
                }
            }
            FromProxy::Halted { name, count, halt } => {
                if let Some(member) = named(members, &name) {
                    member.on_halted(count, halt, context);
                }
            }
            FromProxy::ActedInEstop { name, count, action } => named(members, &name)
                .into_iter()
                .for_each(|member| member.on_allowed_action(count, action, context)),

            FromProxy::Unfinished { name, unfinished, stop_requested } => {
                if let Some(member) = named(members, &name) {
                    member.unfinished = unfinished;
                    if stop_requested {
                        member.estop.note_stop();
                    }
                } else if let Some(hub) = hub {
                    hub.on_unfinished(&name, unfinished, stop_requested);
                }
                // The action may have been sent just as its key ended.
                self.rest_if_key_ended(&name);
            }
            FromProxy::Device { name, device } => {
                let own = named(members, &name).map(|member| &mut member.device);
                if let Some(known) = own.or_else(|| Some(&mut hub.as_mut()?.robot(name.as_str())?.device)) {
                    context.note_device(name.as_str(), known, &device);
                    *known = device;
                }
            }
            FromProxy::Approvals(approvals) => self.approvals = approvals,
            FromProxy::Alert(Alert { kind, subject, text }) => context.alert(kind, &subject, text),
            FromProxy::Grants(grants) => self.store_grants(grants),
            FromProxy::Log { name, lines } => context.log.append(&name, lines),
            FromProxy::Keep { key, value } => context.proxy.keep(key, value),
            FromProxy::Warn { subject, warnings } => context.proxy.warn(subject, warnings),
            FromProxy::Pong(ping) => context.proxy.on_pong(ping),
            FromProxy::Ask { id, caller, command } => self.execute_for_proxy(id, &caller, command),
        }
    }

    fn execute_for_proxy(&mut self, id: u64, caller: &str, command: Command) {
        let ((responder, answer), generation) = (oneshot::channel(), self.context.proxy.generation);
        // The proxy has recorded what a caller asked for.
        match command {
            Command::Rest { .. } => self.execute_and_audit(command, caller, responder),
            _ => self.execute(command, caller, responder),
        }
        self.context.proxy.send(&ToProxy::Taken(id));
        tokio::task::spawn_local(self.after(answer, move |fleet, answer| {
            if let Some(answer) = answer.ok().filter(|_| generation == fleet.context.proxy.generation) {
                fleet.context.proxy.send(&ToProxy::Answer(id, answer));
            }
        }));
    }
}

fn named<'a>(members: &'a mut [Member], name: &Name) -> Option<&'a mut Member> {
    members.iter_mut().find(|member| member.name() == name)
}

/// The named member, if `group` is still its process. Messages about a replaced process are ignored.
fn running<'a>(members: &'a mut [Member], name: &Name, group: Group) -> Option<&'a mut Member> {
    named(members, name).filter(|member| member.group() == Some(group))
}
