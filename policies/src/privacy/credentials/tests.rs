use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::privacy::{Mode, PrivacySettings, Redactor, Screened};
use crate::scan::{Cuts, Stream};

const ENV: &str = "# Ask the medlar team first\nPORT=3000\nDEBUG=true\nDB_HOST=localhost\nDB_NAME=orchard\n\
    DB_PASSWORD=orchard\nSESSION_SALT=walnut\nNUT=hazel # or a quince\nBASE_URL=http://localhost:3000\n\
    ID=q7Lm2Xv9Rt4Bn8Kd1Wz6Hc3p\nDATABASE_URL=postgres://app:damson@db/x\n#OLD_TOKEN=bullace\nEMPTY=\n";

fn knowing(name: &str, content: &[u8], mode: Mode, cloud: bool) -> Redactor {
    let mut credentials = Credentials::default();
    credentials.add(name.as_ref(), false, content).unwrap();
    let mut redactor = Redactor::new(&PrivacySettings { mode, ..Default::default() }, &[]).unwrap();
    redactor.know(credentials);
    redactor.withhold_credentials(cloud);
    redactor
}

fn redactor(name: &str, content: impl AsRef<[u8]>) -> Redactor {
    knowing(name, content.as_ref(), Mode::Redact, true)
}

fn sent(redactor: &mut Redactor, text: &str) -> String {
    let findings = redactor.find(text);
    redactor.for_model(text, &findings, None, &mut Screened::default()).into_owned()
}

#[test]
fn no_value_of_a_file_is_sent_whatever_stands_before_its_lines() {
    let mut redactor = redactor(".env", ENV);
    for prefix in ["", "+", "-", ".env:12:", "     3\t", "export ", "\x1b[32m"] {
        let text: String = ENV.lines().map(|line| format!("{prefix}{line}\n")).collect();
        let text = sent(&mut redactor, &text);
        let values = "medlar 3000 true localhost orchard walnut hazel quince q7Lm damson bullace";
        assert!(!values.split(' ').any(|it| text.contains(it)), "{text}");
        assert!(text.contains("SESSION_SALT=[REDACTED:") && text.contains("EMPTY=\n"), "{text}");
        assert_eq!(sent(&mut redactor, &text), text);
    }
}

#[test]
fn a_secret_is_hidden_without_its_name_and_other_values_in_any_syntax_with_it() {
    let mut redactor = redactor(".env", ENV);
    for (text, value) in [
        ("bad salt 'walnut'", "walnut"),
        ("login with damson failed", "damson"),
        ("was bullace", "bullace"),
        ("xq7Lm2Xv9Rt4Bn8Kd1Wz6Hc3px", "q7Lm"),
        ("starts with q7Lm2Xv9Rt4Bn8...", "q7Lm"),
        ("SESSION_SALT=waln", "waln"),
        ("{'NUT': 'hazel'}", "hazel"),
        ("declare -x PORT=\"3000\"", "3000"),
        ("hazel\n", "hazel"),
    ] {
        assert!(!sent(&mut redactor, text).contains(value), "{text}");
    }
}

#[test]
fn ordinary_values_stay_in_other_texts_also_after_the_file_was_shown() {
    let mut redactor = redactor(".env", ENV);
    sent(&mut redactor, ENV);
    let text = "3000\ntrue\norchard\nconst PORT = 3000; DEBUG = true\nPORT=3000 npm start\n\
        open http://localhost:3000 for walnuts and a hazel tree\nPORT=30001\n";
    assert_eq!(sent(&mut redactor, text), text);
}

#[test]
fn the_words_of_a_script_and_of_settings_about_secrets_stay_in_other_texts() {
    let text =
        "dotenv\nuse flake\nelse\nfi\npytest\nbuild\nfor users by created_at, 100000 times\n";
    for (name, content) in [
        (".envrc", "dotenv\nuse flake\nif a; then\n  export SALT=walnut\nelse\n  b\nfi\n"),
        ("ci.yml", "job: build\nscript: |\n  pytest\n  deploy --token walnut\n"),
        (".env", "AUTH_TABLES=users\nSORT_KEY=created_at\nMAX_TOKENS=100000\nfi\nSALT=walnut"),
    ] {
        let mut redactor = redactor(name, content);
        assert_eq!(sent(&mut redactor, text), text, "{name}");
        assert_ne!(sent(&mut redactor, "a walnut"), "a walnut", "{name}");
    }
}

#[test]
fn a_file_gives_the_same_secrets_however_it_was_saved() {
    let wide = "\u{feff}SALT=walnut\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let saved = [
        "\u{feff}SALT=walnut\r\nA=1\r\n",
        "A=1\rSALT=walnut\r",
        "export SALT='walnut' # note",
        "  SALT = \"walnut\";",
        "SALT: walnut",
        "SALT=\"one line\nwalnut\nlast\"\nA=1",
        "SALT=\"one line\\nwalnut\"",
        "A=\"unclosed\nSALT=\"walnut\"",
        "SALT=${OTHER:-walnut}",
        "SALT=walnut#note",
        "SALT=wal'nut'",
        "export A=1 SALT=walnut",
        "{\"a\":{\"salt\":\"walnut\"}}",
    ];
    let latin = b"# caf\xe9\nSALT=walnut".to_vec();
    for content in saved.iter().map(|it| it.as_bytes().to_vec()).chain([wide, latin]) {
        let text = sent(&mut redactor(".env", &content), "got walnut.");
        assert_eq!(text, "got [REDACTED:credential].", "{}", content.escape_ascii());
    }
}

#[test]
fn files_with_a_syntax_of_their_own_give_their_passwords() {
    for (name, content) in [
        (".netrc", "machine h.example login kim password walnut\n"),
        (".netrc", "machine h.example\n\tpassword \"walnut\"\n"),
        (".pgpass", "db:5432:*:kim:walnut\n"),
        (".htpasswd", "kim:walnut\n"),
        (".git-credentials", "https://kim:walnut@h.example\n"),
        ("credentials", "[default]\naws_secret_access_key = walnut\n"),
        ("master.key", "walnut"),
        ("a.pem", "-----BEGIN CERTIFICATE-----\nwalnut\nQUJDRA==\n-----END CERTIFICATE-----\n"),
    ] {
        let text = sent(&mut redactor(name, content), &format!("{content}\ngot walnut."));
        assert!(!["walnut", "kim", "QUJD"].iter().any(|it| text.contains(it)), "{text}");
    }
    let binary = b"\x30\x82\0\0 the bytes of a walnut \xff";
    assert!(
        !sent(&mut redactor("a.p12", binary), &String::from_utf8_lossy(binary)).contains("nut")
    );
}

#[test]
fn a_cloud_model_is_sent_no_credential_in_any_mode() {
    for &mode in Mode::ALL {
        let text = sent(&mut knowing(".env", ENV.as_bytes(), mode, true), ENV);
        assert!(!text.contains("walnut") && !text.contains("damson"), "{text}");
        let local = sent(&mut knowing(".env", ENV.as_bytes(), mode, false), ENV);
        assert_eq!(local == ENV, mode == Mode::Warn);
    }
}

#[test]
fn a_compose_file_holds_a_secret_only_with_a_value_of_its_own() {
    let with = |rest: &str| {
        holds_secret(
            format!("services:\n  db:\n    environment:{rest}\n    image: a:1\n").as_bytes(),
        )
    };
    for secret in [
        "\n      DB_PASSWORD: walnut",
        "\n    - PGPASSWORD=walnut",
        "\n    - \"SESSION_SALT=walnut\"",
        " [A, API_TOKEN=walnut]",
        " { A: b, API_TOKEN: walnut }",
        "\n      SECRET_KEY: ${SECRET_KEY:-walnut}",
        "\n      URL: postgres://app:walnut@db/x",
        "\n      TLS_KEY: |\n        walnut",
        "\n      STRIPE: q7Lm2Xv9Rt4Bn8Kd1Wz6Hc3p",
        "\n    command: redis-server --requirepass walnut",
    ] {
        assert!(with(secret), "{secret}");
    }
    for plain in [
        "\n      NODE_ENV: production\n      PORT: 3000\n      A: b",
        "\n      - DB_PASSWORD\n      - API_TOKEN=${API_TOKEN}\n      - SALT=$SALT",
        "\n      DB_PASSWORD: \"${DB_PASSWORD:?must be set}\"",
        "\n      DB_PASSWORD_FILE: /run/secrets/db\n      POSTGRES_HOST_AUTH_METHOD: trust",
        "\n      MYSQL_ALLOW_EMPTY_PASSWORD: 'yes'\n      TOKEN_TTL: 3600",
        " *shared\n    secrets:\n      - db_password\nsecrets:\n  db_password:\n    file: ./a.txt",
    ] {
        assert!(!with(plain), "{plain}");
    }
}

#[test]
fn a_password_in_a_command_of_a_compose_file_is_hidden_and_a_port_or_a_variable_is_not() {
    let compose = |test: &str| format!("healthcheck:\n  test: {test}\n  retries: 3\n");
    for test in [
        r#"["CMD","mysqladmin","ping","-uroot","-pwalnut"]"#,
        r#"["CMD-SHELL", "/usr/bin/mariadb-admin ping -h mysql -p'walnut' || exit 1"]"#,
        "[CMD,redis-cli,-a,walnut,ping]",
        "\n    - CMD\n    - redis-cli\n    - -a\n    - walnut",
        "\n    - app\n    - --password\n    - walnut",
        "mysqladmin ping --password=walnut",
        r#"["CMD-SHELL", "PGPASSWORD=walnut psql -c 'select 1'"]"#,
        "mongosh -u root -p walnut",
        "/opt/mssql-tools/bin/sqlcmd -U sa -P \"walnut\"",
        r#"["CMD", "curl", "-u", "elastic:walnut", "localhost"]"#,
    ] {
        let (text, mut credentials) = (compose(test), Credentials::default());
        assert!(holds_secret(text.as_bytes()), "{test}");
        credentials.add("compose.yml".as_ref(), true, text.as_bytes()).unwrap();
        let mut redactor = redactor(".env", "");
        redactor.know(credentials);
        let text = sent(&mut redactor, &format!("{text}got walnut."));
        assert!(!text.contains("walnut") && text.contains("retries: 3"), "{text}");
    }
    for test in [
        "redis-cli -p 6379 ping",
        "mysql -P3306 -p orchard",
        "mysqladmin ping -p$$MYSQL_ROOT_PASSWORD",
        "mysqladmin ping -p$${MYSQL_ROOT_PASSWORD} && mkdir -pv data",
        "mysqladmin ping --password=$$MYSQL_ROOT_PASSWORD",
        "redis-cli -a $$(cat /run/secrets/redis) ping",
        "redis-cli -a ${REDIS_PASSWORD} ping",
        "true\n  image: mongo\n  command: mkdir -p orchard",
    ] {
        assert!(!holds_secret(compose(test).as_bytes()), "{test}");
    }
}

#[test]
fn no_cut_falls_between_a_value_and_its_name() {
    let (redactor, text) = (redactor(".env", ENV), "some text NUT=hazel and more");
    let cuts = Cuts::new(redactor.scanner(), text, 0..text.len());
    assert!((11..19).all(|at| cuts.around(at).is_some()));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_stream_finds_what_the_whole_text_does(size in 1..40usize, skipped in 0..ENV.len()) {
        let (redactor, text) = (redactor(".env", ENV), ENV[skipped..].repeat(6));
        let (mut stream, mut found) = (Stream::new(redactor.scanner()), Vec::new());
        let pieces = text.as_bytes().chunks(size).map(|it| str::from_utf8(it).unwrap());
        let mut settled: Vec<_> = pieces.map(|piece| stream.push(piece)).collect();
        settled.push(stream.finish());
        for part in &settled {
            found.extend(part.findings.iter().map(|it| &part.text[it.range()]));
        }
        let whole = redactor.scanner().find(&text);
        prop_assert_eq!(found, whole.iter().map(|it| &text[it.range()]).collect::<Vec<_>>());
    }

    #[test]
    fn any_file_can_be_read_and_searched_for(content in "(KEY|[aé€1=:\"'#\\\\ \n\r|${}-]){0,60}") {
        holds_secret(content.as_bytes());
        for name in [".env", ".netrc"] {
            sent(&mut redactor(name, &content), &content);
        }
    }
}
