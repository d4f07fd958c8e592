//! Finds out which secrets git has committed. Those are in every clone already, so a model may move them.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use flyball_policies::boundary::Boundary;
use flyball_policies::placeholder::HeldValue;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::time::{Instant, timeout_at};

use crate::workspace::git_command;

const GIT_TIMEOUT: Duration = Duration::from_secs(30);

/// The placeholders of those `secrets` that the workspace's last commit holds. One that git cannot answer for
/// stays where it is.
pub(super) async fn committed(boundary: &Boundary, secrets: Vec<HeldValue>) -> Vec<String> {
    let (mut found, deadline) = (Vec::new(), Instant::now() + GIT_TIMEOUT);
    for secret in secrets {
        match timeout_at(deadline, is_committed(boundary, &secret)).await {
            Ok(Ok(true)) => found.push(secret.placeholder),
            Ok(Ok(false)) => {}
            Ok(Err(error)) => {
                tracing::warn!(%error, "git could not be asked whether it tracks a secret")
            }
            Err(_) => break,
        }
    }
    found
}

/// Looks in the files that the secret was read from, or in all if a command showed it.
async fn is_committed(boundary: &Boundary, secret: &HeldValue) -> io::Result<bool> {
    let mut git = Command::from(git_command(boundary, boundary.workspace())?);
    git.envs([("GIT_ALLOW_PROTOCOL", ""), ("GIT_LITERAL_PATHSPECS", "1")]);
    // The value goes through the pipe, since every user can read a process's arguments.
    git.args(["grep", "-qF", "--no-textconv", "--all-match", "-f", "-", "HEAD", "--"])
        .args(&secret.files);
    git.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true);
    let mut child = git.spawn()?;
    if let Some(mut input) = child.stdin.take() {
        input.write_all(secret.value.as_deref().unwrap_or_default().as_bytes()).await?;
    }
    Ok(child.wait().await?.success())
}
