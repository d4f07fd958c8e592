//! Formats statuses, budgets, calls and approval requests for people.

use flyball::{ApprovalRequest, Spent, Status};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::Value;

use crate::output::{brief, one_line};

/// The tool whose last result is the model's plan.
pub(crate) const PLAN_TOOL: &str = "update_plan";

pub(crate) fn time(time: Timestamp) -> String {
    time.to_zoned(TimeZone::system()).strftime("%F %T").to_string()
}

pub(crate) fn status_text(status: Status, reason: &str) -> String {
    match reason {
        _ if reason.is_empty() || reason == status.as_str() => status.to_string(),
        _ => format!("{status}: {reason}"),
    }
}

/// The text that follows the status of a job that is parked until a time.
pub(crate) fn until(resume_at: Option<Timestamp>) -> String {
    resume_at.map(|at| format!(" until {}", time(at))).unwrap_or_default()
}

/// Formats what was spent as in "turn 3/20, 41 calls, 18k tokens, $0.12", with `~` before estimates. A
/// `max_turns` is left out if it is 0, or if a conversation has gone past that default.
pub(crate) fn spent(spent: &Spent, max_turns: u64) -> String {
    let of = if max_turns < spent.turns.max(1) { String::new() } else { format!("/{max_turns}") };
    let calls = if spent.tool_calls == 1 { "call" } else { "calls" };
    let tokens = match spent.tokens() {
        few @ ..1000 => few.to_string(),
        some @ ..1_000_000 => format!("{}k", some / 1000),
        many => format!("{:.1}M", many as f64 / 1e6),
    };
    let about = if spent.estimated { "~" } else { "" };
    let cost = match spent.cost_usd {
        0.0 => String::new(),
        little @ ..0.1 => format!(", {about}${little:.4}"),
        more => format!(", {about}${more:.2}"),
    };
    format!("turn {}{of}, {} {calls}, {about}{tokens} tokens{cost}", spent.turns, spent.tool_calls)
}

/// A call on one line: the tool, and what it is aimed at.
pub(crate) fn call(tool: &str, arguments: &Value) -> String {
    let aim =
        ["command", "pattern", "url", "query", "path", "task", "duration", "reason", "output"]
            .iter()
            .find_map(|it| arguments[it].as_str());
    format!("{} {}", brief(tool, 64), brief(aim.unwrap_or(&arguments.to_string()), 100))
}

/// Formats a whole approval request. What the model wrote is indented, so that it cannot pass for Flyball's
/// words.
pub(crate) fn request(request: &ApprovalRequest) -> String {
    let ApprovalRequest { id, job, tool, side_effect, reason, caller, .. } = request;
    let mut text = format!(
        "Request {id} of job {job}: {caller} calls {tool} ({side_effect}; asked by {reason})"
    );
    text.extend(because(request).map(|it| format!("\n  {it}")));
    let quoted = |text: &str| text.lines().map(|line| format!("\n  | {line}")).collect::<String>();
    for (name, value) in request.arguments.as_object().into_iter().flatten() {
        text += &format!("\n  {}:", one_line(name));
        text += &match value.as_str() {
            // `lines` would hide a carriage return before a line feed.
            Some(lines) if lines.contains('\n') => quoted(&lines.replace('\r', "\\r")),
            _ => format!(" {value}"),
        };
    }
    if let Some(preview) = &request.preview {
        text += &format!("\n  It would do this:{}", quoted(preview));
    }
    text
}

pub(crate) fn because(request: &ApprovalRequest) -> Option<String> {
    request.explanation().map(|why| format!("It asks because {why}."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_budget_in_use_is_one_short_line() {
        let mut used = Spent::default();
        (used.turns, used.tool_calls, used.input_tokens) = (3, 41, 18_400);
        assert_eq!(spent(&used, 20), "turn 3/20, 41 calls, 18k tokens");
        (used.cost_usd, used.estimated) = (1.234, true);
        assert_eq!(spent(&used, 0), "turn 3, 41 calls, ~18k tokens, ~$1.23");
    }
}
