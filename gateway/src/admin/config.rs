//! The API for routes and policies.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use axum::{Json, Router};
use serde_json::Value;

use super::Shared;
use super::reply::{Failure, Object, status};
use crate::control::{Action, ChangeError, Collection, Control, Edit};

pub fn routes() -> Router<Arc<Control>> {
    Router::new()
        .route("/api/routes", list(Collection::Routes).post(create_route))
        .route("/api/routes/{name}", item(Collection::Routes))
        .route("/api/policies", list(Collection::Policies))
        .route("/api/policies/{name}", item(Collection::Policies))
        .route("/api/config/export", get(export))
        .route("/api/config/reload", post(reload))
}

fn list(collection: Collection) -> MethodRouter<Arc<Control>> {
    get(async move |State(control): Shared| {
        Json(collection.of(&control.snapshot().config.document)).into_response()
    })
}

fn item(collection: Collection) -> MethodRouter<Arc<Control>> {
    get(move |control, name| show(collection, control, name))
        .put(move |control, name, body| replace(collection, control, name, body))
        .delete(move |control, name| delete(collection, control, name))
}

async fn show(
    collection: Collection,
    State(control): Shared,
    Path(name): Path<String>,
) -> Result<Json<Value>, Failure> {
    let config = &control.snapshot().config;
    let index = collection
        .position(config, &name)
        .ok_or_else(Failure::not_found)?;
    Ok(Json(collection.of(&config.document)[index].clone()))
}

async fn create_route(State(control): Shared, Object(route): Object) -> Result<Response, Failure> {
    // Validation refuses a route with no name.
    let name = match route.get("name") {
        Some(Value::String(name)) => name.clone(),
        Some(name @ (Value::Number(_) | Value::Bool(_))) => name.to_string(),
        _ => String::new(),
    };
    let (collection, action) = (Collection::Routes, Action::Create(route.into()));
    control
        .edit(Edit {
            collection,
            name,
            action,
        })
        .await?;
    Ok((StatusCode::CREATED, status("created")).into_response())
}

async fn replace(
    collection: Collection,
    State(control): Shared,
    Path(name): Path<String>,
    Object(mut item): Object,
) -> Result<Json<Value>, Failure> {
    item.shift_insert(0, "name".to_owned(), name.clone().into());
    let action = Action::Replace(item.into());
    control
        .edit(Edit {
            collection,
            name,
            action,
        })
        .await?;
    Ok(status("updated"))
}

async fn delete(
    collection: Collection,
    State(control): Shared,
    Path(name): Path<String>,
) -> Result<Json<Value>, Failure> {
    let action = Action::Delete;
    control
        .edit(Edit {
            collection,
            name,
            action,
        })
        .await?;
    Ok(status("deleted"))
}

async fn export(State(control): Shared) -> Result<Response, Failure> {
    let yaml =
        serde_yaml::to_string(&control.snapshot().config.document).map_err(Failure::internal)?;
    Ok(([(CONTENT_TYPE, "application/yaml")], yaml).into_response())
}

async fn reload(State(control): Shared) -> Result<Json<Value>, Failure> {
    match control.reload("the admin API").await {
        Ok(()) => Ok(status("reloaded")),
        Err(ChangeError::Invalid(rejection)) => Err(Failure::rejected(
            StatusCode::INTERNAL_SERVER_ERROR,
            &rejection,
        )),
        Err(error) => Err(error.into()),
    }
}
