//! The HTTP interface.

use std::fmt::Display;
use std::num::NonZero;
use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use pdc_sentences::{Tokens, Vocabulary};
use serde::{Deserialize, Serialize};

use crate::batcher::{Batcher, Refusal};
use crate::deployment::Deployment;

/// Room for the longest text, with every character escaped.
const MAX_BODY_BYTES: usize = 16 << 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Question {
    text: String,
}

#[derive(Serialize)]
struct Answer {
    /// Vectors from different artifacts may not be comparable.
    generation: u64,
    embedding: Vec<f32>,
}

#[derive(Serialize)]
struct Reloaded {
    generation: u64,
}

type Failure = (StatusCode, String);

struct Service {
    vocabulary: Vocabulary,
    deployment: Arc<Deployment>,
    batcher: Batcher<Tokens, Result<Answer, Failure>>,
}

pub fn router(
    vocabulary: Vocabulary,
    deployment: Deployment,
    queue: NonZero<usize>,
    max_batch: NonZero<usize>,
) -> Router {
    let deployment = Arc::new(deployment);
    let shared = deployment.clone();
    let batcher = Batcher::new(queue, max_batch, move |batch| answer(&shared, batch));
    Router::new()
        .route("/embed", post(embed))
        .route("/reload", post(reload))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(Arc::new(Service { vocabulary, deployment, batcher }))
}

fn answer(deployment: &Deployment, batch: &[Tokens]) -> Vec<Result<Answer, Failure>> {
    let release = deployment.current();
    let generation = release.generation;
    match release.encoder.embed(batch) {
        Ok(vectors) => {
            vectors.into_iter().map(|embedding| Ok(Answer { generation, embedding })).collect()
        }
        Err(error) => batch.iter().map(|_| Err(fault(&error))).collect(),
    }
}

async fn embed(
    State(service): State<Arc<Service>>,
    Json(question): Json<Question>,
) -> Result<Json<Answer>, Failure> {
    // Refused here, a bad text cannot fail the batch that it would have joined.
    let tokens = service.vocabulary.tokens(&question.text);
    let tokens = tokens.map_err(|error| (StatusCode::UNPROCESSABLE_ENTITY, error.to_string()))?;
    let answer = service.batcher.submit(tokens).map_err(|refusal| match refusal {
        Refusal::Full => (StatusCode::SERVICE_UNAVAILABLE, "the queue is full: try again".into()),
        Refusal::Stopped => fault("the model's thread has stopped"),
    })?;
    answer.await.map_err(fault)?.map(Json)
}

/// It takes no path: an artifact is native code, so no client may choose one.
async fn reload(State(service): State<Arc<Service>>) -> Result<Json<Reloaded>, Failure> {
    let loading = tokio::task::spawn_blocking(move || service.deployment.reload());
    let generation = loading.await.map_err(fault)?.map_err(fault)?;
    Ok(Json(Reloaded { generation }))
}

fn fault(cause: impl Display) -> Failure {
    (StatusCode::INTERNAL_SERVER_ERROR, cause.to_string())
}
