//! Settles one support ticket: `cargo run --example support -- TICKET_ID < ticket.txt`.
//! The same command carries a parked ticket on.

mod desk;

use flyball::{Error, Job, Supervisor};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let id = std::env::args().nth(1).ok_or("give the ticket's id")?;
    let supervisor = Supervisor::open(Supervisor::default_folder()?).await?;
    let equip = |job| desk::equip(job, |action| println!("{action:?}"));
    let running = match supervisor.load(&id).await {
        Err(Error::NoSuchJob(_)) => {
            let ticket = std::io::read_to_string(std::io::stdin())?;
            let job = Job::from_toml(include_str!("job.toml"))?.id(id).input("ticket", ticket)?;
            supervisor.start(equip(job)?).await?
        }
        stored => supervisor.resume(equip(stored?)?).await?,
    };
    let outcome = running.wait().await;
    println!("{} {}", outcome.status, outcome.reason);
    Ok(supervisor.shutdown().await?)
}
