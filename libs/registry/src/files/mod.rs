//! Registration files: fetched from wherever a stranger's URI points, within limits; and stored.

mod cache;
mod store;
mod uri;

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use fleet_client::web::{Miss, Web, read_body};
use fleet_config::Ipfs;
use futures_util::stream::{FuturesUnordered, StreamExt};
use reqwest::Url;
use tokio::sync::Semaphore;

pub use cache::trim as trim_cache;
pub use store::Store;
use uri::{IpfsPath, Place};

pub const MAX_FILE: usize = 1 << 20;
/// For one server to deliver one file.
const TIMEOUT: Duration = Duration::from_secs(10);
/// A gateway that lacks a file mostly hangs, so after this long the next one is asked as well.
const HEAD_START: Duration = Duration::from_secs(1);
const AT_A_TIME: usize = 32;

pub struct Files {
    ipfs: Ipfs,
    web: Web,
    /// For each host, and for IPFS as a whole, so that a slow one holds up only its own files.
    turns: RefCell<HashMap<String, Arc<Semaphore>>>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Unread {
    /// The URI or its content is wrong, and will stay so.
    Invalid(String),
    Unavailable(String),
}

enum Source<'a> {
    Node(&'a str),
    Gateway(&'a str),
}

impl Files {
    pub fn new(ipfs: &Ipfs, allow_hosts: &[String]) -> Self {
        Self { ipfs: ipfs.clone(), web: Web::allowing(allow_hosts.to_vec()), turns: RefCell::default() }
    }

    pub async fn fetch(&self, uri: &str) -> Result<Vec<u8>, Unread> {
        match Self::cached(uri) {
            Some(content) => Ok(content),
            None => self.fetch_afresh(uri).await,
        }
    }

    pub fn cached(uri: &str) -> Option<Vec<u8>> {
        if let Ok(Place::Ipfs(path)) = Place::of(uri) { cache::get(&path) } else { None }
    }

    pub async fn fetch_afresh(&self, uri: &str) -> Result<Vec<u8>, Unread> {
        match Place::of(uri).map_err(Unread::Invalid)? {
            Place::Inline(content) => Ok(content),
            Place::Ipfs(path) => self.in_turn("", self.fetch_from_ipfs(&path)).await,
            Place::Foreign => Err("its URI is not ipfs:, data: or http(s):".to_owned()),
            Place::Web(url) => {
                self.in_turn(url.authority(), in_time(self.web.get(&url, false, MAX_FILE))).await
            }
        }
        .map_err(Unread::Unavailable)
    }

    async fn in_turn<T>(&self, host: &str, fetch: impl Future<Output = T>) -> T {
        let open = || Arc::new(Semaphore::new(AT_A_TIME));
        let turns = Arc::clone(self.turns.borrow_mut().entry(host.to_owned()).or_insert_with(open));
        let _turn = turns.acquire().await;
        fetch.await
    }

    async fn fetch_from_ipfs(&self, path: &IpfsPath) -> Result<Vec<u8>, String> {
        let node = self.ipfs.api_url.as_deref().map(Source::Node);
        let mut sources = node.into_iter().chain(self.ipfs.gateways.iter().map(|url| Source::Gateway(url)));
        let (mut asked, mut misses) = (FuturesUnordered::new(), Vec::new());
        loop {
            asked.extend(sources.next().map(|source| self.ask(source, path)));
            match tokio::time::timeout(HEAD_START, asked.next()).await {
                Ok(Some(Ok(content))) => {
                    cache::put(path, &content);
                    return Ok(content);
                }
                Ok(Some(Err(miss))) => misses.push(miss),
                Ok(None) => return Err(misses.join("; ")),
                Err(_) => {}
            }
        }
    }

    async fn ask(&self, source: Source<'_>, path: &IpfsPath) -> Result<Vec<u8>, String> {
        let (Source::Node(base) | Source::Gateway(base)) = source;
        let content = match source {
            Source::Node(_) => in_time(self.cat(base, path)).await,
            Source::Gateway(_) => {
                in_time(async { self.web.get(&at_gateway(base, path)?, true, MAX_FILE).await }).await
            }
        };
        let checked = content.and_then(|content| match path.vouches_for(&content) {
            Some(false) => Err("what it sent does not match the CID's hash".to_owned()),
            _ => Ok(content),
        });
        checked.map_err(|why| format!("{}: {why}", host_of(base)))
    }

    async fn cat(&self, api: &str, path: &IpfsPath) -> Result<Vec<u8>, Miss> {
        let mut url = parse(&format!("{api}/api/v0/cat"))?;
        url.query_pairs_mut().append_pair("arg", &format!("/ipfs/{}", path.0.join("/")));
        let response = self.web.trusting(&url)?.post(url).send().await?;
        match response.status().is_success() {
            true => read_body(response, MAX_FILE).await,
            false => Err(Miss::Failed(format!("the node does not have it (HTTP {})", response.status()))),
        }
    }
}

async fn in_time(fetch: impl Future<Output = Result<Vec<u8>, Miss>>) -> Result<Vec<u8>, String> {
    match tokio::time::timeout(TIMEOUT, fetch).await {
        Ok(Ok(content)) => Ok(content),
        Ok(Err(miss @ Miss::Private(_))) => Err(format!("{miss}; to trust it, add it to chain.allow_hosts")),
        Ok(Err(miss)) => Err(miss.to_string()),
        Err(_) => Err(format!("it timed out after {} s", TIMEOUT.as_secs())),
    }
}

fn at_gateway(gateway: &str, path: &IpfsPath) -> Result<Url, Miss> {
    let mut url = parse(&format!("{gateway}/ipfs"))?;
    if let Ok(mut segments) = url.path_segments_mut() {
        segments.extend(&path.0);
    }
    // Under this name kubo redirects to a subdomain, which few resolvers know.
    if url.scheme() == "http" && url.host_str() == Some("localhost") {
        let _ = url.set_ip_host(std::net::Ipv4Addr::LOCALHOST.into());
    }
    Ok(url)
}

fn parse(url: &str) -> Result<Url, Miss> {
    url.parse().map_err(|error| Miss::Failed(format!("its address is invalid: {error}")))
}

/// The rest of a configured URL may hold a key.
fn host_of(url: &str) -> String {
    parse(url).map(|url| url.origin().ascii_serialization()).unwrap_or_default()
}
