//! Tells systemd how the fleet is doing, when a `Type=notify` unit started it.

use std::os::unix::net::UnixDatagram;

use fleet_control::os;

pub fn notify(state: &str) {
    let Ok(name) = std::env::var("NOTIFY_SOCKET") else { return };
    let _ = UnixDatagram::unbound().and_then(|socket| {
        socket.set_nonblocking(true)?;
        socket.send_to_addr(state.as_bytes(), &os::notify_address(&name)?)
    });
}
