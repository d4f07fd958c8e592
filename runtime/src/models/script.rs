//! A stand-in for a model, which plays prepared replies.

use std::path::Path;
use std::sync::LazyLock;

use async_trait::async_trait;
use flyball_actors::record::conversation::{Part, Role, ToolCall};
use flyball_policies::document::check_toml_depth;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::error::ConnectError;
use super::provider::Provider;
use crate::door::{Model, ModelError, Profile, Reply, Request, TextStream};
use crate::net::key::read_text;

const MAX_SCRIPT_BYTES: u64 = 16 * 1024 * 1024;

/// A [`Model`] that plays prepared replies, to try a job or test a program without a real one.
///
/// A conversation in which the model has spoken `n` times gets reply `n + 1`, so one script can
/// serve many jobs, and goes on rightly after a resume.
///
/// ```
/// use serde_json::json;
///
/// let model = flyball::Script::new()
///     .call("read_file", json!({ "path": "notes.txt" }))
///     .say("The notes are in order.");
/// ```
#[derive(Clone, Debug, Default)]
pub struct Script {
    replies: Vec<Vec<Part>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ScriptFile {
    reply: Vec<ScriptedReply>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ScriptedReply {
    text: Option<String>,
    #[serde(default)]
    calls: Vec<ScriptedCall>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ScriptedCall {
    tool: String,
    #[serde(default)]
    arguments: Map<String, Value>,
}

impl Script {
    /// A script with no replies yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a reply of text alone, which ends a turn.
    #[must_use]
    pub fn say(self, text: impl Into<String>) -> Self {
        self.then([Part::Text(text.into())])
    }

    /// Adds a reply that calls one tool.
    #[must_use]
    pub fn call(self, tool: impl Into<String>, arguments: Value) -> Self {
        self.then([Part::ToolCall(ToolCall::new(tool, arguments))])
    }

    /// Adds a reply of any parts, such as text and several calls.
    #[must_use]
    pub fn then(mut self, parts: impl IntoIterator<Item = Part>) -> Self {
        self.replies.push(parts.into_iter().collect());
        self
    }

    pub(super) fn load(path: &Path) -> Result<Self, ConnectError> {
        let text = read_text(path, MAX_SCRIPT_BYTES).map_err(|error| error.to_string());
        text.and_then(|text| Self::parse(&text))
            .map_err(|why| ConnectError::new("script", format!("{}: {why}", path.display())))
    }

    /// Reads the text of a script file.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        check_toml_depth(text).map_err(|fault| fault.to_string())?;
        let file: ScriptFile = toml::from_str(text).map_err(|error| error.to_string())?;
        (1..).zip(file.reply).try_fold(Self::new(), |script, (number, reply)| {
            if reply.text.is_none() && reply.calls.is_empty() {
                return Err(format!("reply {number} needs `text` or `calls`"));
            }
            let calls = reply.calls.into_iter();
            let calls = calls.map(|it| Part::ToolCall(ToolCall::new(it.tool, it.arguments.into())));
            Ok(script.then(reply.text.map(Part::Text).into_iter().chain(calls)))
        })
    }
}

#[async_trait]
impl Model for Script {
    fn profile(&self) -> Option<&Profile> {
        static PROFILE: LazyLock<Profile> =
            LazyLock::new(|| Profile::named(Provider::Script.as_str()));
        Some(&PROFILE)
    }

    async fn reply(
        &self,
        request: &Request,
        stream: &mut dyn TextStream,
    ) -> Result<Reply, ModelError> {
        let spoken = request.messages().iter().filter(|it| it.role == Role::Assistant).count();
        let parts = self.replies.get(spoken).ok_or_else(|| {
            ModelError::Permanent(format!(
                "the script has run out: the job asks for reply {} of {}. Add one; a reply \
                 without calls ends the turn",
                spoken + 1,
                self.replies.len(),
            ))
        })?;
        let reply = Reply::new(parts.clone());
        stream.push(&reply.message.text());
        Ok(reply)
    }
}
