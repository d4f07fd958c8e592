//! A chat product with many users: `cargo run --example chat`, then open <http://127.0.0.1:3000>.

mod routes;

use flyball::{Context, Job, Manifest, SideEffect, Supervisor, Tool};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Plan {
    name: String,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    // The tool writes, so the user is asked first.
    let manifest = Manifest::new("change_plan", SideEffect::Write, "Changes the user's plan.");
    let change_plan = Tool::new(manifest, async |call: Context, Plan { name }| {
        Ok(format!("{} is now on the plan {name}.", call.scope().unwrap_or_default()))
    })?;
    // Arguments change settings, as in `model.name=claude-haiku-4-5`.
    let changes = Vec::from_iter(std::env::args().skip(1));
    let job = Job::from_toml(include_str!("job.toml"))?.set(&changes)?.tool(change_plan);

    let supervisor = Supervisor::open(Supervisor::default_folder()?).await?;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:3000").await?;
    Ok(axum::serve(listener, routes::routes(supervisor, job)).await?)
}
