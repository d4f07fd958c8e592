//! The PolicyActor: tiers, lists, grants, boundaries and taint.

use std::sync::Arc;

use flyball_policies::boundary::{Access, Violation, arguments};
use flyball_policies::guard::Origin;
use flyball_policies::manifest::SideEffect;
use flyball_policies::network::Domains;
use flyball_policies::policy::{Facts, Rules};
use flyball_policies::taint::{Intake, Taint, is_stranger};
use flyball_policies::verdict::{Decision, Verdict};
use ractor::{Actor, ActorProcessingErr, ActorRef, RpcReplyPort};

use super::per_run::{PerRun, Recall};
use crate::address::answer;
use crate::ending::Halt;
use crate::journal::Fact;
use crate::record::Record;
use crate::run::{Run, RunId};
use crate::sandbox::{Level, Notice};
use crate::tool::Call;

pub(crate) enum PolicyMessage {
    Open(RunId, Standing),
    Close(RunId),
    Judge {
        run: Arc<Run>,
        call: Arc<Call>,
        access: Access,
        reply: RpcReplyPort<Result<Judgement, Halt>>,
    },
    /// The call is about to run. With `pass`, it goes only because its URL is known.
    Admit {
        run: Arc<Run>,
        call: Arc<Call>,
        pass: bool,
        reply: RpcReplyPort<Result<Option<Admission>, Halt>>,
    },
    Absorb {
        run: Arc<Run>,
        intake: Intake,
        reply: RpcReplyPort<Result<(), Halt>>,
    },
    Rules {
        run: Arc<Run>,
        reply: RpcReplyPort<Result<Arc<Rules>, Halt>>,
    },
    Replace {
        run: Arc<Run>,
        rules: Arc<Rules>,
        reply: RpcReplyPort<Result<(), Halt>>,
    },
}

pub(crate) struct Judgement {
    pub(crate) verdict: Verdict,
    /// What the boundary refused, if that is what denies the call.
    pub(crate) violation: Option<Violation>,
}

/// How a job's taint stood as a call began.
pub(crate) struct Admission {
    pub(crate) tainted: bool,
    /// The only hosts that the call may reach, if taint limits them.
    pub(crate) narrowed_to: Option<Domains>,
}

/// One run's policy, and what its job has taken in.
pub(crate) struct Standing {
    rules: Arc<Rules>,
    taint: Taint,
}

impl Standing {
    pub(crate) fn new(rules: Arc<Rules>, past: &[Fact]) -> Self {
        let mut taint = Taint::default();
        for fact in past {
            let intake = match &fact.record {
                // The run may have ended before its next call took this in.
                Record::SandboxNoticed(Notice::Connection {
                    host, port, allowed: true, ..
                }) => {
                    let untrusted = is_stranger(host, *port, rules.trusted());
                    taint.news(Intake { untrusted, ..Intake::default() })
                }
                record => news_in(record, &taint),
            };
            intake.iter().for_each(|news| taint.absorb(news));
        }
        Self { rules, taint }
    }

    fn absorb(&mut self, run: &Run, intake: Intake) {
        if let Some(news) = self.taint.news(intake) {
            self.taint.absorb(&news);
            run.log.append(Record::TakenIn(news));
        }
    }

    /// Takes in the hosts that commands have reached since it last looked.
    fn caught_up(&mut self, run: &Run) -> &mut Self {
        let reached = run.privacy.take_reached();
        let untrusted =
            reached.iter().any(|(host, port)| is_stranger(host, *port, self.rules.trusted()));
        self.absorb(run, Intake { untrusted, ..Intake::default() });
        self
    }

    fn judge(&self, level: Level, call: &Call, access: Access) -> Judgement {
        let Judgement { verdict, violation } = judge(&self.rules, level, call, access);
        Judgement { verdict: with_taint(verdict, &self.rules, &self.taint, call), violation }
    }

    fn admit(&mut self, run: &Run, call: &Call, pass: bool) -> Option<Admission> {
        if pass && !self.taint.has_pass() {
            return None;
        }
        let admission = Admission {
            tainted: self.taint.is_tainted(),
            narrowed_to: narrowed_to(&self.rules, &self.taint, call).cloned(),
        };
        let is_own = call.origin() == Origin::File && self.taint.wrote_all(&call.paths);
        self.absorb(
            run,
            Intake { private: call.is_private() && !is_own, pass, ..Intake::default() },
        );
        Some(admission)
    }
}

/// What `record` adds to `taint`.
pub(crate) fn news_in(record: &Record, taint: &Taint) -> Option<Intake> {
    taint.news(match record {
        Record::TakenIn(intake) => intake.clone(),
        Record::JobStarted { settings, .. } => Intake::task(settings["task"].as_str()?),
        Record::MessageReceived { message } if !taint.is_tainted() => Intake::task(&message.text()),
        _ => return None,
    })
}

/// The only hosts that `call` may reach, if taint limits them.
pub(crate) fn narrowed_to<'a>(rules: &'a Rules, taint: &Taint, call: &Call) -> Option<&'a Domains> {
    let (on_taint, trusted) = (rules.policy().on_taint, rules.trusted());
    let narrows = match call.outlet() {
        // A redirect must not lead from a trusted host to another.
        Some(outlet) => taint.relies_on_trust(outlet, on_taint, trusted),
        None => taint.narrows_commands(on_taint),
    };
    narrows.then_some(trusted)
}

/// The stricter of `verdict` and what taint says of `call`.
pub(crate) fn with_taint(verdict: Verdict, rules: &Rules, taint: &Taint, call: &Call) -> Verdict {
    let judge = |outlet| taint.judge(outlet, rules.policy().on_taint, rules.trusted());
    let binds =
        |it: &Verdict| verdict.decision != Decision::Deny && it.decision >= verdict.decision;
    call.outlet().and_then(judge).filter(binds).unwrap_or(verdict)
}

impl Recall for Standing {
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
        let rules = Rules::new(policy.clone(), boundary.workspace()).map_err(Halt::failed)?;
        Ok(Self::new(Arc::new(rules), past))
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
    let files = paths.try_for_each(|((_, given), path)| {
        boundary.check(path, access).map_err(|it| it.named(given))
    });
    let mut urls =
        manifest.urls_in(&call.arguments).filter(|_| manifest.side_effect != SideEffect::None);
    match files.and(urls.try_for_each(|(_, url)| arguments::check_url(url, &call.tool.domains))) {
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
    type State = PerRun<Standing>;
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
            PolicyMessage::Open(run, standing) => runs.open(run, standing),
            PolicyMessage::Close(run) => runs.close(run),
            PolicyMessage::Judge { run, call, access, reply } => {
                let level = run.terms.confinement.level;
                answer(
                    reply,
                    runs.of(&run).await.map(|it| it.caught_up(&run).judge(level, &call, access)),
                );
            }
            PolicyMessage::Admit { run, call, pass, reply } => {
                answer(
                    reply,
                    runs.of(&run).await.map(|it| it.caught_up(&run).admit(&run, &call, pass)),
                );
            }
            PolicyMessage::Absorb { run, intake, reply } => {
                answer(reply, runs.of(&run).await.map(|it| it.absorb(&run, intake)));
            }
            PolicyMessage::Rules { run, reply } => {
                answer(reply, runs.of(&run).await.map(|it| Arc::clone(&it.rules)))
            }
            PolicyMessage::Replace { run, rules, reply } => {
                let replace = |standing: &mut Standing| {
                    standing.caught_up(&run);
                    run.log.append(Record::PolicyChanged(rules.policy().clone()));
                    standing.rules = rules;
                };
                answer(reply, runs.of(&run).await.map(replace));
            }
        }
        Ok(())
    }
}
