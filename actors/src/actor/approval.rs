//! The ApprovalActor: open requests, their timers, and remembered answers.
//!
//! Requests and answers are in the store, where any process can reach them. A request's id is
//! derived from its call, so sending the request again opens no second one.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use flyball_policies::verdict::Verdict;
use futures_util::FutureExt;
use ractor::{Actor, ActorProcessingErr, ActorRef, RpcReplyPort};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tracing::Instrument;

use crate::bus::address::answer;
use crate::journal::Journal;
use crate::record::Record;
use crate::record::approval::{
    Answer, ApprovalOutcome, ApprovalRequest, MemoryKeys, OnTimeout, Remembered,
};
use crate::record::conversation::is_arguments;
use crate::record::ending::{Halt, ParkReason};
use crate::run::Run;

/// The most calls that wait for an answer at once, in all jobs of this process.
const MAX_WAITING: usize = 4096;
const MAX_PERSON_WAIT: Duration = Duration::from_hours(24);

type ApprovalReply<T> = RpcReplyPort<Result<T, Halt>>;

pub(crate) enum ApprovalMessage {
    /// Looks up the remembered answer for a call. `keys` is called only if any answer is
    /// remembered.
    Recall {
        keys: Arc<dyn Fn() -> MemoryKeys + Send + Sync>,
        reply: ApprovalReply<Option<Verdict>>,
    },
    /// Lists the remembered leading words for the tool that `keys` are of, each with its answer's id.
    RecallCommands { keys: MemoryKeys, reply: ApprovalReply<Vec<(String, String)>> },
    /// Opens a request unless it has been opened, and tells how it ended if it has.
    Open {
        run: Arc<Run>,
        request: Arc<ApprovalRequest>,
        reply: ApprovalReply<Option<ApprovalOutcome>>,
    },
    /// Waits for the end of an open request.
    Await {
        run: Arc<Run>,
        request: Arc<ApprovalRequest>,
        deadline: Instant,
        reply: ApprovalReply<ApprovalOutcome>,
    },
    /// Ends a request that needs no answer any more, and tells if it had one.
    Withdraw { run: Arc<Run>, request: Arc<ApprovalRequest>, reply: ApprovalReply<ApprovalOutcome> },
}

pub(crate) struct ApprovalState {
    remembered: HashMap<String, Remembered>,
    /// Tells when `remembered` may be out of date.
    signal: watch::Receiver<u64>,
    /// The tasks that wait for answers. They are aborted when the actor stops.
    tasks: JoinSet<()>,
}

impl ApprovalState {
    async fn refresh(&mut self, journal: &Journal) -> Result<(), Halt> {
        if self.signal.borrow_and_update().has_changed() {
            let answers = journal.remembered().await.inspect_err(|_| self.signal.mark_changed())?;
            self.remembered =
                answers.into_iter().map(|answer| (answer.id.clone(), answer)).collect();
        }
        Ok(())
    }

    fn commands(&self, keys: &MemoryKeys) -> Vec<(String, String)> {
        let own = self
            .remembered
            .values()
            .filter(|it| !it.commands.is_empty() && it.id == keys.of_commands(&it.commands));
        own.flat_map(|it| it.commands.iter().map(|words| (it.id.clone(), words.clone()))).collect()
    }

    async fn recall(
        &mut self,
        journal: &Journal,
        keys: impl Fn() -> MemoryKeys,
    ) -> Result<Option<Verdict>, Halt> {
        self.refresh(journal).await?;
        if self.remembered.is_empty() {
            return Ok(None);
        }
        let MemoryKeys { call, tool } = keys();
        let found = [tool, call]
            .into_iter()
            .filter_map(|id| Some((self.remembered.get(&id)?.decision, id)));
        Ok(found.max().map(|(decision, id)| Verdict::new(decision, format!("remembered:{id}"))))
    }

    fn spawn<T: Send + 'static>(
        &mut self,
        reply: ApprovalReply<T>,
        work: impl Future<Output = Result<T, Halt>> + Send + 'static,
    ) {
        self.tasks.spawn(async move { answer(reply, work.await) }.in_current_span());
    }
}

async fn open(
    run: Arc<Run>,
    request: Arc<ApprovalRequest>,
) -> Result<Option<ApprovalOutcome>, Halt> {
    let journal = run.log.journal();
    if let Some(outcome) = journal.outcome(&request.id).await? {
        return Ok(Some(outcome));
    }
    // An observer may answer as soon as it hears, so the request is stored first.
    let record = Record::ApprovalRequested(Box::new(ApprovalRequest::clone(&request)));
    run.log.store(&record);
    journal.sync().await?;
    run.log.announce(record);
    Ok(None)
}

async fn wait(
    run: Arc<Run>,
    request: Arc<ApprovalRequest>,
    deadline: Instant,
) -> Result<ApprovalOutcome, Halt> {
    let journal = run.log.journal();
    let mut signal = journal.signal();
    let mut approver = std::pin::pin!(consult(&run, &request));
    let mut timeout = std::pin::pin!(time_out(&run, deadline));
    let answer = loop {
        if let Some(outcome) = journal.outcome(&request.id).await? {
            return Ok(announce(&run, &request, outcome));
        }
        tokio::select! {
            biased;
            halt = run.halted() => return Err(halt),
            answer = &mut approver => break answer,
            () = &mut timeout => match run.config.approval.on_timeout {
                OnTimeout::Park => return Err(Halt::parked(ParkReason::Approval, None)),
                OnTimeout::Defer => return Ok(ApprovalOutcome::TimedOut),
                OnTimeout::Deny | OnTimeout::Stop => break Answer::once(ApprovalOutcome::TimedOut),
            },
            Ok(()) = signal.changed() => {}
        }
    };
    settle(run.clone(), request.clone(), answer).await
}

/// Ends at `deadline`, or later if a person is being asked. A wait for a person is not running time.
async fn time_out(run: &Run, deadline: Instant) {
    let is_asked = || {
        run.config.waits_for_person
            && run.config.approver.as_ref().is_some_and(|it| it.is_attended())
    };
    let _paused = is_asked().then(|| run.clock.waiting());
    sleep_until(deadline).await;
    while is_asked() && deadline.elapsed() < MAX_PERSON_WAIT {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

async fn consult(run: &Run, request: &ApprovalRequest) -> Answer {
    let Some(approver) = &run.config.approver else { return std::future::pending().await };
    let decided = AssertUnwindSafe(approver.decide(request.clone())).catch_unwind().await;
    let decided = decided.ok().filter(|it| it.arguments.as_ref().is_none_or(is_arguments));
    decided.unwrap_or_else(|| Answer::deny("the approver failed"))
}

async fn settle(
    run: Arc<Run>,
    request: Arc<ApprovalRequest>,
    answer: Answer,
) -> Result<ApprovalOutcome, Halt> {
    let outcome = run.log.journal().settle(&request, &answer).await?;
    Ok(announce(&run, &request, outcome))
}

fn announce(run: &Run, request: &ApprovalRequest, outcome: ApprovalOutcome) -> ApprovalOutcome {
    let (id, tool) = (request.id.clone(), request.tool.clone());
    run.log.announce(Record::ApprovalEnded { id, tool, outcome: outcome.clone() });
    outcome
}

#[derive(Clone)]
pub(crate) struct ApprovalActor(pub(crate) Journal);

impl Actor for ApprovalActor {
    type Msg = ApprovalMessage;
    type State = ApprovalState;
    type Arguments = ();

    async fn pre_start(
        &self,
        _: ActorRef<Self::Msg>,
        (): (),
    ) -> Result<ApprovalState, ActorProcessingErr> {
        let mut signal = self.0.signal();
        signal.mark_changed();
        Ok(ApprovalState { remembered: HashMap::new(), signal, tasks: JoinSet::new() })
    }

    async fn handle(
        &self,
        _: ActorRef<Self::Msg>,
        message: Self::Msg,
        state: &mut ApprovalState,
    ) -> Result<(), ActorProcessingErr> {
        while let Some(ended) = state.tasks.try_join_next() {
            ended?;
        }
        match message {
            ApprovalMessage::Recall { keys, reply } => {
                answer(reply, state.recall(&self.0, &*keys).await)
            }
            ApprovalMessage::RecallCommands { keys, reply } => {
                answer(reply, state.refresh(&self.0).await.map(|()| state.commands(&keys)))
            }
            ApprovalMessage::Open { run, request, reply } => state.spawn(reply, open(run, request)),
            ApprovalMessage::Await { run, request, reply, .. }
                if state.tasks.len() >= MAX_WAITING =>
            {
                let full =
                    format!("{MAX_WAITING} calls already wait for an answer; try again later");
                state.spawn(reply, settle(run, request, Answer::deny(full)));
            }
            ApprovalMessage::Await { run, request, deadline, reply } => {
                state.spawn(reply, wait(run, request, deadline))
            }
            ApprovalMessage::Withdraw { run, request, reply } => {
                state.spawn(reply, settle(run, request, Answer::once(ApprovalOutcome::Withdrawn)));
            }
        }
        Ok(())
    }
}
