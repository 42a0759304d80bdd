//! Approving and denying. The latest decisions are kept, so that an admin who comes too late learns what happened.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use fleet_credentials::Caller;
use serde_json::{Value, json};

use crate::bridge::Bridge;
use crate::call::CallPath;

const KEPT: usize = 64;

#[derive(Default)]
pub struct Decisions(RefCell<VecDeque<Decision>>);

struct Decision {
    id: String,
    is_approved: bool,
    admin: String,
}

impl Decisions {
    pub async fn decide(
        &self,
        CallPath { robots, missions, .. }: &CallPath,
        id: &str,
        is_approved: bool,
        admin: &Caller,
    ) -> Result<Value, String> {
        let mut call = robots
            .reached_by(admin)
            .find_map(|bridge| bridge.decide(id, is_approved, &admin.name))
            .or_else(|| missions.decide(id, is_approved, admin));
        let has_it = |bridge: &Rc<Bridge>| call.is_none() && bridge.approval_ids().iter().any(|it| it == id);
        if let Some(far) = robots.reached_by(admin).find(has_it) {
            call = far.decide_on_host(id, is_approved, admin).await.transpose()?;
        }
        let call = call.ok_or_else(|| format!("no call waits as {id:.64}; {}", self.fate_of(id)))?;
        let mut kept = self.0.borrow_mut();
        kept.truncate(KEPT - 1);
        kept.push_front(Decision { id: id.to_owned(), is_approved, admin: admin.name.clone() });
        Ok(json!({"status": if is_approved { "approved" } else { "denied" }, "call": call}))
    }

    fn fate_of(&self, id: &str) -> String {
        match self.0.borrow().iter().find(|decision| decision.id == id) {
            Some(Decision { is_approved: true, admin, .. }) => {
                format!(
                    "{admin} approved it first, so the call went ahead; stop the robot if it must not run"
                )
            }
            Some(Decision { admin, .. }) => format!("{admin} denied it first, so it was not sent"),
            None => "it may have ended or gone ahead already, and `fleet approvals` lists those that wait"
                .to_owned(),
        }
    }
}
