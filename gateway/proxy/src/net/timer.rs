use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

pub use monoio::time::sleep;
use monoio::time::{Sleep, sleep_until};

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
/// a busy connection does not touch the timer wheel for each request.
#[derive(Default)]
pub struct Timer {
    sleep: Option<Pin<Box<Sleep>>>,
    armed: Option<Instant>,
}

impl Timer {
    #[inline]
    pub fn poll_until(&mut self, cx: &mut Context<'_>, deadline: Instant) -> Poll<()> {
        match (&self.sleep, self.armed) {
            (Some(sleep), Some(armed)) if armed <= deadline && !sleep.is_elapsed() => Poll::Pending,
            _ => self.arm(cx, deadline),
        }
    }

    fn arm(&mut self, cx: &mut Context<'_>, deadline: Instant) -> Poll<()> {
        if Instant::now() >= deadline {
            return Poll::Ready(());
        }
        let sleep = self
            .sleep
            .get_or_insert_with(|| Box::pin(sleep_until(deadline.into())));
        sleep.as_mut().reset(deadline.into());
        self.armed = Some(deadline);
        ready!(sleep.as_mut().poll(cx));
        Poll::Ready(())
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
