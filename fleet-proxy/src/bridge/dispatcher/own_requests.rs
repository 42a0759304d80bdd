//! The bridge's own requests to the robot: the handshake, lists, subscriptions and stops.

use fleet_credentials::keys::Role;
use fleet_mcp::endpoint::FLEET;
use fleet_mcp::wire::{Json, Object, Request};
use fleet_mcp::{Revision, far, key};
use serde_json::json;

use super::{Dispatcher, cancellation};
use crate::bridge::mailbox::{self, Receiver};

/// Past this many, requests that nobody waits for any more are forgotten.
const MAX_UNANSWERED: usize = 64;

impl Dispatcher {
    /// Sends a request at once, even while clients' calls may not pass. The receiver ends
    /// if the process does.
    pub fn request(&mut self, method: &str, params: Object, revision: Revision) -> (u64, Receiver) {
        self.request_with(method, params, Object::default(), revision)
    }

    /// Like [`Self::request`], with more keys in its `_meta`.
    pub fn request_with(
        &mut self,
        method: &str,
        params: Object,
        meta: Object,
        revision: Revision,
    ) -> (u64, Receiver) {
        let (id, (mailbox, receiver)) = (self.ids.next(), mailbox::open());
        let mut request = Request::new(Some(Json::of(&id)), method, params);
        if !revision.has_sessions() {
            request.meta = Object::of(&json!({
                key::PROTOCOL_VERSION: revision.as_str(),
                key::CLIENT_CAPABILITIES: {},
                key::CLIENT_INFO: fleet_mcp::identity(),
            }));
        }
        meta.iter().for_each(|(key, value)| request.meta.set(key.to_vec(), value.clone()));
        self.sent(None).into_iter().for_each(|sent| request.meta.set(far::SENT, Json::of(&sent)));
        if method == "tools/call" {
            request.meta.set(key::CALLER, Json::of(&json!({"name": FLEET, "role": Role::Admin})));
        }
        if let Some(link) = &mut self.link {
            if link.own.len() >= MAX_UNANSWERED {
                link.own.retain(|_, waiter| !waiter.is_abandoned());
            }
            link.own.insert(id, mailbox);
            link.outbox.push(Some(id), request.encode());
            self.wakers.write.notify_one();
        }
        (id, receiver)
    }

    pub fn announce_initialized(&mut self) {
        self.tell_robot(Request::new(None, "notifications/initialized", Object::default()).encode());
    }

    pub fn has_robot_read(&mut self, id: u64) -> bool {
        self.link.as_mut().is_some_and(|link| {
            link.outbox.forget_read();
            !link.outbox.is_unread(id)
        })
    }

    pub fn is_listening(&self) -> bool {
        self.link.as_ref().is_some_and(|link| link.listening.is_some())
    }

    /// Switches from the old listen to the new at its acknowledgement, so that no event is lost or doubled.
    pub(super) fn on_acknowledged(&mut self, id: u64, acknowledgement: &Request) {
        let Some(link) = &mut self.link else { return };
        let Some(waiter) = link.own.remove(&id) else { return };
        waiter.offer(acknowledgement.encode(), usize::MAX);
        if let Some(old) = link.listening.replace(id) {
            self.tell_robot(cancellation(old));
        }
    }

    /// A robot ends a listen with a reply or with a cancellation.
    pub(super) fn on_listen_ended(&mut self, id: u64) {
        if self.link.as_mut().and_then(|link| link.listening.take_if(|listening| *listening == id)).is_some()
        {
            self.wakers.resync.notify_one();
        }
    }
}
