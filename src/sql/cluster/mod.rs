//! Running on several machines. `datafusion-distributed` cuts plans into stages, places them and moves their rows.
//! Added here are who may connect, how models reach the workers, and the meetings in which a team adds up its sums.

mod client;
mod codec;
mod meetings;
mod planner;
mod reshape;
mod server;
mod shelf;
mod stages;
mod tasks;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::{Result, config_err};
use datafusion::prelude::SessionContext;
use datafusion_distributed::DistributedConfig;
use tokio::net::TcpListener;

use self::client::Client;
pub(super) use self::meetings::team_of;
use self::planner::Workers;
pub(super) use self::planner::distribute;
pub(super) use self::reshape::evaluate_subqueries;

/// Raise it with any change to the messages, or to the order of a team's meetings.
const PROTOCOL: u32 = 3;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(20);
/// Scoring costs more than most scans, so files are shared out in smaller pieces than is usual.
const FILE_BYTES_PER_PARTITION: usize = 128 << 10;

/// What the processes of a cluster have in common. Workers [`serve`](Self::serve), and a session
/// [`connect`](Self::connect)s to them.
///
/// ```no_run
/// # async fn run(ctx: &datafusion::prelude::SessionContext) -> Result<(), Box<dyn std::error::Error>> {
/// let cluster = datafusion_gbdt::Cluster::default().with_token("a long secret");
/// // In each worker:
/// cluster.serve(ctx, tokio::net::TcpListener::bind("0.0.0.0:7000").await?)?.await?;
/// // Where the SQL runs:
/// cluster.connect(ctx, ["http://10.0.0.1:7000", "http://10.0.0.2:7000"]).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Cluster {
    /// Hashes compare in constant time, and fit in a header whatever the token's characters.
    token: Option<blake3::Hash>,
    timeout: Duration,
    version: String,
}

impl Default for Cluster {
    fn default() -> Self {
        let (own, datafusion) = (env!("CARGO_PKG_VERSION"), datafusion::DATAFUSION_VERSION);
        let version = format!("{own} (protocol {PROTOCOL}, DataFusion {datafusion})");
        Self { token: None, timeout: DEFAULT_TIMEOUT, version }
    }
}

impl Cluster {
    /// The secret that a worker asks of every request. An empty one counts as none.
    pub fn with_token(self, token: &str) -> Self {
        Self { token: (!token.is_empty()).then(|| blake3::hash(token.as_bytes())), ..self }
    }

    /// How long a process may fail to answer before it counts as lost: 20 seconds unless set, and from 1 second to a
    /// day. It does not limit how long a query takes.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.clamp(Duration::from_secs(1), Duration::from_secs(86_400)), ..self }
    }

    /// A worker, which runs until the future is dropped. Its queries get the functions, memory pool and object stores
    /// of `ctx`, and can read any file that those reach. Any address but loopback needs a token.
    pub fn serve(
        &self,
        ctx: &SessionContext,
        listener: TcpListener,
    ) -> Result<impl Future<Output = Result<()>> + Send + use<>> {
        let address = listener.local_addr()?;
        if self.token.is_none() && !address.ip().to_canonical().is_loopback() {
            return config_err!(
                "a worker on {address} can be reached from other machines, so it needs a token. Give every process \
                 the same one, by GBDT_TOKEN in the shell or Cluster::with_token in Rust, or listen on 127.0.0.1"
            );
        }
        Ok(server::serve(self.clone(), ctx.state(), listener))
    }

    /// Makes the session run its queries on these workers, each given as `http://host:port`. It calls
    /// [`register_all`](crate::register_all) first, and fails if a worker refuses, or if none answers.
    pub async fn connect(&self, ctx: &SessionContext, workers: impl IntoIterator<Item: AsRef<str>>) -> Result<()> {
        let urls = workers.into_iter().map(|text| client::parse_url(text.as_ref())).collect::<Result<_>>()?;
        let workers = Workers { client: Client::new(self.clone()), urls };
        workers.answering().await?;
        crate::register_all(ctx)?;
        let shared = ctx.state_ref();
        let mut state = shared.write();
        let extensions = &mut state.config_mut().options_mut().extensions;
        if extensions.get::<DistributedConfig>().is_none() {
            let mut options = DistributedConfig::default();
            options.file_scan_config_bytes_per_partition = FILE_BYTES_PER_PARTITION;
            extensions.insert(options);
        }
        state.config_mut().set_extension(Arc::new(workers));
        Ok(())
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Cluster").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn another_version_is_refused() {
        let (ctx, listener) = (SessionContext::new(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let address = listener.local_addr().unwrap().to_string();
        tokio::spawn(Cluster { version: "0.0.1".into(), ..Cluster::default() }.serve(&ctx, listener).unwrap());
        let message = Cluster::default().connect(&ctx, [&address]).await.unwrap_err().to_string();
        assert!(message.contains(&address) && message.contains("has version 0.0.1"), "{message}");
    }
}
