//! What a model can ask of the drone.

use std::sync::Arc;

use fleet_kit::{Choice, Integer, Outcome, Parameters, Tool, Word};
use serde_json::{Map, Value, json};
use tokio::time::Instant;

use crate::Drone;
use crate::limits::Limits;
use crate::protocol::{Command, Direction, Flip, Query, Turn};

const DISTANCE: Integer = Integer::new("distance", "In cm", 20..=500).with_unit("cm");
const DEGREES: Integer = Integer::new("degrees", "How far", 1..=360);
const SPEED: Integer = Integer::new("speed", "In cm/s", 10..=100).with_unit("cm/s");

/// The distance of a move. Its schema states the limits in force, which the flight rules then check, since they
/// can say how far the drone may still go.
struct Distance(Limits);

impl Parameters for Distance {
    type Values = i32;

    fn describe(&self, properties: &mut Map<String, Value>) {
        DISTANCE.describe(properties);
        let Limits { ceiling, radius, .. } = self.0;
        let distance = &mut properties["distance"];
        distance["maximum"] = distance["maximum"].as_i64().min(Some(self.0.longest_move().into())).into();
        let radius = radius.map(|radius| format!(", radius {radius}")).unwrap_or_default();
        distance["description"] = format!("In cm; ceiling {ceiling}{radius}").into();
    }

    fn read(&self, arguments: &Map<String, Value>) -> Result<i32, String> {
        DISTANCE.read(arguments)
    }
}

pub fn all(limits: Limits, allow_motor_cut: bool) -> Vec<Tool<Drone>> {
    let Limits { ceiling, radius, flip_battery, land_battery, land_after, .. } = limits;
    let radius =
        radius.map(|radius| format!(" and within {radius} cm of its takeoff point")).unwrap_or_default();
    let mut tools = vec![
        Tool::action("takeoff", "", (), takeoff).with_description(format!(
            "Take off and hover at about 80 cm. Needs {} % battery. It lands itself at {land_battery} %, or after \
             {land_after} s with no action.",
            limits.battery_for_takeoff()
        )),
        Tool::action("land", "Land here, interrupting any move. Returns when down.", (), land).stops_with(&[]),
        Tool::action("stop", "Interrupt any move and hover; tello_land brings it down.", (), stop).stops_with(&[]),
        Tool::action("move", "", (Choice::new("direction", "As the drone faces"), Distance(limits)), fly)
            .with_description(format!(
                "In flight, fly straight; returns on arrival. It avoids no obstacles. It must stay below \
                 {ceiling} cm{radius}."
            ))
            .with_check((Choice::new("direction", ""), DISTANCE), |drone, (direction, distance)| {
                drone.check_length(Command::Move(direction, distance))
            }),
        Tool::action(
            "rotate",
            "In flight, turn on the spot; returns when done.",
            (Choice::new("direction", "Seen from above"), DEGREES),
            rotate,
        ),
        Tool::action("flip", "", Choice::new("direction", "Which way"), flip)
            .with_description(format!("In flight, do a flip. Needs free space and {flip_battery} % battery.")),
        Tool::action("set_speed", "Set how fast later moves are flown.", SPEED, set_speed),
        Tool::read(
            "get_status",
            "Read battery (%), height, motor time, temperature, and whether it flies.",
            (),
            status,
        ),
        Tool::read(
            "get_attitude",
            "Read pitch, roll, yaw (degrees), altitude, floor distance and raw speeds.",
            (),
            attitude,
        ),
        Tool::read(
            "get_drone_info",
            "Read SDK version, serial and Wi-Fi signal. Not during a move.",
            (),
            info,
        ),
        Tool::read(
            "is_online",
            "Check the connection, and read battery (%).",
            (),
            is_online,
        ),
    ];
    #[cfg(feature = "camera")]
    tools.push(Tool::photo(
        "get_photo",
        "Take a forward photo. The first takes seconds, and fails during a move.",
        |drone: Arc<Drone>| async move { drone.photo().await },
    ));
    if allow_motor_cut {
        let description = "Cut the motors at once. THE DRONE FALLS and may break. Only for when it is about to \
                           hurt someone or is tangled; otherwise call tello_land.";
        tools.push(Tool::action("emergency", description, (), emergency).overtaking());
    }
    tools
}

async fn takeoff(drone: Arc<Drone>, (): ()) -> Outcome {
    drone.take_off().await?;
    Ok(json!({"status": "ok", "action": "takeoff"}))
}

async fn land(drone: Arc<Drone>, (): ()) -> Outcome {
    drone.land().await?;
    Ok(json!({"status": "ok", "action": "land"}))
}

async fn stop(drone: Arc<Drone>, (): ()) -> Outcome {
    drone.hover().await?;
    Ok(json!({"status": "ok", "action": "stop", "is_flying": drone.is_surely_flying().await}))
}

async fn emergency(drone: Arc<Drone>, (): ()) -> Outcome {
    drone.cut_motors().await?;
    Ok(json!({"status": "ok", "action": "emergency"}))
}

async fn set_speed(drone: Arc<Drone>, speed: i32) -> Outcome {
    drone.set_speed(speed).await?;
    Ok(json!({"status": "ok", "speed_cm_s": speed}))
}

async fn fly(drone: Arc<Drone>, (direction, distance): (Direction, i32)) -> Outcome {
    drone.fly(Command::Move(direction, distance)).await?;
    Ok(json!({"status": "ok", "direction": direction.word(), "distance_cm": distance}))
}

async fn rotate(drone: Arc<Drone>, (direction, degrees): (Turn, i32)) -> Outcome {
    drone.fly(Command::Rotate(direction, degrees)).await?;
    Ok(json!({"status": "ok", "direction": direction.word(), "degrees": degrees}))
}

async fn flip(drone: Arc<Drone>, direction: Flip) -> Outcome {
    drone.fly(Command::Flip(direction)).await?;
    Ok(json!({"status": "ok", "action": "flip", "direction": direction.word()}))
}

async fn status(drone: Arc<Drone>, (): ()) -> Outcome {
    let state = drone.reading().await?;
    let flight = drone.flight();
    let mut status = json!({
        "battery": state.battery,
        "height_cm": state.height_cm,
        "flight_time_s": state.motor_seconds,
        "temperature_c": state.temperature_c,
        "is_flying": drone.is_flying(),
        "state_age_ms": flight.age(Instant::now()).map(|age| age.as_millis()),
    });
    if let Some(reason) = flight.landed_because {
        status["landed_because"] = reason.description().into();
    }
    Ok(status)
}

async fn attitude(drone: Arc<Drone>, (): ()) -> Outcome {
    let state = drone.reading().await?;
    let [speed_x, speed_y, speed_z] = state.velocity;
    Ok(json!({
        "pitch": state.pitch,
        "roll": state.roll,
        "yaw": state.yaw,
        "barometer_cm": (state.barometer_m * 100.0).round(),
        "tof_distance_cm": state.tof_cm,
        "speed_x": speed_x,
        "speed_y": speed_y,
        "speed_z": speed_z,
    }))
}

async fn info(drone: Arc<Drone>, (): ()) -> Outcome {
    Ok(json!({
        "sdk_version": drone.ask(Query::Sdk).await?,
        "serial_number": drone.ask(Query::Serial).await?,
        "wifi_snr": drone.ask(Query::Wifi).await?,
    }))
}

async fn is_online(drone: Arc<Drone>, (): ()) -> Outcome {
    Ok(match drone.reading().await {
        Ok(state) => json!({"online": true, "battery": state.battery}),
        Err(_) => json!({"online": false}),
    })
}
