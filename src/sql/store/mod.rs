//! Named models. Version `n` of a model is the object `<location>/<name>/<n>.gbdt`, and the highest is the current one.
//!
//! An object is written whole, only where none exists, and is never changed. So there is no index to keep in step and
//! no lock to leave behind, and of two writers that want one number, the loser takes the next.

mod argument;
mod name;
mod planner;
mod sink;
mod snapshot;
mod veil;

use std::fmt;
use std::sync::Arc;

use arrow::buffer::Buffer;
use datafusion::catalog::Session;
use datafusion::common::{DataFusionError, Result, config_err, exec_datafusion_err, exec_err, plan_datafusion_err};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::object_store::memory::InMemory;
use datafusion::object_store::path::Path;
use datafusion::object_store::{self, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, PutPayload};
use futures::{StreamExt, stream};

pub(super) use self::argument::{as_model, is_model_source, is_name, wrapped_physically};
#[cfg(feature = "distributed")]
pub(super) use self::argument::{bytes_as_model, constant_model};
pub(super) use self::name::Name;
pub(super) use self::planner::{LoadModels, check_names};
pub(super) use self::sink::ModelsBeforeJoin;
use super::settings;
use crate::error::suggest;

const EXTENSION: &str = ".gbdt";
/// No model's directory has a dot in its name.
const PROBE: &str = ".write-test";
pub(super) const CONCURRENT_REQUESTS: usize = 16;
/// Each failed attempt means that another writer succeeded, so only a faulty store can use them up.
const WRITE_ATTEMPTS: usize = 1_000;

#[derive(Clone, Debug)]
pub(super) enum Location {
    Session(Arc<InMemory>),
    Shared(Box<ListingTableUrl>),
}

impl Location {
    pub fn parse(text: &str) -> Result<Self> {
        match ListingTableUrl::parse(text) {
            Ok(url) if url.get_glob().is_none() => Ok(Self::Shared(url.into())),
            Ok(_) => config_err!("gbdt.model_store must be one directory, not the pattern '{text}'"),
            Err(error) => config_err!("gbdt.model_store must be a directory or a URL, not '{text}': {error}"),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Session(_) => formatter.write_str("this session"),
            Self::Shared(url) => write!(formatter, "'{url}'"),
        }
    }
}

pub(super) struct Version {
    pub number: u32,
    pub object: ObjectMeta,
}

pub(super) struct Store {
    location: Location,
    runtime: Arc<RuntimeEnv>,
}

impl Store {
    pub fn of(session: &dyn Session) -> Self {
        Self { location: settings::model_store(session.config_options()), runtime: Arc::clone(session.runtime_env()) }
    }

    /// Every model with its versions, in order of name. A model that cannot be listed does not hide the others.
    pub async fn models(&self) -> Result<Vec<(Name, Result<Vec<Version>>)>> {
        let listing = self.objects()?.list_with_delimiter(Some(&self.root())).await;
        let directories = listing.map_err(|error| self.failure("list the models", error))?.common_prefixes;
        let mut names: Vec<_> = directories.iter().filter_map(|path| Name::of_directory(path.filename()?)).collect();
        names.sort();
        let with_versions = |name| async move {
            let versions = self.versions(&name).await;
            (name, versions)
        };
        let mut models: Vec<_> = stream::iter(names).map(with_versions).buffered(CONCURRENT_REQUESTS).collect().await;
        models.retain(|(_, versions)| !versions.as_ref().is_ok_and(Vec::is_empty));
        Ok(models)
    }

    /// Oldest first. There are none if no model has this name.
    pub async fn versions(&self, name: &Name) -> Result<Vec<Version>> {
        let listing = self.objects()?.list_with_delimiter(Some(&self.directory(name))).await;
        let objects = listing.map_err(|error| self.failure(&format!("look for model '{name}'"), error))?.objects;
        let version = |object: ObjectMeta| {
            let number = object.location.filename()?.strip_suffix(EXTENSION)?.parse().ok()?;
            (object.location == self.path(name, number)).then_some(Version { number, object })
        };
        let mut versions: Vec<_> = objects.into_iter().filter_map(version).collect();
        versions.sort_by_key(|version| version.number);
        Ok(versions)
    }

    pub async fn read(&self, name: &Name, number: u32) -> Result<Buffer> {
        let objects = self.objects()?;
        let bytes = async { objects.get(&self.path(name, number)).await?.bytes().await }.await;
        bytes.map(Buffer::from).map_err(|error| self.failure(&format!("read model '{name}@{number}'"), error))
    }

    pub async fn check_writable(&self) -> Result<()> {
        let (objects, probe) = (self.objects()?, self.root().join(PROBE));
        objects.put(&probe, PutPayload::new()).await.map_err(|error| self.failure("write", error))?;
        // Another writer may have removed it, and storing a model needs no right to delete.
        let _ = objects.delete(&probe).await;
        Ok(())
    }

    /// Adds a version. Returns false, having written nothing, if the name is taken and may not be replaced.
    pub async fn add(&self, name: &Name, model: Vec<u8>, may_replace: bool) -> Result<bool> {
        let (objects, payload) = (self.objects()?, PutPayload::from(model));
        let newest = self.versions(name).await?.last().map(|version| version.number);
        if newest.is_some() && !may_replace {
            return Ok(false);
        }
        for number in (newest.unwrap_or(0)..=u32::MAX).skip(1).take(WRITE_ATTEMPTS) {
            match objects.put_opts(&self.path(name, number), payload.clone(), PutMode::Create.into()).await {
                Ok(_) => return Ok(true),
                Err(object_store::Error::AlreadyExists { .. }) if may_replace => {}
                Err(object_store::Error::AlreadyExists { .. }) => return Ok(false),
                Err(error) => return Err(self.failure(&format!("write model '{name}'"), error)),
            }
        }
        exec_err!("model '{name}' in {} has no free version number. Store it under another name", self.location)
    }

    /// Removes every version, and returns whether there were any.
    pub async fn remove(&self, name: &Name) -> Result<bool> {
        let (objects, versions) = (self.objects()?, self.versions(name).await?);
        // Oldest first, so that an earlier version never becomes the current one on the way.
        for version in &versions {
            match objects.delete(&version.object.location).await {
                Ok(()) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(self.failure(&format!("remove model '{name}'"), error)),
            }
        }
        Ok(!versions.is_empty())
    }

    /// The error for a name that has no versions.
    pub async fn unknown(&self, name: &Name) -> DataFusionError {
        let models = self.models().await.unwrap_or_default();
        let hint = match suggest(name.as_str(), models.iter().map(|(name, _)| name.as_str())) {
            none if none.is_empty() => " Make one with CREATE MODEL".into(),
            nearest => nearest,
        };
        plan_datafusion_err!("there is no stored model named '{name}' in {}.{hint}", self.location)
    }

    fn is_remote(&self) -> bool {
        matches!(&self.location, Location::Shared(url) if url.scheme() != "file")
    }

    fn objects(&self) -> Result<Arc<dyn ObjectStore>> {
        match &self.location {
            Location::Session(objects) => Ok(Arc::clone(objects) as _),
            Location::Shared(url) => self.runtime.object_store(url.object_store()).or_else(|_| {
                config_err!(
                    "gbdt.model_store is '{url}', but the session has no object store for it. Set another location, \
                     or have the host program call register_object_store"
                )
            }),
        }
    }

    fn root(&self) -> Path {
        match &self.location {
            Location::Session(_) => Path::default(),
            Location::Shared(url) => url.prefix().clone(),
        }
    }

    fn directory(&self, name: &Name) -> Path {
        self.root().join(name.directory())
    }

    fn path(&self, name: &Name, number: u32) -> Path {
        self.directory(name).join(format!("{number}{EXTENSION}"))
    }

    fn failure(&self, action: &str, cause: object_store::Error) -> DataFusionError {
        exec_datafusion_err!("cannot {action} in {}: {cause}", self.location)
    }
}
