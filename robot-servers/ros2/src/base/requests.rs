//! What is asked of the bridge once, each on a connection of its own: a message of a topic, or a service.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use fleet_kit::{Failure, check_deadline};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{Base, Reach};
use crate::interface::Named;
use crate::socket::{Socket, bridge_error};

const TOPIC_TIMEOUT: Duration = Duration::from_secs(5);
const SERVICE_TIMEOUT: Duration = Duration::from_secs(15);
/// Bounds a message or a response, which a model has to read.
const MAX_RESULT: usize = 64 << 10;

impl Base {
    /// Connecting takes time, so the action's deadline is checked again afterwards.
    pub(super) async fn connect_for_action(&self) -> Result<Socket, Failure> {
        let socket = Socket::connect(&self.link.url).await.map_err(Failure::not_sent)?;
        check_deadline().map(|()| socket)
    }

    pub(crate) async fn read_topic(&self, topic: &Named) -> Result<Value, Failure> {
        bounded(self.next_message(topic, "--read-topic").await?).map_err(Failure::not_sent)
    }

    pub(crate) async fn photo(&self) -> Result<Vec<u8>, Failure> {
        let name = self.interface().camera_topic();
        let name =
            name.ok_or_else(|| Failure::not_sent("this base has no camera, as --camera-topic is empty"))?;
        let topic = Named { name, kind: Some("sensor_msgs/msg/CompressedImage".to_owned()) };
        let message = self.next_message(&topic, "--camera-topic").await?;
        // `format` is free text, so the bytes decide.
        let is_picture = |bytes: &Vec<u8>| bytes.starts_with(b"\xff\xd8") || bytes.starts_with(b"\x89PNG");
        message["data"]
            .as_str()
            .and_then(|data| BASE64_STANDARD.decode(data).ok())
            .filter(is_picture)
            .ok_or_else(|| {
                Failure::not_sent(format!(
                    "{} has no JPEG or PNG; give --camera-topic a compressed colour image",
                    topic.name
                ))
            })
    }

    async fn next_message(&self, Named { name, kind }: &Named, flag: &str) -> Result<Value, Failure> {
        let next = async {
            let mut socket = Socket::connect(&self.link.url).await?;
            socket
                .send(&with_type(
                    json!({"op": "subscribe", "id": "once", "topic": name, "queue_length": 1}),
                    kind,
                ))
                .await?;
            let answer = timeout(TOPIC_TIMEOUT, socket.receive_one_of(&["publish"])).await;
            socket.close();
            let mut answer = answer.map_err(|_| {
                format!(
                    "nothing came on {name} in {} s; check its name and type in {flag}",
                    TOPIC_TIMEOUT.as_secs()
                )
            })??;
            bridge_error(&answer)
                .map_or(Ok(answer["msg"].take()), |error| Err(format!("{error}; check {flag}")))
        };
        next.await.map_err(Failure::not_sent)
    }

    pub(crate) async fn call_service(
        &self,
        Named { name, kind }: &Named,
        request: Value,
    ) -> Result<Value, Failure> {
        let mut socket = self.connect_for_action().await?;
        // Nothing tells what a service does, so it may set the base moving.
        self.duties().note_motion(Reach::Velocity);
        let call = async {
            socket
                .send(&with_type(
                    json!({"op": "call_service", "id": "once", "service": name, "args": request}),
                    kind,
                ))
                .await?;
            let answer = timeout(SERVICE_TIMEOUT, socket.receive_one_of(&["service_response"])).await;
            let mut answer =
                answer.map_err(|_| format!("{name} gave no answer in {} s", SERVICE_TIMEOUT.as_secs()))??;
            match bridge_error(&answer) {
                None if answer["result"] != false => bounded(answer["values"].take()),
                error => Err(format!(
                    "{name} failed: {:.300}; check the request, and its name and type in --service",
                    error.unwrap_or_else(|| answer["values"].to_string())
                )),
            }
        };
        let response = call.await.map_err(Failure::unknown)?;
        socket.close();
        Ok(response)
    }
}

fn with_type(mut request: Value, kind: &Option<String>) -> Value {
    if let Some(kind) = kind {
        request["type"] = json!(kind);
    }
    request
}

fn bounded(value: Value) -> Result<Value, String> {
    match value.to_string().len() {
        ..=MAX_RESULT => Ok(value),
        size => Err(format!("the answer has {} KiB, and a result may have {}", size >> 10, MAX_RESULT >> 10)),
    }
}
