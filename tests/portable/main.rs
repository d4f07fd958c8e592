//! The end-to-end tests that run on every system. They need no program but the system's shell: the
//! commands of their jobs run this test program, in one of its `roles`.
//!
//! On Linux each runs a second time, as `unix::NAME`, with the code that macOS shares with other Unix systems.
#![allow(clippy::unwrap_used, clippy::panic, reason = "a test fails by panicking")]

mod commands;
mod files;
mod host;
#[allow(dead_code, reason = "the other tests use the rest")]
#[path = "../e2e/mock.rs"]
mod mock;
mod roles;
mod sandbox;
mod services;
#[allow(dead_code, reason = "the other tests use the rest")]
#[path = "../e2e/site.rs"]
mod site;

use libtest_mimic::{Arguments, Trial};

use self::host::{Host, System};

/// A test's name, the systems on which it means something, and the test.
type Test = (&'static str, &'static [System], fn(&Host));

macro_rules! tests {
    ($($name:ident: $systems:expr),* $(,)?) => {
        pub(crate) const TESTS: &[$crate::Test] = &[$((stringify!($name), $systems, $name)),*];
    };
}
use tests;

fn main() {
    roles::play_if_asked();
    let all = [commands::TESTS, files::TESTS, sandbox::TESTS, services::TESTS].concat();
    let trials = System::here().iter().flat_map(|system| {
        let prefix = if *system == System::Unix { "unix::" } else { "" };
        all.iter().filter(|it| it.1.contains(system)).map(move |&(name, _, test)| {
            Trial::test(format!("{prefix}{name}"), move || {
                test(&Host::new(*system));
                Ok(())
            })
        })
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit();
}
