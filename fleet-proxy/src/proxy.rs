//! What the whole proxy shares.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use fleet_config::{Gateway, Limits, Robot};
use fleet_control::link::Setup;
use fleet_control::signer::Signer;
use fleet_control::state_dir::StateDir;
use tokio::sync::Notify;

use crate::bridge::Bridge;
use crate::discovery::Discoveries;
use crate::gate::Door;
use crate::supervisor::Supervisor;

/// The name of the bridge behind `/fleet/mcp`.
pub const FLEET: &str = "fleet";
/// How long log lines wait for company. A proxy that is killed loses at most this much of the log.
const LOG_DELAY: Duration = Duration::from_millis(20);
/// After this long without a call, the memory that calls needed goes back to the system.
const QUIET: Duration = Duration::from_secs(1);

pub struct Proxy {
    pub supervisor: Rc<Supervisor>,
    pub state: StateDir,
    pub signer: Signer,
    pub generation: u64,
    pub door: RefCell<Door>,
    pub limits: Cell<Limits>,
    pub gateway: RefCell<Gateway>,
    pub discoveries: Discoveries,
    pub has_log_lines: Rc<Notify>,
    bridges: RefCell<BTreeMap<String, Rc<Bridge>>>,
}

impl Proxy {
    pub fn start(setup: &Setup, supervisor: Supervisor) -> Rc<Self> {
        let proxy = Rc::new(Self {
            supervisor: Rc::new(supervisor),
            state: StateDir::at(&setup.state_dir),
            signer: setup.signer.clone(),
            generation: setup.generation,
            door: RefCell::new(door(&setup.gateway, &setup.signer)),
            limits: Cell::new(setup.gateway.limits),
            gateway: RefCell::new(setup.gateway.clone()),
            discoveries: Discoveries::default(),
            has_log_lines: Rc::default(),
            bridges: RefCell::default(),
        });
        tokio::task::spawn_local(Rc::clone(&proxy).tidy_after_calls());
        proxy
    }

    async fn tidy_after_calls(self: Rc<Self>) {
        loop {
            if tokio::time::timeout(QUIET, self.has_log_lines.notified()).await.is_err() {
                fleet_control::os::release_free_memory();
                self.has_log_lines.notified().await;
            }
            tokio::time::sleep(LOG_DELAY).await;
            self.flush_logs();
        }
    }

    pub fn configure(&self, gateway: &Gateway) {
        self.door.replace(door(gateway, &self.signer));
        self.limits.set(gateway.limits);
        self.gateway.replace(gateway.clone());
        self.bridges().iter().for_each(|bridge| bridge.board().limits = gateway.limits);
    }

    pub fn bridge(&self, name: &str) -> Option<Rc<Bridge>> {
        self.bridges.borrow().get(name).cloned()
    }

    pub fn bridges(&self) -> Vec<Rc<Bridge>> {
        self.bridges.borrow().values().cloned().collect()
    }

    pub fn robots(&self) -> impl Iterator<Item = Rc<Bridge>> {
        self.bridges().into_iter().filter(|bridge| bridge.name != FLEET)
    }

    pub fn add(&self, name: &str, robot: Robot) -> Rc<Bridge> {
        let bridge = Bridge::start(name, robot, self);
        self.bridges.borrow_mut().insert(name.to_owned(), Rc::clone(&bridge));
        bridge
    }

    pub fn remove(&self, name: &str) {
        let removed = self.bridges.borrow_mut().remove(name);
        removed.iter().for_each(|bridge| bridge.retire("was removed from the fleet"));
    }

    pub fn flush_logs(&self) {
        self.bridges.borrow().values().for_each(|bridge| bridge.flush_log());
    }
}

fn door(gateway: &Gateway, signer: &Signer) -> Door {
    Door::new(gateway, signer.clone(), &nix::unistd::gethostname().unwrap_or_default().to_string_lossy())
}
