//! Clients that keep calling whatever happens, and note what they were told.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use fastrand::Rng;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::ledger::{Call, Outcome};
use crate::client::{Client, Endpoint};
use crate::load::persist;
use crate::{Result, block_on};

/// Several times the longest that the fleet's timeouts let a call take.
const HANGING: Duration = Duration::from_secs(15);
/// More than a pipe holds, so that a fault can tear the message.
const LARGE: std::ops::Range<usize> = (65 << 10)..(200 << 10);

static NEXT_TAG: AtomicU64 = AtomicU64::new(0);

pub struct Callers {
    should_stop: Arc<AtomicBool>,
    thread: JoinHandle<Result<Vec<Call>>>,
}

impl Callers {
    /// One client for each endpoint.
    pub fn start(endpoints: &[Endpoint], rng: &mut Rng) -> Self {
        let should_stop = Arc::new(AtomicBool::new(false));
        let caller = |endpoint: &Endpoint| keep_calling(endpoint.clone(), rng.fork(), should_stop.clone());
        let callers: Vec<_> = endpoints.iter().map(caller).collect();
        let thread = thread::spawn(move || {
            block_on(async {
                let mut calls = Vec::new();
                for its_calls in JoinSet::from_iter(callers).join_all().await {
                    calls.extend(its_calls?);
                }
                Ok(calls)
            })
        });
        Self { should_stop, thread }
    }

    /// Waits for the calls that are open.
    pub fn finish(self) -> Result<Vec<Call>> {
        self.should_stop.store(true, Ordering::Relaxed);
        self.thread.join().map_err(|_| "a caller panicked")?
    }
}

async fn keep_calling(endpoint: Endpoint, mut rng: Rng, should_stop: Arc<AtomicBool>) -> Result<Vec<Call>> {
    // The session is opened once: it has to outlive every restart.
    let mut client = persist(async move || Client::open(&endpoint).await).await?;
    let mut calls = Vec::new();
    while !should_stop.load(Ordering::Relaxed) {
        // All clients count alike, so their ids collide.
        let id = calls.len() as u64 + 1;
        calls.push(call(&mut client, id, &mut rng).await);
        sleep(Duration::from_millis(rng.u64(..20))).await;
    }
    Ok(calls)
}

async fn call(client: &mut Client, id: u64, rng: &mut Rng) -> Call {
    let tag = NEXT_TAG.fetch_add(1, Ordering::Relaxed);
    let (padding, delay_ms) = match rng.u8(..100) {
        0..8 => (rng.usize(LARGE), 0),
        8..16 => (0, rng.u64(10..150)),
        _ => (0, 0),
    };
    let text = format!("{tag} {}", "x".repeat(padding));
    let hangs_up = rng.u8(..100) < 5;
    let patience = if hangs_up { Duration::from_millis(rng.u64(..20)) } else { HANGING };
    let outcome = match timeout(patience, client.echo(id, &text, delay_ms)).await {
        Ok(Ok(reply)) => Outcome::Answered(reply),
        Ok(Err(_)) => Outcome::Cut,
        Err(_) if hangs_up => Outcome::HungUp,
        Err(_) => Outcome::Hanging,
    };
    Call { tag, outcome }
}
