//! Prices, signs and sends transactions, one at a time.

use std::time::{Duration, Instant};

use alloy::consensus::{SignableTransaction, TxEip1559, TxEnvelope, TxLegacy, TypedTransaction};
use alloy::eips::Encodable2718;
use alloy::primitives::{Address, B256, Bytes, U64, U128, U256};
use alloy::signers::SignerSync;
use alloy::sol_types::SolEvent;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::registry::{Registry, Transfer};
use crate::rpc::{Kind, Rpc};
use crate::wallet::Wallet;
use crate::{Error, Result};

const MINING_TIMEOUT: Duration = Duration::from_secs(300);
/// How far a node behind a load balancer may lag the one that gave a receipt.
const LAG: Duration = Duration::from_secs(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const REMIND_EVERY: Duration = Duration::from_secs(5);
const AGAIN: &str = "run the same command again to finish";

pub struct Sender<'a> {
    registry: &'a Registry<'a>,
    wallet: &'a Wallet,
    /// Read at the registry's block. So if a mint of an earlier run is not in what was read, it has not used
    /// this nonce yet, and only one of it and ours can be mined.
    nonce: u64,
    has_sent: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    pub gas_used: U64,
    pub effective_gas_price: Option<U128>,
    status: Option<U64>,
    logs: Vec<Log>,
}

#[derive(Deserialize)]
struct Log {
    address: Address,
    topics: Vec<B256>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header {
    base_fee_per_gas: Option<U128>,
}

/// In wei for each unit of gas.
pub struct Fees {
    price: u128,
    most: u128,
    /// `None` on a chain that has no base fee.
    tip: Option<u128>,
}

impl Fees {
    pub fn likely_cost(&self, gas: u64) -> u128 {
        self.price.saturating_mul(gas.into())
    }

    /// A node takes a transaction only from a wallet that holds this much.
    pub fn highest_cost(&self, gas: u64) -> u128 {
        self.most.saturating_mul(limit_for(gas).into())
    }
}

fn limit_for(gas: u64) -> u64 {
    gas.saturating_add(gas / 10)
}

impl<'a> Sender<'a> {
    pub async fn new(registry: &'a Registry<'a>, wallet: &'a Wallet) -> Result<Self> {
        let nonce = nonce_at(registry.rpc, wallet, json!(U64::from(registry.block))).await?;
        Ok(Self { registry, wallet, nonce, has_sent: false })
    }

    pub async fn gas_for(&self, input: &Bytes) -> Result<u64> {
        let call = json!([{"from": self.wallet.address(), "to": self.registry.address, "data": input}]);
        let (rpc, mut waiting) = (self.registry.rpc, Waiting::up_to(LAG));
        loop {
            match rpc.ask::<U64>("eth_estimateGas", call.clone()).await {
                Ok(gas) => return Ok(gas.to()),
                Err(refusal)
                    if refusal.kind == Kind::OfTheCall
                        && self.has_sent
                        && waiting.pause(rpc, "the node to catch up").await => {}
                Err(refusal) => return Err(rpc.explain(&refusal)),
            }
        }
    }

    pub async fn fees(&self) -> Result<Fees> {
        let rpc = self.registry.rpc;
        let latest: Header = rpc.get("eth_getBlockByNumber", json!(["latest", false])).await?;
        let price = rpc.get::<U128>("eth_gasPrice", json!([])).await?.to::<u128>();
        let Some(base_fee) = latest.base_fee_per_gas.map(|fee| fee.to::<u128>()) else {
            return Ok(Fees { price, most: price, tip: None });
        };
        let advised = rpc.ask::<U128>("eth_maxPriorityFeePerGas", json!([])).await;
        let tip = advised.map_or(price.saturating_sub(base_fee).max(price / 10), |tip| tip.to()).max(1);
        // Stays good while the base fee doubles.
        Ok(Fees { price, most: base_fee.saturating_mul(2).saturating_add(tip), tip: Some(tip) })
    }

    /// `record` is given the hash before the node is given the transaction.
    pub async fn send(
        &mut self,
        input: Bytes,
        record: impl FnOnce(B256) -> Result<()>,
    ) -> Result<(B256, Receipt)> {
        let (rpc, signed) = (self.registry.rpc, self.sign(input).await?);
        let hash = *signed.tx_hash();
        record(hash)?;
        let unknown = |why: &dyn std::fmt::Display| {
            Error::Unknown(format!("outcome unknown: {hash} may yet be mined ({why}); {AGAIN}"))
        };
        if let Err(refusal) =
            rpc.ask::<Value>("eth_sendRawTransaction", json!([Bytes::from(signed.encoded_2718())])).await
        {
            // Only the answer may have been lost.
            let known = rpc.get::<Value>("eth_getTransactionByHash", json!([hash])).await;
            let is_absent = known.map_err(|error| unknown(&error))?.is_null();
            if is_absent && matches!(refusal.kind, Kind::Lost | Kind::Unreachable) {
                return Err(unknown(&refusal.why));
            } else if is_absent {
                return Err(Error::Failed(format!(
                    "the node did not take the transaction: {}; {AGAIN}",
                    refusal.why
                )));
            }
        }
        (self.nonce, self.has_sent) = (self.nonce + 1, true);
        let mut waiting = Waiting::up_to(MINING_TIMEOUT);
        loop {
            match Receipt::of(rpc, hash).await.map_err(|error| unknown(&error))? {
                Some(receipt) if receipt.status == Some(U64::ZERO) => {
                    return Err(Error::Failed(format!("{hash} was mined, but reverted; {AGAIN}")));
                }
                Some(receipt) => return Ok((hash, receipt)),
                None if waiting.pause(rpc, &format!("{hash} to be mined")).await => {}
                None => {
                    return Err(unknown(&format_args!("it was not within {} s", MINING_TIMEOUT.as_secs())));
                }
            }
        }
    }

    async fn sign(&self, input: Bytes) -> Result<TxEnvelope> {
        let (rpc, nonce, to) = (self.registry.rpc, self.nonce, self.registry.address.into());
        let (chain_id, gas_limit) = (rpc.chain.id, limit_for(self.gas_for(&input).await?));
        let transaction: TypedTransaction = match self.fees().await? {
            Fees { most: max_fee_per_gas, tip: Some(max_priority_fee_per_gas), .. } => TxEip1559 {
                chain_id,
                nonce,
                gas_limit,
                max_fee_per_gas,
                max_priority_fee_per_gas,
                to,
                input,
                ..Default::default()
            }
            .into(),
            Fees { most: gas_price, .. } => TxLegacy {
                chain_id: Some(chain_id),
                nonce,
                gas_price,
                gas_limit,
                to,
                input,
                value: U256::ZERO,
            }
            .into(),
        };
        let signature = self.wallet.signer.sign_hash_sync(&transaction.signature_hash());
        Ok(transaction
            .into_envelope(signature.map_err(|error| Error::Failed(format!("cannot sign: {error}")))?))
    }
}

impl Receipt {
    pub async fn of(rpc: &Rpc<'_>, hash: B256) -> Result<Option<Self>> {
        match rpc.ask("eth_getTransactionReceipt", json!([hash])).await {
            // geth's answer for any unknown hash, for hours after it has synchronised.
            Err(refusal) if refusal.why.contains("indexing is in progress") => Ok(None),
            answer => answer.map_err(|refusal| rpc.explain(&refusal)),
        }
    }

    pub fn minted_id(&self, registry: Address) -> Option<u64> {
        self.logs.iter().filter(|log| log.address == registry).find_map(|log| match log.topics[..] {
            [Transfer::SIGNATURE_HASH, B256::ZERO, _, id] => U256::from_be_bytes(id.0).try_into().ok(),
            _ => None,
        })
    }
}

/// Waits for what this wallet has sent before, such as the last transaction of a run that was killed.
pub async fn await_earlier(rpc: &Rpc<'_>, wallet: &Wallet) -> Result<()> {
    let mut waiting = Waiting::up_to(MINING_TIMEOUT);
    while has_pending(rpc, wallet).await? {
        if !waiting.pause(rpc, "an earlier transaction of this wallet to be mined").await {
            return Err(Error::Failed(format!(
                "an earlier transaction of {} is still pending, and nothing was sent; when it is mined, {AGAIN}",
                wallet.address()
            )));
        }
    }
    Ok(())
}

pub async fn has_pending(rpc: &Rpc<'_>, wallet: &Wallet) -> Result<bool> {
    Ok(nonce_at(rpc, wallet, json!("pending")).await? > nonce_at(rpc, wallet, json!("latest")).await?)
}

async fn nonce_at(rpc: &Rpc<'_>, wallet: &Wallet, block: Value) -> Result<u64> {
    rpc.number("eth_getTransactionCount", json!([wallet.address(), block])).await
}

/// Polls quickly at first, and tells the user what takes so long.
struct Waiting {
    started: Instant,
    patience: Duration,
    reminders: u32,
}

impl Waiting {
    fn up_to(patience: Duration) -> Self {
        Self { started: Instant::now(), patience, reminders: 0 }
    }

    /// Returns whether there is patience left.
    async fn pause(&mut self, rpc: &Rpc<'_>, awaited: &str) -> bool {
        let waited = self.started.elapsed();
        if waited >= REMIND_EVERY * self.reminders {
            self.reminders += 1;
            (rpc.progress)(&format!("waiting for {awaited} ({} s)", waited.as_secs()));
        }
        tokio::time::sleep((waited / 2).clamp(Duration::from_millis(20), LONGEST_PAUSE)).await;
        waited < self.patience
    }
}
