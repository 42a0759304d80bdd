//! The fleet's processes: robots, services and the proxy, with their pipes and their logs.

pub mod child;
mod context;
pub mod log;
pub mod member;
mod output;
pub mod proxy;
pub mod relay;
mod tunnel;

use std::rc::Rc;

use fleet_ipc::link::FromProxy;

pub use context::{Context, Notice};

/// What a task that reads from a process has to tell the loop.
pub enum Event {
    FromProxy(FromProxy),
    ProxyHungUp,
    /// News of the relay whose process has this token.
    Relay {
        token: String,
        event: relay::Event,
    },
    /// The tunnel agent whose process has this token serves at this URL.
    TunnelUrl {
        token: String,
        url: String,
    },
    /// The tunnel's agent has got its routes. There is a warning if they lead elsewhere.
    TunnelRoutes {
        token: String,
        warning: Option<String>,
    },
}

/// Queues an event for the loop.
pub type Emit = Rc<dyn Fn(Event)>;
