//! What is read from a robot: its output as lines, and its description of itself. The messages in
//! those lines are [`fleet_mcp::wire`]'s.

mod lines;
mod profile;
mod tool;

pub use lines::{Line, Lines, recognisable_ids};
pub use profile::{List, Profile, hide_tasks, metadata};
pub use tool::{Tool, combined_name};
