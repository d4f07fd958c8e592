//! The plan that a model keeps.

use serde_json::json;

use super::*;
use crate::site::Site;

#[tokio::test]
async fn a_plan_outlasts_a_compaction_and_is_shown() {
    let plan = json!([{ "step": "Find it", "status": "completed" }, { "step": "Mend\nit", "status": "in_progress" }]);
    let model = Acting::new(move |request, n| match n {
        _ if request.tools().is_empty() => says("A summary."),
        0 => calls("update_plan", json!({ "plan": plan })),
        1..4 => calls("echo", json!({ "text": format!("{n} ").repeat(2000) })),
        4 => Err(ModelError::ContextFull("too long".into())),
        _ => says("Done."),
    });
    let site = Site::new();
    site.supervisor()
        .await
        .run(job(&model, &[]).workspace(site.workspace()).id("j"))
        .await
        .unwrap();
    let (last, wanted) = (model.requests().pop().unwrap(), "[x] Find it\n[>] Mend it");
    assert!(last.messages()[1].text().contains(wanted), "{:?}", last.messages());
    assert_eq!(site.flyball(&["show", "j", "--json"]).exits(0).last()["plan"], wanted);
    assert!(site.flyball(&["show", "j"]).exits(0).out.contains("[>] Mend it"));
}
