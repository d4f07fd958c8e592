//! The ids by which an approval request and a remembered answer are tied to a call.

use serde_json::{Value, json};

use crate::record::approval::{MemoryKeys, short_digest};
use crate::run::Run;
use crate::run::tool::CheckedCall;

/// The hex digits in a request's id.
const ID_DIGITS: usize = 16;

/// The id of a call's first request, or of the one that takes the place of `replaced`.
pub(super) fn request_id(
    run: &Run,
    call: &CheckedCall,
    memory: &MemoryKeys,
    replaced: Option<&str>,
) -> String {
    let mut covered = vec![json!(run.config.key), json!(call.subject.call), json!(memory.call)];
    covered.extend(replaced.map(Value::from));
    short_digest(&covered.into())[..ID_DIGITS].to_owned()
}

pub(super) fn memory_keys(run: &Run, call: &CheckedCall) -> MemoryKeys {
    let workspace =
        run.config.first_workspace.as_deref().unwrap_or(call.tool.workspace.boundary().workspace());
    let place = (workspace, run.config.scope.as_deref());
    // The resolved paths are part of the key, so their spelling in the arguments is blanked out.
    let mut arguments = call.asked_arguments().clone();
    let spelt = Vec::from_iter(call.tool.manifest().paths_in(call.asked_arguments()));
    if spelt.len() == call.paths.len() {
        for (name, _) in spelt {
            match &mut arguments[name] {
                Value::Array(items) => {
                    items.iter_mut().filter(|it| it.is_string()).for_each(|it| *it = "".into())
                }
                text => *text = "".into(),
            }
        }
    }
    MemoryKeys::new(place, &call.subject.tool, &arguments, &call.paths)
}
