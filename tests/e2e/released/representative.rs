//! Speaks for a space: it greets whoever enters, and tells when the rover's temperature passes a threshold.
//!
//!     FLEET_KEY=… cargo run --example representative -- lab.bay2 tumbller 30

use std::time::Duration;

use fleet_agent::{Behaviour, Gateway, Peer, PeerKind, Permission, Result, SpaceAgent, SpaceBehaviour, json};

struct Greeter;

impl Behaviour for Greeter {}

impl SpaceBehaviour for Greeter {
    async fn on_entered(&self, agent: &SpaceAgent, peer: &Peer) -> Result {
        match peer.kind {
            PeerKind::Robot => Ok(()),
            _ => agent.chat(&format!("Welcome to {}, {}.", agent.topic(), peer.name)),
        }
    }
}

/// What it last told is in the space's state, so that it does not repeat itself after a restart.
async fn check(agent: &SpaceAgent, rover: &str, threshold: f64) -> Result {
    let sensor =
        agent.tools_of(rover).await?.into_iter().find(|tool| tool.name.ends_with("temperature_humidity"));
    let reading =
        agent.call_tool(rover, &sensor.ok_or("this robot has no thermometer")?.name, json!({})).await?;
    let celsius = reading.data()["temperature"].as_f64().ok_or("the rover gave no temperature")?;
    let was_hot = agent.space().await?.is_some_and(|space| space.state.get("is_hot") == Some(&json!(true)));
    // Half a degree of slack keeps a reading at the threshold from flickering.
    let is_hot = celsius > threshold - if was_hot { 0.5 } else { 0.0 };
    if is_hot != was_hot {
        let side = if is_hot { "above" } else { "below" };
        agent.narrate(&format!("It is {celsius} °C here, {side} {threshold} °C.")).await?;
        agent.set_state(json!({"is_hot": is_hot})).await?;
    }
    Ok(())
}

async fn represent() -> Result {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [space, rover, threshold] = &arguments[..] else { return Err("give SPACE ROVER CELSIUS".into()) };
    let threshold = threshold.parse().map_err(|_| "the threshold must be a number")?;

    let agent = SpaceAgent::start(Gateway::from_env()?, space, Greeter).await?;
    agent.require(Permission::Narrate).await?;
    let mut ticks = tokio::time::interval(Duration::from_secs(2));
    loop {
        tokio::select! {
            ending = agent.stopped() => return ending,
            _ = ticks.tick() => check(&agent, rover, threshold).await.unwrap_or_else(|error| eprintln!("{error}")),
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    if let Err(error) = represent().await {
        eprintln!("{error}");
        std::process::exit(1);
    }
}
