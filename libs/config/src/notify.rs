//! `notify`: the webhooks that are told when something needs a person.

use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use crate::file::ProcessKeys;
use crate::forms::{Names, Words};
use crate::launch::Launch;
use crate::member::Member;
use crate::values::{Name, Url};
use crate::variables::Variables;

/// Carries the receivers to their service as JSON; arguments would show in `ps`.
pub const NOTIFY_VARIABLE: &str = "FLEET_NOTIFY";

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Receiver {
    /// Where to post. It is a secret, so keep it in .env and write ${NAME} here.
    #[serde(deserialize_with = "url")]
    pub url: String,
    /// What to tell it. Default: everything.
    pub events: Option<Vec<AlertKind>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum AlertKind {
    Estop,
    Unconfirmed,
    /// A robot or a service keeps crashing, or has failed. A receiver of this is told of failed missions too.
    Failed,
    Offline,
    Battery,
    Approval,
    Mission,
}

impl Receiver {
    pub fn wants(&self, kind: AlertKind) -> bool {
        let covers = |wanted: &AlertKind| {
            *wanted == kind || (*wanted, kind) == (AlertKind::Failed, AlertKind::Mission)
        };
        self.events.as_ref().is_none_or(|events| events.iter().any(covers))
    }
}

fn url<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Url::deserialize(deserializer).map(|url| url.0)
}

pub(crate) fn service(receivers: &[Receiver], folder: &Path, variables: &Variables) -> Option<Member> {
    receivers.first()?;
    let keys = ProcessKeys {
        command: Words { words: ["fleet", "notifier"].map(String::from).into(), line: None },
        inherit_env: Names(Some(
            ["HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"].map(String::from).into(),
        )),
        ..ProcessKeys::default()
    };
    let mut launch = Launch::new(keys, folder, variables);
    launch.env.insert(NOTIFY_VARIABLE.to_owned(), serde_json::json!(receivers).to_string());
    Some(Member { name: Name::notifier(), launch, robot: None, twin: None, tunnel: None })
}
