//! What a request that got no reply is charged.

use flyball_actors::record::Record;
use flyball_actors::record::attempt::Attempt;
use flyball_actors::record::conversation::Usage;
use flyball_actors::record::ending::Halt;
use flyball_actors::run::Run;
use flyball_policies::context::Size;
use flyball_policies::reservation::WorstCase;

use crate::door::ModelError;

/// The usage that a provider may have billed for a failed request of that `size`, or `None` if it was free.
pub(crate) fn billed(
    error: &ModelError,
    had_begun: bool,
    counted: Option<Usage>,
    size: Size,
) -> Option<Usage> {
    let may_be_billed = had_begun || matches!(error, ModelError::Transient { is_free: false, .. });
    counted.or(may_be_billed.then(|| Usage::new(size.likely(), 0)))
}

/// Returns the usage and the cost to record. A failed reply has no final token count, so a limit must assume its
/// `worst` case.
pub(crate) fn of_failure(run: &Run, worst: WorstCase, billed: Option<Usage>) -> (Usage, f64) {
    let Some(mut usage) = billed else { return Default::default() };
    let worst = WorstCase { input_tokens: worst.input_tokens.max(usage.input_tokens), ..worst };
    let scope_tokens = run.config.scope_budget.as_ref().map_or(0, |it| it.max_tokens);
    if run.config.budget.max_tokens > 0 || scope_tokens > 0 {
        usage = Usage::new(worst.input_tokens, worst.output_tokens);
    }
    usage.estimated = true;
    (usage, worst.amount().usd)
}

/// Returns the record that frees the budget reserved for a request that the door blocked.
pub(crate) fn unsent(attempt: Attempt, halt: &Halt) -> Record {
    Record::AttemptFailed {
        attempt,
        tries: 1,
        error: format!("not sent, since {halt}"),
        usage: Usage::default(),
        context_full: false,
        retry_in_ms: None,
    }
}
