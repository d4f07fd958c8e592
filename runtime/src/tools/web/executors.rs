//! The web tools as the gate runs them.

use std::sync::Arc;

use async_trait::async_trait;
use flyball_actors::record::Record;
use flyball_actors::record::call::CallResult;
use flyball_actors::run::tool::{Context, Executor};
use flyball_policies::taint::Sink;
use serde_json::Value;

use super::download::NetworkAccess;
use super::fetch::{self, fetch_url};
use super::search::{self, SearchEngine, web_search};
use crate::tools::typed::{failed, parse};

pub(crate) struct Fetcher;

#[async_trait]
impl Executor for Fetcher {
    async fn run(&self, context: Context, arguments: Value) -> Result<Value, CallResult> {
        let audit = |notice| context.run().log.append(Record::SandboxNoticed(notice));
        let reach = NetworkAccess { domains: context.domains(), audit: &audit };
        let text = fetch_url(reach, context.scanner(), parse(fetch::NAME, arguments)?).await;
        text.map(Value::from).map_err(|error| failed(fetch::NAME, error))
    }

    fn sink<'a>(&self, arguments: &'a Value) -> Option<Sink<'a>> {
        Some(arguments["url"].as_str().map_or(Sink::Open, Sink::Fetch))
    }
}

pub(crate) struct Searcher(pub(crate) Arc<dyn SearchEngine>);

#[async_trait]
impl Executor for Searcher {
    async fn run(&self, context: Context, arguments: Value) -> Result<Value, CallResult> {
        let text = web_search(&*self.0, &context.scanner(), parse(search::NAME, arguments)?).await;
        text.map(Value::from).map_err(|error| failed(search::NAME, error))
    }

    fn sink<'a>(&self, _: &'a Value) -> Option<Sink<'a>> {
        Some(Sink::Open)
    }
}
