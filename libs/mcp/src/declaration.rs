//! What a robot declares about itself, under `fleet/robot`. Fleet trusts it for that and nothing more.

use std::time::Duration;

use fleet_lifeline::DEFAULT_REST_TIMEOUT;
use serde_json::Value;

const REST_TIMEOUTS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(600)];
/// The keys that the kit sent before robots declared capabilities.
const FIRST_KIT_KEYS: [&str; 8] =
    ["name", "description", "robot_type", "fleet_provider", "fleet_domain", "image", "prefix", "simulated"];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Capability {
    /// It answers other requests while it acts.
    Responsive,
    /// A stop that it declares succeeds only when the device is at rest.
    ConfirmedStop,
    /// It comes to rest when its input ends, and its exit status says whether that worked.
    RestOnExit,
    /// It stops a device that the last process may have left moving, when its environment says so.
    UncleanStart,
    /// It takes e-stops on the lifeline.
    Lifeline,
    /// It judges a call without acting, when asked by `fleet/check`.
    Check,
    /// It is a twin whose time passes only in a call, or when `fleet/advance` says so.
    VirtualTime,
}

impl Capability {
    fn word(self) -> &'static str {
        ["responsive", "confirmed_stop", "rest_on_exit", "unclean_start", "lifeline", "check", "virtual_time"]
            [self as usize]
    }
}

#[derive(Clone, Copy)]
pub struct Declaration<'a>(pub &'a Value);

impl Declaration<'_> {
    pub fn lists(self, capability: Capability) -> bool {
        self.0["capabilities"]
            .as_array()
            .is_some_and(|words| words.iter().any(|word| word == capability.word()))
    }

    /// Whether it has the form of the first kit's, which had every capability and listed none.
    pub fn has_first_kit_form(self) -> bool {
        self.0.get("capabilities").is_none() && FIRST_KIT_KEYS.iter().all(|key| self.0.get(key).is_some())
    }

    /// Whether the robot is built on the first kit, going by the rest of its handshake too.
    pub fn is_first_kit(self, version: &Value, instructions: Option<&str>) -> bool {
        let introduced = instructions.and_then(|text| text.strip_prefix("Control and monitor: "));
        self.has_first_kit_form()
            && version == "0.1.0"
            && (!self.moves() || introduced == self.0["name"].as_str())
    }

    /// Whether calls of this tool get the states of their caller's robots.
    pub fn wants_states(self, tool: &str) -> bool {
        self.0["state_tools"].as_array().is_some_and(|tools| tools.iter().any(|name| name == tool))
    }

    pub fn moves(self) -> bool {
        self.0["moves"] != false
    }

    pub fn rest_timeout(self) -> Duration {
        self.own_rest_timeout().unwrap_or(DEFAULT_REST_TIMEOUT)
    }

    pub fn own_rest_timeout(self) -> Option<Duration> {
        let declared = self.0["rest_timeout_ms"].as_f64().map(|ms| Duration::from_millis(ms as u64));
        declared.map(|timeout| timeout.clamp(REST_TIMEOUTS[0], REST_TIMEOUTS[1]))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_first_kits_whole_handshake_stands_for_its_capabilities() {
        let mut metadata = Value::from_iter(FIRST_KIT_KEYS.map(|key| (key, "arm")));
        let is_first_kit =
            |metadata: &Value, version, text| Declaration(metadata).is_first_kit(&json!(version), Some(text));
        assert!(is_first_kit(&metadata, "0.1.0", "Control and monitor: arm"));
        assert!(!is_first_kit(&metadata, "1", "Control and monitor: arm"));
        assert!(!is_first_kit(&metadata, "0.1.0", "An arm"));
        assert!(!is_first_kit(&json!({"name": "arm"}), "0.1.0", "Control and monitor: arm"));
        metadata["capabilities"] = json!(["a later one", "lifeline"]);
        assert!(!is_first_kit(&metadata, "0.1.0", "Control and monitor: arm"));
        let listed =
            [Capability::Lifeline, Capability::Responsive].map(|it| Declaration(&metadata).lists(it));
        assert_eq!(listed, [true, false]);
    }

    #[test]
    fn the_time_to_rest_is_kept_within_bounds() {
        let seconds = |ms: Value| Declaration(&json!({"rest_timeout_ms": ms})).rest_timeout().as_secs();
        assert_eq!([json!(90_000), json!(-1), json!(1e300), json!("soon")].map(seconds), [90, 1, 600, 25]);
    }
}
