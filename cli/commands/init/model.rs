//! Looks for a model in the environment and on disk, and makes no request.

use std::env;
use std::path::{Path, PathBuf};

use flyball::{Catalogue, Provider};
use serde_json::json;

/// Each provider with the variable that holds its key.
const HOSTED: [(Provider, &str); 6] = [
    (Provider::Anthropic, "ANTHROPIC_API_KEY"),
    (Provider::OpenAiResponses, "OPENAI_API_KEY"),
    (Provider::Gemini, "GEMINI_API_KEY"),
    (Provider::OpenRouter, "OPENROUTER_API_KEY"),
    (Provider::Mistral, "MISTRAL_API_KEY"),
    (Provider::DeepSeek, "DEEPSEEK_API_KEY"),
];

/// The keys of `[model]`, and how they were chosen.
pub(super) fn find() -> (String, String) {
    let is_set = |name: &str| env::var_os(name).is_some_and(|key| !key.is_empty());
    let suggested =
        |(provider, key)| Some((provider, key, Catalogue::built_in().suggestion(provider)?));
    if let Some((provider, key, name)) =
        HOSTED.into_iter().filter(|(_, key)| is_set(key)).find_map(suggested)
    {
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
    // `locality` is left out, since it would still hold after a change to a hosted model.
    let rest = "context_tokens = 32768      # Ollama sets memory aside for all of it\n\
                timeout = \"10m\"             # a small machine may take long to read a large prompt";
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
    // Ollama relays a model whose name ends in `cloud` to a remote server, so that model is not local.
    let usable = dated.filter(|(_, name)| !name.contains("embed") && !name.ends_with("cloud"));
    usable.max().map(|(_, name)| name)
}
