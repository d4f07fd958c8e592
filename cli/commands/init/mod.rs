//! `init`. It looks for a model in the environment and on disk, and makes no request.

use std::env;
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Args;
use serde_json::json;

use super::job_file::DEFAULT_FILE;
use crate::failure::{Done, Failure};
use crate::output::Output;

/// A provider, the variable with its key, and a model of its that can use tools.
const HOSTED: [(&str, &str, &str); 6] = [
    ("anthropic", "ANTHROPIC_API_KEY", "claude-sonnet-5-5"),
    ("openai", "OPENAI_API_KEY", "gpt-5"),
    ("gemini", "GEMINI_API_KEY", "gemini-flash-latest"),
    ("openrouter", "OPENROUTER_API_KEY", "openrouter/auto"),
    ("mistral", "MISTRAL_API_KEY", "mistral-large-latest"),
    ("deepseek", "DEEPSEEK_API_KEY", "deepseek-chat"),
];

#[derive(Args)]
pub(crate) struct Init {
    /// The file to write. It must not exist
    #[arg(value_name = "JOB.toml", default_value = DEFAULT_FILE)]
    file: PathBuf,
}

impl Init {
    pub(crate) fn run(self, out: Output) -> Done {
        let (file, (keys, found)) = (self.file.display().to_string(), model());
        File::create_new(&self.file)
            .and_then(|mut to| {
                to.write_all(include_str!("job.toml").replace("# MODEL", &keys).as_bytes())
            })
            .map_err(|error| {
                let advice = match error.kind() {
                    ErrorKind::NotFound => "make its folder first",
                    _ => "name another file",
                };
                Failure::usage(format!("cannot write {file}: {error}; {advice}"))
            })?;
        let next = format!("Wrote {file}. {found}\nSet its task, then: flyball run {file}");
        out.item(&json!({ "file": file }), &next)?;
        Ok(ExitCode::SUCCESS)
    }
}

/// The keys of `[model]`, and how they were chosen.
fn model() -> (String, String) {
    let is_set = |name: &str| env::var_os(name).is_some_and(|key| !key.is_empty());
    if let Some((provider, key, name)) = HOSTED.into_iter().find(|(_, key, _)| is_set(key)) {
        let keys = format!("provider = \"{provider}\"\nname = \"{name}\"\napi_key = \"env:{key}\"");
        return (keys, format!("It uses {name}, since {key} is set."));
    }
    let (name, found) = match pulled() {
        Some(name) => (name.clone(), format!("It uses {name}, which Ollama has.")),
        None => {
            let advice =
                "No key and no local model were found: run `ollama pull qwen3`, or change [model].";
            ("qwen3".into(), advice.into())
        }
    };
    let rest = "locality = \"local\"\ncontext_tokens = 32768      # Ollama sets memory aside for all of it";
    (format!("provider = \"ollama\"\nname = {}\n{rest}", json!(name)), found)
}

/// The chat model that Ollama has pulled last, by its files `manifests/HOST/library/NAME/TAG`.
fn pulled() -> Option<String> {
    let homes = env::home_dir().into_iter().chain(["/usr/share/ollama".into()]);
    let stores = match env::var_os("OLLAMA_MODELS") {
        Some(store) => vec![store.into()],
        None => Vec::from_iter(homes.map(|home| home.join(".ollama/models"))),
    };
    let inside =
        |folder: PathBuf| folder.read_dir().into_iter().flatten().flatten().map(|it| it.path());
    let hosts = stores.into_iter().flat_map(|store| inside(store.join("manifests")));
    let tags = hosts.flat_map(|host| inside(host.join("library"))).flat_map(inside);
    let word = |path: &Path| Some(path.file_name()?.to_str()?.to_owned());
    let dated = tags.filter_map(|tag| {
        let name = format!("{}:{}", word(tag.parent()?)?, word(&tag)?);
        Some((tag.metadata().ok()?.modified().ok()?, name))
    });
    // A name that ends in `cloud` is relayed, and so is not local.
    let usable = dated.filter(|(_, name)| !name.contains("embed") && !name.ends_with("cloud"));
    usable.max().map(|(_, name)| name)
}
