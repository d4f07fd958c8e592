//! The connection to Temporal, and the few calls that are made of it.

use std::collections::HashMap;
use std::error::Error;
use std::time::Duration;

use flyball::StoreError;
use serde::Serialize;
use serde::de::DeserializeOwned;
use temporalio_client::grpc::WorkflowService;
use temporalio_client::tonic::{Code, IntoRequest, Response, Status};
use temporalio_client::{
    Client, ClientOptions, ClientTlsOptions, Connection, ConnectionOptions, RetryOptions,
    TlsOptions, Url,
};
use temporalio_common::protos::temporal::api::common::v1::{
    Memo, Payload, Payloads, WorkflowExecution, WorkflowType,
};
use temporalio_common::protos::temporal::api::enums::v1::{
    WorkflowExecutionStatus, WorkflowIdReusePolicy,
};
use temporalio_common::protos::temporal::api::taskqueue::v1::TaskQueue;
use temporalio_common::protos::temporal::api::workflow::v1::WorkflowExecutionInfo;
use temporalio_common::protos::temporal::api::workflowservice::v1::{
    DescribeNamespaceRequest, DescribeWorkflowExecutionRequest, ListWorkflowExecutionsRequest,
    SignalWorkflowExecutionRequest, StartWorkflowExecutionRequest,
    TerminateWorkflowExecutionRequest,
};

use crate::envelope::{Key, token};
use crate::messages::RECORD;

/// How long a call is retried while the server is unreachable.
pub(crate) const CALL_TIMEOUT: Duration = Duration::from_secs(60);
const CONNECT_WITHIN: Duration = Duration::from_secs(10);
/// How long the start of a record workflow is delayed. Until it starts, a signal to it is one write and needs no
/// worker. After that, each signal also costs a task.
const RECORD_DELAY: Duration = Duration::from_hours(30 * 24);

/// How Temporal is reached.
pub struct Options {
    /// The server's address, as `HOST:PORT`.
    pub address: String,
    pub namespace: String,
    pub queue: String,
    pub tls: Option<Tls>,
    /// The API key. Giving one turns TLS on.
    pub api_key: Option<String>,
    /// The key for private values, as 64 hex digits.
    pub history_key: Option<String>,
}

/// Certificates and a key, as PEM.
#[derive(Default)]
pub struct Tls {
    /// The certificate authority, which replaces the system's roots.
    pub authority: Option<Vec<u8>>,
    /// The client's certificate and its key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

pub(crate) struct Temporal {
    pub(crate) client: Client,
    pub(crate) address: String,
    pub(crate) namespace: String,
    pub(crate) queue: String,
    pub(crate) key: Key,
}

/// The present state of a workflow.
pub(crate) struct Described {
    pub(crate) info: WorkflowExecutionInfo,
    /// Why the last attempt at the workflow's activity failed, if a worker has reported that.
    pub(crate) last_failure: Option<String>,
}

impl Temporal {
    pub(crate) async fn connect(options: Options) -> Result<Self, String> {
        let Options { address, namespace, queue, tls, api_key, history_key } = options;
        let key = Key::parse(history_key.as_deref())?;
        // The queue's name is written into queries, so it may hold only plain characters.
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        if !(1..=64).contains(&queue.len()) || !queue.bytes().all(is_plain) {
            return Err("a queue's name is 1 to 64 letters, digits and `-_.`".into());
        }
        let tls = tls.or_else(|| api_key.is_some().then(Tls::default));
        let has_port = address.rsplit_once(':').is_some_and(|(_, it)| it.parse::<u16>().is_ok());
        let url =
            Url::parse(&format!("{}://{address}", if tls.is_some() { "https" } else { "http" }));
        let url = url.ok().filter(|_| has_port && !address.contains(['/', '@']));
        let url = url.ok_or("give Temporal's address as HOST:PORT, such as 127.0.0.1:7233")?;
        let retry = RetryOptions::builder()
            .max_interval(Duration::from_secs(1))
            .max_elapsed_time(Some(CALL_TIMEOUT))
            .max_retries(0);
        let options = ConnectionOptions::new(url)
            .maybe_tls_options(tls.map(tls_options))
            .maybe_api_key(api_key)
            .retry_options(retry.build());
        let connected = async {
            let connection = Connection::connect(options.build()).await.map_err(causes)?;
            let client = Client::new(connection, ClientOptions::new(&namespace).build());
            let client = client.map_err(causes)?;
            let request =
                DescribeNamespaceRequest { namespace: namespace.clone(), ..Default::default() };
            let found = client.clone().describe_namespace(request.into_request()).await;
            found.map(|_| client).map_err(|status| status.message().to_owned())
        };
        let client = tokio::time::timeout(CONNECT_WITHIN, connected).await;
        let client = client.unwrap_or_else(|_| Err("it does not answer".into()));
        let client = client.map_err(|why| format!("cannot use Temporal at {address}: {why}"))?;
        Ok(Self { client, address, namespace, queue, key })
    }

    /// Builds the request that starts a workflow, which fails if its id has been used.
    pub(crate) fn starting(
        &self,
        kind: &str,
        id: &str,
    ) -> Result<StartWorkflowExecutionRequest, StoreError> {
        Ok(StartWorkflowExecutionRequest {
            namespace: self.namespace.clone(),
            workflow_id: id.into(),
            workflow_type: Some(WorkflowType { name: kind.into() }),
            task_queue: Some(TaskQueue { name: self.queue.clone(), ..Default::default() }),
            request_id: token()?,
            workflow_id_reuse_policy: WorkflowIdReusePolicy::RejectDuplicate.into(),
            ..Default::default()
        })
    }

    /// Starts a workflow. Returns false if the id is in use.
    pub(crate) async fn start(
        &self,
        request: StartWorkflowExecutionRequest,
    ) -> Result<bool, StoreError> {
        let started = self.client.clone().start_workflow_execution(request.into_request()).await;
        Ok(unless(Code::AlreadyExists, started)?.is_some())
    }

    /// Makes a record, unless it exists.
    pub(crate) async fn keep(&self, id: &str, memo: Option<Memo>) -> Result<(), StoreError> {
        let (start, workflow_start_delay) =
            (self.starting(RECORD, id)?, RECORD_DELAY.try_into().ok());
        let start = StartWorkflowExecutionRequest { memo, workflow_start_delay, ..start };
        self.start(start).await.map(drop)
    }

    /// Closes a record, so that the namespace's retention applies to it.
    pub(crate) async fn close(&self, id: &str) -> Result<(), StoreError> {
        let request = TerminateWorkflowExecutionRequest {
            namespace: self.namespace.clone(),
            workflow_execution: latest(id),
            reason: "Flyball has no more to add".into(),
            ..Default::default()
        };
        let closed = self.client.clone().terminate_workflow_execution(request.into_request()).await;
        unless(Code::NotFound, closed).map(drop)
    }

    /// Signals a workflow. Returns false if no such workflow is open. The signal may arrive twice.
    pub(crate) async fn signal(
        &self,
        id: &str,
        name: &str,
        input: Option<Payloads>,
    ) -> Result<bool, StoreError> {
        let request = SignalWorkflowExecutionRequest {
            namespace: self.namespace.clone(),
            workflow_execution: latest(id),
            signal_name: name.into(),
            input,
            ..Default::default()
        };
        let sent = self.client.clone().signal_workflow_execution(request.into_request()).await;
        Ok(unless(Code::NotFound, sent)?.is_some())
    }

    pub(crate) async fn describe(&self, id: &str) -> Result<Option<Described>, StoreError> {
        let (namespace, execution) = (self.namespace.clone(), latest(id));
        let request = DescribeWorkflowExecutionRequest { namespace, execution }.into_request();
        let found = self.client.clone().describe_workflow_execution(request).await;
        Ok(unless(Code::NotFound, found)?.and_then(|found| {
            let failure = found.pending_activities.into_iter().find_map(|it| it.last_failure);
            let last_failure = failure.map(|failure| failure.message);
            Some(Described { info: found.workflow_execution_info?, last_failure })
        }))
    }

    /// Lists the workflows of this queue and `kind` that meet `condition`. The list may be slightly out of date.
    pub(crate) async fn list(
        &self,
        kind: &str,
        condition: &str,
    ) -> Result<Vec<WorkflowExecutionInfo>, StoreError> {
        let (queue, namespace) = (&self.queue, self.namespace.clone());
        let query = format!("WorkflowType = '{kind}' AND TaskQueue = '{queue}' AND {condition}");
        let mut request = ListWorkflowExecutionsRequest { namespace, query, ..Default::default() };
        let (mut client, mut all) = (self.client.clone(), Vec::new());
        loop {
            let page = client.list_workflow_executions(request.clone().into_request()).await;
            let page = page.map_err(failure)?.into_inner();
            all.extend(page.executions);
            if page.next_page_token.is_empty() {
                return Ok(all);
            }
            request.next_page_token = page.next_page_token;
        }
    }
}

fn tls_options(Tls { authority, identity }: Tls) -> TlsOptions {
    let identity = identity.map(|(certificate, key)| {
        ClientTlsOptions::builder().client_cert(certificate).client_private_key(key).build()
    });
    TlsOptions::builder()
        .maybe_server_root_ca_cert(authority)
        .maybe_client_tls_options(identity)
        .build()
}

/// The message of the innermost cause, since the SDK's own message is a dump of all the others.
pub(crate) fn causes(error: impl Error + 'static) -> String {
    let last = flyball::cluster::root_cause(&error);
    last.downcast_ref::<Status>().map_or_else(|| last.to_string(), |it| it.message().into())
}

pub(crate) fn failure(status: Status) -> StoreError {
    StoreError::Down(format!("a call to Temporal failed: {}", causes(status)))
}

/// The response, or `None` for an error with this `code`.
pub(crate) fn unless<T>(
    code: Code,
    outcome: Result<Response<T>, Status>,
) -> Result<Option<T>, StoreError> {
    match outcome {
        Err(status) if status.code() == code => Ok(None),
        other => other.map(|it| Some(it.into_inner())).map_err(failure),
    }
}

pub(crate) fn latest(id: &str) -> Option<WorkflowExecution> {
    Some(WorkflowExecution { workflow_id: id.into(), run_id: String::new() })
}

pub(crate) fn is_open(info: &WorkflowExecutionInfo) -> bool {
    use WorkflowExecutionStatus::{ContinuedAsNew, Running};
    matches!(info.status(), Running | ContinuedAsNew)
}

/// Encodes a value as the SDK does.
fn payload(value: &impl Serialize) -> Result<Payload, StoreError> {
    let metadata = HashMap::from([("encoding".to_owned(), b"json/plain".to_vec())]);
    Ok(Payload { metadata, data: serde_json::to_vec(value)?, ..Default::default() })
}

pub(crate) fn input(value: &impl Serialize) -> Result<Option<Payloads>, StoreError> {
    Ok(Some(Payloads { payloads: vec![payload(value)?] }))
}

pub(crate) fn memo(name: &str, value: &impl Serialize) -> Result<Option<Memo>, StoreError> {
    Ok(Some(Memo { fields: HashMap::from([(name.to_owned(), payload(value)?)]) }))
}

pub(crate) fn noted<T: DeserializeOwned>(
    info: &WorkflowExecutionInfo,
    name: &str,
) -> Result<Option<T>, StoreError> {
    let found = info.memo.as_ref().and_then(|memo| memo.fields.get(name));
    Ok(found.map(|it| serde_json::from_slice(&it.data)).transpose()?)
}
