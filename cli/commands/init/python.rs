//! Python projects, in the environment that the user has for them or else in a new one.

use std::collections::BTreeSet;

use flyball::{Cache, check_toml_depth};
use toml::Value;

use super::mirrors;
use super::project::{ProjectFolder, is_on_path, is_program, names_in};

#[rustfmt::skip]
const MARKERS: &[&str] = &[
    "pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", "tox.ini", "pytest.ini", "conftest.py",
];

/// The names of extras, dependency groups and files that list what tests need, the likeliest first.
const FOR_TESTS: [&str; 4] = ["test", "tests", "testing", "dev"];

/// No more test files than this are read to tell their framework.
const MAX_TEST_FILES: usize = 50;

pub(super) fn add(folder: &mut ProjectFolder<'_>) {
    let test_files = test_files(folder);
    if test_files.is_empty() && !MARKERS.iter().any(|it| folder.has(it)) {
        return;
    }
    let text = folder.read("pyproject.toml");
    let pyproject = check_toml_depth(&text).ok().and_then(|()| toml::from_str(&text).ok());
    let pyproject = pyproject.unwrap_or_else(|| {
        folder.note(
            "pyproject.toml was left out, since it is not TOML, or is nested too deep.".into(),
        );
        Value::Table(toml::Table::new())
    });
    let requirements = requirement_files(folder);
    // The index links to the files on the second host.
    folder.uses("Python", &["pypi.org", "files.pythonhosted.org"], &[Cache::Pip]);
    mirrors::python(folder, &pyproject, &requirements);
    for command in ["python", "python3", "pytest", "pip install", "pip list", "ruff", "mypy"] {
        folder.grants(command);
    }

    let runner = runner(folder, &test_files, &requirements);
    let has_tests = runner.is_some();
    let runner = runner.unwrap_or_default();
    let environment = [".venv", "venv"]
        .into_iter()
        .find(|it| is_program(&folder.path.join(it).join("bin/python")));
    let is_uv = folder.has("uv.lock") && is_on_path("uv");
    let is_poetry = (folder.has("poetry.lock") || at(&pyproject, "tool.poetry").is_some())
        && is_on_path("poetry");
    let is_tox =
        (folder.has("tox.ini") || at(&pyproject, "tool.tox").is_some()) && is_on_path("tox");
    if is_tox {
        folder.grants("tox");
    }
    let wanted = install_arguments(folder, &pyproject, &requirements);
    let needs_pytest = runner == "-m pytest";
    let lacks_pytest = needs_pytest && !folder.read("uv.lock").contains("name = \"pytest\"");
    // Only uv reads its lock file, and the tests may fail with other versions than those in it.
    let is_locked = has_tests && folder.has("uv.lock") && !lacks_pytest;
    // Makes an environment that git ignores, and installs what the tests need.
    let new_environment = |name: &str| {
        let made = format!("python3 -m venv {name} && echo '*' > {name}/.gitignore");
        let packages = wanted.iter().map(String::as_str).chain(needs_pytest.then_some("pytest"));
        match Vec::from_iter(packages).join(" ") {
            _ if is_locked => format!(
                "{made} && {name}/bin/pip install -q uv && UV_PROJECT_ENVIRONMENT={name} {name}/bin/uv sync -q --frozen --inexact --python {name}/bin/python{}",
                uv_options(&pyproject)
            ),
            none if none.is_empty() => made,
            packages => format!("{made} && {name}/bin/pip install -q {packages}"),
        }
    };
    let test = if is_uv {
        folder.uses("uv", &[], &[Cache::Uv]);
        folder.grants_each("uv", "run sync add lock tree pip");
        let with = if lacks_pytest { " --with pytest" } else { "" };
        format!("uv run --frozen{}{with} python {runner}", uv_options(&pyproject))
    } else if is_poetry {
        folder.uses("Poetry", &[], &[]);
        folder.grants_each("poetry", "run install add lock show");
        // By default Poetry puts its environments in the home folder, which does not outlast a setup command.
        folder.sets_up_with("POETRY_VIRTUALENVS_IN_PROJECT=true poetry install --no-interaction");
        format!("poetry run python {runner}")
    } else if let Some(environment) = environment {
        // A fresh clone lacks the user's environment.
        folder.sets_up_with(&format!(
            "(test -d {environment} || ({}))",
            new_environment(environment)
        ));
        if needs_pytest && !folder.has(&format!("{environment}/bin/pytest")) {
            folder.sets_up_with(&format!("{environment}/bin/python -m pip install -q pytest"));
        }
        match folder.has(&format!("{environment}/bin/activate")) {
            true => activated(environment, &runner),
            false => format!("{environment}/bin/python {runner}"),
        }
    } else if is_tox {
        "tox -e py".into()
    } else if needs_pytest && is_on_path("pytest") && (wanted.is_empty() || is_activated()) {
        // Unlike `python -m pytest`, the program does not put the folder on Python's path.
        if is_activated() { "python -m pytest" } else { "pytest -o pythonpath=." }.into()
    } else if is_locked {
        folder.uses("uv", &[], &[Cache::Uv]);
        folder.sets_up_with(&new_environment(".venv"));
        activated(".venv", &runner)
    } else if !has_tests || (!needs_pytest && (wanted.is_empty() || is_activated())) {
        format!("python3 {runner}")
    } else {
        folder.needs("python3");
        folder.sets_up_with(&new_environment(".venv"));
        activated(".venv", &runner)
    };
    if has_tests || is_tox {
        folder.tests_with(&test);
    }
    let environment = environment.unwrap_or(".venv");
    for program in ["python", "python3", "pytest", "pip", "ruff", "mypy"] {
        folder.grants(&format!("{environment}/bin/{program}"));
    }
    for command in ["source", "."] {
        folder.grants(&format!("{command} {environment}/bin/activate"));
    }
}

/// Tests may start the project's own programs, which only activation puts on `PATH`.
fn activated(environment: &str, runner: &str) -> String {
    format!(". {environment}/bin/activate && python {runner}")
}

/// Whether the user works in an environment of their own, which then has the dependencies.
fn is_activated() -> bool {
    let is_conda = std::env::var("CONDA_DEFAULT_ENV").is_ok_and(|name| name != "base");
    is_conda || std::env::var_os("VIRTUAL_ENV").is_some()
}

/// The value at a dotted key.
fn at<'a>(table: &'a Value, key: &str) -> Option<&'a Value> {
    key.split('.').try_fold(table, |value, name| value.get(name))
}

fn test_files(folder: &ProjectFolder<'_>) -> Vec<String> {
    let is_test = |name: &String| {
        name.ends_with(".py") && (name.starts_with("test") || name.ends_with("_test.py"))
    };
    let inside = |place: &'static str| {
        let names = names_in(&folder.path.join(place)).into_iter().filter(is_test);
        names.map(move |name| format!("{place}{name}"))
    };
    ["tests/", "test/", ""].into_iter().flat_map(inside).take(MAX_TEST_FILES).collect()
}

/// `requirements.txt`, and the first file that lists what the tests need.
fn requirement_files(folder: &ProjectFolder<'_>) -> Vec<String> {
    let forms = [
        "requirements-*.txt",
        "requirements_*.txt",
        "*-requirements.txt",
        "requirements/*.txt",
        "*/requirements.txt",
    ];
    let mut for_tests = FOR_TESTS.iter().flat_map(|name| forms.map(|form| form.replace('*', name)));
    let main = Some("requirements.txt".to_owned()).filter(|file| folder.has(file));
    main.into_iter().chain(for_tests.find(|file| folder.has(file))).collect()
}

/// Python's arguments for running the tests, if there is a sign of any.
fn runner(
    folder: &mut ProjectFolder<'_>,
    test_files: &[String],
    requirements: &[String],
) -> Option<String> {
    let mut files = MARKERS.iter().copied().chain(requirements.iter().map(String::as_str));
    let names_pytest =
        ["pytest.ini", "conftest.py", "tests/conftest.py"].iter().any(|it| folder.has(it))
            || files.any(|file| folder.read(file).contains("pytest"));
    let mut is_unittest = |file: &String| {
        let text = folder.read(file);
        text.contains("unittest") && text.contains("TestCase") && !text.contains("pytest")
    };
    let only_unittest = !test_files.is_empty() && test_files.iter().all(&mut is_unittest);
    if names_pytest {
        Some("-m pytest".into())
    } else if folder.has("manage.py") {
        Some("manage.py test".into())
    } else if only_unittest {
        // Discovery from the top enters only the folders that are packages.
        let place = test_files.first()?.split_once('/').map(|(place, _)| place);
        Some(match place.filter(|place| !folder.has(&format!("{place}/__init__.py"))) {
            Some(place) => format!("-m unittest discover -s {place}"),
            None => "-m unittest discover".into(),
        })
    } else {
        (!test_files.is_empty() || folder.has("tests")).then(|| "-m pytest".into())
    }
}

/// The first extra or group for tests among those of `key`.
fn for_tests(pyproject: &Value, key: &str) -> Option<&'static str> {
    FOR_TESTS.into_iter().find(|name| at(pyproject, key).is_some_and(|it| it.get(name).is_some()))
}

/// What `uv run` needs beyond the groups that it installs by default.
fn uv_options(pyproject: &Value) -> String {
    let group = for_tests(pyproject, "dependency-groups").filter(|name| *name != "dev");
    let extra = for_tests(pyproject, "project.optional-dependencies");
    let options = [("--group", group), ("--extra", extra)].into_iter();
    options.filter_map(|(option, name)| Some(format!(" {option} {}", name?))).collect()
}

/// The arguments of `pip install` for the project and its tests. None if the tests can run as it is.
fn install_arguments(
    folder: &mut ProjectFolder<'_>,
    pyproject: &Value,
    requirements: &[String],
) -> Vec<String> {
    let mut packages = BTreeSet::new();
    // Only pip 25.1 and later reads dependency groups itself.
    let (mut groups, mut seen) =
        (Vec::from_iter(for_tests(pyproject, "dependency-groups")), Vec::new());
    while let Some(group) = groups.pop() {
        seen.push(group);
        let items = at(pyproject, "dependency-groups").and_then(|it| it.get(group)?.as_array());
        for item in items.into_iter().flatten() {
            packages.extend(item.as_str());
            let included = item.get("include-group").and_then(Value::as_str);
            groups.extend(included.filter(|it| !seen.contains(it)));
        }
    }
    let poetry_groups = ["group.test.dependencies", "group.dev.dependencies", "dev-dependencies"];
    let poetry_group =
        poetry_groups.iter().find_map(|it| at(pyproject, &format!("tool.poetry.{it}")));
    packages.extend(
        poetry_group
            .and_then(Value::as_table)
            .into_iter()
            .flat_map(|it| it.keys())
            .map(String::as_str),
    );

    let setup = folder.read("setup.py") + &folder.read("setup.cfg");
    let is_listed = |name: &&str| {
        [format!("\"{name}\":"), format!("'{name}':"), format!("\n{name} =")]
            .iter()
            .any(|it| setup.contains(it))
    };
    let extra = for_tests(pyproject, "project.optional-dependencies").or_else(|| {
        FOR_TESTS.into_iter().find(is_listed).filter(|_| setup.contains("extras_require"))
    });
    let is_filled =
        |key| at(pyproject, key).and_then(Value::as_array).is_some_and(|it| !it.is_empty());
    let is_poetry = at(pyproject, "tool.poetry").is_some();
    let is_package = folder.has("setup.py") || at(pyproject, "project").is_some() || is_poetry;
    let needs_installing = extra.is_some()
        || is_filled("project.dependencies")
        || is_filled("project.dynamic")
        || is_poetry
        || setup.contains("install_requires")
        || folder.has("src");
    let mut arguments = Vec::from_iter(requirements.iter().map(|file| format!("-r {file}")));
    if is_package && needs_installing {
        arguments.push(extra.map_or("-e .".into(), |extra| format!("-e '.[{extra}]'")));
    }
    // The package names come from the repository, so each must be one word to the shell and no option to pip.
    let packages =
        packages.into_iter().filter(|it| it.starts_with(char::is_alphanumeric) && *it != "pytest");
    arguments.extend(packages.map(|it| format!("'{}'", it.replace('\'', "\""))));
    arguments
}
