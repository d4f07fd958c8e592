//! The user's mirrors and certificates, with the real package managers.

use std::path::Path;

use super::{Host, results, shell};
use crate::site::Site;

/// Requires that `line` asks the mirror for `wanted`, and that neither it nor the mirror sees the login.
///
/// In the user's files and variables, `URL` stands for the mirror's address with a login.
fn asks_the_mirror(
    site: &Site,
    files: &[(&str, &str)],
    env: &[(&str, &str)],
    line: &str,
    wanted: &str,
) {
    let mirror = Host::answering(404, "");
    let fill = |text: &str| text.replace("URL", &format!("http://ann:walnut@{}/m", mirror.address));
    files.iter().for_each(|(path, text)| site.put(&format!("../home/{path}"), fill(text)));
    let values: Vec<_> = env.iter().map(|(_, value)| fill(value)).collect();
    let env: Vec<_> = env.iter().zip(&values).map(|(it, value)| (it.0, value.as_str())).collect();
    let search = "env | grep -c walnu[t]; grep -rls walnu[t] ~/.[a-z]* | wc -l";
    let said = results(site, &mirror.allowed(), &env, &[shell(search), shell(line)]);
    let received = mirror.received();
    assert!(received.contains(&format!("GET /m/{wanted}")), "{received}\n{said:?}");
    assert!(!received.to_lowercase().contains("authorization"), "{received}");
    assert!(said[0].contains("0\n0\n"), "{said:?}");
}

#[test]
fn pip_uses_the_mirror_of_a_file_or_a_variable() {
    let (line, file) = ("python3 -m pip download pear", "[global]\nindex-url = URL");
    asks_the_mirror(&Site::new(), &[(".config/pip/pip.conf", file)], &[], line, "pear");
    asks_the_mirror(&Site::new(), &[], &[("PIP_INDEX_URL", "URL")], line, "pear");
    let site = Site::new();
    let named = site.root().join("home/other.conf");
    let env = [("PIP_CONFIG_FILE", named.to_str().unwrap())];
    asks_the_mirror(&site, &[("other.conf", file)], &env, line, "pear");
}

#[test]
fn npm_uses_the_mirror_of_a_file_or_a_variable() {
    let file = (".npmrc", "@own:registry=URL\n//127.0.0.2/:_authToken=walnut\n");
    let line = |name| format!("npm view --no-update-notifier {name}");
    asks_the_mirror(&Site::new(), &[file], &[], &line("@own/pear"), "@own");
    let env = [("NPM_CONFIG_REGISTRY", "URL"), ("npm_config__auth", "walnut")];
    asks_the_mirror(&Site::new(), &[], &env, &line("pear"), "pear");
}

#[test]
fn cargo_uses_the_mirror_of_its_settings() {
    let site = Site::new();
    site.put("Cargo.toml", "[package]\nname = 'a'\n[dependencies]\npear = '1'");
    site.put("src/lib.rs", "");
    let file = "source.crates-io.replace-with = 'm'\nsource.m.registry = 'sparse+URL/'\nregistry.token = 'walnut'";
    let path = format!("{}:/usr/bin:/bin", Path::new(env!("CARGO")).parent().unwrap().display());
    asks_the_mirror(
        &site,
        &[(".cargo/config.toml", file)],
        &[("PATH", &path)],
        "cargo fetch",
        "config.json",
    );
}

#[test]
fn go_uses_the_mirror_of_a_file_or_a_variable() {
    let (line, wanted) = ("go mod download example.test/pear@v1.0.0", "example.test/pear");
    asks_the_mirror(&Site::new(), &[(".config/go/env", "GOPROXY=URL")], &[], line, wanted);
    asks_the_mirror(&Site::new(), &[], &[("GOPROXY", "URL,off")], line, wanted);
}

#[test]
fn maven_uses_the_mirror_of_its_settings_through_the_proxy() {
    let site = Site::new();
    let parent =
        "<groupId>g</groupId><artifactId>pear</artifactId><version>1</version><relativePath/>";
    site.put("pom.xml", format!("<project><modelVersion>4.0.0</modelVersion><parent>{parent}</parent><artifactId>a</artifactId></project>"));
    let file = "<settings><servers><server><id>m</id><password>walnut</password></server></servers>\
        <mirrors><mirror><id>m</id><mirrorOf>*</mirrorOf><url>URL</url></mirror></mirrors></settings>";
    asks_the_mirror(&site, &[(".m2/settings.xml", file)], &[], "mvn -B -q validate", "g/pear");
}

#[test]
fn the_certificates_that_settings_name_are_readable_and_keys_are_not() {
    let site = Site::new();
    let public = ["pip.pem", "npm.pem", "cargo.crt", "node.pem", "folder/a.pem"];
    for name in public {
        site.put(&format!("../home/certs/{name}"), "-----BEGIN CERTIFICATE-----\n");
    }
    for name in ["folder/key.pem", "both.pem"] {
        site.put(&format!("../home/certs/{name}"), "-----BEGIN CERTIFICATE-----\nPRIVATE KEY");
    }
    site.put("../home/certs/notes", "walnut");
    site.put("../home/certs/trust.jks", b"\xfe\xed\xfe\xed");
    let at = |name| format!("{}/home/certs/{name}", site.root().display());
    site.put("../home/.pip/pip.conf", "[global]\ncert = ~/certs/pip.pem");
    site.put("../home/.npmrc", format!("cafile={}", at("npm.pem")));
    site.put("../home/.cargo/config.toml", format!("http.cainfo = '{}'", at("cargo.crt")));
    let java = format!("-Dpassword=walnut -Djavax.net.ssl.trustStore={}", at("trust.jks"));
    let env = [
        ("NODE_EXTRA_CA_CERTS", &*at("node.pem")),
        ("SSL_CERT_DIR", &*at("folder")),
        ("PIP_CERT", &*at("both.pem")),
        ("GIT_SSL_CAINFO", &*at("notes")),
        ("MAVEN_OPTS", &*java),
    ];
    let line = "cd ~/certs; grep -rLs nothing . | sort | xargs; echo $MAVEN_OPTS";
    let said = results(&site, "", &env, &[shell(line)]).remove(0);
    let wanted = "./cargo.crt ./folder/a.pem ./node.pem ./npm.pem ./pip.pem ./trust.jks\n-Djavax.net.ssl.trustStore=";
    assert!(said.contains(wanted), "{said}");
}
