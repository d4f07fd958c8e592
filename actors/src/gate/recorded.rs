//! Reads each call back from a job's journal, with everything that its verdict depended on.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use flyball_policies::boundary::Access;
use flyball_policies::manifest::Manifest;
use flyball_policies::taint::{self, Taint};
use flyball_policies::verdict::{Decision, Verdict};
use serde_json::{Value, json};

use crate::actor::policy::taint_delta_of;
use crate::journal::{JobLog, TimedRecord};
use crate::record::Record;
use crate::record::approval::ApprovalOutcome;
use crate::record::call::{CallId, Subject};
use crate::record::notice::Notice;
use crate::run::tool::{BoundTool, CheckedCall};

/// The prefixes of the rules by which a policy, a boundary or a remembered answer denies. Any other
/// refusal, such as a budget's, came before the policy was asked.
const JUDGED: &[&str] =
    &["deny_tools", "allow_tools", "tier:", "boundary:", "remembered:", "on_taint"];

/// A call on a job's record, with all that its verdict rested on.
#[derive(Clone, Debug)]
pub struct Recorded {
    pub subject: Subject,
    pub arguments: Value,
    pub manifest: Arc<Manifest>,
    pub access: Access,
    /// What the call's paths resolved to at the time.
    pub paths: Vec<PathBuf>,
    pub(super) resolution: PathResolution,
    /// The job's taint when the call was judged.
    pub(super) taint: Arc<Taint>,
    /// The last verdict on the call that did not come from an approver.
    pub verdict: Verdict,
    /// The final decision on the call, or `Ask` if there never was one.
    pub outcome: Decision,
    pub started: bool,
    pub connections: Vec<Connection>,
}

/// How a call's paths were resolved.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum PathResolution {
    AsWritten,
    ThroughLinks,
    Unresolved,
}

/// A host that a call asked for.
#[derive(Clone, Debug, PartialEq)]
pub struct Connection {
    pub host: String,
    pub port: u16,
    pub verdict: Verdict,
}

/// The paths in a call's arguments as they would resolve if there were no links.
pub(super) fn as_written(workspace: &Path, manifest: &Manifest, arguments: &Value) -> Vec<PathBuf> {
    let plain = |(_, path): (_, &str)| {
        let mut reached = PathBuf::new();
        for part in workspace.join(path).components() {
            if part == Component::ParentDir { _ = reached.pop() } else { reached.push(part) }
        }
        reached
    };
    manifest.paths_in(arguments).map(plain).collect()
}

impl BoundTool {
    /// Records the parts of the manifest that a verdict can depend on, at the tool's first call in
    /// a run.
    pub(super) fn declare(&self, log: &JobLog) {
        if self.declared.swap(true, Ordering::Relaxed) {
            return;
        }
        let mut manifest = Box::new(self.manifest().clone());
        (manifest.input_schema, manifest.output_schema) = (json!({ "type": "object" }), None);
        manifest.description.clone_from(&manifest.name);
        manifest.summary.clear();
        manifest.metadata.clear();
        log.append(Record::ToolDeclared { manifest, access: self.path_use().1 });
    }
}

impl CheckedCall {
    /// Records what the call's paths resolved to, if that cannot be told from its arguments.
    pub(super) fn note_links(&self, log: &JobLog, resolved: bool) {
        let workspace = self.tool.workspace.boundary().workspace();
        if !resolved || self.paths != as_written(workspace, self.tool.manifest(), &self.arguments) {
            let paths = self.paths.iter().map(|path| path.to_string_lossy().into_owned());
            let (call, paths) = (self.subject.call.clone(), resolved.then(|| paths.collect()));
            log.append(Record::CallResolved { call, paths });
        }
    }
}

#[derive(Default)]
struct RecordReader<'a> {
    workspace: PathBuf,
    tools: HashMap<&'a str, (Arc<Manifest>, Access)>,
    calls: Vec<Recorded>,
    places: HashMap<&'a CallId, usize>,
    requests: HashMap<&'a str, &'a CallId>,
    running: Vec<usize>,
    taint: Arc<Taint>,
    /// The last call in a worker, whose processes may outlive it.
    last_worker: Option<usize>,
}

impl Recorded {
    /// The calls of `past` that a policy judged, in order.
    pub fn all(past: &[TimedRecord]) -> Vec<Self> {
        let mut reading = RecordReader::default();
        past.iter().for_each(|timed| reading.apply(&timed.record));
        reading.calls.retain(|call| !call.verdict.rule.is_empty());
        reading.calls
    }

    /// Whether the default taint policy would have kept the call from hosts that are not trusted.
    pub fn needs_trust(&self) -> bool {
        match self.manifest.in_process {
            true => self.taint.is_tainted() && self.verdict.rule != taint::KNOWN_URL_RULE,
            false => self.taint.narrows_commands(Decision::Ask),
        }
    }

    /// The remembered answer that decided the call, if one did.
    pub fn remembered(&self) -> Option<Verdict> {
        Some(self.verdict.clone()).filter(|it| it.rule.starts_with("remembered:"))
    }
}

impl<'a> RecordReader<'a> {
    fn apply(&mut self, record: &'a Record) {
        if let Some(news) = taint_delta_of(record, &self.taint) {
            Arc::make_mut(&mut self.taint).absorb(&news);
        }
        let taint = Arc::clone(&self.taint);
        match record {
            Record::JobStarted { workspace, .. } => self.workspace.clone_from(workspace),
            Record::JobResumed { .. } => self.running.clear(),
            Record::ToolDeclared { manifest, access } => {
                self.tools.insert(&manifest.name, (Arc::new(Manifest::clone(manifest)), *access));
            }
            Record::CallRequested { subject, arguments, .. } => self.requested(subject, arguments),
            Record::CallReviewed { subject, arguments: Some(arguments), .. } => {
                let workspace = self.workspace.clone();
                self.change(&subject.call, |call| {
                    call.paths = as_written(&workspace, &call.manifest, arguments);
                    (call.arguments, call.resolution) =
                        (arguments.clone(), PathResolution::AsWritten);
                });
            }
            Record::CallResolved { call, paths } => self.change(call, |call| match paths {
                Some(paths) => {
                    (call.paths, call.resolution) =
                        (paths.iter().map(PathBuf::from).collect(), PathResolution::ThroughLinks);
                }
                None => call.resolution = PathResolution::Unresolved,
            }),
            Record::CallDecided { subject, verdict } => self.change(&subject.call, |call| {
                // A remembered verdict after an ask is the answer to the call's own request.
                let asked = call.verdict.decision == Decision::Ask && !call.verdict.rule.is_empty();
                let answered = verdict.rule.starts_with("approval:")
                    || (asked && verdict.rule.starts_with("remembered:"));
                let judged = JUDGED.iter().any(|start| verdict.rule.starts_with(start));
                if answered {
                    call.outcome = verdict.decision;
                } else if judged || verdict.decision != Decision::Deny {
                    (call.verdict, call.outcome) = (verdict.clone(), verdict.decision);
                    call.taint = taint;
                }
            }),
            Record::ApprovalRequested(it) => _ = self.requests.insert(&it.id, &it.call),
            // A parked job can have its answer on record with no decision after it yet.
            Record::ApprovalEnded { id, outcome, .. } => {
                let decision = match outcome {
                    ApprovalOutcome::Granted => Decision::Allow,
                    ApprovalOutcome::Withdrawn => return,
                    _ => Decision::Deny,
                };
                if let Some(call) = self.requests.get(id.as_str()) {
                    self.change(call, |call| call.outcome = decision);
                }
            }
            Record::CallStarted { subject, .. } => {
                let Some(&place) = self.places.get(&subject.call) else {
                    // The call is a command of the job's author, which no policy judges.
                    self.last_worker = None;
                    return;
                };
                self.calls[place].started = true;
                self.running.push(place);
                if !self.calls[place].manifest.in_process {
                    self.last_worker = Some(place);
                }
            }
            Record::CallFinished { subject, .. } => {
                self.running.retain(|place| self.calls[*place].subject.call != subject.call);
            }
            Record::SandboxNoticed(Notice::Connection { host, port, allowed, rule }) => {
                let decision = if *allowed { Decision::Allow } else { Decision::Deny };
                let verdict = Verdict::new(decision, rule);
                self.connected(Connection { host: host.clone(), port: *port, verdict });
            }
            _ => {}
        }
    }

    fn requested(&mut self, subject: &'a Subject, arguments: &Value) {
        let Some((manifest, access)) = self.tools.get(subject.tool.as_str()) else { return };
        // A resume brings an open call to the gate again.
        if *self.places.entry(&subject.call).or_insert(self.calls.len()) == self.calls.len() {
            self.calls.push(Recorded {
                subject: subject.clone(),
                arguments: arguments.clone(),
                manifest: Arc::clone(manifest),
                access: *access,
                paths: as_written(&self.workspace, manifest, arguments),
                resolution: PathResolution::AsWritten,
                taint: Arc::default(),
                verdict: Verdict::new(Decision::Ask, ""),
                outcome: Decision::Ask,
                started: false,
                connections: Vec::new(),
            });
        }
    }

    /// Attributes a connection to a call, which the sandbox's notice does not name. Of the calls
    /// that run together, the one whose URL has the host is the likeliest.
    fn connected(&mut self, connection: Connection) {
        let url = |place: &usize| self.calls[*place].arguments["url"].as_str();
        let running = || self.running.iter().rev();
        let maker = running()
            .find(|it| url(it).is_some_and(|url| url.contains(&connection.host)))
            .or_else(|| running().find(|it| url(it).is_some()));
        if let Some(place) = maker.copied().or(self.last_worker)
            && !self.calls[place].connections.contains(&connection)
        {
            self.calls[place].connections.push(connection);
        }
    }

    fn change(&mut self, call: &CallId, change: impl FnOnce(&mut Recorded)) {
        if let Some(place) = self.places.get(call) {
            change(&mut self.calls[*place]);
        }
    }
}
