//! A job's events as lines for people.

use std::collections::HashMap;
use std::io::{self, IsTerminal, Write};

use flyball::{CallId, CallStatus, Decision, EventKind, Sender};

use super::format;
use crate::output::{brief, inert};

const DIM: &str = "2";
const GREEN: &str = "32";
const YELLOW: &str = "33";
const RED: &str = "31";

pub(crate) struct View {
    to: io::Stdout,
    coloured: bool,
    /// Whether the job is running now. Its text then streams in before each reply, and the person knows what
    /// they asked.
    live: bool,
    /// Whether the cursor stands after the model's text.
    mid_line: bool,
    /// The calls that have no result yet, as they are shown.
    calls: HashMap<CallId, String>,
}

impl View {
    /// A view of a job that is running now.
    pub(crate) fn live(to: io::Stdout) -> Self {
        let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        let coloured = to.is_terminal() && !is_set("NO_COLOR");
        Self { to, coloured, live: true, mid_line: false, calls: HashMap::new() }
    }

    /// A view of events that are read from the journal.
    pub(crate) fn of_record(to: io::Stdout) -> Self {
        Self { live: false, ..Self::live(to) }
    }

    pub(crate) fn show(&mut self, event: &EventKind) -> io::Result<()> {
        match event {
            EventKind::TurnStarted { turn, prompt, .. } if !self.live => {
                self.line(DIM, &format!("turn {turn} > {prompt}"))
            }
            EventKind::TurnStarted { turn, prompt, by, .. } if *by != Sender::User => {
                self.note(&format!("turn {turn} ({by}) > {}", brief(prompt, 100)))
            }
            EventKind::MessageAdded { text, by, .. } if *by != Sender::Parent => {
                self.line(YELLOW, &format!("  ({by}) > {}", brief(text, 200)))
            }
            EventKind::TextDiscarded { .. } if self.mid_line => self.note("  that reply broke off"),
            EventKind::RequestFailed { attempt, error, retry_in_ms, .. } => {
                let next = retry_in_ms.map(|ms| format!("; the next in {}s", ms.div_ceil(1000)));
                let (error, next) = (brief(error, 200), next.unwrap_or_default());
                self.line(YELLOW, &format!("  attempt {attempt} failed: {error}{next}"))
            }
            EventKind::HistoryCompacted { messages, .. } => {
                self.note(&format!("  {messages} older messages were summarised"))
            }
            EventKind::JobResumed { changes, .. } if !self.live => match changes.join(", ") {
                none if none.is_empty() => self.note("resumed"),
                keys => self.note(&format!("resumed, with new {keys}")),
            },
            EventKind::JobBranched { from, before_step, .. } if !self.live => {
                self.note(&format!("goes on from {from}, before its step {before_step}"))
            }
            EventKind::TextDelta { text, .. } => self.text(text),
            EventKind::ModelReplied { delegate: None, step, text, .. } => {
                if !self.live {
                    self.note(&format!("step {step}"))?;
                }
                self.text(if self.live { "" } else { text })?;
                self.end_line()
            }
            EventKind::CallRequested { call, tool, arguments, .. } => {
                let within = call.place().and_then(|(delegate, ..)| delegate);
                let within = within.map(|it| format!("[{it}] ")).unwrap_or_default();
                self.calls.insert(call.clone(), within + &format::call(tool, arguments));
                Ok(())
            }
            EventKind::CallDecided { call, tool, decision, rule, .. } => {
                let colour = match decision {
                    Decision::Allow => GREEN,
                    Decision::Ask => YELLOW,
                    Decision::Deny => RED,
                };
                let call = self.calls.get(call).unwrap_or(tool);
                self.line(colour, &format!("  {decision:5} {call}  ({rule})"))
            }
            EventKind::CallFinished { call, tool, status: CallStatus::Ok, text, .. }
                if tool == format::PLAN_TOOL =>
            {
                self.calls.remove(call);
                text.lines().try_for_each(|line| self.note(&format!("        {line}")))
            }
            EventKind::CallFinished { call, status, text, .. } => {
                self.calls.remove(call);
                let last = text.lines().last().unwrap_or_default();
                match status {
                    CallStatus::Ok => Ok(()),
                    _ => self.note(&format!("        {status}: {}", brief(last, 200))),
                }
            }
            EventKind::CallProgress { text, .. } => {
                self.note(&format!("        {}", brief(text, 200)))
            }
            EventKind::CallChanged { call, tool, arguments, .. } => {
                self.calls
                    .insert(call.clone(), format!("{}, as changed", format::call(tool, arguments)));
                Ok(())
            }
            EventKind::HookActed { point, action, reason, .. } => self.line(
                YELLOW,
                format!("  hook at {point}: {action} {}", brief(reason, 200)).trim_end(),
            ),
            EventKind::AgentChosen { agent, .. } => {
                self.note(&format!("  agent {}", agent.as_deref().unwrap_or("main")))
            }
            EventKind::RateWaited { window, wait_ms, .. } => {
                self.note(&format!("  waiting {}s for rate_limit.{window}", wait_ms.div_ceil(1000)))
            }
            EventKind::WorkerReplaced { cause, .. } => self.note(&format!("  {cause}")),
            EventKind::Missed { count, .. } => self
                .note(&format!("  {count} events came too fast to show; `flyball show` has them")),
            _ => Ok(()),
        }
    }

    /// Prints a line that comes from Flyball, not from the model.
    pub(crate) fn note(&mut self, text: &str) -> io::Result<()> {
        self.line(DIM, text)
    }

    pub(crate) fn end_line(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.mid_line) { writeln!(self.to) } else { Ok(()) }
    }

    fn text(&mut self, text: &str) -> io::Result<()> {
        self.mid_line = text.chars().last().map_or(self.mid_line, |last| last != '\n');
        write!(self.to, "{}", inert(text))?;
        self.to.flush()
    }

    fn line(&mut self, colour: &str, text: &str) -> io::Result<()> {
        self.end_line()?;
        match self.coloured {
            true => writeln!(self.to, "\x1b[{colour}m{}\x1b[0m", inert(text)),
            false => writeln!(self.to, "{}", inert(text)),
        }
    }
}
