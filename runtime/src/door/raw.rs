//! The door for a request that another agent has written in its provider's own format.
//!
//! The request is made of pieces of JSON. Each is redacted once, and can then be sent any number of times.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use flyball_actors::record::provenance::Provenance;
use flyball_actors::run::Run;
use flyball_policies::privacy::{Classed, Tally};
use parking_lot::Mutex;
use serde_json::Value;

use super::model::{RawTransport, Request};
use super::redact::Contents;
use super::stream::ReplyStream;
use super::transmission::{ModelReply, ModelTarget, RequestError, Transmission};

/// A piece of a request, before it is redacted.
#[derive(Default)]
pub(crate) struct Draft {
    pub(crate) value: Value,
    /// The value as the agent wrote it, which keeps the order of its fields. It is sent if nothing changes.
    pub(crate) written: Option<Arc<str>>,
    /// JSON pointers to the texts that are not scanned: the provider's own, and results that the gate has redacted.
    pub(crate) cleared: Vec<String>,
    /// JSON pointers to the encoded pictures.
    pub(crate) images: Vec<String>,
    /// Where the results among the cleared texts came from.
    pub(crate) provenance: Vec<Arc<Provenance>>,
}

/// A piece of a request that may be sent.
pub(crate) struct Piece {
    /// Tells this piece from every other.
    pub(crate) id: u64,
    json: Arc<str>,
    contents: Contents,
    files: Vec<PathBuf>,
    /// What `warn` mode lets through, until a request has reported it.
    unreported: Mutex<Tally>,
}

impl Draft {
    pub(crate) fn redact(self, run: &Run) -> Arc<Piece> {
        static PIECES: AtomicU64 = AtomicU64::new(0);
        let Self { mut value, written, cleared, images, provenance } = self;
        let mut contents = Contents { images: images.len() as u64, ..Contents::default() };
        let sizes = images.iter().filter_map(|at| value.pointer(at)?.as_str().map(str::len));
        contents.image_bytes = sizes.sum();
        let take = |at: String| Some((value.pointer_mut(&at)?.take(), at));
        let taken = Vec::from_iter(cleared.into_iter().chain(images).filter_map(take));
        let has_changed = run.log.redacting(|redactor| {
            redactor.redact_json(&mut value, &mut |redactor, text| {
                let findings = redactor.find(text);
                redactor.for_model(text, &findings, None, &mut contents.screened)
            })
        });
        for (text, at) in taken.into_iter().rev() {
            value.pointer_mut(&at).into_iter().for_each(|place| place.clone_from(&text));
        }
        let encoded = value.to_string();
        // Of two fields with one name, only the last was scanned.
        let written = written.filter(|it| !has_changed && strings_in(it) == strings_in(&encoded));
        let unreported = contents.screened.passed.clone().into();
        provenance.iter().for_each(|it| contents.screened.redacted.add(&it.redacted));
        Arc::new(Piece {
            id: PIECES.fetch_add(1, Ordering::Relaxed),
            json: written.unwrap_or_else(|| encoded.into()),
            contents,
            files: provenance.iter().flat_map(|it| it.files.clone()).collect(),
            unreported,
        })
    }
}

/// Counts the texts and names in valid JSON.
fn strings_in(json: &str) -> usize {
    let is_escaped =
        |at: usize| json[..at].bytes().rev().take_while(|it| *it == b'\\').count() % 2 == 1;
    memchr::memchr_iter(b'"', json.as_bytes()).filter(|at| !is_escaped(*at)).count() / 2
}

impl Piece {
    pub(crate) fn json(&self) -> &str {
        &self.json
    }

    /// The bytes of its text, and the number of its pictures.
    pub(crate) fn size(&self) -> (u64, u64) {
        (self.json.len().saturating_sub(self.contents.image_bytes) as u64, self.contents.images)
    }
}

/// A whole request.
#[derive(Clone)]
pub(crate) struct RawBody {
    /// Each is an object, whose fields become those of the request.
    pub(crate) fields: Vec<Arc<Piece>>,
    pub(crate) history_field: &'static str,
    pub(crate) history: Vec<Arc<Piece>>,
}

impl RawBody {
    fn pieces(&self) -> impl Iterator<Item = &Arc<Piece>> {
        self.fields.iter().chain(&self.history)
    }

    fn encode(&self) -> String {
        let mut body =
            String::with_capacity(self.pieces().map(|it| it.json.len() + 1).sum::<usize>() + 32);
        body.push('{');
        let inner =
            self.fields.iter().filter_map(|it| it.json.strip_prefix('{')?.strip_suffix('}'));
        inner.filter(|it| !it.is_empty()).for_each(|fields| body.extend([fields, ","]));
        body.extend(["\"", self.history_field, "\":["]);
        for (at, item) in self.history.iter().enumerate() {
            body.extend([if at == 0 { "" } else { "," }, item.json()]);
        }
        body + "]}"
    }
}

/// One run's door to one model. Many requests can pass it at once.
pub(crate) struct RawDoor {
    target: ModelTarget,
    /// The number of the last logged request that had source files, and those files.
    logged: Mutex<(u64, BTreeSet<PathBuf>)>,
}

impl RawDoor {
    pub(crate) fn new(target: ModelTarget) -> Self {
        Self { target, logged: Mutex::default() }
    }

    /// Makes one request, if it passes the checks, and records it either way. `is_shown` says whether
    /// observers get the reply's text.
    pub(crate) async fn ask(
        &self,
        run: &Run,
        body: &RawBody,
        mut transport: RawTransport,
        is_shown: bool,
    ) -> Result<ModelReply, RequestError> {
        run.check().map_err(RequestError::Halted)?;
        transport.headers.retain(|(_, value)| run.log.redacting(|it| it.find(value).is_empty()));
        let transmission = self.describe(run, body);
        let mut request = Request::new("".into(), Arc::default(), Vec::new());
        request.raw = Some((body.encode().into(), transport));
        transmission.make(run, &self.target, &request, ReplyStream::new(run, is_shown, None)).await
    }

    fn describe(&self, run: &Run, body: &RawBody) -> Transmission<'static> {
        let (mut contents, mut newly_passed) = (Contents::default(), Tally::default());
        for piece in body.pieces() {
            contents.screened.add(&piece.contents.screened);
            contents.images += piece.contents.images;
            contents.image_bytes += piece.contents.image_bytes;
            newly_passed.add(&std::mem::take(&mut *piece.unreported.lock()));
        }
        let workspace = run.config.confinement.boundary.workspace();
        let class_of = |file: &PathBuf| run.privacy.clearance.classes.of(&workspace.join(file));
        let files = BTreeSet::from_iter(body.pieces().flat_map(|it| it.files.clone()));
        contents.class = files.iter().map(class_of).max().unwrap_or_default();
        let (number, mut logged) = (run.privacy.next_request(), self.logged.lock());
        let extends = Some(logged.0).filter(|_| !logged.1.is_empty() && logged.1.is_subset(&files));
        let added = files.iter().filter(|it| extends.is_none() || !logged.1.contains(*it));
        let sources = (extends, added.map(|it| Classed::new(it, class_of(it))).collect());
        if !files.is_empty() {
            *logged = (number, files);
        }
        Transmission { number, purpose: "gateway", contents, sources, newly_passed }
    }
}
