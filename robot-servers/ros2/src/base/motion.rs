//! Drives and turns: velocities that are streamed for as long as fresh readings allow them.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use fleet_kit::{Cadence, Failure, Setpoints, progress, stream_setpoints};
use tokio::time::{Instant, sleep};

use super::{Base, Reach};
use crate::control::{Axis, Controller, STALL_TIMEOUT, Step};
use crate::messages::{TwistType, Velocity};
use crate::readings::{ODOMETRY_LIFETIME, Readings};

const CONTROL_INTERVAL: Duration = Duration::from_millis(50);
const CADENCE: Cadence = Cadence { interval: Duration::from_millis(100), dead_man: ODOMETRY_LIFETIME };
const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);

impl Base {
    /// Returns the distance that odometry measured.
    pub(crate) async fn drive(&self, distance: f64, speed: f64) -> Result<f64, Failure> {
        self.check_drive(distance).map_err(Failure::not_sent)?;
        self.follow(Axis::Straight, distance, speed).await
    }

    /// Returns the angle that odometry measured, in degrees.
    pub(crate) async fn turn(&self, degrees: f64) -> Result<f64, Failure> {
        let rate = self.limits.max_turn_rate.to_radians();
        self.follow(Axis::Turn, degrees.to_radians(), rate).await.map(f64::to_degrees)
    }

    fn check_drive(&self, distance: f64) -> Result<(), String> {
        let (readings, now) = (self.readings(), Instant::now());
        self.check_fitness(&readings, now)?;
        self.fenced_pose(&readings)?.map_or(Ok(()), |pose| self.limits.check_path(pose, distance))?;
        readings.fresh_scan(now).map_or(Ok(()), |scan| self.limits.check_way(scan, distance))
    }

    async fn follow(&self, axis: Axis, target: f64, speed: f64) -> Result<f64, Failure> {
        let (start, resets) = {
            let readings = self.readings();
            let start =
                Self::check_no_goal(&readings).and_then(|()| self.check_fitness(&readings, Instant::now()));
            (start.map_err(Failure::not_sent)?, readings.odometry_resets)
        };
        let controller = Mutex::new(Controller::new(axis, target, speed, start.pose, Instant::now()));
        let controller = || controller.lock().unwrap_or_else(PoisonError::into_inner);
        let control = async |setpoints: Setpoints<Velocity>| {
            let mut reported = Instant::now();
            loop {
                let next = self.next_velocity(&self.readings(), &mut controller(), axis, resets);
                let Some(velocity) = next.map_err(Failure::unknown)? else { return Ok(()) };
                setpoints.set(velocity);
                if reported.elapsed() >= PROGRESS_INTERVAL {
                    reported = Instant::now();
                    progress(
                        for_people(axis, controller().done).abs(),
                        for_people(axis, target).abs(),
                        unit(axis),
                    );
                }
                sleep(CONTROL_INTERVAL).await;
            }
        };
        let send = |velocity| {
            self.link.send_velocity(velocity);
            std::future::ready(Ok(()))
        };
        self.duties().note_motion(Reach::Velocity);
        let outcome = stream_setpoints(self, CADENCE, send, control).await;

        let mut controller = controller();
        let last = self.readings().odometry().filter(|_| self.readings().odometry_resets == resets);
        last.into_iter().for_each(|odometry| controller.observe(odometry.pose));
        let [done, target] = [controller.done, target].map(|amount| for_people(axis, amount));
        let measured = format!("Odometry shows {done:.2} of {target:.2} {}", unit(axis));
        match outcome {
            Ok(()) if controller.has_reached_the_target() && last.is_some() => Ok(controller.done),
            Ok(()) => Err(Failure::unknown(format!("the base did not stop at its target. {measured}"))),
            Err(failure) => Err(Failure::unknown(format!("{failure}. {measured}"))),
        }
    }

    /// `None` once the base has arrived.
    fn next_velocity(
        &self,
        readings: &Readings,
        controller: &mut Controller,
        axis: Axis,
        resets: u32,
    ) -> Result<Option<Velocity>, String> {
        let now = Instant::now();
        let odometry = self.check_fitness(readings, now)?;
        Self::check_no_goal(readings)?;
        if readings.odometry_resets != resets {
            return Err("the odometry jumped, so the distance is not known".to_owned());
        }
        controller.observe(odometry.pose);
        let velocity = match controller.step(now) {
            Step::Send(velocity) => velocity,
            Step::Arrived => return Ok(None),
            Step::Unmoved => return Err(self.why_unmoved(readings)),
            Step::Stalled => return Err("the base does not advance; something may block it".to_owned()),
        };
        if axis == Axis::Straight {
            let left = controller.left();
            readings
                .fresh_scan(now)
                .map_or(Ok(()), |scan| self.limits.check_obstacle(scan, left, velocity.linear))?;
            self.fenced_pose(readings)?.map_or(Ok(()), |pose| self.limits.check_path(pose, left))?;
        }
        Ok(Some(velocity))
    }

    fn why_unmoved(&self, readings: &Readings) -> String {
        let (topic, twist) = (self.interface().velocity_topic(), self.interface().twist);
        let other = if twist == TwistType::Plain { "stamped" } else { "plain" };
        let said = readings
            .bridge_error
            .as_ref()
            .map(|error| format!(" The bridge says: {error}."))
            .unwrap_or_default();
        format!(
            "nothing moved in {} s of {} on {topic}.{said} The base may need --twist {other} or another \
             --cmd-vel-topic, or its motors may be off",
            STALL_TIMEOUT.as_secs(),
            twist.name()
        )
    }
}

fn unit(axis: Axis) -> &'static str {
    if axis == Axis::Straight { "m" } else { "degrees" }
}

/// Converts to the unit that [`unit`] names.
fn for_people(axis: Axis, amount: f64) -> f64 {
    if axis == Axis::Straight { amount } else { amount.to_degrees() }
}
