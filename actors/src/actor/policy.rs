//! The PolicyActor: tiers, lists, grants and boundaries.

use std::sync::Arc;

use flyball_policies::boundary::{Access, Violation};
use flyball_policies::policy::{Facts, Rules};
use flyball_policies::verdict::{Decision, Verdict};
use ractor::{Actor, ActorProcessingErr, ActorRef, RpcReplyPort};

use super::per_run::{PerRun, Recall};
use crate::address::answer;
use crate::ending::Halt;
use crate::journal::Fact;
use crate::record::Record;
use crate::run::{Run, RunId};
use crate::sandbox::Level;
use crate::tool::Call;

pub(crate) enum PolicyMessage {
    Open(RunId, Arc<Rules>),
    Close(RunId),
    Judge {
        run: Arc<Run>,
        call: Arc<Call>,
        access: Access,
        reply: RpcReplyPort<Result<Judgement, Halt>>,
    },
    Rules {
        run: Arc<Run>,
        reply: RpcReplyPort<Result<Arc<Rules>, Halt>>,
    },
    Replace {
        run: Arc<Run>,
        rules: Arc<Rules>,
        reply: RpcReplyPort<()>,
    },
}

pub(crate) struct Judgement {
    pub(crate) verdict: Verdict,
    /// What the boundary refused, if that is what denies the call.
    pub(crate) violation: Option<Violation>,
}

impl Recall for Arc<Rules> {
    fn recall(run: &Run, past: &[Fact]) -> Result<Self, Halt> {
        let opens = |fact: &&Fact| {
            matches!(fact.record, Record::JobStarted { .. } | Record::JobResumed { .. })
        };
        let changed =
            past.iter().rev().take_while(|fact| !opens(fact)).find_map(|fact| match &fact.record {
                Record::PolicyChanged(policy) => Some(policy),
                _ => None,
            });
        let (policy, boundary) =
            (changed.unwrap_or(&run.terms.policy), &run.terms.confinement.boundary);
        Rules::new(policy.clone(), boundary.workspace()).map(Self::new).map_err(Halt::failed)
    }
}

pub(crate) fn judge(rules: &Rules, level: Level, call: &Call, access: Access) -> Judgement {
    let manifest = call.tool.manifest();
    let verdict = rules.judge(manifest, Facts { paths: &call.paths, arguments: &call.arguments });
    if verdict.decision == Decision::Deny || level == Level::None {
        return Judgement { verdict, violation: None };
    }
    let boundary = call.tool.workspace.boundary();
    let mut paths = manifest.paths_in(&call.arguments).zip(&call.paths);
    match paths.try_for_each(|((_, given), path)| {
        boundary.check(path, access).map_err(|it| it.named(given))
    }) {
        Ok(()) => Judgement { verdict, violation: None },
        Err(violation) => Judgement::refusing(violation),
    }
}

impl Judgement {
    pub(crate) fn refusing(violation: Violation) -> Self {
        let verdict = Verdict::new(Decision::Deny, format!("boundary:{}", violation.rule));
        Self { verdict, violation: Some(violation) }
    }
}

#[derive(Clone)]
pub(crate) struct PolicyActor;

impl Actor for PolicyActor {
    type Msg = PolicyMessage;
    type State = PerRun<Arc<Rules>>;
    type Arguments = ();

    async fn pre_start(
        &self,
        _: ActorRef<Self::Msg>,
        (): (),
    ) -> Result<Self::State, ActorProcessingErr> {
        Ok(PerRun::new())
    }

    async fn handle(
        &self,
        _: ActorRef<Self::Msg>,
        message: Self::Msg,
        runs: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            PolicyMessage::Open(run, rules) => runs.open(run, rules),
            PolicyMessage::Close(run) => runs.close(run),
            PolicyMessage::Judge { run, call, access, reply } => {
                let level = run.terms.confinement.level;
                answer(reply, runs.of(&run).await.map(|rules| judge(rules, level, &call, access)));
            }
            PolicyMessage::Rules { run, reply } => answer(reply, runs.of(&run).await.cloned()),
            PolicyMessage::Replace { run, rules, reply } => {
                run.log.append(Record::PolicyChanged(rules.policy().clone()));
                runs.open(run.id, rules);
                answer(reply, ());
            }
        }
        Ok(())
    }
}
