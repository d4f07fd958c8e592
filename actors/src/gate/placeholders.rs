//! Puts values back for the placeholders in a call, where that is allowed.

use std::io::Read;
use std::sync::Arc;

use flyball_policies::placeholder::{Destination, Placeholders, RestoreRefusal};
use flyball_policies::scan::Category;
use serde_json::Value;

use super::RunGate;
use super::committed::committed;
use crate::record::ending::Halt;
use crate::run::tool::{CheckedCall, FileWrite, PlaceholderUse};

/// The most that is read of the destination file. No file tool works on a larger one.
const MAX_FILE_BYTES: u64 = 32 << 20;

impl RunGate {
    /// Gives `call` the arguments to run with, if they differ from those that were written. It `is_handed` if another
    /// agent runs it.
    pub(super) async fn restore(
        &self,
        call: &Arc<CheckedCall>,
        is_handed: bool,
    ) -> Result<Result<(), RestoreRefusal>, Halt> {
        // A call that the driver serves stays within the job, where a placeholder keeps its
        // meaning.
        let (executor, log) = (&call.tool.tool.executor, &self.run.log);
        match executor.placeholder_use() {
            _ if executor.resumable().is_some() => return Ok(Ok(())),
            Some(PlaceholderUse::Answer) => return Ok(Ok(())),
            Some(PlaceholderUse::Pattern(name)) => return Ok(self.restore_pattern(call, name)),
            None => {}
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
        let texts = executor.file_write().map(FileWrite::text_arguments).unwrap_or_default();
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
            (_, Some(name), _) | (Some(name), ..) => {
                return Ok(Err(RestoreRefusal::NotAFileTool(name)));
            }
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
        // Another agent may have shown a value with changes, so it counts as a file's only while the file holds it.
        let file = if is_handed { "".into() } else { file.to_string_lossy() };
        let (mut moved, mut restored) = (Vec::new(), call.arguments.clone());
        let fields = restored.as_object_mut().into_iter().flatten();
        let fields = fields.filter(|(name, _)| texts.contains(&name.as_str()));
        let texts = Vec::from_iter(fields.flat_map(|(_, value)| strings_in(value)));
        log.redacting(|redactor| {
            for text in &texts {
                moved.extend(redactor.placeholders().held_in(text));
            }
            moved.sort_by(|a, b| a.placeholder.cmp(&b.placeholder));
            moved.dedup();
            moved.retain(|held| {
                let is_new = |value: &str| !content.contains(value) && redactor.knows_alone(value);
                in_workspace
                    && held.kind.category() == Category::Secret
                    && !held.files.iter().any(|it| *it == file)
                    && held.value.as_deref().is_some_and(is_new)
            });
        });
        let tracked = committed(call.tool.workspace.boundary(), moved).await;
        let to = Destination { file: &file, content: &content, in_workspace, tracked: &tracked };
        let done = log.redacting(|redactor| {
            for text in texts {
                *text = redactor.placeholders().restore(text, to)?.into_owned();
            }
            Ok(())
        });
        Ok(done.map(|()| _ = call.restored.get_or_init(|| restored)))
    }

    /// Lets the placeholders in the argument `name` match their values. No other argument may hold one.
    fn restore_pattern(&self, call: &CheckedCall, name: &str) -> Result<(), RestoreRefusal> {
        self.run.log.redacting(|redactor| {
            let mut others =
                call.arguments.as_object().into_iter().flatten().filter(|it| it.0 != name);
            if let Some(left) = others.find_map(|it| first_in_field(redactor.placeholders(), it)) {
                return Err(RestoreRefusal::NotAFileTool(left));
            }
            if let Some(pattern) =
                redactor.search_pattern(call.arguments[name].as_str().unwrap_or_default())?
            {
                let mut restored = call.arguments.clone();
                restored[name] = pattern.into();
                call.restored.get_or_init(|| restored);
            }
            Ok(())
        })
    }

    /// Returns the arguments after `privacy.reveal`, and the placeholders that it replaced. The
    /// call is refused if a placeholder is left.
    fn reveal(&self, call: &CheckedCall) -> Result<(Value, Vec<String>), RestoreRefusal> {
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
                .map_or(Ok((arguments, used)), |left| Err(RestoreRefusal::NotAFileTool(left)))
        })
    }
}

fn strings_in(value: &mut Value) -> Vec<&mut String> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter_mut().flat_map(strings_in).collect(),
        Value::Object(fields) => fields.values_mut().flat_map(strings_in).collect(),
        _ => Vec::new(),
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
