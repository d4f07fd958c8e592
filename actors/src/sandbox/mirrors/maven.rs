//! Copies the mirrors and repositories of Maven's `settings.xml`.

use roxmltree::{Document, Node};

use super::address::without_credentials;
use super::formats::Copied;

/// The elements that are kept inside each element. `servers` and `proxies` are not among them.
fn kept_in(parent: &str) -> &'static [&'static str] {
    match parent {
        "settings" => &["mirrors", "profiles", "activeProfiles", "pluginGroups", "offline"],
        "mirrors" => &["mirror"],
        "mirror" => &["id", "url", "mirrorOf", "mirrorOfLayouts", "layout", "blocked"],
        "profiles" => &["profile"],
        "profile" => &["id", "activation", "repositories", "pluginRepositories"],
        "activation" => &["activeByDefault", "jdk", "os", "property", "file"],
        "os" => &["name", "family", "arch", "version"],
        "property" => &["name", "value"],
        "file" => &["exists", "missing"],
        "repositories" => &["repository"],
        "pluginRepositories" => &["pluginRepository"],
        "repository" | "pluginRepository" => &["id", "url", "layout", "releases", "snapshots"],
        "releases" | "snapshots" => &["enabled", "updatePolicy", "checksumPolicy"],
        "activeProfiles" => &["activeProfile"],
        "pluginGroups" => &["pluginGroup"],
        _ => &[],
    }
}

pub(super) fn maven(text: &str, _: &mut Vec<String>) -> Copied {
    let document = Document::parse(text).map_err(|it| format!("bad XML at {}", it.pos()))?;
    Ok(copy(document.root_element()).unwrap_or_default())
}

/// Whether the settings hold a password or a header, which may carry a token.
pub(super) fn holds_credentials(text: &str) -> bool {
    let is_secret =
        |it: Node| ["password", "passphrase", "httpHeaders"].contains(&it.tag_name().name());
    Document::parse(text).map_or(true, |document| document.descendants().any(is_secret))
}

/// `None` if the element's address cannot be kept.
fn copy(element: Node) -> Option<String> {
    let name = element.tag_name().name();
    let content = if kept_in(name).is_empty() {
        let text = element.text().unwrap_or_default().trim();
        let text =
            if name == "url" { without_credentials(&expand(text, element))? } else { text.into() };
        text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
    } else {
        let kept = element.children().filter(|it| kept_in(name).contains(&it.tag_name().name()));
        let has_address = kept_in(name).contains(&"url");
        let copies = kept.map(copy).filter(|it| has_address || it.is_some());
        format!("\n{}", copies.collect::<Option<String>>()?)
    };
    Some(format!("<{name}>{content}</{name}>\n"))
}

/// Fills in a `${name}` that an address starts with, since the job gets no variables or properties.
fn expand(address: &str, element: Node) -> String {
    let value = |name: &str| match name.strip_prefix("env.") {
        Some(variable) => std::env::var(variable).ok(),
        None => {
            let is_property = |it: &Node| {
                it.tag_name().name() == name
                    && it.parent().is_some_and(|it| it.tag_name().name() == "properties")
            };
            Some(element.document().descendants().find(is_property)?.text()?.trim().to_owned())
        }
    };
    let start = address.strip_prefix("${").and_then(|it| it.split_once('}'));
    let expanded = start.and_then(|(name, rest)| Some(value(name)? + rest));
    expanded.filter(|it| it.contains("://")).unwrap_or_else(|| address.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mirrors_and_repositories_are_kept_and_servers_properties_and_comments_are_not() {
        let text = "<settings xmlns='http://maven.apache.org/SETTINGS/1.0.0'><!-- walnut -->\
            <servers><server><password>walnut</password></server></servers>\
            <mirrors><mirror><id>a&amp;b</id><url>https://u:walnut@a.test/m</url></mirror></mirrors>\
            <profiles><profile><properties><token>walnut</token><base>https://b.test</base></properties>\
            <repositories><repository><url>${base}/r</url></repository></repositories></profile></profiles></settings>";
        let copy = maven(text, &mut Vec::new()).unwrap();
        for part in
            ["<id>a&amp;b</id>", "<url>https://a.test/m</url>", "<url>https://b.test/r</url>"]
        {
            assert!(copy.contains(part) && !copy.contains("walnut"), "{copy}");
        }
        assert!(holds_credentials(text) && !holds_credentials(&copy));
    }
}
