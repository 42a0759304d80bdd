//! A stdio MCP server written by hand, which misbehaves on request.
//!
//! It appends each line that it reads to `heard` in its working folder. Flags:
//! `--new` speaks 2026-07-28 only; `--sequential` reads nothing while it works; `--mute` ignores what it
//! does not know and `--fragile` dies of it; `--stubborn` outlives its input and SIGTERM; `--gated`
//! starts only while a file `gate` exists. A file `declaration` holds its `fleet/robot`, and makes it mark `halt` as
//! a stop.
#![allow(clippy::unwrap_used)]

use std::io::{BufRead, Write};
use std::path::Path;
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal};
use serde_json::{Value, json};

const TOOLS: [&str; 8] = ["echo", "hold", "say", "big", "flood", "exit", "halt", "wedge"];

fn has(flag: &str) -> bool {
    std::env::args().any(|argument| argument == flag)
}

fn main() {
    if has("--stubborn") {
        SigSet::from(Signal::SIGTERM).thread_block().unwrap();
    }
    if has("--gated") {
        wait_for("gate");
    }
    let mut heard = std::fs::File::options().create(true).append(true).open("heard").unwrap();
    for line in std::io::stdin().lock().lines().map_while(Result::ok) {
        heard.write_all(format!("{line}\n").as_bytes()).unwrap();
        let Ok(message) = serde_json::from_str::<Value>(&line) else { continue };
        if has("--sequential") || message["method"] != "tools/call" || message["params"]["name"] == "wedge" {
            serve(&message);
        } else {
            std::thread::spawn(move || serve(&message));
        }
    }
    if has("--stubborn") {
        wait_for("never");
    }
}

fn serve(request: &Value) {
    let (Some(method), Some(id)) = (request["method"].as_str(), request.get("id")) else { return };
    let mut capabilities = json!({"tools": {}, "resources": {"subscribe": true}});
    let declaration = std::fs::read("declaration").ok();
    if let Some(declaration) = &declaration {
        capabilities["experimental"]["fleet/robot"] = serde_json::from_slice(declaration).unwrap();
    }
    let tool = |name: &&str| {
        let region = json!({"type": "string", "x-mcp-header": "Region"});
        let mut tool =
            json!({"name": name, "inputSchema": {"type": "object", "properties": {"region": region}}});
        if declaration.is_some() && *name == "halt" {
            tool["_meta"]["fleet/stop"] = json!({});
        }
        tool
    };
    let result = match (method, has("--new")) {
        ("initialize", false) => json!({"protocolVersion": "2025-06-18", "capabilities": capabilities}),
        ("server/discover", true) => {
            json!({"supportedVersions": ["2026-07-28"], "capabilities": capabilities})
        }
        ("tools/list", _) if request["params"]["cursor"].is_null() => {
            json!({"tools": TOOLS[..4].iter().map(tool).collect::<Vec<_>>(), "nextCursor": "more"})
        }
        ("tools/list", _) => json!({"tools": TOOLS[4..].iter().map(tool).collect::<Vec<_>>()}),
        ("tools/call", _) => return call(request),
        ("resources/list", _) => json!({"resources": [{"uri": "arm:state", "name": "state"}]}),
        ("resources/subscribe" | "resources/unsubscribe" | "odd/method", _) => json!({"request": request}),
        _ if has("--mute") => return,
        // A server that lists a resource knows how one is read.
        _ if has("--fragile") && method != "resources/read" => std::process::exit(1),
        _ => return say(&json!({"id": id, "error": {"code": -32601, "message": "unknown"}})),
    };
    say(&json!({"id": id, "result": result}));
}

fn call(request: &Value) {
    let (id, params) = (&request["id"], &request["params"]);
    let arguments = &params["arguments"];
    let count = arguments["count"].as_u64().unwrap_or(0) as usize;
    let reply = |text: &str| {
        let echoed = json!({"request": request, "pid": std::process::id(), "env": std::env::vars().map(|(name, _)| name).collect::<Vec<_>>()});
        say(
            &json!({"id": id, "result": {"content": [{"type": "text", "text": text}], "structuredContent": echoed}}),
        );
    };
    match params["name"].as_str().unwrap() {
        "hold" => {
            if let Some(token) = params["_meta"].get("progressToken") {
                let progress = json!({"progressToken": token, "progress": 1, "message": arguments["tag"]});
                say(&json!({"method": "notifications/progress", "params": progress}));
            }
            wait_for("release");
        }
        "say" => {
            let text =
                arguments["text"].as_str().unwrap().replace("$ID", &id.to_string()).repeat(count.max(1));
            let _ = std::io::stdout().lock().write_all(text.as_bytes());
        }
        "big" => return reply(&"x".repeat(count)),
        "flood" => (0..count / 1000)
            .for_each(|line| drop(std::io::stderr().write_all(format!("{line:x>999}\n").as_bytes()))),
        "exit" => std::process::exit(count as i32),
        "halt" if Path::new("jammed").exists() => return say(&json!({"id": id, "error": "jammed"})),
        "wedge" => {
            reply("ok");
            wait_for("release");
        }
        _ => {}
    }
    reply("ok");
}

fn say(message: &Value) {
    let _ = std::io::stdout().lock().write_all(format!("{message}\n").as_bytes());
}

/// Leaves when the test's folder is gone, so that a failed test leaves no process behind.
fn wait_for(file: &str) {
    while !Path::new(file).exists() {
        if std::env::current_dir().is_err() {
            std::process::exit(1);
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}
