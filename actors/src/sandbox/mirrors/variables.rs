//! The variables that name a mirror, a proxy or a certificate.

use std::net::Ipv4Addr;

use super::address::without_credentials;

#[rustfmt::skip]
const MIRRORS: &[&str] = &[
    "PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_TRUSTED_HOST", "PIP_FIND_LINKS", "PIP_NO_INDEX",
    "PIP_TIMEOUT", "PIP_DEFAULT_TIMEOUT", "PIP_RETRIES",
    "UV_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_INDEX_STRATEGY", "UV_FIND_LINKS",
    "UV_INSECURE_HOST", "UV_NATIVE_TLS", "UV_SYSTEM_CERTS", "UV_PYTHON_INSTALL_MIRROR", "UV_HTTP_TIMEOUT",
    "YARN_REGISTRY", "YARN_NPM_REGISTRY_SERVER", "YARN_UNSAFE_HTTP_WHITELIST", "YARN_ENABLE_STRICT_SSL",
    "COREPACK_NPM_REGISTRY", "NODE_USE_SYSTEM_CA", "NODEJS_ORG_MIRROR",
    "CARGO_REGISTRY_DEFAULT", "CARGO_NET_GIT_FETCH_WITH_CLI", "CARGO_NET_OFFLINE", "CARGO_HTTP_MULTIPLEXING",
    "RUSTUP_DIST_SERVER", "RUSTUP_UPDATE_ROOT",
    "GOPROXY", "GOSUMDB", "GONOSUMDB", "GONOPROXY", "GOPRIVATE", "GOINSECURE", "GOFLAGS", "GOTOOLCHAIN",
    "MVNW_REPOURL",
    // At level `full`, the job's own proxy replaces these.
    "http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY", "no_proxy", "NO_PROXY",
];

/// Each names a file of certificates, or a folder of them.
#[rustfmt::skip]
const CERTIFICATES: &[&str] = &[
    "SSL_CERT_FILE", "SSL_CERT_DIR", "NIX_SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT",
    "NODE_EXTRA_CA_CERTS", "YARN_CAFILE", "YARN_CA_FILE_PATH", "YARN_HTTPS_CA_FILE_PATH", "CARGO_HTTP_CAINFO",
    "GIT_SSL_CAINFO", "GIT_SSL_CAPATH", "AWS_CA_BUNDLE", "HTTPLIB2_CA_CERTS", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
];

const JAVA_OPTIONS: &[&str] = &[
    "JAVA_TOOL_OPTIONS",
    "JDK_JAVA_OPTIONS",
    "_JAVA_OPTIONS",
    "JAVA_OPTS",
    "MAVEN_OPTS",
    "GRADLE_OPTS",
];

/// The value with which a variable is carried over, if it is. Adds the certificates that it names.
pub(super) fn carried(name: &str, value: &str, certificates: &mut Vec<String>) -> Option<String> {
    let lower = name.to_ascii_lowercase();
    let npm_key = lower.strip_prefix("npm_config_").or(lower.strip_prefix("pnpm_config_"));
    let is_cargo_index = name.starts_with("CARGO_REGISTRIES_")
        && (name.ends_with("_INDEX") || name.ends_with("_PROTOCOL"));
    if CERTIFICATES.contains(&name) || npm_key == Some("cafile") {
        certificates.extend(value.split(':').map(str::to_owned));
        Some(value.to_owned())
    } else if JAVA_OPTIONS.contains(&name) {
        let is_kept = |option: &&str| {
            option.strip_prefix("-D").is_some_and(|it| is_trust_property(it, certificates))
        };
        let kept: Vec<_> = value.split_whitespace().filter(is_kept).collect();
        (!kept.is_empty()).then(|| kept.join(" "))
    } else if MIRRORS.contains(&name) || is_cargo_index || npm_key.is_some_and(is_npm_key) {
        without_credentials(value)
    } else {
        None
    }
}

/// A variable's value for a command whose only way out is the job's proxy.
///
/// Go never takes a proxy to a loopback address. With a dot at its end, Go sees a name, and the
/// proxy still sees the address. A certificate would not match that name, so only `http` is changed.
pub(super) fn behind_proxy(name: &str, value: String) -> String {
    let entry = |entry: &str| {
        let rest = entry.strip_prefix("http://")?;
        let (host, rest) = rest.split_at(rest.find([':', '/', ',', '|']).unwrap_or(rest.len()));
        let address = if host == "localhost" { Ipv4Addr::LOCALHOST } else { host.parse().ok()? };
        address.is_loopback().then(|| format!("http://{address}.{rest}"))
    };
    if name != "GOPROXY" {
        return value;
    }
    value.split_inclusive([',', '|']).map(|it| entry(it).unwrap_or_else(|| it.into())).collect()
}

/// Whether Java's `name=value` says which certificates to trust. Adds the store that it names.
pub(super) fn is_trust_property(property: &str, certificates: &mut Vec<String>) -> bool {
    // An option with a quote may go on after a space.
    let property = property.strip_prefix("javax.net.ssl.").filter(|it| !it.contains(['"', '\'']));
    match property.and_then(|it| it.split_once('=')).map(|it| (it.0.trim(), it.1.trim())) {
        Some(("trustStore", path)) => {
            certificates.push(path.to_owned());
            true
        }
        // Every JDK comes with this password.
        Some(("trustStorePassword", "changeit") | ("trustStoreType", _)) => true,
        _ => false,
    }
}

/// Whether a key of npm, pnpm or Yarn 1 names a mirror or a certificate.
pub(super) fn is_npm_key(key: &str) -> bool {
    let key = key.replace('_', "-");
    ["registry", "ca", "ca[]", "cafile", "strict-ssl", "disturl"].contains(&key.as_str())
        || (key.starts_with('@') && key.ends_with(":registry"))
        || (!key.contains(':') && key.ends_with("-mirror"))
}
