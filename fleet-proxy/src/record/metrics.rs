//! `/metrics`, for Prometheus. Label values come from `fleet.yaml` and from robots' lists of tools, and
//! never from a client.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use fleet_credentials::Caller;
use fleet_ipc::command::State;
use fleet_ipc::health::{DeviceState, DeviceStatus};
use prometheus::core::Collector;
use prometheus::{Histogram, HistogramOpts, IntCounter, IntGauge, Opts, Registry, TextEncoder};

use super::Verdict;

/// The label of every tool that its robot does not list.
const OTHER: &str = "other";
/// Bounds the labels of one robot, which may list ever new tools.
const MAX_TOOLS: usize = 1000;
const BUCKETS: [f64; 11] = [0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 60.0, 120.0];
const ERRORS: [Verdict; 4] = [Verdict::Error, Verdict::Refused, Verdict::NotSent, Verdict::Unknown];
const STATES: [State; 7] = [
    State::Starting,
    State::Ready,
    State::Backoff,
    State::Stopping,
    State::Stopped,
    State::Failed,
    State::Unreachable,
];

/// The series of calls, by robot and then by tool.
#[derive(Default)]
pub struct Metrics(RefCell<BTreeMap<String, BTreeMap<String, Series>>>);

/// What a robot's gauges show now.
pub struct RobotGauges {
    pub name: String,
    pub state: State,
    pub restarts: u64,
    pub is_latched: bool,
    pub device: DeviceStatus,
}

struct Series {
    /// How many calls have ended, indexed by [`Verdict`].
    endings: [u64; 7],
    durations: Histogram,
}

impl Metrics {
    /// `tool` is `None` unless the robot lists it.
    pub fn count(&self, robot: &str, tool: Option<&str>, verdict: Verdict, took: Duration) {
        let mut robots = self.0.borrow_mut();
        let tools = match robots.get_mut(robot) {
            Some(tools) => tools,
            None => robots.entry(robot.to_owned()).or_default(),
        };
        let tool = tool.filter(|tool| tools.len() < MAX_TOOLS || tools.contains_key(*tool)).unwrap_or(OTHER);
        if !tools.contains_key(tool) {
            let help = "How long the calls took that reached the robot, with any wait for approval.";
            let common_opts =
                labelled("fleet_call_duration_seconds", help, &[("robot", robot), ("tool", tool)]);
            let durations = Histogram::with_opts(HistogramOpts { common_opts, buckets: BUCKETS.into() });
            tools.extend(durations.map(|durations| (tool.to_owned(), Series { endings: [0; 7], durations })));
        }
        let Some(series) = tools.get_mut(tool) else { return };
        series.endings[verdict as usize] += 1;
        if !matches!(verdict, Verdict::Refused | Verdict::NotSent) {
            series.durations.observe(took.as_secs_f64());
        }
    }

    pub fn forget(&self, robot: &str) {
        self.0.borrow_mut().remove(robot);
    }

    /// The text of `/metrics`, for the robots that this caller reaches.
    pub fn page(
        &self,
        proxy_restarts: u64,
        robots: &[RobotGauges],
        caller: &Caller,
    ) -> prometheus::Result<String> {
        let page = Page(Registry::new());
        page.counter(
            labelled("fleet_proxy_restarts_total", "Times that the proxy was replaced.", &[]),
            proxy_restarts,
        )?;
        for gauges in robots {
            let robot = ("robot", gauges.name.as_str());
            let restarts = labelled("fleet_robot_restarts_total", "Starts that nobody asked for.", &[robot]);
            page.counter(restarts, gauges.restarts)?;
            page.flag(
                labelled("fleet_robot_estop", "1 while an e-stop holds.", &[robot]),
                gauges.is_latched,
            )?;
            for state in [DeviceState::Online, DeviceState::Offline, DeviceState::Unknown] {
                let labels = [robot, ("state", &state.to_string())];
                page.flag(
                    labelled("fleet_device_state", "1 for the state of the robot's device.", &labels),
                    state == gauges.device.device,
                )?;
            }
            page.gauge(
                labelled("fleet_device_age_seconds", "The time since the device was last heard.", &[robot]),
                gauges.device.device_age_seconds.map(u64::cast_signed),
            )?;
            page.gauge(
                labelled(
                    "fleet_device_battery_percent",
                    "The device's battery when it was last heard.",
                    &[robot],
                ),
                gauges.device.battery.map(i64::from),
            )?;
            for state in STATES {
                let labels = [robot, ("state", &state.to_string())];
                page.flag(
                    labelled("fleet_robot_state", "1 for the robot's state.", &labels),
                    state == gauges.state,
                )?;
            }
        }
        for (robot, tools) in self.0.borrow().iter().filter(|(robot, _)| caller.reaches(robot)) {
            for (tool, Series { endings, durations }) in tools {
                let (robot, tool) = (("robot", robot.as_str()), ("tool", tool.as_str()));
                let calls =
                    labelled("fleet_calls_total", "Calls that have ended, in any way.", &[robot, tool]);
                page.counter(calls, endings.iter().sum())?;
                for kind in ERRORS {
                    let labels = [robot, tool, ("kind", kind.as_str())];
                    let errors = labelled("fleet_call_errors_total", "Calls that did not succeed.", &labels);
                    page.counter(errors, endings[kind as usize])?;
                }
                page.add(durations.clone())?;
            }
        }
        TextEncoder.encode_to_string(&page.0.gather())
    }
}

struct Page(Registry);

impl Page {
    fn add(&self, metric: impl Collector + 'static) -> prometheus::Result<()> {
        self.0.register(Box::new(metric))
    }

    fn counter(&self, options: Opts, count: u64) -> prometheus::Result<()> {
        self.add(IntCounter::with_opts(options).inspect(|counter| counter.inc_by(count))?)
    }

    fn flag(&self, options: Opts, is_set: bool) -> prometheus::Result<()> {
        self.gauge(options, Some(is_set.into()))
    }

    fn gauge(&self, options: Opts, value: Option<i64>) -> prometheus::Result<()> {
        value
            .map_or(Ok(()), |value| self.add(IntGauge::with_opts(options).inspect(|gauge| gauge.set(value))?))
    }
}

fn labelled(name: &str, help: &str, labels: &[(&str, &str)]) -> Opts {
    labels.iter().fold(Opts::new(name, help), |options, (label, value)| options.const_label(*label, *value))
}
