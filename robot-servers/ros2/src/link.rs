//! The connection that stays open: it follows the robot's topics, carries velocities, and reconnects by itself.

use std::sync::Arc;
use std::time::Duration;

use fleet_kit::log;
use serde_json::{Value, json};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use crate::interface::{Feed, Interface};
use crate::messages::{TwistType, Velocity, header};
use crate::readings::Readings;
use crate::socket::{Received, Socket, bridge_error};
use crate::url::BridgeUrl;

const PING_INTERVAL: Duration = Duration::from_millis(100);
/// A connection is given up when its round trip takes this long, with whatever has not left this computer.
const MAX_LAG: Duration = Duration::from_secs(2);
/// For a bridge that answers no pings.
const MAX_SILENCE: Duration = Duration::from_secs(8);
const RECONNECT_PAUSE: Duration = Duration::from_millis(250);
/// The reference server picks a subscription's QoS once, by the publishers that exist. So a topic that is silent
/// for this long is subscribed to anew.
const RESUBSCRIBE_AFTER: Duration = Duration::from_secs(3);

pub struct Link {
    pub url: BridgeUrl,
    pub interface: Interface,
    pub readings: watch::Sender<Readings>,
    /// Holds only the latest, so a velocity never queues behind another.
    velocity: watch::Sender<Option<Value>>,
    goals_are_doubtful: Notify,
}

struct Subscription {
    feed: Feed,
    topic: String,
    /// When to subscribe anew.
    due: Option<Instant>,
}

impl Link {
    pub fn start(url: BridgeUrl, interface: Interface) -> Arc<Self> {
        let (readings, velocity, goals_are_doubtful) = Default::default();
        let link = Arc::new(Self { url, interface, readings, velocity, goals_are_doubtful });
        tokio::spawn(link.clone().stay_connected());
        link
    }

    /// Sends a velocity if there is a connection; none is kept for a later one.
    ///
    /// Its stamp is the latest odometry's. That is the robot's own clock and is never ahead of it, so the base
    /// can drop a velocity that was delayed.
    pub fn send_velocity(&self, velocity: Velocity) {
        let stamp = self.readings.borrow().odometry().map(|odometry| odometry.stamp).unwrap_or_default();
        let message = match self.interface.twist {
            TwistType::Plain => velocity.to_json(),
            // A base takes a stamp of zero as now, and a stop should count however late it is.
            TwistType::Stamped if velocity == Velocity::default() => {
                json!({"header": header(Duration::ZERO, "base_link"), "twist": velocity.to_json()})
            }
            TwistType::Stamped => json!({"header": header(stamp, "base_link"), "twist": velocity.to_json()}),
        };
        self.velocity.send_replace(Some(
            json!({"op": "publish", "topic": self.interface.velocity_topic(), "msg": message}),
        ));
    }

    /// Forgets the list of goals and asks for it again. A Nav2 that has died leaves its last list standing.
    pub fn refresh_goals(&self) {
        self.readings.send_modify(|readings| readings.lists_active_goal = None);
        self.goals_are_doubtful.notify_one();
    }

    async fn stay_connected(self: Arc<Self>) {
        loop {
            let Err(why) = self.serve().await;
            if self.readings.borrow().link_error.is_none() {
                log(&why);
            }
            self.readings
                .send_modify(|readings| (readings.is_connected, readings.link_error) = (false, Some(why)));
            sleep(RECONNECT_PAUSE).await;
        }
    }

    async fn serve(&self) -> Result<std::convert::Infallible, String> {
        let (mut socket, began) = (Socket::connect(&self.url).await?, Instant::now());
        let (topic, kind) = (self.interface.velocity_topic(), self.interface.twist.name());
        socket
            .send(&json!({"op": "advertise", "topic": topic, "type": kind, "latch": false, "queue_size": 1}))
            .await?;
        let mut subscriptions = Vec::new();
        for feed in Feed::ALL {
            subscriptions.extend(self.interface.topic(feed).map(|topic| Subscription {
                feed,
                topic,
                due: None,
            }));
        }
        for subscription in &mut subscriptions {
            subscription.open(&mut socket).await?;
        }
        let (mut velocity, mut heard, mut ticks) =
            (self.velocity.subscribe(), began, interval(PING_INTERVAL));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        self.readings.send_modify(Readings::connect);
        log(format_args!("connected to {}", self.url));
        loop {
            tokio::select! {
                biased;
                _ = velocity.changed() => {
                    let message = velocity.borrow_and_update().clone().unwrap_or_default();
                    socket.send(&message).await?;
                }
                () = self.goals_are_doubtful.notified() => {
                    subscriptions.iter_mut().filter(|it| it.feed == Feed::Goals).for_each(|it| it.due = Some(began));
                }
                _ = ticks.tick() => {
                    let round_trip = self.readings.borrow().round_trip;
                    if round_trip.is_some_and(|sent| sent.elapsed() > MAX_LAG) || heard.elapsed() > MAX_SILENCE {
                        return Err(format!("rosbridge at {} has stopped answering", self.url));
                    }
                    socket.ping(began.elapsed().as_micros() as u64).await?;
                    for subscription in subscriptions.iter_mut().filter(|it| it.due.is_some_and(|due| due <= Instant::now())) {
                        socket.send(&json!({"op": "unsubscribe", "id": subscription.topic, "topic": subscription.topic})).await?;
                        subscription.open(&mut socket).await?;
                    }
                }
                received = socket.receive() => {
                    heard = Instant::now();
                    self.take(received?, began, &mut subscriptions);
                }
            }
        }
    }

    fn take(&self, received: Received, began: Instant, subscriptions: &mut [Subscription]) {
        let now = Instant::now();
        let message = match received {
            Received::Json(message) => message,
            Received::Pong(micros) => {
                let sent = began + Duration::from_micros(micros).min(now - began);
                return self
                    .readings
                    .send_modify(|readings| readings.round_trip = readings.round_trip.max(Some(sent)));
            }
        };
        if let Some(error) = bridge_error(&message) {
            self.readings.send_modify(|readings| readings.bridge_error = Some(error));
        }
        for subscription in
            subscriptions.iter_mut().filter(|it| message["op"] == "publish" && message["topic"] == it.topic)
        {
            let is_steady = matches!(subscription.feed, Feed::Odometry | Feed::Scan);
            subscription.due = is_steady.then(|| now + RESUBSCRIBE_AFTER);
            let scan_yaw = f64::from(self.interface.scan_yaw).to_radians();
            self.readings
                .send_modify(|readings| readings.observe(subscription.feed, &message["msg"], scan_yaw, now));
        }
    }
}

impl Subscription {
    async fn open(&mut self, socket: &mut Socket) -> Result<(), String> {
        let (least_interval_ms, wait) = match self.feed {
            Feed::Odometry => (20, RESUBSCRIBE_AFTER),
            Feed::Scan => (50, RESUBSCRIBE_AFTER),
            // These come seldom, and one could fall between two subscriptions.
            Feed::Localisation | Feed::Battery | Feed::Goals => (0, 2 * RESUBSCRIBE_AFTER),
        };
        self.due = Some(Instant::now() + wait);
        let (topic, kind) = (&self.topic, self.feed.kind());
        let mut request = json!({"op": "subscribe", "id": topic, "topic": topic, "type": kind});
        (request["throttle_rate"], request["queue_length"]) = (least_interval_ms.into(), 1.into());
        socket.send(&request).await
    }
}
