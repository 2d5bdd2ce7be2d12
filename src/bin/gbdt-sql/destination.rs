//! Where query results go: standard output, or a file.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use indicatif::ProgressBar;

use crate::failure::Failure;
use crate::output::Format;

pub struct Destination {
    pub format: Format,
    file: Option<(File, PathBuf)>,
    has_printed: AtomicBool,
}

fn cannot_write(path: &Path) -> impl Fn(io::Error) -> Failure {
    move |error| Failure::Error(format!("Cannot write to {}: {error}", path.display()))
}

impl Destination {
    /// A file is opened now, so that a bad path fails before any training. It is emptied only when a result comes.
    pub fn open(format: Format, path: Option<&Path>) -> Result<Self, Failure> {
        let open = |path: &Path| {
            let file = File::options().write(true).create(true).truncate(false).open(path);
            file.map(|file| (file, path.into())).map_err(cannot_write(path))
        };
        Ok(Self { format, file: path.map(open).transpose()?, has_printed: AtomicBool::new(false) })
    }

    pub fn print(&self, bytes: &[u8], bar: &ProgressBar) -> Result<(), Failure> {
        if let Some((file, path)) = &self.file {
            return self.write_to(file, bytes).map_err(cannot_write(path));
        }
        let mut stdout = io::stdout().lock();
        let shares_screen = stdout.is_terminal();
        let mut write = || stdout.write_all(bytes).and_then(|()| stdout.flush()).map_err(Failure::from_stdout);
        // Suspending locks the bar, which a full pipe must not hold up.
        if shares_screen { bar.suspend(write) } else { write() }
    }

    fn write_to(&self, mut file: &File, bytes: &[u8]) -> io::Result<()> {
        if !self.has_printed.swap(true, Relaxed) && file.metadata()?.is_file() {
            file.set_len(0)?;
        }
        file.write_all(bytes)
    }
}
