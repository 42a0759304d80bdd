//! The simulated rosbridge server: one connection, with the reference server's habits unless a flag is kinder.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::Message;

use super::Shared;
use super::options::{Fault, Kindness};
use super::robot::Robot;
use super::topics::{Topic, goal_info};
use crate::interface::resolve;
use crate::messages::{ABORTED, CANCELLED, TwistType, Velocity, header, pose_json, read_pose, read_stamp};

/// How many requests may wait behind a goal. Further ones are dropped.
const MAX_HELD: usize = 10_000;
/// Nav2's error for a goal that it finds no path to.
const NO_PATH: u16 = 208;

struct Subscription {
    name: String,
    topic: Topic,
    /// It was made before its best-effort publisher existed, and so has the wrong QoS for good.
    is_deaf: bool,
    sent: Option<u64>,
}

struct OpenGoal {
    request: Value,
    /// `None` for a goal that will never be answered.
    number: Option<u64>,
}

#[derive(Default)]
struct Connection {
    subscriptions: Vec<Subscription>,
    can_publish: bool,
    goals: Vec<OpenGoal>,
    held: VecDeque<Value>,
    outgoing: Vec<Value>,
}

pub async fn serve(stream: TcpStream, robot: Shared) {
    _ = stream.set_nodelay(true);
    let Ok(mut socket) = tokio_tungstenite::accept_async(stream).await else { return };
    let (mut connection, mut ticks) = (Connection::default(), robot.subscribe());
    // The robot's watchers are woken only by its ticks.
    let change = |change: &mut dyn FnMut(&mut Robot)| {
        robot.send_if_modified(|robot| {
            change(robot);
            false
        });
    };
    loop {
        tokio::select! {
            _ = ticks.changed() => connection.publish(&robot.borrow()),
            message = socket.next() => match message {
                Some(Ok(Message::Text(text))) if connection.held.len() < MAX_HELD => {
                    connection.held.extend(serde_json::from_str::<Value>(&text));
                }
                Some(Ok(_)) => {}
                _ => break,
            },
        }
        change(&mut |robot| connection.work(robot));
        for message in connection.outgoing.drain(..) {
            // What the client sent before it left is still read.
            _ = socket.send(Message::text(message.to_string().replace('/', "\\/"))).await;
        }
    }
    change(&mut |robot| {
        for goal in connection.goals.iter().filter(|goal| goal.number.is_some()) {
            if robot.options.is_kind(Kindness::CancelOnClose) {
                robot.nav2.cancel(goal.number);
            }
        }
    });
}

impl Connection {
    /// Handles requests in turn, until a goal holds up the rest.
    fn work(&mut self, robot: &mut Robot) {
        while (self.goals.is_empty() || robot.options.is_kind(Kindness::ThreadedGoals))
            && let Some(request) = self.held.pop_front()
        {
            let is_for = |key: &str, name| request[key] == resolve(&robot.namespace, name);
            match request["op"].as_str().unwrap_or_default() {
                "subscribe" => self.subscribe(&request, robot),
                "unsubscribe" => self.subscriptions.retain(|it| request["topic"] != it.name),
                "advertise" if is_for("topic", "cmd_vel") => self.advertise(&request, robot),
                "publish" if is_for("topic", "cmd_vel") && self.can_publish => drive(&request["msg"], robot),
                "call_service" => self.call_service(&request, robot),
                "send_action_goal" => self.send_goal(request, robot),
                "cancel_action_goal" => self.cancel_goal(&request, robot),
                _ => {}
            }
        }
    }

    fn subscribe(&mut self, request: &Value, robot: &Robot) {
        let name = request["topic"].as_str().unwrap_or_default();
        let Some(topic) =
            Topic::named(name, robot).filter(|_| self.subscriptions.iter().all(|it| it.name != name))
        else {
            return;
        };
        let version = topic.version(robot);
        let is_deaf = version.is_none() && !topic.is_latched() && !robot.options.is_kind(Kindness::LateQos);
        let sent = version.filter(|_| !topic.is_latched());
        self.subscriptions.push(Subscription { name: name.to_owned(), topic, is_deaf, sent });
    }

    fn advertise(&mut self, request: &Value, robot: &Robot) {
        let short = |name: &str| name.replace("/msg/", "/");
        self.can_publish = request["type"].as_str().map(short) == Some(short(robot.twist.name()));
        if !self.can_publish && robot.options.is_kind(Kindness::TypeError) {
            self.report_error(request, &format!("the topic has the type {}", robot.twist.name()));
        }
    }

    fn call_service(&mut self, request: &Value, robot: &mut Robot) {
        let is = |name| request["service"] == resolve(&robot.namespace, name);
        let values = if is("navigate_to_pose/_action/cancel_goal") && !robot.options.has(Fault::NoNav2) {
            json!({"return_code": 0, "goals_canceling": Value::from_iter(robot.nav2.cancel(None).into_iter().map(goal_info))})
        } else if is("beep") {
            fleet_kit::log("simulator: beep");
            json!({"success": true, "message": "beep"})
        } else {
            json!("there is no such service")
        };
        let (id, service, result) = (&request["id"], &request["service"], values.is_object());
        self.outgoing.push(json!({"op": "service_response", "id": id, "service": service, "values": values, "result": result}));
    }

    fn send_goal(&mut self, request: Value, robot: &mut Robot) {
        let has_server = request["action"] == resolve(&robot.namespace, "navigate_to_pose")
            && !robot.options.has(Fault::NoNav2);
        let (goal, is_active) = (&request["args"]["pose"], !robot.options.has(Fault::Inactive));
        if has_server && !is_active && robot.options.is_kind(Kindness::RejectionAnswered) {
            return self.outgoing.push(result(&request, ABORTED, json!("the goal was rejected"), false));
        }
        let mut pose = json!({"position": {"x": 0, "y": 0}, "orientation": goal["pose"]["orientation"]});
        for axis in ["x", "y"] {
            pose["position"][axis] = goal["pose"]["position"][axis].as_f64().unwrap_or(0.0).into();
        }
        let origin =
            if goal["header"]["frame_id"] == "odom" { robot.options.sim_start } else { Default::default() };
        let (target, now) = (read_pose(&pose).filter(|_| has_server && is_active), robot.clock());
        let number = target.map(|target| robot.nav2.receive(origin.compose(target), now));
        self.goals.push(OpenGoal { request, number });
    }

    fn cancel_goal(&mut self, request: &Value, robot: &mut Robot) {
        let number =
            self.goals.iter().find(|goal| goal.request["id"] == request["id"]).and_then(|goal| goal.number);
        let is_cancelled = number.is_some() && !robot.nav2.cancel(number).is_empty();
        if !is_cancelled && robot.options.is_kind(Kindness::EarlyCancelError) {
            self.report_error(request, "there is no such goal yet");
        }
    }

    fn report_error(&mut self, request: &Value, text: &str) {
        self.outgoing.push(json!({"op": "status", "level": "error", "id": request["id"], "msg": text}));
    }

    fn publish(&mut self, robot: &Robot) {
        for Subscription { name, topic, sent, .. } in self.subscriptions.iter_mut().filter(|it| !it.is_deaf) {
            if topic.version(robot).is_some_and(|version| sent.replace(version) != Some(version)) {
                self.outgoing.push(json!({"op": "publish", "topic": name, "msg": topic.message(robot)}));
            }
        }
        self.goals.retain(|OpenGoal { request, number }| {
            let Some(goal) = number.and_then(|number| robot.nav2.goal(number)) else { return number.is_none() };
            if goal.has_ended() {
                let (code, text) = if goal.status == ABORTED { (NO_PATH, "no valid path") } else { (0, "") };
                let is_false = goal.status == CANCELLED && robot.options.is_kind(Kindness::CancelledIsFalse);
                self.outgoing.push(result(request, goal.status, json!({"error_code": code, "error_msg": text}), !is_false));
            } else if !goal.is_pending() && request["feedback"] == true && robot.ticks.is_multiple_of(3) {
                let here = json!({"header": header(robot.clock(), "map"), "pose": pose_json(robot.pose)});
                let values = json!({"current_pose": here, "distance_remaining": goal.distance_left(robot.pose)});
                self.outgoing.push(json!({"op": "action_feedback", "id": request["id"], "action": request["action"], "values": values}));
            }
            !goal.has_ended()
        });
    }
}

fn result(request: &Value, status: u64, values: Value, result: bool) -> Value {
    let (id, action) = (&request["id"], &request["action"]);
    json!({"op": "action_result", "id": id, "action": action, "values": values, "status": status, "result": result})
}

fn drive(message: &Value, robot: &mut Robot) {
    let is_filled_in = match message.get("header") {
        Some(header) => header.get("stamp").is_none(),
        None => robot.options.is_kind(Kindness::StampsHeaderless),
    };
    // The bridge's clock is this computer's, which need not be the robot's.
    let offset = robot.options.sim_clock_offset;
    let bridge_time = Duration::from_secs_f64((robot.clock().as_secs_f64() - f64::from(offset)).max(0.0));
    match robot.twist {
        TwistType::Plain => robot.command(Velocity::read(message), Duration::ZERO),
        TwistType::Stamped => robot.command(
            Velocity::read(&message["twist"]),
            if is_filled_in { bridge_time } else { read_stamp(message) },
        ),
    }
}
