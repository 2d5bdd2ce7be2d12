//! The error type of everything below the SQL layer.

use arrow::error::ArrowError;

/// Why training, loading or scoring failed. The message names the cause and the way out.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An option, a column or a value cannot be used.
    #[error("{0}")]
    Input(String),
    /// The bytes are not a model that this release can open.
    #[error("{0}")]
    Model(String),
    /// A device is absent or has failed.
    #[error("{0}")]
    Device(String),
    /// The job does not fit in the memory that it may use.
    #[error("{0}")]
    OutOfMemory(String),
    /// The query was dropped while it trained.
    #[error("training was cancelled")]
    Cancelled,
    /// An Arrow kernel failed.
    #[error(transparent)]
    Arrow(#[from] ArrowError),
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

macro_rules! input_err {
    ($($message:tt)*) => { Err($crate::error::Error::Input(format!($($message)*))) };
}
pub(crate) use input_err;

/// A sentence to append to a message about an unknown name.
pub(crate) fn suggest<'a>(unknown: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let unknown = unknown.to_lowercase();
    let nearest = known.into_iter().min_by_key(|name| strsim::damerau_levenshtein(&unknown, &name.to_lowercase()));
    nearest.map(|name| format!(" Did you mean '{name}'?")).unwrap_or_default()
}

/// Quotes the first few of `names`, for a message.
pub(crate) fn list_names<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    const SHOWN: usize = 12;
    let mut quoted: Vec<_> = names.into_iter().take(SHOWN + 1).map(|name| format!("'{}'", name.as_ref())).collect();
    if let Some(surplus) = quoted.get_mut(SHOWN) {
        *surplus = "...".into();
    }
    quoted.join(", ")
}
