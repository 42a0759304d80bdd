//! What fleet needs of the operating system. Much of it only Linux has.

pub mod cpu;
pub mod file;
pub mod input;
pub mod net;
pub mod processes;
pub mod random;
pub mod sys;
pub mod time;
pub mod worker;
