//! Fits a host's report into one NATS message.

use fleet_ipc::hosts::Report;
use fleet_mcp::wire::Json;

const MAX_REPORT: usize = 512 << 10;
/// Room for the rest of the heartbeat.
const MARGIN: usize = 1 << 10;

/// Leaves out the robots' last words, and then the details of those that have the longest.
pub fn fitted(mut report: Report, max_payload: usize) -> Report {
    let limit = MAX_REPORT.min(max_payload.saturating_sub(MARGIN));
    if size_of(&report) <= limit {
        return report;
    }
    report
        .robots
        .iter_mut()
        .flat_map(|robot| &mut robot.details)
        .for_each(|details| details.last_stderr.clear());
    let mut size = size_of(&report);
    let mut details: Vec<_> = report.robots.iter_mut().map(|robot| &mut robot.details).collect();
    details.sort_by_cached_key(size_of);
    while size > limit
        && let Some(longest) = details.pop()
    {
        size -= size_of(&longest.take()) - "null".len();
    }
    report
}

fn size_of(value: &impl serde::Serialize) -> usize {
    Json::of(value).as_bytes().len()
}
