//! Numbers on the command line, written as wrk takes them.

use std::time::Duration;

pub const MIB: u64 = 1 << 20;

/// Bare seconds (`10`, `0.5`) or a time with its unit (`500ms`, `2m`).
pub fn duration(text: &str) -> Result<Duration, String> {
    const LONGEST: Duration = Duration::from_secs(365 * 86_400);
    let parsed = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    parsed
        .filter(|time| !time.is_zero() && *time <= LONGEST)
        .ok_or_else(|| {
            "expected a time above zero and up to a year, such as 10, 500ms or 2m".into()
        })
}

/// A positive count, optionally in thousands (`10k`) or millions (`1M`).
pub fn count(text: &str) -> Result<u32, String> {
    let (digits, scale) = match (text.strip_suffix(['k', 'K']), text.strip_suffix('M')) {
        (Some(digits), _) => (digits, 1_000),
        (_, Some(digits)) => (digits, 1_000_000),
        _ => (text, 1),
    };
    (digits.parse().ok())
        .and_then(|number: u32| number.checked_mul(scale))
        .filter(|count| (1..=1_000_000_000).contains(count))
        .ok_or_else(|| "expected a whole number from 1 to 1000M, such as 64 or 10k".into())
}

#[test]
fn reads_the_forms_that_wrk_takes() {
    assert_eq!(duration("10"), Ok(Duration::from_secs(10)));
    assert_eq!(duration("0.5"), Ok(Duration::from_millis(500)));
    assert_eq!(duration("2m"), Ok(Duration::from_secs(120)));
    assert_eq!(count("10k"), Ok(10_000));
    assert_eq!(count("2M"), Ok(2_000_000));
    for bad in ["0", "-1", "", "nan", "1e30", "soon", "9999999M"] {
        assert!(duration(bad).is_err() && count(bad).is_err(), "{bad}");
    }
}
