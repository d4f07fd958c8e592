//! Reads git's settings files, to tell the harmless ones from those that run a program.

use std::path::{Component, Path};

/// In a repository's own folder: what git runs, and what tells git where to find that.
pub const CONTROLS: &[&str] = &["hooks", "config", "config.worktree", "commondir"];

/// What `git init`, `git clone` and everyday work write, none of which names a program.
#[rustfmt::skip]
const HARMLESS: &[(&str, &[&str])] = &[
    ("core", &["repositoryformatversion", "filemode", "bare", "logallrefupdates", "ignorecase", "symlinks",
               "precomposeunicode", "autocrlf", "eol", "quotepath", "sparsecheckout", "sparsecheckoutcone"]),
    ("user", &["name", "email"]),
    ("remote", &["url", "pushurl", "fetch", "push", "promisor", "partialclonefilter", "tagopt", "mirror"]),
    ("branch", &["remote", "merge", "rebase"]),
    ("submodule", &["url", "active"]),
    ("extensions", &["objectformat", "refstorage", "worktreeconfig"]),
    ("init", &["defaultbranch"]), ("commit", &["gpgsign"]), ("tag", &["gpgsign"]), ("gc", &["auto"]),
    ("pull", &["rebase", "ff"]), ("push", &["default", "autosetupremote"]), ("index", &["sparse"]),
    ("lfs", &["repositoryformatversion"]), ("safe", &["directory"]),
];

/// One line of a settings file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line<'a> {
    /// As it was written.
    pub text: &'a str,
    /// What git makes of it.
    pub meaning: Meaning<'a>,
}

/// What a line says. Only the plainest forms are understood.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Meaning<'a> {
    /// A blank, a comment or a section's heading.
    Layout,
    /// A value.
    Setting {
        /// In lower case, without its subsection.
        section: String,
        /// In lower case.
        key: String,
        /// Without the quotes around it.
        value: &'a str,
    },
    /// Anything else, and all that follows it in its section.
    Unclear,
}

/// The lines of a settings file.
pub fn lines(text: &str) -> impl Iterator<Item = Line<'_>> {
    let is_name = |name: &str| {
        !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    let mut section = None;
    text.trim_start_matches('\u{feff}').lines().map(move |text| {
        let line = text.trim_ascii();
        let meaning = if line.is_empty() || line.starts_with(['#', ';']) {
            Meaning::Layout
        } else if let Some(heading) = line.strip_prefix('[') {
            section = heading.strip_suffix(']').and_then(|heading| {
                let (name, sub) = heading.split_once(" \"").unwrap_or((heading, "\""));
                let plain = !sub.strip_suffix('"')?.contains(['"', '\\']);
                (plain && is_name(name)).then(|| name.to_ascii_lowercase())
            });
            if section.is_some() { Meaning::Layout } else { Meaning::Unclear }
        } else {
            let (key, value) = line.split_once('=').unwrap_or((line, "true"));
            let (key, value) = (key.trim_ascii(), value.trim_ascii().trim_matches('"'));
            section.take_if(|_| !is_name(key) || line.ends_with('\\'));
            section.clone().map_or(Meaning::Unclear, |section| Meaning::Setting {
                section,
                key: key.to_ascii_lowercase(),
                value,
            })
        };
        Line { text, meaning }
    })
}

/// The values of one key.
pub fn values<'a>(text: &'a str, in_section: &str, of_key: &str) -> Vec<&'a str> {
    let wanted = |line: Line<'a>| match line.meaning {
        Meaning::Setting { section, key, value } if section == in_section && key == of_key => {
            Some(value)
        }
        _ => None,
    };
    lines(text).filter_map(wanted).collect()
}

impl Line<'_> {
    /// Whether this line of the settings file at `file` is known to make git run nothing.
    pub fn is_harmless(&self, file: &Path) -> bool {
        match &self.meaning {
            Meaning::Layout => true,
            Meaning::Unclear => false,
            Meaning::Setting { section, key, value } if section == "core" && key == "worktree" => {
                // A submodule's files lie in the repository that holds its settings.
                let below = file.iter().skip_while(|part| *part != ".git").count();
                let up = Path::new(value).components().filter(|it| *it == Component::ParentDir);
                value.starts_with("../") && !value.contains(['"', '\\']) && up.count() < below
            }
            // An address like `ext::sh -c ...` names a program.
            Meaning::Setting { section, key, value } => {
                !value.replace('"', "").contains("::")
                    && HARMLESS.iter().any(|(name, keys)| name == section && keys.contains(&&**key))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn harmless(text: &str) -> bool {
        lines(text).all(|line| line.is_harmless(Path::new("/w/.git/modules/lib/config")))
    }

    #[test]
    fn what_a_clone_writes_is_harmless() {
        assert!(harmless(
            "[core]\r\n\tbare = false\n\tworktree = ../../../lib\n# note\n[remote \"origin\"]\n\
             \turl = https://example.com/a.git\n[Branch \"a/b\"]\n\tMerge = refs/heads/a/b\n"
        ));
    }

    #[test]
    fn a_setting_that_could_run_a_program_is_not_however_it_is_spelled() {
        for text in [
            "[core]\nfsmonitor = x",
            "[CORE]\n HooksPath=x",
            "[core] pager = x",
            "[user \"a\"] [core] pager = x #\"]",
            "[include]\npath = x",
            "[core]\nbare = \\\n[user]\nname = x",
            "[remote \"o\"]\nurl = ext:\"\":sh",
            "[core]\nworktree = ../../../../home",
            "name = x",
        ] {
            assert!(!harmless(text), "{text}");
        }
    }

    #[test]
    fn values_are_found_in_any_letter_case() {
        assert_eq!(values("[Core]\n hooksPath = \".husky/_\"", "core", "hookspath"), [".husky/_"]);
    }
}
