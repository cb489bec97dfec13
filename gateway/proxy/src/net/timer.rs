use std::task::{Context, Poll};
use std::time::{Duration, Instant};

pub use monoio::time::sleep;

use super::alarms::Alarm;

/// monoio's timer wheel spans about two years.
const LONGEST: Duration = Duration::from_secs(365 * 86_400);

#[inline]
pub fn after(duration: Duration) -> Instant {
    later(Instant::now(), duration)
}

#[inline]
pub fn later(start: Instant, duration: Duration) -> Instant {
    start + duration.min(LONGEST)
}

pub async fn timeout_at<T>(deadline: Instant, work: impl Future<Output = T>) -> Option<T> {
    monoio::time::timeout_at(deadline.into(), work).await.ok()
}

/// What [`Timer::poll_silence`] remembers between polls.
#[derive(Default)]
pub struct Silence(Option<(u64, Duration, Instant)>);

/// The one timer of a task.
///
/// It is moved only to an earlier deadline. A later one is dealt with when the old one fires, so
/// a busy connection does not touch the heap of alarms for each request.
#[derive(Default)]
pub struct Timer(Option<(Alarm, Instant)>);

impl Timer {
    #[inline]
    pub fn poll_until(&mut self, cx: &mut Context<'_>, deadline: Instant) -> Poll<()> {
        match &self.0 {
            Some((alarm, set_for)) if *set_for <= deadline && alarm.is_set() => Poll::Pending,
            _ => self.arm(cx, deadline),
        }
    }

    fn arm(&mut self, cx: &mut Context<'_>, deadline: Instant) -> Poll<()> {
        if Instant::now() >= deadline {
            return Poll::Ready(());
        }
        let (alarm, set_for) = self.0.get_or_insert_with(|| (Alarm::new(), deadline));
        alarm.set(deadline, cx.waker());
        *set_for = deadline;
        Poll::Pending
    }

    /// Ready once `progress` and `limit` have stayed the same for `limit`.
    #[inline]
    pub fn poll_silence(
        &mut self,
        cx: &mut Context<'_>,
        silence: &mut Silence,
        progress: u64,
        limit: Duration,
    ) -> Poll<()> {
        let deadline = match silence.0 {
            Some((seen, allowed, deadline)) if (seen, allowed) == (progress, limit) => deadline,
            _ => silence.0.insert((progress, limit, after(limit))).2,
        };
        self.poll_until(cx, deadline)
    }

    pub async fn until(&mut self, deadline: Instant) {
        std::future::poll_fn(|cx| self.poll_until(cx, deadline)).await;
    }
}
