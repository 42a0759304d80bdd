#![no_main]

use std::time::SystemTime;

use fleet_config::Conditions;
use fleet_credentials::Hours;
use fleet_credentials::hosts::Membership;
use serde_json::Value;

// What people type to narrow a key, and a host's token.
libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = Membership::from_token(text);
    if let Ok(hours) = text.parse::<Hours>() {
        hours.contain(SystemTime::now());
        assert_eq!(String::from(hours.clone()).parse(), Ok(hours), "stored hours must read back");
    }
    if let Ok((limits, mut value)) = serde_json::from_str::<(Conditions, Value)>(text) {
        let _ = (limits.check(&value), limits.check_result(None, &value));
        limits.narrow(&mut value);
    }
});
