//! Keeps reasoning that a model writes in `<think>` tags apart from the text of its reply.

use flyball_actors::record::conversation::{Message, Part};
use flyball_policies::reply::{lacks_opening_tag, split_reasoning};

/// The format of the opaque part that holds such reasoning, with its tags.
const FORMAT: &str = "think_tags";

/// Moves the reasoning in the text of `reply` into a part of its own.
pub(super) fn set_apart(reply: &mut Message) {
    let Some((reasoning, answer)) = split_reasoning(&reply.text()) else { return };
    let mut answer = Some(answer).filter(|it| !it.is_empty());
    reply.parts.retain_mut(|part| match part {
        Part::Text(text) => answer.take().map(|answer| *text = answer).is_some(),
        _ => true,
    });
    reply.parts.insert(0, Part::Opaque { format: FORMAT.into(), data: reasoning.into() });
}

fn reasoning_of(reply: &Message) -> Option<&str> {
    reply.parts.iter().find_map(|part| match part {
        Part::Opaque { format, data } if format == FORMAT => data.as_str(),
        _ => None,
    })
}

/// Whether `reply` closes reasoning that was open when it began.
pub(crate) fn closes_reasoning(reply: &Message) -> bool {
    reasoning_of(reply).is_some_and(lacks_opening_tag)
}

/// Returns the text of `reply` with its reasoning in front, as a model that writes the tags expects it back.
pub(crate) fn text_as_written(reply: &Message) -> String {
    reasoning_of(reply).map_or_else(|| reply.text(), |it| format!("{it}\n\n{}", reply.text()))
}
