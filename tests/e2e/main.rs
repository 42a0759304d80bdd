//! The real executables, used as people use them. Third-party peers are in `tests/interop`.
#![allow(clippy::unwrap_used)]

mod access;
mod agents;
mod approval;
mod audit;
mod bad_input;
mod bridge;
mod declarations;
mod estop;
mod keys;
mod kit;
mod limits;
mod logs;
mod misbehaving;
mod operation;
mod reload;
mod robots_alone;
mod shipped;
mod stops;
mod structure;
mod supervision;
mod support;
mod tello;
mod ways_in;
