//! Follows a job that a cluster runs.

use std::time::Duration;

use flyball::{Error, EventKind, Outcome, Supervisor};
use flyball_cluster::{Cluster, Following};

use super::questions::PendingApproval;
use super::watcher::Watcher;
use crate::failure::CommandError;
use crate::output::tell;

/// How often an open question is checked, so that it is withdrawn when its request has ended elsewhere.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

impl Watcher {
    /// Shows the job `id`, which `store` holds, until it ends or parks. A signal returns `None`, and leaves the
    /// job running.
    pub(crate) async fn relay(
        &mut self,
        cluster: &Cluster,
        store: &Supervisor,
        id: &str,
    ) -> Result<Option<Outcome>, CommandError> {
        let (flag, mut signals) =
            (format!(" --temporal {}", cluster.address()), self.signals.clone());
        self.flag = Some(flag.clone());
        let mut following = Following::new(cluster, store, id);
        let shown = async {
            loop {
                let event = match following.next().await? {
                    Ok(event) => event,
                    Err(outcome) => return Ok::<_, CommandError>(outcome),
                };
                self.show(&event, None).await?;
                if let EventKind::ApprovalRequested { request, .. } = event.kind {
                    self.put(cluster, store, &request.id).await?;
                }
            }
        };
        let outcome = tokio::select! {
            outcome = shown => outcome?,
            _ = signals.changed() => {
                tell(&format!("The job goes on. To end it: flyball cancel {id}{flag}"));
                return Ok(None);
            }
        };
        self.conclude(&outcome, false)?;
        Ok(Some(outcome))
    }

    /// Puts a request to the person at the terminal, if there is one, for as long as it is open.
    async fn put(
        &mut self,
        cluster: &Cluster,
        store: &Supervisor,
        id: &str,
    ) -> Result<(), CommandError> {
        // The request is read from the store, since the copy in the event has its private values redacted.
        let find =
            async || Ok::<_, Error>(store.approvals().await?.into_iter().find(|it| it.id == id));
        let Some(request) = find().await? else { return Ok(()) };
        let (question, mut answered) = PendingApproval::about(request);
        let ended = async {
            while find().await?.is_some() {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
            Ok::<_, Error>(())
        };
        tokio::select! {
            asked = question.ask(&mut self.input) => asked?,
            ended = ended => ended.map(|()| tell(""))?,
        }
        match answered.try_recv() {
            Ok(answer) => match cluster.answer(id, answer).await {
                // If the request has ended meanwhile, the job's events say how.
                Ok(_) | Err(Error::NotOpen(_)) => Ok(()),
                Err(error) => Err(error.into()),
            },
            Err(_nobody_is_here) => Ok(()),
        }
    }
}
