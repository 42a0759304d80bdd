//! A host's side: when it has a lease, and when the hub's e-stop may be lifted.

use std::time::Duration;

use fleet_config::LEASES;
use fleet_ipc::hosts::{Selection, Stops};
use fleet_ipc::relay::Lease;
use fleet_os::time::Uptime;

use super::{Beat, Grant, HostMark, HubMark, PROTOCOL};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Host {
    run: u64,
    session: u64,
    /// The session's channel, and the end of its lease.
    leased: Option<(u64, Uptime)>,
    /// The hub's run that last proved to be alive, and until when that proof holds.
    hub: Option<(u64, Uptime)>,
    /// The hub's latest mark, and until when it is worth echoing.
    echo: Option<(HubMark, Uptime)>,
    stops: Option<Stops>,
    changes: u64,
}

/// What a [`Grant`] means for the host.
pub struct Heard {
    pub stops: Stops,
    /// Whether the hub sent `stops` after every e-stop that the host knows of.
    pub may_lift: bool,
    /// Whether the grant answers a recent beat of this session.
    pub is_fresh: bool,
    /// Whether the hub should get a beat at once.
    pub wants_beat: bool,
    pub has_left: bool,
}

impl Host {
    /// `session` must be random, so that no mark of an earlier relay can pass for one of this.
    pub fn new(run: u64, session: u64) -> Self {
        Self { run, session, leased: None, hub: None, echo: None, stops: None, changes: 0 }
    }

    pub fn lease(&self) -> Option<Lease> {
        self.leased.map(|(_, until)| Lease { session: self.session, until })
    }

    pub fn channel(&self) -> Option<u64> {
        self.leased.map(|(channel, _)| channel)
    }

    pub fn beat(&self, now: Uptime) -> Beat {
        Beat {
            protocol: PROTOCOL,
            run: self.run,
            mark: HostMark { session: self.session, at: now, changes: self.changes },
            echo: self.echo.map(|(mark, _)| mark),
            is_last: false,
        }
    }

    pub fn expire(&mut self, now: Uptime) {
        self.hub.take_if(|(_, until)| *until <= now);
        self.echo.take_if(|(_, until)| *until <= now);
        if self.leased.is_some_and(|(_, until)| until <= now) {
            self.end_session();
        }
    }

    pub fn end_session(&mut self) {
        (self.session, self.leased) = (self.session.wrapping_add(1), None);
    }

    pub fn on_grant(&mut self, grant: &Grant, now: Uptime) -> Heard {
        self.expire(now);
        // A second hub with the first one's secrets, as from a copied folder, may stop robots and no more.
        if self.hub.is_some_and(|(run, _)| run != grant.stops.run) {
            let stops = Stops { latched: Selection::default(), ..grant.stops.clone() };
            return Heard { stops, may_lift: false, is_fresh: false, wants_beat: false, has_left: false };
        }
        let (session, lease) = (self.session, grant.lease.min(*LEASES.end()));
        let fresh = grant.echo.filter(|echo| echo.session == session && now < echo.at + lease);
        let may_lift = fresh.is_some_and(|echo| echo.changes == self.changes);
        let has_changed = self.stops.replace(grant.stops.clone()).as_ref() != Some(&grant.stops);
        self.changes += u64::from(has_changed);
        let is_new_contact = self.note_mark(grant.mark, now, lease);
        if grant.is_last {
            self.end_session();
            (self.hub, self.echo) = (None, None);
        } else if let Some(echo) = fresh {
            self.renew(grant, echo.at + lease);
        }
        Heard {
            stops: grant.stops.clone(),
            may_lift,
            is_fresh: fresh.is_some(),
            wants_beat: has_changed || is_new_contact || session != self.session,
            has_left: grant.is_last,
        }
    }

    /// Returns whether the hub's relay has yet to get an echo that it can use.
    fn note_mark(&mut self, mark: HubMark, now: Uptime, lease: Duration) -> bool {
        let known = self.echo.map(|(known, _)| known).filter(|known| known.relay == mark.relay);
        if known.is_none_or(|known| known.at < mark.at) {
            self.echo = Some((mark, now + lease));
        }
        known.is_none()
    }

    fn renew(&mut self, grant: &Grant, until: Uptime) {
        self.hub = self.hub.max(Some((grant.stops.run, until)));
        match (self.leased, grant.channel.filter(|_| grant.protocol == PROTOCOL)) {
            (None, Some(channel)) => self.leased = Some((channel, until)),
            (Some((own, end)), Some(channel)) if own == channel => self.leased = Some((own, end.max(until))),
            // The hub has forgotten the calls of this session.
            (Some(_), Some(_)) => self.end_session(),
            (_, None) => {}
        }
    }
}
