//! What was spent on models: over time, or by job name, model, scope or job.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use axum::Json;
use axum::extract::{Query, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use flyball_actors::record::service::{JobSpend, ScopeSpend};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{ApiState, Problem, SharedApi};

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Grouping {
    Name,
    Model,
    Scope,
    Job,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Format {
    Json,
    Csv,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct SpendingQuery {
    /// The start of the period, which is rounded down to a quarter of an hour. By default, 30 days ago.
    #[param(value_type = Option<String>, format = DateTime)]
    since: Option<Timestamp>,
    /// The end of the period, which is rounded up.
    #[param(value_type = Option<String>, format = DateTime)]
    until: Option<Timestamp>,
    /// What to sum by, in the place of time.
    #[param(inline)]
    by: Option<Grouping>,
    /// With `by`, only the jobs of this name.
    name: Option<String>,
    /// With `by`, only the requests to this model.
    model: Option<String>,
    /// With `by`, only the jobs of this scope. An empty one means those that have none.
    scope: Option<String>,
    #[param(inline)]
    format: Option<Format>,
}

/// What was spent in a quarter of an hour, or by one group.
#[derive(Default, Serialize, ToSchema)]
struct Quarter {
    /// Without `by`, the start of the quarter of an hour.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    start: Option<Timestamp>,
    /// With `by`, the name, model, scope or job. The sum of the jobs that are no longer stored has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<String>,
    /// With `by=job`, the job's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    requests: u64,
    input_tokens: u64,
    output_tokens: u64,
    cost_usd: f64,
}

impl From<ScopeSpend> for Quarter {
    fn from(ScopeSpend { requests, input_tokens, output_tokens, cost_usd }: ScopeSpend) -> Self {
        Self { requests, input_tokens, output_tokens, cost_usd, ..Self::default() }
    }
}

#[derive(Serialize, ToSchema)]
pub(super) struct Spending {
    items: Vec<Quarter>,
}

/// Tells what was spent, over time or by groups. Times and groups with no request are left out.
#[utoipa::path(get, path = "/api/v1/spending", tag = "service", operation_id = "show_spending", params(SpendingQuery),
    responses((status = 200, description = "The sums: the oldest or the dearest first.",
        content((Spending = "application/json"), (String = "text/csv")))))]
pub(super) async fn spending(
    State(api): SharedApi,
    Query(wanted): Query<SpendingQuery>,
) -> Result<Response, Problem> {
    let since =
        wanted.since.unwrap_or_else(|| Timestamp::now() - SignedDuration::from_hours(30 * 24));
    let (times, _turn) = (since..wanted.until.unwrap_or(Timestamp::MAX), api.long_read().await);
    let mut items = Vec::new();
    match wanted.by {
        Some(by) => items = api.spending_by(by, times, &wanted).await?,
        None if wanted.is_narrowed() => {
            return Err(Problem::bad_request("`name`, `model` and `scope` need `by`"));
        }
        None => {
            let add = |start, spent: ScopeSpend| {
                items.push(Quarter { start: Some(start), ..spent.into() })
            };
            api.journal().each_spend(times, add).await?;
        }
    }
    Ok(match wanted.format {
        Some(Format::Csv) => {
            ([(header::CONTENT_TYPE, "text/csv; charset=utf-8")], csv(wanted.by, &items))
                .into_response()
        }
        Some(Format::Json) | None => Json(Spending { items }).into_response(),
    })
}

impl SpendingQuery {
    fn is_narrowed(&self) -> bool {
        self.name.is_some() || self.model.is_some() || self.scope.is_some()
    }
}

impl ApiState {
    async fn spending_by(
        &self,
        by: Grouping,
        times: Range<Timestamp>,
        wanted: &SpendingQuery,
    ) -> Result<Vec<Quarter>, Problem> {
        // The whole is read first, so that a request which ends meanwhile is not taken for a removed job's.
        let (mut whole, mut stored, mut jobs) =
            (ScopeSpend::default(), ScopeSpend::default(), HashMap::new());
        self.journal().each_spend(times.clone(), |_, spent| whole.add(&spent)).await?;
        self.journal()
            .each_job(|job| _ = jobs.insert(job.id, (job.name, job.scope.unwrap_or_default())))
            .await?;
        let mut groups = BTreeMap::<String, ScopeSpend>::new();
        let fits =
            |only: &Option<String>, value: &String| only.as_ref().is_none_or(|it| it == value);
        let add = |id: &str, row: JobSpend| {
            let Some((name, scope)) = jobs.get(id) else { return };
            for (model, spent) in &row.by_model {
                stored.add(spent);
                let key = match by {
                    Grouping::Name => name,
                    Grouping::Model => model,
                    Grouping::Scope => scope,
                    Grouping::Job => id,
                };
                if fits(&wanted.name, name)
                    && fits(&wanted.model, model)
                    && fits(&wanted.scope, scope)
                {
                    groups.entry(key.into()).or_default().add(spent);
                }
            }
        };
        self.journal().each_job_spend(times, add).await?;
        let mut items = Vec::from_iter(groups.into_iter().map(|(key, spent)| {
            let name =
                jobs.get(&key).filter(|_| matches!(by, Grouping::Job)).map(|it| it.0.clone());
            Quarter { key: Some(key), name, ..spent.into() }
        }));
        let tokens = |it: &Quarter| it.input_tokens.saturating_add(it.output_tokens);
        items.sort_by(|a, b| b.cost_usd.total_cmp(&a.cost_usd).then(tokens(b).cmp(&tokens(a))));
        let removed = ScopeSpend {
            requests: whole.requests.saturating_sub(stored.requests),
            input_tokens: whole.input_tokens.saturating_sub(stored.input_tokens),
            output_tokens: whole.output_tokens.saturating_sub(stored.output_tokens),
            cost_usd: (whole.cost_usd - stored.cost_usd).max(0.0),
        };
        items.extend((removed.requests > 0 && !wanted.is_narrowed()).then(|| removed.into()));
        Ok(items)
    }
}

fn csv(by: Option<Grouping>, items: &[Quarter]) -> String {
    let first = match by {
        None => "start",
        Some(Grouping::Name) => "name",
        Some(Grouping::Model) => "model",
        Some(Grouping::Scope) => "scope",
        Some(Grouping::Job) => "job,name",
    };
    // A spreadsheet needs the mark to read the file as UTF-8.
    let mut text = format!("\u{feff}{first},requests,input_tokens,output_tokens,cost_usd\r\n");
    for Quarter { start, key, name, requests, input_tokens, output_tokens, cost_usd } in items {
        text += &start
            .map_or_else(|| cell(key.as_deref().unwrap_or("(removed jobs)")), |it| it.to_string());
        if matches!(by, Some(Grouping::Job)) {
            text.extend([",", &cell(name.as_deref().unwrap_or_default())]);
        }
        text += &format!(",{requests},{input_tokens},{output_tokens},{cost_usd:.6}\r\n");
    }
    text
}

/// `text` in quotes. It gets an apostrophe if a spreadsheet could take it for a formula or a number.
fn cell(text: &str) -> String {
    let is_plain = text.chars().next().is_none_or(|it| it.is_alphabetic() || it == '(');
    format!("\"{}{}\"", if is_plain { "" } else { "'" }, text.replace('"', "\"\""))
}
