//! A robot on the kit that uses what the included robots do not. Its device is its log: each command is a line
//! that starts with `device: `.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use fleet_kit::{
    Cadence, Driver, Failure, Integer, Listen, Outcome, Profile, Robot, Schema, Setpoints, State, Tool,
    Toolbox, Typed, is_cancelled, log, stream_setpoints,
};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::sleep;

const CADENCE: Cadence = Cadence { interval: Duration::from_millis(20), dead_man: Duration::from_secs(1) };
const MILLISECONDS: Integer = Integer::new("ms", "For how long", 0..=600_000);

#[derive(Default)]
struct Base {
    is_moving: AtomicBool,
    attachment: watch::Sender<Option<String>>,
}

impl Base {
    fn send(&self, speed: f64) -> Result<(), Failure> {
        log(format_args!("device: speed {speed}"));
        self.is_moving.store(speed != 0.0, Relaxed);
        Ok(())
    }
}

impl Driver for Base {
    async fn halt(&self) -> Result<(), Failure> {
        self.send(0.0)
    }

    async fn rest(&self) -> Result<(), Failure> {
        self.halt().await
    }

    fn state(&self) -> Value {
        State { moving: Some(self.is_moving.load(Relaxed)), ..State::default() }.into()
    }

    async fn find_tools(self: Arc<Self>, toolbox: Toolbox<Self>) {
        let mut attachment = self.attachment.subscribe();
        while attachment.changed().await.is_ok() {
            let name = attachment.borrow_and_update().clone().unwrap_or_default();
            let force = json!({"type": "number", "maximum": 5, "unit": "N"});
            let schema =
                Schema::new(json!({"type": "object", "properties": {"force": force}})).expect("it is valid");
            let used = name.clone();
            toolbox.replace(vec![Tool::new(name, "Use the attachment.", schema, move |_, arguments| {
                std::future::ready(Ok(json!({"used": used, "with": arguments})))
            })]);
        }
    }
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Drive {
    #[schemars(range(min = -1.0, max = 1.0), extend("unit" = "m/s"))]
    speed: f64,
    /// How many readings the sensor gives before it falls silent; without it, the motion lasts 1 s
    readings: Option<u32>,
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Attach {
    name: String,
}

async fn drive(base: Arc<Base>, Drive { speed, readings }: Drive) -> Outcome {
    let control = |setpoints: Setpoints<f64>| async move {
        for _ in 0..readings.unwrap_or(10) {
            setpoints.set(speed);
            sleep(Duration::from_millis(100)).await;
        }
        if readings.is_some() {
            std::future::pending::<()>().await;
        }
        Ok(json!({"status": "ok"}))
    };
    stream_setpoints(&*base, CADENCE, |speed| std::future::ready(base.send(speed)), control).await
}

/// Blocks the thread, as a serial call does, and then starts the motor again.
async fn block(base: Arc<Base>, milliseconds: i32) -> Outcome {
    base.send(1.0)?;
    std::thread::sleep(Duration::from_millis(milliseconds.unsigned_abs().into()));
    log(format_args!("returned; cancelled: {}", is_cancelled()));
    base.send(2.0).map(|()| json!({}))
}

#[derive(clap::Args)]
struct Flags {}

impl Robot for Flags {
    const PROFILE: Profile =
        Profile::new("base", "base", "test", "A base.").with_rest_timeout(Duration::from_secs(30));
    type Driver = Base;
    type SimFlags = Listen<0>;

    fn tools(&self) -> Vec<Tool<Base>> {
        let not_backwards = |_: &Base, drive: Drive| match drive.speed < 0.0 && drive.readings.is_none() {
            true => Err("it cannot reverse blindly".to_owned()),
            false => Ok(()),
        };
        vec![
            Tool::action("drive", "Drive.", Typed::new(), drive).with_check(Typed::new(), not_backwards),
            Tool::<Base>::action("jog", "Jog.", Typed::<Drive>::new(), |base, jog| async move {
                base.send(jog.speed).map(|()| json!({}))
            })
            .streamed(CADENCE),
            Tool::action("block", "Block.", MILLISECONDS, block),
            Tool::<Base>::action(
                "attach",
                "Attach a tool.",
                Typed::<Attach>::new(),
                |base, attach| async move {
                    base.attachment.send_replace(Some(attach.name));
                    Ok(json!({}))
                },
            ),
            Tool::<Base>::action("stop", "Stop.", (), |base, ()| async move {
                base.halt().await.map(|()| json!({}))
            })
            .stops_with(&[]),
        ]
    }

    fn device(&self) -> String {
        format!("kit-robot-{}", std::process::id())
    }

    async fn drive_device(self) -> io::Result<Base> {
        Ok(Base::default())
    }

    async fn drive_simulator(self) -> io::Result<Base> {
        Ok(Base::default())
    }

    async fn start_simulator(_: Listen<0>) -> io::Result<String> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

fn main() -> std::process::ExitCode {
    fleet_kit::main::<Flags>()
}
