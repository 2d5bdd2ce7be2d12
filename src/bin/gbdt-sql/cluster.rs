//! The shell as a worker, or as the process that runs SQL on workers.

use std::time::Duration;

use datafusion_gbdt::Cluster;
use tokio::net::TcpListener;

use crate::failure::Failure;
use crate::note;
use crate::shell::Shell;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterArgs {
    /// Be a worker at this address. A port alone means 127.0.0.1, and any address but loopback needs a token
    #[arg(long, value_name = "HOST:PORT", conflicts_with_all = ["command", "file", "output", "workers"])]
    pub worker: Option<String>,

    /// Run queries on these workers
    #[arg(long, value_name = "http://HOST:PORT,...", value_delimiter = ',')]
    workers: Vec<String>,

    /// The secret that the cluster shares. Other users can see a flag, but not the variable
    #[arg(long, env = "GBDT_TOKEN", hide_env_values = true)]
    token: Option<String>,

    /// How long another process may fail to answer before it counts as lost [default: 20]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..=86_400))]
    timeout: Option<u64>,
}

impl ClusterArgs {
    fn cluster(&self) -> Cluster {
        let cluster = Cluster::default().with_token(self.token.as_deref().unwrap_or_default());
        match self.timeout {
            Some(seconds) => cluster.with_timeout(Duration::from_secs(seconds)),
            None => cluster,
        }
    }

    pub fn serve(&self, address: &str, shell: &Shell) -> Result<(), Failure> {
        let port = address.trim_start_matches(':').parse::<u16>();
        let address = port.map_or_else(|_| address.into(), |port| format!("127.0.0.1:{port}"));
        let cannot_listen = |error| Failure::Error(format!("Cannot listen on {address}: {error}"));
        shell.queries.block_on(async {
            let listener = TcpListener::bind(&address).await.map_err(cannot_listen)?;
            let bound = listener.local_addr().map_err(cannot_listen)?;
            let worker = self.cluster().serve(&shell.context, listener)?;
            note(format_args!("Listening on http://{bound}"));
            Ok(worker.await?)
        })
    }

    pub fn connect(&self, shell: &Shell) -> Result<(), Failure> {
        if !self.workers.is_empty() {
            shell.queries.block_on(self.cluster().connect(&shell.context, &self.workers))?;
        }
        Ok(())
    }
}
