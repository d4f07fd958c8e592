//! Imports run one way: between the folders of a crate as `docs/architecture.md` orders them, and
//! between the files of a folder.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use regex::Regex;

const CRATES: [&str; 5] = ["policies/src", "actors/src", "runtime/src", "cluster/src", "cli"];

/// A module's or an item's path from its crate's root.
type Route = Vec<String>;

/// What each module of one crate imports from that crate, with the name under which it does.
struct Imports(BTreeMap<Route, Vec<(Route, String)>>);

impl Imports {
    fn of(folder: &str) -> Self {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
        let files = ignore::Walk::new(&root).map(|it| it.unwrap().into_path());
        let sources = files.filter(|it| it.extension().is_some_and(|it| it == "rs")).map(|file| {
            let name = file.strip_prefix(&root).unwrap().with_extension("");
            (name.to_string_lossy().into_owned(), fs::read_to_string(file).unwrap())
        });
        Self::parse(sources)
    }

    /// Reads files, each given by its path without `.rs`. Tests may import anything.
    fn parse(sources: impl IntoIterator<Item = (String, String)>) -> Self {
        let comment = Regex::new("//.*").unwrap();
        let import = Regex::new(r"\buse\s+([^;]+);|\b((?:crate|super)(?:::\w+)+)").unwrap();
        let mut all = BTreeMap::new();
        for (name, source) in sources {
            let parts = name.split('/').filter(|it| !["mod", "lib", "main"].contains(it));
            let module: Route = parts.map(str::to_owned).collect();
            if module.iter().any(|it| it.ends_with("tests") || it == "stub" || it == "fuzz") {
                continue;
            }
            let code =
                comment.replace_all(source.split("#[cfg(test)]\nmod tests {").next().unwrap(), "");
            let trees =
                import.captures_iter(&code).map(|it| it.get(1).or(it.get(2)).unwrap().as_str());
            let resolved = trees.flat_map(leaves).filter_map(|leaf| {
                let (path, alias) =
                    leaf.split_once(" as ").unwrap_or((&leaf, leaf.rsplit("::").next()?));
                let first = path.split("::").next()?;
                let is_local = ["crate", "super", "self"].contains(&first)
                    || code.contains(&format!("mod {first};"));
                let route = path.split("::").fold(module.clone(), |mut route, part| {
                    match part {
                        "crate" => route.clear(),
                        "super" => _ = route.pop(),
                        "self" => {}
                        name => route.push(name.to_owned()),
                    }
                    route
                });
                is_local.then(|| (route, alias.to_owned()))
            });
            all.insert(module.clone(), resolved.collect());
        }
        Self(all)
    }

    /// The module that defines an item, behind any re-exports.
    fn home(&self, item: &[String]) -> Route {
        let depth =
            (0..=item.len()).rfind(|depth| self.0.contains_key(&item[..*depth])).unwrap_or(0);
        let (module, rest) = item.split_at(depth);
        let mut imports = self.0.get(module).into_iter().flatten();
        match imports.find(|(source, name)| {
            Some(name) == rest.first() && !source.starts_with(&item[..=depth])
        }) {
            Some((source, _)) => self.home(source),
            None => module.to_vec(),
        }
    }

    /// Each import between two files or folders that lie side by side.
    fn edges(&self) -> BTreeSet<(Route, Route)> {
        let all = self
            .0
            .iter()
            .flat_map(|(from, items)| items.iter().map(move |it| (from, self.home(&it.0))));
        all.filter_map(|(from, to)| {
            let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
            Some((from.get(..=shared)?.to_vec(), to.get(..=shared)?.to_vec()))
        })
        .collect()
    }

    /// The imports that lie on a cycle.
    fn cycles(&self) -> Vec<String> {
        let mut edges = self.edges();
        loop {
            let before = edges.clone();
            edges.retain(|(from, to)| {
                before.iter().any(|it| it.1 == *from) && before.iter().any(|it| it.0 == *to)
            });
            if edges == before {
                return edges
                    .iter()
                    .map(|(from, to)| format!("{} > {}", from.join("/"), to.join("/")))
                    .collect();
            }
        }
    }

    /// The imports between top folders that go against `order`, such as `a > (b | c) > d`.
    fn against(&self, order: &str) -> Vec<String> {
        let rank = |name: &str| {
            order.split('>').position(|it| it.split([' ', '|', '(', ')']).any(|it| it == name))
        };
        let top = self.edges().into_iter().filter(|(from, _)| from.len() == 1);
        top.filter(|(from, to)| {
            rank(&from[0]).zip(rank(&to[0])).is_none_or(|(from, to)| from >= to)
        })
        .map(|(from, to)| format!("{} > {}", from[0], to[0]))
        .collect()
    }
}

/// The paths in a `use` tree, each written out.
fn leaves(tree: &str) -> Vec<String> {
    let Some((start, rest)) = tree.trim().split_once('{') else {
        return vec![tree.trim().to_owned()];
    };
    let mut depth = 0;
    let branches =
        rest.trim_end_matches(|it| it != '}').strip_suffix('}').unwrap_or_default().split(|it| {
            depth += i32::from(it == '{') - i32::from(it == '}');
            it == ',' && depth == 0
        });
    branches
        .filter(|it| !it.trim().is_empty())
        .flat_map(leaves)
        .map(|it| format!("{start}{it}"))
        .collect()
}

#[test]
fn no_files_or_folders_import_each_other_in_a_circle() {
    for folder in CRATES {
        let imports = Imports::of(folder);
        assert!(!imports.edges().is_empty(), "{folder}");
        assert_eq!(imports.cycles(), [""; 0], "{folder}");
    }
}

#[test]
fn folders_import_in_the_order_that_the_manual_gives() {
    let manual = include_str!("../../docs/architecture.md");
    for folder in ["actors/src", "runtime/src"] {
        let order = manual.lines().find_map(|line| line.strip_prefix(folder)).unwrap();
        assert_eq!(Imports::of(folder).against(order), [""; 0], "{folder}");
    }
}

#[test]
fn an_import_is_seen_through_groups_and_re_exports() {
    let imports = Imports::parse(
        [
            ("lib", "mod a; mod b; mod c; pub use a::{one::Thing as Named};"),
            ("a/mod", "pub mod one;"),
            ("a/one", "use crate::{b::{self, Other}, c};"),
            ("b", "fn make() -> crate::Named {}"),
            ("c", "// crate::a\n#[cfg(test)]\nmod tests { use crate::a; }"),
        ]
        .map(|(name, source)| (name.to_owned(), source.to_owned())),
    );
    assert_eq!(imports.cycles(), ["a > b", "b > a"]);
    assert_eq!(imports.against("a > (b | c)"), ["b > a"]);
    assert_eq!(imports.against("b > a"), ["a > b", "a > c"]);
}
