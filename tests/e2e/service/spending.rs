//! What was spent, by groups.

use serde_json::json;

use super::served::{BEARER, Served, job};
use crate::mock::Server;
use crate::site::Site;

#[test]
fn spending_is_summed_by_name_model_scope_and_job_and_an_erased_job_keeps_only_its_sum() {
    let (site, model) = (Site::new(), Server::playing([]));
    let served = Served::on(&site, "");
    let formula = "=HYPERLINK(\"x\",1)";
    let ids = [("a", "small", "kim"), ("a", "large", "kim"), (formula, "large", "lee")].map(|(name, model_name, scope)| {
        let keys = json!({ "name": name, "model.name": model_name, "scope": scope, "model.price": { "input": 1000, "output": 0 } });
        let id = served.submit(&job(&site, &model, keys));
        served.until(&id, "completed");
        id
    });
    let sums = |query: &str| {
        let items = served.get(&format!("spending?{query}"))["items"].as_array().unwrap().clone();
        json!(Vec::from_iter(items.iter().map(|it| [&it["key"], &it["input_tokens"]])))
    };
    assert_eq!(sums("by=name"), json!([["a", 200], [formula, 100]]));
    assert_eq!(sums("by=model"), json!([["large", 200], ["small", 100]]));
    assert_eq!(sums("by=job&scope=kim&model=large"), json!([[ids[1], 100]]));
    assert_eq!(sums("by=name&until=2020-01-01T00:00:00Z"), json!([]));
    let csv = served.ask("GET /api/v1/spending?by=name&format=csv", &[BEARER], "").text;
    assert_eq!(csv.lines().last().unwrap(), r#""'=HYPERLINK(""x"",1)",1,100,10,0.100000"#);

    site.flyball(&["erase", "--scope", "lee"]).exits(0);
    assert_eq!(sums("by=scope"), json!([["kim", 200], [null, 100]]));
    // A new job of the same id does not inherit the sum.
    served
        .post(&format!("jobs?id={}", ids[2]), &job(&site, &model, json!({ "scope": "new" })))
        .is(201);
    served.until(&ids[2], "completed");
    assert_eq!(sums("by=scope&scope=new"), json!([["new", 100]]));
}
