//! The commands `export`, `import` and `repair`.

use std::io::{self, BufReader, IsTerminal, Read};
use std::path::PathBuf;
use std::pin::Pin;
use std::process::ExitCode;
use std::task::{Context, Poll};
use std::time::Duration;

use clap::Args;
use flyball::{Export, Repaired, Supervisor};
use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};
use tokio::io::AsyncWrite;

use super::audit::{contents, head, open};
use super::with_state;
use crate::failure::{CommandError, Done};
use crate::output::{Output, tell};

/// How often progress is printed where standard error is no terminal.
const LINE_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Args)]
pub(crate) struct ExportArgs {
    /// Include the values that were redacted, and the files that were captured for undo. This is the backup
    #[arg(long)]
    raw: bool,
}

impl ExportArgs {
    pub(crate) async fn run(self) -> Done {
        // Entries are written byte for byte, so control characters in them cannot be escaped for a terminal.
        if io::stdout().is_terminal() {
            return Err(CommandError::usage(
                "send it to a file or a pipe: flyball export > state.jsonl",
            ));
        }
        with_state(async |supervisor| {
            supervisor
                .export(Metered::new(tokio::io::stdout(), "Exported", None), self.raw)
                .await?;
            Ok(ExitCode::SUCCESS)
        })
        .await
    }
}

#[derive(Args)]
pub(crate) struct Import {
    /// What `flyball export` wrote; - is standard input
    file: PathBuf,
    /// A head that `audit verify` printed, which the export's chain must pass through
    #[arg(long, value_name = "HASH", value_parser = head)]
    head: Option<String>,
}

impl Import {
    pub(crate) async fn run(self, out: Output) -> Done {
        let size = self.file.metadata().ok().filter(|it| it.is_file()).map(|it| it.len());
        // A file can be read twice, so a broken one is refused before the state folder is touched.
        if size.is_some() {
            let export = BufReader::new(Metered::new(open(&self.file)?, "Verified", size));
            Export::verify(export, self.head.as_deref())?;
        }
        let export = Metered::new(open(&self.file)?, "Imported", size);
        with_state(async |supervisor| {
            let imported = supervisor.import_from(export, self.head.as_deref()).await?;
            out.item(&imported, &format!("Imported. {}", contents(&imported)))?;
            for job in supervisor.jobs().await?.iter().filter(|it| it.reason == "entries_lost") {
                let id = &job.id;
                tell(&format!("`{id}` may have done more than is on record, and goes on only after `flyball post`."));
            }
            Ok(ExitCode::SUCCESS)
        })
        .await
    }
}

#[derive(Args)]
pub(crate) struct Repair {
    /// The new state folder. The damaged one stays as it is
    folder: PathBuf,
}

impl Repair {
    pub(crate) async fn run(self, out: Output) -> Done {
        let damaged = Supervisor::default_folder()?;
        let repaired = Supervisor::repair(&damaged, &self.folder).await?;
        let (old, new) = (damaged.display(), self.folder.display());
        let Repaired { jobs, entries, .. } = repaired;
        let mut lines = vec![format!("Saved into {new}. Entries: {entries}, jobs: {jobs}")];
        lines.extend(losses(&repaired));
        lines.push(format!("To use it, move {old} away and put {new} in its place."));
        out.item(&repaired, &lines.join("\n"))?;
        Ok(ExitCode::SUCCESS)
    }
}

fn losses(it: &Repaired) -> Vec<String> {
    let listed =
        |what: &str, names: &[String]| (!names.is_empty(), format!("{what}: {}", names.join(", ")));
    let files = Vec::from_iter(it.lost_files.iter().map(|it| it.display().to_string()));
    let lines = [
        (it.is_whole, "Nothing is lost.".into()),
        (it.lost_entries > 0, format!("Lost entries: {}", it.lost_entries)),
        (it.end_unknown, "The store does not say what its last commit was, so later entries may be lost.".into()),
        listed("Jobs that have lost entries", &it.damaged_jobs),
        listed("Jobs that may have lost their last entries", &it.held_jobs),
        (
            it.damaged_jobs.len() + it.held_jobs.len() > 0,
            "Those jobs may have done more than is on record, and go on only after `flyball post ID MESSAGE`.".into(),
        ),
        (it.raw_data_lost, "Some redacted values or captured files may be lost.".into()),
        (it.consents_lost, "Consents and trusted sources may be lost or out of date; see `flyball artifacts`.".into()),
        (it.windows_lost, "Rate windows and the spending of scopes may count less than was used.".into()),
        listed("Remembered approvals that were revoked to be safe", &it.revoked_grants),
        listed("Files that could not be copied", &files),
    ];
    lines.into_iter().filter_map(|(holds, line)| holds.then_some(line)).collect()
}

/// A reader or a writer that shows on standard error how many bytes have passed.
struct Metered<T> {
    inner: T,
    bar: ProgressBar,
    next_line: Duration,
}

impl<T> Metered<T> {
    fn new(inner: T, verb: &'static str, size: Option<u64>) -> Self {
        let (bar, template) = match size {
            Some(size) => {
                (ProgressBar::new(size), "{msg} {bytes} of {total_bytes} {wide_bar} {eta}")
            }
            None => (ProgressBar::no_length(), "{msg} {bytes}"),
        };
        let style = ProgressStyle::with_template(template).unwrap_or_else(|_| bar.style());
        let bar = bar.with_style(style).with_message(verb).with_finish(ProgressFinish::AndClear);
        Self { inner, bar, next_line: LINE_INTERVAL }
    }

    fn count(&mut self, bytes: usize) {
        self.bar.inc(bytes as u64);
        if self.bar.is_hidden() && self.bar.elapsed() >= self.next_line {
            self.next_line = self.bar.elapsed() + LINE_INTERVAL;
            let of = self.bar.length().map(|size| format!(" of {}", HumanBytes(size)));
            let done = HumanBytes(self.bar.position());
            tell(&format!("{} {done}{}", self.bar.message(), of.unwrap_or_default()));
        }
    }
}

impl<T: Read> Read for Metered<T> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.inner.read(bytes).inspect(|count| self.count(*count))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Metered<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.inner).poll_write(context, bytes);
        written.map(|it| it.inspect(|count| self.count(*count)))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(context)
    }
}
