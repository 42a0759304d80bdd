//! `/fleet/events`: a stream of all that `fleet record` writes down, as far as its caller may see it.

use std::rc::Rc;

use fleet_credentials::Caller;
use futures_util::{StreamExt, stream};
use hyper::http::request::Parts as Head;

use super::http::only_get;
use super::http::rejection::Rejection;
use super::http::reply::{self, Accepts, HttpResponse, Part};
use crate::bridge::{RECORDING_INTERVAL, Recording, Robots};
use crate::record::may_see_call;

/// The query `robots=a,b` narrows it.
pub fn serve(robots: &Rc<Robots>, caller: Rc<Caller>, head: &Head) -> Result<HttpResponse, Rejection> {
    only_get(head)?;
    caller.check_time().map_err(|failure| Rejection::forbidden(failure.why))?;
    let named = head.uri.query().and_then(|query| query.strip_prefix("robots="));
    let find =
        |name| robots.find_for(&caller, name).map(|bridge| bridge.name.clone()).map_err(Rejection::not_found);
    let only: Option<Vec<_>> = named.map(|names| names.split(',').map(find).collect()).transpose()?;
    let revoked = caller.revocation.clone().cancelled_owned();
    let recording = Recording::start(robots, move |robot, of| {
        let may_see = of.map_or(caller.reaches(robot), |of| may_see_call(&caller, of.id == caller.id, robot));
        may_see && only.as_ref().is_none_or(|only| only.iter().any(|name| name == robot))
    });
    let news = stream::unfold(recording, async |mut recording| {
        loop {
            tokio::time::sleep(RECORDING_INTERVAL).await;
            if let Some(news) = recording.news() {
                return Some((Part::Interim(news.into_bytes()), recording));
            }
        }
    });
    Ok(reply::streaming(news.take_until(revoked).boxed_local(), Accepts::Events, true))
}
