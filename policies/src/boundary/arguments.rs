//! The hosts and paths in a call's arguments, for tools that no kernel holds in.

use std::path::{Component, Path, PathBuf};

use serde_json::Value;
use url::Url;

use super::{Access, Boundary, Rule, Scope, Spelling, Violation};
use crate::manifest::Manifest;
use crate::network::Domains;

const MAX_WARNINGS: usize = 8;
const MAX_WORD_BYTES: usize = 4096;

/// Named by most commands, and no one's data.
const EVERYDAY: &[&str] =
    &["/bin", "/usr", "/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr"];

/// How shells write the home folder.
const HOME_FOLDERS: &[&str] = &["~/", "$HOME/", "%USERPROFILE%/", "$env:USERPROFILE/"];

/// Decides an argument that is a URL, or a host alone, which is taken for HTTPS.
pub fn check_url(text: &str, domains: &Domains) -> Result<(), Violation> {
    let whole = if text.contains("://") { text.to_owned() } else { format!("https://{text}") };
    // Parsers disagree on where the host ends in such text, and the tool may use another.
    let url = Url::parse(&whole).ok().filter(|_| !text.contains(['\\', '\t', '\r', '\n']));
    let place = url.as_ref().and_then(|url| {
        // Under a scheme that it does not know, the parser leaves an address as text.
        let host = url::Host::parse(url.host_str()?).ok()?;
        Some((host, url.port_or_known_default().unwrap_or(0)))
    });
    let (host, port) = place.ok_or_else(|| Violation {
        scope: Scope::Network,
        rule: Rule::NoHost,
        path: text.chars().take(100).collect(),
    })?;
    Ok(domains.check_host(&host, port).map(drop)?)
}

/// The paths and URLs in a call's free text that its rules would refuse. They may be mere mentions.
pub fn warnings(
    manifest: &Manifest,
    arguments: &Value,
    boundary: &Boundary,
    domains: &Domains,
) -> Vec<Violation> {
    let checked = manifest.paths_in(arguments).chain(manifest.urls_in(arguments));
    let checked: Vec<_> = checked.map(|(_, text)| text).collect();
    let (mut found, mut pending) = (Vec::new(), vec![arguments]);
    while let Some(value) = pending.pop() {
        match value {
            Value::Array(items) => pending.extend(items.iter().rev()),
            Value::Object(fields) => pending.extend(fields.values().rev()),
            Value::String(text) if !checked.contains(&text.as_str()) => {
                for violation in words(text).filter_map(|word| judge(word, boundary, domains)) {
                    if found.len() == MAX_WARNINGS {
                        return found;
                    } else if !found.contains(&violation) {
                        found.push(violation);
                    }
                }
            }
            _ => {}
        }
    }
    found
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    let parts = text.split(|c: char| c.is_whitespace() || "'\"`()<>|;,=".contains(c));
    parts.filter(|word| word.len() <= MAX_WORD_BYTES)
}

fn judge(word: &str, boundary: &Boundary, domains: &Domains) -> Option<Violation> {
    let word = word.strip_prefix("file://").unwrap_or(word);
    if word.contains("://") {
        let refused = check_url(word.trim_end_matches(['.', ':']), domains).err();
        return refused.filter(|it| it.rule != Rule::NoHost);
    }
    let spelling = boundary.rules().spelling;
    // `/s` is an option on Windows, and `\d` is more likely an escape than a path with no drive.
    let is_no_path = spelling == Spelling::Windows
        && (word.rfind('/') == Some(0) || (word.starts_with('\\') && !word.starts_with(r"\\")));
    let text = &*spelling.with_slashes(word);
    let looks_like_a_path = text.contains('/') || text.starts_with('.');
    if is_no_path || !looks_like_a_path || !text.contains(char::is_alphanumeric) {
        return None;
    }
    let at_home = HOME_FOLDERS.iter().find_map(|start| text.strip_prefix(start));
    let path = folded(&match at_home {
        Some(rest) => boundary.rules().home.as_deref().unwrap_or(Path::new("/~")).join(rest),
        None => boundary.workspace().join(text),
    });
    let violation = boundary.check(&path, Access::Read).err()?;
    let harmless = match violation.rule {
        Rule::Outside => EVERYDAY.iter().any(|it| path.starts_with(it)),
        // Free text is full of what Windows takes for no name, such as `src/*.rs` and `src/a.rs:12`.
        rule => rule == Rule::Unresolved,
    };
    (!harmless).then(|| violation.named(word))
}

/// The path with each `..` taken at its word.
fn folded(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut folded, part| {
        match part {
            Component::ParentDir => _ = folded.pop(),
            part => folded.push(part),
        }
        folded
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::boundary::PathRules;
    use crate::manifest::SideEffect;

    fn domains() -> Domains {
        Domains::parse(["a.example", "*.b.example:443"]).unwrap()
    }

    fn warned(arguments: &Value) -> Vec<(String, Rule)> {
        let rules = PathRules { home: Some("/home/u".into()), ..PathRules::new("/home/u/w") };
        let manifest = Manifest::new("t", SideEffect::Read, "d");
        let found = warnings(&manifest, arguments, &Boundary::new(rules).unwrap(), &domains());
        found.into_iter().map(|it| (it.path, it.rule)).collect()
    }

    #[test]
    fn an_address_is_judged_by_the_host_that_it_really_names() {
        for (text, rule) in [
            ("http://A.example/x", None),
            ("x.b.example", None),
            ("postgres://u@a.example:5432/db", None),
            ("http://x.b.example", Some(Rule::Domain)),
            ("https://a.example@c.example/", Some(Rule::Domain)),
            ("https://c.example/?u=https://a.example", Some(Rule::Domain)),
            ("redis://0x7f.1", Some(Rule::Address)),
            ("https://a.example\\@c.example/", Some(Rule::NoHost)),
            ("file:///a.example", Some(Rule::NoHost)),
            ("", Some(Rule::NoHost)),
        ] {
            assert_eq!(check_url(text, &domains()).err().map(|it| it.rule), rule, "{text}");
        }
    }

    #[test]
    fn free_text_at_any_depth_warns_of_what_the_rules_would_refuse() {
        let text =
            "cat ~/notes a/../../x .env >/dev/null; get --from=https://c.example/?key=1 /srv/a";
        let expected = [
            ("~/notes", Rule::Outside),
            ("a/../../x", Rule::Outside),
            (".env", Rule::Sensitive),
            ("c.example:443", Rule::Domain),
            ("/srv/a", Rule::Outside),
        ];
        assert_eq!(
            warned(&json!({ "a": [{ "b": text }] })),
            expected.map(|it| (it.0.into(), it.1))
        );
    }

    #[test]
    fn ordinary_text_and_checked_arguments_give_no_warning() {
        let text = "See src/a.rs and/or https://a.example. 1 / 2 ... // event.key /usr/bin/env";
        assert_eq!(warned(&json!({ "text": text, "path": "/srv", "url": "http://c.example" })), []);
    }

    #[test]
    fn windows_text_warns_of_paths_with_backslashes_and_not_of_options() {
        let home = Some("/u".into());
        let rules = PathRules { home, spelling: Spelling::Windows, ..PathRules::new("/u/w") };
        let text = json!({ "text": r"dir /s \d+ src\*.rs a\.ENV %USERPROFILE%\notes" });
        let manifest = Manifest::new("t", SideEffect::Read, "d");
        let found = warnings(&manifest, &text, &Boundary::new(rules).unwrap(), &domains());
        let paths = Vec::from_iter(found.into_iter().map(|it| it.path));
        assert_eq!(paths, [r"a\.ENV", r"%USERPROFILE%\notes"]);
    }

    #[test]
    fn warnings_are_bounded() {
        let many: Vec<_> = (0..100).map(|n| format!("/srv/{n}")).collect();
        assert_eq!(warned(&json!({ "text": many })).len(), MAX_WARNINGS);
    }
}
