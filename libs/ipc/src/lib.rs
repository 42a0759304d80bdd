//! The messages between fleet's processes. The supervisor and the proxy know each other only
//! through this crate.

pub mod channel;
pub mod claim;
pub mod command;
pub mod discovery;
pub mod health;
pub mod hosts;
pub mod link;
pub mod mission;
pub mod relay;
