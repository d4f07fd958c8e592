//! The command `models`.

use std::process::ExitCode;

use clap::Args;
use flyball::{Catalogue, KnownModel};
use serde::Serialize;
use serde_json::json;

use super::with_state;
use crate::failure::Done;
use crate::output::{Output, tell};

#[derive(Args)]
pub(crate) struct ModelsArgs {
    /// List only the models whose provider or name holds this
    filter: Option<String>,
    /// Make the catalogue anew from a file or URL in LiteLLM's format; by default from LiteLLM's own
    #[arg(long, value_name = "SOURCE", num_args = 0..=1, default_missing_value = Catalogue::SOURCE, conflicts_with = "filter")]
    update: Option<String>,
}

#[derive(Serialize)]
struct Listed {
    #[serde(flatten)]
    model: KnownModel,
    catalogue_date: String,
}

impl ModelsArgs {
    pub(crate) async fn run(self, out: Output) -> Done {
        with_state(async |supervisor| {
            if let Some(source) = &self.update {
                let catalogue = supervisor.update_catalogue(source).await?;
                let count = catalogue.models().count();
                let text = format!("The catalogue now has {count} models.");
                out.item(&json!({ "models": count, "catalogue_date": catalogue.date() }), &text)?;
                return Ok(ExitCode::SUCCESS);
            }
            let (catalogue, filter) =
                (supervisor.catalogue()?, self.filter.unwrap_or_default().to_lowercase());
            let models = catalogue.models().filter(|it| {
                format!("{} {}", it.provider, it.name).to_lowercase().contains(&filter)
            });
            let listed = Vec::from_iter(
                models.map(|model| Listed { model, catalogue_date: catalogue.date().to_string() }),
            );
            let header =
                ["PROVIDER", "NAME", "CONTEXT", "OUTPUT", "$ IN", "$ CACHED", "$ OUT", "NOTE"];
            out.table(&listed, "No model fits.", header, |it| cells(&it.model))?;
            tell(&format!(
                "The catalogue is of {}, from LiteLLM. Prices are for a million tokens.",
                catalogue.date()
            ));
            Ok(ExitCode::SUCCESS)
        })
        .await
    }
}

fn cells(model: &KnownModel) -> [String; 8] {
    let KnownModel {
        provider, name, context_tokens, max_output_tokens, price, tiers, retires, ..
    } = model;
    let tier = tiers.first().map(|it| format!("dearer above {} tokens", it.above_tokens));
    let note = Vec::from_iter(tier.into_iter().chain(retires.map(|day| format!("retires {day}"))))
        .join("; ");
    let [input, cached, output] =
        [price.input, price.cache_read.unwrap_or(price.input), price.output]
            .map(|it| it.to_string());
    [
        provider.to_string(),
        name.clone(),
        context_tokens.to_string(),
        max_output_tokens.to_string(),
        input,
        cached,
        output,
        note,
    ]
}
