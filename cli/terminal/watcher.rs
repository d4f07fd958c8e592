//! Follows a run to its end: shows its events, asks its approval questions, and handles signals.

use std::collections::VecDeque;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use flyball::{Control, Event, EventKind, Gateway, Job, OnTimeout, Outcome, Running, Status};
use tokio::sync::{mpsc, watch};

use super::format;
use super::input::LineReader;
use super::questions::{Question, TerminalApprover};
use super::view::View;
use crate::os::{self, Stop, Stops, TerminalModes};
use crate::output::{Output, json_line, tell};

pub(crate) struct Watcher {
    mode: DisplayMode,
    max_turns: u64,
    pub(super) input: LineReader,
    questions: (mpsc::Sender<Question>, mpsc::Receiver<Question>),
    /// Changes at each SIGINT or SIGTERM, and is `true` from the first SIGTERM on.
    pub(super) signals: watch::Receiver<bool>,
    /// The flag that another command needs to reach the job, if the job runs in a cluster.
    pub(super) flag: Option<String>,
    /// Whether no other command can reach the job.
    is_temporary: bool,
    /// Set while another agent has the terminal.
    lent: Option<LentTerminal>,
    /// The latest warnings, which are not shown again.
    warned: VecDeque<String>,
}

const REMEMBERED_WARNINGS: usize = 256;

/// The terminal's modes, which are put back on drop, since an agent that is killed leaves its own.
struct LentTerminal(Option<TerminalModes>);

impl Drop for LentTerminal {
    fn drop(&mut self) {
        // Setting them would suspend a program in the background.
        let has_changed =
            |modes: &&TerminalModes| TerminalModes::read().is_ok_and(|now| now != **modes);
        if let Some(Err(error)) = self.0.as_ref().filter(has_changed).map(TerminalModes::apply) {
            tell(&format!("warning: the terminal's modes were not put back: {error}"));
        }
    }
}

enum DisplayMode {
    Json,
    Terminal(View),
    /// Only the answer is printed.
    Piped,
    /// Another agent prints the answer.
    Quiet,
}

impl Watcher {
    /// Starts to watch for signals. From now on a signal interrupts the run rather than ending the process.
    pub(crate) fn new(out: Output, job: &Job) -> io::Result<Self> {
        let mode = match (out.json, io::stdout().is_terminal()) {
            (true, _) => DisplayMode::Json,
            (_, true) => DisplayMode::Terminal(View::live(io::stdout())),
            _ => DisplayMode::Piped,
        };
        let mut stops = Stops::watch()?;
        let (signalled, signals) = watch::channel(false);
        tokio::spawn(async move {
            loop {
                let terminated = stops.next().await == Stop::Terminate;
                signalled.send_modify(|ever| *ever |= terminated);
            }
        });
        let max_turns = job.settings.budget.max_turns;
        let (input, questions) = (LineReader::default(), mpsc::channel(1));
        Ok(Self {
            mode,
            max_turns,
            input,
            questions,
            signals,
            flag: None,
            is_temporary: false,
            lent: None,
            warned: VecDeque::new(),
        })
    }

    /// Shows the run as a terminal would, also into a pipe.
    pub(crate) fn narrating(mut self) -> Self {
        if matches!(self.mode, DisplayMode::Piped) {
            self.mode = DisplayMode::Terminal(View::live(io::stdout()));
        }
        self
    }

    /// Prepares for a job that is not stored. With nobody at the terminal, its approval requests time out at
    /// once.
    pub(crate) fn temporary(&mut self, job: &mut Job) {
        self.is_temporary = true;
        // Nobody could answer later.
        if job.settings.approval.on_timeout == OnTimeout::Defer {
            job.settings.approval.on_timeout = OnTimeout::Deny;
        }
        if !self.is_attended() {
            job.settings.approval.timeout = Duration::from_millis(1);
        }
    }

    /// Has the job's requests put to the person at the terminal, if there is one.
    pub(crate) fn attend(&self, job: Job) -> Job {
        match io::stdin().is_terminal() {
            true => job.approver(TerminalApprover::new(self.questions.0.clone())),
            false => job,
        }
    }

    /// Gives the job's agent this program's streams. With `--json`, its output goes to standard error.
    pub(crate) fn lend_terminal(&mut self, job: Job) -> io::Result<Job> {
        let [input, output, errors] = os::standard_streams();
        let (errors, is_json) = (errors?, matches!(self.mode, DisplayMode::Json));
        let output = if is_json { errors.try_clone()? } else { output? };
        if !is_json {
            self.mode = DisplayMode::Quiet;
        }
        self.lent = Some(LentTerminal(TerminalModes::read().ok()));
        Ok(job.exec_streams([input?, output, errors]))
    }

    /// Shows a gateway's run until it ends. A signal completes the job, since a gateway has no other end.
    pub(crate) async fn follow_gateway(&mut self, mut gateway: Gateway) -> io::Result<Outcome> {
        if matches!(self.mode, DisplayMode::Piped) {
            self.mode = DisplayMode::Quiet;
        }
        let control = gateway.running.control().cloned();
        loop {
            tokio::select! {
                event = gateway.running.next_event() => match event {
                    Some(event) => self.show(&event, control.as_ref()).await?,
                    None => break,
                },
                Some(question) = self.questions.1.recv() => question.ask(&mut self.input).await?,
                _ = self.signals.changed() => break,
            }
        }
        gateway.finish();
        self.follow(gateway.running).await
    }

    pub(crate) fn is_attended(&self) -> bool {
        self.lent.is_none() && LineReader::is_attended()
    }

    pub(crate) fn is_terminated(&self) -> bool {
        *self.signals.borrow()
    }

    /// The next message that is not empty; `None` at the input's end, or on a signal.
    pub(crate) async fn next_message(&mut self) -> io::Result<Option<String>> {
        loop {
            tokio::select! {
                _ = self.signals.changed() => return Ok(None),
                line = self.input.message() => match line? {
                    Some(line) if line.trim().is_empty() => {}
                    line => return Ok(line),
                },
            }
        }
    }

    /// Shows the run until it ends. If the output breaks, the Supervisor's shutdown interrupts the job.
    pub(crate) async fn follow(&mut self, mut running: Running) -> io::Result<Outcome> {
        let control = running.control().cloned();
        // Signals are handled in a separate task, since a write to a stalled reader would block this one.
        let signal_handler = tokio::spawn(handle_signals(self.signals.clone(), control.clone()));
        loop {
            tokio::select! {
                biased;
                event = running.next_event() => match event {
                    Some(event) => self.show(&event, control.as_ref()).await?,
                    None => break,
                },
                Some(question) = self.questions.1.recv() => question.ask(&mut self.input).await?,
            }
        }
        signal_handler.abort();
        self.signals.mark_unchanged();
        let outcome = running.wait().await;
        self.lent = None;
        outcome.warnings.iter().for_each(|text| tell(&format!("warning: {text}")));
        self.conclude(&outcome, control.is_none())?;
        Ok(outcome)
    }

    pub(super) async fn show(
        &mut self,
        event: &Event,
        control: Option<&Control>,
    ) -> io::Result<()> {
        match &event.kind {
            EventKind::Warning { text, .. } if !self.warned.contains(text) => {
                self.warned.truncate(REMEMBERED_WARNINGS);
                self.warned.push_front(text.clone());
                if let DisplayMode::Terminal(view) = &mut self.mode {
                    view.end_line()?;
                }
                tell(&format!("warning: {text}"));
            }
            EventKind::ApprovalRequested { request, .. } if !self.is_attended() => {
                let (id, call) = (&request.id, format::call(&request.tool, &request.arguments));
                let id = format!("{id}{}", self.flag.as_deref().unwrap_or_default());
                tell(&match self.is_temporary {
                    true if request.explanation().is_some() => {
                        format!("Nobody can approve this: {call}")
                    }
                    true => format!("Nobody can approve this, so it needs a grant: {call}"),
                    false => {
                        format!("Waiting for `flyball approve {id}` or `flyball deny {id}`: {call}")
                    }
                });
                format::because(request).iter().for_each(|it| tell(it));
            }
            _ => {}
        }
        let view = match &mut self.mode {
            DisplayMode::Json => return json_line(event),
            DisplayMode::Terminal(view) => view,
            DisplayMode::Piped | DisplayMode::Quiet => return Ok(()),
        };
        view.show(&event.kind)?;
        if let (EventKind::CallRequested { call, .. }, Some(control)) = (&event.kind, control)
            && call.position() == Some(0)
            && let Ok(spent) = control.spent().await
        {
            view.note(&format::spent(&spent, self.max_turns))?;
        }
        Ok(())
    }

    pub(super) fn conclude(&mut self, outcome: &Outcome, is_repeat: bool) -> io::Result<()> {
        let Outcome { job, status, reason, explanation, output, spent, .. } = outcome;
        let status_text = format::status_text(*status, reason) + &format::until(outcome.resume_at);
        match &mut self.mode {
            DisplayMode::Terminal(view) => {
                if is_repeat {
                    view.show(&EventKind::text_delta(output.clone()))?;
                }
                view.note(&format!(
                    "{status_text} · {} · job {job}",
                    format::spent(spent, self.max_turns)
                ))?;
            }
            DisplayMode::Piped if *status == Status::Completed => {
                writeln!(io::stdout(), "{}", output.strip_suffix('\n').unwrap_or(output))?;
            }
            DisplayMode::Json if *status == Status::Completed => {}
            DisplayMode::Quiet => {
                tell(&format!("job {job} {status_text} · {}", format::spent(spent, self.max_turns)))
            }
            DisplayMode::Piped | DisplayMode::Json => tell(&format!("job {job} {status_text}")),
        }
        if matches!(self.mode, DisplayMode::Piped)
            && *status != Status::Completed
            && !output.is_empty()
        {
            tell(&format!("The model's last words: {}", output.trim_end()));
        }
        // The reason for a failure is a sentence already.
        if !explanation.is_empty() && *status != Status::Failed {
            tell(explanation);
        }
        if let Some(copy) = &outcome.copy {
            tell(&format!("Its copy of the workspace is left to you: {}", copy.display()));
        }
        match (status, reason.as_str()) {
            (Status::Parked, _) if self.flag.is_some() => tell("It goes on by itself."),
            _ if self.flag.is_some() || self.is_temporary => {}
            (Status::Parked, "approval") => {
                tell(&format!("To go on: flyball approvals, and then flyball resume {job}"))
            }
            (Status::Parked, "reply") => tell(&format!(
                "To go on: flyball calls, flyball reply, and then flyball resume {job}"
            )),
            (Status::Parked | Status::Interrupted, _) => {
                tell(&format!("To go on: flyball resume {job}"))
            }
            (Status::Stopped, key) if key.starts_with("max_") || key == "idle_timeout" => {
                tell(&format!("To go on with more: flyball resume {job} --set budget.{key}=..."));
            }
            (Status::Stopped, "cancelled") if is_repeat => {
                tell(&format!("It goes on only with a new message: flyball post {job} MESSAGE"));
            }
            (Status::Stopped, key) if key.starts_with("scope_budget.") => {
                tell(&format!("To go on once its scope has room again: flyball resume {job}"));
            }
            (Status::Failed, why) if why.starts_with("setup[") || why.starts_with("finish[") => {
                let key = why.split(' ').next().unwrap_or_default();
                tell(&format!("To try again: flyball resume {job} [--set '{key}.command=...']"));
            }
            _ => {}
        }
        Ok(())
    }
}

/// The first signal interrupts the job cleanly. A second ends the process, which is as safe as a crash.
async fn handle_signals(mut signals: watch::Receiver<bool>, control: Option<Control>) {
    if signals.changed().await.is_ok() {
        control.iter().for_each(Control::interrupt);
        if signals.changed().await.is_ok() {
            std::process::exit(crate::failure::INTERRUPTED.into());
        }
    }
}
