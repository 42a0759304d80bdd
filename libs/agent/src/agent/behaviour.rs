//! What an agent's author writes.

use std::future::ready;
use std::io::Write;

use fleet_mcp::code;
use serde_json::{Value, json};

use crate::{Agent, Chat, Error, Event, Output, Peer, Result, Tool, ToolCall};

/// Write each method that you need as an `async fn`. Hooks run one at a time, in order. Calls of tools run
/// beside them and each other, and are dropped when their caller cancels or leaves.
#[allow(unused_variables)]
pub trait Behaviour: Send + Sync + 'static {
    /// Before any other hook, and any call of a tool. An error ends the agent.
    fn on_start(&self, agent: &Agent) -> impl Future<Output = Result> + Send {
        ready(Ok(()))
    }

    /// Stopping cuts short a hook that is running, and then waits for this one.
    fn on_stop(&self, agent: &Agent) -> impl Future<Output = Result> + Send {
        ready(Ok(()))
    }

    fn capabilities(&self) -> Value {
        json!({"tools": {}})
    }

    fn tools(&self) -> Vec<Tool> {
        Vec::new()
    }

    /// For a peer that it does not allow, a tool is neither listed nor run.
    fn allows(&self, peer: &str, tool: &str) -> bool {
        true
    }

    /// Runs one of [`Behaviour::tools`]. An error becomes a result that says `isError`.
    fn execute(&self, agent: &Agent, call: ToolCall) -> impl Future<Output = Result<Output>> + Send {
        ready(Err(format!("{} is listed, but the agent has no `execute`", call.name).into()))
    }

    /// Answers any other method, such as those of resources and prompts.
    fn on_request(
        &self,
        agent: &Agent,
        from: &str,
        method: &str,
        params: &Value,
    ) -> impl Future<Output = Result<Value>> + Send {
        ready(Err(Error::Rpc {
            code: code::METHOD_NOT_FOUND,
            message: format!("there is no method {method:.100} here"),
        }))
    }

    fn on_chat(&self, agent: &Agent, chat: &Chat) -> impl Future<Output = Result> + Send {
        ready(Ok(()))
    }

    fn on_peer_joined(&self, agent: &Agent, peer: &Peer) -> impl Future<Output = Result> + Send {
        ready(Ok(()))
    }

    fn on_peer_left(&self, agent: &Agent, peer: &Peer) -> impl Future<Output = Result> + Send {
        ready(Ok(()))
    }

    /// Every event but a request, before its own hook.
    fn on_event(&self, agent: &Agent, event: &Event) -> impl Future<Output = Result> + Send {
        ready(Ok(()))
    }

    /// A hook has failed, or the gateway has refused a message. The agent goes on.
    fn on_error(&self, error: &Error) {
        let _ = writeln!(std::io::stderr(), "agent: {}", error.to_string().escape_debug());
    }
}

/// Serves nothing.
impl Behaviour for () {}
