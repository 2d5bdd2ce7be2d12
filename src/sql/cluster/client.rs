//! Connections to workers. Every request carries the version and the token, and every failure names its worker.

use std::collections::HashMap;
use std::error::Error;
use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use datafusion::common::{DataFusionError, Result, config_datafusion_err, exec_datafusion_err};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{
    ChannelResolver, CoordinatorToWorkerMsg, ExecuteTaskRequest, GetWorkerInfoRequest, GetWorkerInfoResponse,
    SetPlanRequest, WorkerChannel, WorkerToCoordinatorMsg,
};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tonic::Status;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::codegen::http::{self, HeaderMap, HeaderValue};
use tonic::transport::{Channel, Endpoint};
use tonic_prost::ProstCodec;
use tower::ServiceExt;
use url::Url;

use super::Cluster;
use super::server::{CALL_PATH, CONNECTION_WINDOW, Envelope, Request, STREAM_WINDOW, TOKEN_HEADER, VERSION_HEADER};

#[derive(Clone, Debug)]
pub(super) struct Client {
    pub cluster: Cluster,
    /// A channel connects when it is used, and again after it has broken.
    channels: Arc<Mutex<HashMap<Url, Channel>>>,
}

pub(super) fn parse_url(text: &str) -> Result<Url> {
    let text = text.trim();
    let url = Url::parse(&if text.contains("://") { text.into() } else { format!("http://{text}") }).ok();
    url.filter(|url| url.scheme() == "http" && url.path() == "/")
        .ok_or_else(|| config_datafusion_err!("'{text}' is not a worker's address. Write it as http://host:port"))
}

pub(super) fn name(url: &Url) -> String {
    format!("worker {}", url.origin().ascii_serialization())
}

/// A status keeps the telling part of a broken connection in its sources.
pub(super) fn failure(url: &Url, status: &Status) -> DataFusionError {
    let cause = std::iter::successors(status.source(), |&cause| cause.source()).last();
    let message = cause.map_or_else(|| status.message().into(), |cause| format!("no answer: {cause}"));
    exec_datafusion_err!("{}: {message}", name(url))
}

impl Client {
    pub fn new(cluster: Cluster) -> Self {
        Self { cluster, channels: Arc::default() }
    }

    fn channel(&self, url: &Url) -> Result<Channel> {
        let mut channels = self.channels.lock();
        if let Some(channel) = channels.get(url) {
            return Ok(channel.clone());
        }
        let timeout = self.cluster.timeout;
        let channel = Endpoint::from_shared(url.to_string())
            .map_err(|error| config_datafusion_err!("{}: {error}", name(url)))?
            .connect_timeout(timeout)
            .http2_keep_alive_interval(timeout / 4)
            .keep_alive_timeout(timeout * 3 / 4)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .connect_lazy();
        Ok(channels.entry(url.clone()).or_insert(channel).clone())
    }

    fn credentials(&self) -> HeaderMap {
        let token = self.cluster.token.map(|token| (TOKEN_HEADER, token.to_string()));
        let headers = token.into_iter().chain([(VERSION_HEADER, self.cluster.version.clone())]);
        headers.filter_map(|(name, text)| Some((name.parse().ok()?, HeaderValue::try_from(text).ok()?))).collect()
    }

    pub async fn call(&self, url: &Url, request: &Request, body: Vec<u8>) -> Result<Vec<u8>, Status> {
        let channel = self.channel(url).map_err(|error| Status::invalid_argument(error.message()))?;
        let head = rmp_serde::to_vec(request).map_err(|error| Status::internal(error.to_string()))?;
        let mut request = tonic::Request::new(Envelope { head, body });
        *request.metadata_mut() = tonic::metadata::MetadataMap::from_headers(self.credentials());
        let mut grpc = tonic::client::Grpc::new(channel).max_decoding_message_size(usize::MAX);
        grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
        let reply = grpc.unary(request, PathAndQuery::from_static(CALL_PATH), ProstCodec::default()).await?;
        Ok(reply.into_inner())
    }
}

#[async_trait]
impl ChannelResolver for Client {
    async fn get_worker_client_for_url(&self, url: &Url) -> Result<Box<dyn WorkerChannel>> {
        let credentials = self.credentials();
        let channel = self.channel(url)?.map_request(move |mut request: http::Request<tonic::body::Body>| {
            request.headers_mut().extend(credentials.clone());
            request
        });
        Ok(Box::new(Named { inner: create_worker_client(BoxCloneSyncChannel::new(channel)), name: name(url) }))
    }
}

struct Named {
    inner: Box<dyn WorkerChannel>,
    name: String,
}

impl Named {
    fn blame(&self) -> impl Fn(DataFusionError) -> DataFusionError + use<> {
        let name = self.name.clone();
        move |error| error.context(format!("The query failed on {name}"))
    }
}

#[async_trait]
impl WorkerChannel for Named {
    async fn coordinator_channel(
        &mut self,
        headers: HeaderMap,
        plan: SetPlanRequest,
        messages: BoxStream<'static, CoordinatorToWorkerMsg>,
        metrics: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> Result<BoxStream<'static, Result<WorkerToCoordinatorMsg>>> {
        let replies = self.inner.coordinator_channel(headers, plan, messages, metrics, context).await;
        Ok(replies.map_err(self.blame())?.map_err(self.blame()).boxed())
    }

    async fn execute_task(
        &mut self,
        headers: HeaderMap,
        request: ExecuteTaskRequest,
        metrics: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> Result<Vec<BoxStream<'static, Result<RecordBatch>>>> {
        let partitions = self.inner.execute_task(headers, request, metrics, context).await.map_err(self.blame())?;
        Ok(partitions.into_iter().map(|batches| batches.map_err(self.blame()).boxed()).collect())
    }

    async fn get_worker_info(&mut self, request: GetWorkerInfoRequest) -> Result<GetWorkerInfoResponse> {
        self.inner.get_worker_info(request).await.map_err(self.blame())
    }
}
