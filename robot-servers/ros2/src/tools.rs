//! What a model can ask of the base.

use std::sync::Arc;

use fleet_kit::{Driver, Failure, Outcome, Schema, Tool};
use serde_json::{Map, Value, json};
use tokio::time::Instant;

use crate::base::{Base, Reach};
use crate::geometry::{Pose, rounded};
use crate::interface::{Interface, Named};
use crate::limits::Limits;

type Arguments = Map<String, Value>;

const USUAL_SPEED: f64 = 0.2;
const SLOWEST_SPEED: f64 = 0.02;
const MAX_COORDINATE: f64 = 10_000.0;

fn parameters(properties: Value, required: &[&str]) -> Schema {
    Schema::new(json!({"type": "object", "properties": properties, "required": required}))
        .expect("the kit can check every keyword that these tools use")
}

fn number(least: f64, most: f64) -> Value {
    json!({"type": "number", "minimum": least, "maximum": most})
}

/// The schema has made sure of each number that is required.
fn given(arguments: &Arguments, name: &str) -> Option<f64> {
    arguments.get(name)?.as_f64()
}

pub fn all(interface: &Interface, limits: &Limits) -> Vec<Tool<Base>> {
    let distance = number(-limits.max_distance, limits.max_distance);
    let drive_parameters =
        json!({"distance_m": distance, "speed_m_s": number(SLOWEST_SPEED, limits.max_speed)});
    let coordinate = number(-MAX_COORDINATE, MAX_COORDINATE);
    let goal = parameters(
        json!({"x_m": coordinate, "y_m": coordinate, "yaw_deg": number(-360.0, 360.0)}),
        &["x_m", "y_m"],
    );
    let area = limits.area.map(|area| format!(" It must stay in {area}.")).unwrap_or_default();
    let text = json!({"type": "string"});
    let [topics, services] =
        [interface.readable_topics(), interface.services()].map(|allowed| names(&allowed));
    vec![
        Tool::new(
            "drive",
            "Drive straight, backwards if negative; returns on arrival. It will not go near an obstacle.",
            parameters(drive_parameters, &["distance_m"]),
            drive,
        )
        .with_example(json!({"distance_m": limits.max_distance.min(0.4)})),
        Tool::new(
            "turn",
            "Turn on the spot, left if positive; returns when done.",
            parameters(json!({"degrees": number(-360.0, 360.0)}), &["degrees"]),
            turn,
        ),
        Tool::new(
            "navigate",
            format!(
                "Go to a point of the frame {}, around obstacles; returns on arrival.{area}",
                interface.frame()
            ),
            goal.clone(),
            navigate,
        )
        .with_check(goal, |base, arguments| base.limits.check_goal(position(&arguments)))
        .navigating(interface.frame()),
        Tool::action("stop", "Stop, and cancel every goal. Returns when it is still.", (), stop)
            .stops_with(&[]),
        Tool::read("is_online", "Check the connection.", (), is_online),
        Tool::read("get_status", "Read pose, speed and battery (%).", (), status),
        Tool::read(
            "get_scan",
            "Read the metres to the nearest thing in each direction; null is clear.",
            (),
            scan,
        ),
        Tool::photo("get_photo", "Take a photo.", |base: Arc<Base>| async move { base.photo().await }),
        Tool::new(
            "read_topic",
            format!("Read a ROS topic. Allowed: {topics}."),
            parameters(json!({"topic": text}), &["topic"]),
            read_topic,
        )
        .read_only(),
        Tool::new(
            "call_service",
            format!("Call a ROS service. Allowed: {services}."),
            parameters(json!({"service": text, "request": {"type": "object"}}), &["service"]),
            call_service,
        )
        .with_check(parameters(json!({"service": text}), &["service"]), |base, arguments| {
            service(base, &arguments).map(drop)
        }),
    ]
}

async fn drive(base: Arc<Base>, arguments: Arguments) -> Outcome {
    let speed = given(&arguments, "speed_m_s").unwrap_or(USUAL_SPEED.min(base.limits.max_speed));
    let driven = base.drive(given(&arguments, "distance_m").unwrap_or(0.0), speed).await?;
    Ok(json!({"status": "ok", "distance_m": rounded(driven, 2), "pose": base.state()["pose"]}))
}

async fn turn(base: Arc<Base>, arguments: Arguments) -> Outcome {
    let turned = base.turn(given(&arguments, "degrees").unwrap_or(0.0)).await?;
    Ok(json!({"status": "ok", "degrees": rounded(turned, 0), "pose": base.state()["pose"]}))
}

fn position(arguments: &Arguments) -> Pose {
    let [x, y] = ["x_m", "y_m"].map(|name| given(arguments, name).unwrap_or(0.0));
    Pose { x, y, yaw: 0.0 }
}

async fn navigate(base: Arc<Base>, arguments: Arguments) -> Outcome {
    base.navigate(position(&arguments), given(&arguments, "yaw_deg").map(f64::to_radians)).await?;
    Ok(json!({"status": "ok", "pose": base.state()["pose"]}))
}

async fn stop(base: Arc<Base>, (): ()) -> Outcome {
    base.stop(Reach::Everything).await?;
    Ok(json!({"status": "ok", "moving": false}))
}

async fn await_odometry(base: &Base) -> Result<(), String> {
    base.await_readings(|it| it.fresh_odometry(Instant::now()).is_some() && base.knows_its_frame(it)).await;
    base.check_odometry(&base.readings(), Instant::now()).map(drop)
}

async fn is_online(base: Arc<Base>, (): ()) -> Outcome {
    Ok(match await_odometry(&base).await {
        Ok(()) => json!({"online": true}),
        Err(why) => json!({"online": false, "reason": why}),
    })
}

async fn status(base: Arc<Base>, (): ()) -> Outcome {
    await_odometry(&base).await.map_err(Failure::not_sent)?;
    Ok(base.state())
}

async fn scan(base: Arc<Base>, (): ()) -> Outcome {
    base.await_readings(|readings| readings.fresh_scan(Instant::now()).is_some()).await;
    let (readings, now) = (base.readings(), Instant::now());
    let scan = readings.fresh_scan(now).ok_or_else(|| {
        Failure::not_sent(readings.link_error.clone().unwrap_or_else(|| base.scan_fault(&readings, now)))
    })?;
    let nearest: Arguments =
        scan.sectors().map(|(name, range)| (name.into(), json!(range.map(|it| rounded(it, 2))))).collect();
    Ok(json!({"nearest_m": nearest}))
}

async fn read_topic(base: Arc<Base>, arguments: Arguments) -> Outcome {
    let topic = allowed(&base, base.interface().readable_topics(), &arguments["topic"], "--read-topic");
    let topic = topic.map_err(Failure::not_sent)?;
    Ok(json!({"topic": topic.name, "message": base.read_topic(&topic).await?}))
}

fn service(base: &Base, arguments: &Arguments) -> Result<Named, String> {
    allowed(base, base.interface().services(), &arguments["service"], "--service")
}

async fn call_service(base: Arc<Base>, arguments: Arguments) -> Outcome {
    let service = service(&base, &arguments).map_err(Failure::not_sent)?;
    let response =
        base.call_service(&service, arguments.get("request").cloned().unwrap_or(json!({}))).await?;
    Ok(json!({"service": service.name, "response": response}))
}

fn allowed(base: &Base, all: Vec<Named>, typed: &Value, flag: &str) -> Result<Named, String> {
    let name = base.interface().resolve(typed.as_str().unwrap_or_default().trim());
    let refusal =
        format!("{name:.100} is not allowed; a person can add it with {flag}. Allowed: {}", names(&all));
    all.into_iter().find(|named| named.name == name).ok_or(refusal)
}

fn names(all: &[Named]) -> String {
    let names: Vec<_> = all.iter().map(|named| named.name.as_str()).collect();
    if names.is_empty() { "none".to_owned() } else { names.join(", ") }
}
