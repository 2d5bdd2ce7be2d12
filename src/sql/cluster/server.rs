//! A worker: `datafusion-distributed`'s service and one call of our own, behind a check of the token and the version.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};

use datafusion::common::{Result, exec_datafusion_err};
use datafusion::execution::SessionState;
use datafusion_distributed::{Worker, WorkerQueryContext};
use futures::future::{BoxFuture, ready};
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http;
use tonic::server::{Grpc, NamedService};
use tonic::service::InterceptorLayer;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic_prost::ProstCodec;

use super::client::Client;
use super::meetings::Rooms;
use super::shelf::Shelf;
use super::{Cluster, tasks};
use crate::team::Meeting;

pub(super) const CALL_PATH: &str = "/gbdt.Worker/Call";
pub(super) const TOKEN_HEADER: &str = "gbdt-token";
pub(super) const VERSION_HEADER: &str = "gbdt-version";
/// A connection's window is far the larger, so that streams whose readers are busy cannot hold up the others.
pub(super) const STREAM_WINDOW: u32 = 4 << 20;
pub(super) const CONNECTION_WINDOW: u32 = 1 << 30;
const SHELF_BYTES: usize = 1 << 30;

#[derive(Clone, prost::Message)]
pub(super) struct Envelope {
    /// A `Request`.
    #[prost(bytes = "vec", tag = "1")]
    pub head: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub body: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// The reply has a byte for each of these models, which is 1 if the worker has it.
    Has(Vec<String>),
    /// The body is a model.
    Keep,
    /// The body is a member's message, and the reply the meeting's conclusion.
    Visit { job: u128, meeting: Meeting, seat: usize },
}

pub(super) async fn serve(cluster: Cluster, host: SessionState, listener: TcpListener) -> Result<()> {
    let (timeout, client, runtime) = (cluster.timeout, Client::new(cluster.clone()), Arc::clone(host.runtime_env()));
    let desk = Desk { shelf: Arc::new(Shelf::new(SHELF_BYTES)), rooms: Arc::default() };
    let shelf = Arc::clone(&desk.shelf);
    let session = move |query: WorkerQueryContext| ready(tasks::worker_session(query, &host, &client, &shelf));
    let worker = Worker::from_session_builder(session).with_runtime_env(runtime).with_version(cluster.version.clone());
    Server::builder()
        .http2_keepalive_interval(Some(timeout / 4))
        .http2_keepalive_timeout(Some(timeout * 3 / 4))
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .layer(InterceptorLayer::new(move |request| admit(&cluster, request)))
        .add_service(worker.into_worker_server())
        .add_service(desk)
        .serve_with_incoming(TcpIncoming::from(listener).with_nodelay(Some(true)))
        .await
        .map_err(|error| exec_datafusion_err!("the worker has stopped: {error}"))
}

fn admit(cluster: &Cluster, request: tonic::Request<()>) -> Result<tonic::Request<()>, Status> {
    let header = |name| request.metadata().get(name).and_then(|value| value.to_str().ok());
    if cluster.token.is_some() && cluster.token != header(TOKEN_HEADER).and_then(|text| text.parse().ok()) {
        return Err(Status::unauthenticated(
            "the token is missing or wrong. Give the worker's, by GBDT_TOKEN in the shell or Cluster::with_token in Rust",
        ));
    }
    match header(VERSION_HEADER).unwrap_or("none") {
        version if version == cluster.version => Ok(request),
        version => Err(Status::failed_precondition(format!(
            "it has version {}, and its caller {version}. Run the same version in every process",
            cluster.version
        ))),
    }
}

#[derive(Clone)]
struct Desk {
    shelf: Arc<Shelf>,
    rooms: Arc<Rooms>,
}

impl Desk {
    async fn answer(self, Envelope { head, body }: Envelope) -> Result<Vec<u8>, Status> {
        match rmp_serde::from_slice(&head).map_err(|error| Status::invalid_argument(error.to_string()))? {
            Request::Has(keys) => Ok(keys.iter().map(|key| self.shelf.get(key).is_some().into()).collect()),
            Request::Keep => {
                let key = self.shelf.put(&body);
                log::debug!("received model {key} of {} bytes", body.len());
                Ok(Vec::new())
            }
            Request::Visit { job, meeting, seat } => {
                self.rooms.visit(job, meeting, seat, body).await.map_err(|error| Status::aborted(error.to_string()))
            }
        }
    }
}

impl NamedService for Desk {
    const NAME: &str = "gbdt.Worker";
}

impl tower::Service<http::Request<Body>> for Desk {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let desk = self.clone();
        let answer = tower::service_fn(move |request: tonic::Request<Envelope>| {
            let answer = desk.clone().answer(request.into_inner());
            async move { answer.await.map(tonic::Response::new) }
        });
        let mut grpc = Grpc::new(ProstCodec::default()).max_decoding_message_size(usize::MAX);
        Box::pin(async move { Ok(grpc.unary(answer, request).await) })
    }
}
