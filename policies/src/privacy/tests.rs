use std::path::Path;

use proptest::prelude::*;
use serde_json::json;

use super::*;

const KEY: &str = "own-key-5f1c9a";
const TOKEN: &str = concat!("ghp", "_Zr8Kq2Wm5Xt9Lv3Nb7Hc1Pd6Fy4Gs0Ja8Ue2");

fn redactor(mode: Mode) -> Redactor {
    Redactor::new(&PrivacySettings { mode, ..Default::default() }, &[KEY.into()]).unwrap()
}

fn shown<'a>(redactor: &mut Redactor, pieces: impl IntoIterator<Item = &'a str>) -> String {
    let (mut output, mut shown) = (ReplyRedactor::new(redactor), String::new());
    pieces.into_iter().for_each(|piece| shown += output.push(redactor, piece));
    shown + &output.finish(redactor).0
}

#[test]
fn the_strictest_class_above_a_path_wins() {
    let places =
        [("/w/hr", Class::Restricted), ("/w/hr/open", Class::Sensitive), ("/w", Class::Standard)];
    let classes = Classes::from_iter(places.map(|(path, class)| Classed::new(path, class)));
    assert_eq!(classes.of(Path::new("/w/hr/open/a")), Class::Restricted);
    assert_eq!(classes.of(Path::new("/w/hr2")), Class::Standard);
}

#[test]
fn names_give_automatic_classes_but_not_to_templates() {
    let of = |name: &str| Naming::of(name.as_ref());
    for name in ["app.db", "a.sqlite", "db.sqlite3", "app.db-wal"] {
        assert_eq!(of(name), Some(Naming::Database), "{name}");
    }
    assert_eq!(of("docker-compose.prod.yml"), Some(Naming::Compose));
    for name in ["app.example.db", "compose.sample.yaml", "db", "db.rs", "key.rs", "composer.yml"] {
        assert_eq!(of(name), None, "{name}");
    }
}

#[test]
fn the_key_of_the_job_is_taken_out_in_every_mode_and_never_saved() {
    for &mode in Mode::ALL {
        let (mut redactor, text) = (redactor(mode), format!("a {KEY} password={KEY}-2"));
        let findings = redactor.find(&text);
        let sent = redactor.for_model(&text, &findings, None, &mut Screened::default());
        let all = [sent, redactor.for_record(&text), redactor.for_display(&text).into()];
        assert!(all.iter().all(|text| !text.contains(KEY)), "{all:?}");
        let saved = redactor.take_unsaved();
        assert!(!saved.is_empty() && saved.iter().all(|held| held.value.is_none()));
    }
}

#[test]
fn in_json_a_name_gives_its_value_away() {
    let mut value = json!({ "password": "s3same", "card": 4_111_111_111_111_111_u64, "a@mailbox.org": [TOKEN], "n": 1 });
    assert!(redactor(Mode::Redact).redact_json(&mut value, &mut Redactor::for_record));
    let wanted = json!({
        "password": "[REDACTED:password]",
        "card": "[REDACTED:credit_card]",
        "[REDACTED:email]": ["[REDACTED:github_token]"],
        "n": 1,
    });
    assert_eq!(value, wanted);
}

#[test]
fn plain_words_are_shown_as_soon_as_they_end() {
    let mut redactor = redactor(Mode::Redact);
    assert_eq!(
        ReplyRedactor::new(&redactor).push(&mut redactor, "All is well, and "),
        "All is well, and "
    );
}

#[test]
fn the_half_of_a_secret_that_a_limit_has_left_is_dropped() {
    for (text, wanted) in [(format!("use {}", &TOKEN[..14]), "use "), ("The ans".into(), "The ans")]
    {
        let mut redactor = redactor(Mode::Redact);
        let mut output = ReplyRedactor::new(&redactor);
        let first = output.push(&mut redactor, &text).to_owned();
        output.drop_loose_end();
        assert_eq!(output.written(), wanted);
        assert_eq!(first + &output.finish(&mut redactor).0, wanted);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(5),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn what_is_shown_does_not_depend_on_where_the_stream_is_split(
        words in prop::collection::vec(prop::sample::select(&[
            KEY, TOKEN, "password=Tq7-made-up", "Tq7-made-up", "Tq7-made", "kim@mailbox.org", "own-", "é", " ", " ", "\n",
        ][..]), 0..12),
        cuts in prop::collection::vec(any::<prop::sample::Index>(), 0..40),
        mode in prop::sample::select(Mode::ALL),
    ) {
        let text = words.concat();
        let mut cuts: Vec<_> = cuts.iter().map(|at| text.floor_char_boundary(at.index(text.len() + 1))).collect();
        cuts.extend([0, text.len()]);
        cuts.sort_unstable();
        let mut streamed = redactor(mode);
        let in_pieces = shown(&mut streamed, cuts.windows(2).map(|pair| &text[pair[0]..pair[1]]));
        prop_assert_eq!(&in_pieces, &shown(&mut redactor(mode), [text.as_str()]));
        prop_assert_eq!(&in_pieces, &streamed.for_display(&text));
        prop_assert!(!in_pieces.contains(KEY));
    }
}
