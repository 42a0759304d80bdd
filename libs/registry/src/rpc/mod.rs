//! One node, over JSON-RPC. Its answers are bounded in time and size, its rate limits are waited out,
//! and no message shows more of its URL than the host.

mod refusal;

use std::time::Duration;

use alloy::primitives::{Address, U64, U256};
use fleet_client::web::{Miss, Web, read_body};
use fleet_config::Chain;
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use reqwest::{Client, Url};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub use refusal::{Kind, Refusal};

use crate::{Error, Progress, Result};

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REPLY: usize = 16 << 20;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// The pauses for one request may add up to this.
const PATIENCE: Duration = Duration::from_secs(32);
const MAX_LOSSES: u32 = 2;

pub type Answer<T = Value> = std::result::Result<T, Refusal>;

pub struct Rpc<'a> {
    pub chain: &'a Chain,
    pub progress: Progress<'a>,
    http: Client,
    url: Url,
}

impl<'a> Rpc<'a> {
    /// Only its chain id tells whether a URL serves the chain that is meant.
    pub async fn connect(chain: &'a Chain, progress: Progress<'a>) -> Result<Self> {
        let name = &chain.name;
        let url = Url::parse(&chain.rpc_url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| {
            Error::Mistaken(format!(
                "the chain {name} has no http(s) RPC address; set chain.rpc_url or RPC_URL"
            ))
        })?;
        let http = Web::default().trusting(&url).map_err(|miss| Error::Failed(miss.to_string()))?;
        let rpc = Self { chain, progress, http, url };
        match rpc.number("eth_chainId", json!([])).await? {
            id if id == chain.id => Ok(rpc),
            id => Err(Error::Failed(format!(
                "{} serves chain id {id}, but {name} is {}; correct the RPC's address, or choose its chain with \
                 --chain, CHAIN or chain.chain_id",
                rpc.host(),
                chain.id
            ))),
        }
    }

    pub async fn get<T: DeserializeOwned>(&self, method: &str, params: Value) -> Result<T> {
        self.ask(method, params).await.map_err(|refusal| self.explain(&refusal))
    }

    pub async fn number(&self, method: &str, params: Value) -> Result<u64> {
        Ok(self.get::<U64>(method, params).await?.to())
    }

    pub async fn balance(&self, address: Address) -> Result<u128> {
        Ok(self.get::<U256>("eth_getBalance", json!([address, "latest"])).await?.saturating_to())
    }

    pub async fn ask<T: DeserializeOwned>(&self, method: &str, params: Value) -> Answer<T> {
        let result = self.ask_each(method, &[params]).await.remove(0)?;
        T::deserialize(result)
            .map_err(|_| Refusal::new(Kind::Declined, format_args!("{method} gave nonsense")))
    }

    /// In one HTTP request. Returns the first answer at least; a rate limit can cut a batch short.
    pub async fn ask_each(&self, method: &str, params: &[Value]) -> Vec<Answer> {
        let request = |(id, params)| json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
        let body = match params {
            [only] => request((0, only)),
            all => all.iter().enumerate().map(request).collect(),
        };
        let (mut pause, mut waited, mut losses) = (FIRST_PAUSE, Duration::ZERO, 0);
        loop {
            let (asked_pause, mut answers) = match self.post(&body).await {
                Ok((status, asked_pause, reply)) => (asked_pause, sort_out(status, reply, params.len())),
                Err(refusal) => (Duration::ZERO, vec![Err(refusal)]),
            };
            answers
                .iter_mut()
                .filter_map(|answer| answer.as_mut().err())
                .for_each(|refusal| self.hide_key(refusal));
            let is_busy = |answer: &Answer| answer.as_ref().is_err_and(|refusal| refusal.kind == Kind::Busy);
            // Repeating is safe even for a transaction, which is the same signed bytes.
            let refusal = match &answers[0] {
                Err(refusal @ Refusal { kind: Kind::Busy | Kind::Lost, .. }) => refusal,
                _ => {
                    answers.truncate(answers.iter().position(is_busy).unwrap_or(usize::MAX));
                    return answers;
                }
            };
            losses += u32::from(refusal.kind == Kind::Lost);
            pause = pause.max(asked_pause);
            waited += pause;
            if asked_pause > PATIENCE {
                return vec![Err(Refusal::new(
                    Kind::Busy,
                    format_args!("it asks for a pause of {} s", pause.as_secs()),
                ))];
            } else if waited > PATIENCE || losses > MAX_LOSSES {
                return vec![Err(refusal.clone())];
            }
            (self.progress)(&format!("{} is busy; waiting {:.2} s", self.host(), pause.as_secs_f32()));
            tokio::time::sleep(pause).await;
            pause *= 2;
        }
    }

    /// A node's complaint may quote the URL.
    fn hide_key(&self, refusal: &mut Refusal) {
        let (path, query) = (self.url.path(), self.url.query().unwrap_or_default());
        let pieces = path.split('/').chain(query.split(['&', '='])).filter(|piece| piece.len() >= 8);
        for secret in [path, query].into_iter().filter(|part| part.len() > 1).chain(pieces) {
            refusal.why = refusal.why.replace(secret, "…");
        }
    }

    /// The status, the pause that the node asks for, and the body or null.
    async fn post(&self, body: &Value) -> Answer<(u16, Duration, Value)> {
        let refusal = |miss| match miss {
            Miss::TooLarge(_) => {
                Refusal::new(Kind::OfTheCall, format_args!("the answer is over {} MiB", MAX_REPLY >> 20))
            }
            other => Refusal::new(Kind::Lost, other),
        };
        let request =
            self.http.post(self.url.clone()).header(CONTENT_TYPE, "application/json").timeout(TIMEOUT);
        let response = request.body(body.to_string()).send().await.map_err(|error| {
            let kind = if error.is_connect() || error.is_timeout() { Kind::Unreachable } else { Kind::Lost };
            Refusal::new(kind, Miss::from(error))
        })?;
        let seconds =
            response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse::<u16>().ok());
        let status = response.status().as_u16();
        let reply = serde_json::from_slice(&read_body(response, MAX_REPLY).await.map_err(refusal)?);
        Ok((status, Duration::from_secs(seconds.unwrap_or_default().into()), reply.unwrap_or_default()))
    }

    pub fn explain(&self, refusal: &Refusal) -> Error {
        let (host, why) = (self.host(), &refusal.why);
        let elsewhere = "name another node with chain.rpc_url or RPC_URL";
        Error::Failed(match refusal.kind {
            Kind::Unreachable | Kind::Lost => {
                format!("cannot reach the RPC at {host}: {why}; check the network, or {elsewhere}")
            }
            Kind::Busy => {
                format!("the RPC at {host} stays busy or rate-limited: {why}; try later, or {elsewhere}")
            }
            Kind::Declined => {
                format!("the RPC at {host} refused a request: {why}; check its address, or {elsewhere}")
            }
            Kind::OfTheCall => format!("the registry refused a call: {why}; check chain.identity_registry"),
        })
    }

    fn host(&self) -> String {
        self.url.origin().ascii_serialization()
    }
}

/// One answer for each request. A batch's come in any order, or as one error for them all.
fn sort_out(status: u16, reply: Value, count: usize) -> Vec<Answer> {
    let answer = |mut reply: Value| match reply.get_mut("result").map(Value::take) {
        Some(result) if reply["error"].is_null() => Ok(result),
        _ => Err(Refusal::of(status, &reply["error"])),
    };
    let Value::Array(replies) = reply else {
        return if count == 1 {
            vec![answer(reply)]
        } else {
            vec![Err(Refusal::of(status, &reply["error"])); count]
        };
    };
    let mut answers = vec![Err(Refusal::of(status, &Value::Null)); count];
    for reply in replies {
        if let Some(slot) = reply["id"].as_u64().and_then(|id| answers.get_mut(usize::try_from(id).ok()?)) {
            *slot = answer(reply);
        }
    }
    answers
}
