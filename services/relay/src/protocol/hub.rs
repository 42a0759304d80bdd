//! A hub's side, for one host: which session gets the lease, and what time it is there.

use std::collections::BTreeMap;
use std::time::Duration;

use fleet_ipc::hosts::Stops;
use fleet_ipc::relay::Denial;
use fleet_os::time::Uptime;

use super::{Beat, Grant, HostMark, HubMark, PROTOCOL};

const MAX_RIVALS: usize = 8;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Hub {
    relay: u64,
    lease: Duration,
    sessions: u64,
    peer: Option<Peer>,
    /// The run of the last session, and the time there of its last beat. Older beats of that run are ignored.
    latest: Option<(u64, Uptime)>,
    /// The other runs that use the host's token.
    rivals: BTreeMap<u64, Rival>,
    lease_end: Uptime,
}

/// The session that the hub talks to.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Peer {
    session: u64,
    channel: u64,
    protocol: u32,
    in_reach_until: Uptime,
    /// A time on the host's clock, and a time on the hub's by which the host's had passed it.
    clocks: (Uptime, Uptime),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Rival {
    first_heard: Uptime,
    last_heard: Uptime,
    /// It has been alive beside the host, so it is another computer and not the host after a restart.
    is_twin: bool,
}

/// Who has sent a beat.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Sender {
    /// The session that the hub talks to.
    Peer,
    Twin,
    /// The beat is old, or its sender must wait until the last one is gone.
    Unproven,
}

impl Hub {
    /// `relay` must be random. An earlier relay may have given a lease until just now.
    pub fn new(relay: u64, lease: Duration, now: Uptime) -> Self {
        let (peer, latest, rivals) = Default::default();
        Self { relay, lease, sessions: 0, peer, latest, rivals, lease_end: now + lease }
    }

    /// Identifies the session with the host, and the channel of its calls. `None` while the host is out of reach.
    pub fn channel(&self) -> Option<u64> {
        self.peer.as_ref().map(|peer| peer.channel)
    }

    pub fn takes_calls(&self) -> bool {
        self.peer.as_ref().is_some_and(|peer| peer.protocol == PROTOCOL)
    }

    /// No lease that the host has been given lasts past this time.
    pub fn lease_end(&self) -> Uptime {
        self.lease_end
    }

    pub fn has_twin(&self, now: Uptime) -> bool {
        self.rivals.values().any(|rival| rival.is_twin && now < rival.last_heard + self.lease)
    }

    pub fn expire(&mut self, now: Uptime) {
        self.peer.take_if(|peer| peer.in_reach_until <= now);
    }

    pub fn end_session(&mut self) {
        self.peer = None;
    }

    pub fn on_beat(&mut self, beat: &Beat, now: Uptime) -> Sender {
        self.expire(now);
        let is_fresh =
            |echo: &HubMark| echo.relay == self.relay && echo.at <= now && now < echo.at + self.lease;
        let Some(echo) = beat.echo.filter(is_fresh) else { return Sender::Unproven };
        match self.latest {
            Some((run, at)) if run == beat.run && beat.mark.at < at => return Sender::Unproven,
            Some((run, _)) if run == beat.run => {}
            _ if self.rivals.get(&beat.run).is_some_and(|rival| rival.is_twin) || self.peer.is_some() => {
                return self.on_rival(beat.run, now);
            }
            _ => {}
        }
        self.latest = Some((beat.run, beat.mark.at));
        self.rivals.remove(&beat.run);
        self.rivals.values_mut().for_each(|rival| rival.is_twin |= rival.first_heard < echo.at);
        if self.peer.as_ref().is_none_or(|peer| peer.session != beat.mark.session) {
            self.sessions += 1;
            self.peer = Some(Peer {
                session: beat.mark.session,
                channel: self.relay.wrapping_add(self.sessions),
                protocol: beat.protocol,
                in_reach_until: now,
                clocks: (beat.mark.at, now),
            });
        }
        self.note_clock(beat.mark.at, now);
        if beat.is_last {
            // With the host gone for good, another computer may take its place.
            (self.peer, self.rivals) = (None, BTreeMap::new());
        } else if let Some(peer) = &mut self.peer {
            peer.in_reach_until = peer.in_reach_until.max(echo.at + self.lease);
        }
        Sender::Peer
    }

    fn on_rival(&mut self, run: u64, now: Uptime) -> Sender {
        if self.rivals.len() >= MAX_RIVALS && !self.rivals.contains_key(&run) {
            let oldest = self.rivals.iter().min_by_key(|(_, rival)| rival.last_heard).map(|(run, _)| *run);
            self.rivals.retain(|run, _| Some(*run) != oldest);
        }
        let rival =
            self.rivals.entry(run).or_insert(Rival { first_heard: now, last_heard: now, is_twin: false });
        rival.last_heard = now;
        if rival.is_twin { Sender::Twin } else { Sender::Unproven }
    }

    /// The answer to a beat, or with `None` a heartbeat that only carries the stops.
    pub fn grant(&mut self, beat: Option<(HostMark, Sender)>, stops: &Stops, now: Uptime) -> Grant {
        let sender = beat.map(|(_, sender)| sender);
        let channel = self.channel().filter(|_| sender == Some(Sender::Peer) && self.takes_calls());
        if channel.is_some() {
            self.lease_end = now + self.lease;
        }
        Grant {
            protocol: PROTOCOL,
            mark: HubMark { relay: self.relay, at: now },
            echo: beat.map(|(mark, _)| mark),
            stops: stops.clone(),
            channel,
            lease: self.lease,
            denial: match sender {
                Some(Sender::Twin) => Some(Denial::Twin),
                Some(Sender::Peer) if channel.is_none() && self.peer.is_some() => Some(Denial::Protocol),
                _ => None,
            },
            is_last: false,
        }
    }

    /// Takes note that the host's clock has reached `there`. The reading that was least delayed is kept, but only
    /// for one lease, so that clocks which drift apart are followed.
    pub fn note_clock(&mut self, there: Uptime, now: Uptime) {
        let is_better = self.time_there(now).is_some_and(|known| there >= known);
        if let Some(peer) = self.peer.as_mut().filter(|peer| is_better || now - peer.clocks.1 > self.lease) {
            peer.clocks = (there, now);
        }
    }

    /// The earliest that the host's clock can show when the hub's shows `here`. A deadline that is
    /// translated so can only come early.
    pub fn time_there(&self, here: Uptime) -> Option<Uptime> {
        let (there, then) = self.peer.as_ref()?.clocks;
        Some(there + (here - then) - (then - here))
    }
}
