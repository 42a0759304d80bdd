//! A request that fleet could not see through. Every such failure says whether it is safe to repeat.

use std::fmt;

use serde::Serialize;
use serde_json::{Value, json};

use crate::{code, key};

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Delivery {
    NotSent,
    Unknown,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Failure {
    pub delivery: Delivery,
    pub why: String,
    /// A rule forbade it, so it was not sent.
    pub is_refusal: bool,
}

impl Failure {
    pub fn not_sent(why: impl Into<String>) -> Self {
        Self { delivery: Delivery::NotSent, why: why.into(), is_refusal: false }
    }

    pub fn refused(why: impl Into<String>) -> Self {
        Self { is_refusal: true, ..Self::not_sent(why) }
    }

    pub fn unknown(why: impl Into<String>) -> Self {
        Self { delivery: Delivery::Unknown, why: why.into(), is_refusal: false }
    }

    /// The member that a response to `method` has, and its value. A tool call fails with a result,
    /// which the model gets to read; all else fails with an error.
    pub fn as_answer_to(&self, method: &str) -> (&'static str, Value) {
        let advice = match self.delivery {
            Delivery::NotSent => "Nothing was done, so it is safe to repeat",
            Delivery::Unknown => "It may have run: check the robot's state before you repeat it",
        };
        let (text, meta) = (format!("{self}. {advice}."), json!({key::DELIVERY: self.delivery}));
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
