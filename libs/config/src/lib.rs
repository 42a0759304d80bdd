//! `fleet.yaml` as checked types. A file is read once, here, and later code does not check it again.
//!
//! `yaml` parses the text into a tree with line numbers. `deserializer` turns that tree into the types in
//! `file`, which mirror the file's keys. `config` turns those into a [`Config`] with every default filled in.

mod access;
mod catalog;
mod chain;
mod conditions;
mod config;
mod deserializer;
mod dotenv;
mod error;
mod file;
mod forms;
mod hosts;
mod launch;
mod member;
mod notify;
mod safety;
mod text;
mod values;
mod variables;
mod version;
pub mod yaml;

pub use access::{Oauth, Provider, Tunnel};
pub use catalog::{CATALOG_VERSION, JSONC};
pub use chain::{AgentId, Chain, Chains, Ipfs, MAINNET_REGISTRY};
pub use conditions::{Conditions, is_same_value};
pub use config::{Config, Gateway, Limits, Overrides, Secrets};
pub use error::{ConfigError, ParseError, did_you_mean, no_robot_named};
pub use file::{Metadata, Restart, json_schema};
pub use forms::{Assignments, Words};
pub use hosts::{HOSTS_VARIABLE, Hosts, LEASES, OnLinkLoss, Server, check_nats_url, locate_nats_server};
pub use launch::{Launch, REMOTE_HEADERS_VARIABLE, executables_folder, is_executable};
pub use member::{DeniedTool, Far, Member, Naming, Robot};
pub use notify::{AlertKind, NOTIFY_VARIABLE, Receiver};
pub use safety::{RestCheck, StopTool, allowed_tools};
pub use text::{load_text, load_text_up_to, load_yaml, parse_toml, parse_yaml};
pub use values::{DiskSize, Name, Time, parse_duration};
pub use variables::{SECRETS, Variables, WALLET_KEY, user_folder};
pub use version::{check_version, check_version_of};
