//! The service behind `notify:`. It asks the supervisor how the fleet is, and posts what is new to each webhook. It
//! is a process of its own, so a dead receiver holds nothing up.

mod alerts;
mod webhook;

use std::time::{Duration, Instant};

use fleet_client::local::{Error, Target};
use fleet_config::{NOTIFY_VARIABLE, Receiver};
use fleet_ipc::command::{Command, Reply};

use alerts::Alerts;
use webhook::Webhook;

const INTERVAL: Duration = Duration::from_millis(500);

pub async fn run(target: &Target) -> Result<(), Error> {
    let receivers = std::env::var(NOTIFY_VARIABLE)
        .ok()
        .and_then(|json| serde_json::from_str::<Vec<Receiver>>(&json).ok());
    let receivers =
        receivers.ok_or_else(|| Error::usage("this is started by `fleet up`, for `notify` in fleet.yaml"))?;
    let webhooks = (1..).zip(receivers).map(|(number, receiver)| Webhook::start(number, receiver));
    let (webhooks, mut alerts) =
        (webhooks.collect::<Result<Vec<_>, _>>().map_err(Error::usage)?, Alerts::default());
    loop {
        if let Reply::Health(status, news) = target.ask(Command::Health).await? {
            for alert in alerts.select(&status, news, Instant::now()) {
                webhooks.iter().for_each(|webhook| webhook.tell(&alert));
            }
        }
        tokio::time::sleep(INTERVAL).await;
    }
}
