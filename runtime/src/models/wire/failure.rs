//! Decides from a provider's failure whether another attempt can succeed.

use std::fmt::Display;
use std::time::Duration;

use flyball_policies::duration::LONGEST;
use flyball_policies::scan::{Cuts, Scanner};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::StatusCode;
use reqwest::header::HeaderMap;
use serde_json::Value;

use crate::door::ModelError;

const MAX_MESSAGE_LENGTH: usize = 2000;

/// The phrases, in an error's code or message, by which providers report a request that exceeds the
/// context.
const CONTEXT_FULL: &[&str] = &[
    "context_length_exceeded",
    "exceed_context_size",
    "context_window_exceeded",
    "request_too_large",
    "maximum context length",
    "maximum prompt length",
    "maximum model length",
    "prompt is too long",
    "prompt too long",
    "input is too long",
    "exceed context limit",
    "exceeds the context",
    "exceeds the available context",
    "longer than the context",
    "longer than the model's context",
    "greater than the context length",
    "context size has been exceeded",
    "exceeded model token limit",
    "exceeds the maximum number of tokens",
    "reduce the length of the messages",
    "context length exceeded",
    "context window exceeded",
    "context limit exceeded",
    "context_length",
    "model_context_window",
    "maximum context",
    "exceeds context",
    "exceeds the model's context",
    "exceeds the model's maximum",
    "exceeds the maximum allowed input",
    "exceeds max_prompt_tokens",
    "exceed the configured limit",
    "input token count",
    "input length",
    "input tokens exceed",
    "`inputs` tokens",
    "too many tokens in",
    "too many input tokens",
    "too large for model",
    "token limit exceeded",
    "tokens_limit_reached",
    "prompt exceeds",
    "context overflow",
    "greater than the max_model_len",
];
/// The phrases by which providers report an error that no retry will fix. "exceeded your current
/// quota" is not listed: OpenAI uses it for a spent quota, but Gemini for a temporary limit.
const PERMANENT: &[&str] = &[
    "insufficient_quota",
    "exceeded_current_quota",
    "billing_hard_limit",
    "billing_error",
    "billing_not_active",
    "spend_limit",
    "credit balance is too low",
    "insufficient balance",
    "insufficient credits",
    "invalid_api_key",
    "authentication_error",
    "permission_error",
    "model_not_found",
    "api key not valid",
    // Refusals by policy.
    "invalid_prompt",
    "bio_policy",
    "cyber_policy",
    "policy_violation",
    "content_filter",
    "content filtering policy",
    "data_residency_mismatch",
];

/// Why a response with a success status gave no reply.
#[derive(Debug)]
pub(crate) enum ReplyError {
    /// The server sent this error, which is kept unchanged.
    Reported(String),
    /// The provider will not answer this conversation.
    Refused(String),
    /// No connection was made, or the server does not speak the API.
    Unreachable(String),
    /// A piece of the response is not in the API's format.
    Malformed(serde_json::Error),
    /// The response is not what the API describes.
    Broken(String),
    /// The response ended before it said that it was finished.
    Unfinished,
}

impl ReplyError {
    /// The model has declined to answer, in these `words`.
    pub(crate) fn refusal(words: &str) -> Self {
        Self::Refused(format!("the model refused: {words}"))
    }

    /// The server does not speak the API, as `why` shows.
    pub(super) fn foreign(why: impl Display) -> Self {
        Self::Unreachable(malformed(why))
    }

    /// The error as it stands if no piece of the response has been understood.
    pub(super) fn at_start(self) -> Self {
        match self {
            Self::Malformed(error) if !error.is_eof() => Self::foreign(error),
            other => other,
        }
    }
}

impl From<serde_json::Error> for ReplyError {
    fn from(error: serde_json::Error) -> Self {
        Self::Malformed(error)
    }
}

fn malformed(error: impl Display) -> String {
    format!(
        "the reply is not in this provider's format ({error}); check `model.provider` and \
         `model.base_url`"
    )
}

/// Builds error messages that name the server and hold no secret.
pub(super) struct Failures {
    pub(super) server: String,
    pub(super) secrets: Vec<String>,
}

impl Failures {
    pub(super) fn transient(&self, what: &str) -> ModelError {
        ModelError::Transient { message: self.describe(what), retry_after: None, is_free: false }
    }

    pub(super) fn of_fault(&self, fault: ReplyError) -> ModelError {
        match fault {
            ReplyError::Reported(body) => {
                self.of_response(StatusCode::OK, &HeaderMap::new(), &body)
            }
            ReplyError::Refused(why) => ModelError::Permanent(self.describe(&why)),
            ReplyError::Unreachable(why) => ModelError::Unreachable(self.describe(&why)),
            ReplyError::Malformed(error) => self.transient(&malformed(error)),
            ReplyError::Broken(why) => self.transient(&why),
            ReplyError::Unfinished => self.transient("the reply ended before it was finished"),
        }
    }

    pub(super) fn of_response(
        &self,
        status: StatusCode,
        headers: &HeaderMap,
        body: &str,
    ) -> ModelError {
        let json: Value = serde_json::from_str(body).unwrap_or_default();
        // Gemini wraps its error in a list.
        let json = json.get(0).unwrap_or(&json);
        let error = json.get("error").filter(|it| !it.is_null()).unwrap_or(json);
        let said = error.as_str().or(error["message"].as_str()).unwrap_or(body).trim();
        // OpenRouter passes on the error message of the provider behind it.
        let said = match error["metadata"]["raw"].as_str() {
            Some(upstream) => format!("{said}: {upstream}"),
            None => said.to_owned(),
        };
        let code = status.as_u16();
        let message = self.describe(&match code {
            200..=299 => format!("error within the reply: {said}"),
            300..=399 => {
                format!("HTTP {code}: redirects are not followed; correct `model.base_url`")
            }
            401 => format!("HTTP {code}: {said} (check `model.api_key`)"),
            400 | 404
                if said.contains("/responses") && self.server.ends_with("/chat/completions") =>
            {
                format!("HTTP {code}: {said} (set `model.provider` to `openai_responses`)")
            }
            404 => format!("HTTP {code}: {said} (check `model.name` and `model.base_url`)"),
            _ => format!("HTTP {code}: {said}"),
        });
        // Only these fields are searched, since others may quote the model, which can say anything.
        let signs = format!("{} {} {said}", error["code"], error["type"]).to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| signs.contains(phrase));
        let may_pass = match header(headers, "x-should-retry") {
            Some("true") => true,
            Some("false") => false,
            // Groq answers 400 when the model happens to write a call that it cannot parse.
            _ => {
                matches!(code, 200..=299 | 408 | 409 | 429 | 498 | 500..)
                    || says(&["tool_use_failed"])
            }
        };
        // A request above a minute's whole allowance never passes, however long it waits.
        let is_too_large =
            if code == 429 { says(&["request too large"]) } else { says(CONTEXT_FULL) };
        if code == 413 || (is_too_large && !says(PERMANENT)) {
            ModelError::ContextFull(message)
        } else if may_pass && !says(PERMANENT) {
            let retry_after = retry_after(headers).or_else(|| retry_delay(error));
            ModelError::Transient { message, retry_after, is_free: !status.is_success() }
        } else if (matches!(code, 400 | 422) || (code == 402 && says(&["max_tokens"])))
            && !says(PERMANENT)
            && !said.contains("/responses")
        {
            ModelError::Rejected(message)
        } else {
            ModelError::Permanent(message)
        }
    }

    pub(super) fn without_secrets(&self, text: &str) -> String {
        self.secrets.iter().fold(text.to_owned(), |text, secret| without(&text, secret))
    }

    /// Builds the message for a failure. Secrets are removed before the text is cut, so that no
    /// part of one is left.
    fn describe(&self, what: &str) -> String {
        let text = self.without_secrets(what);
        let cut = if text.len() > MAX_MESSAGE_LENGTH { "…" } else { "" };
        let (scanner, end) = (Scanner::default(), text.floor_char_boundary(MAX_MESSAGE_LENGTH));
        let text = &text[..Cuts::new(&scanner, &text, end..end).before(end, 0).unwrap_or(0)];
        let words = text.split(|c: char| c.is_whitespace() || c.is_control());
        let words: Vec<_> = words.filter(|describe| !describe.is_empty()).collect();
        format!("{}: {}{cut}", self.server, words.join(" "))
    }
}

/// Removes `secret` from `text`. A dummy key such as "x" is replaced only as a whole word, or no
/// message would be readable.
fn without(text: &str, secret: &str) -> String {
    const MARK: &str = "[REDACTED:api_key]";
    if secret.len() < 8 {
        return text
            .split(' ')
            .map(|it| if it == secret { MARK } else { it })
            .collect::<Vec<_>>()
            .join(" ");
    }
    text.replace(secret, MARK).replace(&secret.replace('/', "\\/"), MARK)
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    Some(headers.get(name)?.to_str().ok()?.trim())
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let date = |name| DateTimeParser::new().parse_timestamp(header(headers, name)?).ok();
    let in_millis = || Some(seconds(header(headers, "retry-after-ms")?)? / 1000);
    let in_seconds = || seconds(header(headers, "retry-after")?);
    let as_date = || {
        // The server's clock is used if the response has it, since ours may differ.
        let now = date("date").unwrap_or_else(Timestamp::now);
        let wait = date("retry-after")?.duration_since(now);
        Some(Duration::try_from(wait).unwrap_or_default().min(LONGEST))
    };
    in_millis().or_else(in_seconds).or_else(as_date)
}

/// Google puts the wait in the body, as `"retryDelay": "37s"`.
fn retry_delay(error: &Value) -> Option<Duration> {
    let delay = error["details"].as_array()?.iter().find_map(|it| it["retryDelay"].as_str())?;
    seconds(delay.strip_suffix('s')?)
}

fn seconds(text: &str) -> Option<Duration> {
    let number = text.parse::<f64>().ok().filter(|number| *number >= 0.0)?;
    Duration::try_from_secs_f64(number.min(LONGEST.as_secs_f64())).ok()
}
