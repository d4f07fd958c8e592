use std::convert::Infallible;

use axum::body::Body;
use axum::http::StatusCode;
use axum::response::Redirect;
use lopdf::{Document, Object, Stream, dictionary};

use super::*;

#[tokio::test]
async fn a_host_that_is_not_listed_is_not_reached() {
    let (listed, other) = (Site::of("text/plain", "a").await, Site::of("text/plain", "b").await);
    let (result, audited) = fetch(&[listed.address.to_string()], &other.url("/"), 1).await;
    assert!(result.unwrap_err().contains("sandbox.allowed_domains"));
    assert_eq!((audited, other.hits()), (vec![(false, "address_not_public".into())], vec![]));
}

#[tokio::test]
async fn a_listed_name_reaches_loopback_only_if_that_address_is_listed_too() {
    let site = Site::of("text/plain", "apple").await;
    let url = format!("http://localhost:{}/", site.address.port());
    for allowed in ["localhost", "*"] {
        assert!(fetch(&[allowed.into()], &url, 1).await.0.unwrap_err().contains("loopback"));
    }
    assert!(site.hits().is_empty());
    let both = ["localhost".into(), site.address.to_string()];
    assert_eq!(fetch(&both, &url, 1).await.0.unwrap(), "apple");
}

#[tokio::test]
async fn each_redirect_is_checked_and_audited() {
    let other = Site::of("text/plain", "walnut").await;
    let away = other.url("/there");
    let site = Site::new(move |path| match path {
        "/a/start" => Redirect::permanent("next"),
        _ => Redirect::temporary(&away),
    })
    .await;
    let mut allowed = vec![site.address.to_string()];
    let (result, audited) = fetch(&allowed, &site.url("/a/start"), 1).await;
    assert!(result.unwrap_err().contains("was not followed"));
    assert_eq!(audited.iter().map(|it| it.0).collect::<Vec<_>>(), [true, true, false]);
    assert_eq!((site.hits(), other.hits().len()), (vec!["/a/start".into(), "/a/next".into()], 0));

    allowed.push(other.address.to_string());
    let text = fetch(&allowed, &site.url("/a/start"), 1).await.0.unwrap();
    assert_eq!(text, format!("[Redirected to <{}>]\nwalnut", other.url("/there")));
}

#[tokio::test]
async fn redirects_end_and_stay_on_the_web() {
    let site =
        Site::new(|path| Redirect::to(if path == "/file" { "file:///a" } else { "/" })).await;
    assert!(site.get("/").await.unwrap_err().contains("redirects too often"));
    assert_eq!(site.hits().len(), 11);
    assert!(site.get("/file").await.unwrap_err().contains("must start with `https://`"));
}

#[tokio::test]
async fn what_is_not_a_web_url_is_named_as_such() {
    let long = format!("http://a.invalid/{}", "a".repeat(9000));
    for url in ["", "a.invalid/page", "file:///a", "data:text/plain,a", "http://", &long] {
        let (result, audited) = fetch(&[], url, 1).await;
        assert!(result.unwrap_err().contains("not a URL to fetch") && audited.is_empty(), "{url}");
    }
}

#[tokio::test]
async fn an_error_status_is_a_failure_with_the_start_of_its_page() {
    let site = Site::new(|_| (StatusCode::NOT_FOUND, "No such pear. ".repeat(1000))).await;
    let error = site.get("/").await.unwrap_err();
    assert!(error.contains("404 Not Found:\nNo such pear.") && error.len() < 1200, "{error}");
}

#[tokio::test]
async fn an_endless_body_is_cut() {
    let chunk = || Ok::<_, Infallible>(format!("<!--{}-->a", " ".repeat(1 << 16)));
    let endless = move || Body::from_stream(futures_util::stream::repeat_with(chunk));
    let site = Site::new(move |_| endless()).await;
    let error = site.part("/", 1000).await.unwrap_err();
    let last = error.rsplit(' ').next().unwrap().parse().unwrap();
    assert!(site.part("/", last).await.unwrap().ends_with("The rest is over the size limit.]"));
}

#[tokio::test]
async fn a_server_that_says_nothing_is_given_up() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let url = format!("http://{address}/");
    let fetching = tokio::spawn(async move { fetch(&[address], &url, 1).await.0 });
    let _open = listener.accept().await.unwrap();
    tokio::time::pause();
    assert!(fetching.await.unwrap().unwrap_err().contains("took too long"));
}

#[tokio::test]
async fn the_parts_of_a_long_text_hold_all_of_it_and_split_no_secret() {
    let key = format!("ghp_{}", "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL3oR6");
    let text = format!("{key}\",\"").repeat(3000);
    let site = Site::of("application/json", text.clone()).await;
    let mut whole = String::new();
    for number in 1..=4 {
        let part = site.part("/", number).await.unwrap();
        let (part, note) = part.rsplit_once('\n').unwrap();
        assert!(note.starts_with(&format!("[Part {number} of 4.")), "{note}");
        assert_eq!(part.matches("ghp_").count(), part.matches(&key).count());
        whole += part;
    }
    assert_eq!(whole, text);
    assert!(site.part("/", 5).await.unwrap_err().contains("is 4"));
}

#[tokio::test]
async fn text_is_decoded_by_its_header_its_own_word_or_its_bytes() {
    let cases: [(_, &[u8], _); 5] = [
        ("text/plain; charset=KOI8-R", b"\xc4\xc1", "да"),
        ("text/html", b"<meta charset='shift_jis'>\x93\xfa\x96\x7b", "日本"),
        ("text/plain", b"caf\xe9 noir", "café noir"),
        ("text/plain; charset=latin1", b"\xff\xfeh\0i\0", "hi"),
        ("text/plain", "<b>é</b>".as_bytes(), "<b>é</b>"),
    ];
    for (kind, body, text) in cases {
        assert_eq!(Site::of(kind, body).await.get("/").await.unwrap(), text);
    }
}

#[tokio::test]
async fn binary_content_is_refused_by_its_type() {
    let error = Site::of("image/png", b"\x89PNG\r\n\x1a\n\0\0").await.get("/").await.unwrap_err();
    assert!(error.contains("binary (image/png)"), "{error}");
}

fn pdf(pages: &[&str]) -> Vec<u8> {
    let mut document = Document::with_version("1.5");
    let root = document.new_object_id();
    let font = dictionary! {
        "Type" => "Font", "Subtype" => "Type1", "BaseFont" => "Courier", "Widths" => vec![Object::from(600); 128],
    };
    let part =
        Stream::new(dictionary! { "Subtype" => "Form" }, b"BT 10 90 Td (words) Tj ET".into());
    let resources = dictionary! {
        "Font" => dictionary! { "F1" => document.add_object(font) },
        "XObject" => dictionary! { "Part" => document.add_object(part) },
    };
    let mut page = |text: &&str| {
        let drawn = format!("BT /F1 12 Tf 10 10 Td ({text}) Tj ET").into_bytes();
        let contents = document.add_object(Stream::new(dictionary! {}, drawn));
        let page = dictionary! {
            "Type" => "Page", "Parent" => root, "Contents" => contents, "Resources" => resources.clone(),
        };
        Object::from(document.add_object(page))
    };
    let kids: Vec<_> = pages.iter().map(&mut page).collect();
    let tree = dictionary! { "Type" => "Pages", "Count" => kids.len() as i64, "Kids" => kids };
    document.objects.insert(root, tree.into());
    let catalog = document.add_object(dictionary! { "Type" => "Catalog", "Pages" => root });
    document.trailer.set("Root", catalog);
    let mut bytes = Vec::new();
    document.save_to(&mut bytes).unwrap();
    bytes
}

#[tokio::test]
async fn a_pdf_gives_its_text_by_page_or_says_why_not() {
    let read = async |body: Vec<u8>| Site::of("application/pdf", body).await.get("/").await;
    assert_eq!(read(pdf(&["apple", "pear"])).await.unwrap(), "[Page 1]\napple\n\n[Page 2]\npear");
    assert!(read(pdf(&[""])).await.unwrap_err().contains("no text"));
    assert!(read(b"%PDF-1.5\nnothing".into()).await.unwrap_err().contains("PDF"));
}

#[tokio::test]
async fn the_words_of_a_pdf_are_parted_by_where_they_are_drawn() {
    for (drawn, text) in [
        (") Tj [(Pl)20.5(ain)-341.8(wor)-15(ds)] TJ (", "Plain words"),
        (") Tj 2 Tc (Plain words", "Plain words"),
        (") Tj -7 Tw (copyr ight", "copyright"),
        ("Plain) Tj ET /Part Do BT (", "Plain\nwords"),
        ("Plai) Tj 3 Tc (nw) Tj 0 Tc 46.2 0 Td (ords", "Plain words"),
        ("Pla) Tj 21.6 0 Td (in) Tj 20 0 Td (words", "Plain words"),
        ("Plain) Tj 0 -14 Td (words", "Plain\nwords"),
    ] {
        let read = Site::of("application/pdf", pdf(&[drawn])).await.get("/").await;
        assert_eq!(read.unwrap(), format!("[Page 1]\n{text}"));
    }
}
