//! The manual and the examples agree with the product.

use std::fs::read_to_string;
use std::path::{Path, PathBuf};

use flyball::{Job, Settings};
use regex::Regex;
use serde_json::{Value, json};

use crate::site::Site;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn files(folder: &str, ending: &str) -> Vec<(PathBuf, String)> {
    let paths = ignore::Walk::new(Path::new(ROOT).join(folder)).map(|it| it.unwrap().into_path());
    let paths = paths.filter(|path| path.to_str().unwrap().ends_with(ending));
    paths.map(|path| (path.clone(), read_to_string(path).unwrap())).collect()
}

fn pages() -> Vec<(PathBuf, String)> {
    [files("README.md", ".md"), files("docs", ".md")].concat()
}

/// A TOML block that is not a job file names its kind after the fence's `toml`.
#[test]
fn every_job_file_is_read_and_fits_the_schema() {
    let schema = jsonschema::validator_for(&Settings::schema()).unwrap();
    let block = Regex::new(r"(?s)```toml\n(.*?)```").unwrap();
    let mut jobs = [files("examples", "job.toml"), files("cli", "job.toml")].concat();
    for (page, text) in pages() {
        jobs.extend(block.captures_iter(&text).map(|it| (page.clone(), it[1].to_owned())));
    }
    assert!(jobs.len() > 20);
    for (place, text) in jobs {
        let read = Job::from_toml(&text).map(drop).map_err(|it| it.to_string());
        let fits =
            schema.validate(&toml::from_str::<Value>(&text).unwrap()).map_err(|it| it.to_string());
        assert_eq!((read, fits), (Ok(()), Ok(())), "{}", place.display());
    }
    for wrong in [
        json!({ "budget": { "max_turn": 1 } }),
        json!({ "policy": { "tier": "root" } }),
        json!({ "until": 1 }),
    ] {
        assert!(!schema.is_valid(&wrong), "{wrong}");
    }
}

#[test]
fn every_piece_of_rust_is_among_the_doc_tests() {
    let library = read_to_string(format!("{ROOT}/runtime/src/lib.rs")).unwrap();
    for (page, text) in pages().into_iter().filter(|(_, text)| text.contains("```rust")) {
        let page = page.strip_prefix(ROOT).unwrap().to_str().unwrap();
        assert!(library.contains(page) && !text.contains("```rust,ignore"), "{page}");
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let link = Regex::new(r"\]\(([\w./-]*)(?:#([\w-]+))?\)").unwrap();
    let anchor = |line: &str| {
        let words = line.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    let mut broken = Vec::new();
    for (page, text) in pages() {
        for found in link.captures_iter(&text) {
            let target =
                if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
            let has = |wanted: &str| {
                read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|it| it.starts_with('#') && anchor(it) == wanted)
            };
            if !target.exists() || found.get(2).is_some_and(|it| !has(it.as_str())) {
                broken.push(format!("{}: {}", page.display(), &found[0]));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn every_job_key_and_every_command_is_described() {
    let (manual, schema) =
        (String::from_iter(pages().into_iter().map(|it| it.1)), Settings::schema());
    let tables = schema["definitions"].as_object().unwrap().values().chain([&schema]);
    let keys = tables.filter_map(|it| it["properties"].as_object()).flat_map(|it| it.keys());
    let is_named = |key: &&String| {
        Regex::new(&format!(r"[`.\[\s]{key}(`|\]|\.[A-Za-z]| =)")).unwrap().is_match(&manual)
    };
    assert_eq!(Vec::from_iter(keys.filter(|key| !is_named(key))), [""; 0]);

    let page = read_to_string(format!("{ROOT}/docs/commands.md")).unwrap();
    let commands = Site::new().commands(&[]);
    assert_eq!(
        Vec::from_iter(commands.iter().filter(|it| !page.contains(&format!("`{it}")))),
        [""; 0]
    );
}
