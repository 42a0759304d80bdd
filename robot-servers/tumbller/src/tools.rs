//! What a model can ask of a rover.

use fleet_kit::{Choice, Flag, Tool};
use serde_json::json;

use crate::{Direction, Rover};

pub fn all() -> Vec<Tool<Rover>> {
    vec![
        Tool::<Rover>::action(
            "move",
            "Drive forward or back for 2 s, or spin for 1 s; it then stops itself. Moves queue.",
            (
                Choice::<Direction>::new("direction", "stop halts at once"),
                Flag::new("wait", "Return when it ends, not when it begins"),
            ),
            |rover, (direction, wait)| async move { rover.drive(direction, wait).await },
        )
        .stops_with(&[("direction", "stop")])
        .with_example(json!({"direction": "forward", "wait": true})),
        Tool::<Rover>::read("is_online", "Check whether the rover answers.", (), |rover, ()| async move {
            Ok(json!({"online": rover.is_online().await}))
        }),
        Tool::<Rover>::read(
            "get_temperature_humidity",
            "Read air temperature (°C) and humidity (%).",
            (),
            |rover, ()| async move { rover.temperature_and_humidity().await },
        ),
    ]
}

pub(crate) fn photo() -> Tool<Rover> {
    Tool::<Rover>::photo("get_photo", "Take a photo with the rover's camera.", |rover| async move {
        rover.photo().await
    })
}
