//! Settles one support ticket: `cargo run --example support -- TICKET_ID [KEY=VALUE]... <
//! ticket.txt`. The same command resumes a parked ticket.

mod desk;

use std::process::ExitCode;

use flyball::{Error, Job, Supervisor};

#[tokio::main]
async fn main() -> ExitCode {
    settle()
        .await
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

async fn settle() -> Result<(), Box<dyn std::error::Error>> {
    let id = std::env::args().nth(1).ok_or("give the ticket's id")?;
    let supervisor = Supervisor::open(Supervisor::default_folder()?).await?;
    let equip = |job| desk::equip(job, |action| println!("{action:?}"));
    let running = match supervisor.load(&id).await {
        Err(Error::NoSuchJob(_)) => {
            let ticket = std::io::read_to_string(std::io::stdin())?;
            let changes = Vec::from_iter(std::env::args().skip(2));
            let job = Job::from_toml(include_str!("job.toml"))?.set(&changes)?;
            supervisor.start(equip(job.id(id).input("ticket", ticket)?)?).await?
        }
        stored => supervisor.resume(equip(stored?)?).await?,
    };
    let outcome = running.wait().await;
    println!("{} {}", outcome.status, outcome.reason);
    Ok(supervisor.shutdown().await?)
}
