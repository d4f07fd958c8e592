//! Reads the text of a model's reply: which of it is reasoning, and whether the rest is an answer.

use std::sync::LazyLock;

use regex::Regex;

const THINK: &str = "<think>";
const END_THINK: &str = "</think>";

/// The sentence by which a model that was told to wrap up says that its work is complete.
pub const NOTHING_LEFT: &str = "Nothing is left to do.";

/// What chat templates put before a call. A server that does not know the template passes it on as text.
const CALL_MARKERS: &[&str] = &[
    "<tool_call>",
    "<tool_calls>",
    "<tool_use>",
    "<function_call>",
    "<function_calls>",
    "<function=",
    "<invoke name=",
    "[TOOL_CALLS]",
    "<|python_tag|>",
    "<|tool_call",
    "<｜tool▁call",
    "to=functions.",
];

/// The ways to name a tool that is called: in JSON, which may be broken, after a template's marker, and in
/// the lines of a ReAct prompt.
const NAMED_CALLS: [&str; 3] = [
    r#"["'](?:name|tool|tool_name|function|action)["']\s*:\s*["']([\w.-]+)["']"#,
    r#"(?:<function=|<invoke name="|\[TOOL_CALLS\]|<tool_call>|to=functions\.)\s*([\w.-]+)"#,
    r"(?m)^\W*Action\W+([\w.-]+)\W+Action Input",
];
const JSON_ARGUMENTS: &str = r#"["'](?:arguments|parameters|args|input|action_input)["']\s*:"#;

/// Each line of `text` with its line ending, and whether it is within a code fence or is one.
fn lines(text: &str) -> impl Iterator<Item = (&str, bool)> {
    text.split_inclusive('\n').scan(false, |is_fenced, line| {
        let is_fence = line.trim_start().starts_with("```");
        *is_fenced ^= is_fence;
        Some((line, *is_fenced || is_fence))
    })
}

/// Splits `text` into its reasoning, tags included, and the rest. `None` if it has no reasoning.
///
/// A tag that an answer merely mentions, in code or within a line, is left alone. Some templates put the
/// opening tag into the prompt, so a closing tag alone makes all before it reasoning.
pub fn split_reasoning(text: &str) -> Option<(String, String)> {
    let (mut reasoning, mut answer, mut rest) = (String::new(), String::new(), text);
    while let Some((start, end)) = next_reasoning(rest, reasoning.is_empty()) {
        answer += &rest[..start];
        reasoning += &rest[start..end];
        rest = rest[end..].trim_start();
    }
    (!reasoning.is_empty()).then(|| (reasoning, (answer + rest).trim().to_owned()))
}

/// Whether `reasoning` from [`split_reasoning`] began before the text that it was split from.
pub fn lacks_opening_tag(reasoning: &str) -> bool {
    !reasoning.trim_start().starts_with(THINK)
}

fn next_reasoning(text: &str, is_first: bool) -> Option<(usize, usize)> {
    let mut start = 0;
    for (line, is_code) in lines(text) {
        let words = line.trim();
        if !is_code && words.starts_with(THINK) {
            let end = text[start..].find(END_THINK).map(|at| start + at + END_THINK.len());
            return Some((start, end.unwrap_or(text.len())));
        } else if !is_code
            && is_first
            && let Some((before, _)) = line.split_once(END_THINK)
            && (before.trim().is_empty() || !before.ends_with([' ', '`', '"', '\'', '(']))
            && !before.contains(THINK)
        {
            return Some((0, start + before.len() + END_THINK.len()));
        }
        start += line.len();
    }
    None
}

/// Leaves out the reasoning that a streamed reply starts with.
#[derive(Debug, Default)]
pub struct LeadingReasoning {
    /// The text that cannot be told apart from a tag yet.
    held: String,
    phase: StreamPhase,
}

#[derive(Debug, Default, PartialEq)]
enum StreamPhase {
    #[default]
    Start,
    Reasoning,
    AfterReasoning,
    Answer,
}

impl LeadingReasoning {
    /// Takes the next piece of the reply, and returns what is now known to be its answer.
    pub fn push(&mut self, piece: &str) -> String {
        self.held += piece;
        while self.phase != StreamPhase::Answer {
            let words = self.held.trim_start();
            if self.phase == StreamPhase::Reasoning {
                let Some(at) = self.held.find(END_THINK) else {
                    let open = self.held.len().saturating_sub(END_THINK.len());
                    self.held.drain(..self.held.floor_char_boundary(open));
                    return String::new();
                };
                self.held.drain(..at + END_THINK.len());
                self.phase = StreamPhase::AfterReasoning;
            } else if words.starts_with(THINK) {
                self.phase = StreamPhase::Reasoning;
            } else if THINK.starts_with(words) {
                return String::new();
            } else {
                if self.phase == StreamPhase::AfterReasoning {
                    self.held = words.to_owned();
                }
                self.phase = StreamPhase::Answer;
            }
        }
        std::mem::take(&mut self.held)
    }
}

/// Whether `text` holds a tool call that the model wrote out instead of making it. `is_tool` knows the
/// tools that were on offer.
pub fn has_written_call(text: &str, is_tool: &dyn Fn(&str) -> bool) -> bool {
    static PATTERNS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
        NAMED_CALLS.into_iter().chain([JSON_ARGUMENTS]).flat_map(Regex::new).collect()
    });
    let names_tool = |pattern: &Regex| pattern.captures_iter(text).any(|it| is_tool(&it[1]));
    // Each pattern needs one of these. Most answers have none, and then no pattern has to be compiled.
    let has_cue = ["\"", "'", "<", "[TOOL_CALLS]", "to=functions.", "Action"]
        .iter()
        .any(|it| text.contains(it));
    let is_named = has_cue
        && matches!(&PATTERNS[..], [json, marked, react, arguments]
        if (names_tool(json) && arguments.is_match(text)) || names_tool(marked) || names_tool(react));
    let mut prose = lines(text).filter(|(_, is_code)| !is_code).map(|(line, _)| line.trim());
    let is_written = |line: &str| {
        // Every other piece between backticks is code.
        let mut words = line.split('`').step_by(2);
        let element = line.strip_prefix('<').and_then(|it| it.split_once('>'));
        words.any(|it| CALL_MARKERS.iter().any(|marker| it.contains(marker)))
            || element
                .is_some_and(|(name, _)| is_tool(name) && text.contains(&format!("</{name}>")))
            || (starts_call(line, is_tool) && text.trim_end().ends_with([')', ']']))
    };
    let fenced = text.trim().strip_prefix("```").and_then(|it| it.split_once('\n'));
    let only_code = fenced.and_then(|(_, code)| code.strip_suffix("```"));
    let tool_code = text.split_once("```tool_code\n").map(|(_, code)| code);
    is_named
        || prose.any(is_written)
        || only_code.or(tool_code).is_some_and(|it| starts_call(it, is_tool))
}

/// Whether `text` starts like `write_file(path="a")`, perhaps in a list.
fn starts_call(text: &str, is_tool: &dyn Fn(&str) -> bool) -> bool {
    text.trim_start().trim_start_matches('[').split_once('(').is_some_and(|(name, _)| is_tool(name))
}

/// If `answer` ends with the sentence [`NOTHING_LEFT`], returns the answer without it. An answer that is
/// no more than the sentence is returned whole.
pub fn without_nothing_left(answer: &str) -> Option<&str> {
    let is_markup = |c: char| c.is_whitespace() || "*_`\"".contains(c);
    let (words, sentence) = (
        answer.trim_end_matches(|c| is_markup(c) || ".!".contains(c)),
        NOTHING_LEFT.trim_end_matches('.'),
    );
    let (before, last) = words.split_at_checked(words.len().checked_sub(sentence.len())?)?;
    let before = before.trim_end_matches([' ', '*', '_', '"']);
    let before = before
        .strip_suffix('`')
        .filter(|it| !it.ends_with('`'))
        .unwrap_or(before)
        .trim_end_matches(' ');
    let is_end = |c: char| "\n.!}]".contains(c) || !(c.is_ascii() || c.is_alphanumeric());
    let is_own_sentence = before.is_empty() || before.ends_with(is_end);
    (last.eq_ignore_ascii_case(sentence) && is_own_sentence)
        .then(|| Some(before.trim_end()).filter(|it| !it.is_empty()).unwrap_or(answer))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reasoning_is_split_off_and_a_mere_mention_of_its_tags_is_not() {
        for (text, answer) in [
            ("<think>\nDONE?\n</think>\n\n{\"n\": 2}", "{\"n\": 2}"),
            ("\n<think>a</think><think>b</think> Yes.", "Yes."),
            ("<think>\n```\nnever closed", ""),
            ("Let me see.\nHm.\n</think>\n\nYes.", "Yes."),
            ("Let me see.</think>Yes.", "Yes."),
            ("First.\n<think>\nhm\n</think>\nSecond.", "First.\nSecond."),
        ] {
            assert_eq!(split_reasoning(text).unwrap().1, answer, "{text}");
        }
        for text in [
            "The parser drops `<think>` and `</think>`.",
            "It prints <think>a</think>",
            "The template ends with </think>",
            "```\n<think>\n</think>\n```",
            r#"{"tag": "</think>"}"#,
        ] {
            assert_eq!(split_reasoning(text), None, "{text}");
        }
    }

    #[test]
    fn a_stream_shows_the_same_answer_however_it_is_cut() {
        for (text, answer) in [
            (" <think>é <b></think>\n<think></think>\n Yes, é.", "Yes, é."),
            (" <thin ice", " <thin ice"),
        ] {
            for size in 1..text.len() {
                let (mut filter, chars) =
                    (LeadingReasoning::default(), Vec::from_iter(text.chars()));
                let pieces = chars.chunks(size).map(|it| filter.push(&String::from_iter(it)));
                assert_eq!(pieces.collect::<String>(), answer);
            }
        }
    }

    #[test]
    fn a_written_call_is_known_in_each_form_and_talk_of_calls_is_not() {
        let is_call = |text| has_written_call(text, &|name| name == "write_file");
        for text in [
            r#"{"name": "write_file", "arguments": {"path": "a"}}"#,
            "I will write it.\n```json\n[{\n \"name\": \"write_file\",\n \"parameters\": {}\n}]\n```\nDone.",
            r#"Now: {"type": "function", "function": {"name": "write_file", "arguments": "{}"}}"#,
            "<tool_call>\n{\"name\": \"made_up\"",
            "Writing. <function=write_file><parameter=path>a",
            "[TOOL_CALLS]write_file[ARGS]{}",
            "[write_file(path=\"a\")]",
            "{\"name\": \"write_file\", \"arguments\": {\"content\": \"a\n\"b",
            "```xml\n<invoke name=\"write_file\">\n```",
            "I will write it.\nwrite_file(path=\"a\",\n  content=\"b\")",
            "Thought: go.\nAction: write_file\nAction Input: a",
            "Writing.\n<write_file>\n<path>a</path>\n</write_file>",
            "```tool_code\nwrite_file(path='a')\n```",
        ] {
            assert!(is_call(text), "{text}");
        }
        for text in [
            r#"{"name": "parse", "arguments": ["text"]}"#,
            r#"{"name": "write_file", "uses": 3}"#,
            "Qwen wraps a call in `<tool_call>`:\n```\n<tool_call>\n```",
            "I used write_file (twice)",
            "Call it so:\n```python\nwrite_file(path)\n```",
        ] {
            assert!(!is_call(text), "{text}");
        }
    }

    #[test]
    fn only_a_last_sentence_of_its_own_says_that_nothing_is_left() {
        for (text, rest) in [
            ("All 20 are done.\n\n**Nothing is left to do.**\n", Some("All 20 are done.")),
            ("```json\n{}\n```\nnothing is left to do", Some("```json\n{}\n```")),
            (NOTHING_LEFT, Some(NOTHING_LEFT)),
            ("完成了。`Nothing is left to do.`", Some("完成了。")),
            ("I cannot say that nothing is left to do.", None),
            ("Nothing is left to do. Except the tests.", None),
            ("é", None),
        ] {
            assert_eq!(without_nothing_left(text), rest, "{text}");
        }
    }
}
