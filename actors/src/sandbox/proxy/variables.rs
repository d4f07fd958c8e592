//! The variables that point programs at the job's proxy.

use flyball_policies::network::Domains;
use url::Host;

use crate::sandbox::environment::JAVA_OPTIONS;

/// Programs disagree on the letter case of these, and Yarn reads only its own since version 2.
#[rustfmt::skip]
const ADDRESS_VARIABLES: &[&str] = &[
    "http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY",
    "YARN_HTTP_PROXY", "YARN_HTTPS_PROXY",
];

/// Since 3.9, Maven ignores Java's proxy properties without the first of these, and since 4 the second.
const MAVEN_OPTIONS: &str = "-Daether.connector.http.useSystemProperties=true \
    -Daether.transport.apache.useSystemProperties=true";

pub(super) fn variables(
    port: u16,
    password: Option<&str>,
    domains: &Domains,
) -> Vec<(String, String)> {
    // The job's own servers are reached directly, unless the job means the machine's.
    let is_own = |name: &&str| Host::parse(name).is_ok_and(|host| !domains.names(&host));
    let own = ["localhost", "127.0.0.1", "0.0.0.0", "[::1]"].into_iter().filter(is_own);
    let own = own.map(|name| name.trim_matches(['[', ']'])).collect::<Vec<_>>().join(",");
    let login = password.map(|it| format!("flyball:{it}@")).unwrap_or_default();
    let address = format!("http://{login}127.0.0.1:{port}");
    // Java prints a line about its options at each start, so a job without a network gets none.
    let java = (!domains.is_empty()).then(|| java_options(port, domains));

    let all = ADDRESS_VARIABLES.iter().map(|name| (*name, address.as_str()));
    all.chain([("no_proxy", &*own), ("NO_PROXY", &*own), ("NODE_USE_ENV_PROXY", "1")])
        // Chromium goes round a proxy for loopback, unless Playwright is given that proxy.
        .chain(domains.names_loopback().then_some(("PLAYWRIGHT_MCP_PROXY_SERVER", &*address)))
        .chain(java.as_deref().map(|options| (JAVA_OPTIONS, options)))
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .collect()
}

/// Java reads no proxy variable, only system properties.
fn java_options(port: u16, domains: &Domains) -> String {
    let [http, https] =
        ["http", "https"].map(|it| format!("-D{it}.proxyHost=127.0.0.1 -D{it}.proxyPort={port}"));
    // Java adds all of loopback to any list of exceptions but the empty one.
    let exceptions = if domains.names_loopback() { " -Dhttp.nonProxyHosts=" } else { "" };
    format!("{http} {https}{exceptions} {MAVEN_OPTIONS}")
}
