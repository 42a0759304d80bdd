//! Streams setpoints, such as velocities, to a device that needs them repeated. A dead-man ends the stream.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::{Delivery, Driver, Failure};

tokio::task_local! {
    /// The running action's deadline.
    pub(crate) static DEADLINE: Option<SystemTime>;
}

#[derive(Debug, Clone, Copy)]
pub struct Cadence {
    /// How often the latest setpoint is repeated.
    pub interval: Duration,
    /// How long a setpoint holds. If no new one comes in that time, the stream ends.
    pub dead_man: Duration,
}

/// A controller's end of [`stream_setpoints`].
pub struct Setpoints<T>(watch::Sender<Option<T>>);

impl<T> Setpoints<T> {
    /// Replaces the setpoint, and restarts the dead-man. The new one is sent at once.
    pub fn set(&self, setpoint: T) {
        self.0.send_replace(Some(setpoint));
    }
}

/// Within an action, runs `control` and keeps sending its latest setpoint.
///
/// The stream ends with [`Driver::halt`] when `control` returns, a send fails, `control` falls silent, or the
/// call's deadline passes. A cancellation or a stop ends it as it ends any action. Nothing is sent afterwards.
pub async fn stream_setpoints<T: Clone, R, S, C>(
    driver: &impl Driver,
    cadence: Cadence,
    send: impl Fn(T) -> S,
    control: impl FnOnce(Setpoints<T>) -> C,
) -> Result<R, Failure>
where
    S: Future<Output = Result<(), Failure>>,
    C: Future<Output = Result<R, Failure>>,
{
    let (latest, has_sent) = (watch::Sender::new(None), AtomicBool::new(false));
    let (mut to_send, mut heard) = (latest.subscribe(), latest.subscribe());
    let sending = async {
        let mut due = Instant::now();
        loop {
            _ = timeout_at(due, to_send.changed()).await;
            due = Instant::now() + cadence.interval;
            let Some(setpoint) = to_send.borrow_and_update().clone() else { continue };
            if let Err(failure) = send(setpoint).await {
                return failure;
            }
            has_sent.store(true, Relaxed);
        }
    };
    let silence = async { while timeout(cadence.dead_man, heard.changed()).await.is_ok() {} };
    // The endings come first, so that a process that was held up sends nothing stale.
    let outcome = tokio::select! {
        biased;
        () = deadline() => Err(Failure::unknown("the call's deadline passed, so the motion was ended")),
        () = silence => Err(Failure::unknown(format!(
            "no new setpoint came for {:?}, so the motion was ended", cadence.dead_man
        ))),
        outcome = control(Setpoints(latest.clone())) => outcome,
        failure = sending => Err(failure),
    };
    match (outcome, driver.halt().await) {
        (Err(failure), _) if failure.delivery != Delivery::Unknown && !has_sent.load(Relaxed) => Err(failure),
        (Err(failure), Ok(())) => Err(Failure::unknown(failure.message)),
        (Err(failure), Err(halt)) => Err(Failure::unknown(format!("{failure}. The halt failed: {halt}"))),
        (Ok(_), Err(halt)) => Err(Failure::unknown(format!("the halt after the motion failed: {halt}"))),
        (Ok(result), Ok(())) => Ok(result),
    }
}

/// Within an action, fails if its deadline has passed. Call it before the first command, after any waiting that
/// could not be done in [`Driver::prepare`].
pub fn check_deadline() -> Result<(), Failure> {
    match DEADLINE.try_with(|deadline| *deadline).ok().flatten().is_some_and(|it| SystemTime::now() > it) {
        true => Err(Failure::not_sent(
            "the call's deadline passed before it could run; repeat it if still wanted",
        )),
        false => Ok(()),
    }
}

async fn deadline() {
    match DEADLINE.try_with(|deadline| *deadline).ok().flatten() {
        Some(deadline) => {
            if let Ok(left) = deadline.duration_since(SystemTime::now()) {
                sleep(left).await;
            }
        }
        None => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;

    const CADENCE: Cadence = Cadence { interval: ms(100), dead_man: ms(250) };
    const HALT: i32 = 0;

    const fn ms(count: u64) -> Duration {
        Duration::from_millis(count)
    }

    /// What it was sent. It refuses a negative speed.
    #[derive(Default)]
    struct Base(Mutex<Vec<i32>>);

    impl Driver for Base {
        async fn halt(&self) -> Result<(), Failure> {
            self.send(HALT).await
        }

        async fn rest(&self) -> Result<(), Failure> {
            self.halt().await
        }
    }

    impl Base {
        async fn send(&self, speed: i32) -> Result<(), Failure> {
            if speed < 0 {
                return Err(Failure::not_sent("no link"));
            }
            self.0.lock().unwrap().push(speed);
            Ok(())
        }
    }

    /// Holds each speed for so many milliseconds.
    async fn drive(steps: &[(i32, u64)]) -> (Result<(), Delivery>, Vec<i32>) {
        let base = Base::default();
        let control = async |setpoints: Setpoints<i32>| {
            for &(speed, held) in steps {
                setpoints.set(speed);
                sleep(ms(held)).await;
            }
            Ok(())
        };
        let outcome = stream_setpoints(&base, CADENCE, |speed| base.send(speed), control).await;
        (outcome.map_err(|failure| failure.delivery), base.0.into_inner().unwrap())
    }

    #[tokio::test(start_paused = true)]
    async fn each_setpoint_leaves_at_once_and_is_repeated_until_the_halt() {
        assert_eq!(drive(&[(1, 210), (2, 50)]).await, (Ok(()), vec![1, 1, 1, 2, HALT]));
    }

    #[tokio::test(start_paused = true)]
    async fn silence_ends_the_stream() {
        assert_eq!(drive(&[(1, 9000), (2, 50)]).await, (Err(Delivery::Unknown), vec![1, 1, 1, HALT]));
    }

    #[tokio::test(start_paused = true)]
    async fn the_deadline_ends_the_stream() {
        let stream = DEADLINE.scope(Some(SystemTime::now() + ms(60_000)), drive(&[(1, 200); 1000]));
        let (outcome, sent) = stream.await;
        assert_eq!((outcome, sent.last()), (Err(Delivery::Unknown), Some(&HALT)));
        assert!((300..=602).contains(&sent.len()), "{}", sent.len());
        let late = DEADLINE.scope(Some(SystemTime::UNIX_EPOCH), drive(&[(1, 200)]));
        assert_eq!(late.await.1, [HALT]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_failed_send_is_not_sent_only_if_it_was_the_first() {
        assert_eq!(drive(&[(-1, 50)]).await, (Err(Delivery::NotSent), vec![HALT]));
        assert_eq!(drive(&[(1, 50), (-1, 50)]).await, (Err(Delivery::Unknown), vec![1, HALT]));
    }
}
