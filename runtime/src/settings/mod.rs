//! A job's settings: all that a job file can say, and all that a resume reads back.
//!
//! This folder parses, validates and resolves the keys. It knows no tool, driver or Supervisor.

mod agent;
mod caches;
mod changes;
mod defaults;
mod embedding;
mod exec;
mod globs;
mod input;
mod mcp;
mod other_agent;
pub(crate) mod paths;
pub(crate) mod sandbox;
pub(crate) mod schedule;
mod setup_finish;
mod turns;
mod undo;
mod web_search;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

pub(crate) use agent::MAIN_AGENT;
pub use agent::{Agent, AgentPolicy};
pub use caches::Cache;
pub use embedding::{External, HookCommand, HookPoint, PastMessage};
pub use exec::{AgentTool, ExecSettings, GatewaySettings};
use flyball_actors::record::approval::ApprovalSettings;
use flyball_policies::budget::{Budget, ScopeBudget};
use flyball_policies::document::{self, Fault};
use flyball_policies::policy::Policy;
use flyball_policies::privacy::PrivacySettings;
use flyball_policies::rate::RateLimits;
use flyball_policies::retry::Retry;
use flyball_policies::schedule::Schedule;
use flyball_policies::tier::Tier;
pub use input::Input;
pub use mcp::{McpSettings, McpToolSettings};
pub use sandbox::SandboxSettings;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;
pub(crate) use setup_finish::Rights;
pub use setup_finish::{Chore, JobService, Notify};
pub use turns::{AutoChat, CommandSettings, DelegateSettings, OutputSettings};
pub use undo::UndoSettings;
pub use web_search::WebSearchSettings;

use self::turns::require;
use crate::models::{Locality, ModelSettings};

flyball_policies::named_enum! {
    /// How a run gets a workspace of its own.
    #[non_exhaustive]
    pub enum Fresh {
        /// A git clone of what is committed, with the same `origin` as the original.
        Clone = "clone",
        /// A copy of every file.
        Copy = "copy",
    }
}

/// The keys of a job file. `docs/jobs.md` describes them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Settings {
    /// What people call the job. By default, the stem of its file.
    pub name: String,
    /// The first message that the model gets.
    pub task: String,
    /// The values that are given for each run, by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub input: BTreeMap<String, Input>,
    /// The system prompt.
    pub system: String,
    /// The folder that the job works in.
    pub workspace: PathBuf,
    /// Makes the job work in a copy of its workspace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fresh: Option<Fresh>,
    /// The original workspace of a stored job that works in a copy. `workspace` is then the copy.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub(crate) copied_from: Option<PathBuf>,
    /// The keys that the job has set to their default values, where that differs from not setting them.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(skip)]
    pub(crate) explicit: BTreeSet<String>,
    /// The job's user or tenant. Remembered answers never cross from one scope to another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<String>,
    /// Whether the job has Flyball's own tools.
    pub builtin_tools: bool,
    /// Whether a job with those tools tells its model where it works, and by which rules.
    pub builtin_prompt: bool,
    /// Whether a job with those tools takes the project's `AGENTS.md` and `.agents/skills`.
    pub project_instructions: bool,
    /// Further skills: each a folder that holds `SKILL.md`, or a folder of such folders.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub skills: Vec<PathBuf>,
    /// The job's model, unless the program plugs one in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<ModelSettings>,
    /// The models that take over, in this order, when the job's model fails.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fallback: Vec<ModelSettings>,
    /// How often a failed request is made again.
    pub retry: Retry,
    /// The command that decides after each turn whether the work is done.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<CommandSettings>,
    /// If set, the job starts further turns by itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auto_chat: Option<AutoChat>,
    /// The shape of the job's answer.
    pub output: OutputSettings,
    /// What `delegate` may do.
    pub delegate: DelegateSettings,
    /// Which tools the job may use.
    pub policy: Policy,
    /// How the job waits for approvals.
    pub approval: ApprovalSettings,
    /// What the job may spend.
    pub budget: Budget,
    /// The job's rate limits.
    pub rate_limit: RateLimits,
    /// What all the jobs of this job's scope may spend together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope_budget: Option<ScopeBudget>,
    /// The rate limits that all the jobs of this job's scope share.
    #[serde(skip_serializing_if = "RateLimits::is_empty")]
    pub scope_rate_limit: RateLimits,
    /// What the job's tools can reach.
    pub sandbox: SandboxSettings,
    /// What the job's model may see.
    pub privacy: PrivacySettings,
    /// The job's MCP servers, by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub mcp: BTreeMap<String, McpSettings>,
    /// An `mcp.json` whose servers the job has too. A table of `mcp` with the same name adds to one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mcp_config: Option<PathBuf>,
    /// The job's plugins: each a manifest, or a folder that holds `plugin.toml`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub plugins: Vec<PathBuf>,
    /// Where the job searches the web.
    pub web_search: WebSearchSettings,
    /// What is kept of the job's changes, for diff and undo.
    pub undo: UndoSettings,
    /// When the service runs the job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<Schedule>,
    /// Commands that run before the first turn.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub setup: Vec<Chore>,
    /// Commands that run after the job completes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub finish: Vec<Chore>,
    /// The programs that run beside the job's calls, by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub service: BTreeMap<String, JobService>,
    /// Who is told that the job has ended, or waits for an approval.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notify: Vec<Notify>,
    /// The agents that the model can delegate to, or hand the conversation to, by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub agent: BTreeMap<String, Agent>,
    /// The tools whose calls are answered from outside, by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub external: BTreeMap<String, External>,
    /// Whether the model has the tool `ask_user`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub ask_user: bool,
    /// The commands that are asked as hooks, in this order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hook: Vec<HookCommand>,
    /// Another agent, which takes the place of Flyball's loop.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exec: Option<ExecSettings>,
    /// How that agent's requests and calls are treated.
    #[serde(skip_serializing_if = "GatewaySettings::is_default")]
    pub gateway: GatewaySettings,
    /// The conversation that a new job takes up. It is stored as messages, and not among the settings.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<PastMessage>,
    /// The parts of a program that a stored job has had, and cannot go on without. Flyball sets this.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub needs: BTreeSet<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            name: String::new(),
            task: String::new(),
            input: BTreeMap::new(),
            system: String::new(),
            workspace: ".".into(),
            fresh: None,
            copied_from: None,
            explicit: BTreeSet::new(),
            scope: None,
            builtin_tools: true,
            builtin_prompt: true,
            project_instructions: true,
            skills: Vec::new(),
            model: None,
            fallback: Vec::new(),
            retry: Retry::default(),
            until: None,
            auto_chat: None,
            output: OutputSettings::default(),
            delegate: DelegateSettings::default(),
            policy: Policy::new(Tier::Operator),
            approval: ApprovalSettings::default(),
            budget: Budget::default(),
            rate_limit: RateLimits::default(),
            scope_budget: None,
            scope_rate_limit: RateLimits::default(),
            sandbox: SandboxSettings::default(),
            privacy: PrivacySettings::default(),
            mcp: BTreeMap::new(),
            mcp_config: None,
            plugins: Vec::new(),
            web_search: WebSearchSettings::default(),
            undo: UndoSettings::default(),
            schedule: None,
            setup: Vec::new(),
            finish: Vec::new(),
            service: BTreeMap::new(),
            notify: Vec::new(),
            agent: BTreeMap::new(),
            external: BTreeMap::new(),
            ask_user: false,
            hook: Vec::new(),
            exec: None,
            gateway: GatewaySettings::default(),
            history: Vec::new(),
            needs: BTreeSet::new(),
        }
    }
}

impl Settings {
    /// The JSON Schema of a job file, for editors. It gives named values in lower case only.
    pub fn schema() -> Value {
        // Editors know draft 7 best.
        let settings = SchemaSettings::draft07().with_transform(RecursiveTransform(tidy));
        let mut schema = settings.into_generator().into_root_schema_for::<Self>();
        schema.insert("title".into(), "A Flyball job".into());
        schema.into()
    }

    pub(crate) fn from_toml(text: &str) -> Result<Self, Fault> {
        let mut settings: Self = document::from_toml(text).map_err(|mut fault| {
            let name = fault.key.rsplit_once('.').map_or("", |(_, name)| name);
            if fault.message.starts_with("unknown key")
                && Self::schema()["properties"].get(name).is_some()
            {
                fault.message = "unknown key in this table; move it above the first table".into();
                fault.suggestion = None;
            }
            fault
        })?;
        settings.note_explicit("", &document::from_toml(text)?);
        Ok(settings)
    }

    pub(crate) fn from_json(text: &str) -> Result<Self, Fault> {
        let mut settings: Self = document::from_json(text)?;
        settings.note_explicit("", &document::from_json(text)?);
        Ok(settings)
    }

    /// Makes a relative workspace start at `folder`.
    pub(crate) fn anchor(&mut self, folder: &Path) {
        self.workspace = paths::from(folder, &self.workspace);
    }

    /// Fixes what depends on the present folder, so that a resume from elsewhere means the same.
    pub(crate) fn resolve(&mut self) -> Result<(), Fault> {
        self.workspace = paths::real(Path::new("."), &self.workspace, "workspace")?;
        if !self.workspace.is_dir() {
            let message = format!("{} is not a folder", self.workspace.display());
            return Err(Fault::new("workspace", message));
        }
        self.resolve_servers()?;
        for plugin in &mut self.plugins {
            *plugin = paths::real(&self.workspace, plugin, "plugins")?;
        }
        for folder in &mut self.skills {
            *folder = paths::real(&self.workspace, folder, "skills")?;
            require(folder.is_dir(), "skills", &format!("{} is not a folder", folder.display()))?;
        }
        require(
            self.skills.is_empty() || self.builtin_tools,
            "skills",
            "a model reads them with the built-in tools",
        )?;
        self.schedule.iter().try_for_each(|it| schedule::timetable(it).map(drop))?;
        if self.name.is_empty() {
            self.name = "job".into();
        }
        let workspace = self.workspace.clone();
        self.models_mut().for_each(|model| model.anchor(&workspace));
        self.output.resolve(&workspace)?;
        self.until.iter().try_for_each(|until| until.validate("until"))?;
        self.auto_chat.iter().try_for_each(AutoChat::validate)?;
        self.delegate.validate()?;
        self.validate_commands()?;
        self.validate_agents()?;
        self.gateway.validate()?;
        self.hook
            .iter()
            .enumerate()
            .try_for_each(|(at, it)| it.validate(&format!("hook[{at}]")))?;
        self.validate_budgets()
    }

    fn validate_agents(&self) -> Result<(), Fault> {
        self.agent.iter().try_for_each(|(name, it)| it.validate(name))?;
        let mut speakers = self.auto_chat.iter().flat_map(|it| &it.agents);
        speakers.try_for_each(|name| {
            let is_known = name == MAIN_AGENT || self.agent.contains_key(name);
            require(is_known, "auto_chat.agents", &format!("the job has no `[agent.{name}]`"))
        })
    }

    /// Whether the job has tools or commands that work in its workspace.
    pub(crate) fn uses_workspace(&self) -> bool {
        let has_commands = self.until.is_some()
            || self.setup_and_finish().next().is_some()
            || !self.service.is_empty();
        let has_programs = !self.plugins.is_empty()
            || self.mcp_config.is_some()
            || self.servers().any(|it| it.1.url.is_none());
        self.builtin_tools || self.fresh.is_some() || has_commands || has_programs
    }

    fn validate_budgets(&self) -> Result<(), Fault> {
        for (key, limit) in self.cost_limits() {
            require(limit.is_finite() && limit >= 0.0, key, "must be 0 or more")?;
        }
        let has_period = self.scope_budget.as_ref().is_none_or(|it| !it.period.is_zero());
        require(has_period, "scope_budget.period", "must be more than 0")?;
        let has_none = self.scope_budget.is_none() && self.scope_rate_limit.is_empty();
        let why = "`[scope_budget]` and `[scope_rate_limit]` need one; name the user or tenant";
        require(has_none || self.scope.is_some(), "scope", why)
    }

    fn cost_limits(&self) -> impl Iterator<Item = (&'static str, f64)> {
        let of_scope =
            self.scope_budget.iter().map(|it| ("scope_budget.max_cost_usd", it.max_cost_usd));
        of_scope.chain([("budget.max_cost_usd", self.budget.max_cost_usd)])
    }

    /// The key of a limit on cost, if the job has one.
    pub(crate) fn cost_limit(&self) -> Option<&'static str> {
        self.cost_limits().find(|(_, limit)| *limit > 0.0).map(|(key, _)| key)
    }

    /// Every model that the job may ask, with the key of its table.
    pub(crate) fn models(&self) -> impl Iterator<Item = (String, &ModelSettings)> {
        let fallbacks = self.fallback.iter().enumerate();
        let own = self.model.iter().map(|it| ("model".to_owned(), it));
        own.chain(fallbacks.map(|(at, it)| (format!("fallback[{at}]"), it)))
            .chain(self.delegate.model.iter().map(|it| ("delegate.model".to_owned(), it)))
            .chain(
                self.agent.iter().filter_map(|(name, it)| {
                    Some((format!("agent.{name}.model"), it.model.as_ref()?))
                }),
            )
    }

    pub(crate) fn models_mut(&mut self) -> impl Iterator<Item = &mut ModelSettings> {
        let agents = self.agent.values_mut().filter_map(|it| it.model.as_mut());
        self.model
            .iter_mut()
            .chain(&mut self.fallback)
            .chain(&mut self.delegate.model)
            .chain(agents)
    }

    /// Whether the settings hold a raw key, which is never stored.
    pub(crate) fn has_raw_key(&self) -> bool {
        self.models().any(|(_, model)| model.has_raw_key())
            || self.mcp.values().any(|it| it.raw_keys().next().is_some())
    }

    /// The folder that `workspace` is a fresh copy of. A `copied_from` for any other workspace is
    /// ignored.
    pub(crate) fn original(&self) -> Option<&Path> {
        let is_copy = || paths::copies().is_ok_and(|it| self.workspace.parent() == Some(&it));
        self.copied_from.as_deref().filter(|_| is_copy())
    }

    /// Whether the job says that its model runs on this machine.
    pub(crate) fn is_local(&self) -> bool {
        self.model.as_ref().is_some_and(|model| model.locality == Locality::Local)
    }

    /// The settings as they are stored, which is without raw keys.
    pub(crate) fn to_value(&self) -> Result<Value, Fault> {
        serde_json::to_value(self).map_err(|error| Fault::new("", error))
    }
}

/// Drops defaults that are tables or null: a table's keys have their own defaults, and TOML has no
/// null.
fn tidy(schema: &mut Schema) {
    if schema.get("default").is_some_and(|it| it.is_object() || it.is_null()) {
        schema.remove("default");
    }
}
