//! Tests `flyball serve`. `served` and `browser` are fixtures; every other module holds tests.

mod browser;
mod served;
mod spending;

mod access;
mod api;
mod backups;
mod ceiling;
mod console;
mod console_controls;
mod embedding;
mod lifetime;
mod night;
mod privacy;
mod review;
mod schedules;
mod streams;
mod webhooks;
