//! Puts values back for the placeholders in a call, where that is allowed.

use std::io::Read;
use std::sync::Arc;

use flyball_policies::placeholder::{Destination, Placeholders, Refusal};
use serde_json::Value;

use super::Gate;
use crate::ending::Halt;
use crate::tool::Call;

/// No file tool works on a larger file.
const MAX_FILE_BYTES: u64 = 32 << 20;

impl Gate {
    /// Gives `call` the arguments to run with, if they differ from those that were written.
    pub(super) async fn restore(&self, call: &Arc<Call>) -> Result<Result<(), Refusal>, Halt> {
        // What the driver serves stays within the job, where a placeholder keeps its meaning.
        if call.tool.tool.executor.lasting().is_some() {
            return Ok(Ok(()));
        }
        let (revealed, used) = match self.reveal(call) {
            Ok(revealed) => revealed,
            Err(refusal) => return Ok(Err(refusal)),
        };
        if !used.is_empty() {
            call.revealed.get_or_init(|| used);
            call.restored.get_or_init(|| revealed);
            return Ok(Ok(()));
        }
        let (log, texts) = (&self.run.log, call.tool.tool.executor.file_texts());
        let (in_text, elsewhere) = log.redacting(|redactor| {
            let (job, fields) =
                (&*redactor.placeholders(), call.arguments.as_object().into_iter().flatten());
            let (text, other): (Vec<_>, Vec<_>) =
                fields.partition(|(name, _)| texts.contains(&name.as_str()));
            let first =
                |fields: Vec<_>| fields.into_iter().find_map(|field| first_in_field(job, field));
            (first(text), first(other))
        });
        let path = match (in_text, elsewhere, call.paths.first()) {
            (None, None, _) => return Ok(Ok(())),
            (_, None, Some(path)) => path.clone(),
            (_, Some(name), _) | (Some(name), ..) => return Ok(Err(Refusal::NotAFileTool(name))),
        };
        let (workspace, file) = (call.tool.workspace.clone(), call.name_of(&path));
        let in_workspace = path.starts_with(workspace.boundary().workspace());
        let content = tokio::task::spawn_blocking(move || {
            let mut bytes = Vec::new();
            // A file that cannot be read holds no value, and the tool will say what is wrong with it.
            if let Ok(file) = workspace.file(&path)
                && file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).is_err()
            {
                bytes.clear();
            }
            String::from_utf8_lossy(&bytes).into_owned()
        });
        let content = content.await.map_err(Halt::failed)?;
        let to = Destination { file: &file.to_string_lossy(), content: &content, in_workspace };
        Ok(log.redacting(|redactor| {
            let mut restored = call.arguments.clone();
            for name in texts {
                if let Some(Value::String(text)) = restored.get_mut(name) {
                    *text = redactor.placeholders().restore(text, to)?.into_owned();
                }
            }
            call.restored.get_or_init(|| restored);
            Ok(())
        }))
    }

    /// The arguments after `privacy.reveal`, and the placeholders that it has replaced. None may be left.
    fn reveal(&self, call: &Call) -> Result<(Value, Vec<String>), Refusal> {
        let all = self.run.privacy.clearance.reveal.iter();
        let (mut rules, mut used) =
            (all.filter(|it| it.tool == call.subject.tool).peekable(), Vec::new());
        if rules.peek().is_none() {
            return Ok((Value::Null, used));
        }
        self.run.log.redacting(|redactor| {
            let (job, mut arguments) = (&*redactor.placeholders(), call.arguments.clone());
            rules.try_for_each(|rule| rule.apply(job, &mut arguments, &mut used))?;
            first_in(job, &arguments)
                .map_or(Ok((arguments, used)), |left| Err(Refusal::NotAFileTool(left)))
        })
    }
}

fn first_in_field(job: &Placeholders, (name, value): (&String, &Value)) -> Option<String> {
    job.first_in(name).map(|held| held.placeholder.clone()).or_else(|| first_in(job, value))
}

fn first_in(job: &Placeholders, value: &Value) -> Option<String> {
    match value {
        Value::String(text) => job.first_in(text).map(|held| held.placeholder.clone()),
        Value::Array(items) => items.iter().find_map(|item| first_in(job, item)),
        Value::Object(fields) => fields.iter().find_map(|field| first_in_field(job, field)),
        _ => None,
    }
}
