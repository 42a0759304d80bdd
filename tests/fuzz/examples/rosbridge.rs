#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| fleet_ros2::fuzz::messages(text));
