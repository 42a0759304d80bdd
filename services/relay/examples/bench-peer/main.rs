//! The peers of `scripts/bench hosts`: plain NATS request and reply, and simulated hosts.

mod simulated;

use std::error::Error;
use std::time::Instant;

use futures_util::StreamExt;

const USAGE: &str = "usage: bench-peer respond URL | ask URL COUNT BYTES | simulate ROBOTS < TOKENS";
const SUBJECT: &str = "echo";

type Result<T> = std::result::Result<T, Box<dyn Error>>;

async fn respond(url: &str) -> Result<()> {
    let client = async_nats::connect(url).await?;
    let mut requests = client.subscribe(SUBJECT).await?;
    // The server has the subscription once a message has come back through it.
    client.publish(SUBJECT, "".into()).await?;
    while let Some(request) = requests.next().await {
        match request.reply {
            Some(inbox) => client.publish(inbox, request.payload).await?,
            None => println!("ready"),
        }
    }
    Ok(())
}

/// Prints the seconds that each request took.
async fn ask(url: &str, count: usize, bytes: usize) -> Result<()> {
    let (client, mut times) = (async_nats::connect(url).await?, Vec::new());
    for _ in 0..count {
        let sent = Instant::now();
        client.request(SUBJECT, vec![b'x'; bytes].into()).await?;
        times.push(sent.elapsed().as_secs_f64());
    }
    println!("{times:?}");
    Ok(())
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let work = async {
        match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
            ["respond", url] => respond(url).await,
            ["ask", url, count, bytes] => ask(url, count.parse()?, bytes.parse()?).await,
            ["simulate", robots] => simulated::run(robots.parse()?).await,
            _ => Err(USAGE.into()),
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    tokio::task::LocalSet::new().block_on(&runtime, work)
}
