//! A twin: a throwaway simulated copy of a robot, on which a mission is rehearsed.

use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use fleet_lifeline::TWIN_VARIABLE;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{Instant, sleep_until};

use crate::State;
use crate::threads::locked;

/// How long a driver has to find its simulator, before the rehearsal begins.
const WARM_UP: Duration = Duration::from_secs(4);

/// What a twin is told of the robot that it stands for.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Original {
    /// Its live state, as [`Driver::state`](crate::Driver::state) gave it, or `null` if that is not known.
    pub state: Value,
    /// Whether it is itself simulated.
    pub simulated: bool,
}

impl Original {
    /// `None` unless this process is a twin.
    pub(crate) fn of_this_process() -> Option<Self> {
        let told = std::env::var_os(TWIN_VARIABLE)?;
        Some(serde_json::from_slice(told.as_encoded_bytes()).unwrap_or_default())
    }

    /// The standard keys of its state.
    pub fn standard_state(&self) -> State {
        State::deserialize(&self.state).unwrap_or_default()
    }
}

/// The command of this robot's twin: its own, with the same flags and so the same limits.
pub(crate) fn offer() -> Option<()> {
    let flags = std::env::args_os().skip(1).filter(|flag| flag != "--simulate");
    let flags: Vec<_> = flags.map(|flag| flag.into_string().ok()).collect::<Option<_>>()?;
    crate::lifeline::offer_twin(["--simulate".to_owned()].into_iter().chain(flags))
}

/// Time that skips every wait while a call is open, and stands still between calls.
pub(crate) struct VirtualClock {
    started: Instant,
    /// How many want time to pass. While none does, the sender keeps a blocking task alive, for which tokio waits.
    users: Mutex<(usize, Option<mpsc::Sender<()>>)>,
}

/// Time passes for as long as this lives.
pub(crate) struct Running(Arc<VirtualClock>);

impl VirtualClock {
    /// Takes over the clock of this thread's runtime.
    pub fn start() -> Running {
        tokio::time::pause();
        Running(Arc::new(Self { started: Instant::now() + WARM_UP, users: Mutex::new((1, None)) }))
    }

    pub fn run(self: &Arc<Self>) -> Running {
        let mut users = locked(&self.users);
        *users = (users.0 + 1, None);
        Running(Arc::clone(self))
    }

    /// Lets time pass until `since_start`, and gives the time since the start.
    pub async fn advance(self: &Arc<Self>, since_start: Duration) -> Duration {
        let _running = self.run();
        sleep_until(self.started + since_start).await;
        self.started.elapsed()
    }
}

impl Running {
    pub fn clock(&self) -> Arc<VirtualClock> {
        Arc::clone(&self.0)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let mut users = locked(&self.0.users);
        users.0 -= 1;
        if users.0 == 0 {
            let (sender, receiver) = mpsc::channel();
            users.1 = Some(sender);
            tokio::task::spawn_blocking(move || receiver.recv());
        }
    }
}
