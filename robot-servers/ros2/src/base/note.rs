//! A file that says what this driver may have left moving. It tells the next driver, with or without a fleet.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Leftover {
    Velocity,
    Goal,
    /// A goal that was given up, and may still reach Nav2.
    LateGoal,
}

impl Leftover {
    fn word(self) -> &'static str {
        match self {
            Self::Velocity => "velocity",
            Self::Goal => "goal",
            Self::LateGoal => "late goal",
        }
    }
}

pub struct Note {
    path: PathBuf,
    written: Option<Leftover>,
}

impl Note {
    /// Also gives what the last driver wrote, and how long ago.
    pub fn open(path: PathBuf) -> (Self, Option<(Leftover, Duration)>) {
        let text = fs::read_to_string(&path).ok();
        let known =
            |text: String| [Leftover::Velocity, Leftover::LateGoal].into_iter().find(|it| it.word() == text);
        // A note that a crash cut short is taken for the worst.
        let written = text.map(|text| known(text).unwrap_or(Leftover::Goal));
        let age = fs::metadata(&path).and_then(|it| it.modified()).ok().and_then(|time| time.elapsed().ok());
        (Self { path, written }, written.map(|leftover| (leftover, age.unwrap_or_default())))
    }

    pub fn write(&mut self, leftover: Option<Leftover>) {
        if std::mem::replace(&mut self.written, leftover) != leftover {
            _ = leftover.map_or_else(|| fs::remove_file(&self.path), |it| fs::write(&self.path, it.word()));
        }
    }
}
