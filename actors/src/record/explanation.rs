//! The sentences that explain an ending to a person.

use flyball_policies::budget::Limit;

/// Returns what happened and what to do, for the keys of a status and of its reason.
pub(super) fn of(status: &str, reason: &str) -> (String, String) {
    if let ("stopped", Ok(limit)) = (status, reason.parse::<Limit>()) {
        let what = match limit {
            Limit::Turns => "The job has run out of turns.",
            Limit::Duration => "The job has run out of time.",
            Limit::CallsPerTurn => "The job has run out of tool calls for this turn.",
            Limit::TotalCalls => "The job has run out of tool calls.",
            Limit::Idle => "The model gave no sign of life for too long.",
            Limit::Tokens => "The job has run out of tokens.",
            Limit::Cost => "The job has run out of money.",
        };
        return (what.into(), format!("To go on, resume it with a higher `budget.{limit}`."));
    } else if status == "stopped" && reason.starts_with("scope_budget.") {
        let advice = format!("Resume the job once the scope has room again, or raise `{reason}`.");
        return ("The job's scope has used up its budget.".into(), advice);
    }
    let (what, advice) = match (status, reason) {
        ("stopped", "stuck") => (
            "The model kept repeating itself, or making calls that were refused.",
            "Look at its last calls, then post a hint or add a grant, and resume the job.",
        ),
        ("stopped", "approval") => (
            "An approval request got no answer in time.",
            "Resume the job when someone can answer, or add a grant for the call.",
        ),
        ("stopped", "cancelled") => {
            ("The job was cancelled.", "It goes on only if you post a message and resume it.")
        }
        ("stopped", "blocked") => (
            "The job's privacy settings kept a request from the model.",
            "Resume it with a local model, or with other settings under `privacy`.",
        ),
        ("parked", "approval") => (
            "The job waits for an answer to an approval request.",
            "Approve or deny each open request, and the job can go on.",
        ),
        ("stopped", "hook") => {
            ("A hook stopped the job.", "A resume or a new message lets it go on.")
        }
        ("parked", "reply") => (
            "The job waits for the result of a call from outside.",
            "Reply to each waiting call, and the job can go on.",
        ),
        ("parked", "waiting") => (
            "The model chose to wait.",
            "The job can go on at the time shown, or for a new message.",
        ),
        ("parked", "rate_limited") => (
            "A provider or a rate limit has no room for the next request.",
            "The job can go on at the time shown.",
        ),
        ("parked", "queued") => ("The job waits for a free place.", "It starts by itself."),
        ("interrupted", _) => (
            "The job's run ended before the job did.",
            "A resume carries it on, and repeats no effect.",
        ),
        ("failed", _) => ("The job failed for the reason given.", "Correct that, and try again."),
        _ => ("", ""),
    };
    (what.into(), advice.into())
}
