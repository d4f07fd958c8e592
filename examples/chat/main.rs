//! A chat product with many users: `cargo run --example chat`, then open <http://127.0.0.1:3000>.

mod agent;
mod routes;

use flyball::Supervisor;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let job = agent::job(&Vec::from_iter(std::env::args().skip(1)))?;
    let supervisor = Supervisor::open(Supervisor::default_folder()?).await?;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:3000").await?;
    Ok(axum::serve(listener, routes::routes(supervisor, job)).await?)
}
