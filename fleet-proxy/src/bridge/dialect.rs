//! Translation between the revision that a client speaks and the one that its robot speaks.

use fleet_mcp::far::{self, Sent};
use fleet_mcp::wire::{Json, Object, Outcome, Writer};
use fleet_mcp::{Revision, code, key};
use serde_json::json;

use super::request::ClientRequest;
use crate::policy::Class;
use crate::wire::{List, Profile};

/// What the bridge adds to a request on its way to the robot.
pub struct Envelope<'a> {
    /// Replaces both the client's id and its progress token. `None` for a notification.
    pub id: Option<u64>,
    pub robot: Revision,
    pub stamp: Option<Stamp>,
    /// For a far robot, whose host needs it to refuse an action that comes late.
    pub sent: Option<Sent>,
    /// Further params: the answers to the robot's input requests.
    pub continuation: &'a Object,
}

/// Lets a kit robot refuse an action that has gone stale on the way.
pub struct Stamp {
    /// Both are Unix times in milliseconds.
    pub asked: u64,
    pub deadline: u64,
    pub estops: u64,
    pub is_allowed_in_estop: bool,
}

pub fn for_robot(request: &ClientRequest, envelope: &Envelope<'_>) -> Vec<u8> {
    let ClientRequest { message, client, .. } = request;
    let are_both_stateless = client.session.is_none() && !envelope.robot.has_sessions();
    let passes_as_param = |(name, _): &(&[u8], _)| {
        (are_both_stateless || *name != b"task")
            && !envelope.continuation.iter().any(|(added, _)| added == *name)
    };
    let passes_as_meta = |(name, _): &(&[u8], _)| {
        let starts = |prefix: &str| {
            name.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()))
        };
        !starts(key::FLEET_PREFIX)
            && !starts(key::PROGRESS_TOKEN)
            && (are_both_stateless || !starts(key::MCP_PREFIX))
    };

    let mut writer = Writer::message(message.params.size() + message.meta.size() + 320);
    if let Some(id) = envelope.id {
        writer.number("id", id);
    }
    writer.text("method", &message.method).members(message.extra.iter()).object("params", |params| {
        params.members(message.params.iter().filter(passes_as_param)).members(envelope.continuation.iter());
        params.object("_meta", |meta| {
            meta.members(message.meta.iter().filter(passes_as_meta));
            if let Some(id) = envelope.id.filter(|_| request.progress_token().is_some()) {
                meta.number(key::PROGRESS_TOKEN, id);
            }
            if let Some(session) = client.session.as_ref().filter(|_| !envelope.robot.has_sessions()) {
                meta.text(key::PROTOCOL_VERSION, envelope.robot.as_str());
                meta.member(key::CLIENT_CAPABILITIES, &session.capabilities)
                    .member(key::CLIENT_INFO, &session.client_info);
                if let Some(level) = request.level_for_robot(envelope.sent.is_some()) {
                    meta.member(key::LOG_LEVEL, &Json::of(&level));
                }
            }
            if let Some(stamp) = &envelope.stamp {
                meta.number(key::DEADLINE, stamp.deadline).number(fleet_lifeline::ESTOPS_KEY, stamp.estops);
                meta.number(key::ASKED, stamp.asked);
                if stamp.is_allowed_in_estop {
                    meta.member(key::ALLOWED_IN_ESTOP, &Json::literal("true"));
                }
            }
            if let Some(sent) = &envelope.sent {
                meta.member(far::SENT, &Json::of(sent));
            }
            if let Some(states) = &request.states {
                meta.member(key::STATES, states);
            }
            if request.class == Class::Stop {
                meta.member(key::STOP, &Json::literal("true"));
            }
            meta.object(key::CALLER, |caller| {
                caller.text("name", &client.caller.name).text("role", client.caller.role.as_str());
                if let Some(mission) = &client.caller.mission {
                    caller.member("mission", &Json::of(mission));
                }
            });
        });
    });
    writer.finish()
}

/// Who answered. What fleet answers itself has the session protocol's shape.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Source {
    Robot,
    Fleet,
}

pub fn for_client(
    outcome: &mut Outcome,
    method: &str,
    client: Revision,
    source: Source,
    profile: Option<&Profile>,
) {
    let is_stateless =
        source == Source::Robot && profile.is_some_and(|profile| !profile.revision.has_sessions());
    match outcome {
        Outcome::Result(result) if client.has_sessions() => {
            if is_stateless {
                ["resultType", "ttlMs", "cacheScope"].into_iter().for_each(|key| drop(result.take(key)));
            }
            simplify(result, method, client);
        }
        Outcome::Result(result) => complete(result, method, profile.filter(|_| !is_stateless)),
        Outcome::Error(_) => {
            let translated = match outcome.error_code() {
                Some(code::INVALID_PARAMS)
                    if is_stateless && client.has_sessions() && method == "resources/read" =>
                {
                    code::RESOURCE_NOT_FOUND
                }
                Some(code::RESOURCE_NOT_FOUND) if !client.has_sessions() => code::INVALID_PARAMS,
                Some(code::URL_ELICITATION_REQUIRED) if !client.has_sessions() => code::INTERNAL_ERROR,
                _ => return,
            };
            let error = outcome.to_json().object().unwrap_or_default();
            *outcome = Outcome::Error(error.with("code", Json::of(&translated)).to_json());
        }
        Outcome::Bare(_) => {}
    }
}

/// Adds what the stateless protocol requires and the result lacks.
fn complete(result: &mut Object, method: &str, unnamed_server: Option<&Profile>) {
    let is_cacheable =
        matches!(method, "server/discover" | "resources/read") || List::asked_by(method).is_some();
    let is_complete = result.text("resultType").is_none_or(|kind| kind == "complete");
    let cache =
        [("ttlMs", "0"), ("cacheScope", "\"private\"")].into_iter().filter(|_| is_cacheable && is_complete);
    for (key, value) in cache.chain([("resultType", "\"complete\"")]) {
        if result.get(key).is_none() {
            result.set(key, Json::literal(value));
        }
    }
    if let Some(profile) = unnamed_server {
        let meta = result.get("_meta").and_then(Json::object).unwrap_or_default();
        result.set("_meta", meta.with(key::SERVER_INFO, profile.server_info.clone()).to_json());
    }
}

/// Replaces content that an older client's revision cannot represent.
fn simplify(result: &mut Object, method: &str, client: Revision) {
    let has_every_block = client >= Revision::Jun2025;
    match method {
        "tools/call" => {
            if !has_every_block {
                result.edit_items("content", |block| simplify_block(block, client));
            }
            if result.get("structuredContent").is_some_and(|content| !content.as_bytes().starts_with(b"{"))
                && let Some(dropped) = result.take("structuredContent").filter(|content| !content.is_null())
                && result.get("content").and_then(Json::items).is_none_or(|blocks| blocks.is_empty())
            {
                result.set("content", Json::of(&[text_block(&dropped.to_string())]));
            }
        }
        "prompts/get" if !has_every_block => result.edit_items("messages", |message| {
            if let Some(mut block) = message.get("content").and_then(Json::object) {
                simplify_block(&mut block, client);
                message.set("content", block.to_json());
            }
            true
        }),
        "tools/list" => result.edit_items("tools", |tool| {
            if tool
                .get("outputSchema")
                .and_then(Json::object)
                .is_none_or(|schema| schema.text("type").as_deref() != Some("object"))
            {
                tool.take("outputSchema");
            }
            true
        }),
        _ => {}
    }
}

/// Returns true, as [`Object::edit_items`] wants: no block is dropped.
fn simplify_block(block: &mut Object, client: Revision) -> bool {
    let field = |key| block.text(key).unwrap_or_default();
    let text = match &*field("type") {
        "text" | "image" | "resource" => return true,
        "audio" if client >= Revision::Mar2025 => return true,
        "audio" => format!("[{} audio, which MCP {} cannot carry]", field("mimeType"), client.as_str()),
        _ => block.to_json().to_string(),
    };
    *block = Object::of(&text_block(&text));
    true
}

fn text_block(text: &str) -> serde_json::Value {
    json!({"type": "text", "text": text})
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn translate(outcome: Outcome, method: &str, robot: Revision, client: Revision) -> Value {
        let (mut outcome, profile) = (outcome, Profile::new(robot, &Object::default(), "arm"));
        for_client(&mut outcome, method, client, Source::Robot, Some(&profile));
        outcome.to_json().tree()
    }

    fn result(value: Value) -> Outcome {
        Outcome::Result(Object::of(&value))
    }

    #[test]
    fn results_cross_the_protocols_in_both_directions() {
        let new =
            translate(result(json!({"prompts": []})), "prompts/list", Revision::Nov2025, Revision::Jul2026);
        let meta = json!({key::SERVER_INFO: {"name": "arm", "version": "0"}});
        assert_eq!(
            new,
            json!({"prompts": [], "ttlMs": 0, "cacheScope": "private", "resultType": "complete", "_meta": meta})
        );
        assert_eq!(
            translate(result(new), "prompts/list", Revision::Jul2026, Revision::Nov2025),
            json!({"prompts": [], "_meta": meta})
        );
    }

    #[test]
    fn a_missing_resource_has_each_protocols_code() {
        let code = |code, robot, client| {
            translate(Outcome::error(code, "gone"), "resources/read", robot, client)["code"].clone()
        };
        assert_eq!(code(-32002, Revision::Nov2025, Revision::Jul2026), -32602);
        assert_eq!(code(-32602, Revision::Jul2026, Revision::Nov2025), -32002);
        assert_eq!(code(-32602, Revision::Nov2025, Revision::Nov2025), -32602);
    }

    #[test]
    fn newer_content_becomes_text_for_older_clients() {
        let blocks = json!({"content": [{"type": "audio", "mimeType": "audio/wav"}, {"type": "resource_link", "uri": "a:b"}]});
        let types = |client| {
            let content =
                translate(result(blocks.clone()), "tools/call", Revision::Jul2026, client)["content"].take();
            [0, 1].map(|at| content[at]["type"].as_str().unwrap().to_owned())
        };
        assert_eq!(types(Revision::Nov2024), ["text", "text"]);
        assert_eq!(types(Revision::Mar2025), ["audio", "text"]);
        assert_eq!(types(Revision::Jun2025), ["audio", "resource_link"]);

        let list = translate(
            result(json!({"content": [], "structuredContent": [1]})),
            "tools/call",
            Revision::Jul2026,
            Revision::Nov2025,
        );
        assert_eq!(list, json!({"content": [text_block("[1]")]}));
    }
}
