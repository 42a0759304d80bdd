//! The map as an MCP server: its tools, and each entity as the resource `site://entity/ID`.
//!
//! The proxy lists and subscribes once for all of its clients, so lists and notifications never have an
//! entity that is restricted. Reading one is judged by its caller.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use fleet_kit::{Failure, Profile, still};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ListResourceTemplatesResult,
    ListResourcesResult, ListToolsResult, PaginatedRequestParams, ReadResourceRequestParams,
    ReadResourceResponse, ReadResourceResult, Resource, ResourceContents, ResourceTemplate,
    ResourceUpdatedNotificationParam, ServerCapabilities, ServerConfig, SubscribeRequestParams,
    SubscriptionFilter, UnsubscribeRequestParams,
};
use rmcp::service::{RequestContext, SubscriptionContext};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use tokio::sync::watch;

use crate::model::Kind;
use crate::store::{Caller, Store};
use crate::tools::monitor::MonitorDevice;
use crate::tools::{self, Arguments};
use crate::{Mistake, Result};

pub const PROFILE: Profile = Profile::new(
    "site",
    "Site map",
    "site_map",
    "The rooms of this site, how they connect, what is in them, and how things are done here. It moves nothing.",
);
const URI_START: &str = "site://entity/";
const JSON: &str = "application/json";
/// Of each of robots, rooms and devices. Any other entity is found by search.
const LISTED: u32 = 100;
/// How soon a change that another process made, such as an import, is noticed.
const LOOK_INTERVAL: Duration = Duration::from_millis(500);

type Context = RequestContext<RoleServer>;
type Reply<T> = std::result::Result<T, ErrorData>;

pub struct Shared {
    store: Mutex<Store>,
    last_change: watch::Sender<i64>,
    /// Of a client of the handshake revisions.
    subscriptions: Mutex<BTreeSet<String>>,
    is_announcing: OnceLock<()>,
    pub ending: still::Ending,
}

impl Shared {
    pub fn store(&self) -> MutexGuard<'_, Store> {
        self.store.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn news(&self) -> watch::Receiver<i64> {
        self.last_change.subscribe()
    }

    fn look_for_changes(&self) {
        if let Ok(last) = self.store().read(&Caller::public(), |visit| visit.last_change()) {
            self.last_change.send_if_modified(|known| std::mem::replace(known, last) != last);
        }
    }

    fn subscriptions(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.subscriptions.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn resources(&self) -> Result<Vec<Resource>> {
        let mut listed = Vec::new();
        for kind in [Kind::Robot, Kind::Room, Kind::Device] {
            listed.extend(self.store().read(&Caller::public(), |visit| visit.of_kind(kind, None, LISTED))?);
        }
        // Named by type too, since a resource named "state" would be taken for telemetry.
        let name = |entity: &crate::model::Entity| {
            format!("{} ({})", entity.name, crate::model::word(&entity.entity_type))
        };
        Ok(listed
            .iter()
            .map(|entity| {
                Resource::new(format!("{URI_START}{}", entity.id), name(entity)).with_mime_type(JSON)
            })
            .collect())
    }
}

/// Follows the map for one subscriber.
struct Follower {
    site: Arc<Shared>,
    news: watch::Receiver<i64>,
    seen: i64,
    listed: Vec<Resource>,
}

impl Follower {
    fn new(site: &Arc<Shared>) -> Self {
        let (seen, listed) = (*site.last_change.borrow(), site.resources().unwrap_or_default());
        Self { site: Arc::clone(site), news: site.news(), seen, listed }
    }

    /// The URIs of what has changed, and whether the list has.
    async fn next(&mut self) -> (BTreeSet<String>, bool) {
        _ = self.news.changed().await;
        let changes = self
            .site
            .store()
            .read(&Caller::public(), |visit| visit.changes_after(self.seen))
            .unwrap_or_default();
        self.seen = changes.last().map_or(self.seen, |change| change.number);
        let listed = self.site.resources().unwrap_or_default();
        let uris = changes.iter().map(|change| format!("{URI_START}{}", change.entity_id)).collect();
        (uris, std::mem::replace(&mut self.listed, listed) != self.listed)
    }
}

pub struct Server(Arc<Shared>);

impl Server {
    pub async fn serve(store: Store) -> std::io::Result<()> {
        let (last_change, subscriptions, is_announcing, ending) = Default::default();
        let site =
            Arc::new(Shared { store: Mutex::new(store), last_change, subscriptions, is_announcing, ending });
        site.look_for_changes();
        let watched = Arc::clone(&site);
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(LOOK_INTERVAL).await;
                watched.look_for_changes();
            }
        });
        still::serve(Self(Arc::clone(&site)), &site.ending).await
    }

    async fn call(&self, request: CallToolRequestParams, context: &Context) -> Result<CallToolResult> {
        let (caller, given) = (caller_of(context), request.arguments.unwrap_or_default());
        if request.name == MonitorDevice::NAME {
            let watching = still::reported(MonitorDevice::read(given)?.run(&self.0, &caller), context);
            return context
                .ct
                .run_until_cancelled(watching)
                .await
                .ok_or("cancelled")?
                .map(CallToolResult::structured);
        }
        let result = tools::call(&mut self.0.store(), &caller, &request.name, given);
        self.0.look_for_changes();
        result.ok_or_else(|| {
            let names: Vec<_> = tools::definitions().into_iter().map(|tool| tool.name).collect();
            format!(
                "no tool is named {:.64}; {}",
                request.name,
                fleet_config::did_you_mean(&request.name, &names)
            )
        })?
    }

    fn announce_changes(&self, peer: rmcp::Peer<RoleServer>) {
        let mut follower = Follower::new(&self.0);
        tokio::spawn(async move {
            loop {
                let (uris, has_list_changed) = follower.next().await;
                let wanted = &uris & &follower.site.subscriptions();
                for uri in wanted {
                    _ = peer.notify_resource_updated(ResourceUpdatedNotificationParam::new(uri)).await;
                }
                if has_list_changed {
                    _ = peer.notify_resource_list_changed().await;
                }
            }
        });
    }
}

/// Under a fleet the proxy says who calls. Alone, there is one caller.
fn caller_of(context: &Context) -> Caller {
    let said = context.meta.get("fleet/caller");
    let name = said.and_then(|caller| caller["name"].as_str()).unwrap_or("local");
    Caller { name: format!("{name:.64}"), is_admin: said.is_some_and(|caller| caller["role"] == "admin") }
}

fn internal(Mistake(why): Mistake) -> ErrorData {
    ErrorData::internal_error(why, None)
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        let offered = ServerCapabilities::builder().enable_tools().enable_resources();
        still::introduce(
            &PROFILE,
            offered.enable_resources_subscribe().enable_resources_list_changed().build(),
        )
    }

    async fn on_initialized(&self, context: rmcp::service::NotificationContext<RoleServer>) {
        self.0.is_announcing.get_or_init(|| self.announce_changes(context.peer));
    }

    async fn list_tools(&self, _: Option<PaginatedRequestParams>, _: Context) -> Reply<ListToolsResult> {
        Ok(ListToolsResult::with_all_items(tools::definitions()))
    }

    async fn call_tool(&self, request: CallToolRequestParams, context: Context) -> Reply<CallToolResponse> {
        let outcome = match still::check_deadline(&context.meta) {
            Ok(()) => self.call(request, &context).await.map_err(|Mistake(why)| Failure::refused(why)),
            Err(late) => Err(late),
        };
        Ok(outcome.unwrap_or_else(|failure| still::failed(&failure)).into())
    }

    async fn list_resources(
        &self,
        _: Option<PaginatedRequestParams>,
        _: Context,
    ) -> Reply<ListResourcesResult> {
        self.0.resources().map(ListResourcesResult::with_all_items).map_err(internal)
    }

    async fn list_resource_templates(
        &self,
        _: Option<PaginatedRequestParams>,
        _: Context,
    ) -> Reply<ListResourceTemplatesResult> {
        let template = ResourceTemplate::new(format!("{URI_START}{{id}}"), "entity").with_mime_type(JSON);
        Ok(ListResourceTemplatesResult::with_all_items(vec![template]))
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        context: Context,
    ) -> Reply<ReadResourceResponse> {
        let id = request.uri.strip_prefix(URI_START).unwrap_or_default();
        let entity = self.0.store().read(&caller_of(&context), |visit| {
            visit.by_id(id)?.map(|entity| visit.whole(&entity)).transpose()
        });
        let missing =
            || ErrorData::resource_not_found(format!("there is no such entity; write {URI_START}ID"), None);
        let text = entity.map_err(internal)?.ok_or_else(missing)?.to_string();
        Ok(ReadResourceResult::new(vec![ResourceContents::text(text, request.uri).with_mime_type(JSON)])
            .into())
    }

    /// Any id is accepted, or a refusal would tell which exist.
    fn accepted_subscription_filter(&self, requested: &SubscriptionFilter) -> Option<SubscriptionFilter> {
        let mut accepted = SubscriptionFilter::default();
        accepted.resources_list_changed = requested.resources_list_changed;
        accepted.resource_subscriptions = requested.resource_subscriptions.clone();
        accepted
            .resource_subscriptions
            .iter_mut()
            .for_each(|uris| uris.retain(|uri| uri.starts_with(URI_START)));
        Some(accepted)
    }

    async fn listen(&self, context: SubscriptionContext) -> Reply<()> {
        let mut follower = Follower::new(&self.0);
        loop {
            let (uris, has_list_changed) = tokio::select! {
                () = self.0.ending.closed() => return Ok(()),
                () = context.cancelled() => return Ok(()),
                changed = follower.next() => changed,
            };
            for uri in
                context.accepted().resource_subscriptions.iter().flatten().filter(|uri| uris.contains(*uri))
            {
                _ = context.sink().notify_resource_updated(uri).await;
            }
            if has_list_changed {
                _ = context.sink().notify_resource_list_changed().await;
            }
        }
    }

    async fn subscribe(&self, request: SubscribeRequestParams, _: Context) -> Reply<()> {
        if !request.uri.starts_with(URI_START) {
            return Err(ErrorData::resource_not_found(format!("write {URI_START}ID"), None));
        }
        self.0.subscriptions().insert(request.uri);
        Ok(())
    }

    async fn unsubscribe(&self, request: UnsubscribeRequestParams, _: Context) -> Reply<()> {
        self.0.subscriptions().remove(&request.uri);
        Ok(())
    }
}
