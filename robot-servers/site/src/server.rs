//! The map as an MCP server: its tools, and each entity as the resource `site://entity/ID`.
//!
//! The proxy lists and subscribes once for all of its clients, so lists and notifications never include a
//! restricted entity. A read is checked against its own caller.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use fleet_kit::{Failure, Profile, passive};
use fleet_mcp::key;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, CustomRequest, CustomResult, ErrorCode,
    ListResourceTemplatesResult, ListResourcesResult, ListToolsResult, PaginatedRequestParams,
    ReadResourceRequestParams, ReadResourceResponse, ReadResourceResult, Resource, ResourceContents,
    ResourceTemplate, ResourceUpdatedNotificationParam, ServerCapabilities, ServerConfig,
    SubscribeRequestParams, SubscriptionFilter, UnsubscribeRequestParams,
};
use rmcp::service::{RequestContext, SubscriptionContext};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::watch;

use crate::model::Caller;
use crate::reading::Readings;
use crate::shared::{JSON, Shared, URI_PREFIX};
use crate::store::Store;
use crate::tools::monitor::MonitorDevice;
use crate::tools::{self, Arguments};
use crate::{Error, Result};

pub const PROFILE: Profile = Profile::new(
    "site",
    "Site map",
    "site_map",
    "The rooms of this site, how they connect, what is in them, and how things are done here. It moves nothing.",
);
/// How often the database is checked for changes by another process, such as an import.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

type Context = RequestContext<RoleServer>;
type Reply<T> = std::result::Result<T, ErrorData>;

/// The map's changes, as one subscriber receives them.
struct ChangeFeed {
    site: Arc<Shared>,
    change_watch: watch::Receiver<i64>,
    seen: i64,
    listed: Vec<Resource>,
}

impl ChangeFeed {
    fn new(site: &Arc<Shared>) -> Self {
        let (seen, listed) = (*site.change_watch().borrow(), site.resources().unwrap_or_default());
        Self { site: Arc::clone(site), change_watch: site.change_watch(), seen, listed }
    }

    /// Waits for a change. Returns the changed entities' URIs, and whether the resource list changed.
    async fn next(&mut self) -> (BTreeSet<String>, bool) {
        _ = self.change_watch.changed().await;
        let changes =
            self.site.store().read(&Caller::public(), |tx| tx.changes_after(self.seen)).unwrap_or_default();
        self.seen = changes.last().map_or(self.seen, |change| change.number);
        let listed = self.site.resources().unwrap_or_default();
        let uris = changes.iter().map(|change| format!("{URI_PREFIX}{}", change.entity_id)).collect();
        (uris, std::mem::replace(&mut self.listed, listed) != self.listed)
    }
}

pub struct Server(Arc<Shared>);

impl Server {
    pub async fn serve(store: Store) -> std::io::Result<()> {
        let site = Arc::new(Shared::new(store));
        site.poll_changes();
        let watched = Arc::clone(&site);
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(POLL_INTERVAL).await;
                watched.poll_changes();
            }
        });
        passive::serve(Self(Arc::clone(&site)), &site.shutdown).await
    }

    async fn call(&self, request: CallToolRequestParams, context: &Context) -> Result<CallToolResult> {
        let (caller, given) = (caller_of(context), request.arguments.unwrap_or_default());
        if request.name == MonitorDevice::NAME {
            let watching = passive::with_progress(MonitorDevice::read(given)?.run(&self.0, &caller), context);
            return context
                .ct
                .run_until_cancelled(watching)
                .await
                .ok_or("cancelled")?
                .map(CallToolResult::structured);
        }
        let result = tools::call(&mut self.0.store(), &caller, &request.name, given);
        self.0.poll_changes();
        result.ok_or_else(|| {
            let names: Vec<_> = tools::DEFINITIONS.iter().map(|tool| &tool.name).collect();
            format!(
                "no tool is named {:.64}; {}",
                request.name,
                fleet_config::did_you_mean(&request.name, &names)
            )
        })?
    }

    fn start_notifier(&self, peer: rmcp::Peer<RoleServer>) {
        let mut feed = ChangeFeed::new(&self.0);
        tokio::spawn(async move {
            loop {
                let (uris, has_list_changed) = feed.next().await;
                let wanted = &uris & &feed.site.subscriptions();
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

/// The caller that the proxy names in `_meta`. Without a fleet, every call comes from `local`.
fn caller_of(context: &Context) -> Caller {
    let said = context.meta.get("fleet/caller");
    let name = said.and_then(|caller| caller["name"].as_str()).unwrap_or("local");
    let is_admin = said.is_some_and(|caller| caller["role"] == "admin");
    Caller { name: format!("{name:.64}"), is_admin, readings: readings_of(context) }
}

/// They come only in `_meta`, where the proxy drops whatever a client has put.
fn readings_of(context: &Context) -> Readings {
    context.meta.get(key::STATES).and_then(|states| Readings::deserialize(states).ok()).unwrap_or_default()
}

pub fn metadata() -> rmcp::model::JsonObject {
    let mut metadata = passive::metadata(&PROFILE);
    metadata.extend([
        ("state_tools".to_owned(), json!(tools::WITH_STATES)),
        ("places_tool".to_owned(), json!("find_place")),
    ]);
    metadata
}

fn internal(Error(why): Error) -> ErrorData {
    ErrorData::internal_error(why, None)
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        let offered = ServerCapabilities::builder().enable_tools().enable_resources();
        let offered = offered.enable_resources_subscribe().enable_resources_list_changed().build();
        let mut config = passive::server_config(&PROFILE, offered);
        config.capabilities.experimental = Some([(key::ROBOT.to_owned(), metadata())].into());
        config
    }

    async fn on_initialized(&self, context: rmcp::service::NotificationContext<RoleServer>) {
        self.0.notifier_started.get_or_init(|| self.start_notifier(context.peer));
    }

    async fn list_tools(&self, _: Option<PaginatedRequestParams>, _: Context) -> Reply<ListToolsResult> {
        Ok(ListToolsResult::with_all_items(tools::DEFINITIONS.clone()))
    }

    async fn call_tool(&self, request: CallToolRequestParams, context: Context) -> Reply<CallToolResponse> {
        let outcome = match passive::check_deadline(&context.meta) {
            Ok(()) => self.call(request, &context).await.map_err(|Error(why)| Failure::refused(why)),
            Err(late) => Err(late),
        };
        Ok(outcome.unwrap_or_else(|failure| passive::error_result(&failure)).into())
    }

    async fn on_custom_request(&self, request: CustomRequest, context: Context) -> Reply<CustomResult> {
        if request.method != key::STATES {
            return Err(ErrorData::new(ErrorCode::METHOD_NOT_FOUND, request.method, None));
        }
        self.0.readings.send_modify(|readings| readings.extend(readings_of(&context)));
        Ok(CustomResult::new(json!({"resultType": "complete"})))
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
        let template = ResourceTemplate::new(format!("{URI_PREFIX}{{id}}"), "entity").with_mime_type(JSON);
        Ok(ListResourceTemplatesResult::with_all_items(vec![template]))
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        context: Context,
    ) -> Reply<ReadResourceResponse> {
        let id = request.uri.strip_prefix(URI_PREFIX).unwrap_or_default();
        let entity = self
            .0
            .store()
            .read(&caller_of(&context), |tx| tx.by_id(id)?.map(|entity| tx.entity_json(&entity)).transpose());
        let missing =
            || ErrorData::resource_not_found(format!("there is no such entity; write {URI_PREFIX}ID"), None);
        let text = entity.map_err(internal)?.ok_or_else(missing)?.to_string();
        Ok(ReadResourceResult::new(vec![ResourceContents::text(text, request.uri).with_mime_type(JSON)])
            .into())
    }

    /// Accepts any entity id, since refusing some would reveal which exist.
    fn accepted_subscription_filter(&self, requested: &SubscriptionFilter) -> Option<SubscriptionFilter> {
        let mut accepted = SubscriptionFilter::default();
        accepted.resources_list_changed = requested.resources_list_changed;
        accepted.resource_subscriptions = requested.resource_subscriptions.clone();
        accepted
            .resource_subscriptions
            .iter_mut()
            .for_each(|uris| uris.retain(|uri| uri.starts_with(URI_PREFIX)));
        Some(accepted)
    }

    async fn listen(&self, context: SubscriptionContext) -> Reply<()> {
        let mut feed = ChangeFeed::new(&self.0);
        loop {
            let (uris, has_list_changed) = tokio::select! {
                () = self.0.shutdown.closed() => return Ok(()),
                () = context.cancelled() => return Ok(()),
                changed = feed.next() => changed,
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
        if !request.uri.starts_with(URI_PREFIX) {
            return Err(ErrorData::resource_not_found(format!("write {URI_PREFIX}ID"), None));
        }
        self.0.subscriptions().insert(request.uri);
        Ok(())
    }

    async fn unsubscribe(&self, request: UnsubscribeRequestParams, _: Context) -> Reply<()> {
        self.0.subscriptions().remove(&request.uri);
        Ok(())
    }
}
