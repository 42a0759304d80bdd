//! The addresses of this machine.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use nix::net::if_::InterfaceFlags;

/// Where this machine reaches a listener that is bound to `address`.
pub fn on_this_machine(address: SocketAddr) -> SocketAddr {
    match address {
        SocketAddr::V4(any) if any.ip().is_unspecified() => (Ipv4Addr::LOCALHOST, any.port()).into(),
        SocketAddr::V6(any) if any.ip().is_unspecified() => (Ipv6Addr::LOCALHOST, any.port()).into(),
        _ => address,
    }
}

/// The IPv4 addresses of the networks that this machine is connected to.
pub fn own_addresses() -> Vec<Ipv4Addr> {
    let interfaces = nix::ifaddrs::getifaddrs().into_iter().flatten();
    let connected = interfaces.filter(|interface| interface.flags.contains(InterfaceFlags::IFF_RUNNING));
    let addresses = connected.filter_map(|interface| Some(interface.address?.as_sockaddr_in()?.ip()));
    addresses.filter(|address| !address.is_loopback()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_address_is_reached_through_loopback() {
        assert_eq!(on_this_machine("0.0.0.0:8000".parse().unwrap()).to_string(), "127.0.0.1:8000");
        assert_eq!(on_this_machine("[::]:8000".parse().unwrap()).to_string(), "[::1]:8000");
    }
}
