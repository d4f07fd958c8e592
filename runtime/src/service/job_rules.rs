//! The rules for every job that the service runs, and the ceiling for those that clients send.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use flyball_actors::os;
use flyball_actors::record::service::JobOrigin;
use flyball_policies::ceiling::Ceiling;
use flyball_policies::document::Fault;
use flyball_policies::isolation::SandboxLevel;
use serde_json::Value;

use super::settings::ServiceSettings;
use crate::job::Job;
use crate::models::{ModelSettings, Provider};
use crate::settings::{SandboxSettings, Settings, paths};

pub(crate) struct JobRules {
    /// The folder of scheduled jobs.
    folder: Option<PathBuf>,
    /// The service's own file, those that hold its secrets, and the folder of its backups.
    hidden: Vec<PathBuf>,
    /// The links in the paths of the folder and the hidden files. Whoever changes one chooses what
    /// the next service reads.
    links: Vec<PathBuf>,
    ceiling: Option<Ceiling>,
}

fn real(path: &Path, key: &str) -> Result<PathBuf, Fault> {
    paths::real(Path::new("."), path, key)
}

impl JobRules {
    pub(crate) fn new(settings: &ServiceSettings) -> Result<Self, Fault> {
        Self::hiding(settings, &[])
    }

    /// The rules of a service with these `settings`, which also hide the `further` files.
    pub(crate) fn hiding(settings: &ServiceSettings, further: &[PathBuf]) -> Result<Self, Fault> {
        let folder = settings.jobs.as_deref().map(|folder| real(folder, "jobs")).transpose()?;
        if let Some(folder) = folder.as_ref().filter(|folder| !folder.is_dir()) {
            return Err(Fault::new("jobs", format!("{} is not a folder", folder.display())));
        }
        let secrets =
            settings.webhooks.iter().flat_map(|hook| [hook.url.file(), hook.secret.file()]);
        let backups = settings.backup.as_ref().map(|it| it.folder.as_path());
        let own = secrets.chain([settings.file.as_deref(), backups]).flatten();
        let hidden: Vec<_> = own.chain(further.iter().map(PathBuf::as_path)).collect();
        let mut links = Vec::new();
        for named in hidden.iter().copied().chain(settings.jobs.as_deref()) {
            for link in named.ancestors().filter(|path| path.is_symlink()) {
                let place = real(link.parent().unwrap_or(link), "jobs")?;
                links.extend(link.file_name().map(|name| place.join(name)));
            }
        }
        let mut ceiling = settings.ceiling.clone();
        for root in ceiling.iter_mut().flat_map(|it| it.workspaces.iter_mut().chain(&mut it.read)) {
            *root = real(root, "ceiling.workspaces")?;
        }
        let hidden = hidden.into_iter().map(|file| real(file, "")).collect::<Result<_, _>>()?;
        Ok(Self { folder, hidden, links, ceiling })
    }

    pub(super) fn folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }

    pub(super) fn has_ceiling(&self) -> bool {
        self.ceiling.is_some()
    }

    /// Makes `job` one of the service's. It is judged once more with the very paths that it gets,
    /// since a link on the way to them may change in between.
    pub(crate) fn adopt(self: &Arc<Self>, mut job: Job, origin: JobOrigin) -> Job {
        self.shield(&mut job.settings.sandbox);
        let (job_rules, is_sent) = (Arc::clone(self), matches!(origin, JobOrigin::Api { .. }));
        // A limit that the ceiling bounds is for the whole job, also where the job has kept its default.
        if let Some(ceiling) = self.ceiling.as_ref().filter(|_| is_sent) {
            job.settings.note_explicit("budget", &Value::from_iter(ceiling.budget.clone()));
        }
        job.hosting.vet = Some(Arc::new(move |settings| {
            job_rules.keeps_out(settings)?;
            if is_sent { job_rules.admit(settings) } else { Ok(()) }
        }));
        job.hosting.origin = Some(origin);
        job
    }

    /// Closes the service's own files to a job.
    pub(super) fn shield(&self, sandbox: &mut SandboxSettings) {
        sandbox.protect.extend(self.folder.clone().filter(|it| !sandbox.protect.contains(it)));
        for file in &self.hidden {
            if !sandbox.deny.contains(&globset::escape(&file.to_string_lossy())) {
                sandbox.hide(file);
            }
        }
    }

    /// Judges a client's job by the ceiling. Nothing that it names is opened.
    pub(crate) fn admit(&self, settings: &Settings) -> Result<(), Fault> {
        let Some(ceiling) = &self.ceiling else { return Ok(()) };
        let settings = resolved(settings.clone())?;
        let defaults = Settings { model: Some(ModelSettings::default()), ..Settings::default() };
        let values: [Value; 2] = [settings.to_value()?, defaults.to_value()?];
        ceiling.admit(&values[0], &values[1])
    }

    /// Requires that the job cannot change what the service is going to run.
    fn keeps_out(&self, settings: &Settings) -> Result<(), Fault> {
        let sandbox = &settings.sandbox;
        let of_servers = settings.mcp.values().flat_map(|it| &it.write).map(|it| ("mcp", it));
        let of_commands = settings
            .setup_and_finish()
            .flat_map(|(table, _, entry)| entry.write.iter().map(move |it| (table, it)));
        let roots = sandbox
            .write
            .iter()
            .map(|it| ("sandbox.write", it))
            .chain(of_servers)
            .chain(of_commands);
        for (key, root) in roots.chain([("workspace", &settings.workspace)]) {
            if let Some(link) = self.links.iter().find(|link| link.starts_with(root)) {
                let why = format!(
                    "the job could change the link {}, which leads to the service's own files",
                    link.display()
                );
                return Err(Fault::new(key, why));
            }
        }
        let key = match sandbox.level {
            SandboxLevel::Full if sandbox.allow_weaker => "sandbox.allow_weaker",
            SandboxLevel::Full => return Ok(()),
            _ => "sandbox.level",
        };
        let Some(folder) = self.folder.as_ref().filter(|it| !is_out_of_reach(it)) else {
            return Ok(());
        };
        let why = format!(
            "only the whole of the `full` sandbox keeps a job out of {}; use it, or have another user own that folder",
            folder.display()
        );
        Err(Fault::new(key, why))
    }
}

/// The settings with the real paths, addresses and keys that the job would get.
fn resolved(mut settings: Settings) -> Result<Settings, Fault> {
    let workspace = real(&settings.workspace, "workspace")?;
    let original = settings.original().map(Path::to_owned);
    for model in settings.models_mut() {
        model.anchor(&workspace);
        model.script = model.script.as_deref().map(|it| real(it, "model.script")).transpose()?;
        if model.provider != Provider::Script {
            (model.api_key, model.base_url) = (model.key_source(), Some(model.endpoint().into()));
        }
    }
    let Settings { sandbox, mcp, plugins, setup, finish, .. } = &mut settings;
    let own = [
        ("sandbox.read", &mut sandbox.read),
        ("sandbox.write", &mut sandbox.write),
        ("plugins", plugins),
    ];
    let theirs = mcp.values_mut().flat_map(|it| [&mut it.read, &mut it.write, &mut it.pin]);
    let commands = setup.iter_mut().map(|it| ("setup", it));
    let commands = commands.chain(finish.iter_mut().map(|it| ("finish", it)));
    let commands = commands.flat_map(|(key, it)| [(key, &mut it.read), (key, &mut it.write)]);
    for (key, named) in own.into_iter().chain(commands).chain(theirs.map(|it| ("mcp", it))) {
        *named =
            named.iter().map(|it| paths::real(&workspace, it, key)).collect::<Result<_, _>>()?;
        // A fresh copy is the job's own, and is judged as its original.
        named.retain(|it| original.is_none() || !it.starts_with(&workspace));
    }
    settings.copied_from.take_if(|_| original.is_some());
    Ok(Settings { workspace: original.unwrap_or(workspace), ..settings })
}

/// Whether this user can change nothing in or above `folder`, with or without a sandbox.
fn is_out_of_reach(folder: &Path) -> bool {
    let files = folder
        .read_dir()
        .is_ok_and(|mut all| all.all(|it| it.is_ok_and(|it| os::is_out_of_reach(&it.path()))));
    files && folder.ancestors().all(os::is_out_of_reach)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_that_names_no_address_or_key_is_judged_by_those_that_it_would_get() {
        let job =
            Job::new("Work.").workspace("/").model(ModelSettings::new(Provider::default(), "a"));
        let refused = |ceiling: &str| {
            let settings = format!("[ceiling]\nworkspaces = ['/']\n{ceiling}");
            let job_rules =
                JobRules::new(&flyball_policies::document::from_toml(&settings).unwrap());
            job_rules.unwrap().admit(&job.settings).unwrap_err().key
        };
        assert_eq!(refused("key_sources = ['env:OPENAI_API_KEY']"), "model.base_url");
        assert_eq!(refused("model_endpoints = ['https://api.openai.com/v1']"), "model.api_key");
    }
}
