//! Times as an operator types and reads them, in this machine's time zone.

use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};

use crate::runtime::{Host, Machine, Millis, parse_duration};

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    parse_duration(text).map_err(|_| "give a time with its unit, such as 90s, 10m or 6h")
}

pub fn moment(text: &str) -> Result<Millis, &'static str> {
    let (text, now) = (text.trim(), Machine.now());
    let local = || {
        text.parse::<civil::DateTime>()
            .ok()?
            .to_zoned_datetime(TimeZone::system())
            .ok()
            .map(|it| it.timestamp())
    };
    match &*text.to_lowercase() {
        "start" => Ok(0),
        "now" => Ok(now),
        _ if text.starts_with('-') => {
            Ok(now.saturating_sub(duration(&text[1..])?.as_millis().try_into().unwrap_or(now)))
        }
        // Digits alone could be a year, an offset, seconds or milliseconds.
        _ => (text.parse::<Timestamp>().ok().or_else(local).filter(|_| text.contains('-')))
            .map(|time| time.as_millisecond().try_into().unwrap_or(0))
            .ok_or("give start, now, a time ago such as -1h, or a date such as '2026-03-01 14:30'"),
    }
}

pub fn show(time: Millis) -> String {
    let time = i64::try_from(time)
        .ok()
        .and_then(|it| Timestamp::from_millisecond(it).ok())
        .unwrap_or(Timestamp::MAX);
    time.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

/// To its two largest units.
pub fn since(time: Millis) -> String {
    let age = humantime::format_duration(Duration::from_secs(Machine.now().saturating_sub(time) / 1000));
    age.to_string().split(' ').take(2).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn moments_are_read_as_people_type_them() {
        assert_eq!(moment("2026-03-01T14:30:00Z"), Ok(1_772_375_400_000));
        assert_eq!(moment(" 2026-03-01 15:30+01:00 "), Ok(1_772_375_400_000));
        assert_eq!(moment("2026-03-01 14:30").map(show).as_deref(), Ok("2026-03-01 14:30:00"));
        assert_eq!(moment("2026-03-01").map(show).as_deref(), Ok("2026-03-01 00:00:00"));
        assert_eq!(moment("-90M").map(since).as_deref(), Ok("1h 30m"));
        assert_eq!([moment("START"), moment("-999years"), moment("1950-01-01")], [Ok(0); 3]);
        for unclear in ["1h", "-1", "20260301", "1772375400", "2026-02-30", ""] {
            assert!(moment(unclear).is_err(), "{unclear}");
        }
    }
}
