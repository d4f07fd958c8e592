//! The tools of a help desk. Here they only print, and return made-up data in place of a shop's
//! systems.

use flyball::{Context, Error, Job, Manifest, SideEffect, Tool};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

#[derive(Deserialize, JsonSchema)]
struct Customer {
    email: String,
}

#[derive(Deserialize, JsonSchema)]
struct Refund {
    email: String,
    order: u32,
    amount: f64,
}

#[derive(Deserialize, JsonSchema)]
struct Reply {
    text: String,
}

/// Adds the help desk's tools to `job`. `act` stands in for the payment and mail services.
pub(crate) fn equip(
    job: Job,
    act: impl Fn(String) + Copy + Send + Sync + 'static,
) -> Result<Job, Error> {
    let manifest = Manifest::new("find_orders", SideEffect::Read, "Lists a customer's orders.");
    let find = Tool::new(manifest, async |_, Customer { email }| {
        Ok(
            json!({ "email": email, "orders": [{ "order": 7, "paid": 19 }, { "order": 8, "paid": 240 }] }),
        )
    })?;

    let mut manifest = Manifest::new("refund", SideEffect::Write, "Pays an amount back.");
    // A payment service that is given the call's key pays once, also if a crash repeats the call.
    (manifest.idempotent, manifest.max_calls_per_turn) = (true, 2);
    let refund =
        Tool::new(manifest, move |call: Context, Refund { email, order, amount }| async move {
            act(format!(
                "refund {amount} to {email} for order {order}, with the key {}",
                call.key()
            ));
            Ok("Refunded.")
        })?;

    // The model names no address, so the ticket's text cannot send a reply elsewhere.
    let manifest = Manifest::new("reply", SideEffect::Write, "Answers the ticket's sender.");
    let reply = Tool::new(manifest, move |call: Context, Reply { text }| async move {
        act(format!("reply to the sender of {}: {text}", call.job()));
        Ok("Sent.")
    })?;
    Ok(job.tool(find).tool(refund).tool(reply))
}
