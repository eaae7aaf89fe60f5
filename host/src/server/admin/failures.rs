//! The endpoints for failing alarms, and for failed and parked sends.

use axum::extract::{Path, State};

use super::error::{AdminError, AdminResult};
use super::extract::Query;
use super::path::Segment;
use super::responses::Json;
use super::state::AdminState;
use crate::api::{DeadLetter, FailingAlarm, SendOptions};
use crate::common::error::ErrorCode;
use crate::common::ids::SendId;

const PAGE_SIZE: u32 = 1000;

#[derive(PartialEq)]
enum SendAction {
    Retry,
    Discard,
}

pub async fn list_failing_alarms(
    State(state): State<AdminState>,
) -> AdminResult<Json<Vec<FailingAlarm>>> {
    let alarms = state
        .deployer
        .query_catalog(|catalog| catalog.list_failing_alarms(PAGE_SIZE))
        .await?
        .into_iter()
        .map(|(object, alarm)| FailingAlarm {
            object,
            alarm: (&alarm).into(),
        })
        .collect();
    Ok(Json(alarms))
}

pub async fn list_dead_letters(
    State(state): State<AdminState>,
    Query(options): Query<SendOptions>,
) -> AdminResult<Json<Vec<DeadLetter>>> {
    let first_id = SendId(options.after.unwrap_or_default().saturating_add(1));
    let dead_letters = state
        .deployer
        .query_catalog(move |catalog| catalog.list_dead_letters(first_id, PAGE_SIZE))
        .await?;
    Ok(Json(dead_letters))
}

pub async fn retry_send(
    State(state): State<AdminState>,
    Path(Segment(id)): Path<Segment>,
) -> AdminResult<Json<()>> {
    resolve_dead_letter(&state, &id, SendAction::Retry).await
}

pub async fn discard_send(
    State(state): State<AdminState>,
    Path(Segment(id)): Path<Segment>,
) -> AdminResult<Json<()>> {
    resolve_dead_letter(&state, &id, SendAction::Discard).await
}

async fn resolve_dead_letter(
    state: &AdminState,
    id: &str,
    action: SendAction,
) -> AdminResult<Json<()>> {
    let create_not_found_error = || {
        let message = format!("there is no failed or parked send {id:.20}");
        AdminError::new(ErrorCode::NotFound, message)
    };
    let send_id = SendId(id.parse().map_err(|_| create_not_found_error())?);
    let dead_letter = state
        .deployer
        .query_catalog(move |catalog| catalog.list_dead_letters(send_id, 1))
        .await?
        .pop()
        .filter(|dead_letter| dead_letter.id == send_id.0)
        .ok_or_else(create_not_found_error)?;
    let is_retry = action == SendAction::Retry;
    if is_retry {
        state.objects.classes().check_send(
            &dead_letter.from.class,
            &dead_letter.to.class,
            &dead_letter.method,
        )?;
    }
    let was_updated = state
        .deployer
        .query_catalog(move |catalog| catalog.resolve_dead_letter(send_id, is_retry))
        .await?;
    if !was_updated {
        return Err(create_not_found_error());
    }
    // A discarded send may have blocked later sends, so both actions notify the receiver.
    let dispatcher = state.objects.dispatcher();
    dispatcher.notify_sends(&dead_letter.to, None);
    Ok(Json(()))
}
