//! The files that a path or a glob names. DataFusion's own listing takes globs only in local paths, and caches.

use std::sync::Arc;

use datafusion::common::{Result, config_err, exec_datafusion_err, exec_err, plan_datafusion_err};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::object_store::path::Path;
use datafusion::object_store::{self, ObjectMeta, ObjectStore, ObjectStoreExt};
use futures::TryStreamExt;

use super::files::NAME;

#[derive(Debug)]
pub(super) struct Pattern {
    text: String,
    /// One file, or the directory that `glob` starts from.
    url: ListingTableUrl,
    /// The length of the part of `text` that `url` stands for.
    fixed: usize,
    glob: Option<glob::Pattern>,
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Self> {
        let refuse =
            |cause: &dyn std::error::Error| plan_datafusion_err!("{NAME}: '{text}' is no path or glob: {cause}");
        let directory_of =
            |wildcard: usize| text[..wildcard].rfind(std::path::is_separator).map_or(0, |slash| slash + 1);
        let fixed = text.find(['*', '?', '[']).map_or(text.len(), directory_of);
        let (start, glob) = text.split_at(fixed);
        let url = ListingTableUrl::parse(if start.is_empty() { "./" } else { start }).map_err(|it| refuse(&it))?;
        let glob = (!glob.is_empty()).then(|| glob::Pattern::new(glob)).transpose().map_err(|it| refuse(&it))?;
        Ok(Self { text: text.into(), url, fixed, glob })
    }

    pub fn store(&self, runtime: &RuntimeEnv) -> Result<Arc<dyn ObjectStore>> {
        runtime.object_store(self.url.object_store()).or_else(|_| {
            config_err!(
                "{NAME}: the session has no object store for '{}'. Have the host program call register_object_store",
                self.text
            )
        })
    }

    /// In order of path. There is at least one.
    pub async fn files(&self, store: &dyn ObjectStore) -> Result<Vec<ObjectMeta>> {
        let (text, start) = (&self.text, self.url.prefix());
        let found = match &self.glob {
            None if self.url.is_collection() => {
                return exec_err!("{NAME}: '{text}' is a directory. Name its files, as in 'models/*.txt'");
            }
            None => store.head(start).await.map(|file| vec![file]),
            Some(glob) if glob.as_str().contains('/') || glob.as_str() == "**" => {
                store.list(Some(start)).try_collect().await
            }
            Some(_) => store.list_with_delimiter(Some(start)).await.map(|listing| listing.objects),
        };
        let mut files = match found {
            Err(object_store::Error::NotFound { .. }) => Vec::new(),
            found => found.map_err(|cause| exec_datafusion_err!("{NAME}: cannot look for '{text}': {cause}"))?,
        };
        let as_a_shell_does = glob::MatchOptions {
            case_sensitive: true,
            require_literal_separator: true,
            require_literal_leading_dot: true,
        };
        if let Some(glob) = &self.glob {
            files.retain(|file| glob.matches_with(self.below(&file.location), as_a_shell_does));
        }
        if files.is_empty() {
            return exec_err!("{NAME}: no file matches '{text}'");
        }
        files.sort_by(|a, b| a.location.cmp(&b.location));
        Ok(files)
    }

    /// A file's path, starting as the user wrote it.
    pub fn spell(&self, file: &Path) -> String {
        format!("{}{}", &self.text[..self.fixed], self.below(file))
    }

    fn below<'a>(&self, file: &'a Path) -> &'a str {
        let file: &str = file.as_ref();
        file.strip_prefix::<&str>(self.url.prefix().as_ref()).unwrap_or(file).trim_start_matches('/')
    }
}
