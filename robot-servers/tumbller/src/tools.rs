//! What a model can ask of a rover.

use fleet_kit::{Choice, Flag, Tool};
use serde_json::json;

use crate::{Direction, Rover};

pub fn all() -> Vec<Tool<Rover>> {
    vec![
        Tool::<Rover>::action(
            "move",
            "Drive forward or back for 2 s, spin left or right on the spot for 1 s, or stop. Returns as the \
             move begins, or with `wait` when it has ended; the rover stops by itself. The next move waits \
             for this one; stop does not.",
            (
                Choice::<Direction>::new("direction", "Where to go, or stop to halt at once"),
                Flag::new("wait", "Return only when the move has ended"),
            ),
            |rover, (direction, wait)| async move { rover.drive(direction, wait).await },
        )
        .stops_with(&[("direction", "stop")]),
        Tool::<Rover>::read("is_online", "Check whether the rover answers.", (), |rover, ()| async move {
            Ok(json!({"online": rover.is_online().await}))
        }),
        Tool::<Rover>::read(
            "get_temperature_humidity",
            "Read the air temperature (°C) and relative humidity (%) at the rover.",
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
