//! Approval requests and the model's questions, put to the person at the terminal one at a time.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use flyball::{Answer, ApprovalRequest, Approver, WaitingCall};
use tokio::sync::{mpsc, oneshot};

use super::format;
use super::input::LineReader;
use crate::output::{inert, tell};

pub(super) struct PendingApproval {
    request: ApprovalRequest,
    answer: oneshot::Sender<Answer>,
}

pub(super) enum Question {
    Approval(Box<PendingApproval>),
    /// The text of an `ask_user` call.
    Text(String, oneshot::Sender<String>),
}

impl Question {
    pub(super) async fn ask(self, input: &mut LineReader) -> io::Result<()> {
        let (text, mut answer) = match self {
            Self::Approval(request) => return request.ask(input).await,
            Self::Text(_, answer) if answer.is_closed() || !LineReader::is_attended() => {
                return Ok(());
            }
            Self::Text(text, answer) => (text, answer),
        };
        input.before_question()?;
        write!(
            io::stderr(),
            "The model asks:\n  {}\nYour reply: ",
            inert(&text).replace('\n', "\n  ")
        )?;
        let line = tokio::select! {
            line = input.answer() => line?,
            () = answer.closed() => None,
        };
        // The send fails if a reply has come from elsewhere meanwhile.
        match line {
            Some(line) => _ = answer.send(line),
            None => writeln!(io::stderr())?,
        }
        Ok(())
    }
}

/// Hands each request to the terminal, through this channel.
pub(super) struct TerminalApprover {
    questions: mpsc::Sender<Question>,
    /// Whether the last question went unanswered, since the input had ended.
    has_left: AtomicBool,
}

impl TerminalApprover {
    pub(super) fn new(questions: mpsc::Sender<Question>) -> Self {
        Self { questions, has_left: false.into() }
    }
}

#[flyball::async_trait]
impl Approver for TerminalApprover {
    async fn decide(&self, request: ApprovalRequest) -> Answer {
        let (question, answered) = PendingApproval::about(request);
        self.has_left.store(false, Ordering::Relaxed);
        if self.questions.send(Question::Approval(question.into())).await.is_ok()
            && let Ok(answer) = answered.await
        {
            return answer;
        }
        // Nobody at this terminal can answer. The request stays open to other approvers until its timeout.
        self.has_left.store(true, Ordering::Relaxed);
        std::future::pending().await
    }

    async fn reply_to(&self, call: WaitingCall) -> Option<String> {
        let question = call.arguments["question"].as_str().filter(|_| call.tool == "ask_user")?;
        let (answer, answered) = oneshot::channel();
        self.questions.send(Question::Text(question.into(), answer)).await.ok()?;
        answered.await.ok()
    }

    fn is_attended(&self) -> bool {
        LineReader::is_attended() && !self.has_left.load(Ordering::Relaxed)
    }
}

impl PendingApproval {
    pub(super) fn about(request: ApprovalRequest) -> (Self, oneshot::Receiver<Answer>) {
        let (answer, answered) = oneshot::channel();
        (Self { request, answer }, answered)
    }

    /// Asks until there is an answer, the request has ended elsewhere, or the input has ended.
    pub(super) async fn ask(mut self, input: &mut LineReader) -> io::Result<()> {
        if self.answer.is_closed() || !LineReader::is_attended() {
            return Ok(());
        }
        tell(&format::request(&self.request));
        input.before_question()?;
        let words = self.request.leading_words();
        let offer = words
            .first()
            .map(|_| format!(", always for the [w]ords `{}`", inert(&words.join("`, `"))));
        loop {
            write!(
                io::stderr(),
                "Run it? [y]es, [n]o (a reason may follow), [a]lways{}: ",
                offer.as_deref().unwrap_or_default()
            )?;
            let line = tokio::select! {
                line = input.answer() => line?,
                () = self.answer.closed() => None,
            };
            let Some(line) = line else { return writeln!(io::stderr()) };
            if let Some(answer) = understand(line.trim_start()) {
                // The send fails if the request has ended meanwhile, and the job's events then say how it ended.
                _ = self.answer.send(answer);
                return Ok(());
            }
        }
    }
}

fn understand(line: &str) -> Option<Answer> {
    let (word, rest) = line.split_once([' ', ',']).unwrap_or((line, ""));
    match (word.to_lowercase().as_str(), rest.trim()) {
        ("y" | "yes", "") => Some(Answer::grant()),
        ("a" | "always", "") => Some(Answer::grant().always()),
        ("w" | "words", "") => Some(Answer::grant().always_for_leading_words()),
        ("n" | "no", reason) => Some(Answer::deny(reason)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_yes_grants() {
        assert_eq!(understand("Y"), Some(Answer::grant()));
        assert_eq!(understand("no, use sed"), Some(Answer::deny("use sed")));
        assert_eq!(
            ["", "yes but not that", "a file", "ok"].map(understand),
            [None, None, None, None]
        );
    }
}
