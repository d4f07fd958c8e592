//! Copies settings files, keeping only the keys that are known to hold no credential.
//!
//! Each function takes a file's text, and adds the certificates that it names.

use flyball_policies::document::check_toml_depth;
use toml::{Table, Value};

use super::address::without_credentials;
use super::variables::{self, is_npm_key};

/// The copy, or why the file cannot be read.
pub(super) type Copied = Result<String, String>;

#[rustfmt::skip]
const PIP_KEYS: &[&str] = &[
    "index", "index-url", "extra-index-url", "trusted-host", "find-links", "no-index", "cert", "timeout",
    "default-timeout", "retries",
];

#[rustfmt::skip]
const UV_KEYS: &[&str] = &[
    "pip", "index", "index-url", "extra-index-url", "find-links", "no-index", "index-strategy", "native-tls",
    "system-certs", "allow-insecure-host", "python-install-mirror",
    // The keys of an `[[index]]`.
    "name", "url", "default", "explicit", "format",
];

/// How cargo builds and where it finds crates. `env` may hold secrets.
#[rustfmt::skip]
const CARGO_TABLES: &[&str] = &[
    "alias", "build", "http", "net", "profile", "registries", "registry", "resolver", "source", "target",
];
const CARGO_CREDENTIALS: &[&str] =
    &["token", "secret-key", "credential-provider", "global-credential-providers", "proxy"];

#[rustfmt::skip]
const YARN_KEYS: &[&str] = &[
    "npmRegistryServer", "httpsCaFilePath", "caFilePath", "enableStrictSsl", "unsafeHttpWhitelist",
];

fn unquoted(text: &str) -> &str {
    text.trim().trim_matches(['"', '\''])
}

/// `pip.conf`. A value goes on in the lines that are indented further than its key.
pub(super) fn pip(text: &str, certificates: &mut Vec<String>) -> Copied {
    let mut copy = String::new();
    // The indent of the latest key, and whether that is kept.
    let mut open: Option<(usize, bool)> = None;
    for line in text.lines() {
        let (indent, line) = (line.len() - line.trim_start().len(), line.trim());
        if line.is_empty() || line.starts_with(['#', ';']) {
            continue;
        } else if let Some((_, is_kept)) = open.filter(|(above, _)| indent > *above) {
            let value = without_credentials(line).filter(|_| is_kept);
            copy.extend(value.map(|it| format!("    {it}\n")));
        } else if let Some(end) = line.find(']').filter(|_| line.starts_with('[')) {
            open = None;
            copy += &format!("{}\n", &line[..=end]);
        } else if let Some((key, value)) = line.split_once(['=', ':']) {
            let key = key.trim().trim_start_matches("--").to_lowercase().replace('_', "-");
            let value = without_credentials(value.trim()).filter(|_| PIP_KEYS.contains(&&*key));
            open = Some((indent, value.is_some()));
            certificates.extend(value.clone().filter(|_| key == "cert"));
            copy.extend(value.map(|it| format!("{key} = {it}\n")));
        }
    }
    Ok(copy)
}

/// `.npmrc`, and pnpm's `rc`.
pub(super) fn npm(text: &str, certificates: &mut Vec<String>) -> Copied {
    let setting = |line: &str| {
        let (key, value) = line.split_once('=')?;
        // A semicolon starts a comment, which could hold anything.
        npm_setting(key, value.split([';', '#']).next()?, "=", certificates)
    };
    Ok(text.lines().filter(|it| !it.trim().starts_with([';', '#'])).filter_map(setting).collect())
}

/// `.yarnrc`, of Yarn 1.
pub(super) fn yarn_classic(text: &str, certificates: &mut Vec<String>) -> Copied {
    let setting = |line: &str| {
        let (key, value) = line.trim().split_once(' ')?;
        npm_setting(key, value.split(" #").next()?, " ", certificates)
    };
    Ok(text.lines().filter_map(setting).collect())
}

fn npm_setting(key: &str, value: &str, sign: &str, found: &mut Vec<String>) -> Option<String> {
    let quote = if value.trim().starts_with('"') { "\"" } else { "" };
    let value = without_credentials(unquoted(value)).filter(|_| is_npm_key(unquoted(key)))?;
    found.extend((unquoted(key) == "cafile").then(|| value.clone()));
    Some(format!("{}{sign}{quote}{value}{quote}\n", key.trim()))
}

/// `.yarnrc.yml`, in the block style that `yarn config set` writes. The copy is JSON, which is YAML too.
pub(super) fn yarn(text: &str, certificates: &mut Vec<String>) -> Copied {
    let mut copy = serde_json::Map::new();
    let (mut top, mut scope, mut scope_indent) = ("", "", None);
    for line in text.lines().map(|it| it.split(" #").next().unwrap_or_default()) {
        let (indent, line) = (line.len() - line.trim_start().len(), line.trim());
        if let Some(item) = line.strip_prefix("- ").filter(|_| top == "unsafeHttpWhitelist") {
            let list = copy.entry(top).or_insert(serde_json::json!([])).as_array_mut();
            list.into_iter().for_each(|it| it.push(unquoted(item).into()));
        }
        let setting = line.split_once(':').filter(|_| !line.starts_with(['#', '-']));
        let Some((key, value)) = setting.map(|it| (unquoted(it.0), unquoted(it.1))) else {
            continue;
        };
        let value =
            without_credentials(value).filter(|it| !it.is_empty() && !it.starts_with(['{', '[']));
        if indent == 0 {
            top = key;
            if let Some(value) = value.filter(|_| YARN_KEYS.contains(&key)) {
                certificates.extend(key.ends_with("FilePath").then(|| value.clone()));
                copy.insert(key.into(), value.into());
            }
        } else if top == "npmScopes" && indent <= *scope_indent.get_or_insert(indent) {
            scope = key;
        } else if let Some(value) = value.filter(|_| (top, key) == ("npmScopes", YARN_KEYS[0])) {
            copy.entry(top).or_insert(serde_json::json!({}))[scope][key] = value.into();
        }
    }
    if copy.is_empty() {
        Ok(String::new())
    } else {
        Ok(format!("{:#}\n", serde_json::Value::from(copy)))
    }
}

/// The file that `go env -w` writes.
pub(super) fn go(text: &str, certificates: &mut Vec<String>) -> Copied {
    let setting = |(name, value)| {
        let value = variables::carried(name, value, certificates)?;
        Some(format!("{name}={}\n", variables::behind_proxy(name, value)))
    };
    Ok(text.lines().filter_map(|line| line.split_once('=')).filter_map(setting).collect())
}

/// `gradle.properties`.
pub(super) fn gradle(text: &str, certificates: &mut Vec<String>) -> Copied {
    let is_kept = |line: &&str| {
        let property = line.trim().strip_prefix("systemProp.");
        property.is_some_and(|it| variables::is_trust_property(it, certificates))
    };
    Ok(text.lines().filter(is_kept).flat_map(|line| [line, "\n"]).collect())
}

/// `uv.toml`.
pub(super) fn uv(text: &str, _: &mut Vec<String>) -> Copied {
    let mut table = parse(text)?;
    clean_table(&mut table, &|key| UV_KEYS.contains(&key));
    // uv refuses an index whose address was dropped.
    if let Some(Value::Array(indexes)) = table.get_mut("index") {
        indexes.retain(|it| it.get("url").is_some());
    }
    Ok(table.to_string())
}

/// Cargo's `config.toml`.
pub(super) fn cargo(text: &str, certificates: &mut Vec<String>) -> Copied {
    let mut table = parse(text)?;
    table.retain(|name, _| CARGO_TABLES.contains(&name));
    clean_table(&mut table, &|key| !CARGO_CREDENTIALS.contains(&key));
    let named = table.get("http").and_then(|http| http.get("cainfo")?.as_str());
    certificates.extend(named.map(str::to_owned));
    Ok(table.to_string())
}

fn parse(text: &str) -> Result<Table, String> {
    check_toml_depth(text).map_err(|fault| fault.message)?;
    // The whole error would quote the line, which may hold a token.
    text.parse().map_err(|error: toml::de::Error| error.message().to_owned())
}

fn clean_table(table: &mut Table, is_kept: &dyn Fn(&str) -> bool) {
    table.retain(|key, value| is_kept(key) && clean(value, is_kept));
}

/// Takes the credentials out of a value, and tells whether it can be kept.
fn clean(value: &mut Value, is_kept: &dyn Fn(&str) -> bool) -> bool {
    match value {
        Value::Table(table) => clean_table(table, is_kept),
        Value::Array(items) => items.retain_mut(|item| clean(item, is_kept)),
        Value::String(text) if text.contains("://") => match without_credentials(text) {
            Some(cleaned) => *text = cleaned,
            None => return false,
        },
        _ => {}
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    fn copied(format: fn(&str, &mut Vec<String>) -> Copied, text: &str) -> (String, Vec<String>) {
        let mut certificates = Vec::new();
        let copy = format(text, &mut certificates).unwrap();
        assert!(!copy.contains("walnut"), "{copy}");
        (copy, certificates)
    }

    #[test]
    fn pip_keeps_a_value_of_several_lines_and_drops_one_of_another_key() {
        let text = "[global] # walnut\nindex_url: https://u:walnut@a.test\nextra-index-url =\n  https://walnut@b.test\n\
                    proxy =\n  walnut\ncert = /ca.pem\nclient-cert = /walnut.pem";
        let copy = "[global]\nindex-url = https://a.test\nextra-index-url = \n    https://b.test\ncert = /ca.pem\n";
        assert_eq!(copied(pip, text), (copy.into(), vec!["/ca.pem".into()]));
    }

    #[test]
    fn npm_and_yarn_keep_their_registries_and_no_token() {
        let text = "registry = https://a.test/ ; walnut\n@own:registry=https://u:walnut@b.test/\n\
                    //b.test/:_authToken=walnut\n_auth=walnut\n;x-mirror=walnut\nkey=walnut";
        assert_eq!(
            copied(npm, text).0,
            "registry=https://a.test/\n@own:registry=https://b.test/\n"
        );
        let text = "registry \"https://u:walnut@a.test\"\n\"//a.test/:_authToken\" walnut";
        assert_eq!(copied(yarn_classic, text).0, "registry \"https://a.test\"\n");
        let text = "npmAuthToken: walnut\nnpmRegistryServer: \"https://a.test\"\nnpmScopes:\n  own:\n    \
                    npmAuthToken: walnut\n    npmRegistryServer: https://b.test\n  other: { npmAuthToken: walnut }\n\
                    unsafeHttpWhitelist:\n  - a.test";
        let copy: serde_json::Value = serde_json::from_str(&copied(yarn, text).0).unwrap();
        let wanted = serde_json::json!({
            "npmRegistryServer": "https://a.test",
            "npmScopes": { "own": { "npmRegistryServer": "https://b.test" } },
            "unsafeHttpWhitelist": ["a.test"],
        });
        assert_eq!(copy, wanted);
    }

    #[test]
    fn uv_and_cargo_keep_an_index_that_had_a_login() {
        let text =
            "publish-token = 'walnut'\n[[index]]\nurl = 'https://u:walnut@a.test'\ndefault = true";
        assert_eq!(copied(uv, text).0, "[[index]]\ndefault = true\nurl = \"https://a.test\"\n");
        let text = "[source.m]\nregistry = 'sparse+https://u:walnut@a.test/'\n[registry]\ntoken = 'walnut'\n\
                    [http]\ncainfo = '/ca.pem'\nproxy = 'u:walnut@p.test'\n[env]\nA = 'walnut'";
        let (copy, certificates) = copied(cargo, text);
        assert!(copy.contains("sparse+https://a.test/") && certificates == ["/ca.pem"], "{copy}");
    }
}
