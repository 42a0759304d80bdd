#![no_main]

use fleet_recorder::{paths, photos};

// The script runs this in a scratch folder.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = std::path::Path::new("recording.mcap");
    std::fs::write(file, bytes).unwrap();
    let _ = (paths::read(file), photos::read(file, |_| Ok(())));
});
