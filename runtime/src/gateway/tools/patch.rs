//! Reads a patch of OpenAI's `apply_patch` as calls of the file tools, and writes one from such calls.

use std::path::Path;

use flyball_actors::record::conversation::ToolCall;
use serde_json::{Value, json};

const BEGIN: &str = "*** Begin Patch";
const END: &str = "*** End Patch";
const ADD: &str = "*** Add File: ";
const DELETE: &str = "*** Delete File: ";
const UPDATE: &str = "*** Update File: ";
const MOVE: &str = "*** Move to: ";
const AT_END: &str = "*** End of File";

pub(super) struct Patch(Vec<Section>);

struct Section {
    header: &'static str,
    path: String,
    moved_to: Option<String>,
    /// A file that is added has one, with its content as `new`.
    hunks: Vec<Hunk>,
}

#[derive(Default)]
struct Hunk {
    /// The lines that start with `@@`.
    anchors: String,
    old: String,
    new: String,
    is_at_end: bool,
}

impl Patch {
    /// Reads `text`, whose paths start at `folder`.
    pub(super) fn read(text: &str, folder: &str) -> Result<Self, String> {
        let body = text.trim().strip_prefix(BEGIN).and_then(|it| it.strip_suffix(END));
        let body =
            body.ok_or_else(|| format!("a patch must start with `{BEGIN}` and end with `{END}`"))?;
        let (mut sections, mut lines) = (Vec::<Section>::new(), body.lines());
        let path = |name: &str| Path::new(folder).join(name.trim()).to_string_lossy().into_owned();
        let bad = |line: &str| format!("the patch cannot have the line `{line}` where it stands");
        lines.next().filter(|it| !it.trim().is_empty()).map_or(Ok(()), |it| Err(bad(it)))?;
        for line in lines {
            if let Some((header, name)) =
                [ADD, DELETE, UPDATE].into_iter().find_map(|it| Some((it, line.strip_prefix(it)?)))
            {
                sections.push(Section {
                    header,
                    path: path(name),
                    moved_to: None,
                    hunks: Vec::new(),
                });
                continue;
            }
            let section =
                sections.last_mut().filter(|it| it.header != DELETE).ok_or_else(|| bad(line))?;
            match line.strip_prefix(MOVE) {
                Some(name) if section.header == UPDATE && section.hunks.is_empty() => {
                    section.moved_to = Some(path(name))
                }
                _ => section.add(line).ok_or_else(|| bad(line))?,
            }
        }
        match sections.is_empty() {
            true => Err("the patch names no file".into()),
            false => Ok(Self(sections)),
        }
    }

    /// The text of the patch that one `operation` of the Responses API stands for.
    pub(super) fn of_operation(operation: &Value) -> Option<String> {
        let header = match operation["type"].as_str()? {
            "create_file" => ADD,
            "delete_file" => DELETE,
            "update_file" => UPDATE,
            _ => return None,
        };
        let (path, diff) =
            (operation["path"].as_str()?, operation["diff"].as_str().unwrap_or_default());
        let lines = String::from_iter(diff.lines().flat_map(|it| [it, "\n"]));
        Some(format!("{BEGIN}\n{header}{path}\n{lines}{END}"))
    }

    /// The patch that a shell `line` gives to `apply_patch`, if a shell would do nothing else with that line.
    pub(super) fn in_command(line: &str) -> Option<&str> {
        let (first, rest) = line.trim().strip_prefix("apply_patch")?.split_once('\n')?;
        let mark = first.trim().strip_prefix("<<")?.trim_start();
        let mark =
            ['\'', '"'].into_iter().find_map(|it| mark.strip_prefix(it)?.strip_suffix(it))?;
        let (patch, last) = rest.rsplit_once('\n')?;
        let is_word = mark.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_');
        (is_word && last == mark && patch.lines().all(|it| it != mark)).then_some(patch)
    }

    pub(super) fn calls(&self) -> Vec<ToolCall> {
        self.0.iter().flat_map(Section::calls).collect()
    }

    /// The patch that does what [`calls`](Self::calls) do with these `arguments`.
    pub(super) fn write(&self, arguments: &[&Value]) -> String {
        let (mut patch, mut arguments) = (format!("{BEGIN}\n"), arguments.iter().copied());
        let mut next = || arguments.next().unwrap_or(&Value::Null);
        // A line break in a path would start another section.
        let path =
            |call: &Value| call["path"].as_str().unwrap_or_default().replace(['\n', '\r'], " ");
        let marked = |mark: &str, text: &Value| {
            String::from_iter(
                text.as_str().unwrap_or_default().lines().flat_map(|it| [mark, it, "\n"]),
            )
        };
        for section in &self.0 {
            let call = next();
            patch += &format!("{}{}\n", section.header, path(call));
            if section.moved_to.is_some() {
                next();
                patch += &format!("{MOVE}{}\n", path(next()));
            }
            patch += &marked("+", &call["content"]);
            let single = call.get("old").is_some().then_some(call);
            for (at, edit) in
                call["edits"].as_array().into_iter().flatten().chain(single).enumerate()
            {
                let hunk = section.hunks.get(at);
                patch += hunk
                    .map(|it| it.anchors.as_str())
                    .filter(|it| !it.is_empty())
                    .unwrap_or("@@\n");
                patch.extend([marked("-", &edit["old"]), marked("+", &edit["new"])]);
                patch.extend(hunk.filter(|it| it.is_at_end).map(|_| format!("{AT_END}\n")));
            }
        }
        patch + END
    }
}

impl Section {
    fn add(&mut self, line: &str) -> Option<()> {
        let has_lines = |it: &Hunk| !it.old.is_empty() || !it.new.is_empty();
        if self.hunks.last().is_none_or(|it| line.starts_with("@@") && has_lines(it)) {
            self.hunks.push(Hunk::default());
        }
        let (hunk, (mark, text)) =
            (self.hunks.last_mut()?, line.split_at_checked(1).unwrap_or((" ", "")));
        match mark {
            "+" => hunk.new.extend([text, "\n"]),
            _ if self.header == ADD => return line.is_empty().then_some(()),
            "-" => hunk.old.extend([text, "\n"]),
            "@" if line.starts_with("@@") => hunk.anchors.extend([line, "\n"]),
            "*" if line.trim_end() == AT_END => hunk.is_at_end = true,
            // An agent may take such a line for a header, and so change a file that was not judged.
            " " if [ADD, DELETE, UPDATE, MOVE]
                .iter()
                .any(|it| line.trim_start().starts_with(it)) =>
            {
                return None;
            }
            " " if line.is_empty() || line.starts_with(' ') => {
                [&mut hunk.old, &mut hunk.new].into_iter().for_each(|it| it.extend([text, "\n"]));
            }
            _ => return None,
        }
        Some(())
    }

    fn calls(&self) -> Vec<ToolCall> {
        let write = |path, content: &str| {
            ToolCall::new("write_file", json!({ "path": path, "content": content }))
        };
        let delete = ToolCall::new("delete_file", json!({ "path": self.path }));
        let edits =
            Vec::from_iter(self.hunks.iter().map(|it| json!({ "old": it.old, "new": it.new })));
        let edit = ToolCall::new("edit_file", json!({ "path": self.path, "edits": edits }));
        match (self.header, &self.moved_to) {
            (ADD, _) => vec![write(&self.path, self.hunks.first().map_or("", |it| &it.new))],
            (DELETE, _) => vec![delete],
            (_, None) => vec![edit],
            (_, Some(to)) => vec![edit, delete, write(to, "")],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATCH: &str = "*** Begin Patch\n*** Add File: a\n+one\n*** Update File: b\n*** Move to: c\n@@ fn x\n keep\n-old\n+new\n\
        @@\n-last\n*** End of File\n*** Delete File: d\n*** End Patch";

    fn judged(text: &str) -> Vec<(String, Value)> {
        Patch::read(text, "")
            .unwrap()
            .calls()
            .into_iter()
            .map(|it| (it.tool, it.arguments))
            .collect()
    }

    #[test]
    fn each_file_of_a_patch_is_a_call_and_a_written_patch_reads_back_the_same() {
        let calls = judged(PATCH);
        let named =
            calls.iter().map(|(tool, it)| format!("{tool} {}", it["path"].as_str().unwrap()));
        assert_eq!(
            Vec::from_iter(named),
            ["write_file a", "edit_file b", "delete_file b", "write_file c", "delete_file d"]
        );
        assert_eq!(calls[1].1["edits"][0], json!({ "old": "keep\nold\n", "new": "keep\nnew\n" }));
        let written =
            Patch::read(PATCH, "").unwrap().write(&Vec::from_iter(calls.iter().map(|it| &it.1)));
        assert_eq!(judged(&written), calls);
        assert!(written.contains("@@ fn x\n") && written.contains(AT_END), "{written}");
    }

    #[test]
    fn a_line_that_an_agent_could_take_for_another_file_is_refused() {
        for line in [
            " *** Delete File: x",
            "\t*** Delete File: x",
            "*** End Patch",
            "é",
            "*** Environment ID: x",
        ] {
            assert!(Patch::read(&PATCH.replace(" keep", line), "").is_err(), "{line}");
        }
    }

    #[test]
    fn a_command_is_a_patch_only_if_a_shell_would_do_nothing_else_with_it() {
        assert_eq!(Patch::in_command("apply_patch <<'EOF'\nx\nEOF\n"), Some("x"));
        for line in [
            "apply_patch <<EOF\nx\nEOF",
            "apply_patch <<'E'\nE\nls\nE",
            "apply_patch <<'E';ls 'E'\nx\nE';ls 'E",
        ] {
            assert_eq!(Patch::in_command(line), None, "{line}");
        }
    }
}
