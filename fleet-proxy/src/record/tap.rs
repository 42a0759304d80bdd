//! Copies of what happens, for recordings. A reader that is behind loses events, and is told how many.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

use fleet_credentials::{Caller, Redactor};
use fleet_mcp::wire::{Json, Object, Outcome, Writer};

use super::Entry;

/// The bytes that may wait for one reader. One larger event still passes when nothing waits.
const MAX_BACKLOG: usize = 16 << 20;

/// Whether a reader gets the events of this robot, or with a caller, the calls of that caller to it.
type Filter = Box<dyn Fn(&str, Option<&Caller>) -> bool>;

pub struct Tap {
    wants: Filter,
    /// JSON objects, with commas between them.
    events: RefCell<Vec<u8>>,
    dropped: Cell<u64>,
}

impl Tap {
    pub fn wants(&self, robot: &str) -> bool {
        (self.wants)(robot, None)
    }

    pub fn push(&self, event: &[u8]) {
        let mut events = self.events.borrow_mut();
        if events.is_empty() {
            events.extend_from_slice(event);
        } else if events.len() + event.len() <= MAX_BACKLOG {
            events.push(b',');
            events.extend_from_slice(event);
        } else {
            self.dropped.update(|count| count + 1);
        }
    }

    /// `{"events": [...], "dropped": N}`, with all since the last time.
    pub fn take(&self) -> Option<Json> {
        let (events, end) = (self.events.take(), format!(r#"],"dropped":{}}}"#, self.dropped.take()));
        (!events.is_empty())
            .then(|| Json::encoded([br#"{"events":["#, &events[..], end.as_bytes()].concat().into()))
    }
}

#[derive(Default)]
pub struct Taps(RefCell<Vec<Weak<Tap>>>);

impl Taps {
    pub fn open(&self, wants: impl Fn(&str, Option<&Caller>) -> bool + 'static) -> Rc<Tap> {
        let tap =
            Rc::new(Tap { wants: Box::new(wants), events: RefCell::default(), dropped: Cell::default() });
        self.0.borrow_mut().push(Rc::downgrade(&tap));
        tap
    }

    /// Makes the event only if someone wants it.
    pub fn publish(&self, robot: &str, caller: Option<&Caller>, event: impl Fn() -> Vec<u8>) {
        let mut made = None;
        self.0.borrow_mut().retain(|tap| {
            let tap = tap.upgrade();
            if let Some(tap) = tap.as_ref().filter(|tap| (tap.wants)(robot, caller)) {
                tap.push(made.get_or_insert_with(&event));
            }
            tap.is_some()
        });
    }

    pub fn is_open_on(&self, robot: &str) -> bool {
        self.0.borrow().iter().filter_map(Weak::upgrade).any(|tap| tap.wants(robot))
    }

    pub(super) fn publish_call(&self, entry: &Entry<'_>, line: &[u8], redactor: &Redactor) {
        self.publish(entry.robot, entry.caller, || {
            let mut event = Writer::new(line.len());
            event
                .text("robot", entry.robot)
                .member("call", &Json::encoded(line.trim_ascii().to_vec().into()));
            if entry.has_secret {
                event.member("has_secret", &Json::literal("true"));
            }
            // The fleet's own tools answer with others' arguments and logs.
            if let Some(Outcome::Result(result)) =
                entry.answer.filter(|_| entry.robot != fleet_mcp::endpoint::FLEET)
            {
                let (result, images) = split_images(result);
                event.member("images", &images);
                if !entry.has_secret {
                    event.member("result", &redactor.value(&result.to_json()));
                }
            }
            event.finish()
        });
    }
}

/// A result whose pictures have no data, and the list of its whole pictures.
pub fn split_images(result: &Object) -> (Object, Json) {
    let (mut result, mut images) = (result.clone(), Vec::new());
    result.edit_items("content", |block| {
        if block.text("type").as_deref() == Some("image") {
            images.push(block.to_json().into_bytes());
            block.take("data");
        }
        true
    });
    (result, Json::encoded([b"[", &images.join(&b","[..])[..], b"]"].concat().into()))
}
