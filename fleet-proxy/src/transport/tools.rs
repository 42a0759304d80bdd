//! `GET /tools` and `GET /NAME/tools[/TOOL]`: definitions, for programs that speak no MCP.

use std::rc::Rc;

use fleet_config::did_you_mean;
use fleet_credentials::Caller;
use fleet_credentials::keys::hash_of;
use fleet_mcp::endpoint::FLEET;
use fleet_mcp::wire::{Json, Object};
use fleet_mcp::{code, openai};
use hyper::StatusCode;
use hyper::header::{CACHE_CONTROL, ETAG, HeaderValue, IF_NONE_MATCH, VARY};
use hyper::http::request::Parts as Head;
use serde::Deserialize;

use super::http::only_get;
use super::http::rejection::Rejection;
use super::http::reply::{self, HttpResponse};
use crate::bridge::combined::Offers;
use crate::bridge::offer::Offer;
use crate::bridge::{Bridge, Robots};
use crate::call::{batch, estop};
use crate::policy::can_stop;

#[derive(Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    #[default]
    Mcp,
    Openai,
}

pub async fn of_all(robots: &Robots, caller: &Caller, head: &Head) -> Result<HttpResponse, Rejection> {
    let (format, offers) = (format_of(head)?, Offers::all(robots, caller).await);
    let list = match format {
        Format::Mcp => offers.listed().await.to_json(),
        Format::Openai => functions(offers.shown()).await,
    };
    Ok(tagged(head, list))
}

pub async fn of_one(
    bridge: &Rc<Bridge>,
    caller: &Caller,
    name: Option<&str>,
    head: &Head,
) -> Result<HttpResponse, Rejection> {
    let format = format_of(head)?;
    bridge.profile_soon().await.map_err(|failure| Rejection::overloaded(failure.why))?;
    let mut offers = Offer::all_of(bridge, caller, None);
    offers.retain(|offer| offer.is_shown);
    let find = |name: &str| {
        let name = percent_encoding::percent_decode_str(name).decode_utf8_lossy();
        offers.iter().find(|offer| offer.tool().name == name).ok_or_else(|| {
            let (name, known) =
                (format!("{name:.100}"), offers.iter().map(|it| &it.tool().name).collect::<Vec<_>>());
            Rejection::not_found(format!(
                "{} lists no tool named {name:?}; {}",
                bridge.name,
                did_you_mean(&name, &known)
            ))
        })
    };
    let content = match (name.map(find).transpose()?, format) {
        (Some(offer), Format::Mcp) => offer.tool().definition.clone(),
        (Some(offer), Format::Openai) => offer.function_spec().await,
        (None, Format::Mcp) => {
            let definitions: Vec<_> = offers.iter().map(|offer| &offer.tool().definition).collect();
            Object::default().with("tools", Json::of(&definitions)).to_json()
        }
        (None, Format::Openai) => functions(offers.iter()).await,
    };
    Ok(tagged(head, content))
}

/// If there are too many, the e-stop is kept first, then the stops and the tools that reach all the others.
async fn functions(offers: impl Iterator<Item = &Offer>) -> Json {
    let mut offered = Vec::new();
    for offer in offers {
        let (robot, tool) = (offer.bridge.name.as_str(), offer.tool().name.as_str());
        let rank = match (robot, tool) {
            (FLEET, estop::NAME) => 0,
            (FLEET, batch::NAME | "fleet_list_robots") => 1,
            _ if can_stop(&offer.bridge.robot(), Some(offer.tool()), tool) => 2,
            _ => 3,
        };
        offered.push(openai::Offered { robot, tool, spec: offer.function_spec().await, rank });
    }
    openai::functions(offered)
}

fn format_of(head: &Head) -> Result<Format, Rejection> {
    #[derive(Deserialize)]
    struct Query {
        #[serde(default)]
        format: Format,
    }
    only_get(head)?;
    let query = serde_urlencoded::from_str(head.uri.query().unwrap_or_default());
    query
        .map(|Query { format }| format)
        .map_err(|_| Rejection::bad_request(code::INVALID_PARAMS, "format must be mcp or openai"))
}

fn tagged(head: &Head, content: Json) -> HttpResponse {
    let tag = format!("\"{:.32}\"", hash_of(content.as_bytes()));
    let known = head
        .headers
        .get_all(IF_NONE_MATCH)
        .iter()
        .filter_map(|tags| tags.to_str().ok())
        .flat_map(|tags| tags.split(','));
    // A reverse proxy that compresses makes the tag weak.
    let mut response = match known
        .map(|known| known.trim().trim_start_matches("W/"))
        .any(|known| known == tag || known == "*")
    {
        true => reply::empty(StatusCode::NOT_MODIFIED),
        false => reply::json(StatusCode::OK, content.into_bytes()),
    };
    let headers = response.headers_mut();
    headers.extend(tag.parse().map(|tag| (ETAG, tag)));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("private, no-cache"));
    headers.insert(VARY, HeaderValue::from_static("authorization"));
    response
}
