//! The records of the journal, and the types within them. These shapes are the store's format: any
//! change but a new variant or a new field with a default needs a new version of it.
//!
//! This folder must not know any other folder of the crate.

pub mod approval;
pub mod attempt;
mod audited;
pub mod briefing;
pub mod call;
pub mod conversation;
pub mod ending;
pub mod entry;
mod explanation;
pub mod file_view;
pub mod hash;
pub mod image;
pub mod notice;
pub mod outside;
mod places;
pub mod protection;
pub mod provenance;
pub(crate) mod redact;
pub mod service;
mod size;
pub mod transmission;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

pub use self::size::json_size;
use flyball_policies::boundary::{Access, Violation};
use flyball_policies::budget::Limit;
use flyball_policies::manifest::Manifest;
use flyball_policies::placeholder::HeldValue;
use flyball_policies::policy::Policy;
use flyball_policies::privacy::{Class, Classed, Tally, Tracked};
use flyball_policies::provenance::Checksum;
use flyball_policies::taint::TaintDelta;
use flyball_policies::verdict::Verdict;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::audited::AuditLevel;
use crate::record::approval::{ApprovalOutcome, ApprovalRequest, Remembered};
use crate::record::attempt::{Attempt, Sender};
use crate::record::briefing::Briefing;
use crate::record::call::{CallId, CallResult, Subject};
use crate::record::conversation::{Message, Usage};
use crate::record::ending::Ending;
use crate::record::file_view::FileUse;
use crate::record::hash::Hash;
use crate::record::notice::Notice;
use crate::record::outside::{GivenReply, WaitingCall};
use crate::record::protection::Protection;
use crate::record::service::{Firing, JobOrigin, ScheduleFile};
use crate::record::transmission::Outgoing;

/// One fact. Its variant is the entry's `type`, and its fields are the entry's `data`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    /// A job began. `key` is unique to it among all stores, and the idempotency keys of its calls
    /// start with it.
    JobStarted {
        name: String,
        scope: Option<String>,
        workspace: PathBuf,
        key: String,
        settings: Value,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        origin: Option<JobOrigin>,
    },
    /// A job goes on. `changes` are the keys that were set, and `settings` are present if there are
    /// any.
    JobResumed {
        changes: Vec<String>,
        settings: Option<Value>,
    },
    JobEnded(Ending),
    ModelBriefed(Box<Briefing>),
    /// The run's own span, to which the next run links.
    RunTraced {
        traceparent: String,
    },
    CancelRequested {},
    /// A message that waits for its turn.
    MessageReceived {
        message: Arc<Message>,
    },
    /// A message from outside the run, which the run takes before its next request.
    MessagePosted {
        message: Arc<Message>,
    },
    TurnStarted {
        turn: u64,
        message: Arc<Message>,
        #[serde(default)]
        by: Sender,
    },
    /// A message within a turn. `number` counts from 1 in its conversation, and `limit` is the
    /// budget that it warns of.
    MessageAdded {
        #[serde(rename = "within", default, skip_serializing_if = "Option::is_none")]
        delegate: Option<CallId>,
        number: u64,
        message: Arc<Message>,
        by: Sender,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        limit: Option<Limit>,
    },
    /// The most that a request can use. Under a limit on cost or tokens this is on disk before the
    /// request is sent, and it counts as spent if the request is never settled.
    CostReserved(Attempt),
    /// The job's running time so far, by which a run that crashes is counted.
    Heartbeat {
        running_ms: u64,
    },
    /// An attempt failed, and with it the last `tries` at this request to this model. `usage` is
    /// what this attempt may have used.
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
    /// The hooks have seen the messages that are new since the last reply. `text` takes the place of those that
    /// are no results, and with `is_refused` the results are withheld too.
    RequestReviewed {
        #[serde(rename = "within", default, skip_serializing_if = "Option::is_none")]
        delegate: Option<CallId>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        text: Option<String>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_refused: bool,
    },
    /// A hook did more than observe.
    HookActed {
        point: String,
        action: String,
        #[serde(default, skip_serializing_if = "String::is_empty")]
        reason: String,
    },
    /// From the next request on, this agent leads the job's own conversation. `None` is the job's own prompt and model.
    AgentChosen {
        agent: Option<String>,
    },
    /// The job takes up the conversation that the job `from` had before one of its steps.
    JobBranched {
        from: String,
        before_step: u64,
    },
    /// The next message of the conversation that a branched job takes over.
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

    /// A tool's manifest, recorded before its first call in a run. `access` is what it does with
    /// its paths.
    ToolDeclared {
        manifest: Box<Manifest>,
        access: Access,
    },
    /// A call's paths led through links to `paths`, or could not be resolved.
    CallResolved {
        call: CallId,
        paths: Option<Vec<String>>,
    },
    /// A call that counts against no budget: a command of the job's author, such as `until`, or the
    /// repeat of a deferred call.
    CommandRequested {
        #[serde(flatten)]
        subject: Subject,
        arguments: Value,
    },
    /// A call came to the gate. If `over_budget` names a limit that it would have passed, it is not
    /// counted.
    CallRequested {
        #[serde(flatten)]
        subject: Subject,
        arguments: Value,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        over_budget: Option<Limit>,
    },
    /// The hooks or an approver have seen the call, and may have given it other `arguments`, or refused it. `by` is
    /// `hook`, or the rule of the approval.
    CallReviewed {
        #[serde(flatten)]
        subject: Subject,
        by: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        arguments: Option<Value>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        refusal: Option<String>,
    },
    CallDecided {
        #[serde(flatten)]
        subject: Subject,
        #[serde(flatten)]
        verdict: Verdict,
    },
    /// The intent to run a call. It is on disk before a call that changes anything starts.
    CallStarted {
        #[serde(flatten)]
        subject: Subject,
        in_process: bool,
    },
    ReplyAwaited(Box<WaitingCall>),
    /// Only the entry's raw data has the text, since only the job's run can redact it.
    ReplyGiven(GivenReply),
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
    /// A file tool read or changed `path` in `step` of a conversation. `owner` is the call of the
    /// delegate or tool whose conversation that is, unless it is the job's own.
    FileUsed {
        #[serde(rename = "within", default, skip_serializing_if = "Option::is_none")]
        owner: Option<CallId>,
        step: u64,
        path: String,
        used: FileUse,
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
    /// New placeholders were given out. Their values are only in the entry's raw data.
    ValuesHeld {
        values: Vec<HeldValue>,
    },
    /// What `warn` mode has let through on one `side`: `input` or `output`.
    ValuesPassed {
        side: String,
        found: Tally,
    },
    TakenIn(TaintDelta),
    /// From here on, the job may hold content of this class.
    ClassedRead {
        class: Class,
    },
    /// The files that had an automatic class as a run began, and where the job's own classes led.
    ClassesFound {
        automatic: Vec<Classed>,
        resolved: Vec<(PathBuf, PathBuf)>,
        /// The tracked files, as they were when the job first started.
        #[serde(default, skip_serializing_if = "Tracked::is_empty")]
        tracked: Tracked,
    },
    FolderClassed(Classed),

    /// A capture of what `call` may change, taken before it starts.
    WorkspaceCaptured {
        call: CallId,
        capture: Hash,
    },
    /// What `call` changed. If it was cut short, the changes were `seen_late` and may not all be
    /// its work.
    WorkspaceChanged {
        call: CallId,
        paths: usize,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        changes: Option<Hash>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        seen_late: bool,
        /// The last part of the change log that this and earlier records hold, if the log saw the changes.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        log_part: Option<u64>,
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
    /// The grant that follows is for these arguments, and not for those that were asked about.
    ApprovalEdited {
        id: String,
        arguments: Value,
    },
    ApprovalEnded {
        id: String,
        tool: String,
        #[serde(flatten)]
        outcome: ApprovalOutcome,
    },
    /// The request `id` got no answer in time. Its call is refused, and the request stays open.
    ApprovalDeferred {
        id: String,
        call: CallId,
    },
    /// `call` is the same as that of the deferred request `id`, and takes that request over. With
    /// `is_repeat`, Flyball made the call, so the model must be told its result.
    ApprovalReused {
        id: String,
        call: CallId,
        is_repeat: bool,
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
    /// A notification was sent, or failed. `notify` is the index of its target among the job's own.
    NoticeSent {
        notify: usize,
        fault: Option<String>,
    },
    /// The fresh copy of a completed job holds no work, but could not be removed.
    CopyNotRemoved {
        cause: String,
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
        origin: JobOrigin,
    },
    ScheduleRead(Box<ScheduleFile>),
    ScheduleRemoved {
        name: String,
    },
    /// A schedule came due. This is on disk before the firing's job starts.
    ScheduleFired {
        name: String,
        #[serde(flatten)]
        firing: Firing,
    },
    SchedulePaused {
        name: String,
    },
    /// The schedule fires again, from the present time on.
    ScheduleResumed {
        name: String,
    },
    /// The clock was set back, so the schedule goes on from the present time.
    ScheduleRewound {
        name: String,
    },
    /// The webhook is told of what comes after this entry.
    WebhookAdded {
        hook: String,
    },
    /// The webhook accepted the delivery of `entry`, or the delivery was given up with a `failure`.
    WebhookSettled {
        hook: String,
        entry: u64,
        attempts: u32,
        failure: Option<String>,
    },

    /// The user consented to run an artifact. In each record about an artifact, `id` names it.
    ConsentGiven {
        id: String,
        source: String,
        files: BTreeMap<PathBuf, Checksum>,
        tools: Vec<String>,
    },
    /// An artifact has changed since the user's consent, so it does not run.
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
    /// The store was filled from a damaged one. Unless it `is_whole`, it may lack further entries too.
    StoreRepaired {
        lost_entries: u64,
        is_whole: bool,
    },
    /// The job may have done more than its entries say, since they come from a repair or a backup.
    EntriesLost {},
    /// What retention leaves of a job.
    JobPruned {
        job: String,
        seq: u64,
        hash: String,
    },
}
