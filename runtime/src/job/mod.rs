//! A job before it runs: its settings, and what only a program can add to them.
//!
//! This folder does not know how a job is planned, stored or run.

pub(crate) mod hosting;
pub(crate) mod id;
mod limits;

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flyball_actors::os::OwnedStream;
use flyball_actors::os::Resolve;
use flyball_actors::record::approval::Approver;
use flyball_actors::run::hook::Hook;
use flyball_policies::answer::Stricter;
use flyball_policies::document::{self, Fault};
use flyball_policies::injection::{ContentCategory, Inspection};
use flyball_policies::policy::{Grant, Policy};
use flyball_policies::privacy::{Detector, Redactor};
use flyball_policies::scan::Finding;
use flyball_policies::tier::Tier;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::door::Model;
use crate::driver::{Decider, Turn};
use crate::error::Error;
use crate::gateway::AgentPlace;
use crate::job::hosting::Hosting;
use crate::models::ModelSettings;
use crate::settings::{Agent, PastMessage, Settings};
use crate::tools::{SearchEngine, Tool, schema_of};

/// What a [`Supervisor`](crate::Supervisor) is asked to run. Clones share their tools and model.
///
/// ```
/// use flyball::{Job, ModelSettings, Provider, Tier};
///
/// let mut job = Job::new("Summarise the notes.")
///     .model(ModelSettings::new(Provider::Ollama, "qwen3"))
///     .workspace("notes")
///     .tier(Tier::Assistant);
/// job.settings.budget.max_tokens = 200_000;
/// ```
#[derive(Clone)]
pub struct Job {
    /// All that a job file can say. These are stored with the job.
    pub settings: Settings,
    pub(crate) id: Option<String>,
    pub(crate) tools: Vec<Tool>,
    pub(crate) model: Option<Arc<dyn Model>>,
    pub(crate) agent_models: BTreeMap<String, Arc<dyn Model>>,
    pub(crate) hooks: Vec<Arc<dyn Hook>>,
    /// The policy as it was read from the store, if the job was.
    pub(crate) loaded_policy: Option<Policy>,
    pub(crate) search_engine: Option<Arc<dyn SearchEngine>>,
    pub(crate) decider: Option<Decider>,
    pub(crate) detector: Option<Detector>,
    pub(crate) stricter: Option<Stricter>,
    pub(crate) approver: Option<Arc<dyn Approver>>,
    pub(crate) data: Option<Arc<dyn Any + Send + Sync>>,
    pub(crate) hosting: Hosting,
    pub(crate) agent_place: AgentPlace,
    /// The job file and its text, for the line of a fault that is found later.
    source: Option<Arc<(PathBuf, String)>>,
}

impl Job {
    /// A job with the default settings and no tools.
    pub fn new(task: impl Into<String>) -> Self {
        Settings { task: task.into(), builtin_tools: false, ..Settings::default() }.into()
    }

    /// A job with no task and no tools, to which a program [`send`](crate::Supervisor::send)s messages.
    pub fn conversation() -> Self {
        Self::new("")
    }

    /// Reads a job file of at most 4 MiB. The job cannot change that file.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let invalid = |fault| Error::Invalid { fault: Box::new(fault), file: Some(path.into()) };
        let unreadable = |error: io::Error| {
            let advice = match error.kind() {
                io::ErrorKind::NotFound => "; `flyball init` writes a job file",
                io::ErrorKind::InvalidData => "; save it as UTF-8, of at most 4 MiB",
                _ => "",
            };
            invalid(Fault::new("", format!("cannot be read: {error}{advice}")))
        };
        let mut text = String::new();
        File::open(path)
            .and_then(|file| file.take(document::MAX_BYTES as u64 + 1).read_to_string(&mut text))
            .map_err(unreadable)?;
        let mut settings = Settings::from_toml(&text).map_err(invalid)?;
        let absolute = std::path::absolute(path).map_err(unreadable)?;
        settings.anchor(absolute.parent().unwrap_or(&absolute));
        if settings.name.is_empty() {
            settings.name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        }
        if absolute.is_file() {
            if settings.has_raw_key() {
                settings.sandbox.hide(&absolute.resolved().map_err(unreadable)?);
            }
            settings.sandbox.protect.push(absolute);
        }
        Ok(Self { source: Some(Arc::new((path.into(), text))), ..settings.into() })
    }

    /// Reads the text of a job file. A relative workspace starts at the present folder.
    pub fn from_toml(text: &str) -> Result<Self, Error> {
        Ok(Settings::from_toml(text)?.into())
    }

    /// Reads the keys of a job file from JSON.
    pub fn from_json(text: &str) -> Result<Self, Error> {
        Ok(Settings::from_json(text)?.into())
    }

    /// Changes settings by `KEY=VALUE`, as `--set` does: `budget.max_turns=50`.
    pub fn set(mut self, assignments: &[impl AsRef<str>]) -> Result<Self, Error> {
        let assignments: Vec<_> = assignments.iter().map(AsRef::as_ref).collect();
        if !assignments.is_empty() {
            self.settings = self.settings.with(&assignments)?;
        }
        Ok(self)
    }

    /// Names the job. Without an id, a new job gets a random one.
    #[must_use]
    pub fn id(self, id: impl Into<String>) -> Self {
        Self { id: Some(id.into()), ..self }
    }

    /// Gives one of the inputs that the job declares.
    pub fn input(mut self, name: &str, value: impl Into<String>) -> Result<Self, Error> {
        self.settings.give_input(name, value.into()).map_err(|fault| self.invalid(fault))?;
        Ok(self)
    }

    /// Sets the system prompt.
    #[must_use]
    pub fn system(mut self, prompt: impl Into<String>) -> Self {
        self.settings.system = prompt.into();
        self
    }

    /// Sets the user or tenant.
    #[must_use]
    pub fn scope(mut self, scope: impl Into<String>) -> Self {
        self.settings.scope = Some(scope.into());
        self
    }

    /// Gives the job a folder, and the built-in tools to work in it.
    ///
    /// The tools that write need [`worker_main`](crate::worker_main).
    #[must_use]
    pub fn workspace(mut self, folder: impl Into<PathBuf>) -> Self {
        (self.settings.workspace, self.settings.builtin_tools) = (folder.into(), true);
        self
    }

    /// Sets how much the job may do on its own.
    #[must_use]
    pub fn tier(mut self, tier: Tier) -> Self {
        self.settings.policy.tier = tier;
        self
    }

    /// Lets calls run that would otherwise ask.
    #[must_use]
    pub fn grant(mut self, grant: Grant) -> Self {
        self.settings.policy.grants.push(grant);
        self
    }

    /// Chooses one of the models that Flyball can reach.
    #[must_use]
    pub fn model(mut self, model: ModelSettings) -> Self {
        (self.settings.model, self.model) = (Some(model), None);
        self
    }

    /// Plugs in the program's own model. Of `settings.model`, only the limits and the price then
    /// count.
    #[must_use]
    pub fn custom_model(self, model: impl Model + 'static) -> Self {
        Self { model: Some(Arc::new(model)), ..self }
    }

    /// Keeps the job going until `command` passes in its sandbox.
    #[must_use]
    pub fn until(mut self, command: impl Into<String>) -> Self {
        self.settings.until = Some(command.into().into());
        self
    }

    /// Lets `decide` give the prompt of another turn after each answer, or `None` to end the job.
    ///
    /// It takes the place of `[auto_chat]`, and is asked only once `until` passes. After a crash it
    /// may be asked again about the same turn.
    ///
    /// ```
    /// let job = flyball::Job::new("Write the report.").after_turn(async |turn: flyball::Turn| {
    ///     (!turn.answer.contains("## Sources")).then(|| "Add your sources.".to_owned())
    /// });
    /// ```
    #[must_use]
    pub fn after_turn<F>(self, decide: impl Fn(Turn) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Option<String>> + Send + 'static,
    {
        Self { decider: Some(Arc::new(move |turn| Box::pin(decide(turn)))), ..self }
    }

    /// Lets the job complete only with an answer that is a `T`, which
    /// [`Outcome::parse`](crate::Outcome::parse) reads.
    #[must_use]
    pub fn output<T: DeserializeOwned + JsonSchema>(mut self) -> Self {
        self.settings.output.schema = Some(schema_of::<T>());
        let parses =
            |json: &str| serde_json::from_str::<T>(json).map(drop).map_err(|it| it.to_string());
        Self { stricter: Some(parses), ..self }
    }

    /// Runs `command`, which is another agent, in the place of Flyball's loop. It reaches the job's model through
    /// a gateway.
    ///
    /// It needs [`worker_main`](crate::worker_main).
    #[must_use]
    pub fn exec(mut self, command: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.settings.exec.get_or_insert_default().command =
            command.into_iter().map(Into::into).collect();
        self
    }

    /// Gives that agent its standard input, output and error. Without them, it reads the job's task, and the end of
    /// what it prints is recorded. Each is an `OwnedFd`, or on Windows an `OwnedHandle`.
    #[must_use]
    pub fn exec_streams(self, streams: [OwnedStream; 3]) -> Self {
        Self { agent_place: AgentPlace::Streams(streams.into()), ..self }
    }

    /// Adds a tool.
    #[must_use]
    pub fn tool(mut self, tool: Tool) -> Self {
        self.tools.push(tool);
        self
    }

    /// Adds a hook, which is asked after those that were added before it.
    #[must_use]
    pub fn hook(mut self, hook: impl Hook + 'static) -> Self {
        self.hooks.push(Arc::new(hook));
        self
    }

    /// Adds a named agent, which the model can delegate to, or hand the conversation to.
    #[must_use]
    pub fn agent(mut self, name: impl Into<String>, agent: Agent) -> Self {
        self.settings.agent.insert(name.into(), agent);
        self
    }

    /// Plugs in the program's own model for the agent `name`.
    #[must_use]
    pub fn agent_model(mut self, name: impl Into<String>, model: impl Model + 'static) -> Self {
        self.agent_models.insert(name.into(), Arc::new(model));
        self
    }

    /// Gives the model the tool `ask_user`, whose calls are answered from outside.
    #[must_use]
    pub fn ask_user(mut self) -> Self {
        self.settings.ask_user = true;
        self
    }

    /// Lets a new job take up a conversation from elsewhere. A job that exists already ignores it.
    #[must_use]
    pub fn history(mut self, messages: impl IntoIterator<Item = PastMessage>) -> Self {
        self.settings.history = messages.into_iter().collect();
        self
    }

    /// Gives the job `web_search`, answered by `engine` rather than by `web_search.endpoint`.
    #[must_use]
    pub fn search_engine(self, engine: impl SearchEngine + 'static) -> Self {
        Self { search_engine: Some(Arc::new(engine)), ..self }
    }

    /// Lets `approver` answer the job's approval requests. They can still be answered from
    /// elsewhere.
    #[must_use]
    pub fn approver(self, approver: impl Approver + 'static) -> Self {
        Self { approver: Some(Arc::new(approver)), ..self }
    }

    /// Gives the job's tools a value, which they find with [`Context::data`](crate::Context::data).
    #[must_use]
    pub fn data(self, data: impl Any + Send + Sync) -> Self {
        Self { data: Some(Arc::new(data)), ..self }
    }

    /// Adds a detector, which gives the byte ranges of the personal data in a text, such as names.
    ///
    /// It is asked about every text that is sent or recorded, so it should be quick. If it panics, the whole
    /// text counts as personal. The job can then be resumed only with a detector.
    ///
    /// ```
    /// let job = flyball::Job::new("Answer the letter.")
    ///     .detector(|text| text.match_indices("Kim Lee").map(|(at, name)| at..at + name.len()).collect());
    /// assert_eq!(job.scan("Dear Kim Lee").unwrap()[0].range(), 5..12);
    /// ```
    #[must_use]
    pub fn detector(
        mut self,
        detect: impl Fn(&str) -> Vec<std::ops::Range<usize>> + Send + Sync + 'static,
    ) -> Self {
        self.settings.privacy.needs_detector = true;
        let earlier = self.detector.take();
        let all =
            move |text: &str| earlier.iter().flat_map(|it| it(text)).chain(detect(text)).collect();
        Self { detector: Some(Arc::new(all)), ..self }
    }

    /// The secrets and personal data that this job's `[privacy]` settings find in `text`.
    pub fn scan(&self, text: &str) -> Result<Vec<Finding>, Error> {
        let mut redactor =
            Redactor::new(&self.settings.privacy, &[]).map_err(|it| self.invalid(it))?;
        redactor.set_detector(self.detector.clone());
        Ok(redactor.scan(text))
    }

    /// Names what the program has added, and a run without it would silently lack.
    pub(crate) fn program_parts(&self) -> BTreeSet<String> {
        let tools = self.tools.iter().map(|it| format!("tool {}", it.manifest().name));
        let hooks = (1..=self.hooks.len()).map(|number| format!("hook {number}"));
        let models = self.agent_models.keys().map(|name| format!("model of {name}"));
        // A job with no model at all is refused anyway, until it is given one.
        let model =
            (self.model.is_some() && self.settings.model.is_some()).then(|| "model".to_owned());
        tools.chain(hooks).chain(models).chain(model).collect()
    }

    /// The first part that the stored job `needs`, and this one lacks.
    pub(crate) fn missing_part(&self) -> Option<&String> {
        let present = self.program_parts();
        self.settings.needs.iter().find(|it| !present.contains(*it))
    }

    /// The task with its inputs in their places, and the untrusted ones marked.
    pub(crate) fn first_message(&self) -> Result<String, Error> {
        let mark = |name: &str, text: &str| {
            Inspection::of(text, ContentCategory::Input, name).wrap(text).into_owned()
        };
        self.settings.prompt(mark).map_err(|fault| self.invalid(fault))
    }

    pub(crate) fn require_task(&self) -> Result<(), Error> {
        match self.settings.task.trim() {
            "" if self.settings.exec.is_none() => {
                Err(self.invalid(Fault::new("task", "the job has none; say what it is to do")))
            }
            _ => Ok(()),
        }
    }

    /// The error for a fault in the settings, with its place in the job file.
    pub(crate) fn invalid(&self, fault: Fault) -> Error {
        match self.source.as_deref() {
            Some((path, text)) => {
                Error::Invalid { fault: Box::new(fault.located_in(text)), file: Some(path.clone()) }
            }
            None => fault.into(),
        }
    }
}

impl From<Settings> for Job {
    fn from(settings: Settings) -> Self {
        let tools = Vec::new();
        Self {
            settings,
            id: None,
            tools,
            model: None,
            agent_models: BTreeMap::new(),
            hooks: Vec::new(),
            loaded_policy: None,
            search_engine: None,
            decider: None,
            detector: None,
            stricter: None,
            approver: None,
            data: None,
            hosting: Hosting::default(),
            agent_place: AgentPlace::default(),
            source: None,
        }
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job")
            .field("id", &self.id)
            .field("settings", &self.settings)
            .field("tools", &self.tools)
            .finish_non_exhaustive()
    }
}
