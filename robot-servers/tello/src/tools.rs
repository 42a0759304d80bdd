//! What a model can ask of the drone.

use std::sync::Arc;

use fleet_kit::{Choice, Integer, Outcome, Tool, Word};
use serde_json::json;

use crate::Drone;
use crate::protocol::{Command, Direction, Flip, Query, Turn};

const DISTANCE: Integer =
    Integer { name: "distance", description: "How far, in cm", range: 20..=500, unit: "cm" };
const DEGREES: Integer =
    Integer { name: "degrees", description: "How far to turn", range: 1..=360, unit: "" };

pub fn all() -> Vec<Tool<Drone>> {
    vec![
        Tool::action(
            "takeoff",
            "Take off and hover at about 80 cm. A drone left hovering with no action is landed after a while \
             (two minutes by default).",
            (),
            takeoff,
        ),
        Tool::action("land", "Land here, interrupting any move. Returns when the drone is down.", (), land)
            .stops_with(&[]),
        Tool::action(
            "move",
            "Fly in a straight line, and return on arrival. The drone must be flying, and does not avoid obstacles.",
            (Choice::new("direction", "Relative to where the drone faces"), DISTANCE),
            fly,
        ),
        Tool::action(
            "rotate",
            "Turn on the spot, and return when done. The drone must be flying.",
            (Choice::new("direction", "As seen from above"), DEGREES),
            rotate,
        ),
        Tool::action(
            "flip",
            "Do a flip. The drone must be flying, with free space around it and more than 50 % battery.",
            Choice::new("direction", "Which way to flip"),
            flip,
        ),
        Tool::read(
            "get_status",
            "Read the battery (%), height, motor time and temperature, and whether the drone is flying.",
            (),
            status,
        ),
        Tool::read(
            "get_attitude",
            "Read pitch, roll and yaw (degrees), barometric altitude, distance to the floor, and raw speeds.",
            (),
            attitude,
        ),
        Tool::read(
            "get_drone_info",
            "Read the SDK version, serial number and Wi-Fi signal. Not available during a move.",
            (),
            info,
        ),
        Tool::read(
            "is_online",
            "Check whether the drone is connected, and read its battery (%).",
            (),
            is_online,
        ),
    ]
}

async fn takeoff(drone: Arc<Drone>, (): ()) -> Outcome {
    drone.take_off().await?;
    Ok(json!({"status": "ok", "action": "takeoff"}))
}

async fn land(drone: Arc<Drone>, (): ()) -> Outcome {
    drone.land().await?;
    Ok(json!({"status": "ok", "action": "land"}))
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
    let state = drone.state().await?;
    Ok(json!({
        "battery": state.battery,
        "height_cm": state.height_cm,
        "flight_time_s": state.motor_seconds,
        "temperature_c": state.temperature_c,
        "is_flying": drone.is_flying(),
    }))
}

async fn attitude(drone: Arc<Drone>, (): ()) -> Outcome {
    let state = drone.state().await?;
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
    Ok(match drone.state().await {
        Ok(state) => json!({"online": true, "battery": state.battery}),
        Err(_) => json!({"online": false}),
    })
}
