use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;

use super::*;

fn allows(domains: &Domains, host: &str, port: u16) -> bool {
    domains.check_host(&Host::parse(host).unwrap(), port).is_ok()
}

fn list(entries: &[&str]) -> Domains {
    Domains::parse(entries).unwrap()
}

#[test]
fn an_entry_allows_its_own_hosts_and_no_lookalike() {
    let table = [
        ("example.com", "example.com", 443, true),
        (" Example.COM. ", "EXAMPLE.com.", 80, true),
        ("example.com", "www.example.com", 443, false),
        ("example.com", "example.com.other.test", 443, false),
        ("*.example.com", "a.b.example.com", 443, true),
        ("*.example.com", "example.com", 443, false),
        ("*.example.com", "notexample.com", 443, false),
        ("example.com:443", "example.com", 22, false),
        ("bücher.example", "xn--bcher-kva.example", 443, true),
        ("127.0.0.2:8080", "127.0.0.2", 8080, true),
        ("127.0.0.2:8080", "127.0.0.2", 8081, false),
        ("127.0.0.2:8080", "127.0.0.1", 8080, false),
        ("::1", "[::1]", 80, true),
        ("[::1]:80", "[::1]", 80, true),
        ("*", "example.org", 443, true),
        ("*", "0x7f.1", 80, false),
        ("*", "2130706433", 80, false),
        ("*", "[::ffff:10.0.0.1]", 80, false),
    ];
    for (entry, host, port, wanted) in table {
        assert_eq!(allows(&list(&[entry]), host, port), wanted, "{entry} for {host}:{port}");
    }
    assert!(!allows(&Domains::default(), "example.com", 443));
}

#[test]
fn an_entry_that_is_no_host_is_refused_by_name() {
    #[rustfmt::skip]
    let entries = [
        "", "https://example.com", "example.com/docs", "a.*.com", "*example.com", ".example.com",
        "*.10.0.0.1", "example.com:http", "example.com:70000", "10.0.0.0/8", "a b", "a.com,b.com",
    ];
    for entry in entries {
        assert_eq!(entry.parse::<Domain>(), Err(BadDomain(entry.to_owned())));
    }
}

#[test]
fn only_addresses_on_the_public_internet_are_public() {
    #[rustfmt::skip]
    let inner = [
        "0.0.0.0", "10.1.2.3", "100.64.0.1", "100.127.255.255", "127.0.0.2", "169.254.7.7", "172.16.0.1",
        "172.31.255.255", "192.0.0.8", "192.168.1.1", "198.19.0.1", "224.0.0.1", "255.255.255.255",
        "::", "::1", "::10.0.0.1", "::ffff:127.0.0.1", "64:ff9b::10.0.0.1", "64:ff9b:1::1", "2001::1",
        "2002:7f00:1::", "fc00::1", "fd12::1", "fe80::1", "fec0::1", "ff02::1",
    ];
    let outer = ["100.128.0.1", "172.32.0.1", "223.1.1.1", "2600::1", "64:ff9b::11.0.0.1"];
    for address in inner.iter().chain(&outer) {
        assert_eq!(is_public(address.parse().unwrap()), outer.contains(address), "{address}");
    }
}

#[test]
fn a_name_leads_to_a_private_address_only_if_that_address_is_listed() {
    let address = "10.0.0.7:443".parse().unwrap();
    let refused = Err(NetworkRefusal::NotPublic(address));
    assert_eq!(list(&["*", "db.example", "10.0.0.7:80"]).check_address(address), refused);
    assert_eq!(list(&["db.example", "10.0.0.7:443"]).check_address(address), Ok(()));
}

#[rustfmt::skip]
const ENTRIES: &[&str] = &[
    "*", "*:443", "a.test", "a.test:80", "*.a.test", "*.b.a.test:443", "b.a.test", "10.0.0.7", "11.0.0.7:80",
    "[::1]:80",
];

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn an_intersection_allows_exactly_what_both_lists_allow(
        left in subsequence(ENTRIES, 0..5),
        right in subsequence(ENTRIES, 0..5),
    ) {
        let (left, right) = (list(&left), list(&right));
        let both = left.intersection(&right);
        for host in ["a.test", "b.a.test", "c.b.a.test", "z.test", "10.0.0.7", "11.0.0.7", "[::1]"] {
            for port in [80, 443] {
                let wanted = allows(&left, host, port) && allows(&right, host, port);
                prop_assert_eq!(allows(&both, host, port), wanted, "{}:{}", host, port);
            }
        }
    }

    #[test]
    fn an_entry_reads_back_as_it_was_written(entry in select(ENTRIES)) {
        prop_assert_eq!(entry.parse::<Domain>().unwrap().to_string(), entry);
    }
}
