//! A driver as an MCP server: its tools, and its state as a resource.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use fleet_lifeline::ADVANCE_METHOD;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, CustomRequest, CustomResult,
    ErrorCode, Implementation, JsonObject, ListResourcesResult, ListToolsResult, PaginatedRequestParams,
    ReadResourceRequestParams, ReadResourceResponse, ReadResourceResult, Resource, ResourceContents,
    ResourceUpdatedNotificationParam, ServerCapabilities, ServerConfig, SubscribeRequestParams,
    SubscriptionFilter, UnsubscribeRequestParams,
};
use rmcp::service::{NotificationContext, RequestContext, SubscriptionContext};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use crate::guarded_driver::{GuardedDriver, deadline};
use crate::manifest::Manifest;
use crate::setpoints::DEADLINE;
use crate::state::without_time;
use crate::streams::Streams;
use crate::threads::locked;
use crate::tool::{Class, Output, meta};
use crate::twin::VirtualClock;
use crate::{Delivery, Driver, Failure, Tool, log, progress};

/// Judges the params of a `tools/call`, and runs nothing.
const CHECK_METHOD: &str = "fleet/check";
const JSON: &str = "application/json";
/// How often the state is checked for changes while a client is subscribed.
const STATE_INTERVAL: Duration = Duration::from_millis(200);

type Context = RequestContext<RoleServer>;

pub(crate) struct Server<D> {
    guarded: Arc<GuardedDriver<D>>,
    manifest: Arc<Manifest<D>>,
    streams: Streams,
    /// The task that notifies a session-protocol client of state changes.
    subscription: Mutex<Option<JoinHandle<()>>>,
}

impl<D: Driver> Server<D> {
    pub fn new(manifest: Arc<Manifest<D>>, guarded: Arc<GuardedDriver<D>>) -> Self {
        Self { guarded, manifest, streams: Streams::default(), subscription: Mutex::default() }
    }

    async fn run(
        &self,
        tool: &Arc<Tool<D>>,
        arguments: &JsonObject,
        context: &Context,
    ) -> Result<Output, Failure> {
        let GuardedDriver { driver, helm, .. } = &*self.guarded;
        let (class, open) = (tool.class(arguments), self.guarded.inbox.open(json!(context.id)));
        let call = match class {
            Class::Stop => tool.bind_stop(driver, arguments)?,
            _ => tool.bind(driver.clone(), arguments)?,
        };
        if let Some(cadence) = tool.cadence.filter(|_| class == Class::Action) {
            let setpoint = (arguments.clone(), JsonObject::clone(&context.meta), open.arrival.clone());
            return self.streams.call(&self.guarded, (tool, cadence), setpoint, &context.ct).await;
        }
        let call = async {
            if class != Class::Read {
                log(format_args!("{}{} {}: started", self.manifest.prefix, tool.name, json!(arguments)));
            }
            progress::with_progress(call, context).await
        };
        let admit = || self.guarded.admit(&context.meta, &open.arrival);
        match class {
            Class::Read => call.await,
            Class::Stop => helm.stop(call).await,
            Class::Action => {
                helm.act(&**driver, DEADLINE.scope(deadline(&context.meta)?, call), &context.ct, admit).await
            }
            Class::Overtaking => {
                admit()?;
                helm.abandon_actions();
                call.await
            }
        }
    }

    fn check(&self, request: CallToolRequestParams) -> Result<(), Failure> {
        let (tool, arguments) = (self.manifest.find(&request.name)?, request.arguments.unwrap_or_default());
        match tool.class(&arguments) {
            Class::Stop => Ok(()),
            _ => tool.bind(self.guarded.driver.clone(), &arguments).map(drop),
        }
    }

    fn check_uri(&self, uri: &str) -> Result<(), ErrorData> {
        let only = self.manifest.state_uri();
        (uri == only)
            .then_some(())
            .ok_or_else(|| ErrorData::resource_not_found(format!("the only resource is {only}"), None))
    }

    fn replace_subscription(&self, new: Option<JoinHandle<()>>) {
        let mut subscription = locked(&self.subscription);
        std::mem::replace(&mut *subscription, new).iter().for_each(JoinHandle::abort);
    }
}

impl<D: Driver> ServerHandler for Server<D> {
    fn get_info(&self) -> ServerConfig {
        let name = self.manifest.profile.name;
        let mut capabilities = ServerCapabilities::builder()
            .enable_tools()
            .enable_tool_list_changed()
            .enable_resources()
            .enable_resources_subscribe()
            .build();
        capabilities.experimental = Some([("fleet/robot".to_owned(), self.manifest.metadata())].into());
        ServerConfig::new(capabilities)
            .with_server_info(Implementation::new(name, env!("CARGO_PKG_VERSION")))
            .with_instructions(format!("Control and monitor: {name}"))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: Context,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.manifest.definitions()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: Context,
    ) -> Result<CallToolResponse, ErrorData> {
        let tool = match self.manifest.find(&request.name) {
            Ok(tool) => tool,
            Err(failure) => return Ok(error_result(&failure, Class::Action).into()),
        };
        let arguments = request.arguments.unwrap_or_default();
        let (class, _running) = (tool.class(&arguments), self.manifest.clock.as_ref().map(VirtualClock::run));
        let result = match self.run(&tool, &arguments, &context).await {
            Ok(Output::Object(value)) => {
                if class != Class::Read && (tool.cadence.is_none() || class == Class::Stop) {
                    log(format_args!("{}: ok", request.name));
                }
                CallToolResult::structured(value)
            }
            Ok(Output::Image(bytes)) => {
                let mime_type = if bytes.starts_with(b"\x89PNG") { "image/png" } else { "image/jpeg" };
                CallToolResult::success(vec![ContentBlock::image(BASE64_STANDARD.encode(bytes), mime_type)])
            }
            Err(failure) => {
                let failure = self.guarded.add_lock_hint(failure);
                log(format_args!("{}: failed: {failure}", request.name));
                error_result(&failure, class)
            }
        };
        Ok(result.into())
    }

    async fn on_custom_request(&self, request: CustomRequest, _: Context) -> Result<CustomResult, ErrorData> {
        if let Some(clock) = self.manifest.clock.as_ref().filter(|_| request.method == ADVANCE_METHOD) {
            let to_ms = request.params.and_then(|params| u32::try_from(params["to_ms"].as_u64()?).ok());
            let now = clock.advance(Duration::from_millis(to_ms.unwrap_or_default().into())).await;
            return Ok(CustomResult::new(
                json!({"resultType": "complete", "now_ms": now.as_millis() as u64}),
            ));
        } else if request.method != CHECK_METHOD {
            return Err(ErrorData::new(ErrorCode::METHOD_NOT_FOUND, request.method, None));
        }
        let call = serde_json::from_value(request.params.unwrap_or_default())
            .map_err(|error| ErrorData::invalid_params(error.to_string(), None))?;
        Ok(CustomResult::new(match self.check(call) {
            Ok(()) => json!({"resultType": "complete", "ok": true}),
            Err(failure) => json!({"resultType": "complete", "ok": false, "message": failure.message}),
        }))
    }

    async fn on_initialized(&self, context: NotificationContext<RoleServer>) {
        let mut changes = self.manifest.tool_changes();
        tokio::spawn(async move {
            while changes.changed().await.is_ok() {
                _ = context.peer.notify_tool_list_changed().await;
            }
        });
    }

    async fn list_resources(
        &self,
        _: Option<PaginatedRequestParams>,
        _: Context,
    ) -> Result<ListResourcesResult, ErrorData> {
        let state =
            Resource::new(self.manifest.state_uri(), "state").with_description("The robot's live state");
        Ok(ListResourcesResult::with_all_items(vec![state.with_mime_type(JSON)]))
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        _: Context,
    ) -> Result<ReadResourceResponse, ErrorData> {
        self.check_uri(&request.uri)?;
        let state = ResourceContents::text(self.guarded.driver.state().to_string(), request.uri);
        Ok(ReadResourceResult::new(vec![state.with_mime_type(JSON)]).into())
    }

    fn accepted_subscription_filter(&self, requested: &SubscriptionFilter) -> Option<SubscriptionFilter> {
        let mut accepted = SubscriptionFilter::default();
        let uri = self.manifest.state_uri();
        accepted.resource_subscriptions =
            requested.resource_subscriptions.iter().flatten().any(|it| *it == uri).then(|| vec![uri]);
        accepted.tools_list_changed = requested.tools_list_changed;
        Some(accepted)
    }

    async fn listen(&self, context: SubscriptionContext) -> Result<(), ErrorData> {
        let (mut changes, mut tools) = (Changes::of(&self.guarded.driver), self.manifest.tool_changes());
        loop {
            tokio::select! {
                () = context.cancelled() => return Ok(()),
                () = self.guarded.helm.closed() => return Ok(()),
                Ok(()) = tools.changed(), if context.accepted().tools_list_changed == Some(true) => {
                    _ = context.sink().notify_tool_list_changed().await;
                }
                () = changes.next(), if context.accepted().resource_subscriptions.is_some() => {
                    _ = context.sink().notify_resource_updated(self.manifest.state_uri()).await;
                }
            }
        }
    }

    async fn subscribe(&self, request: SubscribeRequestParams, context: Context) -> Result<(), ErrorData> {
        self.check_uri(&request.uri)?;
        let mut changes = Changes::of(&self.guarded.driver);
        self.replace_subscription(Some(tokio::spawn(async move {
            loop {
                changes.next().await;
                _ = context
                    .peer
                    .notify_resource_updated(ResourceUpdatedNotificationParam::new(&request.uri))
                    .await;
            }
        })));
        Ok(())
    }

    async fn unsubscribe(&self, request: UnsubscribeRequestParams, _: Context) -> Result<(), ErrorData> {
        self.check_uri(&request.uri).map(|()| self.replace_subscription(None))
    }
}

struct Changes<D> {
    driver: Arc<D>,
    last: Value,
}

impl<D: Driver> Changes<D> {
    fn of(driver: &Arc<D>) -> Self {
        Self { driver: driver.clone(), last: without_time(driver.state()) }
    }

    async fn next(&mut self) {
        loop {
            tokio::time::sleep(STATE_INTERVAL).await;
            if std::mem::replace(&mut self.last, without_time(self.driver.state())) != self.last {
                return;
            }
        }
    }
}

pub(crate) fn error_result(failure: &Failure, class: Class) -> CallToolResult {
    let delivery = match (class, failure.delivery) {
        (Class::Read, _) | (_, Delivery::Refused) => None,
        (_, Delivery::NotSent) => Some("not_sent"),
        (_, Delivery::Unknown) => Some("unknown"),
    };
    CallToolResult::structured_error(json!({"status": "error", "message": failure.message}))
        .with_meta(delivery.map(|delivery| meta("fleet/delivery", delivery.into())))
}
