//! Turns a conversation into the redacted request that may be sent.
//!
//! Each message is scanned once, when it first appears. It is the same `Arc` in every later
//! request, so it is also encoded only once.

use std::borrow::Cow;
use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use flyball_actors::bus::event::EventKind;
use flyball_actors::record::conversation::{Message, Part, Role};
use flyball_actors::record::json_size;
use flyball_actors::run::Run;
use flyball_policies::privacy::{Class, Classed, Redactor, Screened, Tally};
use serde_json::Value;

use super::calls::make_ids_portable;
use super::model::{Request, ToolSchema};

/// The input for a request, before the door has redacted and checked it.
#[derive(Clone, Copy)]
pub(crate) struct Prompt<'a> {
    pub(crate) system: &'a Arc<str>,
    /// The files that `system` draws on.
    pub(crate) system_files: &'a [PathBuf],
    pub(crate) tools: &'a Arc<[ToolSchema]>,
    pub(crate) messages: &'a [Arc<Message>],
    /// The version of the history. While it stays the same, `messages` are only appended to.
    pub(crate) edition: Option<u64>,
    /// The request's purpose, as one word for the transmission log.
    pub(crate) purpose: &'a str,
    /// Whether the run's observers are shown the reply's text.
    pub(crate) shown: bool,
    /// The limit on the reply's tokens, if it is not the model's own.
    pub(crate) max_output_tokens: Option<u64>,
    pub(crate) answer_schema: Option<&'a Arc<Value>>,
}

/// Running totals of what a request holds, up to some message.
#[derive(Clone, Default)]
pub(super) struct Contents {
    pub(super) screened: Screened,
    /// The strictest privacy class among the files counted.
    pub(super) class: Class,
    pub(super) images: u64,
    pub(super) image_bytes: usize,
    pub(super) files: usize,
    pub(super) text_bytes: usize,
}

pub(super) struct RequestRedactor {
    author: Arc<str>,
    takes_images: bool,
    request: Request,
    edition: Option<u64>,
    /// The system prompt and the tools, before redaction.
    opening: Option<(Arc<str>, Arc<[ToolSchema]>)>,
    in_opening: Contents,
    /// Each message before redaction, with the totals of all messages up to and including it.
    given: Vec<(Arc<Message>, Contents)>,
    files: Vec<Classed>,
    listed: HashSet<PathBuf>,
    /// The number of the last logged request, and how many of `files` the log has listed so far.
    logged: Option<(u64, usize)>,
    newly_passed: Tally,
}

impl RequestRedactor {
    pub(super) fn new(author: Arc<str>, takes_images: bool) -> Self {
        let (opening, in_opening, given, files, listed, logged, newly_passed) = Default::default();
        let (request, edition) = (Request::new("".into(), Arc::default(), Vec::new()), None);
        Self {
            author,
            takes_images,
            request,
            edition,
            opening,
            in_opening,
            given,
            files,
            listed,
            logged,
            newly_passed,
        }
    }

    pub(super) fn request(&self) -> &Request {
        &self.request
    }

    pub(super) fn contents(&self) -> Contents {
        let mut contents = self.in_messages();
        contents.screened.add(&self.in_opening.screened);
        contents.text_bytes += self.in_opening.text_bytes;
        contents
    }

    /// Returns the source files to log for request `number`: the earlier request whose list it
    /// extends, if any, and the files that it adds.
    pub(super) fn sources_for(&mut self, number: u64) -> (Option<u64>, Vec<Classed>) {
        let earlier =
            self.logged.replace((number, self.files.len())).filter(|(_, files)| *files > 0);
        (
            earlier.map(|(number, _)| number),
            self.files[earlier.map_or(0, |(_, files)| files)..].to_vec(),
        )
    }

    /// Takes the values that `warn` mode lets through for the first time in this request.
    pub(super) fn take_newly_passed(&mut self) -> Tally {
        std::mem::take(&mut self.newly_passed)
    }

    pub(super) fn update(&mut self, run: &Run, prompt: Prompt<'_>) {
        let is_known = |(system, tools): &(Arc<str>, Arc<[ToolSchema]>)| {
            (Arc::ptr_eq(system, prompt.system) || system == prompt.system)
                && (Arc::ptr_eq(tools, prompt.tools) || tools == prompt.tools)
        };
        if !self.opening.as_ref().is_some_and(is_known) {
            run.log.redacting(|redactor| self.open(redactor, prompt.system, prompt.tools));
        }
        let pairs = self.given.iter().zip(prompt.messages);
        let known = match std::mem::replace(&mut self.edition, prompt.edition) {
            Some(edition) if Some(edition) == prompt.edition => pairs.len(),
            _ => pairs.take_while(|((old, _), new)| Arc::ptr_eq(old, new)).count(),
        };
        if known < self.given.len() {
            self.keep(known);
        }
        prompt.messages[known..]
            .iter()
            .for_each(|message| self.add(run, message, prompt.system_files));
        self.request.text_bytes = self.contents().text_bytes;
        self.request.max_output_tokens = prompt.max_output_tokens;
        // A schema with a private value in it is left to the system prompt, where that is redacted.
        let is_clean =
            |schema: &&Arc<Value>| run.log.redacting(|it| it.scan(&schema.to_string()).is_empty());
        self.request.answer_schema = prompt.answer_schema.filter(is_clean).cloned();
    }

    fn in_messages(&self) -> Contents {
        self.given.last().map(|(_, contents)| contents.clone()).unwrap_or_default()
    }

    fn open(&mut self, redactor: &mut Redactor, system: &Arc<str>, tools: &Arc<[ToolSchema]>) {
        let mut pass = RedactionPass { redactor, screened: Screened::default(), changed: false };
        let (mut text, mut offered) = (system.to_string(), tools.to_vec());
        pass.text(&mut text);
        for tool in &mut offered {
            pass.text(&mut tool.description);
            let mut parameters = Value::clone(&tool.parameters);
            if pass.json(&mut parameters) {
                tool.parameters = parameters.into();
            }
        }
        let text_bytes = text.len() + json_size(&offered);
        (self.request.system, self.request.tools) = (text.into(), offered.into());
        self.newly_passed.add(&pass.screened.passed);
        self.in_opening = Contents { screened: pass.screened, text_bytes, ..Contents::default() };
        self.opening = Some((Arc::clone(system), Arc::clone(tools)));
    }

    fn keep(&mut self, messages: usize) {
        self.given.truncate(messages);
        self.request.truncate(messages);
        let kept = self.in_messages().files;
        self.files.drain(kept..).for_each(|file| _ = self.listed.remove(&file.path));
        self.logged.take_if(|(_, files)| *files > kept);
    }

    fn add(&mut self, run: &Run, given: &Arc<Message>, system_files: &[PathBuf]) {
        let (mut contents, mut sent) = (self.in_messages(), Arc::clone(given));
        let is_own =
            |it: &Message| it.role == Role::Assistant && it.author.as_ref() == Some(&self.author);
        if !is_own(given) {
            let mut copy = Message::clone(given);
            let answers_own = given.role == Role::Tool
                && self.given.last().is_some_and(|(before, _)| is_own(before));
            let changed = self.leave_out_images(run, &mut copy)
                | (!answers_own && make_ids_portable(&mut copy));
            let (screened, changed) = run.log.redacting(|redactor| {
                let mut pass = RedactionPass { redactor, screened: Screened::default(), changed };
                pass.message(&mut copy);
                (pass.screened, pass.changed)
            });
            self.newly_passed.add(&screened.passed);
            contents.screened.add(&screened);
            sent = if changed { Arc::new(copy) } else { sent };
        }
        let workspace = run.config.confinement.boundary.workspace();
        for provenance in given.results().filter_map(|result| result.provenance.as_ref()) {
            contents.screened.redacted.add(&provenance.redacted);
        }
        let opening = system_files.iter().filter(|_| self.given.is_empty());
        for file in
            opening.chain(given.files()).filter(|file| self.listed.insert(PathBuf::clone(file)))
        {
            // The class is looked up again, since it may be stricter now than when the file was
            // read.
            let class = run.privacy.clearance.classes.of(&workspace.join(file));
            contents.class = contents.class.max(class);
            self.files.push(Classed::new(file, class));
        }
        contents.files = self.files.len();
        contents.images += sent.images().count() as u64;
        contents.image_bytes += sent.images().map(|it| it.base64().len()).sum::<usize>();
        contents.text_bytes += sent.parts.iter().map(text_bytes).sum::<usize>();
        self.given.push((Arc::clone(given), contents));
        self.request.messages.push(sent);
    }

    /// Replaces the images in `message` with a note if they cannot be sent. Returns whether it did.
    fn leave_out_images(&self, run: &Run, message: &mut Message) -> bool {
        let why = match message.images().next() {
            None => return false,
            Some(_) if !self.takes_images => "`model.images` is off",
            Some(image) if image.base64().is_empty() => "it was not kept",
            Some(_) => return false,
        };
        let note = format!("a picture was left out, since {why}");
        message.replace_images(&format!("\n[Here {note}.]"));
        run.log.publish(EventKind::warning(note));
        true
    }
}

/// The request that opens with `task`, redacted as it would be sent. No model is given it.
pub(crate) fn preview(
    redactor: &mut Redactor,
    system: Arc<str>,
    tools: Arc<[ToolSchema]>,
    mut task: Message,
) -> Request {
    let mut preview = RequestRedactor::new("".into(), false);
    preview.open(redactor, &system, &tools);
    RedactionPass { redactor, screened: Screened::default(), changed: false }.message(&mut task);
    preview.request.messages.push(task.into());
    preview.request
}

fn text_bytes(part: &Part) -> usize {
    match part {
        Part::Text(text) => text.len(),
        Part::ToolResult(result) => result.text.len(),
        Part::Image(image) => image.base64().len(),
        other => json_size(other),
    }
}

/// One pass of the redactor over some texts.
struct RedactionPass<'a> {
    redactor: &'a mut Redactor,
    screened: Screened,
    changed: bool,
}

impl RedactionPass<'_> {
    fn message(&mut self, message: &mut Message) {
        let texts = message.parts.iter_mut().filter_map(|part| match part {
            Part::Text(text) => Some(text),
            _ => None,
        });
        self.redactor.join_split_values(&mut texts.collect::<Vec<_>>());
        let role = message.role;
        message.parts.retain_mut(|part| match part {
            Part::Text(text) => {
                let findings = self.redactor.find(text);
                self.replace(text, &findings);
                !text.is_empty()
            }
            Part::ToolResult(result) => {
                self.text(&mut result.text);
                true
            }
            Part::ToolCall(call) => {
                self.json(&mut call.arguments);
                true
            }
            Part::Image(_) => true,
            Part::Opaque { data, .. } if role != Role::Assistant => {
                self.json(data);
                true
            }
            // Another model's reasoning is left out, since it is sealed for the address that made it.
            _ => {
                self.changed = true;
                false
            }
        });
    }

    /// Redacts `text`. Secrets that the job has learned since it started are not looked for, so
    /// that the result is the same after a resume.
    fn text(&mut self, text: &mut String) {
        let findings = self.redactor.scan(text);
        self.replace(text, &findings);
    }

    fn replace(&mut self, text: &mut String, findings: &[flyball_policies::scan::Finding]) {
        if let Cow::Owned(redacted) =
            self.redactor.for_model(text, findings, None, &mut self.screened)
        {
            (*text, self.changed) = (redacted, true);
        }
    }

    fn json(&mut self, value: &mut Value) -> bool {
        let changed = self.redactor.redact_json(value, &mut |redactor, text| {
            let findings = redactor.scan(text);
            redactor.for_model(text, &findings, None, &mut self.screened)
        });
        self.changed |= changed;
        changed
    }
}
