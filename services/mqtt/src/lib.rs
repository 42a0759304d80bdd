//! `fleet mqtt`: the fleet's tools for model runtimes that speak MQTT. It is a client of the proxy with a
//! key of its own, so the gate applies.
//!
//! A request runs at most once, and never late: its id is on disk before it is sent, the broker holds
//! nothing for us while we are away, a retained request is never run, and the gate is told when it came.
//! A stop waits for none of that: each request is first offered to the fleet as a stop, at once.

mod broker;
mod ledger;
mod request;

use std::cell::{Cell, RefCell};
use std::collections::{HashSet, VecDeque};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use fleet_client::local::{self, AccessCache, Backlog, CHECK_INTERVAL, Error, Target};
use fleet_mcp::key;
use rumqttc::{AsyncClient, Event, EventLoop, Packet, QoS};
use serde_json::{Value, json};
use tokio::sync::{Notify, mpsc};
use tokio::task::{LocalSet, spawn_local};
use tokio::time::sleep;
use tracing::warn;

use ledger::{Ledger, LedgerThread};
use request::Request;

const NO_TOOLS: &str = r#"{"tools":[]}"#;
const RETRY: Duration = Duration::from_secs(1);
const MAX_OPEN_CALLS: usize = 256;
/// How many requests may be open as `fleet/stop` at once. Past this, the oldest is no longer awaited.
const MAX_OFFERS: usize = 512;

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
    access: AccessCache,
    broker: AsyncClient,
    prefix: String,
    ledger: LedgerThread,
    backlog: RefCell<Backlog>,
    /// When the backlog check was sent that the broker has yet to answer.
    check_sent: Cell<Option<Instant>>,
    /// The ledger's ids of the calls that are open.
    running: RefCell<HashSet<String>>,
    /// The function specs, as `GET /tools?format=openai` last gave them.
    functions: RefCell<Value>,
    /// What the registry should hold, and what the broker last said that it does.
    registry: RefCell<[Option<String>; 2]>,
    registry_may_differ: Notify,
}

pub async fn run(options: Options, target: Target) -> Result<(), Error> {
    let backlog = Backlog::watch()?.into();
    let no_key = || {
        Error::usage(
            "FLEET_KEY is not set; make one with `fleet key add mqtt --role operator`, and give it in env",
        )
    };
    local::key().ok_or_else(no_key)?;
    let prefix = options.prefix.trim_matches('/').to_owned();
    if prefix.is_empty() || prefix.len() > 200 || prefix.contains(['#', '+', '\0']) {
        return Err(Error::usage("--prefix must be a topic of up to 200 bytes, with no # or +"));
    }
    let (broker, events) = broker::client(&options, &format!("{prefix}/tools/registry"))?;
    let access = AccessCache::new(target)?;
    access.access().await?;
    let ledger = LedgerThread::new(Ledger::open(&access.target.state)?);
    let bridge = Rc::new(Bridge {
        backlog,
        check_sent: Some(Instant::now()).into(),
        access,
        broker,
        prefix,
        ledger,
        running: RefCell::default(),
        functions: RefCell::default(),
        registry: RefCell::default(),
        registry_may_differ: Notify::new(),
    });
    bridge.refuse_admins().await?;
    let (requests, inbox) = mpsc::channel(MAX_OPEN_CALLS);
    let serve = async {
        tokio::join!(
            bridge.read_broker(events, requests),
            bridge.serve(inbox),
            bridge.check_backlog(),
            bridge.follow_tools(),
            bridge.keep_registry()
        )
    };
    LocalSet::new().run_until(serve).await;
    Ok(())
}

impl Bridge {
    fn topic(&self, rest: &str) -> String {
        format!("{}/{rest}", self.prefix)
    }

    /// Refuses an admin's key: whoever can publish to the broker acts with it, and must not
    /// approve or resume.
    async fn refuse_admins(&self) -> Result<(), Error> {
        let tools = self.access.access().await?.robot("fleet")?.tools().await;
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

    async fn read_broker(self: &Rc<Self>, mut events: EventLoop, requests: mpsc::Sender<Request>) {
        let (mut last_trouble, mut offers) = (String::new(), VecDeque::new());
        loop {
            match events.poll().await {
                Ok(Event::Incoming(Packet::ConnAck(_))) => {
                    tracing::info!("connected to the broker");
                    last_trouble.clear();
                    self.backlog.borrow_mut().note_empty(Instant::now());
                    self.check_sent.take();
                    let topics = ["tool.call.request/#", "tools/call", "tools/registry"];
                    // QoS 0: a broker holds back QoS 1 messages until it has our acks, and the backlog check
                    // would overtake them.
                    let filters =
                        topics.map(|topic| rumqttc::SubscribeFilter::new(self.topic(topic), QoS::AtMostOnce));
                    // Subscribes ahead of any results that have piled up.
                    events.pending.push_front(rumqttc::Subscribe::new_many(filters).into());
                }
                Ok(Event::Incoming(Packet::SubAck(answer))) => {
                    if answer.return_codes.contains(&rumqttc::SubscribeReasonCode::Failure) {
                        warn!(
                            "the broker refuses a subscription under {}/; check its access rules",
                            self.prefix
                        );
                    }
                    self.note_registry(None);
                }
                Ok(Event::Incoming(Packet::Publish(message)))
                    if message.topic == self.topic("tools/registry") =>
                {
                    self.note_registry(Some(String::from_utf8_lossy(&message.payload).into_owned()));
                }
                Ok(Event::Incoming(Packet::Publish(message))) if message.retain => {
                    warn!("a retained request on {:.200} is not run; publish without retain", message.topic);
                }
                Ok(Event::Incoming(Packet::Publish(message))) if message.payload.is_empty() => {}
                Ok(Event::Incoming(Packet::Publish(message))) => {
                    let (request, offer) = self.offer_as_stop(message);
                    offers.retain(|offer: &tokio::task::AbortHandle| !offer.is_finished());
                    offers.push_back(offer);
                    offers.drain(..offers.len().saturating_sub(MAX_OFFERS)).for_each(|oldest| oldest.abort());
                    if let Err(refused) = requests.try_send(request) {
                        spawn_local(Rc::clone(self).refuse_for_load(refused.into_inner()));
                    }
                    tokio::task::yield_now().await;
                }
                Ok(Event::Incoming(Packet::UnsubAck(_))) => self
                    .check_sent
                    .take()
                    .into_iter()
                    .for_each(|sent| self.backlog.borrow_mut().note_empty(sent)),

                Ok(_) => {}
                Err(error) => {
                    if std::mem::replace(&mut last_trouble, error.to_string()) != last_trouble {
                        warn!("no connection to the broker ({error}); trying again each second");
                    }
                    sleep(RETRY).await;
                }
            }
        }
    }

    /// Asks the broker periodically to unsubscribe from an unused topic, which changes nothing. The broker
    /// answers in order, so its answer shows that all earlier messages have been read.
    async fn check_backlog(&self) {
        loop {
            sleep(CHECK_INTERVAL).await;
            let now = Instant::now();
            if self.check_sent.get().is_none()
                && self.broker.try_unsubscribe(self.topic("tools/none")).is_ok()
            {
                self.check_sent.set(Some(now));
            }
        }
    }

    async fn follow_tools(&self) {
        let changed = Notify::new();
        let listen = async {
            loop {
                if let Ok(combined) = self.access.access().await.and_then(|access| access.robot("mcp")) {
                    let filter = json!({"notifications": {"toolsListChanged": true}});
                    let _ =
                        combined.request_with("subscriptions/listen", filter, |_| changed.notify_one()).await;
                }
                changed.notify_one();
                sleep(RETRY).await;
            }
        };
        let refresh = async {
            loop {
                changed.notified().await;
                let functions = async { self.access.access().await?.functions(None).await }.await;
                let registry = functions.as_ref().map_or(NO_TOOLS.to_owned(), |functions| {
                    json!({"tools": functions["tools"]}).to_string()
                });
                let is_news = self.registry.borrow_mut()[0].replace(registry.clone()) != Some(registry);
                match functions {
                    Ok(functions) => drop(self.functions.replace(functions)),
                    Err(error) if is_news => warn!("the registry is emptied: {}", error.message),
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

    /// Publishes the tool registry, and restores it when someone else has written over it.
    async fn keep_registry(&self) {
        let mut published = None;
        loop {
            self.registry_may_differ.notified().await;
            let [wanted, held] = self.registry.borrow().clone();
            if let Some(wanted) = wanted.filter(|wanted| Some(wanted) != held.as_ref()) {
                if published.replace(wanted.clone()).as_ref() == Some(&wanted)
                    && held.is_some_and(|held| held != NO_TOOLS)
                {
                    warn!(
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
