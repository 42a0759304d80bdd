//! Two computers with one token, and two hubs with one roster.

use fleet_ipc::hosts::{Estop, Stops};
use fleet_ipc::relay::Denial;

use super::{LEASE, connected, exchange, host_clock, hub_clock};
use crate::protocol::{Beat, Host, Hub};

#[test]
fn a_twin_gets_no_lease_even_when_the_host_goes_silent_but_does_when_it_has_left() {
    let stops = Stops::default();
    let ((mut host, mut hub), mut twin) = (connected(&stops), Host::new(2, 500));
    for now in [0, 0, 1, 1] {
        exchange(&mut twin, &mut hub, &stops, now);
        exchange(&mut host, &mut hub, &stops, now);
    }
    assert!(host.lease().is_some() && hub.has_twin(hub_clock(1)));
    for now in 2..10 {
        assert_eq!(exchange(&mut twin, &mut hub, &stops, now).denial, Some(Denial::Twin));
    }
    assert_eq!(twin.lease(), None);
    exchange(&mut host, &mut hub, &stops, 9);
    hub.on_beat(&Beat { is_last: true, ..host.beat(host_clock(9)) }, hub_clock(9));
    exchange(&mut twin, &mut hub, &stops, 9);
    assert!(twin.lease().is_some());
}

#[test]
fn a_host_that_has_restarted_gets_the_lease_when_its_old_one_has_run_out() {
    let stops = Stops::default();
    let (mut hub, mut restarted) = (connected(&stops).1, Host::new(2, 500));
    let leases = [0, 1, 2].map(|now| exchange(&mut restarted, &mut hub, &stops, now).channel.is_some());
    assert_eq!(leases, [false, false, true]);
}

#[test]
fn a_second_hub_can_stop_a_host_but_cannot_lift_the_first_ones_estop_or_take_its_lease() {
    let (mut host, _) = connected(&Stops { run: 1, ..Stops::default() });
    let (mut second, channel) = (Hub::new(900, LEASE, hub_clock(0)), host.channel());
    let stops = Stops {
        run: 2,
        estops: vec![Estop { number: 1, robot: None, caller: String::new() }],
        ..Stops::default()
    };
    for _ in 0..3 {
        let heard = host.clone().on_grant(&exchange(&mut host, &mut second, &stops, 0), host_clock(0));
        assert!(!heard.may_lift && heard.stops.estops == stops.estops);
    }
    assert_eq!((host.channel(), second.channel()), (channel, None));
}
