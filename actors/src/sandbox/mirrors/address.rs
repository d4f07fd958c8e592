//! Takes the credentials out of the addresses in a setting.

/// `value` without the login and the query of each address in it, or `None` if one has a token in its path.
///
/// This works on the text, since a setting may be a list, and an address may hold `${VARIABLE}`.
pub(super) fn without_credentials(value: &str) -> Option<String> {
    let word = |word: &str| {
        let is_address = word.contains("://");
        let parts = word.split("://").enumerate().map(|(at, part)| match at {
            // A proxy may be given as `user:password@host`.
            0 if part.split_once('@').is_none_or(|it| !it.0.contains(':')) => Some(part.to_owned()),
            0 if !is_address && part.starts_with('/') => Some(part.to_owned()),
            _ => after_scheme(part),
        });
        parts.collect::<Option<Vec<_>>>().map(|parts| parts.join("://"))
    };
    value.split_inclusive(char::is_whitespace).map(word).collect()
}

/// `part` runs from after one `://` to before the next, so it may end with the start of another address.
fn after_scheme(part: &str) -> Option<String> {
    let mut rest = part;
    loop {
        let authority = rest.split('/').next().unwrap_or_default();
        // What follows the colon is no port if it is the start of a password that holds a slash.
        let port = authority.rsplit_once(':').filter(|_| !authority.ends_with(']'));
        let is_password = port.is_some_and(|(_, it)| it.trim().parse::<u16>().is_err());
        match authority.rfind('@').or(rest.find('@').filter(|_| is_password)) {
            Some(at) => rest = &rest[at + 1..],
            None => break,
        }
    }
    let (address, query) = rest.split_once('?').unwrap_or((rest, ""));
    let after_query = query.find([',', '|', ' ', '\t', '\n']).map_or("", |at| &query[at..]);
    let has_token = address.split(['/', ',', '|']).skip(1).any(|it| is_token(it.trim()));
    (!has_token).then(|| format!("{address}{after_query}"))
}

/// Whether a part of a path looks random. Some hosted registries take their token there.
fn is_token(part: &str) -> bool {
    let bytes = part.as_bytes();
    let is_word = bytes.iter().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(it));
    // A name in camel case has a few places where a capital or a digit starts, and a token has many.
    let kind = |it: &u8| (it.is_ascii_uppercase(), it.is_ascii_digit());
    let starts =
        |pair: &&[u8]| kind(&pair[0]) != kind(&pair[1]) && kind(&pair[1]) != (false, false);
    let is_mixed = bytes.iter().any(u8::is_ascii_uppercase)
        && bytes.iter().any(u8::is_ascii_lowercase)
        && bytes.windows(2).filter(starts).count() * 4 >= bytes.len();
    (bytes.len() >= 16 && is_word && is_mixed)
        || (bytes.len() >= 32 && bytes.iter().all(u8::is_ascii_hexdigit))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_address_of_a_setting_loses_its_login_and_its_query() {
        for (value, left) in [
            ("https://u:walnut@a.test/simple", "https://a.test/simple"),
            (
                "https://walnut@a.test https://u:wal@nut@b.test:8/x",
                "https://a.test https://b.test:8/x",
            ),
            (
                "https://a.test,https://u:wal,nut@b.test|direct",
                "https://a.test,https://b.test|direct",
            ),
            ("https://u:wal/nut@a.test/x", "https://a.test/x"),
            ("own=sparse+https://${U}:${P}@a.test/", "own=sparse+https://a.test/"),
            ("https://a.test/?key=walnut,direct", "https://a.test/,direct"),
            ("u:walnut@proxy.test:3128", "proxy.test:3128"),
        ] {
            assert_eq!(without_credentials(value).unwrap(), left);
        }
    }

    #[test]
    fn an_address_without_credentials_is_left_alone() {
        for value in [
            "https://a.test:8443/_packaging/feed@Local/npm/",
            "https://a.test/0b1f3c52-7e0a-4c1d-9a77-5d2f6e8b9c10/MyCompanyPackages2024/simple",
            "http://[::1]/@scope",
            "file:///srv/a@b",
            "*.corp.test,example.test/private",
        ] {
            assert_eq!(without_credentials(value).unwrap(), value);
        }
    }

    #[test]
    fn an_address_with_a_token_in_its_path_is_dropped() {
        assert_eq!(without_credentials("https://a.test/x7Kq2LmZ9pRt4VbN/org/simple"), None);
        assert_eq!(without_credentials(&format!("https://a.test/{}/", "0f".repeat(16))), None);
    }
}
