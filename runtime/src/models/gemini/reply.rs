//! Reads what Gemini sends. Each event of a stream has the shape of a whole reply.

use flyball_actors::record::conversation::{Part, Usage};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::door::{Reply, TextStream};
use crate::models::wire::{
    Decoder, ReplyError, call_from_value, check_call_count, count, keep, text, usage,
};

/// The parts of a reply that must be sent back unchanged.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum GeminiOpaqueFields {
    /// A signature that belongs to the next text or call.
    Signature(String),
    /// The JSON of a thought, or of any other part that is neither text nor a call.
    Part(String),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GeminiChunk {
    candidates: Vec<Candidate>,
    prompt_feedback: Value,
    usage_metadata: Value,
    error: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Candidate {
    index: u64,
    content: ReplyContent,
    finish_reason: Value,
    finish_message: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ReplyContent {
    parts: Vec<Box<RawValue>>,
}

enum ReplyPart {
    Said(Part),
    Kept(GeminiOpaqueFields),
}

#[derive(Default)]
pub(super) struct GeminiReply {
    pieces: Vec<ReplyPart>,
    calls: usize,
    usage: Option<Usage>,
    finished: bool,
    cut_off: bool,
}

impl Decoder for GeminiReply {
    fn take(&mut self, json: &str, stream: &mut dyn TextStream) -> Result<(), ReplyError> {
        let chunk: GeminiChunk = serde_json::from_str(json)?;
        if !chunk.error.is_null() {
            return Err(ReplyError::Reported(json.to_owned()));
        }
        if let Some(reason) = chunk.prompt_feedback["blockReason"].as_str() {
            return Err(ReplyError::Refused(format!("the provider blocked the request: {reason}")));
        }
        self.usage = tokens(&chunk.usage_metadata).or(self.usage);
        for candidate in chunk.candidates.iter().filter(|it| it.index == 0) {
            candidate.content.parts.iter().try_for_each(|part| self.take_part(part, stream))?;
            self.stop(text(&candidate.finish_reason), text(&candidate.finish_message))?;
        }
        Ok(())
    }

    /// No event marks the end, and the counts may follow the finish reason.
    fn is_over(&self) -> bool {
        false
    }

    fn is_finished(&self) -> bool {
        self.finished
    }

    fn usage(&self) -> Option<Usage> {
        self.usage
    }

    fn finish(self: Box<Self>, format: &str) -> Result<Reply, ReplyError> {
        if !self.finished {
            return Err(ReplyError::Unfinished);
        }
        let parts = self.pieces.into_iter().map(|piece| match piece {
            ReplyPart::Said(part) => Ok(part),
            ReplyPart::Kept(kept) => keep(format, &kept),
        });
        let parts = parts.collect::<Result<_, _>>()?;
        Ok(Reply { usage: self.usage, cut_off: self.cut_off, ..Reply::new(parts) })
    }
}

impl GeminiReply {
    fn take_part(
        &mut self,
        json: &RawValue,
        stream: &mut dyn TextStream,
    ) -> Result<(), ReplyError> {
        let part: Value = serde_json::from_str(json.get())?;
        let signature =
            part["thoughtSignature"].as_str().map(|it| GeminiOpaqueFields::Signature(it.into()));
        let said = part["text"].as_str().filter(|_| part["thought"] != true);
        stream.reasoning(part["text"].as_str().filter(|_| said.is_none()).unwrap_or_default());
        stream.push(said.unwrap_or_default());
        let next = match (part.get("functionCall"), said) {
            (Some(call), _) => {
                check_call_count(self.calls)?;
                stream.arguments(
                    self.calls,
                    call["name"].as_str().unwrap_or_default(),
                    &call["args"].to_string(),
                );
                self.calls += 1;
                call_from_value(&call["id"], &call["name"], &call["args"])
            }
            (None, Some(said)) => Part::Text(said.into()),
            (None, None) => {
                self.pieces.push(ReplyPart::Kept(GeminiOpaqueFields::Part(json.get().into())));
                return Ok(());
            }
        };
        // Pieces of text are joined, but a signed part must stay as it is.
        let last_is_signed =
            matches!(self.pieces[..], [.., ReplyPart::Kept(GeminiOpaqueFields::Signature(_)), _]);
        match (signature, self.pieces.last_mut(), next) {
            (None, _, Part::Text(more)) if more.is_empty() => {}
            (None, Some(ReplyPart::Said(Part::Text(so_far))), Part::Text(more))
                if !last_is_signed =>
            {
                *so_far += &more
            }
            (signature, _, next) => self
                .pieces
                .extend(signature.map(ReplyPart::Kept).into_iter().chain([ReplyPart::Said(next)])),
        }
        Ok(())
    }

    fn stop(&mut self, reason: &str, detail: &str) -> Result<(), ReplyError> {
        let why = || format!("the reply was stopped with the reason {reason}. {detail}");
        match reason {
            "" | "FINISH_REASON_UNSPECIFIED" => return Ok(()),
            "STOP" => {}
            "MAX_TOKENS" => self.cut_off = true,
            "SAFETY"
            | "BLOCKLIST"
            | "PROHIBITED_CONTENT"
            | "SPII"
            | "LANGUAGE"
            | "IMAGE_SAFETY"
            | "IMAGE_PROHIBITED_CONTENT"
            | "MODEL_ARMOR"
            | "ESCALATION"
            | "PUP_LIMITED_DISABLED"
            | "MISSING_THOUGHT_SIGNATURE" => return Err(ReplyError::Refused(why())),
            // A malformed call or a recitation happens by chance, so another attempt may succeed.
            _ => return Err(ReplyError::Broken(why())),
        }
        self.finished = true;
        Ok(())
    }
}

fn tokens(counts: &Value) -> Option<Usage> {
    let sum = |first, second| count(&counts[first]).saturating_add(count(&counts[second]));
    let input = sum("promptTokenCount", "toolUsePromptTokenCount");
    let output = sum("candidatesTokenCount", "thoughtsTokenCount");
    usage(input, output, count(&counts["cachedContentTokenCount"]), 0)
}
