//! Approval requests, put to the person at the terminal one at a time.

use std::io::{self, Write};

use flyball::{Answer, ApprovalRequest, Approver};
use tokio::sync::{mpsc, oneshot};

use super::format;
use super::input::LineReader;
use crate::output::tell;

pub(super) struct PendingApproval {
    request: ApprovalRequest,
    answer: oneshot::Sender<Answer>,
}

/// An approver that hands each request to `questions`.
pub(super) fn approver(questions: mpsc::Sender<PendingApproval>) -> impl Approver {
    move |request| {
        let questions = questions.clone();
        async move {
            let (question, answered) = PendingApproval::about(request);
            if questions.send(question).await.is_ok()
                && let Ok(answer) = answered.await
            {
                return answer;
            }
            // Nobody at this terminal can answer. The request stays open to other approvers until its timeout.
            std::future::pending().await
        }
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
        input.discard()?;
        loop {
            write!(io::stderr(), "Run it? [y]es, [n]o (a reason may follow), [a]lways: ")?;
            let line = tokio::select! {
                line = input.line() => line?,
                () = self.answer.closed() => None,
            };
            let Some(line) = line else { return writeln!(io::stderr()) };
            if let Some(answer) = understand(&line) {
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
