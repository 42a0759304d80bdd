//! Keeps the cached lists, and the bridge's subscriptions at the robot, in line with what is wanted.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use fleet_mcp::wire::{Json, Object, Outcome};
use fleet_mcp::{Revision, code};
use serde_json::json;

use super::Bridge;
use super::attachment::Attachment;
use super::handshake::{OPTIONAL_TIMEOUT, RequestError};
use crate::wire::{List, Profile};

const MAX_PAGES: usize = 100;
/// The pause between rounds, so that a robot that keeps announcing changes or ending listens
/// causes no busy loop.
const PAUSE: Duration = Duration::from_millis(100);

/// The resources that the robot has been asked to report on.
#[derive(Default)]
pub struct Subscribed {
    uris: BTreeSet<String>,
    /// The robot has refused a listen for list changes alone, so asking again is no use.
    refuses_to_listen: bool,
}

/// The robot's answer for each resource that it will not report on.
pub type Refused = BTreeMap<String, Outcome>;

impl Bridge {
    pub(super) async fn keep_in_sync(&self) {
        let wakers = Rc::clone(&self.dispatcher().wakers);
        loop {
            self.update_subscriptions().await;
            let stale = std::mem::take(&mut self.dispatcher().stale);
            if self.is_far() && stale.contains(&List::Tools) {
                self.rediscover().await;
            }
            for list in stale {
                let Some(profile) = self.profile() else { break };
                // No capability tells whether a server with resources knows of templates.
                if !profile.offers(list) || (list == List::Templates && profile.is_fragile) {
                    continue;
                }
                if let Some(items) = self.fetch(list, profile.revision, self.robot().call_timeout).await {
                    // A far robot's list may have changed while its host was out of reach.
                    let is_news = self.is_far() && profile.list(list).is_some_and(|old| *old != items);
                    let mut profile = Profile::clone(&profile);
                    profile.set_list(list, items);
                    self.set_profile(profile);
                    if is_news {
                        self.dispatcher().announce_change(list);
                    }
                }
            }
            tokio::time::sleep(PAUSE).await;
            wakers.resync.notified().await;
        }
    }

    /// All pages of a list as one array; `None` if the robot will not give them, or they are too many.
    pub(super) async fn fetch(&self, list: List, revision: Revision, timeout: Duration) -> Option<Json> {
        let (mut items, mut size, mut params) = (Vec::new(), 0, json!({}));
        for _ in 0..MAX_PAGES {
            let page = self.ask(list.method(), params, revision, timeout).await.ok()?;
            items.extend(page.get(list.key())?.items()?);
            size += page.size();
            match page.text("nextCursor").filter(|cursor| !cursor.is_empty()) {
                _ if size > self.dispatcher().limits.max_reply => break,
                Some(cursor) => params = json!({"cursor": cursor}),
                None => return Some(Json::of(&items)),
            }
        }
        self.dispatcher().call_log.warn(&format!(
            "{} is over {MAX_PAGES} pages or limits.max_reply, and is not cached",
            list.method()
        ));
        None
    }

    /// Updates the subscriptions at the robot. One that is down gets them when it returns,
    /// so none is refused.
    pub async fn update_subscriptions(&self) -> Refused {
        let attachment = self.attachment.borrow().clone().filter(|_| self.dispatcher().is_open());
        match attachment {
            Some(attachment) => self.subscribe(&attachment).await,
            None => Refused::new(),
        }
    }

    pub(super) async fn subscribe(&self, attachment: &Attachment) -> Refused {
        let mut subscribed = attachment.subscribed.lock().await;
        let is_current =
            self.attachment.borrow().as_deref().is_some_and(|current| std::ptr::eq(current, attachment));
        let Some(profile) = self.profile().filter(|_| is_current) else { return Refused::new() };
        let mut wanted = self.sessions.borrow().subscriptions();
        wanted.extend(self.dispatcher().subscribers.uris().cloned());
        if profile.revision.has_sessions() {
            self.subscribe_each(&mut subscribed, &wanted, profile.revision).await
        } else {
            self.listen(&mut subscribed, wanted, &profile).await
        }
    }

    async fn subscribe_each(
        &self,
        subscribed: &mut Subscribed,
        wanted: &BTreeSet<String>,
        revision: Revision,
    ) -> Refused {
        for uri in &subscribed.uris - wanted {
            subscribed.uris.remove(&uri);
            self.dispatcher().request("resources/unsubscribe", Object::of(&json!({"uri": uri})), revision);
        }
        let mut refused = Refused::new();
        for uri in wanted - &subscribed.uris {
            match self.ask("resources/subscribe", json!({"uri": uri}), revision, OPTIONAL_TIMEOUT).await {
                // Silence is no refusal: a robot that is busy with a call will come to it.
                Ok(_) | Err(RequestError::Unanswered(_)) => drop(subscribed.uris.insert(uri)),
                Err(RequestError::Refused(refusal)) => drop(refused.insert(uri, refusal)),
            }
        }
        refused
    }

    async fn listen(
        &self,
        subscribed: &mut Subscribed,
        wanted: BTreeSet<String>,
        profile: &Profile,
    ) -> Refused {
        let announces = |list: &List| profile.capabilities[list.capability()]["listChanged"] == true;
        let mut filter: serde_json::Map<_, _> = List::ANNOUNCED
            .into_iter()
            .filter(announces)
            .map(|list| (list.filter_key(), true.into()))
            .collect();
        let is_listening = self.dispatcher().is_listening();
        let has_nothing_to_ask = wanted.is_empty() && (filter.is_empty() || subscribed.refuses_to_listen);
        if (is_listening && wanted == subscribed.uris) || (!is_listening && has_nothing_to_ask) {
            return Refused::new();
        }
        if !wanted.is_empty() {
            filter.insert("resourceSubscriptions".to_owned(), json!(wanted));
        }
        let asked = self
            .ask("subscriptions/listen", json!({"notifications": filter}), profile.revision, OPTIONAL_TIMEOUT)
            .await;
        subscribed.refuses_to_listen = wanted.is_empty() && asked.is_err();
        subscribed.uris = match &asked {
            Ok(acknowledged) => {
                let granted = acknowledged.get("notifications").map(Json::tree).unwrap_or_default();
                serde_json::from_value(granted["resourceSubscriptions"].clone()).unwrap_or_default()
            }
            Err(RequestError::Unanswered(_)) => wanted.clone(),
            Err(RequestError::Refused(_)) => subscribed.uris.clone(),
        };
        let refusal = Outcome::error(
            code::INVALID_PARAMS,
            format!("{} does not report changes of this resource", self.name),
        );
        (&wanted - &subscribed.uris).into_iter().map(|uri| (uri, refusal.clone())).collect()
    }
}
