//! JSON-RPC messages.

use bytes::Bytes;
use serde_json::json;

use super::json::{are_alike, has_too_many_values};
use super::{Json, Object, Writer};
use crate::{Delivery, Failure, code, key};

/// No envelope, `params` or `_meta` needs more keys, and the search for repeats is quadratic.
const MAX_KEYS: usize = 128;

#[derive(Debug)]
pub enum Message {
    Request(Request),
    Response(Response),
}

/// A request, or without an id a notification.
#[derive(Debug, Clone, Default)]
pub struct Request {
    pub id: Option<Json>,
    pub method: String,
    /// The params, without `_meta`.
    pub params: Object,
    pub meta: Object,
    /// Members of the envelope that JSON-RPC does not define.
    pub extra: Object,
    /// Whether the message has over [`MAX_VALUES`](super::MAX_VALUES) values, so that parsing it whole would
    /// take many times its size.
    pub has_many_values: bool,
}

#[derive(Debug, Clone)]
pub struct Response {
    pub id: Json,
    pub outcome: Outcome,
    pub extra: Object,
}

#[derive(Debug, Clone)]
pub enum Outcome {
    Result(Object),
    /// A result that is not an object. MCP has none, but a server written by hand may.
    Bare(Json),
    Error(Json),
}

/// Why some bytes are not a message.
#[derive(Debug)]
pub struct Invalid {
    pub id: Json,
    pub code: i64,
    pub why: String,
}

impl From<serde_json::Error> for Invalid {
    fn from(error: serde_json::Error) -> Self {
        let (code, why) = match error.is_data() {
            true => (
                code::INVALID_REQUEST,
                format!(
                    "a message must be a JSON object, with \"method\" and \"id\" ({:.100})",
                    error.to_string()
                ),
            ),
            false => {
                (code::PARSE_ERROR, format!("the body is not JSON ({error}); send one JSON-RPC message"))
            }
        };
        Self { id: Json::NULL, code, why }
    }
}

impl Message {
    /// Refuses a repeated key wherever fleet reads, so that the robot reads the call that the gate judged.
    pub fn parse(bytes: &Bytes) -> Result<Self, Invalid> {
        let mut envelope = Object::parse(bytes)?;
        let ambiguity = check_keys(&envelope);
        let id = envelope.take("id");
        let invalid = |code, why: &str| Invalid {
            id: id.clone().filter(Json::is_string_or_number).unwrap_or(Json::NULL),
            code,
            why: why.to_owned(),
        };
        ambiguity.map_err(|why| invalid(code::INVALID_REQUEST, &why))?;
        envelope.take("jsonrpc");

        let Some(method) = envelope.take("method").filter(|method| !method.is_null()) else {
            let outcome = Outcome::take_from(&mut envelope);
            let outcome = outcome
                .ok_or_else(|| invalid(code::INVALID_REQUEST, "the message has no \"method\"; add one"))?;
            return Ok(Self::Response(Response { id: id.unwrap_or(Json::NULL), outcome, extra: envelope }));
        };
        let method =
            method.text().ok_or_else(|| invalid(code::INVALID_REQUEST, "\"method\" must be a string"))?;
        // A client with one type for all messages may send these as null, and a server would see a response.
        envelope.retain(|key, _| key != b"result" && key != b"error");
        let section = |parent: &mut Object, key: &str| match parent.take(key).filter(|value| !value.is_null())
        {
            None => Ok(Object::default()),
            Some(value) => {
                let object = value
                    .object()
                    .ok_or_else(|| invalid(code::INVALID_PARAMS, &format!("{key:?} must be an object")))?;
                check_keys(&object).map(|()| object).map_err(|why| invalid(code::INVALID_REQUEST, &why))
            }
        };
        let mut params = section(&mut envelope, "params")?;
        let meta = section(&mut params, "_meta")?;
        // A robot whose parser ignores case would read these in place of what fleet has taken out.
        let shadows = |object: &Object, keys: &[&str]| {
            object.iter().any(|(name, _)| keys.iter().any(|key| are_alike(name, key.as_bytes())))
        };
        if shadows(&envelope, &["id", "params"]) || shadows(&params, &["_meta"]) {
            return Err(invalid(
                code::INVALID_REQUEST,
                "write \"id\", \"params\" and \"_meta\" in lower case",
            ));
        }
        let (method, has_many_values) = (method.into_owned(), has_too_many_values(bytes));
        Ok(Self::Request(Request { id, method, params, meta, extra: envelope, has_many_values }))
    }
}

fn check_keys(object: &Object) -> Result<(), String> {
    if object.len() > MAX_KEYS {
        return Err(format!(
            "a message, its params and its _meta may each have {MAX_KEYS} keys; nest the rest"
        ));
    }
    object.repeated_key().map_or(Ok(()), |key| Err(format!("the key {key:?} is repeated; send it once")))
}

impl Request {
    pub fn new(id: Option<Json>, method: &str, params: Object) -> Self {
        Self { id, method: method.to_owned(), params, ..Self::default() }
    }

    /// The name of the tool, if this is a `tools/call` that names one.
    pub fn tool(&self) -> Option<String> {
        self.params.text("name").filter(|_| self.method == "tools/call").map(String::from)
    }

    /// Reads `arguments` if it was sent as JSON text.
    pub fn decode_arguments(&mut self) {
        if let Some(text) = self.params.get("arguments").filter(|it| it.as_bytes().starts_with(b"\"")) {
            self.params.set("arguments", text.clone().decoded());
        }
    }

    pub fn size(&self) -> usize {
        self.method.len() + self.params.size() + self.meta.size() + self.extra.size()
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut writer = Writer::message(self.params.size() + self.meta.size());
        if let Some(id) = &self.id {
            writer.member("id", id);
        }
        writer.text("method", &self.method).members(self.extra.iter()).object("params", |params| {
            params.members(self.params.iter());
            if !self.meta.is_empty() {
                params.member("_meta", &self.meta.to_json());
            }
        });
        writer.finish()
    }
}

impl Response {
    pub fn new(id: Json, outcome: Outcome) -> Self {
        Self { id, outcome, extra: Object::default() }
    }

    pub fn to_json(&self) -> Json {
        Json::encoded(self.encode().into())
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut writer = Writer::message(self.outcome.size());
        writer.member("id", &self.id);
        match &self.outcome {
            Outcome::Result(result) => writer.object("result", |writer| {
                writer.members(result.iter());
            }),
            Outcome::Bare(result) => writer.member("result", result),
            Outcome::Error(error) => writer.member("error", error),
        };
        writer.members(self.extra.iter());
        writer.finish()
    }
}

impl Outcome {
    pub fn empty() -> Self {
        Self::Result(Object::default())
    }

    /// A tool's result, with `result` both as structured content and as text.
    pub fn structured(result: &serde_json::Value, is_error: bool) -> Self {
        let content = json!([{"type": "text", "text": result.to_string()}]);
        Self::Result(Object::of(
            &json!({"content": content, "structuredContent": result, "isError": is_error}),
        ))
    }

    pub fn with_delivery(mut self, delivery: Option<Delivery>) -> Self {
        if let (Self::Result(result), Some(delivery)) = (&mut self, delivery) {
            result.set("_meta", Json::of(&json!({key::DELIVERY: delivery})));
        }
        self
    }

    pub fn error(code: i64, message: impl Into<String>) -> Self {
        Self::Error(Json::of(&json!({"code": code, "message": message.into()})))
    }

    pub fn error_with(code: i64, message: impl Into<String>, data: serde_json::Value) -> Self {
        Self::Error(Json::of(&json!({"code": code, "message": message.into(), "data": data})))
    }

    pub fn failed(failure: &Failure, method: &str) -> Self {
        match failure.as_answer_to(method) {
            ("result", result) => Self::Result(Object::of(&result)),
            (_, error) => Self::Error(Json::of(&error)),
        }
    }

    pub fn error_code(&self) -> Option<i64> {
        let Self::Error(error) = self else { return None };
        error.object()?.get("code")?.read()
    }

    /// The answer's `fleet/delivery`, whether fleet or a robot wrote it.
    pub fn delivery(&self) -> Option<Delivery> {
        let holder = match self {
            Self::Result(result) => result.get("_meta")?.clone(),
            Self::Error(error) => error.object()?.take("data")?,
            Self::Bare(_) => return None,
        };
        // Most results lack the key, so this spares parsing their `_meta`.
        memchr::memmem::find(holder.as_bytes(), b"delivery")?;
        holder.object()?.get(key::DELIVERY)?.read()
    }

    /// False for a result that asks for input, or names a task that is still running.
    pub fn is_complete(&self) -> bool {
        let Self::Result(result) = self else { return true };
        result.text("resultType").is_none_or(|kind| kind == "complete")
    }

    pub fn size(&self) -> usize {
        match self {
            Self::Result(result) => result.size(),
            Self::Bare(json) | Self::Error(json) => json.as_bytes().len(),
        }
    }

    pub fn is_error(&self) -> bool {
        match self {
            Self::Error(_) => true,
            Self::Result(result) => result.get("isError").is_some_and(Json::is_true),
            Self::Bare(_) => false,
        }
    }

    /// The message of an error, or of a tool's result that says `isError`.
    pub fn complaint(&self) -> Option<String> {
        let words = match self {
            Self::Error(error) => error.object(),
            Self::Result(result) if self.is_error() => {
                result.get("content").and_then(|content| content.items()?.first()?.object())
            }
            _ => return None,
        };
        let words = words.unwrap_or_default();
        Some(words.text("message").or(words.text("text")).unwrap_or_default().into_owned())
    }

    /// Like [`Outcome::complaint`], but only the cause: a kit's `message`, or the `why` of fleet's own failure.
    pub fn reason(&self) -> Option<String> {
        let complaint = self.complaint()?;
        let message = || {
            Some(self.to_json().object()?.get("structuredContent")?.object()?.text("message")?.into_owned())
        };
        Some(message().or_else(|| Some(Failure::of_text(&complaint)?.why)).unwrap_or(complaint))
    }

    pub fn to_json(&self) -> Json {
        match self {
            Self::Result(result) => result.to_json(),
            Self::Bare(json) | Self::Error(json) => json.clone(),
        }
    }

    fn take_from(envelope: &mut Object) -> Option<Self> {
        match (envelope.take("error").filter(|error| !error.is_null()), envelope.take("result")) {
            (Some(error), _) if error.as_bytes().starts_with(b"{") => Some(Self::Error(error)),
            (Some(error), _) => Some(Self::error(code::INTERNAL_ERROR, error.text().unwrap_or_default())),
            (None, Some(result)) if result.is_null() => Some(Self::empty()),
            (None, Some(result)) => Some(result.object().map_or(Self::Bare(result), Self::Result)),
            (None, None) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn again(json: &'static str) -> Result<String, i64> {
        let bytes = match Message::parse(&json.into()).map_err(|invalid| invalid.code)? {
            Message::Request(request) => request.encode(),
            Message::Response(response) => response.encode(),
        };
        Ok(String::from_utf8(bytes).unwrap())
    }

    #[test]
    fn unknown_fields_pass_at_every_level() {
        for json in [
            r#"{"jsonrpc":"2.0","id":"7","method":"x/y","z":0,"params":{"a":1.50,"_meta":{"b":2}}}"#,
            r#"{"jsonrpc":"2.0","id":18446744073709551616,"result":{"a":[]},"z":0}"#,
        ] {
            assert_eq!(again(json).unwrap(), json);
        }
    }

    #[test]
    fn replies_written_by_hand_are_understood() {
        assert_eq!(
            again(r#"{"id":1,"result":null,"error":null}"#).unwrap(),
            r#"{"jsonrpc":"2.0","id":1,"result":{}}"#
        );
        assert!(
            again(r#"{"id":1,"error":"jammed"}"#).unwrap().contains(r#"{"code":-32603,"message":"jammed"}"#)
        );
    }

    #[test]
    fn a_request_loses_the_members_of_a_response() {
        let request = again(r#"{"id":1,"method":"ping","result":null,"error":null}"#).unwrap();
        assert_eq!(request, r#"{"jsonrpc":"2.0","id":1,"method":"ping","params":{}}"#);
    }

    #[test]
    fn what_could_be_read_two_ways_is_refused() {
        for json in [
            r#"{"id":1,"method":"ping","method":"tools/call"}"#,
            r#"{"id":1,"method":"tools/call","params":{"name":"a","\u006eame":"b"}}"#,
            r#"{"id":1,"method":"tools/call","Params":{"name":"b"}}"#,
            r#"{"id":1,"method":"tools/call","params":{"_META":{}}}"#,
            "7",
        ] {
            assert_eq!(again(json), Err(code::INVALID_REQUEST), "{json}");
        }
        assert_eq!(again("{} x"), Err(code::PARSE_ERROR));
        let not_utf8 = Bytes::from_static(b"{\"id\":1,\"method\":\"caf\xe9\"}");
        assert_eq!(Message::parse(&not_utf8).unwrap_err().code, code::PARSE_ERROR);
    }
}
