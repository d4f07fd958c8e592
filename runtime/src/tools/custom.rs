//! A program's own tools.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use flyball_actors::record::call::CallResult;
use flyball_actors::run::tool::{Context, Executor, Registered};
use flyball_policies::manifest::{Contract, Manifest};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::typed::{failed, parse, schema_of};
use super::{external, worker};
use crate::error::Error;
use crate::net::causes::with_causes;

/// Any error of a tool. The model is told its text.
pub type ToolError = Box<dyn std::error::Error + Send + Sync>;

type Blocking = dyn Fn(Value) -> Result<Value, CallResult> + Send + Sync;

/// A tool: a checked manifest with its code. It is cheap to clone.
///
/// The schema of its arguments is derived from their type, unless the manifest has one; with `()` it
/// takes none. An output
/// that is a string goes to the model as it is, and any other as JSON.
#[derive(Clone)]
pub struct Tool {
    pub(crate) registered: Registered,
    in_worker: Option<Arc<Blocking>>,
}

impl Tool {
    /// A tool that runs in this process, outside the sandbox. Its arguments are still checked.
    ///
    /// ```
    /// use flyball::{Context, Manifest, SideEffect, Tool};
    ///
    /// #[derive(serde::Deserialize, schemars::JsonSchema)]
    /// struct Sum {
    ///     numbers: Vec<f64>,
    /// }
    ///
    /// let manifest = Manifest::new("sum", SideEffect::None, "Adds numbers.");
    /// let sum = Tool::new(manifest, |_: Context, Sum { numbers }| async move {
    ///     Ok(numbers.iter().sum::<f64>())
    /// })?;
    /// # Ok::<(), flyball::Error>(())
    /// ```
    pub fn new<A, O, F, Fut>(manifest: Manifest, run: F) -> Result<Self, Error>
    where
        A: DeserializeOwned + JsonSchema + 'static,
        O: Serialize,
        F: Fn(Context, A) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<O, ToolError>> + Send,
    {
        let (contract, executor) = (contract::<A>(manifest, true)?, InProcess(run, PhantomData));
        Ok(Self {
            registered: Registered { contract, executor: Arc::new(executor) },
            in_worker: None,
        })
    }

    /// A tool that runs in the job's sandboxed worker, with the workspace as its folder.
    ///
    /// Give it to [`worker_main`](crate::worker_main) too: each call runs in a fresh process of
    /// this program, which shares no memory with the one that drives the job.
    pub fn in_worker<A, O>(
        manifest: Manifest,
        run: impl Fn(A) -> Result<O, ToolError> + Send + Sync + 'static,
    ) -> Result<Self, Error>
    where
        A: DeserializeOwned + JsonSchema,
        O: Serialize,
    {
        let (name, contract) = (manifest.name.clone(), contract::<A>(manifest, false)?);
        let blocking = move |arguments| output(&name, run(typed(&name, arguments)?));
        let registered = Registered { contract, executor: Arc::new(InWorker) };
        Ok(Self { registered, in_worker: Some(Arc::new(blocking)) })
    }

    /// A tool whose calls pass the gate, and then wait for a [`reply`](crate::Supervisor::reply). A run parks when one
    /// has had none for `wait`.
    pub fn external(manifest: Manifest, wait: Duration) -> Result<Self, Error> {
        Ok(Self::of(external::registered(manifest, wait, false)?))
    }

    pub(crate) fn of(registered: Registered) -> Self {
        Self { registered, in_worker: None }
    }

    /// The tool's manifest, with the derived schema.
    pub fn manifest(&self) -> &Manifest {
        self.registered.contract.manifest()
    }

    /// Runs one call inside a worker, if this is a tool that runs there.
    pub(super) fn serve(&self, arguments: Value) -> Option<String> {
        self.in_worker.as_ref().map(|run| worker::encode(&run(arguments)))
    }
}

impl fmt::Debug for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tool").field(&self.manifest().name).finish()
    }
}

fn contract<A: JsonSchema>(
    mut manifest: Manifest,
    in_process: bool,
) -> Result<Arc<Contract>, Error> {
    let derived = Some(schema_of::<A>()).filter(|it| it["type"] != "null");
    let derived = derived.unwrap_or_else(|| json!({ "type": "object", "properties": {} }));
    // `serde_json::Value` takes anything, and so has no type to derive.
    if manifest.input_schema == json!({ "type": "object" }) && derived != json!({}) {
        manifest.input_schema = derived;
    }
    manifest.in_process = in_process;
    Ok(Arc::new(Contract::new(manifest)?))
}

/// Reads a call's arguments. A type that holds nothing, such as `()`, is read from null.
fn typed<A: DeserializeOwned>(tool: &str, arguments: Value) -> Result<A, CallResult> {
    parse(tool, arguments).or_else(|unfit| A::deserialize(Value::Null).map_err(|_| unfit))
}

fn output(tool: &str, returned: Result<impl Serialize, ToolError>) -> Result<Value, CallResult> {
    returned
        .and_then(|it| Ok(serde_json::to_value(it)?))
        .map_err(|error| failed(tool, with_causes(&*error)))
}

struct InProcess<F, A>(F, PhantomData<fn(A)>);

#[async_trait]
impl<A, O, F, Fut> Executor for InProcess<F, A>
where
    A: DeserializeOwned,
    O: Serialize,
    F: Fn(Context, A) -> Fut + Send + Sync,
    Fut: Future<Output = Result<O, ToolError>> + Send,
{
    async fn run(&self, context: Context, arguments: Value) -> Result<Value, CallResult> {
        let name = &context.manifest().name;
        let running = (self.0)(context.clone(), typed(name, arguments)?);
        output(name, running.await)
    }
}

struct InWorker;

#[async_trait]
impl Executor for InWorker {
    async fn run(&self, context: Context, arguments: Value) -> Result<Value, CallResult> {
        worker::call(&context, context.manifest().name.clone(), arguments).await?
    }
}
