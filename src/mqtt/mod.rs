//! `fleet mqtt`: the fleet's tools for model runtimes that speak MQTT. It is a client of the proxy with a
//! key of its own, so the gate applies.
//!
//! A request runs at most once, and never late: its id is on disk before it is sent, the broker holds
//! nothing for us while we are away, and a retained request is never run.

mod broker;
mod ledger;
mod request;

use std::cell::RefCell;
use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use fleet_mcp::key;
use futures_util::stream::{FuturesUnordered, StreamExt};
use rumqttc::{AsyncClient, Event, EventLoop, Packet, Publish, QoS};
use serde_json::{Value, json};
use tokio::sync::{Notify, mpsc};
use tokio::time::{sleep, timeout};

use crate::error::Error;
use crate::output::warn;
use crate::target::Target;
use crate::way::{self, Way};
use ledger::Ledger;

const NO_TOOLS: &str = r#"{"tools":[]}"#;
const RETRY: Duration = Duration::from_secs(1);
const MAX_OPEN_CALLS: usize = 256;
/// A call gets this long to reach the gate before the next one sets out, so that they arrive in order.
const HEAD_START: Duration = Duration::from_millis(10);

#[derive(clap::Args)]
pub struct Options {
    /// The broker: mqtt://HOST[:PORT], or mqtts:// for TLS
    url: String,
    /// What every topic starts with
    #[arg(long, default_value = "llm")]
    prefix: String,
    /// Trust only the certificates in this PEM file [default: the system's]
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

struct Bridge {
    way: Way,
    broker: AsyncClient,
    prefix: String,
    ledger: Ledger,
    /// The ledger's ids of the calls that are open.
    running: RefCell<HashSet<String>>,
    /// As `GET /tools?format=openai` last gave them.
    functions: RefCell<Value>,
    /// What the registry should hold, and what the broker last said that it does.
    registry: RefCell<[Option<String>; 2]>,
    registry_may_differ: Notify,
}

pub async fn run(options: Options, target: Target) -> Result<(), Error> {
    let no_key = || {
        Error::usage(
            "FLEET_KEY is not set; make one with `fleet key add mqtt --role operator`, and give it in env",
        )
    };
    way::key().ok_or_else(no_key)?;
    let prefix = options.prefix.trim_matches('/').to_owned();
    if prefix.is_empty() || prefix.len() > 200 || prefix.contains(['#', '+', '\0']) {
        return Err(Error::usage("--prefix must be a topic of up to 200 bytes, with no # or +"));
    }
    let (broker, events) = broker::client(&options, &format!("{prefix}/tools/registry"))?;
    let way = Way::new(target)?;
    way.access().await?;
    let ledger = Ledger::open(&way.target.state)?;
    let bridge = Bridge {
        way,
        broker,
        prefix,
        ledger,
        running: RefCell::default(),
        functions: RefCell::default(),
        registry: RefCell::default(),
        registry_may_differ: Notify::new(),
    };
    bridge.refuse_admins().await?;
    let (requests, inbox) = mpsc::channel(MAX_OPEN_CALLS);
    tokio::select! {
        () = bridge.hear_broker(events, requests) => Ok(()),
        () = bridge.serve(inbox) => Ok(()),
        () = bridge.follow_tools() => Ok(()),
        () = bridge.keep_registry() => Ok(()),
    }
}

impl Bridge {
    fn topic(&self, rest: &str) -> String {
        format!("{}/{rest}", self.prefix)
    }

    /// Whoever can publish to the broker acts with the key, and must not approve or resume.
    async fn refuse_admins(&self) -> Result<(), Error> {
        let tools = self.way.access().await?.robot("fleet")?.tools().await;
        let tools = tools.map_err(|error| {
            Error::failed(format!("the fleet does not take FLEET_KEY: {}", error.message))
        })?;
        match tools.iter().any(|tool| tool.get("_meta").is_some_and(|meta| meta[key::ROLE] == "admin")) {
            true => Err(Error::usage(
                "FLEET_KEY is an admin's, and anyone on the broker would act with it; use an operator's",
            )),
            false => Ok(()),
        }
    }

    async fn hear_broker(&self, mut events: EventLoop, requests: mpsc::Sender<Publish>) {
        let mut last_trouble = String::new();
        loop {
            match events.poll().await {
                Ok(Event::Incoming(Packet::ConnAck(_))) => {
                    warn("connected to the broker");
                    last_trouble.clear();
                    let topics = ["tool.call.request/#", "tools/call", "tools/registry"];
                    let filters = topics
                        .map(|topic| rumqttc::SubscribeFilter::new(self.topic(topic), QoS::AtLeastOnce));
                    // Ahead of any results that have piled up.
                    events.pending.push_front(rumqttc::Subscribe::new_many(filters).into());
                }
                Ok(Event::Incoming(Packet::SubAck(answer))) => {
                    if answer.return_codes.contains(&rumqttc::SubscribeReasonCode::Failure) {
                        warn(&format!(
                            "the broker refuses a subscription under {}/; check its access rules",
                            self.prefix
                        ));
                    }
                    self.note_registry(None);
                }
                Ok(Event::Incoming(Packet::Publish(message)))
                    if message.topic == self.topic("tools/registry") =>
                {
                    self.note_registry(Some(String::from_utf8_lossy(&message.payload).into_owned()));
                }
                Ok(Event::Incoming(Packet::Publish(message))) if message.retain => {
                    warn(&format!(
                        "a retained request on {:.200} is not run; publish without retain",
                        message.topic
                    ));
                }
                Ok(Event::Incoming(Packet::Publish(message))) if message.payload.is_empty() => {}
                Ok(Event::Incoming(Packet::Publish(message))) => {
                    if let Err(refused) = requests.try_send(message) {
                        self.refuse_for_load(&refused.into_inner());
                    }
                }
                Ok(_) => {}
                Err(error) => {
                    if std::mem::replace(&mut last_trouble, error.to_string()) != last_trouble {
                        warn(&format!("no connection to the broker ({error}); trying again each second"));
                    }
                    sleep(RETRY).await;
                }
            }
        }
    }

    async fn serve(&self, mut inbox: mpsc::Receiver<Publish>) {
        let mut open = FuturesUnordered::new();
        loop {
            tokio::select! {
                Some(()) = open.next() => {}
                Some(message) = inbox.recv() => match open.len() {
                    MAX_OPEN_CALLS.. => self.refuse_for_load(&message),
                    _ => {
                        let mut answer = Box::pin(self.answer(message));
                        if timeout(HEAD_START, &mut answer).await.is_err() {
                            open.push(answer);
                        }
                    }
                },
                else => return,
            }
        }
    }

    async fn follow_tools(&self) {
        let changed = Notify::new();
        let listen = async {
            loop {
                if let Ok(hub) = self.way.access().await.and_then(|access| access.robot("mcp")) {
                    let filter = json!({"notifications": {"toolsListChanged": true}});
                    let _ = hub.request_with("subscriptions/listen", filter, |_| changed.notify_one()).await;
                }
                changed.notify_one();
                sleep(RETRY).await;
            }
        };
        let refresh = async {
            loop {
                changed.notified().await;
                let functions = async { self.way.access().await?.functions(None).await }.await;
                let registry = functions.as_ref().map_or(NO_TOOLS.to_owned(), |functions| {
                    json!({"tools": functions["tools"]}).to_string()
                });
                let is_news = self.registry.borrow_mut()[0].replace(registry.clone()) != Some(registry);
                match functions {
                    Ok(functions) => drop(self.functions.replace(functions)),
                    Err(error) if is_news => warn(&format!("the registry is emptied: {}", error.message)),
                    Err(_) => {}
                }
                self.registry_may_differ.notify_one();
            }
        };
        tokio::join!(listen, refresh);
    }

    fn note_registry(&self, held: Option<String>) {
        self.registry.borrow_mut()[1] = held;
        self.registry_may_differ.notify_one();
    }

    /// Also puts it back when someone else has written over it.
    async fn keep_registry(&self) {
        let mut published = None;
        loop {
            self.registry_may_differ.notified().await;
            let [wanted, held] = self.registry.borrow().clone();
            if let Some(wanted) = wanted.filter(|wanted| Some(wanted) != held.as_ref()) {
                if published.replace(wanted.clone()).as_ref() == Some(&wanted)
                    && held.is_some_and(|held| held != NO_TOOLS)
                {
                    warn(
                        "someone else wrote the registry, and it is put back; give each fleet its own --prefix",
                    );
                }
                let _ =
                    self.broker.publish(self.topic("tools/registry"), QoS::AtLeastOnce, true, wanted).await;
                sleep(RETRY).await;
            }
        }
    }
}
