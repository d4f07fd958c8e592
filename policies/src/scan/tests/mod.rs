mod cutting;
mod finding;
mod forms;
mod streaming;

use super::*;

/// Made-up values, kept apart from their prefixes so that no scanner takes this file for a leak.
const DRAWN: &str = "Zr8Kq2Wm5Xt9Lv3Nb7Hc1Pd6Fy4Gs0Ja8Ue2";

fn key_lines() -> String {
    (0..6).map(|n| format!("{}\n", &DRAWN.repeat(3)[n..n + 64])).collect()
}

fn private_key() -> String {
    format!("-----BEGIN RSA {0}-----\n{1}AbC=\n-----END RSA {0}-----", "PRIVATE KEY", key_lines())
}

/// Texts with one value each, which stands between `«` and `»`.
fn marked() -> Vec<(FindingKind, String)> {
    use FindingKind::*;
    let issued = [
        (OpenaiKey, "sk-"),
        (OpenaiKey, "sk-proj-"),
        (AnthropicKey, "sk-ant-api03-"),
        (GithubToken, "ghp_"),
        (GithubToken, "github_pat_"),
        (GitlabToken, "glpat-"),
        (GoogleKey, "AIza"),
        (SlackToken, "xoxb-1234-"),
        (StripeKey, "sk_live_"),
        (HuggingfaceToken, "hf_"),
        (NpmToken, "npm_"),
        (PypiToken, "pypi-AgEIcHlwaS5vcmc"),
        (SendgridKey, "SG.q7Lm2Xv9Rt4Bn8Kd1Wz6Hc."),
        (ApiKey, "lin_api_"),
        (Webhook, "hooks.slack.com/services/T01/B02/"),
        (Jwt, "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0."),
    ];
    let written = [
        (AwsKey, concat!("id=«AKIA", "Q7ZL2XV5RT4BN3KD»").to_owned()),
        (AwsSecret, format!("aws_secret_access_key = «{DRAWN}/a+Q»")),
        (TwilioKey, format!("«SK{}»", "9c1e47ab".repeat(4))),
        (PrivateKey, format!("key: «{}»", private_key())),
        (PrivateKey, format!("{{\"k\": \"«{}»\"}}", private_key().replace('\n', "\\n"))),
        (BearerToken, format!("Authorization: Bearer «{DRAWN}»")),
        (ApiKey, format!("{{\"apiKey\": \"«{DRAWN}»\"}}")),
        (ApiKey, format!("Use the API key «{DRAWN}» to log in.")),
    ];
    let plain = [
        (Password, "password=«Tq7-made-up»"),
        (Password, "DB_PASSWORD=«hunter»"),
        (Password, "password: «L(w9Y(w!SWbGKl»"),
        (Password, "let password = \"«open-sesame»\";"),
        (Password, "<password>«s3same»</password>"),
        (Password, "Server=db;Password=«s3same»;User Id=app"),
        (Password, "postgres://app:«Tq7@made-up»@db.internal/main"),
        (Password, "curl -u app:«s3same» https://example.org"),
        (Password, "My password is «Tq7madeup»."),
        (Password, "CREATE USER app IDENTIFIED BY '«sesame»';"),
        (Email, "Write to <«kim.lee+a@mail.mailbox.org»>."),
        (Email, "«zoë@mailbox.org», hello"),
        (Phone, "«(415) 555-0132»"),
        (Phone, "«415-555-0132 ext. 12»"),
        (Phone, "«+44 20 7946 0958»"),
        (Phone, "«+4930901820»"),
        (Phone, "«020 7946 0958»"),
        (Phone, "«01 99 00 47 21»"),
        (Phone, "Tel.: «030/901820»"),
        (Phone, "\"phone\": \"«4155550132»\""),
        (Phone, "Call me on «8123 4567» today."),
        (Ssn, "«536-22-8145»"),
        (Ssn, "social security number «536228145»"),
        (CreditCard, "«4111 1111 1111 1111» 12/29"),
        (CreditCard, "1,«378282246310005»,x"),
        (CreditCard, "a diff\n+«4111 1111 1111 1111»"),
        (Ssn, "\x1b[1;31m«536-22-8145»\x1b[0m"),
        (Email, "\x1b[1;31m«kim@mailbox.org»\x1b[0m"),
        (Iban, "«DE89 3704 0044 0532 0130 00» EUR"),
        (Iban, "«GB82WEST12345698765432»."),
    ];
    let issued = issued.map(|(kind, prefix)| (kind, format!("use «{prefix}{DRAWN}» now")));
    issued.into_iter().chain(written).chain(plain.map(|(kind, text)| (kind, text.into()))).collect()
}

fn unmarked(text: &str) -> String {
    text.replace(['«', '»'], "")
}

const ORDINARY: &[&str] = &[
    "1790000001235",
    "40001234-5678-4018-a3fe-0c9d11be77aa",
    "build-us-20270314-02",
    "rev = \"9c1e47ab03d2f8655be0a7c4d913f2e86b70ad51\"",
    "cache_key = \"9c1e47ab03d2f8655be0a7c4d913f2e86b70ad51\"",
    "let password = read_password(prompt)?;",
    "task-runner-configuration-for-nightly-builds",
    "sk-learn-style-estimator-interface",
    "fn set(password: &[u8], secret: &KemSecret<SIZE>, private_key: X509KeyUsageFlags)",
    "password: ${DB_PASSWORD}",
    "api_key = \"your-api-key-here\"",
    "api_key = \"env:OPENAI_API_KEY\"",
    "SECRET_KEY = 'aws_secret_access_key'",
    "#define GL_DEPTH_PASS 0x8803",
    "pub const E_CALL_FAILED: i32 = -2147467259;",
    "pub const SECURITY_FLAG: u32 = 268435456;",
    "arn:aws:secretsmanager:*:*:secret:app/db1",
    "WWW-Authenticate: Basic realm=\"x\"",
    "the pipe identified by `addr`",
    "2027-03-14 15:09:26.535 192.168.100.200 v1.22.333.4444 3.14159265358979",
    "git@example.org:app.git logo@2x.png serde@1.0.200",
    "620B 6250 6251 6252 6253 6254",
    "4111 1111 1111 1112",
    "DE89 3704 0044 0532 0130 01",
    "666-22-8145",
    "password=[REDACTED:password:2]",
    "Kim@Example.com kim@mail.example.org kim@shop.test kim@a.invalid",
    "Message-ID: <CAF4x9@mail.mailbox.org>",
    "see 20270314150926.1234-1-kim@mailbox.org",
    "git+ssh://git@mailbox.org/app.git",
    "out = self.weights@self.inputs + layer.bias@batch.ones",
    "DB_PASSWORD=${DB_PASSWORD:?Variable not set}",
    "- name: DB_PASSWORD\n  valueFrom: vault\n- name: MODE\n  value: production",
    "connect(user, password,\n    host, timeout,\n",
    "mkdir -p build && mysql -p app && docker run -p 3306:3306 mysql",
    "self, private_key: ed25519.Ed25519PrivateKey, out",
    "createToken('NONNUMERICIDENTIFIER', source); API_KEY = 'HTTP2_X509_CRL_V3'",
    "if not password:\n    continue\nclass Password:\n    something",
    "password:\n    The word that opens it.\nsecret:\n  secretName: database\npassword:\nsomething",
    "variable \"db_password\" {\n  type = string\n}\nvariable \"region\" { default = \"northeast\" }",
    "auth: ['admin', 'editor'], requireAuth('admin', 'editor'); get_credentials('prod', 'us-east-1')",
    "auth=(user, password); login('kim', 'password'); fmt.Sprintf(\"%s:%s@tcp(%s)/app\")",
    "app.go:12:root@tcp(db)/app image:latest@sha256:12/a",
    "INSERT INTO users (name, password) VALUES (?, ?), ('\" + name + \"', '\" + word + \"')",
    "[4111,1111,1111,1111] [4,111,111,111,111,111] 1,4,111,111,111,111,111",
    "user,password\n[It comes in parts, with output=12ab.]",
    " 790, 702,4111,1111,1111,1111, 324\n  4,111,111,111,111,111,\n 12",
    "SigV4Auth(credentials, 'codecommit', region)",
    "4503599627370497.0 4111,1111,1111,1111,1111",
];

fn with_patterns() -> Scanner {
    let patterns = vec![r"ACME-\d{4}(-\d+)?".into(), r"(?s)BEGIN NOTE.{1,40}?END".into()];
    Scanner::new(ScanOptions {
        patterns,
        exact: vec!["walnut pear".into()],
        ..ScanOptions::default()
    })
    .unwrap()
}

/// Pieces from which the property tests build their texts.
fn pieces() -> Vec<String> {
    let others =
        ["ACME-1234-5", "BEGIN NOTE a\nb END", "walnut pear", "é€", "-", "1", "@", "=", "\""];
    let ordinary = ORDINARY.iter().chain(&others).map(|text| (*text).to_owned());
    let forms = forms::FORMS.iter().map(|form| unmarked(form));
    marked().into_iter().map(|(_, text)| unmarked(&text)).chain(ordinary).chain(forms).collect()
}

fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(5);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
