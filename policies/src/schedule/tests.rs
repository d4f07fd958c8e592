use super::*;

fn berlin(cron: &str) -> Timetable {
    Timetable::new(cron, TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap()).unwrap()
}

fn time(text: &str) -> Timestamp {
    text.parse().unwrap()
}

/// The next `N` firings, on Berlin's clocks.
fn firings<const N: usize>(cron: &str, after: &str) -> [String; N] {
    let (timetable, mut at) = (berlin(cron), time(after));
    std::array::from_fn(|_| {
        at = timetable.next(at).unwrap();
        at.to_zoned(timetable.zone.clone()).strftime("%d %R%:z").to_string()
    })
}

#[test]
fn a_daily_job_in_the_hour_that_spring_leaves_out_runs_after_the_gap() {
    let expected = ["27 02:15+01:00", "28 03:00+02:00", "29 02:15+02:00"];
    assert_eq!(firings("15 2 * * *", "2027-03-26T12:00Z"), expected);
}

#[test]
fn a_daily_job_in_the_hour_that_autumn_repeats_runs_the_first_time() {
    let expected = ["30 02:15+02:00", "31 02:15+02:00", "01 02:15+01:00"];
    assert_eq!(firings("15 2 * * *", "2027-10-29T12:00Z"), expected);
    assert_eq!(firings("15 2 * * *", "2027-10-31T02:05+01:00"), ["01 02:15+01:00"]);
    let twice_a_day = ["31 02:15+02:00", "31 14:15+01:00"];
    assert_eq!(firings("15 2,14 * * *", "2027-10-30T20:00Z"), twice_a_day);
}

#[test]
fn an_hourly_job_runs_in_both_repeated_hours() {
    let expected = ["31 01:15+02:00", "31 02:15+02:00", "31 02:15+01:00", "31 03:15+01:00"];
    assert_eq!(firings("15 * * * *", "2027-10-31T01:00+02:00"), expected);
}

#[test]
fn the_offset_is_found_anew_for_each_firing() {
    assert_eq!(firings("0 8 * * *", "2027-03-27T00:00Z"), ["27 08:00+01:00", "28 08:00+02:00"]);
}

#[test]
fn looking_at_any_moments_finds_each_firing_once() {
    for start in ["2027-03-27T00:00:00.5Z", "2027-10-30T00:00:00.5Z"] {
        for (cron, expected) in [("15 2 * * *", 3), ("15 * * * *", 72)] {
            for step in [7, 61, 500] {
                let (timetable, start) = (berlin(cron), time(start));
                let (mut seen, mut count) = (start, 0);
                for minutes in (0..72 * 60).step_by(step).chain([72 * 60]) {
                    let now = start + SignedDuration::from_mins(minutes);
                    if let Some(due) = timetable.due(seen, now) {
                        (seen, count) = (due.at, count + 1 + due.missed);
                    }
                }
                assert_eq!(count, expected, "{cron} from {start}, every {step} minutes");
            }
        }
    }
}

#[test]
fn a_long_absence_gives_the_latest_firing_without_visiting_each() {
    let due = berlin("* * * * * *").due(time("2020-01-01T00:00Z"), time("2027-01-01T00:00:05.5Z"));
    assert_eq!(due, Some(Due { at: time("2027-01-01T00:00:05Z"), missed: MAX_COUNTED }));
}

#[test]
fn a_clock_that_is_set_back_repeats_nothing() {
    assert_eq!(berlin("* * * * *").due(time("2027-01-01T12:00Z"), time("2027-01-01T11:30Z")), None);
}

#[test]
fn by_default_a_missed_firing_runs_and_an_overlap_is_skipped() {
    let mut schedule: Schedule = crate::document::from_toml("cron = '@daily'").unwrap();
    let due = Due { at: time("2027-01-01T00:00Z"), missed: 0 };
    let late = time("2027-01-01T05:00Z");
    assert_eq!(schedule.skips(due, late, false, false), None);
    assert_eq!(schedule.skips(due, due.at, true, false), Some("overlap"));
    (schedule.on_missed, schedule.on_overlap) = (OnMissed::Skip, OnOverlap::Wait);
    assert_eq!(schedule.skips(due, late, false, false), Some("missed"));
    assert_eq!(schedule.skips(due, due.at, true, false), None);
    assert_eq!(schedule.skips(due, due.at, true, true), Some("overlap"));
}

#[test]
fn a_pattern_that_is_wrong_or_never_comes_is_refused() {
    for cron in ["", "61 * * * *", "* * *", "0 0 30 2 *", "*/0 * * * *", "ü ü ü ü ü"] {
        assert_eq!(Timetable::new(cron, TimeZone::UTC).unwrap_err().key, "cron", "{cron}");
    }
}
