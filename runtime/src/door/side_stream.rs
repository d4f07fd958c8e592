//! Streams a reply's reasoning and its calls' arguments to observers, each redacted as a text of its own.

use flyball_actors::bus::event::EventKind;
use flyball_actors::run::Run;
use flyball_policies::placeholder::open_placeholder;
use flyball_policies::privacy::ReplyRedactor;

/// Further calls of a reply are not streamed.
const MAX_CALLS: usize = 128;

/// One text that arrives in pieces.
struct Pieces {
    output: ReplyRedactor,
    /// The start of a placeholder, which observers get only whole.
    open: String,
}

impl Pieces {
    fn new(run: &Run) -> Self {
        Self { output: run.log.redacting(|it| ReplyRedactor::new(it)), open: String::new() }
    }

    fn push(&mut self, run: &Run, text: &str) -> Option<String> {
        run.log.redacting(|redactor| self.open += self.output.push(redactor, text));
        let whole = open_placeholder(&self.open);
        Some(self.open.drain(..whole).collect()).filter(|it: &String| !it.is_empty())
    }

    fn finish(mut self, run: &Run, cut_off: bool) -> Option<String> {
        if cut_off {
            self.output.drop_loose_end();
        }
        let (rest, _) = run.log.redacting(|redactor| self.output.finish(redactor));
        Some(self.open + &rest).filter(|it| !it.is_empty())
    }
}

#[derive(Default)]
pub(super) struct SideStreams {
    reasoning: Option<Pieces>,
    /// Each call by the adapter's number for it, with its tool.
    calls: Vec<(usize, String, Pieces)>,
}

impl SideStreams {
    pub(super) fn reasoning(&mut self, run: &Run, text: &str) {
        let shown = self.reasoning.get_or_insert_with(|| Pieces::new(run)).push(run, text);
        shown.into_iter().for_each(|it| run.log.publish(EventKind::reasoning_delta(it)));
    }

    /// The reasoning is over once the model writes something else.
    pub(super) fn end_reasoning(&mut self, run: &Run, cut_off: bool) {
        let rest = self.reasoning.take().and_then(|it| it.finish(run, cut_off));
        rest.into_iter().for_each(|it| run.log.publish(EventKind::reasoning_delta(it)));
    }

    pub(super) fn arguments(&mut self, run: &Run, call: usize, tool: &str, json: &str) {
        self.end_reasoning(run, false);
        let position = self.calls.iter().position(|it| it.0 == call).unwrap_or(self.calls.len());
        if position == self.calls.len() && position < MAX_CALLS {
            self.calls.push((
                call,
                run.log.redacting(|it| it.for_record(tool).into_owned()),
                Pieces::new(run),
            ));
        }
        if let Some((_, tool, pieces)) = self.calls.get_mut(position)
            && let Some(text) = pieces.push(run, json)
        {
            run.log.publish(EventKind::arguments_delta(position, tool.clone(), text));
        }
    }

    pub(super) fn finish(&mut self, run: &Run, cut_off: bool) {
        self.end_reasoning(run, cut_off);
        for (position, (_, tool, pieces)) in self.calls.drain(..).enumerate() {
            if let Some(text) = pieces.finish(run, cut_off) {
                run.log.publish(EventKind::arguments_delta(position, tool, text));
            }
        }
    }
}
