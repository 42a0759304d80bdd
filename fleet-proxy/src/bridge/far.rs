//! At a hub: what a far robot's bridge does that others need not. Its pipes lead to the robot's host, whose proxy
//! answers as a stateless MCP server.

use std::time::Duration;

use fleet_config::Name;
use fleet_credentials::Caller;
use fleet_mcp::wire::{Json, Object};
use fleet_mcp::{Revision, far, key};
use serde_json::{Value, json};

use super::Bridge;
use super::handshake::{RequestError, await_answer};
use crate::wire::Profile;

const DECIDE_TIMEOUT: Duration = Duration::from_secs(10);

impl Bridge {
    pub fn is_far(&self) -> bool {
        self.robot().far.is_some()
    }

    pub fn host(&self) -> Option<Name> {
        self.robot().far.as_ref().map(|far| far.host.clone())
    }

    /// Approves or denies a call that waits on the host. `None` if no call waits there under this id.
    pub async fn decide_on_host(
        &self,
        id: &str,
        is_approved: bool,
        admin: &Caller,
    ) -> Option<Result<Value, String>> {
        let call = self.approvals().into_iter().find(|call| call["id"] == id)?;
        let params = Object::of(&json!({"id": id, "is_approved": is_approved}));
        let meta = Object::of(&json!({key::CALLER: {"name": admin.name, "role": admin.role}}));
        let (_, answer) = self.dispatcher().request_with(far::DECIDE, params, meta, Revision::NEWEST);
        Some(await_answer(&answer, DECIDE_TIMEOUT).await.map(|_| call).map_err(|error| match error {
            RequestError::Refused(_) => error.to_string(),
            RequestError::Unanswered(_) => "outcome unknown: the robot's host has not answered".to_owned(),
        }))
    }

    /// Asks again what the robot says of itself, since the stream outlasts the robot's processes.
    pub(super) async fn rediscover(&self) {
        if let (Ok(new), Some(old)) = (self.discover().await, self.profile()) {
            self.set_profile(Profile::clone(&old).redescribed(new));
        }
    }

    /// Puts a state's `at_ms` on this computer's clock.
    pub(super) fn on_own_clock(&self, mut state: Object) -> Object {
        let ahead = self.robot().far.as_ref().map(|far| far.clock_ahead_ms).filter(|ahead| *ahead != 0);
        if let Some((ahead, at_ms)) = ahead.zip(state.get("at_ms").and_then(Json::read::<i64>)) {
            state.set("at_ms", Json::of(&at_ms.saturating_sub(ahead)));
        }
        state
    }
}
