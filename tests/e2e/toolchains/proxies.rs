//! The machine's own proxy. Names under `.test` have no address, so only a proxy can reach them.

use serde_json::{Value, json};

use super::{Host, results, shell};
use crate::mock::call;
use crate::site::{Site, wait_for};

const LISTED: &str = "sandbox.allowed_domains = ['listed.test']";
/// The Base64 of `ann:wal@nut-tree`.
const LOGIN: &str = "Basic YW5uOndhbEBudXQtdHJlZQ==";

fn fetch(url: &str) -> Value {
    call("fetch_url", json!({ "url": url }))
}

fn with_login(proxy: &Host) -> String {
    format!("http://ann:wal%40nut-tree@{}", proxy.address)
}

#[test]
fn commands_and_web_tools_reach_listed_hosts_and_no_others_through_the_proxy() {
    for names in [["http_proxy", "https_proxy"], ["HTTP_PROXY", "HTTPS_PROXY"]] {
        let proxy = Host::answering(200, "by proxy");
        let address = with_login(&proxy);
        let calls = [
            fetch("http://listed.test/a"),
            shell("curl -sS http://listed.test/b"),
            shell("curl -sS --proxytunnel http://listed.test:81/c"),
            fetch("http://other.test/"),
            shell("curl -sS http://other.test/; curl -sS https://other.test/; env"),
        ];
        let said = results(&Site::new(), LISTED, &names.map(|it| (it, &*address)), &calls);
        assert!(said[..3].iter().all(|it| it.contains("by proxy")), "{said:?}");
        assert!(said[3..].iter().all(|it| it.contains("sandbox.allowed_domains")), "{said:?}");
        let received = proxy.received();
        for part in
            ["GET http://listed.test/a", "GET http://listed.test/b", "CONNECT listed.test:81"]
        {
            assert!(received.contains(part), "{received}");
        }
        assert_eq!(received.matches(LOGIN).count(), 3, "{received}");
        assert!(!received.contains("other.test") && !said[4].contains("ann:"), "{received}");
    }
}

#[test]
fn a_host_in_no_proxy_is_reached_directly() {
    let (proxy, host) = (Host::answering(200, "by proxy"), Host::answering(200, "directly"));
    let url = format!("http://{}/", host.address);
    let calls = [fetch(&url), shell(&format!("curl -sS {url}"))];
    for (exempt, wanted) in [("127.0.0.0/8", "directly"), ("other.test", "by proxy")] {
        let env = [("HTTP_PROXY", &*proxy.address), ("NO_PROXY", exempt)];
        let said = results(&Site::new(), &host.allowed(), &env, &calls);
        assert!(said.iter().all(|it| it.contains(wanted)), "{said:?}");
    }
}

#[test]
fn a_star_does_not_open_private_hosts_behind_the_proxy() {
    let (proxy, host) = (Host::answering(200, "by proxy"), Host::answering(200, "directly"));
    let calls = ["public.test", "wiki.test.internal", &host.address]
        .map(|it| fetch(&format!("http://{it}/")));
    let env = [("HTTP_PROXY", &*proxy.address)];
    let said = results(&Site::new(), "sandbox.allowed_domains = ['*']", &env, &calls);
    assert_eq!(Vec::from_iter(said.iter().map(|it| it.contains("by proxy"))), [true, false, false]);
}

#[test]
fn the_proxy_gets_one_request_for_each_that_was_checked_and_none_that_would_repeat_the_login() {
    let proxy = Host::answering(200, "by proxy");
    let requests = "POST http://listed.test/ HTTP/1.1\\r\\nContent-Length: 4\\r\\n\\r\\npear\
                    GET http://other.test/ HTTP/1.1\\r\\n\\r\\n";
    let line = format!(
        "exec 3<> /dev/tcp/127.0.0.1/${{http_proxy##*:}}; printf '{requests}' > sent; cat sent >&3; cat <&3"
    );
    let calls = [shell(&line), shell("curl -sS -X TRACE http://listed.test/")];
    results(&Site::new(), LISTED, &[("HTTP_PROXY", &with_login(&proxy))], &calls);
    let received = wait_for("the body", || Some(proxy.received()).filter(|it| it.contains("pear")));
    assert!(!received.contains("other.test") && !received.contains("TRACE"), "{received}");
}

#[test]
fn the_proxys_refusal_is_reported_and_its_password_reaches_no_model() {
    let proxy = Host::answering(407, "wal@nut-tree is wrong");
    let address = with_login(&proxy);
    let tunnel = "exec 3<> /dev/tcp/127.0.0.1/${http_proxy##*:}; printf 'CONNECT listed.test:1 HTTP/1.1\\r\\n\\r\\n' >&3; cat <&3";
    let calls = [shell(tunnel), shell("curl -sS http://listed.test/")];
    let said = results(&Site::new(), LISTED, &[("ALL_PROXY", &address)], &calls);
    assert!(said[0].contains("the machine's proxy") && said[0].contains("407"), "{said:?}");
    assert!(said[1].contains("is wrong") && !said[1].contains("nut-tree"), "{said:?}");
}

#[test]
fn a_model_is_asked_through_the_proxy_and_never_around_one_that_is_unusable() {
    let (site, proxy) = (Site::new(), Host::answering(400, ""));
    site.job_file("name = 'm'\nbase_url = 'http://model.test/v1'", "retry.max_attempts = 1");
    let run = |address: &str| {
        let mut run = site.command(&["run", "job.toml", "--json"]);
        let output = run.env("HTTP_PROXY", "").env("http_proxy", address).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    };
    run(&with_login(&proxy));
    let received = proxy.received();
    assert!(
        received.contains("POST http://model.test/v1/") && received.contains(LOGIN),
        "{received}"
    );
    let said = run(&format!("socks5://{}", proxy.address));
    assert!(said.contains("http_proxy is not the address of an HTTP proxy"), "{said}");
}

#[test]
fn java_goes_through_the_jobs_proxy_and_reaches_its_own_server_directly() {
    let (site, proxy) = (Site::new(), Host::answering(200, "by proxy"));
    let program = r#"class A { public static void main(String[] a) throws Exception {
        System.out.println(new String(new java.net.URL("http://listed.test/").openStream().readAllBytes()));
        System.out.println(java.net.ProxySelector.getDefault().select(new java.net.URI("http://localhost:1/")));
        System.out.println(System.getProperty("own"));
    } }"#;
    site.put("A.java", program);
    let env = [("HTTP_PROXY", &*proxy.address), ("JAVA_TOOL_OPTIONS", "-Down=kept")];
    let settings = format!("{LISTED}\nsandbox.env = ['JAVA_TOOL_OPTIONS']");
    let said = results(&site, &settings, &env, &[shell("java A.java")]);
    assert!(said[0].contains("by proxy\n[DIRECT]\nkept"), "{said:?}");
}
