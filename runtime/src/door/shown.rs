//! A reply's text on its way to the observers. What a failed reply has held back is never shown.

use flyball_actors::conversation::{Message, Part, Usage};
use flyball_actors::event::EventKind;
use flyball_actors::record::Record;
use flyball_actors::run::Run;
use flyball_policies::privacy::Output;

use super::model::TextStream;

pub(super) struct Shown<'a> {
    run: &'a Run,
    /// `None` for a reply that nobody is shown.
    output: Option<Output>,
    /// Whether the model has given any sign of work.
    pub(super) has_begun: bool,
    pub(super) counted: Option<Usage>,
}

impl<'a> Shown<'a> {
    pub(super) fn new(run: &'a Run, shown: bool) -> Self {
        Self {
            run,
            output: shown.then(|| run.log.redacting(|redactor| Output::new(redactor))),
            has_begun: false,
            counted: None,
        }
    }

    /// Shows what was not streamed of `reply`, and what was held back.
    pub(super) fn finish(mut self, reply: &mut Message, cut_off: bool) {
        let (text, streamed) = (reply.text(), self.output.as_ref().map_or("", Output::written));
        self.push(text.strip_prefix(streamed).unwrap_or_default());
        let Some(mut output) = self.output else { return };
        // Such an answer does not go back to the model, so nothing is lost to it.
        if cut_off && reply.calls().next().is_none() && output.written() == text {
            output.drop_loose_end();
            truncate(reply, output.written().len());
        }
        let (rest, found) = self.run.log.redacting(|redactor| output.finish(redactor));
        publish(self.run, rest);
        if !found.is_empty() {
            self.run.log.append(Record::ValuesPassed { side: "output".into(), found });
        }
    }
}

impl TextStream for Shown<'_> {
    fn counted(&mut self, usage: Usage) {
        self.counted = Some(usage);
    }

    fn push(&mut self, text: &str) {
        self.run.clock.touch();
        self.has_begun = true;
        if let Some(output) = self.output.as_mut().filter(|_| !text.is_empty()) {
            publish(
                self.run,
                self.run.log.redacting(|redactor| output.push(redactor, text).to_owned()),
            );
        }
    }
}

fn publish(run: &Run, text: String) {
    if !text.is_empty() {
        run.log.publish(EventKind::text_delta(text));
    }
}

fn truncate(reply: &mut Message, mut bytes: usize) {
    for part in &mut reply.parts {
        if let Part::Text(text) = part {
            text.truncate(bytes);
            bytes -= text.len();
        }
    }
}
