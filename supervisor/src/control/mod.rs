//! The loop that owns every process (`fleet`), the sockets that bring it commands, and what each
//! command does.

mod access;
mod as_host;
mod as_hub;
mod audit;
mod claims;
mod commands;
mod estop;
mod fleet;
mod from_proxy;
mod hosts;
mod lifeline;
mod reload;
mod sockets;
mod startup;
mod status;
mod storage;
mod systemd;

pub use startup::{end_survivors, prepare};
