//! The API for experiments and the halt switch.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};

use super::Shared;
use super::reply::{Failure, Object, status};
use crate::control::Control;

pub fn routes() -> Router<Arc<Control>> {
    Router::new()
        .route("/api/experiments", get(list).post(start))
        .route("/api/experiments/{name}", get(show).delete(stop))
        .route("/api/halt", get(show_halt).post(halt).delete(resume))
}

async fn list(State(control): Shared) -> Json<Value> {
    Json(
        control
            .checked_board()
            .await
            .newest_first()
            .map(|record| record.report())
            .collect(),
    )
}

async fn show(State(control): Shared, Path(name): Path<String>) -> Result<Json<Value>, Failure> {
    Ok(Json(control.checked_board().await.find(&name)?.report()))
}

async fn start(
    State(control): Shared,
    Object(experiment): Object,
) -> Result<(StatusCode, Json<Value>), Failure> {
    control.start_experiment(experiment.into()).await?;
    Ok((StatusCode::CREATED, status("created")))
}

async fn stop(State(control): Shared, Path(name): Path<String>) -> Result<Json<Value>, Failure> {
    control.stop_experiment(&name).await?;
    Ok(status("deleted"))
}

async fn show_halt(State(control): Shared) -> Json<Value> {
    let reason = &control.board.lock().await.halt;
    Json(json!({"halted": reason.is_some(), "reason": reason}))
}

async fn halt(State(control): Shared) -> Result<Json<Value>, Failure> {
    let scope = control.halt().await?;
    Ok(Json(json!({"status": "halted", "scope": scope})))
}

async fn resume(State(control): Shared) -> Result<Json<Value>, Failure> {
    control.resume().await?;
    Ok(status("resumed"))
}
