//! Which robots are in e-stop. It is kept on disk, so it holds across every restart until a person resumes.

use std::io;

use fleet_config::Name;
use fleet_ipc::hosts::Selection;
use fleet_state::StateDir;
use serde::{Deserialize, Serialize};

pub const FILE: &str = "estop.json";
const VERSION: i64 = 1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Latch {
    version: i64,
    /// The e-stops that were set on this computer.
    #[serde(flatten)]
    pub own: Selection,
    /// On a host, those that were set on its hub. Only the hub lifts them.
    #[serde(default, skip_serializing_if = "Selection::is_empty")]
    pub hub: Selection,
    /// Which hub that is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hub_id: Option<String>,
}

impl Latch {
    fn of_all(all: bool) -> Self {
        Self {
            version: VERSION,
            own: Selection { all, ..Selection::default() },
            hub: Selection::default(),
            hub_id: None,
        }
    }

    /// A damaged file latches every robot, since it may have held any of them.
    pub fn load(state: &StateDir) -> Self {
        state.load(FILE, VERSION).map_or(Self::of_all(true), |stored| stored.unwrap_or(Self::of_all(false)))
    }

    pub fn store(&self, state: &StateDir) -> io::Result<()> {
        if !self.holds_any() {
            state.remove(FILE);
            return Ok(());
        }
        let _ = state.create();
        // On a full disk an empty file can usually still be made, and it loads as a latch on every robot.
        state.store(FILE, self).or_else(|_| std::fs::File::create(state.path().join(FILE)).map(drop))?;
        // Syncs against a power cut, on another thread: it can take long, and the robots are not yet at rest.
        let paths = [state.path().join(FILE), state.path().to_owned()];
        let _ = std::thread::Builder::new().spawn(|| paths.map(|path| std::fs::File::open(path)?.sync_all()));
        Ok(())
    }

    pub fn holds_any(&self) -> bool {
        !self.own.is_empty() || !self.hub.is_empty()
    }

    pub fn holds(&self, robot: &Name) -> bool {
        self.own.contains(robot) || self.hub.contains(robot)
    }

    /// Makes the hub's e-stops this computer's own, once it has no hub to lift them.
    pub fn inherit(&mut self) {
        self.own = self.own.union(&std::mem::take(&mut self.hub));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_read_back_as_stored_and_fails_safe() {
        let folder = tempfile::tempdir().unwrap();
        let state = StateDir::at(folder.path());
        let [arm, leg] = ["arm", "leg"].map(|name| Name::try_from(name.to_owned()).unwrap());
        let mut latch = Latch::load(&state);
        for (robot, holds, expected) in [
            (Some(&arm), true, [true, false]),
            (None, true, [true, true]),
            (Some(&arm), false, [false, true]),
            (None, false, [false, false]),
        ] {
            latch.own.set(robot, holds);
            latch.store(&state).unwrap();
            assert_eq!([&arm, &leg].map(|robot| Latch::load(&state).holds(robot)), expected);
        }
        std::fs::write(folder.path().join(FILE), r#"{"version":1,"all":false,"except":["leg"]}"#).unwrap();
        assert_eq!([&arm, &leg].map(|robot| Latch::load(&state).holds(robot)), [false, true]);
        std::fs::write(folder.path().join(FILE), "").unwrap();
        assert!(Latch::load(&state).holds(&arm));
    }
}
