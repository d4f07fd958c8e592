//! A log of pages that Temporal keeps, and that any machine can read and append to.
//!
//! A page is sent as numbered frames, each a signal to a record: a workflow that exists only for its history. Of
//! the frames that claim a number, the first in that history wins. So all readers agree, and a writer learns
//! whether its page was accepted by reading on. A record holds one volume of the log, which keeps its history
//! small. It stays open rather than continuing as new, since retention deletes a run that has closed.

use std::sync::Arc;
use std::time::Duration;

use flyball::StoreError;
use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use temporalio_client::grpc::WorkflowService;
use temporalio_client::tonic::{Code, IntoRequest};
use temporalio_common::protos::temporal::api::history::v1::history_event::Attributes;
use temporalio_common::protos::temporal::api::workflowservice::v1::{
    GetWorkflowExecutionHistoryRequest, GetWorkflowExecutionHistoryResponse,
};
use tokio_util::task::AbortOnDropHandle;

use crate::envelope::{Envelope, token};
use crate::messages::FRAME;
use crate::temporal::{CALL_TIMEOUT, Temporal, failure, input, latest};

/// A frame of this size, as JSON, stays below the 256 KB at which a server may warn of a payload.
const FRAME_BYTES: usize = 120 << 10;
/// The most frames in a volume. A server warns of a history at 10,240 events or 10 MB, and takes 10,000 signals.
const VOLUME_FRAMES: u64 = 1000;
const VOLUME_BYTES: usize = 8 << 20;
/// How often a reader looks for a volume that no writer has begun yet.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Serialize, Deserialize)]
struct Frame {
    number: u64,
    /// The id of the attempt to append a page that this frame belongs to.
    of: String,
    part: usize,
    is_last: bool,
    #[serde(flatten)]
    piece: LogPage,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct LogPage {
    /// Whether the page's writer is the worker that drives the job.
    pub(crate) by_driver: bool,
    #[serde(flatten)]
    pub(crate) content: Envelope,
}

/// A page whose last frame has yet to come.
struct Partial {
    of: String,
    parts: usize,
    page: LogPage,
}

/// How far the present volume has been read.
#[derive(Default)]
struct Volume {
    number: u64,
    frames: u64,
    bytes: usize,
    last_event: i64,
    cursor: Vec<u8>,
    is_closed: bool,
}

type HistoryResult = Result<Option<GetWorkflowExecutionHistoryResponse>, StoreError>;

pub(crate) struct Log {
    temporal: Arc<Temporal>,
    name: String,
    volume: Volume,
    /// The number of the next frame.
    next: u64,
    partial: Option<Partial>,
    /// The id of this writer's page, until the log shows that the page was accepted.
    own: Option<String>,
    news: Vec<LogPage>,
    /// The long poll for the next events of the history.
    polling: Option<AbortOnDropHandle<HistoryResult>>,
}

fn volume_id(name: &str, number: u64) -> String {
    format!("{name}/{number}")
}

impl Log {
    pub(crate) fn new(temporal: Arc<Temporal>, name: String) -> Self {
        let (volume, news) = (Volume::default(), Vec::new());
        Self { temporal, name, volume, next: 0, partial: None, own: None, news, polling: None }
    }

    /// Closes every volume of the log with this `name`.
    pub(crate) async fn close(temporal: &Temporal, name: &str) -> Result<(), StoreError> {
        for id in (0..).map(|number| volume_id(name, number)) {
            match temporal.describe(&id).await? {
                Some(_) => temporal.close(&id).await?,
                None => break,
            }
        }
        Ok(())
    }

    /// Reads all that was added before now.
    pub(crate) async fn catch_up(&mut self) -> Result<(), StoreError> {
        while let Some(found) = self.temporal.describe(&self.id()).await? {
            let (number, length) = (self.volume.number, found.info.history_length);
            self.read_while(|it| it.volume.number == number && it.volume.last_event < length)
                .await?;
            if self.volume.number == number {
                break;
            }
        }
        Ok(())
    }

    /// Gives the pages of other writers that have arrived, without waiting for more.
    pub(crate) fn news(&mut self) -> Result<Vec<LogPage>, StoreError> {
        while !self.volume.is_closed
            && let Some(read) = self.read().now_or_never()
        {
            read?;
        }
        Ok(std::mem::take(&mut self.news))
    }

    /// Appends `page`, and tells whether it was accepted. It is rejected if another writer's page came first.
    pub(crate) async fn append(&mut self, page: &LogPage) -> Result<bool, StoreError> {
        let (of, mut rest) = (token()?, page.content.text.as_str());
        self.own = Some(of.clone());
        for part in 0.. {
            let is_ours = self.partial.as_ref().is_some_and(|it| it.of == of);
            if !self.news.is_empty() || (part > 0 && !is_ours) {
                break;
            }
            let text;
            (text, rest) = rest.split_at(rest.floor_char_boundary(FRAME_BYTES));
            let content = Envelope { sealed: page.content.sealed, text: text.into() };
            let (number, piece) = (self.next, LogPage { by_driver: page.by_driver, content });
            self.send(&Frame { number, of: of.clone(), part, is_last: rest.is_empty(), piece })
                .await?;
            self.read_while(|it| it.next == number).await?;
        }
        Ok(self.own.take().is_none())
    }

    fn id(&self) -> String {
        volume_id(&self.name, self.volume.number)
    }

    async fn send(&mut self, frame: &Frame) -> Result<(), StoreError> {
        if self.volume.frames == 0 {
            self.temporal.keep(&self.id(), None).await?;
            self.polling = None;
        }
        let is_open = self.temporal.signal(&self.id(), FRAME, input(frame)?).await?;
        is_open.then_some(()).ok_or_else(closed)
    }

    async fn read_while(&mut self, lacks: impl Fn(&Self) -> bool) -> Result<(), StoreError> {
        let reading = async {
            while lacks(self) {
                if self.volume.is_closed {
                    return Err(closed());
                }
                self.read().await?;
            }
            Ok(())
        };
        let late = |_| StoreError::Down("Temporal does not give the job's journal in time".into());
        tokio::time::timeout(2 * CALL_TIMEOUT, reading).await.map_err(late)?
    }

    /// Reads the next events of the history. Dropping the future loses none of them.
    async fn read(&mut self) -> Result<(), StoreError> {
        let id = self.id();
        let polling = self.polling.get_or_insert_with(|| {
            let poll = poll(Arc::clone(&self.temporal), id, self.volume.cursor.clone());
            AbortOnDropHandle::new(tokio::spawn(poll))
        });
        let polled = polling.await;
        self.polling = None;
        let Some(found) = polled.map_err(|_| StoreError::Closed)?? else { return Ok(()) };
        self.volume.is_closed = found.next_page_token.is_empty();
        self.volume.cursor = found.next_page_token;
        for event in found.history.into_iter().flat_map(|history| history.events) {
            self.volume.last_event = event.event_id;
            if let Some(Attributes::WorkflowExecutionSignaledEventAttributes(signal)) =
                event.attributes
                && signal.signal_name == FRAME
                && let Some(payload) = signal.input.and_then(|mut input| input.payloads.pop())
            {
                self.take(serde_json::from_slice(&payload.data)?, payload.data.len());
            }
            if self.volume.frames >= VOLUME_FRAMES || self.volume.bytes >= VOLUME_BYTES {
                self.volume = Volume { number: self.volume.number + 1, ..Volume::default() };
                break;
            }
        }
        Ok(())
    }

    fn take(&mut self, Frame { number, of, part, is_last, piece }: Frame, bytes: usize) {
        if number != self.next {
            return;
        }
        self.volume.bytes += bytes;
        self.volume.frames += 1;
        self.next += 1;
        let page = match self.partial.take() {
            _ if part == 0 => piece,
            Some(mut begun) if begun.of == of && begun.parts == part => {
                begun.page.content.text += &piece.content.text;
                begun.page
            }
            _ => return,
        };
        if !is_last {
            self.partial = Some(Partial { of, parts: part + 1, page });
        } else if self.own.take_if(|own| *own == of).is_none() {
            self.news.push(page);
        }
    }
}

async fn poll(temporal: Arc<Temporal>, id: String, next_page_token: Vec<u8>) -> HistoryResult {
    let request = GetWorkflowExecutionHistoryRequest {
        namespace: temporal.namespace.clone(),
        execution: latest(&id),
        next_page_token,
        wait_new_event: true,
        ..Default::default()
    };
    match temporal.client.clone().get_workflow_execution_history(request.into_request()).await {
        Ok(found) => Ok(Some(found.into_inner())),
        Err(it)
            if matches!(it.code(), Code::NotFound | Code::DeadlineExceeded | Code::Cancelled) =>
        {
            tokio::time::sleep(POLL_INTERVAL).await;
            Ok(None)
        }
        Err(status) => Err(failure(status)),
    }
}

fn closed() -> StoreError {
    StoreError::Down("the job's journal in Temporal is closed".into())
}
