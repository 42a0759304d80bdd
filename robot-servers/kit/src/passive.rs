//! Support for a server that moves nothing, such as a map. It has no device, simulator or lifeline, and
//! e-stops skip it. It writes its own rmcp handler, and takes from here what it shares with robots.

use std::io;
use std::sync::Arc;

use rmcp::ServerHandler;
use rmcp::model::{CallToolResult, Implementation, JsonObject, ServerCapabilities, ServerConfig};

pub use crate::cli::run_to_exit;
pub use crate::guarded_driver::check_deadline;
pub use crate::progress::with_progress;
use crate::tool::Class;
use crate::{Failure, Helm, Profile};

/// The metadata of a passive server, whose tools have no prefix.
pub fn metadata(profile: &Profile) -> JsonObject {
    let mut metadata = profile.metadata("", false);
    metadata.insert("moves".to_owned(), false.into());
    metadata.insert("capabilities".to_owned(), serde_json::json!(["responsive", "rest_on_exit"]));
    metadata
}

pub fn server_config(profile: &Profile, mut capabilities: ServerCapabilities) -> ServerConfig {
    capabilities.experimental = Some([("fleet/robot".to_owned(), metadata(profile))].into());
    let identity = Implementation::new(profile.name, env!("CARGO_PKG_VERSION"));
    ServerConfig::new(capabilities).with_server_info(identity).with_instructions(profile.description)
}

/// Declares this executable, with these arguments, as the server's twin for a rehearsal.
pub fn offer_twin(arguments: impl IntoIterator<Item = String>) {
    crate::lifeline::offer_twin(arguments);
}

pub fn error_result(failure: &Failure) -> CallToolResult {
    crate::server::error_result(failure, Class::Action)
}

/// Tells long-lived requests, such as subscriptions, that the server is shutting down.
#[derive(Default)]
pub struct Shutdown(Arc<Helm>);

impl Shutdown {
    pub async fn closed(&self) {
        self.0.closed().await;
    }
}

/// Serves MCP on stdio, until the end of input or a signal.
pub async fn serve(server: impl ServerHandler, shutdown: &Shutdown) -> io::Result<()> {
    crate::lifecycle::close_on_signals(&shutdown.0)?;
    crate::lifecycle::serve_until_closed(server, Arc::clone(&shutdown.0), |_| {}, async {}).await
}
