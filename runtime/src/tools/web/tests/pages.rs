use flyball_policies::taint::TaintDelta;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tokio_util::sync::CancellationToken;

use crate::tools::web::MAX_TEXT_BYTES;
use crate::tools::web::documents::html;

fn text(html: &str) -> String {
    html::text(html, &"https://a.example/docs/page".parse().unwrap(), &CancellationToken::new())
}

#[test]
fn a_page_keeps_its_structure() {
    let page = "<title>Fruit &amp; nuts</title><h2>Kinds</h2><p>Some\n  <b>ripe</b>, some <code>raw</code>.
        <ol start=3><li>apple<ul><li><p>red<li></ul><li>pear</ol>
        <table><tr><th>a<th>b<tr><td>1<td>10<sup>2</sup></table>
        <pre><code>if a &lt; b:\n    go()\n</code></pre><img alt='A plum'><img src=x>";
    let wanted = "Title: Fruit & nuts\n\n## Kinds\n\nSome ripe, some `raw`.\n\n3. apple\n  - red\n4. pear\n\n\
        a | b\n1 | 10^2\n\n```\nif a < b:\n    go()\n```\n\n(image: A plum)";
    assert_eq!(text(page), wanted);
}

#[test]
fn links_are_absolute_and_only_those_that_can_be_fetched() {
    let page = "<a href='../b?x=1&amp;y=2'> one </a> <a href=#top>two</a> <a href='javascript:go()'>three</a>
        <a href=/icon></a><base href='//b.example/c/'><a href=d><div>four</div><div>five</div></a>";
    let wanted = "[one](https://a.example/b?x=1&y=2) two three [four five](https://b.example/c/d)";
    assert_eq!(text(page), wanted);
}

#[test]
fn taint_knows_a_link_by_the_url_that_the_model_sees() {
    let seen = TaintDelta::page(&text("<a href='/a b_(c)'>x</a>."));
    assert_eq!(seen.urls, TaintDelta::task("https://a.example/a%20b_(c)").urls);
}

#[test]
fn what_a_reader_would_not_see_is_left_out() {
    let page = "a<script>if (x<y) '<p>junk'</script><style>junk{}</style><!-- junk --><svg><svg/><title>junk</title></svg>
        <div hidden><div>junk</div>junk</div><span style='DISPLAY: none'>junk</span><input hidden>
        <template><p>junk</template>b";
    assert_eq!(text(page), "a b");
}

#[test]
fn deep_nesting_and_swelling_links_stay_bounded() {
    let deep = "<ul><li><blockquote><table><div>".repeat(10_000) + "apple";
    assert_eq!(text(&deep).trim_start(), "- apple");
    let swelling = format!("<base href=/{}/>{}", "a".repeat(8000), "<a href=b>c".repeat(10_000));
    assert!(text(&swelling).len() < 2 * MAX_TEXT_BYTES);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default() })]

    #[test]
    fn tags_in_any_order_lose_no_word(
        pieces in prop::collection::vec("</?(a href=b|p|li|ol|ul|pre|code|sup|h1|td|tr|br|div)>|é| ", 0..40),
    ) {
        let page = pieces.concat();
        prop_assert_eq!(text(&page).matches('é').count(), page.matches('é').count());
    }
}
