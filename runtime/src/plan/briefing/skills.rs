//! Finds skills in the Agent Skills format, and reads the name and description of each.

use std::path::{Path, PathBuf};

use flyball_actors::record::briefing::Skill;
use flyball_actors::workspace::{Follow, Workspace};

use super::{ProjectFile, read};
use crate::settings::Settings;

const FILE_NAME: &str = "SKILL.md";
const MAX_SKILLS: usize = 100;
const MAX_ENTRIES: usize = 10_000;
/// The format's limits on a name and on a description.
const MAX_CHARS: [usize; 2] = [64, 1024];

/// Of two skills with one name, that which the job names comes before the project's.
pub(super) fn read_all(
    files: &Workspace,
    settings: &Settings,
    warnings: &mut Vec<String>,
) -> Vec<Skill> {
    let workspace = files.boundary().workspace();
    let named = settings.skills.iter().map(|it| (it.as_path(), it.clone()));
    let own = settings.project_instructions.then(|| (workspace, workspace.join(".agents/skills")));
    let mut skills = Vec::<Skill>::new();
    for (root, folder) in named.chain(own) {
        for path in candidates(files, &folder) {
            let skill = read(files, root, &path).and_then(|it| it.map(parse).transpose()).and_then(
                |skill| match skill {
                    Some(new)
                        if skills.iter().any(|it| it.name == new.name && it.file != new.file) =>
                    {
                        Err(format!("another skill is called `{}`", new.name))
                    }
                    Some(_) if skills.len() == MAX_SKILLS => {
                        Err(format!("a job takes {MAX_SKILLS} skills"))
                    }
                    skill => Ok(skill.filter(|new| skills.iter().all(|it| it.file != new.file))),
                },
            );
            match skill {
                Ok(skill) => skills.extend(skill),
                Err(why) => warnings.push(format!("{} is left out, since {why}", path.display())),
            }
        }
    }
    skills
}

fn candidates(files: &Workspace, folder: &Path) -> Vec<PathBuf> {
    let real = files.resolve(&folder.to_string_lossy(), Follow::All);
    let entries = real.and_then(|it| files.folder(&it)?.entries(MAX_ENTRIES)).unwrap_or_default();
    match entries.iter().any(|it| it.name == FILE_NAME) {
        true => vec![folder.join(FILE_NAME)],
        false => entries.iter().map(|it| folder.join(&it.name).join(FILE_NAME)).collect(),
    }
}

fn parse(ProjectFile { file, text, digest }: ProjectFile) -> Result<Skill, String> {
    let mut lines = text.trim_start().lines().map(str::trim_end);
    let starts = lines.next() == Some("---");
    let head = Vec::from_iter(lines.take_while(|line| starts && *line != "---"));
    let folder = || Some(file.parent()?.file_name()?.to_str()?.to_owned());
    match (field(&head, "name").or_else(folder), field(&head, "description")) {
        (Some(name), Some(description)) => {
            let cut = |text: String, most| text.chars().take(most).collect();
            Ok(Skill {
                name: cut(name, MAX_CHARS[0]),
                description: cut(description, MAX_CHARS[1]),
                file,
                digest,
            })
        }
        _ => Err("it does not start with a `description` between two lines `---`".into()),
    }
}

/// The text of a top-level field, on one line. A YAML parser would refuse the many skills whose description
/// has a colon and no quotes.
fn field(head: &[&str], name: &str) -> Option<String> {
    let mut lines =
        head.iter().skip_while(|it| it.split_once(':').is_none_or(|it| it.0.trim_end() != name));
    let first = lines.next()?.split_once(':')?.1.trim();
    let is_block = first.starts_with(['|', '>']);
    let rest = lines.take_while(|it| it.is_empty() || it.starts_with([' ', '\t']));
    let words = [first]
        .into_iter()
        .filter(|_| !is_block)
        .chain(rest.copied())
        .flat_map(str::split_whitespace);
    let text = Vec::from_iter(words).join(" ");
    let within = |quote| text.strip_prefix(quote)?.strip_suffix(quote).filter(|_| !is_block);
    let text = match (within('"'), within('\'')) {
        (Some(inner), _) => inner.replace("\\\"", "\"").replace("\\n", " "),
        (_, Some(inner)) => inner.replace("''", "'"),
        _ => text,
    };
    Some(text).filter(|it| !it.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_read_in_each_form_that_people_write() {
        for written in [
            "description: Use when: it's \"due\"",
            "description: >-\n  Use when:\n\n  it's \"due\"\nlicense: MIT",
            "metadata:\n  description: other\ndescription:\n  Use when: it's \"due\"",
            r#"description: "Use when: it's \"due\"""#,
            "description: 'Use when: it''s \"due\"'",
        ] {
            let head = Vec::from_iter(written.lines());
            assert_eq!(field(&head, "description").unwrap(), "Use when: it's \"due\"");
        }
    }
}
