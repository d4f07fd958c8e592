//! Turns a job's `[schedule]` into a Temporal schedule.

use std::time::Duration;

use flyball::{Error, Fault, Job, OnMissed, OnOverlap};
use flyball_policies::schedule::GRACE;
use temporalio_client::grpc::WorkflowService;
use temporalio_client::tonic::{Code, IntoRequest};
use temporalio_common::protos::temporal::api::enums::v1::ScheduleOverlapPolicy;
use temporalio_common::protos::temporal::api::schedule::v1::{
    Schedule, ScheduleAction, SchedulePolicies, ScheduleSpec, schedule_action,
};
use temporalio_common::protos::temporal::api::workflow::v1::NewWorkflowExecutionInfo;
use temporalio_common::protos::temporal::api::workflowservice::v1::{
    CreateScheduleRequest, DeleteScheduleRequest, UpdateScheduleRequest,
};

use crate::client::Cluster;
use crate::envelope::token;
use crate::temporal::{failure, unless};

const A_YEAR: Duration = Duration::from_hours(365 * 24);

impl Cluster {
    /// Makes or replaces the schedule that has `job`'s id. The id of each job that it starts is that id followed
    /// by the time.
    pub async fn schedule(&self, job: &Job) -> Result<(), Error> {
        let none =
            || Fault::new("schedule", "the job has none; give it a `[schedule]` with a `cron`");
        let own = job.settings.schedule.as_ref().ok_or_else(none)?;
        let start = self.starting(job, None)?;
        let spec = ScheduleSpec {
            cron_string: patterns(&own.cron)?,
            timezone_name: own.timezone.clone(),
            ..Default::default()
        };
        let unknown =
            |key, value| Error::from(Fault::new(key, format!("Temporal has no `{value}`")));
        let overlap = match own.on_overlap {
            OnOverlap::Skip => ScheduleOverlapPolicy::Skip,
            OnOverlap::Wait => ScheduleOverlapPolicy::BufferOne,
            OnOverlap::Replace => ScheduleOverlapPolicy::CancelOther,
            OnOverlap::Allow => ScheduleOverlapPolicy::AllowAll,
            other => return Err(unknown("schedule.on_overlap", other.as_str())),
        };
        let catch_up = match own.on_missed {
            OnMissed::RunOnce => A_YEAR,
            OnMissed::Skip => GRACE.unsigned_abs(),
            other => return Err(unknown("schedule.on_missed", other.as_str())),
        };
        let (namespace, schedule_id) = (start.namespace, start.workflow_id.clone());
        let action = schedule_action::Action::StartWorkflow(NewWorkflowExecutionInfo {
            workflow_id: start.workflow_id,
            workflow_type: start.workflow_type,
            task_queue: start.task_queue,
            input: start.input,
            memo: start.memo,
            ..Default::default()
        });
        let schedule = Some(Schedule {
            spec: Some(spec),
            action: Some(ScheduleAction { action: Some(action) }),
            policies: Some(SchedulePolicies {
                overlap_policy: overlap.into(),
                catchup_window: catch_up.try_into().ok(),
                ..Default::default()
            }),
            state: None,
        });
        let create = CreateScheduleRequest {
            namespace,
            schedule_id,
            schedule,
            request_id: token()?,
            ..Default::default()
        };
        let mut client = self.temporal.client.clone();
        match WorkflowService::create_schedule(&mut client, create.clone().into_request()).await {
            Err(status) if status.code() == Code::InvalidArgument => {
                Err(Fault::new("schedule", format!("Temporal refuses it: {}", status.message()))
                    .into())
            }
            Err(status) if status.code() == Code::AlreadyExists => {
                let CreateScheduleRequest { namespace, schedule_id, schedule, request_id, .. } =
                    create;
                let update = UpdateScheduleRequest {
                    namespace,
                    schedule_id,
                    schedule,
                    request_id,
                    ..Default::default()
                };
                Ok(client
                    .update_schedule(update.into_request())
                    .await
                    .map(drop)
                    .map_err(failure)?)
            }
            created => Ok(created.map(drop).map_err(failure)?),
        }
    }

    /// Removes a schedule, and tells whether there was one. Its jobs go on.
    pub async fn unschedule(&self, id: &str) -> Result<bool, Error> {
        let (namespace, schedule_id) = (self.temporal.namespace.clone(), id.into());
        let request = DeleteScheduleRequest { namespace, schedule_id, ..Default::default() };
        let removed = self.temporal.client.clone().delete_schedule(request.into_request()).await;
        Ok(unless(Code::NotFound, removed)?.is_some())
    }
}

/// Translates a cron pattern into the patterns that name the same times to Temporal.
///
/// Temporal takes a sixth field for the year, and requires both the day and the weekday to match where cron
/// requires either.
fn patterns(cron: &str) -> Result<Vec<String>, Fault> {
    let cron = cron.to_uppercase().replace('?', "*");
    let (second, [minute, hour, day, month, weekday]) =
        match cron.split_whitespace().collect::<Vec<_>>()[..] {
            [a, b, c, d, e] => ("0", [a, b, c, d, e]),
            [second, a, b, c, d, e] => (second, [a, b, c, d, e]),
            _ => return Ok(vec![cron.to_lowercase()]),
        };
    if day.contains(['L', 'W']) || weekday.contains(['L', '#', '+']) {
        return Err(Fault::new("schedule.cron", "Temporal has no `L`, `W`, `#` or `+`"));
    }
    let pattern = |day, weekday| format!("{second} {minute} {hour} {day} {month} {weekday} *");
    Ok(match (day, weekday) {
        ("*", _) | (_, "*") => vec![pattern(day, weekday)],
        _ => vec![pattern(day, "*"), pattern("*", weekday)],
    })
}
