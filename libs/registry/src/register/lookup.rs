//! Finds the identity that a robot already has: in `fleet.yaml`, in the saved record, or on the chain.

use alloy::primitives::{Address, U256};

use super::Wish;
use super::sender::Receipt;
use crate::discover;
use crate::files::Files;
use crate::found::Found;
use crate::identities::{Identities, Identity};
use crate::registry::{Registry, balanceOfCall, getAgentWalletCall, isAuthorizedOrOwnerCall, ownerOfCall};
use crate::{Error, Result};

pub struct Lookup<'a> {
    pub registry: &'a Registry<'a>,
    pub files: &'a Files,
    pub saved: &'a Identities,
    pub wallet: Address,
    pub wish: &'a Wish,
}

enum Holder {
    /// The owner, who is this wallet or has approved it.
    Ours(Address),
    Stranger(Address),
    Nobody,
}

impl Lookup<'_> {
    /// Its `agent_id` is `None` only if a mint is safe.
    pub async fn identity(&self) -> Result<Identity> {
        let (robot, chain) = (&self.wish.robot, self.registry.rpc.chain);
        let saved = self.saved.on(self.registry).find(|identity| identity.robot == *robot).cloned();
        let mut identity = saved.unwrap_or_else(|| Identity {
            robot: robot.clone(),
            chain_id: chain.id,
            registry: self.registry.address,
            agent_id: None,
            owner: self.wallet,
            mints: Vec::new(),
        });
        let is_anothers = |other: &&Identity| {
            other.agent_id.is_some()
                && other.agent_id == self.wish.agent_id
                && self.wish.others.contains(&other.robot)
        };
        if let Some(other) = self.saved.on(self.registry).find(is_anothers) {
            return Err(Error::Mistaken(format!(
                "the agent_id of {robot} is the identity of {}; correct it",
                other.robot
            )));
        }
        let minted = if self.wish.agent_id.is_none() { self.minted(&identity).await? } else { None };
        if let Some(id) = self.wish.agent_id.or(minted).or(identity.agent_id) {
            let agent = format!("agent {}:{id}", chain.id);
            let is_certain = self.wish.agent_id.is_some() || minted.is_some();
            match self.holder_of(id).await? {
                Holder::Ours(owner) => {
                    identity.mints.retain(|_| self.wish.agent_id.is_none() || identity.agent_id == Some(id));
                    return Ok(Identity { agent_id: Some(id), owner, ..identity });
                }
                Holder::Stranger(_) if self.wish.allows_new && self.wish.agent_id.is_none() => {
                    identity.mints.clear()
                }
                Holder::Stranger(owner)
                    if is_certain || identity.mints.is_empty() || owner == identity.owner =>
                {
                    return Err(Error::Failed(format!(
                        "{agent} belongs to {owner}, and this wallet ({}) may not change it; use the owner's key, \
                         or remove any agent_id of {robot} and pass --allow-new for a new identity",
                        self.wallet
                    )));
                }
                Holder::Nobody if minted.is_some() => {
                    return Err(Error::Failed(format!("the node does not show {agent} yet; run this again")));
                }
                Holder::Nobody if is_certain => {
                    return Err(Error::Failed(format!(
                        "{agent} does not exist on {}; correct the agent_id of {robot}, or remove it to create one",
                        chain.name
                    )));
                }
                _ => (self.registry.rpc.progress)(&format!("the chain no longer holds the mint of {agent}")),
            }
        }
        Ok(Identity { agent_id: self.search(&identity).await?, owner: self.wallet, ..identity })
    }

    /// After a reorganisation the same transaction can have minted another id.
    async fn minted(&self, identity: &Identity) -> Result<Option<u64>> {
        for hash in identity.mints.iter().rev() {
            let receipt = match Receipt::of(self.registry.rpc, *hash).await {
                // Free nodes refuse old receipts.
                Err(_) if identity.agent_id.is_some() => None,
                receipt => receipt?,
            };
            if let Some(id) = receipt.and_then(|receipt| receipt.minted_id(self.registry.address)) {
                return Ok(Some(id));
            }
        }
        Ok(None)
    }

    async fn holder_of(&self, id: u64) -> Result<Holder> {
        let (id, spender) = (U256::from(id), self.wallet);
        let Ok(owner) = self.registry.read(ownerOfCall { id }).await? else { return Ok(Holder::Nobody) };
        let may_change = owner == spender
            || self.registry.read(isAuthorizedOrOwnerCall { spender, id }).await? == Ok(true);
        Ok(if may_change { Holder::Ours(owner) } else { Holder::Stranger(owner) })
    }

    /// Among this wallet's robots: one at the same endpoint, or one without a file after an attempt to mint.
    async fn search(&self, identity: &Identity) -> Result<Option<u64>> {
        if self.registry.read(balanceOfCall { owner: self.wallet }).await? == Ok(U256::ZERO) {
            return Ok(None);
        }
        let mut taken = Vec::new();
        for other in self.saved.on(self.registry).filter(|other| other.robot != identity.robot) {
            taken.extend(self.minted(other).await?.or(other.agent_id));
        }
        let is_free = |robot: &Found| robot.owner == Some(self.wallet) && !taken.contains(&robot.number);
        let own =
            discover::list(self.registry, self.files, &["category", "agent_type"], is_free).await?.robots;
        let endpoint =
            self.wish.endpoint.as_ref().and_then(|url| url.parse::<reqwest::Url>().ok()).map(String::from);
        let is_it = |robot: &&Found| match robot.has_file {
            true => endpoint.is_some() && robot.mcp_endpoint == endpoint,
            false => !identity.mints.is_empty(),
        };
        if let [robot] = own.iter().filter(is_it).collect::<Vec<_>>()[..] {
            // Anyone can send us a look-alike, but a transfer empties this.
            let minter = self.registry.read(getAgentWalletCall { id: U256::from(robot.number) }).await?;
            if minter != Ok(Address::ZERO) {
                (self.registry.rpc.progress)(&format!(
                    "{} is this wallet's agent {}",
                    identity.robot, robot.agent_id
                ));
                return Ok(Some(robot.number));
            }
        }
        let path = format!("/{}/mcp", identity.robot);
        let may_be_it = |robot: &&Found| {
            let is_unread = robot.has_file && robot.active.is_none();
            is_it(robot) || is_unread || robot.mcp_endpoint.as_ref().is_some_and(|url| url.ends_with(&path))
        };
        let describe = |robot: &Found| {
            format!(
                "{} ({})",
                robot.agent_id,
                robot.mcp_endpoint.clone().unwrap_or_else(|| robot.warnings.join("; "))
            )
        };
        let candidates: Vec<_> = own.iter().filter(may_be_it).take(5).map(describe).collect();
        if candidates.is_empty() || self.wish.allows_new {
            return Ok(None);
        }
        Err(Error::Failed(format!(
            "{} may be an agent that this wallet already owns: {}; if so, set its agent_id, and if not, pass --allow-new",
            identity.robot,
            candidates.join(", ")
        )))
    }
}
