//! Decides whether a request may be sent. It checks the privacy class, then secrets, then personal
//! data, then size.

use bytesize::ByteSize;
use flyball_actors::run::Run;
use flyball_policies::privacy::Class;
use flyball_policies::scan::Category;

use super::redact::Contents;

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
        return Err(format!("it has {bytes} bytes, and `privacy.max_request_size` is {most}"));
    }
    Ok(bytes)
}
