//! A job inside a program that has its own subscriber and recorder. Flyball installs neither.
//!
//! It prints the spans and the metrics. With `OTEL_EXPORTER_OTLP_ENDPOINT` set, the spans and logs
//! also go to that collector, the job's below the program's `handle_ticket`.

use flyball::{Context, Job, Manifest, Script, SideEffect, Supervisor, Telemetry, Tool, ToolError};
use metrics_exporter_prometheus::PrometheusBuilder;
use serde_json::{Value, json};
use tracing::Instrument;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::prelude::*;

async fn stock(_: Context, _: Value) -> Result<u32, ToolError> {
    // A tool's own logs and spans are inside its `execute_tool`.
    tracing::info!("asking the warehouse");
    Ok(12)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let telemetry = Telemetry::from_env(|warning| eprintln!("warning: {warning}"));
    let printed = tracing_subscriber::fmt::layer().compact().with_span_events(FmtSpan::CLOSE);
    tracing_subscriber::registry()
        .with(printed.with_filter("observed=info,flyball=info".parse::<Targets>()?))
        .with(telemetry.layer(&["observed"]))
        .init();
    let metrics = PrometheusBuilder::new().with_recommended_naming(true).install_recorder()?;

    let tool = Tool::new(Manifest::new("stock", SideEffect::Read, "Counts the stock."), stock)?;
    let script = Script::new().call("stock", json!({})).say("Twelve are left.");
    let job = Job::new("How many are left?").tool(tool).custom_model(script);

    let supervisor = Supervisor::temporary().await?;
    let ticket = tracing::info_span!("handle_ticket", number = 7);
    let outcome = supervisor.run(job).instrument(ticket).await?;
    supervisor.shutdown().await?;

    println!("\n{}\n", outcome.output);
    metrics.render().lines().filter(|it| it.contains("_total{")).for_each(|it| println!("{it}"));
    Ok(())
}
