use super::*;

fn samples() -> impl Iterator<Item = (String, String)> {
    let patterned = ["«BEGIN NOTE a\nb END»".to_owned(), "«walnut pear»".to_owned()];
    marked().into_iter().map(|(_, text)| text).chain(patterned).map(|marked| {
        let value = marked.split(['«', '»']).nth(1).unwrap().to_owned();
        (format!("first line\n{}\nlast line", unmarked(&marked)), value)
    })
}

#[test]
fn a_cut_that_has_moved_leaves_the_value_known_on_one_side() {
    let scanner = with_patterns();
    for (text, value) in samples() {
        let cuts = Cuts::new(&scanner, &text, 0..text.len());
        for at in (1..text.len()).step_by(3).filter(|&at| text.is_char_boundary(at)) {
            for moved in [cuts.before(at, 0).unwrap(), cuts.after(at, text.len()).unwrap()] {
                let knows = |side: &str| {
                    scanner.find(side).iter().any(|it| side[it.range()].contains(&value))
                };
                assert!(knows(&text[..moved]) || knows(&text[moved..]), "{text} at {moved}");
            }
        }
    }
}

#[test]
fn an_excerpt_leaves_out_what_could_not_be_known_in_it() {
    let (scanner, text) = (Scanner::default(), "a password=Tq7-made-up b kim@mailbox.org");
    let cuts = Cuts::new(&scanner, text, 0..text.len());
    assert_eq!(cuts.excerpt(8..text.len()), "rd=[password left out] b kim@mailbox.org");
    assert_eq!(cuts.excerpt(0..30), "a password=Tq7-made-up b [email left out]");
    assert_eq!(cuts.excerpt(13..15), "[password left out]");
}
