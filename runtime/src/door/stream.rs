//! Streams a reply's text to observers, redacted. If the reply fails, the text that the redactor
//! was still holding back is never shown.

use flyball_actors::bus::event::EventKind;
use flyball_actors::record::Record;
use flyball_actors::record::conversation::{Message, Part, Usage};
use flyball_actors::run::{ClockGuard, Run};
use flyball_policies::placeholder::open_placeholder;
use flyball_policies::privacy::ReplyRedactor;
use flyball_policies::reply::LeadingReasoning;

use super::model::TextStream;
use super::side_stream::SideStreams;

pub(super) struct ReplyStream<'a> {
    run: &'a Run,
    /// Redacts the streamed text. It is `None` if observers are not shown this reply.
    output: Option<ReplyRedactor>,
    /// The start of a placeholder, which observers get only whole, so that its value can be put back.
    open: String,
    reasoning: LeadingReasoning,
    /// It is `None` if nobody would be shown them.
    side: Option<SideStreams>,
    /// Stops the running time until the reply begins, if all models were down.
    outage: Option<ClockGuard>,
    /// Whether the model has produced any output yet.
    pub(super) has_begun: bool,
    pub(super) counted: Option<Usage>,
}

impl<'a> ReplyStream<'a> {
    pub(super) fn new(run: &'a Run, shown: bool, outage: Option<ClockGuard>) -> Self {
        Self {
            run,
            output: shown.then(|| run.log.redacting(|redactor| ReplyRedactor::new(redactor))),
            open: String::new(),
            reasoning: LeadingReasoning::default(),
            side: (shown && run.log.is_observed() && !run.holds_text()).then(SideStreams::default),
            outage,
            has_begun: false,
            counted: None,
        }
    }

    /// Shows the rest of `reply`: the text that was not streamed, and the text that the redactor
    /// held back.
    pub(super) fn finish(mut self, reply: &mut Message, cut_off: bool) {
        self.side.iter_mut().for_each(|it| it.finish(self.run, cut_off));
        let text = reply.text();
        let streamed = self.output.as_ref().map_or("", ReplyRedactor::written);
        if let Some(rest) = text.strip_prefix(streamed) {
            self.show(rest);
        } else if streamed.trim() != text {
            // Some of what was shown has turned out to be reasoning.
            self.run.log.publish(EventKind::text_discarded());
            self = Self::new(self.run, true, None);
            self.show(&text);
        }
        let Some(mut output) = self.output else { return };
        // An answer that was cut off may end within a secret, which the model writes again if it goes on.
        if cut_off && reply.calls().next().is_none() && output.written() == text {
            output.drop_loose_end();
            truncate(reply, output.written().len());
        }
        let (rest, found) = self.run.log.redacting(|redactor| output.finish(redactor));
        publish(self.run, self.open + &rest);
        if !found.is_empty() {
            self.run.log.append(Record::ValuesPassed { side: "output".into(), found });
        }
    }

    fn show(&mut self, text: &str) {
        if let Some(output) = self.output.as_mut().filter(|_| !text.is_empty()) {
            self.run.log.redacting(|redactor| self.open += output.push(redactor, text));
            let whole = open_placeholder(&self.open);
            publish(self.run, self.open.drain(..whole).collect());
        }
    }
}

impl TextStream for ReplyStream<'_> {
    fn counted(&mut self, usage: Usage) {
        self.counted = Some(usage);
    }

    fn reasoning(&mut self, text: &str) {
        self.side
            .iter_mut()
            .filter(|_| !text.is_empty())
            .for_each(|it| it.reasoning(self.run, text));
    }

    fn arguments(&mut self, call: usize, tool: &str, json: &str) {
        self.side
            .iter_mut()
            .filter(|_| !json.is_empty())
            .for_each(|it| it.arguments(self.run, call, tool, json));
    }

    fn uses_secret(&mut self, secret: &str) {
        self.run.log.redacting(|redactor| redactor.know_key(secret));
    }

    fn alive(&mut self) {
        self.run.clock.touch();
    }

    fn push(&mut self, text: &str) {
        self.alive();
        (self.has_begun, self.outage) = (true, None);
        let answer = self.reasoning.push(text);
        self.side
            .iter_mut()
            .filter(|_| !answer.is_empty())
            .for_each(|it| it.end_reasoning(self.run, false));
        self.show(&answer);
    }
}

fn publish(run: &Run, text: String) {
    if !text.is_empty() && !run.holds_text() {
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
