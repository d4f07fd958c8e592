//! A gated, stored agent with one tool of its own. `flyball jobs` lists its runs.

use flyball::{Context, Job, Manifest, Script, SideEffect, Supervisor, Tool, ToolError};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Order {
    /// The order's number.
    number: u32,
}

async fn track(_: Context, order: Order) -> Result<String, ToolError> {
    Ok(format!("Order {} left the depot today.", order.number))
}

#[tokio::main]
async fn main() -> Result<(), flyball::Error> {
    let tool = Tool::new(Manifest::new("track", SideEffect::Read, "Finds an order."), track)?;
    // The script plays prepared replies. For a real model, use
    // `.model(ModelSettings::new(Provider::Ollama, "qwen3"))`.
    let script =
        Script::new().call("track", serde_json::json!({ "number": 7 })).say("It has left.");
    let job = Job::new("Where is order 7?").tool(tool).custom_model(script);

    let supervisor = Supervisor::open(Supervisor::default_folder()?).await?;
    let outcome = supervisor.run(job).await?;
    println!("{} {}: {}", outcome.job, outcome.status, outcome.output);
    supervisor.shutdown().await
}
