//! Reads git's settings files, to tell the harmless ones from those that run a program.

use std::path::{Component, Path};

/// In a repository's own folder: what git runs, and what tells git where to find that.
pub const CONTROLS: &[&str] = &["hooks", "config", "config.worktree", "commondir"];

/// What `git init`, `git clone` and everyday work write, none of which names a program.
#[rustfmt::skip]
const HARMLESS: &[(&str, &[&str])] = &[
    ("core", &["repositoryformatversion", "filemode", "bare", "logallrefupdates", "ignorecase", "symlinks",
               "precomposeunicode", "autocrlf", "eol", "safecrlf", "quotepath", "whitespace", "longpaths", "abbrev",
               "sparsecheckout", "sparsecheckoutcone"]),
    ("user", &["name", "email"]),
    ("remote", &["url", "pushurl", "fetch", "push", "promisor", "partialclonefilter", "tagopt", "mirror", "prune"]),
    ("branch", &["remote", "pushremote", "merge", "rebase", "description", "autosetupmerge", "autosetuprebase", "vscode-merge-base"]),
    ("submodule", &["url", "active", "branch", "ignore", "recurse"]),
    ("extensions", &["objectformat", "refstorage", "worktreeconfig"]),
    ("init", &["defaultbranch"]), ("commit", &["gpgsign", "verbose"]), ("tag", &["gpgsign", "sort"]),
    ("gc", &["auto", "autodetach"]), ("maintenance", &["auto"]), ("fetch", &["prune"]),
    ("pull", &["rebase", "ff"]), ("push", &["default", "autosetupremote"]), ("index", &["sparse"]),
    ("merge", &["ff", "conflictstyle"]), ("rebase", &["autostash", "autosquash"]), ("rerere", &["enabled"]),
    ("diff", &["algorithm", "renames", "colormoved", "context", "noprefix"]), ("log", &["date", "decorate"]), ("color", &["ui"]),
    ("advice", &["detachedhead", "addignoredfile"]), ("status", &["short", "branch"]),
    ("lfs", &["repositoryformatversion", "access", "locksverify"]), ("safe", &["directory"]),
];

/// The filter as `git lfs install --local` writes it.
#[rustfmt::skip]
const LFS_FILTER: &[(&str, &str)] = &[
    ("clean", "git-lfs clean -- %f"), ("smudge", "git-lfs smudge -- %f"), ("process", "git-lfs filter-process"),
    ("required", "true"),
];

/// The keys of a remote that say where a push goes, and what it sends.
const DESTINATION_KEYS: &[&str] = &["url", "pushurl", "push", "mirror"];

/// One line of a settings file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SettingsLine<'a> {
    /// As it was written.
    pub text: &'a str,
    /// What git makes of it.
    pub meaning: LineMeaning<'a>,
}

/// What a line says. Only the plainest forms are understood.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LineMeaning<'a> {
    /// A blank, a comment or a section's heading.
    Layout,
    /// A value.
    Setting {
        /// In lower case, without its subsection.
        section: String,
        /// The name in quotes after the section's, or nothing.
        subsection: &'a str,
        /// In lower case.
        key: String,
        /// Without the quotes around it.
        value: &'a str,
    },
    /// Anything else, and all that follows it in its section.
    Unclear,
}

/// The lines of a settings file.
pub fn lines(text: &str) -> impl Iterator<Item = SettingsLine<'_>> {
    let is_name = |name: &str| {
        !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    let (mut section, mut is_continued) = (None, false);
    text.trim_start_matches('\u{feff}').lines().map(move |text| {
        let line = text.trim_ascii();
        let meaning = if is_continued {
            LineMeaning::Unclear
        } else if line.is_empty() || line.starts_with(['#', ';']) {
            LineMeaning::Layout
        } else if let Some(heading) = line.strip_prefix('[') {
            section = heading.strip_suffix(']').and_then(|heading| {
                let (name, sub) = heading.split_once(" \"").unwrap_or((heading, "\""));
                let sub = sub.strip_suffix('"').filter(|it| !it.contains(['"', '\\']))?;
                is_name(name).then(|| (name.to_ascii_lowercase(), sub))
            });
            if section.is_some() { LineMeaning::Layout } else { LineMeaning::Unclear }
        } else {
            let (key, value) = line.split_once('=').unwrap_or((line, "true"));
            let (key, value) = (key.trim_ascii(), value.trim_ascii().trim_matches('"'));
            section.take_if(|_| !is_name(key) || line.ends_with('\\'));
            section.clone().map_or(LineMeaning::Unclear, |(section, subsection)| {
                LineMeaning::Setting { section, subsection, key: key.to_ascii_lowercase(), value }
            })
        };
        is_continued = meaning == LineMeaning::Unclear && line.ends_with('\\');
        SettingsLine { text, meaning }
    })
}

/// The values of one key.
pub fn values<'a>(text: &'a str, in_section: &str, of_key: &str) -> Vec<&'a str> {
    let wanted = |line: SettingsLine<'a>| match line.meaning {
        LineMeaning::Setting { section, key, value, .. }
            if section == in_section && key == of_key =>
        {
            Some(value)
        }
        _ => None,
    };
    lines(text).filter_map(wanted).collect()
}

/// The first setting that a job may not change in a person's settings `file`, if `after` changes one.
///
/// `original` is the file before the job changed anything, and `before` is how it stands. A job may
/// write harmless settings, but may not send the person's next push to another place.
pub fn forbidden_change(file: &Path, original: &str, before: &str, after: &str) -> Option<String> {
    let named = |in_section: &str, of_key: &str| -> Vec<&str> {
        let names = lines(original).filter_map(|line| match line.meaning {
            LineMeaning::Setting { section, subsection, key, .. } => {
                (section == in_section && key == of_key).then_some(subsection)
            }
            _ => None,
        });
        names.collect()
    };
    let (remotes, branches) = (named("remote", "url"), named("branch", "remote"));
    let is_fixed = |line: &SettingsLine<'_>| match &line.meaning {
        _ if !line.is_harmless(file) => true,
        LineMeaning::Setting { section, subsection, key, .. } if section == "remote" => {
            remotes.contains(subsection) && DESTINATION_KEYS.contains(&&**key)
        }
        LineMeaning::Setting { section, subsection, key, value }
            if section == "branch" && (key == "remote" || key == "pushremote") =>
        {
            branches.contains(subsection) && *value != "." && !remotes.contains(value)
        }
        _ => false,
    };
    let fixed = |text| {
        let mut heading = "";
        let with_heading = lines(text).map(move |line| {
            heading =
                Some(line.text).filter(|it| it.trim_ascii().starts_with('[')).unwrap_or(heading);
            (heading, line)
        });
        with_heading.filter(|(_, line)| is_fixed(line)).collect::<Vec<_>>()
    };
    let (before, after) = (fixed(before), fixed(after));
    let same = before.iter().zip(&after).take_while(|(old, new)| old == new).count();
    let added = after.get(same).filter(|it| !before[same..].contains(it));
    let (_, line) = added.or(before.get(same)).or(after.get(same))?;
    Some(match &line.meaning {
        LineMeaning::Setting { section, subsection: "", key, .. } => format!("{section}.{key}"),
        LineMeaning::Setting { section, subsection, key, .. } => {
            format!("{section}.{subsection}.{key}")
        }
        _ => "a setting".to_owned(),
    })
}

/// Whether `text` is the hook of this name that git-lfs installs, without which a push lacks its large files.
pub fn is_lfs_hook(name: &str, text: &str) -> bool {
    // Versions differ in how they say that git-lfs is missing.
    let only_complains = |line: &str| {
        let check = line.strip_prefix("command -v git-lfs >/dev/null 2>&1 || { ")?;
        let message = ["echo >&2 \"", "printf >&2 \"\\n%s\\n\\n\" \""]
            .iter()
            .find_map(|it| check.strip_prefix(it))?;
        let message = message.strip_suffix("\"; exit 2; }")?.replace("\\n", "");
        (!message.contains(['"', '$', '`', '\\'])).then_some(())
    };
    let lines: Vec<_> = text.split_terminator('\n').collect();
    ["pre-push", "post-checkout", "post-commit", "post-merge"].contains(&name)
        && matches!(lines[..], ["#!/bin/sh", check, run]
            if only_complains(check).is_some() && run == format!("git lfs {name} \"$@\""))
}

impl SettingsLine<'_> {
    /// Whether this line of the settings file at `file` is known to make git run nothing.
    pub fn is_harmless(&self, file: &Path) -> bool {
        match &self.meaning {
            LineMeaning::Layout => true,
            LineMeaning::Unclear => false,
            LineMeaning::Setting { section, key, value, .. }
                if section == "core" && key == "worktree" =>
            {
                // A submodule's files lie in the repository that holds its settings.
                let below = file.iter().skip_while(|part| *part != ".git").count();
                let up = Path::new(value).components().filter(|it| *it == Component::ParentDir);
                value.starts_with("../") && !value.contains(['"', '\\']) && up.count() < below
            }
            LineMeaning::Setting { section, subsection: "lfs", key, value }
                if section == "filter" =>
            {
                LFS_FILTER.contains(&(key, value))
            }
            // An address like `ext::sh -c ...` names a program.
            LineMeaning::Setting { section, key, value, .. } => {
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
    fn a_job_may_add_harmless_settings_and_may_not_touch_the_others() {
        let original = "[alias]\n\tup = !sh \\\n  -c x\n[core]\n\tpager = less\n[remote \"origin\"]\n\turl = a\n\
                        [branch \"main\"]\n\tremote = origin\n";
        let judged =
            |after: &str| forbidden_change(Path::new("/w/.git/config"), original, original, after);
        let added = |more: &str| judged(&format!("{original}{more}"));
        assert_eq!(
            added("[remote \"fork\"]\nurl = b\n[branch \"fix\"]\nremote = fork\n[user]\nname = A"),
            None
        );
        assert_eq!(judged(&original.replace("[branch \"main\"]", "[branch \"trunk\"]")), None);
        for (after, key) in [
            (format!("{original}[core]\nfsmonitor = x"), "core.fsmonitor"),
            (format!("{original}[remote \"origin\"]\npushurl = b"), "remote.origin.pushurl"),
            (original.replace("url = a", "url = b"), "remote.origin.url"),
            (original.replace("remote = origin", "remote = https://b"), "branch.main.remote"),
            (original.replace("\tpager = less\n", ""), "core.pager"),
            (original.replace("[core]", "[pager]"), "pager.pager"),
            (original.replace("  -c x", "[user]\nname = !x\n[alias]\n  -c x"), "a setting"),
        ] {
            assert_eq!(judged(&after).as_deref(), Some(key), "{after}");
        }
    }

    #[test]
    fn an_lfs_hook_may_say_anything_but_run_nothing_else() {
        let hook = |message: &str, more: &str| {
            let check = format!(
                "command -v git-lfs >/dev/null 2>&1 || {{ echo >&2 \"{message}\"; exit 2; }}"
            );
            is_lfs_hook("pre-push", &format!("#!/bin/sh\n{check}\ngit lfs pre-push \"$@\"\n{more}"))
        };
        assert!(hook("\\nIt is missing.\\n", ""));
        assert!(!hook("$(x)", "") && !hook("\"; }; x; { \"", "") && !hook("", "x\n"));
    }

    #[test]
    fn values_are_found_in_any_letter_case() {
        assert_eq!(values("[Core]\n hooksPath = \".husky/_\"", "core", "hookspath"), [".husky/_"]);
    }
}
