//! A driver's tools as an MCP server.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, Implementation, JsonObject, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Value, json};

use crate::tool::{Class, meta};
use crate::{Delivery, Driver, Failure, Helm, Outcome, Profile, Tool, log};

/// All that a robot can say about itself without touching its device.
pub(crate) struct Manifest<D> {
    profile: Profile,
    prefix: String,
    simulated: bool,
    tools: Vec<Tool<D>>,
}

impl<D: Driver> Manifest<D> {
    pub fn new(profile: Profile, simulated: bool) -> Self {
        Self { profile, prefix: format!("{}_", profile.key), simulated, tools: D::tools() }
    }

    pub fn to_json(&self) -> Value {
        json!({"metadata": self.metadata(), "tools": self.definitions()})
    }

    fn metadata(&self) -> JsonObject {
        rmcp::model::object(json!({
            "name": self.profile.name,
            "description": self.profile.description,
            "robot_type": self.profile.robot_type,
            "fleet_provider": self.profile.fleet_provider,
            "fleet_domain": self.profile.fleet_domain,
            "image": self.profile.image,
            "prefix": self.prefix,
            "simulated": self.simulated,
        }))
    }

    fn definitions(&self) -> Vec<rmcp::model::Tool> {
        self.tools.iter().map(|tool| tool.definition(&self.prefix, self.simulated)).collect()
    }

    fn find(&self, name: &str) -> Result<&Tool<D>, Failure> {
        let short_name = name.strip_prefix(&self.prefix);
        self.tools.iter().find(|tool| Some(tool.name) == short_name).ok_or_else(|| {
            let names: Vec<_> = self.definitions().into_iter().map(|tool| tool.name).collect();
            Failure::not_sent(format!("Unknown tool: '{name:.64}'; this robot has {}", names.join(", ")))
        })
    }
}

pub(crate) struct Server<D> {
    pub manifest: Manifest<D>,
    pub driver: Arc<D>,
    pub helm: Arc<Helm>,
}

impl<D: Driver> Server<D> {
    async fn run(
        &self,
        tool: &Tool<D>,
        arguments: &JsonObject,
        context: &RequestContext<RoleServer>,
    ) -> Outcome {
        let call = tool.bind(self.driver.clone(), arguments)?;
        let class = tool.class(arguments);
        if class == Class::Read {
            return call.await;
        }
        let logged_call = async {
            log(format_args!("{}{} {}: started", self.manifest.prefix, tool.name, json!(arguments)));
            call.await
        };
        if class == Class::Stop {
            return self.helm.stop(logged_call).await;
        }
        self.helm.act(&*self.driver, logged_call, &context.ct, deadline(&context.meta)?).await
    }
}

impl<D: Driver> ServerHandler for Server<D> {
    fn get_info(&self) -> ServerConfig {
        let name = self.manifest.profile.name;
        let mut capabilities = ServerCapabilities::builder().enable_tools().build();
        capabilities.experimental = Some([("fleet/robot".to_owned(), self.manifest.metadata())].into());
        ServerConfig::new(capabilities)
            .with_server_info(Implementation::new(name, env!("CARGO_PKG_VERSION")))
            .with_instructions(format!("Control and monitor: {name}"))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.manifest.definitions()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let tool = match self.manifest.find(&request.name) {
            Ok(tool) => tool,
            Err(failure) => return Ok(error_result(&failure, Class::Action).into()),
        };
        let arguments = request.arguments.unwrap_or_default();
        let class = tool.class(&arguments);
        let result = match self.run(tool, &arguments, &context).await {
            Ok(value) => {
                if class != Class::Read {
                    log(format_args!("{}: ok", request.name));
                }
                CallToolResult::structured(value)
            }
            Err(failure) => {
                log(format_args!("{}: failed: {failure}", request.name));
                error_result(&failure, class)
            }
        };
        Ok(result.into())
    }
}

fn deadline(request_meta: &JsonObject) -> Result<Option<SystemTime>, Failure> {
    let Some(stamp) = request_meta.get("fleet/deadline") else { return Ok(None) };
    let milliseconds = stamp.as_f64().ok_or_else(|| {
        Failure::not_sent("_meta[\"fleet/deadline\"] must be a number: Unix time in milliseconds")
    })?;
    // A time too far off to represent never comes.
    Ok(SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(milliseconds as u64)))
}

fn error_result(failure: &Failure, class: Class) -> CallToolResult {
    let delivery = match (class, failure.delivery) {
        (Class::Read, _) | (_, Delivery::Refused) => None,
        (_, Delivery::NotSent) => Some("not_sent"),
        (_, Delivery::Unknown) => Some("unknown"),
    };
    CallToolResult::structured_error(json!({"status": "error", "message": failure.message}))
        .with_meta(delivery.map(|delivery| meta("fleet/delivery", delivery.into())))
}
