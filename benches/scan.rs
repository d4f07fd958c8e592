//! Measures the scanner's speed on one core: on source text, compared with a plain `regex` pass,
//! and on hostile text.
//!
//! `cargo bench --bench scan` reads this project's sources; `SCAN_DIR` names another folder.

use std::hint::black_box;
use std::time::Instant;

use flyball_policies::injection::{ContentCategory, Inspection};
use flyball_policies::scan::{ScanOptions, Scanner, Stream};
use regex::Regex;

const MB: usize = 1_000_000;

/// The scanner's patterns as one regular expression, without the checks that need code.
const PLAIN: &str = concat!(
    r"(?-u)sk-[\w-]{20,}|AKIA[A-Z0-9]{16}|gh[pousr]_\w{36}|AIza[\w-]{35}|xox[bpa]-[\w-]{10,}",
    r"|eyJ[\w-]+\.[\w-]+\.[\w-]+|-----BEGIN [A-Z ]*PRIVATE KEY|(?i:password|secret|token) *[=:] *[!-~]+",
    r"|[\w.+-]+@[\w-]+\.[\w.]+|\d{3}-\d\d-\d{4}|\d{3}[ .-]\d{3}[ .-]\d{4}|(\d{4}[ -]?){3}\d{4}",
);

/// Texts that, when repeated, make a rule start to match again and again without ever succeeding.
const HOSTILE: &[&str] = &[
    "a",
    "1 ",
    "1-",
    "+1",
    "a@",
    "a.@a",
    "sk-",
    "eyJ-",
    "key=",
    "password:",
    "pw ",
    "://a:",
    "DE89 ",
    "Bearer ",
    "-----BEGIN PRIVATE KEY-----",
    "[REDACTED:",
    "key={",
    "auth=(",
    "a:a@tcp",
    "INSERT INTO a (pw,",
];

/// Returns the best speed of five runs, in MB per second.
fn speed<T>(text: &str, work: impl Fn(&str) -> T) -> f64 {
    let run = |_| {
        let start = Instant::now();
        black_box(work(black_box(text)));
        text.len() as f64 / MB as f64 / start.elapsed().as_secs_f64()
    };
    (0..5).map(run).fold(0.0, f64::max)
}

fn streamed(scanner: &Scanner, text: &str) -> usize {
    let mut stream = Stream::new(scanner);
    text.split_inclusive([' ', '-', '@']).map(|piece| stream.push(piece).text.len()).sum()
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = std::env::var("SCAN_DIR").unwrap_or_else(|_| env!("CARGO_MANIFEST_DIR").into());
    let mut sources = String::new();
    for entry in ignore::Walk::new(&folder) {
        let path = entry?.into_path();
        if path.is_file() && path.extension().is_some_and(|it| it == "rs" || it == "py") {
            sources += &String::from_utf8_lossy(&std::fs::read(path)?);
        }
    }
    if sources.is_empty() {
        return Err(format!("`{folder}` holds no .rs or .py file").into());
    }
    let text = sources.repeat((16 * MB).div_ceil(sources.len()));
    let exact = vec!["a-key-of-the-job-0123456789".into()];
    let (scanner, plain) =
        (Scanner::new(ScanOptions { exact, ..ScanOptions::default() })?, Regex::new(PLAIN)?);

    let scan = speed(&text, |text| scanner.find(text));
    let regex = speed(&text, |text| plain.find_iter(text).count());
    println!("{} MB of source text, in MB/s", text.len() / MB);
    println!("{scan:8.0}  scan\n{regex:8.0}  plain regex (scan / regex = {:.2})", scan / regex);
    println!(
        "{:8.0}  scan, a word at a time",
        speed(&text[..text.floor_char_boundary(MB)], |it| streamed(&scanner, it))
    );
    println!(
        "{:8.0}  content guard",
        speed(&text, |text| Inspection::of(text, ContentCategory::File, ""))
    );

    println!("\nhostile text, in MB/s: linear time keeps the ratio near 1");
    println!("{:>8}{:>8}{:>8}", "0.1 MB", "0.8 MB", "ratio");
    for unit in HOSTILE {
        let at = |bytes: usize| speed(&unit.repeat(bytes / unit.len()), |text| scanner.find(text));
        let (small, large) = (at(MB / 10), at(8 * MB / 10));
        println!("{small:8.1}{large:8.1}{:8.2}  {unit:?}", large / small);
    }
    Ok(())
}
