//! The service as a child process on loopback, and its clients.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use serde::Deserialize;
use tempfile::TempDir;
use ureq::Agent;

pub const CLIENTS: u64 = 32;

/// An answer that takes longer is lost.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub struct Server {
    process: Child,
    pub address: SocketAddr,
    folder: TempDir,
}

impl Server {
    pub fn start(artifact: &Path, tokenizer: &Path, flags: &[&str]) -> Server {
        let folder = tempfile::tempdir().unwrap();
        fs::copy(artifact, served_file(&folder)).unwrap();
        let mut command = Command::new(env::current_exe().unwrap().with_file_name("serve"));
        command.arg(served_file(&folder)).arg(tokenizer).args(["--listen", "127.0.0.1:0"]);
        let process = command.args(flags).stdout(Stdio::piped()).spawn();
        let mut process = process.expect("`serve` must be built too");

        let greeting = BufReader::new(process.stdout.take().unwrap()).lines().next();
        let greeting = greeting.expect("the service did not start").unwrap();
        let address = greeting.strip_prefix("listening on ").unwrap().parse().unwrap();
        Server { process, address, folder }
    }

    /// Renames a new artifact over the old, and gives the reply to the request to load it.
    pub fn deploy(&self, artifact: &[u8]) -> (u16, String) {
        let draft = self.folder.path().join("draft");
        fs::write(&draft, artifact).unwrap();
        fs::rename(draft, served_file(&self.folder)).unwrap();
        self.client().post("/reload", "")
    }

    /// As Linux counts it, with the mapped weights.
    pub fn resident_mib(&self) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
        line.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1024.0
    }

    pub fn client(&self) -> Client {
        // Under a global timeout, ureq would start a thread to resolve the address of each request.
        let config = Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false)
            .timeout_connect(Some(PATIENCE))
            .timeout_per_write(Some(PATIENCE))
            .timeout_per_read(Some(PATIENCE));
        Client { agent: config.build().into(), to: self.address }
    }

    /// Runs all the clients at once, each with its own connection and random numbers.
    pub fn with_clients<T: Send>(
        &self,
        work: impl Fn(Client, fastrand::Rng) -> T + Sync,
    ) -> Vec<T> {
        let work = &work;
        thread::scope(|scope| {
            let start =
                |seed| scope.spawn(move || work(self.client(), fastrand::Rng::with_seed(seed)));
            let clients = Vec::from_iter((0..CLIENTS).map(start));
            clients.into_iter().map(|client| client.join().unwrap()).collect()
        })
    }
}

fn served_file(folder: &TempDir) -> PathBuf {
    folder.path().join("model.pdc")
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[derive(Deserialize)]
pub struct Answer {
    pub generation: u64,
    pub embedding: Vec<f32>,
}

/// It never tries a request twice.
pub struct Client {
    agent: Agent,
    to: SocketAddr,
}

impl Client {
    pub fn post(&self, path: &str, body: impl AsRef<[u8]>) -> (u16, String) {
        let start = Instant::now();
        let request = self.agent.post(format!("http://{}{path}", self.to));
        let response = request.content_type("application/json").send(body.as_ref());
        let mut response = response.expect("an answer was lost");
        let body = response.body_mut().read_to_string().unwrap();
        assert!(start.elapsed() <= PATIENCE, "an answer came too late");
        (response.status().as_u16(), body)
    }

    /// The body of the reply to a good request.
    pub fn embed(&self, text: &str) -> String {
        let (status, body) = self.post("/embed", question(text));
        assert_eq!(status, 200, "{text:?}: {body}");
        body
    }
}

pub fn question(text: &str) -> String {
    serde_json::json!({ "text": text }).to_string()
}
