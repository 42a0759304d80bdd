//! Whole files, as people type them.
#![allow(clippy::unwrap_used)]

use std::time::Duration;

use fleet_config::{Config, Overrides, Restart, Variables};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn with(self, name: &str, content: &str) -> Self {
        std::fs::write(self.0.path().join(name), content).unwrap();
        self
    }

    fn load(&self, yaml: impl AsRef<[u8]>) -> Result<Config, String> {
        let file = self.0.path().join("fleet.yaml");
        std::fs::write(&file, yaml).unwrap();
        let variables = Variables::from_iter([("PATH", "/bin"), ("RPC_URL", "secret"), ("OTHER", "x")]);
        let folder = format!("{}/", self.0.path().display());
        Config::load(&file, variables, &Overrides::default())
            .map_err(|error| error.to_string().replace(&folder, ""))
    }
}

const CLEAN: &str = r#"
robots:
  arm:
    command: "uv"
    args: ["run", "1.10", "007", "true"]
    env: {PORT: "8890", DEBUG: "yes"}
    restart: never
    call_timeout: 90s
"#;

#[test]
fn a_clean_file_means_what_it_says() {
    let config = Folder::new().load(CLEAN).unwrap();
    assert_eq!(config.listen.to_string(), "127.0.0.1:8000");
    let [arm] = &config.members[..] else { panic!("{config:?}") };
    assert_eq!(arm.launch.args, ["run", "1.10", "007", "true"]);
    assert_eq!(arm.launch.restart, Restart::Never);
    assert_eq!(arm.launch.env.keys().collect::<Vec<_>>(), ["DEBUG", "PATH", "PORT", "PYTHONUNBUFFERED"]);
    assert_eq!(arm.robot.as_ref().unwrap().call_timeout, Duration::from_secs(90));
}

#[test]
fn other_ways_to_type_it_give_the_same_fleet() {
    let folder = Folder::new().with(".env", "\u{feff}TOOL=uv\r\n");
    let utf16 = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        CLEAN.replace('\n', "\r\n"),
        format!("\u{feff}{CLEAN}"),
        format!(
            "---\n# mine\n{CLEAN}    cwd:\n    metadata:\nservices:\nlimits:\nlisten: localhost:8000\n---\n"
        ),
        CLEAN.replace('"', ""),
        CLEAN.replace("90s", "90").replace("never", "no"),
        CLEAN.replace("90s", "1m30s").replace("\"uv\"", "${TOOL}").replace("8890", "${PORT:-8890}"),
        CLEAN.replace(r#"{PORT: "8890", DEBUG: "yes"}"#, "\n      - PORT=8890\n      - DEBUG=yes"),
        CLEAN.replace("\"uv\"\n    args: [", "[uv, "),
        CLEAN.replace("\"uv\"\n    args: [\"run\", ", "uv run\n    args: ["),
        format!(
            "x-base: &base\n  restart: never\n  call_timeout: 1\n{}",
            CLEAN.replace("restart: never", "<<: *base")
        ),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(folder.load(&bytes), folder.load(CLEAN), "{}", String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn a_mistake_gives_the_line_and_the_fix() {
    let arm = |more: &str| format!("robots:\n  arm:\n    command: x\n{more}");
    for (yaml, expected) in [
        (arm("    restrat: never"), "fleet.yaml:4: unknown key \"restrat\"; did you mean \"restart\"?"),
        (arm("    environment: {}"), "fleet.yaml:4: unknown key \"environment\"; did you mean \"env\"?"),
        (arm("    command: y"), "fleet.yaml:4: the key \"command\" repeats line 3"),
        (arm("    cwd: ${NOPE}"), "fleet.yaml:4: the variable NOPE is not set; export it"),
        (
            arm("    restart: alwys"),
            "fleet.yaml:4: restart: \"alwys\" is not a choice here; did you mean \"always\"?",
        ),
        (arm("    call_timeout: soon"), "fleet.yaml:4: call_timeout: \"soon\" is not a time"),
        (arm("    allowed_tools:"), "fleet.yaml:4: allowed_tools: this could mean all or none"),
        (arm("    url: http://127.0.0.1/"), "fleet.yaml:2: arm: \"url\" stands instead of \"command\""),
        (arm("  fleet: {command: x}"), "fleet.yaml:4: the name \"fleet\" is reserved"),
        (arm("  a/b: {command: x}"), "fleet.yaml:4: \"a/b\" cannot be a name"),
        (arm("  leg:"), "fleet.yaml:4: leg: the key \"command\" is missing"),
        (arm("\targs: []"), "indent with plain spaces"),
        (arm("services: {arm: {command: x}}"), "fleet.yaml:2: another robot or service is already named"),
        (arm("listen: 0.0.0.0:8000"), "fleet.yaml:4: listen would open the robots to other machines"),
        (arm("public_url: https://lab.example"), "fleet.yaml:4: public_url would open the robots"),
        (arm("limits: {max_reply: lots}"), "fleet.yaml:4: max_reply: \"lots\" is not a size"),
        (arm("chain: base-sepola"), "fleet.yaml:4: chain: \"base-sepola\" is not a named chain"),
        (arm("chain:\n  rpc: x"), "fleet.yaml:5: unknown key \"rpc\"; did you mean \"rpc_url\"?"),
        (arm("chain: {chain_id: 137}"), "this chain needs identity_registry"),
        (arm("chain: {name: eth-sepolia, chain_id: 1}"), "eth-sepolia has chain id 11155111, not 1"),
        (arm("    agent_id: sepolia/9"), "fleet.yaml:4: agent_id: \"sepolia/9\" is not an agent id"),
        (
            arm("    agent_id: 9\n  leg: {command: x, agent_id: 'eip155:11155111:9'}"),
            "fleet.yaml:5: another robot already has",
        ),
        (arm("    inherit_env: [SIGNER_PVT_KEY]"), "is passed to nothing"),
        (arm("    env: [SIGNER_PVT_KEY]"), "is passed to nothing"),
        (arm("    args: ${SIGNER_PVT_KEY:-}"), "fleet.yaml:4: SIGNER_PVT_KEY is the fleet's wallet"),
        (String::new(), "fleet.yaml: the key \"robots\" is missing"),
        ("#".repeat(2 << 20), "over the limit of 1 MiB"),
        (format!("robots: {}{}", "[".repeat(99), "]".repeat(99)), "nested more than 32"),
    ] {
        let error = Folder::new().load(&yaml).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn aliases_cannot_blow_a_small_file_up() {
    let levels = (1..12).map(|n| format!("x-{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9)));
    let yaml = format!("x-0: &a0 ha\n{}", levels.collect::<String>());
    assert!(Folder::new().load(yaml).unwrap_err().contains("aliases expand"));
}

#[test]
fn a_token_opens_the_fleet_but_reaches_no_child() {
    let folder = Folder::new().with(".env", "MCP_BEARER_TOKEN=t0ken");
    let config = folder.load("listen: 0.0.0.0:1\nrobots: {arm: {command: x, inherit_env: true}}").unwrap();
    assert_eq!(config.gateway.bearer_token.as_deref(), Some("t0ken"));
    assert_eq!(
        config.members[0].launch.env.keys().collect::<Vec<_>>(),
        ["OTHER", "PATH", "PYTHONUNBUFFERED"]
    );
}

#[test]
fn a_path_with_spaces_is_one_program() {
    let folder = Folder::new().with("my arm", "");
    let launch = &folder.load("robots: {arm: {command: ./my arm}}").unwrap().members[0].launch;
    assert_eq!((&launch.program, launch.args.len()), (&folder.0.path().join("my arm"), 0));
    assert!(launch.locate().unwrap_err().contains("chmod +x"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_damaged_file_loads_or_is_named(at in 0..CLEAN.len(), cut in 0..9_usize, junk in "[-:&*<\\[\\]{}$'\"\n\t éa0]{0,6}") {
        let yaml = format!("{}{junk}{}", &CLEAN[..at], &CLEAN[CLEAN.len().min(at + cut)..]);
        if let Err(error) = Folder::new().load(yaml) {
            prop_assert!(error.starts_with("fleet.yaml:"), "{error}");
        }
    }
}

#[test]
fn the_chain_comes_from_the_flag_then_the_variables_then_the_file() {
    let registry = format!("identity_registry: 0x{}", "1".repeat(40));
    let custom = format!("chain: {{chain_id: 31337, rpc_url: 'http://127.0.0.1:1', {registry}}}");
    let blank = r#"chain: {name: eth-sepolia, rpc_url: "", chain_id: 0, identity_registry: ""}"#;
    for (yaml, dotenv, flag, expected) in [
        ("", "", None, "11155111 https://ethereum-sepolia-rpc.publicnode.com"),
        (blank, "CHAIN=\nRPC_URL=", None, "11155111 https://ethereum-sepolia-rpc.publicnode.com"),
        ("chain: Base-Sepolia", "", None, "84532 https://sepolia.base.org"),
        ("chain: {chain_id: 8453}", "", None, "8453 https://mainnet.base.org"),
        (&custom, "", None, "31337 http://127.0.0.1:1"),
        (&custom, "RPC_URL=mine", Some("custom"), "31337 mine"),
        (&custom, "CHAIN=eth-mainnet", None, "1 https://ethereum-rpc.publicnode.com"),
        ("", "CHAIN=eth-mainnet\nRPC_URL=mine", None, "1 mine"),
        ("", "CHAIN=eth-mainnet\nRPC_URL=mine", Some("84532"), "84532 https://sepolia.base.org"),
    ] {
        let folder = Folder::new().with(".env", dotenv).with("fleet.yaml", &format!("robots:\n{yaml}"));
        let (config, _) =
            Config::load_unserved(&folder.0.path().join("fleet.yaml"), Variables::default()).unwrap();
        let chain = config.gateway.chains.choose(flag).unwrap();
        assert_eq!(format!("{} {}", chain.id, chain.rpc_url), expected, "{yaml} {dotenv}");
    }
}

#[test]
fn public_gateways_are_read_only_where_nothing_else_is_named() {
    let gateways =
        |ipfs: &str| Folder::new().load(format!("robots:\nipfs: {ipfs}")).unwrap().gateway.ipfs.gateways;
    assert_eq!(
        gateways("{api_url: '', gateways: []}"),
        ["https://gateway.pinata.cloud", "https://ipfs.filebase.io"]
    );
    assert_eq!(gateways("{gateways: ['http://127.0.0.1:1/ipfs/']}"), ["http://127.0.0.1:1"]);
    assert!(gateways("{api_url: 'http://127.0.0.1:1'}").is_empty());
}
