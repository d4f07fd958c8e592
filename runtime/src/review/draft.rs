//! A policy and a sandbox, put together from what recorded calls need.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use flyball_actors::gate::Recorded;
use flyball_policies::boundary::{Access, Boundary};
use flyball_policies::document::{self, Fault};
use flyball_policies::manifest::SideEffect;
use flyball_policies::network::{Domain, Domains, is_public};
use flyball_policies::policy::{CallFacts, CompiledPolicy, Condition, Grant, Policy, narrowest};
use flyball_policies::taint;
use flyball_policies::tier::Tier;
use flyball_policies::verdict::{Decision, Verdict};
use serde_json::Value;
use url::{Host, Url};

use super::copies::names_copy;
use super::transcript::Transcript;
use crate::settings::SandboxSettings;

/// One thing that a suggestion can hold. It is left out if it would let a denied call run.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum SuggestedRule {
    Tool(String),
    /// A grant. Its conditions are written as JSON, which can be ordered.
    Grant {
        tool: String,
        path: Option<String>,
        command: Option<String>,
        when: String,
    },
    Read(PathBuf),
    Write(PathBuf),
    Host(String),
    Trusted(String),
}

/// A call that was allowed or approved.
pub(super) struct AllowedCall<'a> {
    pub(super) job: usize,
    pub(super) call: &'a Recorded,
    pub(super) needs: Vec<SuggestedRule>,
    /// Why no grant can be written for the call, if none can.
    pub(super) no_grant: Option<&'static str>,
}

pub(super) struct SuggestionDraft<'a> {
    jobs: &'a [Transcript],
    pub(super) allowed_calls: Vec<AllowedCall<'a>>,
    /// What is needed apart from any one call: by commands, and by the processes that they leave.
    job_wide: BTreeSet<SuggestedRule>,
    pub(super) banned: BTreeSet<SuggestedRule>,
}

const REDACTED: &str = "a grant for it would hold a redacted value";
const IN_COPY: &str = "a grant for it would name the fresh copy, which the next run does not have";
const NOT_UNDERSTOOD: &str = "only a grant of the whole tool would cover it: it has a redirect, \
    a variable or something else that a narrow grant cannot express";

impl<'a> SuggestionDraft<'a> {
    pub(super) fn new(jobs: &'a [Transcript], state: &Path) -> Result<Self, Fault> {
        let (mut allowed_calls, mut job_wide) = (Vec::new(), BTreeSet::new());
        for (job, transcript) in jobs.iter().enumerate() {
            let places = NeededPaths::new(transcript, state)?;
            job_wide.extend(job_wide_needs(transcript)?);
            for call in transcript.calls.iter().filter(|call| call.outcome == Decision::Allow) {
                let mut needs = vec![SuggestedRule::Tool(call.subject.tool.clone())];
                needs.extend(hosts(call));
                let no_grant = if is_redacted(transcript, call) {
                    Some(REDACTED)
                } else {
                    needs.extend(places.of(call));
                    let facts = CallFacts { paths: &call.paths, arguments: &call.arguments };
                    let grants =
                        narrowest(&call.subject.tool, facts, &transcript.settings.workspace);
                    let own = conditions(transcript, call);
                    let grants = grants.map(|grants| {
                        Vec::from_iter(grants.into_iter().map(|mut grant| {
                            grant.when = own.clone().into_iter().chain(grant.when).collect();
                            grant
                        }))
                    });
                    match grants {
                        Some(grants) if grants.iter().any(|it| names_copy(transcript, it)) => {
                            Some(IN_COPY)
                        }
                        Some(grants) => {
                            needs.extend(grants.iter().map(SuggestedRule::of));
                            None
                        }
                        None => Some(NOT_UNDERSTOOD),
                    }
                };
                allowed_calls.push(AllowedCall { job, call, needs, no_grant });
            }
        }
        Ok(Self { jobs, allowed_calls, job_wide, banned: BTreeSet::new() })
    }

    /// The allowed calls whose tools are still in the draft.
    fn open(&self) -> impl Iterator<Item = &AllowedCall<'a>> {
        self.allowed_calls
            .iter()
            .filter(|allowed_call| !self.banned.contains(&allowed_call.needs[0]))
    }

    /// Each rule that is still in the draft, with the number of calls that need it.
    fn needs(&self) -> BTreeMap<&SuggestedRule, usize> {
        let mut needs = BTreeMap::new();
        let all = self.open().flat_map(|allowed_call| &allowed_call.needs).chain(&self.job_wide);
        for need in all.filter(|need| !self.banned.contains(need)) {
            *needs.entry(need).or_default() += 1;
        }
        needs
    }

    pub(super) fn build(&self) -> Result<(Policy, SandboxSettings), Fault> {
        let tiers = self
            .open()
            .map(|allowed_call| Tier::lowest_for(allowed_call.call.manifest.side_effect));
        let mut policy = Policy::new(tiers.max().unwrap_or_default());
        if self.jobs.iter().any(|job| job.settings.policy.on_taint == Decision::Deny) {
            policy.on_taint = Decision::Deny;
        }
        let bare = CompiledPolicy::new(policy.clone(), Path::new("/"))?;
        let asks = |allowed_call: &&AllowedCall<'_>| {
            bare.judge(&allowed_call.call.manifest, CallFacts::default()).decision == Decision::Ask
        };
        let asking: BTreeSet<_> =
            self.open().filter(asks).map(|it| &it.call.subject.tool).collect();
        let mut sandbox = self.carried_over();
        for need in self.needs().into_keys().cloned() {
            match need {
                SuggestedRule::Tool(tool) => policy.allow_tools.push(tool),
                SuggestedRule::Grant { tool, path, command, when } if asking.contains(&tool) => {
                    let mut grant = Grant::tool(tool);
                    (grant.path, grant.command) = (path, command);
                    grant.when = document::from_json(&when)?;
                    policy.grants.push(grant);
                }
                SuggestedRule::Grant { .. } => {}
                SuggestedRule::Read(path) => sandbox.read.push(path),
                SuggestedRule::Write(path) => sandbox.write.push(path),
                SuggestedRule::Trusted(host) => policy.trusted_domains.push(host),
                SuggestedRule::Host(host) => sandbox.allowed_domains.push(host),
            }
        }
        Ok((policy, sandbox))
    }

    /// The last job's limits, all that any job hid or protected, and the variables of commands.
    fn carried_over(&self) -> SandboxSettings {
        let last = self.jobs.last().map(|job| job.settings.sandbox.clone()).unwrap_or_default();
        let (mut deny, mut protect, mut env) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        for job in self.jobs {
            let (sandbox, workspace) = (&job.settings.sandbox, &job.settings.workspace);
            deny.extend(sandbox.deny.iter().cloned());
            let writable = |path: &&PathBuf| {
                !sandbox.write.is_empty() || workspace.join(path).starts_with(workspace)
            };
            protect.extend(sandbox.protect.iter().filter(writable).map(|it| from(workspace, it)));
            env.extend(sandbox.env.iter().filter(|_| job.ran_commands).cloned());
        }
        SandboxSettings {
            read: Vec::new(),
            write: Vec::new(),
            allowed_domains: Vec::new(),
            deny: deny.into_iter().collect(),
            protect: protect.into_iter().collect(),
            env: env.into_iter().collect(),
            ..last
        }
    }

    /// What to leave out so that `denied` no longer runs, at the least cost to the other calls.
    pub(super) fn cause(
        &self,
        job: &Transcript,
        denied: &Recorded,
        now: &Verdict,
        policy: &Policy,
    ) -> SuggestedRule {
        let needs = self.needs();
        let holds = |root: &Path| {
            denied.paths.iter().any(|it| it.starts_with(job.settings.workspace.join(root)))
        };
        let opens = |need: &&SuggestedRule| matches!(need, SuggestedRule::Read(root) | SuggestedRule::Write(root) if holds(root));
        let places = needs.keys().copied().filter(opens).cloned();
        let grants = now.rule.split('+').filter_map(|rule| {
            let index: usize = rule.strip_prefix("grants[")?.strip_suffix(']')?.parse().ok()?;
            policy.grants.get(index).map(SuggestedRule::of)
        });
        let hosts = urls(denied).flat_map(|host| match denied.verdict.rule.as_str() {
            taint::RULE => Some(SuggestedRule::Trusted(host)),
            rule => rule.starts_with("boundary:").then_some(SuggestedRule::Host(host)),
        });
        let causes = places.chain(grants).chain(hosts).filter(|need| needs.contains_key(need));
        let least = causes.min_by_key(|need| needs.get(need));
        least.unwrap_or_else(|| SuggestedRule::Tool(denied.subject.tool.clone()))
    }

    /// What to leave out so that a refused connection, which `entry` now allows, is refused again.
    pub(super) fn cause_of_connection(&self, entry: String) -> SuggestedRule {
        let trust = SuggestedRule::Trusted(entry.clone());
        if self.needs().contains_key(&trust) { trust } else { SuggestedRule::Host(entry) }
    }
}

impl SuggestedRule {
    fn of(grant: &Grant) -> Self {
        let Grant { tool, path, command, when, .. } = grant.clone();
        Self::Grant { tool, path, command, when: serde_json::json!(when).to_string() }
    }
}

/// The grants of the job's own that set conditions on the tool of `call`.
fn conditional<'a>(job: &'a Transcript, call: &'a Recorded) -> impl Iterator<Item = &'a Grant> {
    let grants = job.settings.policy.grants.iter();
    grants.filter(|it| it.tool == call.subject.tool && !it.when.is_empty())
}

fn argument<'a>(arguments: &'a Value, path: &str) -> &'a Value {
    path.split('.').fold(arguments, |value, name| &value[name])
}

/// The job's own conditions if `call` met them, and otherwise its values for the arguments that
/// they name.
fn conditions(job: &Transcript, call: &Recorded) -> BTreeMap<String, Condition> {
    if let Some(met) = conditional(job, call).find(|it| it.is_met_by(&call.arguments)) {
        return met.when.clone();
    }
    let exactly = |name: &String| match argument(&call.arguments, name).clone() {
        Value::Null => None,
        Value::Array(items) => Some((name.clone(), Condition::one_of(items))),
        value => Some((name.clone(), Condition::one_of([value]))),
    };
    conditional(job, call).flat_map(|it| it.when.keys()).filter_map(exactly).collect()
}

fn is_redacted(job: &Transcript, call: &Recorded) -> bool {
    let (raw, shown) = (&call.arguments, job.shown(call));
    let mut named = conditional(job, call).flat_map(|it| it.when.keys());
    raw["command"] != shown["command"]
        || named.any(|name| argument(raw, name) != argument(shown, name))
            && !conditional(job, call).any(|it| it.is_met_by(raw))
        || !call.manifest.paths_in(raw).eq(call.manifest.paths_in(shown))
}

fn from(workspace: &Path, path: &Path) -> PathBuf {
    path.strip_prefix(workspace).unwrap_or(path).to_owned()
}

/// A host and port, written as a verdict names its entry.
fn entry(host: &str, port: u16) -> Option<String> {
    format!("{host}:{port}").parse::<Domain>().ok().map(|entry| entry.to_string())
}

/// The hosts that the call's arguments name.
fn urls(call: &Recorded) -> impl Iterator<Item = String> {
    call.arguments["url"].as_str().into_iter().filter_map(|url| {
        let url = Url::parse(url).ok()?;
        entry(url.host_str()?, url.port_or_known_default()?)
    })
}

/// Each host that the call names or reached, and trust in it if taint would be in the way.
fn hosts(call: &Recorded) -> Vec<SuggestedRule> {
    let reached = call.connections.iter().filter(|it| it.verdict.decision == Decision::Allow);
    let named = urls(call).filter(|_| call.manifest.side_effect != SideEffect::None);
    let hosts = reached.filter_map(|it| entry(&it.host, it.port)).chain(named);
    // Trust in a host does nothing for a tool whose every call can send data out.
    let trusted = call.needs_trust() && !call.manifest.open_world;
    let needs = |host: String| {
        [trusted.then(|| SuggestedRule::Trusted(host.clone())), Some(SuggestedRule::Host(host))]
    };
    hosts.flat_map(needs).flatten().collect()
}

/// The hosts of the job's own lists that it reached, and the places that its commands could use.
fn job_wide_needs(job: &Transcript) -> Result<Vec<SuggestedRule>, Fault> {
    let (own, mut needs) = (&job.settings.sandbox, Vec::new());
    let allowed = own.domains()?;
    let rules = CompiledPolicy::new(job.settings.policy.clone(), &job.settings.workspace)?;
    for (name, port) in &job.reached {
        let Ok(host) = Host::parse(name) else { continue };
        let lists = |domains: &Domains| domains.check_host(&host, *port).is_ok();
        let Some(exact) = entry(name, *port).filter(|_| lists(&allowed)) else { continue };
        // Without the trust, a command that reaches the host would taint the job.
        if job.ran_commands && lists(rules.trusted()) {
            needs.push(SuggestedRule::Trusted(exact.clone()));
        }
        needs.push(SuggestedRule::Host(exact));
        if matches!(host, Host::Domain(_)) {
            needs.extend(
                own.allowed_domains
                    .iter()
                    .filter_map(|it| private(it, *port))
                    .map(SuggestedRule::Host),
            );
        }
    }
    if job.ran_commands {
        needs.extend(own.read.iter().cloned().map(SuggestedRule::Read));
        needs.extend(own.write.iter().cloned().map(SuggestedRule::Write));
    }
    Ok(needs)
}

/// `listed` on `port`, if it is a private address there. A name may have led to it.
fn private(listed: &str, port: u16) -> Option<String> {
    let address = listed.strip_suffix(&format!(":{port}")).unwrap_or(listed);
    let ip = address.trim_matches(['[', ']']).parse().ok().filter(|ip| !is_public(*ip))?;
    Some(SocketAddr::new(ip, port).to_string())
}

/// What one job's calls need beyond the workspace.
struct NeededPaths<'a> {
    job: &'a Transcript,
    /// What the job's calls can reach without a further entry.
    open: Boundary,
    /// The job's own `write` entries, resolved.
    writable: Vec<PathBuf>,
}

impl<'a> NeededPaths<'a> {
    fn new(job: &'a Transcript, state: &Path) -> Result<Self, Fault> {
        let (own, workspace) = (&job.settings.sandbox, &job.settings.workspace);
        let kept = if job.ran_commands { own.clone() } else { SandboxSettings::default() };
        let open = kept.confinement(kept.rules(workspace, state)?)?.boundary;
        Ok(Self { job, open, writable: own.rules(workspace, state)?.write })
    }

    fn of(&self, call: &Recorded) -> Vec<SuggestedRule> {
        let (own, workspace) = (&self.job.settings.sandbox, &self.job.settings.workspace);
        let closed = call.paths.iter().filter(|path| self.open.check(path, call.access).is_err());
        let needed = |path: &PathBuf| {
            // A file is replaced by way of a draft beside it, so the job's own entry is kept.
            let entries = self.writable.iter().zip(&own.write);
            let entry = entries.filter(|(root, _)| path.starts_with(root)).max_by_key(|it| it.0);
            match (call.access, entry) {
                (Access::Write, Some((_, entry))) => SuggestedRule::Write(entry.clone()),
                (Access::Write, None) => SuggestedRule::Write(path.parent().unwrap_or(path).into()),
                _ => SuggestedRule::Read(from(workspace, path)),
            }
        };
        closed.map(needed).collect()
    }
}
