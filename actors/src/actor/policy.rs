//! The PolicyActor: tiers, lists, grants, boundaries and taint.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use flyball_policies::boundary::{Access, Violation, arguments};
use flyball_policies::command::HasLink;
use flyball_policies::injection::ContentCategory;
use flyball_policies::manifest::SideEffect;
use flyball_policies::network::Domains;
use flyball_policies::policy::{CallFacts, CompiledPolicy};
use flyball_policies::taint::{Taint, TaintDelta, is_untrusted_host};
use flyball_policies::verdict::{Decision, Verdict};
use ractor::{Actor, ActorProcessingErr, ActorRef, RpcReplyPort};

use super::per_run::{PerRun, Recall};
use crate::bus::address::answer;
use crate::journal::TimedRecord;
use crate::record::Record;
use crate::record::ending::Halt;
use crate::record::notice::Notice;
use crate::run::tool::CheckedCall;
use crate::run::{Run, RunId};
use crate::sandbox::SandboxLevel;
use crate::workspace::links_in;

pub(crate) enum PolicyMessage {
    Open(RunId, PolicyState),
    Close(RunId),
    Judge {
        run: Arc<Run>,
        call: Arc<CheckedCall>,
        access: Access,
        reply: RpcReplyPort<Result<Judgement, Halt>>,
    },
    /// Reports that the call is about to run. `pass` means that it is allowed only because its URL
    /// is known.
    Admit {
        run: Arc<Run>,
        call: Arc<CheckedCall>,
        pass: bool,
        reply: RpcReplyPort<Result<Option<Admission>, Halt>>,
    },
    Absorb {
        run: Arc<Run>,
        delta: TaintDelta,
        reply: RpcReplyPort<Result<(), Halt>>,
    },
    Rules {
        run: Arc<Run>,
        reply: RpcReplyPort<Result<Arc<CompiledPolicy>, Halt>>,
    },
    Replace {
        run: Arc<Run>,
        rules: Arc<CompiledPolicy>,
        reply: RpcReplyPort<Result<(), Halt>>,
    },
}

pub(crate) struct Judgement {
    pub(crate) verdict: Verdict,
    /// What the boundary refused, if that is what denies the call.
    pub(crate) violation: Option<Violation>,
}

/// The job's taint at the moment when a call began.
pub(crate) struct Admission {
    pub(crate) tainted: bool,
    /// The only hosts that the call may reach, if taint limits them.
    pub(crate) narrowed_to: Option<Domains>,
}

/// One run's policy, and its job's taint.
pub(crate) struct PolicyState {
    rules: Arc<CompiledPolicy>,
    taint: Taint,
}

impl PolicyState {
    pub(crate) fn new(rules: Arc<CompiledPolicy>, past: &[TimedRecord]) -> Self {
        let mut taint = Taint::default();
        for timed in past {
            let delta = match &timed.record {
                // The run may have ended before its next call added this connection to the taint.
                Record::SandboxNoticed(Notice::Connection {
                    host, port, allowed: true, ..
                }) => {
                    let untrusted = is_untrusted_host(host, *port, rules.trusted());
                    taint.news(TaintDelta { untrusted, ..TaintDelta::default() })
                }
                record => taint_delta_of(record, &taint),
            };
            delta.iter().for_each(|news| taint.absorb(news));
        }
        Self { rules, taint }
    }

    fn absorb(&mut self, run: &Run, delta: TaintDelta) {
        if let Some(news) = self.taint.news(delta) {
            self.taint.absorb(&news);
            run.log.append(Record::TakenIn(news));
        }
    }

    /// Adds to the taint the hosts that commands have reached since the last check.
    fn caught_up(&mut self, run: &Run) -> &mut Self {
        let reached = run.privacy.take_reached();
        let untrusted =
            reached.iter().any(|(host, port)| is_untrusted_host(host, *port, self.rules.trusted()));
        self.absorb(run, TaintDelta { untrusted, ..TaintDelta::default() });
        self
    }

    fn judge(&self, level: SandboxLevel, call: &CheckedCall, access: Access) -> Judgement {
        let Judgement { verdict, violation } = judge(&self.rules, level, call, access, &has_link);
        Judgement { verdict: with_taint(verdict, &self.rules, &self.taint, call), violation }
    }

    fn admit(&mut self, run: &Run, call: &CheckedCall, pass: bool) -> Option<Admission> {
        if pass && !self.taint.has_pass() {
            return None;
        }
        let admission = Admission {
            tainted: self.taint.is_tainted(),
            narrowed_to: narrowed_to(&self.rules, &self.taint, call).cloned(),
        };
        let is_own = call.origin() == ContentCategory::File && self.taint.wrote_all(&call.paths);
        self.absorb(
            run,
            TaintDelta { private: call.is_private() && !is_own, pass, ..TaintDelta::default() },
        );
        Some(admission)
    }
}

/// What `record` adds to `taint`.
pub(crate) fn taint_delta_of(record: &Record, taint: &Taint) -> Option<TaintDelta> {
    taint.news(match record {
        Record::TakenIn(delta) => delta.clone(),
        Record::JobStarted { settings, .. } => TaintDelta::task(settings["task"].as_str()?),
        Record::MessageReceived { message } if !taint.is_tainted() => {
            TaintDelta::task(&message.text())
        }
        _ => return None,
    })
}

/// The only hosts that `call` may reach, if taint limits them.
pub(crate) fn narrowed_to<'a>(
    rules: &'a CompiledPolicy,
    taint: &Taint,
    call: &CheckedCall,
) -> Option<&'a Domains> {
    let (on_taint, trusted) = (rules.policy().on_taint, rules.trusted());
    let narrows = match call.sink() {
        // A redirect must not lead from a trusted host to another.
        Some(sink) => taint.relies_on_trust(sink, on_taint, trusted),
        None => taint.narrows_commands(on_taint),
    };
    narrows.then_some(trusted)
}

/// The stricter of `verdict` and what taint says of `call`.
pub(crate) fn with_taint(
    verdict: Verdict,
    rules: &CompiledPolicy,
    taint: &Taint,
    call: &CheckedCall,
) -> Verdict {
    let judge = |sink| taint.judge(sink, rules.policy().on_taint, rules.trusted());
    let binds =
        |it: &Verdict| verdict.decision != Decision::Deny && it.decision >= verdict.decision;
    call.sink().and_then(judge).filter(binds).unwrap_or(verdict)
}

impl Recall for PolicyState {
    fn recall(run: &Run, past: &[TimedRecord]) -> Result<Self, Halt> {
        let opens = |timed: &&TimedRecord| {
            matches!(timed.record, Record::JobStarted { .. } | Record::JobResumed { .. })
        };
        let changed = past.iter().rev().take_while(|timed| !opens(timed)).find_map(|timed| {
            match &timed.record {
                Record::PolicyChanged(policy) => Some(policy),
                _ => None,
            }
        });
        let (policy, boundary) =
            (changed.unwrap_or(&run.config.policy), &run.config.confinement.boundary);
        let rules =
            CompiledPolicy::new(policy.clone(), boundary.workspace()).map_err(Halt::failed)?;
        Ok(Self::new(Arc::new(rules), past))
    }
}

/// Whether a symbolic link lies on the way to `path` now.
pub(crate) fn has_link(path: &Path) -> bool {
    !links_in(path).is_empty()
}

pub(crate) fn judge(
    rules: &CompiledPolicy,
    level: SandboxLevel,
    call: &CheckedCall,
    access: Access,
    has_link: HasLink<'_>,
) -> Judgement {
    let manifest = call.tool.manifest();
    let facts = CallFacts { paths: &call.paths, arguments: &call.arguments };
    let verdict = rules.judge_with_links(manifest, facts, has_link);
    if verdict.decision == Decision::Deny || level == SandboxLevel::None {
        return Judgement { verdict, violation: None };
    }
    let boundary = call.tool.workspace.boundary();
    // A page's address such as `/pricing` names no host, and no file that a tool could read.
    let is_page = |given: &str| {
        call.tool.is_judged_by_names()
            && given.strip_prefix('/').is_some_and(|it| it.starts_with(char::is_alphanumeric))
            && !given.contains("..")
    };
    let is_no_file = |given: &str| {
        let top = PathBuf::from_iter(Path::new(given).iter().take(2));
        manifest.path_arguments.is_none()
            && access == Access::Read
            && is_page(given)
            && top.symlink_metadata().is_err()
    };
    let mut paths =
        manifest.paths_in(&call.arguments).zip(&call.paths).filter(|((_, it), _)| !is_no_file(it));
    let files = paths.try_for_each(|((_, given), path)| {
        boundary.check(path, access).map_err(|it| it.named(given))
    });
    let is_address = |url| {
        manifest.side_effect != SideEffect::None
            && (manifest.url_arguments.is_some() || !is_page(url))
    };
    let mut urls = manifest.urls_in(&call.arguments).filter(|(_, url)| is_address(url));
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
    type State = PerRun<PolicyState>;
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
            PolicyMessage::Open(run, state) => runs.open(run, state),
            PolicyMessage::Close(run) => runs.close(run),
            PolicyMessage::Judge { run, call, access, reply } => {
                let level = run.config.confinement.level;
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
            PolicyMessage::Absorb { run, delta, reply } => {
                answer(reply, runs.of(&run).await.map(|it| it.absorb(&run, delta)));
            }
            PolicyMessage::Rules { run, reply } => {
                answer(reply, runs.of(&run).await.map(|it| Arc::clone(&it.rules)))
            }
            PolicyMessage::Replace { run, rules, reply } => {
                let replace = |state: &mut PolicyState| {
                    state.caught_up(&run);
                    run.log.append(Record::PolicyChanged(rules.policy().clone()));
                    state.rules = rules;
                };
                answer(reply, runs.of(&run).await.map(replace));
            }
        }
        Ok(())
    }
}
