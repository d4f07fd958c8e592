//! Decides when a scheduled job is due, and what becomes of a firing. It must not read a clock: the caller gives
//! the time.

#[cfg(test)]
mod tests;
mod zoned;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Year};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::zoned::Local;
use crate::document::Fault;
use crate::named_enum;

/// A firing that is noticed later than this was missed.
pub const GRACE: SignedDuration = SignedDuration::from_secs(60);
/// Firings that were passed over are counted up to this many.
const MAX_COUNTED: u64 = 1000;

/// When the service runs a job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Schedule {
    /// Minute, hour, day, month and weekday, with seconds in front if there are six.
    pub cron: String,
    /// The name of the zone whose clocks are meant, such as `Europe/Berlin`.
    #[serde(default = "utc")]
    pub timezone: String,
    /// What happens to firings that came while the service was not running.
    #[serde(default)]
    pub on_missed: OnMissed,
    /// What happens to a firing while the job of an earlier one has not finished.
    #[serde(default)]
    pub on_overlap: OnOverlap,
}

fn utc() -> String {
    "UTC".into()
}

named_enum! {
    /// What happens to firings that came while the service was not running.
    #[derive(Default)]
    #[non_exhaustive]
    pub enum OnMissed {
        /// One job runs for all the missed firings.
        #[default]
        RunOnce = "run_once",
        /// No job runs for the missed firings.
        Skip = "skip",
    }
}

named_enum! {
    /// What happens to a firing while the job of an earlier one has not finished.
    #[derive(Default)]
    #[non_exhaustive]
    pub enum OnOverlap {
        /// No job runs for the new firing.
        #[default]
        Skip = "skip",
        /// The new job starts when the earlier one has finished. Only one firing waits.
        Wait = "wait",
        /// The earlier job is cancelled.
        Replace = "replace",
        /// Both jobs run.
        Allow = "allow",
    }
}

/// The latest firing that has come, and how many before it were passed over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Due {
    pub at: Timestamp,
    pub missed: u64,
}

impl Schedule {
    /// Why nothing runs for the firing `due`, if nothing does. `busy` tells that the last job has
    /// not finished, and `waiting` that an earlier firing has yet to start its job.
    #[doc(hidden)]
    pub fn skips(
        &self,
        due: Due,
        now: Timestamp,
        busy: bool,
        waiting: bool,
    ) -> Option<&'static str> {
        if self.on_missed == OnMissed::Skip && now.duration_since(due.at) > GRACE {
            Some("missed")
        } else if waiting || (busy && self.on_overlap == OnOverlap::Skip) {
            Some("overlap")
        } else {
            None
        }
    }
}

/// The times that a cron pattern names in a zone.
///
/// A time of day that a clock change leaves out comes at the end of the gap, and one that it repeats
/// comes the first time. A pattern with `*` or a step in its time of day follows the clock as it runs.
#[derive(Clone, Debug)]
pub struct Timetable {
    cron: Cron,
    zone: TimeZone,
}

impl Timetable {
    pub fn new(cron: &str, zone: TimeZone) -> Result<Self, Fault> {
        let parser = CronParser::builder().year(Year::Disallowed);
        let parsed = parser.fixed_time_rule(FixedTimeRule::NoWildcard).build().parse(cron);
        let example = "write minute, hour, day, month and weekday, as in `15 2 * * *`";
        let cron = parsed.map_err(|error| Fault::new("cron", format!("{example} ({error})")))?;
        let timetable = Self { cron, zone };
        match timetable.next(Timestamp::UNIX_EPOCH) {
            Some(_) => Ok(timetable),
            None => Err(Fault::new("cron", "names no day that there is")),
        }
    }

    /// The first firing later than `after`.
    pub fn next(&self, after: Timestamp) -> Option<Timestamp> {
        let next = self.cron.find_next_occurrence(&Local::new(after, &self.zone)?, false);
        next.ok().map(|it| it.timestamp())
    }

    /// What has come later than `after`, up to `now`.
    pub fn due(&self, after: Timestamp, now: Timestamp) -> Option<Due> {
        let next = |after| self.next(after).filter(|at| *at <= now);
        let mut due = Due { at: next(after)?, missed: 0 };
        while let Some(at) = next(due.at) {
            due = Due { at, missed: due.missed + 1 };
            if due.missed == MAX_COUNTED {
                let last = self.cron.find_previous_occurrence(&Local::new(now, &self.zone)?, true);
                return Some(Due { at: last.map_or(at, |it| it.timestamp()), ..due });
            }
        }
        Some(due)
    }
}
