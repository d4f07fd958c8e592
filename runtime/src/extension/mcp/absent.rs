//! The stand-in for `Server` in a build without the feature `mcp`. Creating one always fails.

use std::sync::Arc;

use flyball_actors::run::tool::Executor;
use flyball_policies::document::Fault;

use super::Introduction;
use crate::extension::provenance::Registry;
use crate::extension::{Host, NotStarted};
use crate::settings::Settings;

pub(crate) enum Server {}

impl Server {
    pub(crate) fn new(
        host: Arc<Host>,
        _: &Settings,
        _: &Registry,
        _: Option<&str>,
    ) -> Result<Self, Fault> {
        Err(Fault::new(
            &host.extension.key,
            "this program lacks the feature `mcp` of the crate `flyball`",
        ))
    }

    pub(crate) fn executor(self: &Arc<Self>, _: &str) -> Arc<dyn Executor> {
        match **self {}
    }

    pub(crate) async fn start(&self) -> Result<Introduction, NotStarted> {
        match *self {}
    }

    pub(crate) async fn stop(&self) {
        match *self {}
    }
}
