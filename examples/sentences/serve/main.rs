//! A web service that returns sentence embeddings.

mod batcher;
mod deployment;
mod routes;

use std::error::Error;
use std::net::SocketAddr;
use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;

use clap::Parser;
use pdc_runtime::ThreadPool;
use pdc_sentences::Vocabulary;
use tokio::net::TcpListener;

use crate::deployment::Deployment;

/// Answers `POST /embed` of {"text": "..."}, and loads the artifact again on `POST /reload`.
#[derive(Parser)]
#[command(name = "serve")]
struct Arguments {
    /// MiniLM, as `pdc compile --unpad attention_mask` wrote it. Replace it only by a rename
    artifact: PathBuf,
    /// Its tokenizer.json
    tokenizer: PathBuf,
    /// The address to listen on. Port 0 takes a free one
    #[arg(long, default_value = "127.0.0.1:3000")]
    listen: SocketAddr,
    /// The most requests in one run. 1 turns batching off
    #[arg(long, default_value = "32")]
    max_batch: NonZero<u16>,
    /// The most requests that may wait. More are refused with status 503
    #[arg(long, default_value = "256")]
    queue: NonZero<u16>,
}

/// One thread is enough for HTTP, and the model wants the cores.
#[tokio::main(flavor = "current_thread")]
async fn serve(arguments: Arguments) -> Result<(), Box<dyn Error>> {
    let Arguments { artifact, tokenizer, listen, max_batch, queue } = arguments;
    let pool = ThreadPool::new(thread::available_parallelism()?.get());
    // SAFETY: whoever starts the service chooses the path, and the help says how to replace it.
    let deployment = unsafe { Deployment::new(artifact, pool) }?;
    let vocabulary = Vocabulary::load(&tokenizer)?;
    let router = routes::router(vocabulary, deployment, queue.into(), max_batch.into());

    let listener = TcpListener::bind(listen).await;
    let listener = listener.map_err(|cause| format!("cannot listen on {listen}: {cause}"))?;
    println!("listening on {}", listener.local_addr()?);
    Ok(axum::serve(listener, router).await?)
}

fn main() -> ExitCode {
    match serve(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
