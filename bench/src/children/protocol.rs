//! The least of MCP that every bridge accepts from a server.

use std::io::{self, Write};

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::client::Era;

#[derive(Deserialize)]
pub struct Request<'a> {
    #[serde(borrow)]
    id: &'a RawValue,
    method: String,
    #[serde(borrow, default)]
    params: Params<'a>,
}

#[derive(Default, Deserialize)]
struct Params<'a> {
    #[serde(borrow)]
    arguments: Option<Arguments<'a>>,
}

#[derive(Deserialize)]
pub struct Arguments<'a> {
    /// Still in its quotes.
    #[serde(borrow)]
    pub text: &'a RawValue,
    #[serde(default)]
    pub delay_ms: u64,
}

impl<'a> Request<'a> {
    /// `None` for a notification, and for junk.
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        serde_json::from_slice(line).ok()
    }

    pub fn call(&self) -> Option<&Arguments<'a>> {
        self.params.arguments.as_ref().filter(|_| self.method == "tools/call")
    }

    pub fn answer(&self, era: Era, output: &mut impl Write) -> io::Result<()> {
        write!(output, r#"{{"jsonrpc":"2.0","id":{},"#, self.id)?;
        if let Some(Arguments { text, .. }) = self.call() {
            let kind = if era == Era::New { r#","resultType":"complete""# } else { "" };
            writeln!(output, r#""result":{{"content":[{{"type":"text","text":{text}}}]{kind}}}}}"#)
        } else if let Some(result) = description(&self.method, era) {
            writeln!(output, r#""result":{result}}}"#)
        } else {
            writeln!(output, r#""error":{{"code":-32601,"message":"no such method"}}}}"#)
        }
    }
}

fn description(method: &str, era: Era) -> Option<Value> {
    let mut result = match (method, era) {
        ("initialize", Era::Old) => json!({
            "protocolVersion": era.revision(),
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "echo", "version": "1"},
        }),
        ("ping", Era::Old) => json!({}),
        ("server/discover", Era::New) => {
            json!({"supportedVersions": [era.revision()], "capabilities": {"tools": {}}})
        }
        ("tools/list", _) => json!({"tools": [{
            "name": "echo",
            "description": "Returns its text",
            "inputSchema": {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]},
        }]}),
        _ => return None,
    };
    if era == Era::New {
        result["resultType"] = json!("complete");
        result["ttlMs"] = json!(0);
        result["cacheScope"] = json!("public");
    }
    Some(result)
}
