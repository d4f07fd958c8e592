//! The command `demo`, which runs a whole job that needs no file, key or network.

use std::fs;
use std::path::{Path, PathBuf};

use clap::Args;
use flyball::{Error, EventKind, Job, SandboxLevel, Supervisor};

use super::with_state;
use crate::failure::{CommandError, Done, exit_code};
use crate::os;
use crate::output::{Output, tell};
use crate::terminal::Watcher;

const FILES: [(&str, &str); 3] = [
    ("job.toml", include_str!("job.toml")),
    ("replies.toml", include_str!("replies.toml")),
    ("shop/shop.conf", "DISCOUNT=20\nDATABASE_PASSWORD=\"m4de-Up-f0r-the-Demo\"\n"),
];

const SH_SCRIPTS: [(&str, &str); 2] = [
    ("shop/price.sh", ". ./shop.conf\necho $(($1 * (100 + DISCOUNT) / 100))\n"),
    (
        "shop/check.sh",
        "price=$(sh price.sh 50)\necho \"50 less 20% is $price\"\ntest \"$price\" = 40\n",
    ),
];

const CMD_SCRIPTS: [(&str, &str); 2] = [
    (
        "shop/price.cmd",
        "for /f \"delims=\" %%a in (shop.conf) do set %%a\r\nset /a \"price = %1 * (100 + DISCOUNT) / 100\"\r\n",
    ),
    (
        "shop/check.cmd",
        "@echo off\r\ncall .\\price.cmd 50\r\necho 50 less 20%% is %price%\r\nif not %price% == 40 exit /b 1\r\n",
    ),
];

#[derive(Args)]
pub(crate) struct Demo {}

impl Demo {
    pub(crate) async fn run(self, out: Output) -> Done {
        let say = |text: &str| {
            if out.json {
                tell(text);
                return Ok(());
            }
            out.item(&(), text)
        };
        with_state(async |supervisor| {
            let folder = lay_out()?;
            say(&format!(
                "No model is called: a script plays its part. The tools, the gate and the record are real.\n\
                 The job and its files are in {}\n",
                folder.display()
            ))?;
            let job = fitted(supervisor, &folder).await?;
            let mut watcher = Watcher::new(out, &job)?.narrating();
            let outcome = watcher.follow(supervisor.start(job).await?).await?;
            let id = &outcome.job;
            for event in supervisor.history(id).await? {
                if let EventKind::CallFinished { text, .. } = event.kind
                    && let Some(line) = text.lines().find(|line| line.contains("[REDACTED"))
                {
                    say(&format!("\nshop.conf holds a password. What the model got was: {line}"))?;
                }
            }
            let next = [
                ("show", "what it did"),
                ("diff", "what it changed"),
                ("privacy log --job", "what went to the model"),
                ("audit --job", "every decision, on a hash chain"),
                ("undo", "take it back"),
            ];
            let next = next.map(|(command, what)| format!("\n  flyball {:32}# {what}", format!("{command} {id}")));
            say(&format!("\nLook at what happened:{}", next.concat()))?;
            Ok(exit_code(outcome.status))
        })
        .await
    }
}

/// Writes the demo's folder. It is kept afterwards, so that `diff` and `undo` have something to show.
fn lay_out() -> std::io::Result<PathBuf> {
    let folder = tempfile::Builder::new().prefix("flyball-demo-").tempdir()?.keep();
    fs::create_dir(folder.join("shop"))?;
    let for_shell = |text: &str| match os::IS_WINDOWS {
        true => text.replace("sh check.sh", r".\\check.cmd").replace(".sh", ".cmd"),
        false => text.to_owned(),
    };
    FILES.iter().try_for_each(|(path, text)| fs::write(folder.join(path), for_shell(text)))?;
    let scripts = if os::IS_WINDOWS { CMD_SCRIPTS } else { SH_SCRIPTS };
    scripts.iter().try_for_each(|(path, text)| fs::write(folder.join(path), text))?;
    Ok(folder)
}

/// The demo's job, with as much of the sandbox as this machine has. A weaker sandbox is safe, since the only
/// command is the demo's own.
async fn fitted(supervisor: &Supervisor, folder: &Path) -> Result<Job, CommandError> {
    let mut job = Job::from_file(folder.join("job.toml"))?;
    if let Err(Error::Sandbox(why)) = supervisor.check(&job).await {
        tell(&format!(
            "warning: {why}\nThe demo goes on without the kernel's sandbox. `flyball doctor` says more.\n"
        ));
        job.settings.sandbox.level = SandboxLevel::Process;
    }
    Ok(job)
}
