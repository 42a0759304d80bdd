//! One receiver. Its URL is a secret, so messages call it by its number.

use std::time::{Duration, SystemTime};

use fleet_config::Receiver;
use fleet_ipc::health::Alert;
use fleet_text::printable;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use url::Url;

const MAX_WAITING: usize = 100;
const TIMEOUT: Duration = Duration::from_secs(5);
/// The pause before each attempt, in seconds.
const PAUSES: [u64; 5] = [0, 1, 2, 8, 30];

pub struct Webhook {
    number: usize,
    receiver: Receiver,
    queue: mpsc::Sender<Value>,
}

impl Webhook {
    pub fn start(number: usize, receiver: Receiver) -> Result<Self, String> {
        let url = Url::parse(&receiver.url)
            .map_err(|error| format!("the url of receiver {number} is wrong: {error}"))?;
        let client = fleet_client::web::builder_for(&url).timeout(TIMEOUT).build();
        let client = client.map_err(|error| format!("receiver {number}: {}", error.without_url()))?;
        let (queue, mut bodies) = mpsc::channel::<Value>(MAX_WAITING);
        tokio::spawn(async move {
            while let Some(body) = bodies.recv().await {
                for pause in PAUSES {
                    tokio::time::sleep(Duration::from_secs(pause)).await;
                    let request = client.post(url.clone()).header("content-type", "application/json");
                    let sent = request.body(body.to_string()).send().await;
                    let Err(error) = sent.and_then(|response| response.error_for_status()) else { break };
                    let is_final = error
                        .status()
                        .is_some_and(|it| it.is_client_error() && ![408, 429].contains(&it.as_u16()));
                    tracing::warn!("receiver {number} did not take an alert: {}", error.without_url());
                    if is_final {
                        break;
                    }
                }
            }
        });
        Ok(Self { number, receiver, queue })
    }

    pub fn tell(&self, alert: &Alert) {
        if self.receiver.wants(alert.kind) && self.queue.try_send(body(alert)).is_err() {
            tracing::warn!("receiver {} is too far behind, and misses an alert", self.number);
        }
    }
}

/// Slack and its like show `text`, and ntfy shows `title` and `message`.
fn body(Alert { kind, subject, text }: &Alert) -> Value {
    let message = format!("{:.1000}", printable(text));
    // These would let a robot's words make a link, or call everyone in a channel.
    let escapes = [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("@", "\u{ff20}"), ("](", "] (")];
    let text = escapes.iter().fold(message.clone(), |text, (from, to)| text.replace(from, to));
    let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    json!({"event": kind, "subject": subject, "time": time, "text": text, "mrkdwn": false, "title": "fleet", "message": message})
}
