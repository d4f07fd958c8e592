//! How the audit trail files a record: by its source and its level.

use flyball_policies::injection::Severity;
use flyball_policies::named_enum;
use flyball_policies::verdict::Decision;

use super::Record;
use super::attempt::Sender;
use super::call::{CallResult, CallStatus};
use super::ending::{Ending, Status};
use super::notice::Notice;
use super::service::Fired;

named_enum! {
    /// How much an audit entry matters, from least to most.
    pub enum AuditLevel {
        /// Bookkeeping.
        Debug = "debug",
        /// The ordinary course of a job.
        Info = "info",
        /// Something was refused, cut short or restarted.
        Warning = "warning",
        /// A job failed.
        Error = "error",
        /// The runtime itself failed, or a file is not what its checksum says.
        Critical = "critical",
    }
}

impl Record {
    /// The part of Flyball that the record comes from.
    pub(crate) fn source(&self) -> &'static str {
        match self {
            Self::JobStarted { .. } | Self::JobResumed { .. } | Self::JobEnded(_) => "supervisor",
            Self::CancelRequested {} | Self::MessageReceived { .. } | Self::TurnStarted { .. } => {
                "supervisor"
            }
            Self::ActorRestarted { .. } | Self::RuntimeFailed { .. } => "supervisor",
            Self::JobBranched { .. } | Self::MessageInherited { .. } => "supervisor",
            Self::ModelBriefed(_) | Self::AgentChosen { .. } => "supervisor",
            Self::RequestReviewed { .. } | Self::HookActed { .. } => "hook",
            Self::CallReviewed { .. } | Self::ReplyAwaited(_) | Self::ReplyGiven(_) => "gate",
            Self::ApprovalEdited { .. } => "approval",
            Self::ToolDeclared { .. } | Self::CallResolved { .. } => "gate",
            Self::ModelReplied { .. } | Self::RequestMade(_) | Self::RequestFailed { .. } => "door",
            Self::ValuesHeld { .. } | Self::ValuesPassed { .. } => "door",
            Self::TakenIn(_) | Self::ClassedRead { .. } => "policy",
            Self::ClassesFound { .. } | Self::FolderClassed(_) => "policy",
            Self::MessagePosted { .. } | Self::MessageAdded { .. } => "supervisor",
            Self::CommandRequested { .. } | Self::WaitStarted { .. } => "supervisor",
            Self::HistoryCompacted { .. } | Self::ReasoningDropped { .. } => "supervisor",
            Self::AttemptFailed { .. } => "door",
            Self::CostReserved(_) | Self::Heartbeat { .. } => "loop_guard",
            Self::CallRequested { .. } | Self::BudgetReset {} => "loop_guard",
            Self::CallDecided { .. } | Self::BoundaryViolated { .. } | Self::PolicyChanged(_) => {
                "policy"
            }
            Self::CallPostponed { .. } | Self::FileUsed { .. } => "gate",
            Self::CallStarted { .. } | Self::CallFinished { .. } | Self::BoundaryWarned { .. } => {
                "gate"
            }
            Self::RunTraced { .. } => "telemetry",
            Self::ApprovalRequested(_) | Self::ApprovalEnded { .. } => "approval",
            Self::ApprovalDeferred { .. } | Self::ApprovalReused { .. } => "approval",
            Self::AnswerRemembered(_) | Self::AnswerRevoked { .. } => "approval",
            Self::RateWaited { .. } | Self::RateReset { .. } => "rate_limiter",
            Self::ValuesRevealed { .. } => "gate",
            Self::NoticeSent { .. } | Self::CopyNotRemoved { .. } => "supervisor",
            Self::WorkerReplaced { .. }
            | Self::ServiceRestarted { .. }
            | Self::SandboxWeakened { .. }
            | Self::SandboxNoticed(_) => "isolation",
            Self::WorkspaceCaptured { .. } | Self::WorkspaceChanged { .. } => "undo",
            Self::UndoStarted { .. } | Self::UndoFinished {} => "undo",
            Self::ServerStarted { .. } | Self::ExtensionFaulted { .. } => "extension",
            Self::ConsentGiven { .. }
            | Self::ConsentLapsed { .. }
            | Self::ArtifactInstalled { .. }
            | Self::ArtifactRemoved { .. }
            | Self::ChecksumMismatched { .. }
            | Self::DownloadRefused { .. }
            | Self::SourceChanged { .. } => "provenance",
            Self::JobHead { .. } | Self::JobPruned { .. } => "audit",
            Self::StoreRepaired { .. } | Self::EntriesLost {} => "audit",
            Self::JobAdopted { .. } | Self::ScheduleFired { .. } => "service",
            Self::ScheduleRead(_) | Self::ScheduleRemoved { .. } => "service",
            Self::ScheduleRewound { .. }
            | Self::SchedulePaused { .. }
            | Self::ScheduleResumed { .. } => "service",
            Self::WebhookAdded { .. } | Self::WebhookSettled { .. } => "service",
        }
    }

    pub(crate) fn level(&self) -> AuditLevel {
        match self {
            Self::RuntimeFailed { .. } => AuditLevel::Critical,
            Self::RunTraced { .. } | Self::FileUsed { .. } => AuditLevel::Debug,
            Self::JobEnded(Ending { halt, .. }) if halt.status == Status::Failed => {
                AuditLevel::Error
            }
            Self::JobEnded(Ending { halt, .. }) if halt.status == Status::Stopped => {
                AuditLevel::Warning
            }
            Self::CallDecided { verdict, .. } if verdict.decision == Decision::Deny => {
                AuditLevel::Warning
            }
            Self::CallFinished { result, .. } if result.status == CallStatus::Unknown => {
                AuditLevel::Warning
            }
            Self::CallFinished { result: CallResult { provenance: Some(it), .. }, .. }
                if it.inspection.severity() >= Some(Severity::Medium) =>
            {
                AuditLevel::Warning
            }
            Self::RequestMade(request) if request.blocked.is_some() => AuditLevel::Warning,
            Self::ValuesPassed { .. } => AuditLevel::Warning,
            Self::BoundaryViolated { .. }
            | Self::BoundaryWarned { .. }
            | Self::WorkerReplaced { .. }
            | Self::ActorRestarted { .. } => AuditLevel::Warning,
            Self::BudgetReset {} | Self::RateReset { .. } => AuditLevel::Warning,
            Self::NoticeSent { fault: Some(_), .. } | Self::ServiceRestarted { .. } => {
                AuditLevel::Warning
            }
            Self::SandboxNoticed(
                Notice::Connection { allowed: true, .. } | Notice::CredentialMade { .. },
            ) => AuditLevel::Info,
            Self::SandboxNoticed(_) | Self::SandboxWeakened { .. } => AuditLevel::Warning,
            Self::ToolDeclared { .. } | Self::MessageInherited { .. } => AuditLevel::Debug,
            Self::ModelBriefed(_) | Self::RequestReviewed { text: None, .. } => AuditLevel::Debug,
            Self::CallReviewed { arguments: None, refusal: None, .. } => AuditLevel::Debug,
            Self::HookActed { action, .. } if action != "rewrite" => AuditLevel::Warning,
            Self::CopyNotRemoved { .. } => AuditLevel::Error,
            Self::ChecksumMismatched { .. } => AuditLevel::Critical,
            Self::StoreRepaired { is_whole: false, .. } | Self::EntriesLost {} => {
                AuditLevel::Critical
            }
            Self::ConsentLapsed { .. }
            | Self::ExtensionFaulted { .. }
            | Self::DownloadRefused { .. } => AuditLevel::Warning,
            Self::AttemptFailed { .. } | Self::MessageAdded { by: Sender::Stuck, .. } => {
                AuditLevel::Warning
            }
            Self::JobHead { .. } | Self::CostReserved(_) | Self::Heartbeat { .. } => {
                AuditLevel::Debug
            }
            Self::ScheduleRewound { .. } => AuditLevel::Warning,
            Self::WorkspaceCaptured { .. } | Self::WorkspaceChanged { paths: 0, .. } => {
                AuditLevel::Debug
            }
            Self::ScheduleRead(read) if read.fault.is_some() => AuditLevel::Warning,
            Self::ScheduleFired { firing, .. } if firing.outcome == Fired::Failed => {
                AuditLevel::Error
            }
            Self::ScheduleFired { firing, .. } if firing.outcome == Fired::Skipped => {
                AuditLevel::Warning
            }
            Self::WebhookSettled { failure: Some(_), .. } => AuditLevel::Warning,
            _ => AuditLevel::Info,
        }
    }
}
