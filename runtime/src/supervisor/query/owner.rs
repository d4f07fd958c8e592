//! Puts a stored job's personal data back into what its owner reads.

use std::collections::HashMap;

#[cfg(feature = "service")]
use flyball_actors::bus::event::EventKind;
use flyball_actors::journal::Journal;
use flyball_actors::record::Record;
use flyball_actors::store::StoreError;
use flyball_policies::placeholder::{Placeholders, has_placeholder};

/// What the raw data of a job's entries holds for its owner. It reads each entry once, and none until a text
/// has a placeholder.
pub(crate) struct OwnerView {
    journal: Journal,
    job: String,
    after: u64,
    placeholders: Placeholders,
    /// Each answer as it was delivered, by its recorded form.
    answers: HashMap<String, String>,
    redacted: bool,
}

impl OwnerView {
    pub(crate) fn new(journal: &Journal, job: &str) -> Self {
        let (after, placeholders, answers, redacted) = Default::default();
        Self { journal: journal.clone(), job: job.into(), after, placeholders, answers, redacted }
    }

    /// Puts the personal data back into `text`, a message or an answer of the job.
    pub(crate) async fn restore(&mut self, text: &mut String) -> Result<(), StoreError> {
        if has_placeholder(text) {
            self.catch_up().await?;
            match self.answers.get(text) {
                Some(answer) => text.clone_from(answer),
                None if self.redacted => {}
                None => *text = self.placeholders.with_personal_data(text),
            }
        }
        Ok(())
    }

    /// Puts the personal data back into an event that holds a message or the answer.
    #[cfg(feature = "service")]
    pub(crate) async fn restore_event(&mut self, event: &mut EventKind) -> Result<(), StoreError> {
        match event {
            EventKind::TextDelta { text, .. }
            | EventKind::ReasoningDelta { text, .. }
            | EventKind::ModelReplied { text, .. }
            | EventKind::JobEnded { output: text, .. } => self.restore(text).await,
            _ => Ok(()),
        }
    }

    async fn catch_up(&mut self) -> Result<(), StoreError> {
        loop {
            let entries = self.journal.raw_entries(&self.job, self.after).await?;
            let Some(last) = entries.last() else { return Ok(()) };
            self.after = last.seq;
            for entry in entries {
                match entry.record()? {
                    Some(Record::ValuesHeld { values }) => {
                        values.into_iter().for_each(|held| self.placeholders.recall(held));
                    }
                    Some(
                        Record::JobStarted { settings, .. }
                        | Record::JobResumed { settings: Some(settings), .. },
                    ) => {
                        self.redacted = settings["output"]["redacted"] == true;
                    }
                    Some(Record::JobEnded(ending)) => {
                        let recorded =
                            entry.data["output"].as_str().filter(|it| *it != ending.output);
                        self.answers.extend(recorded.map(|it| (it.to_owned(), ending.output)));
                    }
                    _ => {}
                }
            }
        }
    }
}
