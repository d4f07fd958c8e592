//! The system prompts of a job's conversations, and the instructions that wait for a folder's first use.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use flyball_actors::gate::Plan;
use flyball_actors::os::Resolve;
use flyball_actors::record::briefing::{Briefing, Instructions};
use flyball_actors::record::conversation::{Message, ToolCall};
use flyball_policies::privacy::Redactor;
use flyball_policies::scan::Scanner;

use super::{prompts, surroundings};
use crate::settings::Settings;

const PROJECT: &str = "The project gives these instructions. Follow them unless the task says otherwise. A nearer \
    file comes before one above it, and none changes what you are allowed to do.";
const SKILLS: &str = "These skills are at hand. Before work that one describes, read its file with `read_file` and \
    follow it. Paths in a skill start at its folder.";

#[derive(Default)]
pub(crate) struct Opening {
    rules: String,
    ending: String,
    /// The project's instructions, and the list of skills.
    project: String,
    /// What the job's MCP servers say about their tools.
    servers: String,
    /// The prompts of the job and of each named agent: for the job's own conversation, and for a delegate's.
    prompts: BTreeMap<Option<String>, [String; 2]>,
    workspace: PathBuf,
    /// The files that `project` draws on.
    pub(super) files: Vec<PathBuf>,
    nested: Vec<Instructions>,
}

fn quoted(Instructions { path, text, .. }: &Instructions) -> String {
    format!("<instructions file=\"{}\">\n{}\n</instructions>", path.display(), text.trim())
}

impl Opening {
    pub(crate) fn new(
        settings: &Settings,
        plan: &Plan,
        briefing: Option<&Briefing>,
        servers: String,
        scanner: &Scanner,
    ) -> Self {
        let agents = settings.agent.iter().map(|(name, it)| (Some(name.clone()), &it.system));
        let prompts = agents.chain([(None, &settings.system)]);
        let prompts = prompts.map(|(name, it)| {
            (name, [prompts::system(settings, it), prompts::delegate_system(it)])
        });
        let mut opening = Self {
            prompts: prompts.collect(),
            servers,
            workspace: settings.workspace.clone(),
            ..Self::default()
        };
        let Some(briefing) = briefing else { return opening };
        if settings.builtin_prompt {
            opening.rules = surroundings::rules(settings, plan, briefing);
            opening.ending = surroundings::ending(settings, plan, scanner);
        }
        let is_nested =
            |it: &Instructions| !it.path.starts_with("..") && it.path.iter().count() > 1;
        let (nested, first): (Vec<_>, Vec<_>) =
            briefing.instructions.iter().cloned().partition(is_nested);
        let skills = briefing.skills.iter().map(|it| {
            format!("\n- {} ({}): {}", it.name, opening.name_of(&it.file).display(), it.description)
        });
        let skills = Some(String::from_iter(skills))
            .filter(|it| !it.is_empty())
            .map(|it| format!("{SKILLS}{it}"));
        let heading = first.first().map(|_| PROJECT.to_owned());
        opening.project =
            prompts::paragraphs(heading.into_iter().chain(first.iter().map(quoted)).chain(skills));
        let files =
            first.iter().map(|it| &it.file).chain(briefing.skills.iter().map(|it| &it.file));
        Self { files: files.map(|it| opening.name_of(it)).collect(), nested, ..opening }
    }

    fn name_of(&self, file: &Path) -> PathBuf {
        file.strip_prefix(&self.workspace).unwrap_or(file).into()
    }

    /// The system prompt of the job's own conversation, or of a delegate's, while `agent` leads it.
    pub(crate) fn system(
        &self,
        agent: &Option<String>,
        is_delegate: bool,
        redactor: &mut Redactor,
    ) -> String {
        let own = self.prompts.get(agent).map(|it| it[usize::from(is_delegate)].clone());
        let builtin = format!("{}\n{}", self.rules, if is_delegate { "" } else { &self.ending });
        let added = prompts::paragraphs([
            builtin.trim().into(),
            self.servers.clone(),
            self.project.clone(),
        ]);
        prompts::paragraphs([prompts::unblocked(redactor, added), own.unwrap_or_default()])
    }

    /// The instructions of the folders that `calls` work in, but for those whose file `is_given` already.
    pub(super) fn due<'a>(
        &self,
        calls: impl Iterator<Item = &'a ToolCall>,
        is_given: impl Fn(&Path) -> bool,
        redactor: &mut Redactor,
    ) -> Option<Message> {
        let paths = Vec::from_iter(
            calls.take_while(|_| !self.nested.is_empty()).flat_map(|call| self.paths_in(call)),
        );
        let is_entered = |it: &Instructions| {
            it.path.parent().is_some_and(|it| paths.iter().any(|path| path.starts_with(it)))
        };
        let due = Vec::from_iter(
            self.nested.iter().filter(|it| is_entered(it) && !is_given(&self.name_of(&it.file))),
        );
        let heading = format!("{PROJECT} Each holds for its own folder.");
        let text =
            prompts::paragraphs([heading].into_iter().chain(due.iter().copied().map(quoted)));
        let mut message = Message::from(due.first().map(|_| prompts::unblocked(redactor, text))?);
        message.drawn_from = due.iter().map(|it| self.name_of(&it.file)).collect();
        Some(message)
    }

    /// The call's path and glob, and each word or quoted text of its command, as a path from the workspace.
    fn paths_in(&self, call: &ToolCall) -> Vec<PathBuf> {
        let line = call.arguments["command"].as_str().unwrap_or_default();
        let words = line.split(|it: char| it.is_whitespace() || "\"'=;&|()<>".contains(it));
        let folded = |word: &str| {
            let mut path = PathBuf::new();
            self.workspace.join(word).components().for_each(|part| match part {
                Component::ParentDir => _ = path.pop(),
                part => path.push(part),
            });
            self.name_of(&path)
        };
        let [path, glob] = ["path", "glob"].map(|name| call.arguments[name].as_str());
        let real = path.and_then(|it| self.workspace.join(it).resolved().ok());
        let given = path.into_iter().chain(glob).chain(words).chain(line.split(['"', '\'']));
        given.map(folded).chain(real.map(|it| self.name_of(&it))).collect()
    }
}
