//! The faults that act within a body: its pace, and the point at which it is interrupted.

use std::time::{Duration, Instant};

use gateway_policy::{Cut, CutPoint, Effects, InterruptMode};

/// A throttled body goes out in slices of this share of a second.
const SLICES_PER_SECOND: u64 = 50;
/// How far the pace may catch up after a late timer. More would turn a pause into a burst.
const CATCH_UP: Duration = Duration::from_millis(20);

pub struct Shaper {
    bytes_per_second: Option<u64>,
    /// When the bytes passed so far were due.
    due: Instant,
    /// Counts down as the body passes.
    cut: Option<Cut>,
    events: EventScanner,
}

impl Shaper {
    #[inline]
    pub fn for_effects(effects: &Effects) -> Option<Box<Self>> {
        (effects.throttle.is_some() || effects.cut.is_some()).then(|| {
            Box::new(Self {
                bytes_per_second: effects.throttle,
                due: Instant::now(),
                cut: effects.cut,
                events: EventScanner::default(),
            })
        })
    }

    pub fn is_pacing(&self) -> bool {
        self.bytes_per_second.is_some()
    }

    /// The interrupt, once the body has reached its point. It is given once.
    pub fn take_strike(&mut self) -> Option<InterruptMode> {
        let reached = |cut: &mut Cut| matches!(cut.after, CutPoint::Bytes(0) | CutPoint::Events(0));
        self.cut.take_if(reached).map(|cut| cut.mode)
    }

    /// The most of `length` bytes that passes at once.
    pub fn slice_of(&self, length: usize) -> usize {
        let slice = self
            .bytes_per_second
            .map_or(u64::MAX, |rate| (rate / SLICES_PER_SECOND).max(1));
        slice.min(length as u64) as usize
    }

    /// How much of `data` passes at `now`, or else when to ask again.
    pub fn admit(&mut self, data: &[u8], now: Instant) -> Result<usize, Instant> {
        let data = &data[..self.slice_of(data.len())];
        let (mut cut, mut events) = (self.cut, self.events);
        let count = match cut.as_mut().map(|cut| &mut cut.after) {
            None => data.len(),
            Some(CutPoint::Bytes(left)) => {
                let count = (data.len() as u64).min(*left);
                *left -= count;
                count as usize
            }
            Some(CutPoint::Events(left)) => events.pass(data, left),
        };
        if let Some(rate) = self.bytes_per_second {
            let takes = Duration::from_secs_f64(count as f64 / rate as f64);
            let due = (self.due + takes).max(now.checked_sub(CATCH_UP).unwrap_or(now));
            if now < due {
                return Err(due);
            }
            self.due = due;
        }
        (self.cut, self.events) = (cut, events);
        Ok(count)
    }
}

/// Finds the ends of server-sent events. A block of comments alone is a keep-alive, not an event.
#[derive(Clone, Copy, Default)]
struct EventScanner {
    after_cr: bool,
    within_line: bool,
    has_field: bool,
}

impl EventScanner {
    /// How much of `data` passes before `left` events have ended.
    fn pass(&mut self, data: &[u8], left: &mut u64) -> usize {
        for (index, &byte) in data.iter().enumerate() {
            let completes_crlf =
                std::mem::replace(&mut self.after_cr, byte == b'\r') && byte == b'\n';
            match byte {
                _ if completes_crlf => {}
                _ if *left == 0 => return index,
                b'\r' | b'\n' if self.within_line => self.within_line = false,
                b'\r' | b'\n' => *left -= u64::from(std::mem::take(&mut self.has_field)),
                _ => {
                    self.has_field |= !self.within_line && byte != b':';
                    self.within_line = true;
                }
            }
        }
        data.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shaper(throttle: Option<u64>, after: Option<CutPoint>) -> Box<Shaper> {
        let cut = after.map(|after| Cut {
            mode: InterruptMode::Close,
            after,
        });
        Shaper::for_effects(&Effects {
            throttle,
            cut,
            ..Effects::default()
        })
        .unwrap()
    }

    #[test]
    fn events_end_at_a_blank_line_of_any_kind_and_comments_do_not_count() {
        let passed = "\n: ping\n\ndata: 1\ndata: 2\n\n\ndata: 3\r\rid: 4\r\n\r\n";
        let mut shaper = shaper(None, Some(CutPoint::Events(3)));
        assert_eq!(
            shaper.admit(format!("{passed}data: 5\n\n").as_bytes(), Instant::now()),
            Ok(passed.len())
        );
        assert!(shaper.take_strike().is_some() && shaper.take_strike().is_none());
    }

    #[test]
    fn the_pace_holds_with_late_timers_and_a_pause_earns_no_burst() {
        for rate in [1, 1000, 1 << 20] {
            let mut shaper = shaper(Some(rate), None);
            let start = shaper.due + Duration::from_secs(60);
            let (mut now, mut sent) = (start, 0);
            while sent < rate * 5 {
                match shaper.admit(&[0; 4096], now) {
                    Ok(count) => sent += count as u64,
                    Err(due) => now = due + Duration::from_millis(2),
                }
            }
            let slice = (1.0 / rate as f64).max(0.02);
            let seconds = (now - start).as_secs_f64();
            assert!(
                (4.97 - slice..5.03).contains(&seconds),
                "{rate} bytes a second took {seconds} s"
            );
        }
    }
}
