//! What this driver may have set moving, and which stops it owes.

use std::path::PathBuf;
use std::time::Duration;

use tokio::time::Instant;

use super::note::{Leftover, Note};
use crate::stop_check::OwnGoal;

/// How long a goal that was sent, and never seen at Nav2, is looked out for.
const LATE_GOAL_WATCH: Duration = Duration::from_secs(60);

/// What a stop has to end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// This driver's velocities. Other people's goals are left alone.
    Velocity,
    /// Also every goal, since a bridge cannot cancel just one from another connection.
    Everything,
}

#[derive(Default)]
pub struct Duties {
    /// What this driver, or the one before it, may have set moving since the base was last seen at rest.
    motion: Option<Reach>,
    goal: OwnGoal,
    /// A stop that has begun and is not confirmed.
    owed: Option<Reach>,
    /// When a goal that Nav2 was not seen to have was given up.
    given_up: Option<Instant>,
    /// Only the process that has the device's lock keeps one.
    note: Option<Note>,
}

impl Duties {
    /// Takes on what the last driver left.
    pub fn open_note(&mut self, path: PathBuf) {
        let (note, left) = Note::open(path);
        self.note = Some(note);
        match left {
            Some((Leftover::Velocity, _)) => _ = self.owe(Reach::Velocity),
            Some((Leftover::Goal, _)) => {
                self.note_goal(OwnGoal::Sent(Instant::now()));
                self.owe(Reach::Everything);
            }
            Some((Leftover::LateGoal, age)) => self.given_up = Instant::now().checked_sub(age),
            None => {}
        }
        self.save();
    }

    pub fn goal(&self) -> OwnGoal {
        self.goal
    }

    pub fn owed(&self) -> Option<Reach> {
        self.owed
    }

    pub fn needs_stop(&self) -> bool {
        self.motion.or(self.owed).is_some()
    }

    /// Since when a goal that was given up is looked out for, if it still is.
    pub fn awaits_late_goal(&self) -> Option<Instant> {
        self.given_up.filter(|since| since.elapsed() < LATE_GOAL_WATCH)
    }

    pub fn note_motion(&mut self, reach: Reach) {
        self.motion = self.motion.max(Some(reach));
        self.save();
    }

    pub fn note_goal(&mut self, goal: OwnGoal) {
        self.goal = goal;
        self.note_motion(Reach::Everything);
    }

    /// The goal has reported its end, so only the base's last motion is left to see out.
    pub fn note_goal_ended(&mut self) {
        (self.goal, self.motion) = (OwnGoal::None, Some(Reach::Velocity));
        self.save();
    }

    /// Takes a goal that runs for the one that was given up, if it can be that one.
    pub fn adopt_late_goal(&mut self) -> bool {
        let is_late_goal = self.goal == OwnGoal::None && self.awaits_late_goal().is_some();
        if is_late_goal {
            self.given_up = None;
            self.note_goal(OwnGoal::Accepted);
        }
        is_late_goal
    }

    /// Begins a stop, and gives the reach that it needs. It writes no file, which could delay the stop.
    pub fn owe(&mut self, reach: Reach) -> Reach {
        *self.owed.insert(self.owed.max(self.motion).map_or(reach, |earlier| earlier.max(reach)))
    }

    pub fn note_stopped(&mut self) {
        if matches!(self.goal, OwnGoal::Sent(_)) {
            self.given_up = Some(Instant::now());
        }
        (self.owed, self.motion, self.goal) = (None, None, OwnGoal::None);
        self.save();
    }

    fn save(&mut self) {
        let leftover = match self.motion.max(self.owed) {
            Some(Reach::Everything) => Some(Leftover::Goal),
            Some(Reach::Velocity) => Some(Leftover::Velocity),
            None => self.awaits_late_goal().map(|_| Leftover::LateGoal),
        };
        self.note.iter_mut().for_each(|note| note.write(leftover));
    }
}
