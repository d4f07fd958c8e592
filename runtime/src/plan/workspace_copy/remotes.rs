//! Makes the remotes of a fresh copy lead where the original's do.

use std::collections::BTreeMap;
use std::path::Path;

use flyball_actors::workspace::real_path;
use url::Url;

use super::git::Checkout;

/// Gives `copy` the addresses of the original's `origin`, and returns the one that it fetches from.
///
/// If the original has no `origin`, that of the clone stays the original checkout.
pub(super) async fn carry_origin(
    original: Checkout<'_>,
    copy: Checkout<'_>,
) -> Result<Option<String>, String> {
    if original.settings(None, r"^remote\.origin\.url$").await?.is_empty() {
        return Ok(None);
    }
    // Unlike `git config`, this applies the original's `url.*.insteadOf`.
    let fetch = addresses(original, &["remote", "get-url", "--all", "origin"]).await?;
    let push = addresses(original, &["remote", "get-url", "--all", "--push", "origin"]).await?;
    copy.set("remote.origin.url", &fetch).await?;
    if push != fetch {
        copy.set("remote.origin.pushurl", &push).await?;
    }
    Ok(fetch.into_iter().next())
}

async fn addresses(original: Checkout<'_>, arguments: &[&str]) -> Result<Vec<String>, String> {
    let listed = original.git(arguments).await?;
    let listed = String::from_utf8_lossy(&listed);
    listed.lines().map(|it| absolute(it, original.folder).map(|it| without_login(&it))).collect()
}

/// In a copy of every file, rewrites the addresses that lead out of `original` by a relative path.
pub(super) async fn anchor(copy: Checkout<'_>, original: &Path) -> Result<(), String> {
    let mut by_key = BTreeMap::<_, Vec<_>>::new();
    let pattern = r"^(remote|submodule)\..*\.(url|pushurl)$";
    for (key, address) in copy.settings(Some(".git/config"), pattern).await? {
        by_key.entry(key).or_default().push(address);
    }
    for (key, addresses) in by_key {
        let anchored = addresses.iter().map(|address| {
            let whole = absolute(address, original)?;
            Ok(if Path::new(&whole).starts_with(original) { address.clone() } else { whole })
        });
        let anchored = anchored.collect::<Result<Vec<_>, String>>()?;
        if anchored != addresses {
            copy.set(&key, &anchored).await?;
        }
    }
    Ok(())
}

/// Git takes a relative path from the top of the checkout. To git, an address with a colon before
/// its first slash is no path.
fn absolute(address: &str, top: &Path) -> Result<String, String> {
    let has_host = address.split('/').next().is_some_and(|start| start.contains(':'));
    if has_host || address.is_empty() || address.starts_with(['/', '~']) {
        return Ok(address.to_owned());
    }
    let path = real_path(&top.join(address)).map_err(|error| format!("a git remote {error}"))?;
    let unwritable = |_| format!("the path of the git remote `{address}` is not UTF-8");
    path.into_os_string().into_string().map_err(unwritable)
}

/// Over HTTP the user's name may be a token too. Over SSH it is needed.
pub(super) fn without_login(address: &str) -> String {
    let Ok(mut url) = Url::parse(address) else { return address.to_owned() };
    let has_name = url.scheme().starts_with("http") && !url.username().is_empty();
    if url.password().is_none() && !has_name {
        return address.to_owned();
    }
    // These setters fail only for a URL that has no host, and so no login either.
    _ = url.set_password(None);
    if has_name {
        _ = url.set_username("");
    }
    url.into()
}
