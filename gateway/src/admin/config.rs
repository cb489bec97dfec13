//! The API for routes and policies.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use axum::{Json, Router};
use gateway_policy::{Config, Document};
use serde_json::Value;

use super::Shared;
use super::reply::{Failure, Object, status};
use crate::control::{ChangeError, Control};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Collection {
    Routes,
    Policies,
}

impl Collection {
    fn of(self, document: &Document) -> &Vec<Value> {
        match self {
            Self::Routes => &document.routes,
            Self::Policies => &document.policies,
        }
    }

    fn of_mut(self, document: &mut Document) -> &mut Vec<Value> {
        match self {
            Self::Routes => &mut document.routes,
            Self::Policies => &mut document.policies,
        }
    }

    /// By the compiled name: the written one may be a number, or come from the environment.
    fn position(self, config: &Config, name: &str) -> Option<usize> {
        match self {
            Self::Routes => config.routes.iter().position(|route| route.name == name),
            Self::Policies => config
                .policies
                .iter()
                .position(|policy| policy.name == name),
        }
    }
}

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
    let name = route.get("name").map(|name| {
        name.as_str()
            .map_or_else(|| name.to_string(), str::to_owned)
    });
    let create = |config: &Config, document: &mut Document| match &name {
        Some(name) if Collection::Routes.position(config, name).is_some() => Err(
            ChangeError::Conflict(format!("the route {name:?} already exists")),
        ),
        _ => {
            document.routes.push(route.clone().into());
            Ok(())
        }
    };
    control.edit(create).await?;
    Ok((StatusCode::CREATED, status("created")).into_response())
}

async fn replace(
    collection: Collection,
    State(control): Shared,
    Path(name): Path<String>,
    Object(mut item): Object,
) -> Result<Json<Value>, Failure> {
    item.shift_insert(0, "name".to_owned(), name.clone().into());
    let put = |config: &Config, document: &mut Document| {
        match collection.position(config, &name) {
            Some(index) => collection.of_mut(document)[index] = item.clone().into(),
            None if collection == Collection::Policies => {
                document.policies.push(item.clone().into())
            }
            None => return Err(ChangeError::NotFound),
        }
        Ok(())
    };
    control.edit(put).await?;
    Ok(status("updated"))
}

async fn delete(
    collection: Collection,
    State(control): Shared,
    Path(name): Path<String>,
) -> Result<Json<Value>, Failure> {
    let remove = |config: &Config, document: &mut Document| {
        collection.of_mut(document).remove(
            collection
                .position(config, &name)
                .ok_or(ChangeError::NotFound)?,
        );
        Ok(())
    };
    control.edit(remove).await?;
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
