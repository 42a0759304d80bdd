//! Sessions. The id is signed and holds all that the handshake said, so it is good for any
//! proxy of this fleet. It tells clients apart; it is never a credential.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::rc::Rc;

use fleet_credentials::signer::Signer;
use fleet_mcp::Revision;
use fleet_mcp::wire::{Json, Object};
use fleet_os::random::random_word;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::wire::hide_tasks;

/// Most clients never end a session. Past this many for one robot, the least recently used lose their log
/// level and subscriptions; their ids stay valid.
const MAX_SESSIONS: usize = 4096;
/// Bounds the capabilities in a session id, which travels in a header of every request.
const MAX_CAPABILITIES: usize = 1024;
const MAX_CANCELLED: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Debug,
    Info,
    Notice,
    Warning,
    Error,
    Critical,
    Alert,
    Emergency,
}

#[derive(Debug)]
pub struct Session {
    pub id: String,
    /// The id of the caller who opened the session. No other caller may use it.
    pub owner: String,
    pub revision: Revision,
    pub capabilities: Json,
    pub client_info: Json,
    pub choices: RefCell<Choices>,
    /// Digests of the ids that the client cancelled last, for requests that wait outside a dispatcher.
    cancelled: RefCell<VecDeque<u64>>,
    last_use: Cell<u64>,
}

impl Session {
    pub fn note_cancelled(&self, id: &Json) {
        let mut cancelled = self.cancelled.borrow_mut();
        cancelled.truncate(MAX_CANCELLED - 1);
        cancelled.push_front(digest(id));
    }

    /// A new request may have the id of an old one.
    pub fn forget_cancelled(&self, id: &Json) {
        let id = digest(id);
        self.cancelled.borrow_mut().retain(|known| *known != id);
    }

    pub fn has_cancelled(&self, id: &Json) -> bool {
        self.cancelled.borrow().contains(&digest(id))
    }
}

/// An id may be as long as a request, so it is not kept itself.
fn digest(id: &Json) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(id.as_bytes())
}

/// What a session has asked for since its handshake. The supervisor keeps a copy for later proxies.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Choices {
    pub level: Option<Level>,
    pub subscriptions: BTreeSet<String>,
    pub has_ended: bool,
}

impl Session {
    /// Whether the client declared what it takes to answer this request.
    pub fn can_answer(&self, method: &str) -> bool {
        let capability = method.split('/').next().unwrap_or_default();
        !["sampling", "elicitation", "roots"].contains(&capability)
            || !self.capabilities.tree()[capability].is_null()
    }
}

pub struct Sessions {
    signer: Signer,
    /// The signing purpose. It names the robot, so that an id is valid for no other.
    purpose: String,
    known: HashMap<Box<[u8]>, Rc<Session>>,
    uses: u64,
}

impl Sessions {
    pub fn new(signer: Signer, robot: &str) -> Self {
        Self { signer, purpose: format!("session {robot}"), known: HashMap::new(), uses: 0 }
    }

    /// The id of a new session, from the params of `initialize`.
    pub fn issue(&self, owner: &str, revision: Revision, params: &Object) -> io::Result<String> {
        let mut capabilities: Map<String, Value> =
            params.get("capabilities").and_then(Json::read).unwrap_or_default();
        hide_tasks(&mut capabilities);
        if Json::of(&capabilities).as_bytes().len() > MAX_CAPABILITIES {
            let declared = ["sampling", "elicitation", "roots"]
                .into_iter()
                .filter(|name| capabilities.contains_key(*name));
            capabilities = declared.map(|name| (name.to_owned(), json!({}))).collect();
        }
        let info = params.get("clientInfo").map(Json::tree).unwrap_or_default();
        let [name, version] =
            ["name", "version"].map(|key| format!("{:.64}", info[key].as_str().unwrap_or("unknown")));
        let payload = Json::of(&(random_word()?, owner, revision, capabilities, name, version));
        Ok(self.signer.sign(&self.purpose, payload.as_bytes()))
    }

    pub fn find(&mut self, id: &[u8]) -> Option<Rc<Session>> {
        let session = self.known.get(id).cloned().or_else(|| self.restore(id))?;
        self.uses += 1;
        session.last_use.set(self.uses);
        let has_ended = session.choices.borrow().has_ended;
        (!has_ended).then_some(session)
    }

    pub fn subscriptions(&self) -> BTreeSet<String> {
        self.known.values().flat_map(|session| session.choices.borrow().subscriptions.clone()).collect()
    }

    fn restore(&mut self, id: &[u8]) -> Option<Rc<Session>> {
        let payload = self.signer.open(&self.purpose, id)?;
        let (_nonce, owner, revision, capabilities, name, version): (String, _, _, _, String, String) =
            serde_json::from_slice(&payload).ok()?;
        if self.known.len() >= MAX_SESSIONS {
            self.forget_unused();
        }
        let session = Rc::new(Session {
            id: String::from_utf8_lossy(id).into_owned(),
            owner,
            revision,
            capabilities,
            cancelled: RefCell::default(),
            client_info: Json::of(&json!({"name": name, "version": version})),
            choices: RefCell::default(),
            last_use: Cell::default(),
        });
        self.known.insert(id.into(), Rc::clone(&session));
        Some(session)
    }

    fn forget_unused(&mut self) {
        let mut last_uses: Vec<u64> = self.known.values().map(|session| session.last_use.get()).collect();
        let (_, &mut median, _) = last_uses.select_nth_unstable(self.known.len() / 2);
        // An open call or stream holds the other references.
        self.known.retain(|_, session| session.last_use.get() > median || Rc::strong_count(session) > 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_good_for_a_later_proxy_but_not_for_another_robot() {
        let signer = Signer::random().unwrap();
        let params = Object::of(
            &json!({"capabilities": {"roots": {}, "tasks": {}}, "clientInfo": {"name": "me", "version": "1"}}),
        );
        let id = Sessions::new(signer.clone(), "arm").issue("bearer", Revision::Jun2025, &params).unwrap();

        let session = Sessions::new(signer.clone(), "arm").find(id.as_bytes()).unwrap();
        assert_eq!(
            (session.revision, session.capabilities.tree()),
            (Revision::Jun2025, json!({"roots": {}}))
        );
        assert!(session.can_answer("roots/list") && !session.can_answer("sampling/createMessage"));
        assert!(Sessions::new(signer, "leg").find(id.as_bytes()).is_none());
    }

    #[test]
    fn a_cancellation_outlasts_the_next_one_but_not_a_new_request_of_its_id() {
        let mut sessions = Sessions::new(Signer::random().unwrap(), "arm");
        let id = sessions.issue("bearer", Revision::Jun2025, &Object::default()).unwrap();
        let (session, ids) = (sessions.find(id.as_bytes()).unwrap(), [1, 2, 3].map(|id| Json::of(&id)));
        ids.iter().for_each(|id| session.note_cancelled(id));
        session.forget_cancelled(&ids[1]);
        assert_eq!(ids.map(|id| session.has_cancelled(&id)), [true, false, true]);
    }

    #[test]
    fn the_table_is_bounded_and_spares_what_is_in_use() {
        let mut sessions = Sessions::new(Signer::random().unwrap(), "arm");
        let mut open = || {
            let id = sessions.issue("bearer", Revision::Jun2025, &Object::default()).unwrap();
            sessions.find(id.as_bytes()).unwrap()
        };
        let in_use = open();
        (0..MAX_SESSIONS).for_each(|_| drop(open()));
        assert!(sessions.known.len() < MAX_SESSIONS);
        assert!(Rc::ptr_eq(&in_use, &sessions.find(in_use.id.as_bytes()).unwrap()));
    }
}
