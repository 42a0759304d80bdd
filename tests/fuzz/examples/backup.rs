#![no_main]

use std::fs::{self, File};
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use fleet_backup::Restoration;
use fleet_config::{Config, Overrides, Variables};
use fleet_state::StateDir;

// The bytes are the archive before its compression. The script runs this in a scratch folder.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    fs::write("fleet.yaml", "robots: {site: {command: site-mcp, args: [--db, site.db]}}").unwrap();
    let config = Config::load("fleet.yaml".as_ref(), Variables::default(), &Overrides::default()).unwrap();
    GzEncoder::new(File::create("backup").unwrap(), Compression::none()).write_all(bytes).unwrap();
    let _ = Restoration::prepare(&config, &StateDir::at("state"), "backup".as_ref());
    assert!(!fs::exists("site.db").unwrap(), "nothing is written before a person agrees");
});
