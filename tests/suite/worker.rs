//! A worker process on loopback.

use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// `GBDT_SQL` names the shell where the tests were built on another machine.
pub fn shell_path() -> String {
    std::env::var("GBDT_SQL").unwrap_or_else(|_| env!("CARGO_BIN_EXE_gbdt-sql").into())
}

pub struct Worker {
    pub url: String,
    pub process: Child,
    log: tempfile::NamedTempFile,
}

impl Worker {
    pub fn start(configure: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        let log = tempfile::NamedTempFile::new().unwrap();
        let mut command = Command::new(shell_path());
        command.args(["--worker", "0"]).env_remove("GBDT_TOKEN").env("RUST_LOG", "datafusion_gbdt=debug");
        command.stdin(Stdio::null()).stderr(log.reopen().unwrap());
        let mut worker = Self { url: String::new(), process: configure(&mut command).spawn().unwrap(), log };
        worker.url = worker.await_lines("Listening on ", 1).remove(0);
        worker
    }

    /// What follows `start`, in each line of the log that has it.
    pub fn lines(&self, start: &str) -> Vec<String> {
        let log = std::fs::read_to_string(self.log.path()).unwrap();
        let whole = log.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
        whole.filter_map(|line| Some(line.split_once(start)?.1.into())).collect()
    }

    pub fn await_lines(&self, start: &str, count: usize) -> Vec<String> {
        let give_up = Instant::now() + Duration::from_secs(120);
        while self.lines(start).len() < count {
            assert!(Instant::now() < give_up, "no '{start}' in {:?}", self.lines(""));
            std::thread::sleep(Duration::from_millis(10));
        }
        self.lines(start)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
