//! Jobs that continue by themselves, and the fixtures that their tests share.

mod answers;
mod compaction;
mod cost;
mod deferred;
mod delegation;
mod failures;
mod giving_up;
mod limits;
mod night;
mod output;
mod planning;
mod privacy;
mod stuck;
mod turns;
mod waiting;
mod wrapping_up;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use flyball::{
    Context, EventKind, Job, Manifest, Model, ModelError, Outcome, Part, Reply, Request, Role,
    SideEffect, Status, Supervisor, TextStream, Tool, Usage,
};
use futures_util::future::BoxFuture;
use serde_json::Value;

use crate::mock::part;

type Acted = Result<Reply, ModelError>;

/// A model that is a function of its request and of the number of earlier requests. Clones share
/// the list of requests.
#[derive(Clone)]
struct Acting {
    act: Arc<dyn Fn(Request, usize) -> BoxFuture<'static, Acted> + Send + Sync>,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Acting {
    fn new(act: impl Fn(&Request, usize) -> Acted + Send + Sync + 'static) -> Self {
        Self::slowly(move |request, before| std::future::ready(act(&request, before)))
    }

    fn slowly<F>(act: impl Fn(Request, usize) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Acted> + Send + 'static,
    {
        Self {
            act: Arc::new(move |request, n| Box::pin(act(request, n))),
            requests: Arc::default(),
        }
    }

    fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    fn count(&self) -> usize {
        self.requests.lock().unwrap().len()
    }

    /// The numbers, from 0, of the requests whose last message holds `words`.
    fn told(&self, words: &str) -> Vec<usize> {
        let requests = self.requests().into_iter().enumerate();
        requests.filter(|(_, it)| last(it).contains(words)).map(|(at, _)| at).collect()
    }
}

#[flyball::async_trait]
impl Model for Acting {
    async fn reply(&self, request: &Request, _: &mut dyn TextStream) -> Acted {
        assert_paired(request);
        let before = {
            let mut requests = self.requests.lock().unwrap();
            requests.push(request.clone());
            requests.len() - 1
        };
        (self.act)(request.clone(), before).await
    }
}

/// Asserts what a hosted model requires: each call has its result in the next message, which holds
/// no other result.
fn assert_paired(request: &Request) {
    let mut open = Vec::new();
    for message in request.messages() {
        assert_eq!(Vec::from_iter(message.results().map(|it| &it.id)), open);
        open = message.calls().map(|it| &it.id).collect();
    }
    assert_ne!(request.messages().last().unwrap().role, Role::Assistant);
}

fn says(text: impl Into<String>) -> Acted {
    Ok(Reply::new(vec![Part::Text(text.into())]))
}

fn calls(tool: &str, arguments: Value) -> Acted {
    Ok(Reply::new(vec![part(tool, arguments)]))
}

fn using(input_tokens: u64, output_tokens: u64, reply: Acted) -> Acted {
    let mut reply = reply?;
    reply.usage = Some(Usage::new(input_tokens, output_tokens));
    Ok(reply)
}

fn busy(retry_after: Option<Duration>) -> Acted {
    Err(ModelError::Transient { message: "busy".into(), retry_after, is_free: true })
}

fn broken() -> Acted {
    Err(ModelError::Transient { message: "broken".into(), retry_after: None, is_free: false })
}

fn task(request: &Request) -> String {
    request.messages()[0].text()
}

/// How often the model has spoken in this history.
fn step(request: &Request) -> usize {
    request.messages().iter().filter(|it| it.role == Role::Assistant).count()
}

/// The text and the results of the last message.
fn last(request: &Request) -> String {
    let last = request.messages().last().unwrap();
    last.results().fold(last.text(), |text, result| text + &result.text + "\n")
}

/// A tool that gives back its argument `text`.
fn echo() -> Tool {
    let manifest = Manifest::new("echo", SideEffect::Read, "Echoes.");
    Tool::new(manifest, async |_: Context, it: Value| Ok(it["text"].clone())).unwrap()
}

/// A job with `echo` as its only tool, whose retries take no time.
fn job(model: &Acting, settings: &[&str]) -> Job {
    let job = Job::new("Work.").tool(echo()).set(&["retry.first_delay=0"]).unwrap();
    job.set(settings).unwrap().custom_model(model.clone())
}

async fn run(job: Job) -> Outcome {
    Supervisor::temporary().await.unwrap().run(job).await.unwrap()
}

async fn resume(supervisor: &Supervisor, job: &Job, settings: &[&str]) -> Outcome {
    supervisor.resume(job.clone().set(settings).unwrap()).await.unwrap().wait().await
}

async fn events(supervisor: &Supervisor, id: &str) -> Vec<EventKind> {
    supervisor.history(id).await.unwrap().into_iter().map(|it| it.kind).collect()
}

fn ending(outcome: &Outcome) -> (Status, &str) {
    (outcome.status, &outcome.reason)
}

const COMPLETED: (Status, &str) = (Status::Completed, "");
