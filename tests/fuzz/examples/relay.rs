#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| fleet_relay::fuzz::frames(bytes));
