//! `connect`: serves a running fleet, or any Streamable HTTP server, on stdio.

use std::collections::BTreeMap;

use fleet_client::{Endpoint, Recovery, forward_stdio};
use fleet_config::REMOTE_HEADERS_VARIABLE;
use futures_util::FutureExt;

use crate::error::Error;
use crate::reach::robot_names;
use crate::target::Target;
use crate::way::{Way, key};

pub async fn connect(target: Target, robot: &str, is_supervised: bool) -> Result<(), Error> {
    if robot.contains("://") {
        let recovery = if is_supervised { Recovery::Supervised } else { Recovery::Persist };
        return forward_stdio(&remote(robot, is_supervised)?, recovery).await.map_err(Error::failed);
    }
    let way = &Way::new(target)?;
    robot_names(&way.target, Some(robot)).await?;
    let find = async || Ok::<_, Error>(way.access().await?.robot(robot)?.endpoint);
    let follow = async || match way.known() {
        Some(_) => Ok(None),
        None => find().await.map(Some).map_err(|error| error.message),
    };
    forward_stdio(&find().await?, Recovery::Follow(Box::new(|| follow().boxed_local())))
        .await
        .map_err(Error::failed)
}

fn remote(url: &str, is_supervised: bool) -> Result<Endpoint, Error> {
    let headers = std::env::var(REMOTE_HEADERS_VARIABLE).unwrap_or_else(|_| "{}".to_owned());
    let headers: BTreeMap<String, String> = serde_json::from_str(&headers).map_err(|_| {
        Error::usage(format!(
            "{REMOTE_HEADERS_VARIABLE} must be a JSON object, like {{\"X-Key\": \"secret\"}}"
        ))
    })?;
    // A `url:` robot sends only the headers that the file gives it.
    let authorization =
        key().filter(|_| !is_supervised).map(|key| ("authorization".to_owned(), format!("Bearer {key}")));
    Endpoint::new(url, headers.into_iter().chain(authorization)).map_err(Error::usage)
}
