//! Looks for the project of each known toolchain in a folder.

use std::path::Path;

use super::project::{Project, ProjectFolder, names_in};
use super::{builds, node, python};

/// No more subfolders than this are searched for a project.
const MAX_SUBFOLDERS: usize = 200;

/// Subfolders that hold something other than the repository's own product.
#[rustfmt::skip]
const NOT_PRODUCTS: &[&str] = &[
    "build", "dist", "doc", "docs", "example", "examples", "node_modules", "target", "test", "tests",
    "third_party", "vendor", "venv",
];

/// Looks at `top`, and at its subfolders if it has no tests of its own.
pub(super) fn project(top: &Path) -> Project {
    let mut project = Project::default();
    look_at(&mut project, top, "");
    if project.tests.is_empty() {
        let is_product = |name: &String| {
            let is_plain = name.chars().all(|it| it.is_alphanumeric() || "._-".contains(it));
            is_plain
                && !name.starts_with(['.', '-'])
                && !NOT_PRODUCTS.contains(&name.as_str())
                && top.join(name).symlink_metadata().is_ok_and(|it| it.is_dir())
        };
        // In a home folder or a folder of checkouts, the subfolders are unrelated to each other.
        let names = if top.join(".git").exists() { names_in(top) } else { Vec::new() };
        for name in names.into_iter().filter(is_product).take(MAX_SUBFOLDERS) {
            look_at(&mut project, top, &name);
        }
    }
    project
}

fn look_at(project: &mut Project, top: &Path, name: &str) {
    let tests = project.tests.len();
    let mut folder = ProjectFolder { path: top.join(name), name, project };
    python::add(&mut folder);
    node::add(&mut folder);
    builds::add_rust(&mut folder);
    builds::add_go(&mut folder);
    builds::add_java(&mut folder);
    let has_tests = folder.project.tests.len() > tests;
    builds::add_make(&mut folder, has_tests);
}
