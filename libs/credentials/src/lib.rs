//! Who may call a fleet: keys as they are stored, signed tokens, and the callers who present them.

mod bounds;
mod caller;
pub mod hosts;
mod hours;
pub mod keys;
mod rate_limiter;
mod redact;
pub mod signer;

pub use bounds::{ArgumentLimit, Bounds};
pub use caller::{Caller, FromHub, InMission, MISSION, name_at_hub};
pub use hours::Hours;
pub use rate_limiter::RateLimiter;
pub use redact::Redactor;
