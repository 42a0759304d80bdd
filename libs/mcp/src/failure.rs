//! A request that fleet could not complete. Every such failure says whether the request may have run.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{code, key};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Delivery {
    NotSent,
    Unknown,
}

/// Why a request failed, which decides whether the caller is told to try again.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Cause {
    /// Something broke, or was too slow.
    Fault,
    /// The robot is down, and stays so until a person starts it.
    Down,
    /// A rule forbids the call.
    Rule,
    /// Someone stopped the robot.
    Stop,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Failure {
    pub delivery: Delivery,
    pub why: String,
    pub cause: Cause,
}

impl Failure {
    pub fn not_sent(why: impl Into<String>) -> Self {
        Self { delivery: Delivery::NotSent, why: why.into(), cause: Cause::Fault }
    }

    /// Not sent, because a rule forbids it. `why` must say what would change the answer.
    pub fn denied(why: impl Into<String>) -> Self {
        Self::not_sent(why).caused_by(Cause::Rule)
    }

    pub fn unknown(why: impl Into<String>) -> Self {
        Self { delivery: Delivery::Unknown, why: why.into(), cause: Cause::Fault }
    }

    pub fn caused_by(self, cause: Cause) -> Self {
        Self { cause, ..self }
    }

    /// Reads the text of [`Self::as_answer_to`] back.
    pub fn of_text(text: &str) -> Option<Self> {
        let kinds = [Delivery::NotSent, Delivery::Unknown].into_iter().flat_map(|delivery| {
            [Cause::Fault, Cause::Rule, Cause::Stop].map(|cause| Self { delivery, why: String::new(), cause })
        });
        kinds.into_iter().find_map(|kind| {
            let why = text.strip_prefix(&kind.to_string())?.strip_suffix(&format!(". {}.", kind.advice()))?;
            Some(Self { why: why.to_owned(), ..kind })
        })
    }

    fn advice(&self) -> &'static str {
        match (self.delivery, self.cause) {
            (Delivery::NotSent, Cause::Fault) => "Nothing was done, so it is safe to repeat",
            (Delivery::NotSent, Cause::Rule | Cause::Down) => {
                "Nothing was done, and the answer stays the same until that changes"
            }
            (Delivery::NotSent, Cause::Stop) => {
                "Nothing was done. Find out why the robot was stopped before you go on"
            }
            (Delivery::Unknown, Cause::Stop) => {
                "It may have run: check the robot's state, and find out why it was stopped"
            }
            (Delivery::Unknown, _) => "It may have run: check the robot's state before you repeat it",
        }
    }

    /// The member that a response to `method` has, and its value. A tool call fails with a result,
    /// which the model gets to read; all else fails with an error.
    pub fn as_answer_to(&self, method: &str) -> (&'static str, Value) {
        let (text, meta) = (format!("{self}. {}.", self.advice()), json!({key::DELIVERY: self.delivery}));
        match method {
            "tools/call" => (
                "result",
                json!({"content": [{"type": "text", "text": text}], "isError": true, "_meta": meta}),
            ),
            _ => ("error", json!({"code": code::INTERNAL_ERROR, "message": text, "data": meta})),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.delivery {
            Delivery::NotSent => write!(f, "not sent: {}", self.why),
            Delivery::Unknown => write!(f, "outcome unknown: {}", self.why),
        }
    }
}
