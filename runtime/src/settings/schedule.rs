//! The `[schedule]` table, with its zone looked up.

use flyball_policies::document::Fault;
use flyball_policies::schedule::{Schedule, Timetable};
use jiff::tz::TimeZone;

/// The zone is looked up by its name each time, so that newer rules for it take hold.
pub(crate) fn timetable(schedule: &Schedule) -> Result<Timetable, Fault> {
    let name = &schedule.timezone;
    let zone = TimeZone::get(name).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
        let why =
            format!("this machine's tzdata has no zone `{name}`; write it like `Europe/Berlin`");
        Fault::new("schedule.timezone", why)
    })?;
    Timetable::new(&schedule.cron, zone).map_err(|fault| fault.within("schedule"))
}
