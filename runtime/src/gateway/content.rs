//! What of a request's content the door cannot see, and what it need not scan.

use flyball_policies::scan::Scanner;
use serde_json::{Value, json};

use super::dialect::{Dialect, text};
use crate::settings::GatewaySettings;

/// The fields of an item, and of its parts, that hold a list of parts.
const PART_LISTS: [&str; 4] = ["content", "output", "tool_calls", "reasoning_details"];
/// The fields of an item or a part that mean something only to the provider, which refuses them once changed.
const OPAQUE_FIELDS: [&str; 6] =
    ["id", "call_id", "tool_call_id", "tool_use_id", "signature", "encrypted_content"];
/// The parts that hold neither text nor a picture.
const FILE_PARTS: [&str; 7] =
    ["document", "file", "input_file", "input_audio", "audio_url", "video_url", "container_upload"];

/// One pass over a field or an item.
pub(super) struct ContentPass<'a> {
    pub(super) dialect: &'a dyn Dialect,
    pub(super) settings: &'a GatewaySettings,
    pub(super) takes_images: bool,
    /// The kinds of tools and parts that were left out.
    pub(super) left_out: Vec<String>,
    /// JSON pointers to the pictures, and to the texts that are not scanned.
    pub(super) images: Vec<String>,
    pub(super) cleared: Vec<String>,
}

impl ContentPass<'_> {
    /// Leaves out the provider's own tools from the `tools` of `holder`.
    pub(super) fn tools(&mut self, holder: &mut Value) {
        let Some(Value::Array(tools)) = holder.get_mut("tools") else { return };
        tools.retain_mut(|tool| {
            self.tools(tool);
            let kind = text(&tool["type"]);
            let stays = self.dialect.is_agents(tool) || self.settings.allows(kind);
            self.left_out.extend((!stays).then(|| kind.into()));
            stays
        });
    }

    /// Goes through `part`, which is at the JSON pointer `at`, and the parts within it.
    pub(super) fn parts(&mut self, part: &mut Value, at: &str) {
        let kind = text(&part["type"]).to_owned();
        if let Some(barred) = self.barred(part, &kind, at) {
            let note = format!("[Flyball has left out a part of the kind `{kind}` here.]");
            *part = json!({ "type": self.dialect.text_type(), "text": note });
            return self.left_out.push(barred);
        }
        let is_sealed = matches!(kind.as_str(), "redacted_thinking" | "reasoning.encrypted");
        let opaque = OPAQUE_FIELDS.into_iter().chain(is_sealed.then_some("data"));
        self.cleared
            .extend(opaque.filter(|it| part[it].is_string()).map(|it| format!("{at}/{it}")));
        for list in PART_LISTS.into_iter().chain(["source/content"]) {
            let inner = part.pointer_mut(&format!("/{list}")).and_then(Value::as_array_mut);
            for (index, inner) in inner.into_iter().flatten().enumerate() {
                self.parts(inner, &format!("{at}/{list}/{index}"));
            }
        }
    }

    /// The name by which the job could allow `part`, if that may not be sent.
    fn barred(&mut self, part: &Value, kind: &str, at: &str) -> Option<String> {
        let needs = if matches!(kind, "image" | "image_url" | "input_image") {
            let holds = |place: &&str| {
                let data = part.pointer(place).and_then(Value::as_str);
                data.is_some_and(|it| *place == "/source/data" || it.starts_with("data:image/"))
            };
            match ["/source/data", "/image_url/url", "/image_url"].into_iter().find(holds) {
                _ if !self.takes_images => return Some("model.images".into()),
                Some(place) => {
                    self.images.push(format!("{at}{place}"));
                    return None;
                }
                // The provider would fetch the address, which could carry anything out.
                None => "image_url",
            }
        } else if FILE_PARTS.contains(&kind)
            && !matches!(text(&part["source"]["type"]), "text" | "content")
        {
            kind
        } else {
            return None;
        };
        (!self.settings.allows(needs)).then(|| needs.into())
    }
}

/// Calls `visit` with each text in `value` and its JSON pointer, which starts with `at`.
pub(super) fn each_text(value: &Value, at: &mut String, visit: &mut impl FnMut(&str, &str)) {
    let mut within = |name: &str, inner| {
        let length = at.len();
        at.extend(["/", &name.replace('~', "~0").replace('/', "~1")]);
        each_text(inner, at, visit);
        at.truncate(length);
    };
    match value {
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(index, it)| within(&index.to_string(), it))
        }
        Value::Object(fields) => fields.iter().for_each(|(name, it)| within(name, it)),
        Value::String(text) => visit(text, at),
        _ => {}
    }
}

/// `text` without the line numbers that stand within a value of several lines, such as a private key. They would
/// become part of its placeholder.
pub(super) fn unnumbered(text: &str, scanner: &Scanner) -> String {
    fn without_number(line: &str) -> Option<&str> {
        let rest = line.trim_start_matches(' ');
        let after = rest.trim_start_matches(|it: char| it.is_ascii_digit());
        after.strip_prefix(['\t', '→']).filter(|_| after.len() < rest.len())
    }
    let is_numbered = text.lines().filter_map(without_number).nth(1).is_some();
    let (mut plain, mut next) = (String::with_capacity(text.len()), 0);
    for found in if is_numbered { scanner.find(text) } else { Vec::new() } {
        let Some((first, rest)) = text[found.range()].split_once('\n') else { continue };
        if let Some(lines) = rest.split('\n').map(without_number).collect::<Option<Vec<_>>>() {
            plain.extend([&text[next..found.start], first, "\n", &lines.join("\n")]);
            next = found.end;
        }
    }
    plain + &text[next..]
}
