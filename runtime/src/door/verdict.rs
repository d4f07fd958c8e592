//! Decides whether a request may be sent. It checks the privacy class, then secrets, then personal
//! data, then size.

use bytesize::ByteSize;
use flyball_actors::bus::event::EventKind;
use flyball_actors::record::ending::{Halt, Status};
use flyball_actors::run::Run;
use flyball_policies::privacy::Class;
use flyball_policies::scan::Category;

use super::redact::Contents;

const SIZE_KEY: &str = "`privacy.max_request_size`";

/// Whether a request was blocked for its size alone, by the reason that [`judge`] gave.
pub(crate) fn is_too_large(why: &str) -> bool {
    why.starts_with("it has ") && why.contains(SIZE_KEY)
}

/// Tells the observers that a request was blocked, and halts the run.
pub(crate) fn block(run: &Run, why: &str) -> Halt {
    run.log.publish(EventKind::warning(format!("a request to the model was blocked: {why}")));
    let detail = format!("The reason is that {why}.");
    run.halt(Halt::new(Status::Stopped, "blocked").with_detail(detail))
}

/// Returns the request's size, or the reason why it is blocked. `size` shows the request to the
/// model's code, so it is called only after the privacy checks pass.
pub(super) fn judge(
    run: &Run,
    local: bool,
    contents: &Contents,
    size: impl FnOnce() -> usize,
) -> Result<usize, String> {
    let class = contents.class.max(run.privacy.exposure());
    if !local && class > Class::Standard {
        return Err(format!(
            "the job has read {class} content, so it goes on only with a local model"
        ));
    }
    if run.log.redacting(|redactor| redactor.blocks()) {
        for (category, what) in
            [(Category::Secret, "secrets"), (Category::Personal, "personal data")]
        {
            let found = contents.screened.redacted.only(category);
            if !found.is_empty() {
                return Err(format!("it holds {what} ({found}), and `privacy.mode` is `block`"));
            }
        }
    }
    let (bytes, most) = (size(), run.privacy.clearance.max_request_bytes);
    if most > 0 && bytes as u64 > most {
        let most = ByteSize(most);
        return Err(format!("it has {bytes} bytes, and {SIZE_KEY} is {most}"));
    }
    Ok(bytes)
}
