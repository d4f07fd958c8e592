//! What the journal says. These shapes are the store's format: a change needs a new version of it.

mod audited;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use flyball_policies::boundary::{Access, Violation};
use flyball_policies::budget::Limit;
use flyball_policies::manifest::Manifest;
use flyball_policies::placeholder::Held;
use flyball_policies::policy::Policy;
use flyball_policies::privacy::{Class, Classed, Tally};
use flyball_policies::provenance::Checksum;
use flyball_policies::taint::Intake;
use flyball_policies::verdict::Verdict;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::audited::Level;
use crate::attempt::{Attempt, Sender};
use crate::call::{CallId, CallResult, Subject};
use crate::conversation::{Message, Usage};
use crate::ending::Ending;
use crate::question::{ApprovalOutcome, ApprovalRequest, Remembered};
use crate::sandbox::{Notice, Protection};
use crate::served::{Firing, Origin, ScheduleFile};
use crate::transmission::Outgoing;
use crate::undo::Hash;

/// One fact. Its variant is the entry's `type`, and its fields are the entry's `data`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    /// `key` is unique to this job among all stores; the keys of its calls start with it.
    JobStarted {
        name: String,
        scope: Option<String>,
        workspace: PathBuf,
        key: String,
        settings: Value,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        origin: Option<Origin>,
    },
    /// `settings` are present if `changes`, the keys that were set, is not empty.
    JobResumed {
        changes: Vec<String>,
        settings: Option<Value>,
    },
    JobEnded(Ending),
    /// The run's own span, to which the next run links.
    RunTraced {
        traceparent: String,
    },
    CancelRequested {},
    /// A message that waits for its turn.
    MessageReceived {
        message: Arc<Message>,
    },
    /// One that came from outside the run, which takes it before its next request.
    MessagePosted {
        message: Arc<Message>,
    },
    TurnStarted {
        turn: u64,
        message: Arc<Message>,
        #[serde(default)]
        by: Sender,
    },
    /// A message within a turn, counted from 1 in its conversation. The `limit` is the one that it gives notice of.
    MessageAdded {
        #[serde(rename = "within", default, skip_serializing_if = "Option::is_none")]
        delegate: Option<CallId>,
        number: u64,
        message: Arc<Message>,
        by: Sender,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        limit: Option<Limit>,
    },
    /// Under a cost limit, this is on disk before the request is made. Unsettled, it counts as spent.
    CostReserved(Attempt),
    /// The last `tries` at one request to this model have failed. `usage` is what this one may have used.
    AttemptFailed {
        attempt: Attempt,
        tries: u32,
        error: String,
        usage: Usage,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        context_full: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        retry_in_ms: Option<u64>,
    },
    /// `summary` stands for the first `replaced` messages, but for the task and a person's last one.
    HistoryCompacted {
        attempt: Attempt,
        usage: Usage,
        replaced: usize,
        summary: Arc<Message>,
    },
    /// Reasoning of this `format` is no longer sent, since what came before it has changed.
    ReasoningDropped {
        #[serde(rename = "within", default, skip_serializing_if = "Option::is_none")]
        delegate: Option<CallId>,
        format: String,
    },
    WaitStarted {
        call: CallId,
        #[serde(rename = "resume_at")]
        until: Timestamp,
    },
    /// The job takes up the conversation that the job `from` had before one of its steps.
    JobBranched {
        from: String,
        before_step: u64,
    },
    /// The next message of that conversation.
    MessageInherited {
        message: Arc<Message>,
    },
    ModelReplied {
        step: u64,
        message: Arc<Message>,
        usage: Usage,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        cut_off: bool,
        #[serde(default)]
        attempt: Attempt,
    },

    /// The terms of a tool, before its first call in a run: `access` is what it does with its paths.
    ToolDeclared {
        manifest: Box<Manifest>,
        access: Access,
    },
    /// A call's paths led through links to `paths`, or could not be resolved.
    CallResolved {
        call: CallId,
        paths: Option<Vec<String>>,
    },
    /// A command of the job's author, such as `until`. It counts against no budget.
    CommandRequested {
        #[serde(flatten)]
        subject: Subject,
        arguments: Value,
    },
    /// `over_budget` names the limit that the call would have passed. Such a call is not counted.
    CallRequested {
        #[serde(flatten)]
        subject: Subject,
        arguments: Value,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        over_budget: Option<Limit>,
    },
    CallDecided {
        #[serde(flatten)]
        subject: Subject,
        #[serde(flatten)]
        verdict: Verdict,
    },
    /// The intent. It is on disk before a call that changes anything starts.
    CallStarted {
        #[serde(flatten)]
        subject: Subject,
        in_process: bool,
    },
    /// Takes back the last intent: the job halted before the call could start.
    CallPostponed {
        #[serde(flatten)]
        subject: Subject,
    },
    CallFinished {
        #[serde(flatten)]
        subject: Subject,
        #[serde(flatten)]
        result: CallResult,
    },
    BoundaryViolated {
        #[serde(flatten)]
        subject: Subject,
        #[serde(flatten)]
        violation: Violation,
    },
    /// A call's free text names what its rules would refuse. It runs all the same.
    BoundaryWarned {
        #[serde(flatten)]
        subject: Subject,
        #[serde(flatten)]
        violation: Violation,
    },

    RequestMade(Box<Outgoing>),
    RequestFailed {
        number: u64,
        failure: String,
    },
    /// New placeholders. Their values are in the raw data alone.
    ValuesHeld {
        values: Vec<Held>,
    },
    /// What `warn` mode has let through on one `side`: `input` or `output`.
    ValuesPassed {
        side: String,
        found: Tally,
    },
    TakenIn(Intake),
    /// From here on, the job may hold content of this class.
    ClassedRead {
        class: Class,
    },
    /// The files that had an automatic class as a run began, and where the job's own classes led.
    ClassesFound {
        automatic: Vec<Classed>,
        resolved: Vec<(PathBuf, PathBuf)>,
    },
    FolderClassed(Classed),

    /// What `call` may change, as it was before.
    WorkspaceCaptured {
        call: CallId,
        capture: Hash,
    },
    /// What it did change. If it was cut short, that was `seen_late`, and may not all be its work.
    WorkspaceChanged {
        call: CallId,
        paths: usize,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        changes: Option<Hash>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        seen_late: bool,
    },
    /// The intent to go back to before the job, before `before_step`, or with `redo` before the last undo.
    UndoStarted {
        before_step: Option<u64>,
        redo: bool,
        forced: bool,
        paths: usize,
        changes: Option<Hash>,
    },
    UndoFinished {},

    ApprovalRequested(Box<ApprovalRequest>),
    ApprovalEnded {
        id: String,
        tool: String,
        #[serde(flatten)]
        outcome: ApprovalOutcome,
    },
    AnswerRemembered(Remembered),
    AnswerRevoked {
        id: String,
    },

    PolicyChanged(Policy),
    BudgetReset {},
    RateWaited {
        window: String,
        wait_ms: u64,
    },
    RateReset {
        window: String,
    },
    /// The real values of these placeholders went into the call's arguments.
    ValuesRevealed {
        #[serde(flatten)]
        subject: Subject,
        placeholders: Vec<String>,
    },
    /// `notify` is the target's place among the job's own.
    NoticeSent {
        notify: usize,
        fault: Option<String>,
    },
    ServiceRestarted {
        name: String,
        cause: String,
    },
    WorkerReplaced {
        cause: String,
    },
    /// The job runs under `allow_weaker`, without these protections.
    SandboxWeakened {
        lost: Vec<Protection>,
    },
    SandboxNoticed(Notice),
    ActorRestarted {
        actor: String,
        cause: String,
    },
    RuntimeFailed {
        cause: String,
    },

    /// From here on, the job is the service's.
    JobAdopted {
        origin: Origin,
    },
    ScheduleRead(Box<ScheduleFile>),
    ScheduleRemoved {
        name: String,
    },
    /// It is on disk before the firing's job starts.
    ScheduleFired {
        name: String,
        #[serde(flatten)]
        firing: Firing,
    },
    /// The webhook is told of what comes after this entry.
    WebhookAdded {
        hook: String,
    },
    /// It has taken the news of `entry`, or was given up on with a `failure`.
    WebhookSettled {
        hook: String,
        entry: u64,
        attempts: u32,
        failure: Option<String>,
    },

    /// `id` names an artifact, here and in the entries below.
    ConsentGiven {
        id: String,
        source: String,
        files: BTreeMap<PathBuf, Checksum>,
        tools: Vec<String>,
    },
    /// What was pinned has changed, so it does not run.
    ConsentLapsed {
        id: String,
        changes: Vec<String>,
    },
    ServerStarted {
        id: String,
        protocol: String,
        version: Option<String>,
    },
    /// A server or plugin misbehaved, and the job went on.
    ExtensionFaulted {
        id: String,
        text: String,
    },
    ArtifactInstalled {
        id: String,
        source: String,
        sha256: Checksum,
    },
    ArtifactRemoved {
        id: String,
    },
    ChecksumMismatched {
        id: String,
        source: String,
        expected: String,
        found: String,
    },
    DownloadRefused {
        url: String,
    },
    SourceChanged {
        source: String,
        trusted: bool,
    },

    /// Binds a job's chain, up to `seq`, into the store's own.
    JobHead {
        job: String,
        seq: u64,
        hash: String,
    },
    /// What retention leaves of a job.
    JobPruned {
        job: String,
        seq: u64,
        hash: String,
    },
}
