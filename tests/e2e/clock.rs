//! A virtual clock for one process, by libfaketime. The machine's own clock is untouched.

use std::path::PathBuf;
use std::process::Command;

use crate::site::Site;

#[derive(Clone)]
pub(crate) struct VirtualClock(PathBuf);

impl VirtualClock {
    /// Makes `command` read this clock. Its timers follow it only `with_timers`.
    pub(crate) fn of(site: &Site, command: &mut Command, with_timers: bool) -> Self {
        let printed =
            Command::new("faketime").args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]).output();
        let library = printed.expect("this test needs the program `faketime`").stdout;
        let clock = Self(site.root().join("clock"));
        clock.set_ahead(0);
        command.env("LD_PRELOAD", String::from_utf8(library).unwrap().trim());
        command.env("FAKETIME_TIMESTAMP_FILE", &clock.0).env("FAKETIME_NO_CACHE", "1");
        command.env("FAKETIME_DONT_FAKE_MONOTONIC", if with_timers { "0" } else { "1" });
        clock
    }

    pub(crate) fn set_ahead(&self, seconds: u64) {
        let next = self.0.with_extension("next");
        std::fs::write(&next, format!("+{seconds}\n")).unwrap();
        std::fs::rename(next, &self.0).unwrap();
    }
}
