//! Tools whose calls are answered from outside, and `ask_user`, which is one.

use std::time::Duration;

use async_trait::async_trait;
use flyball_actors::record::call::CallResult;
use flyball_actors::run::tool::{Context, Executor, PlaceholderUse, Registered};
use flyball_policies::document::Fault;
use flyball_policies::duration;
use flyball_policies::manifest::{Manifest, SideEffect};
use serde_json::{Value, json};

use super::builtin;
use super::typed::failed;
use crate::settings::Settings;

pub(crate) const ASK_USER: &str = "ask_user";
const DESCRIPTION: &str = "Ask the user a question, and get the answer. Use it only for what you cannot find out or \
    decide yourself.";

struct Outside {
    wait: Duration,
    /// Whether the job's owner reads the arguments, and so gets the personal data in them.
    is_for_owner: bool,
}

#[async_trait]
impl Executor for Outside {
    async fn run(&self, context: Context, _: Value) -> Result<Value, CallResult> {
        Err(failed(&context.manifest().name, "its result must come from outside"))
    }

    fn outside_wait(&self) -> Option<Duration> {
        Some(self.wait.min(duration::LONGEST))
    }

    fn placeholder_use(&self) -> Option<PlaceholderUse> {
        self.is_for_owner.then_some(PlaceholderUse::Answer)
    }
}

pub(super) fn registered(
    mut manifest: Manifest,
    wait: Duration,
    is_for_owner: bool,
) -> Result<Registered, Fault> {
    manifest.in_process = true;
    builtin::registered(manifest, Outside { wait, is_for_owner })
}

/// The tools of this kind that `settings` declare.
pub(crate) fn tools(settings: &Settings) -> Result<Vec<Registered>, Fault> {
    let declared = settings.external.iter().map(|(name, tool)| {
        registered(tool.manifest(name), tool.wait, false)
            .map_err(|it| it.within(&format!("external.{name}")))
    });
    let ask_user = settings.ask_user.then(|| {
        let question = json!({ "question": { "type": "string", "minLength": 1 } });
        let schema = json!({ "type": "object", "properties": question, "required": ["question"], "additionalProperties": false });
        registered(builtin::manifest(ASK_USER, SideEffect::None, DESCRIPTION, schema), Duration::ZERO, true)
    });
    declared.chain(ask_user).collect()
}
