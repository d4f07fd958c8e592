//! The tools, called as the gate calls them: JSON arguments, and a path resolved beforehand.

mod changing;
mod encodings;
mod racing;
mod reading;
mod searching;

use std::fs;
use std::path::{Path, PathBuf};

use flyball_actors::workspace::{Follow, Workspace};
use flyball_policies::boundary::{Boundary, PathRules};
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, from_value};
use tempfile::TempDir;

use super::{Caller, FileError, delete, edit, list, read, search, write};

struct Scene {
    _temp: TempDir,
    root: PathBuf,
    workspace: Workspace,
}

impl Scene {
    fn new() -> Self {
        Self::with(|_| ())
    }

    fn with(change: impl FnOnce(&mut PathRules)) -> Self {
        let temp = TempDir::new().unwrap();
        let root = temp.path().canonicalize().unwrap().join("w");
        fs::create_dir(&root).unwrap();
        let mut rules = PathRules::new(&root);
        change(&mut rules);
        Self { _temp: temp, root, workspace: Workspace::new(Boundary::new(rules).unwrap()) }
    }

    fn put(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    fn get(&self, path: &str) -> Vec<u8> {
        fs::read(self.root.join(path)).unwrap()
    }

    fn call(&self, tool: &str, arguments: Value) -> Result<String, FileError> {
        self.call_at(tool, &self.resolve(tool, &arguments)?, arguments)
    }

    fn resolve(&self, tool: &str, arguments: &Value) -> Result<PathBuf, FileError> {
        let follow = if tool.contains("delete") { Follow::ParentOnly } else { Follow::All };
        Ok(self.workspace.resolve(arguments["path"].as_str().unwrap_or("."), follow)?)
    }

    fn call_at(&self, tool: &str, path: &Path, arguments: Value) -> Result<String, FileError> {
        let it = &self.workspace;
        match tool {
            "read" => read::read_file(it, path, from_value(arguments).unwrap(), &()),
            "list" => list::list_dir(it, path, from_value(arguments).unwrap()),
            "search" => search::search(it, path, from_value(arguments).unwrap(), &()),
            "write" => write::write_file(it, path, from_value(arguments).unwrap(), &()),
            "edit" => edit::edit_file(it, path, from_value(arguments).unwrap(), &()),
            "delete" => delete::delete_file(it, path, from_value(arguments).unwrap(), &()),
            "preview write" => write::preview(it, path, &from_value(arguments).unwrap()),
            "preview edit" => edit::preview(it, path, &from_value(arguments).unwrap()),
            "preview delete" => delete::preview(it, path, &from_value(arguments).unwrap()),
            _ => panic!("no tool {tool}"),
        }
    }

    #[track_caller]
    fn ok(&self, tool: &str, arguments: Value) -> String {
        let result = self.call(tool, arguments).unwrap();
        assert!(result.len() <= 50_000 || tool.starts_with("preview"), "{} bytes", result.len());
        result
    }

    #[track_caller]
    fn fails(&self, tool: &str, arguments: Value, wanted: &str) {
        let said = self.call(tool, arguments).unwrap_err().to_string();
        assert!(said.contains(wanted) && !said.contains(self.root.to_str().unwrap()), "{said}");
    }
}

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// A made-up private key of ten lines.
fn private_key() -> String {
    let body = "bWFkZSB1cCBmb3IgYSB0ZXN0IGFuZCBvZiBubyB1c2UgdG8gYW55b25lIGF0IGFs\n".repeat(8);
    format!("-----BEGIN {0}-----\n{body}-----END {0}-----\n", "PRIVATE KEY")
}
