//! The progress bar for one statement's training.

use std::time::{Duration, Instant};

use datafusion_gbdt::TrainingProgress;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

/// Shorter training would only make the bar flicker.
const SHOW_AFTER: Duration = Duration::from_millis(500);
const TEMPLATE: &str = "Training {wide_bar} {human_pos}/{human_len} rounds, {eta} left";

pub struct Progress<'a> {
    training: &'a TrainingProgress,
    enabled: bool,
    bar: ProgressBar,
    first_seen: Option<Instant>,
}

impl<'a> Progress<'a> {
    pub fn new(training: &'a TrainingProgress, enabled: bool) -> Self {
        let style = ProgressStyle::with_template(TEMPLATE).unwrap_or_else(|_| ProgressStyle::default_bar());
        Self { training, enabled, bar: ProgressBar::hidden().with_style(style), first_seen: None }
    }

    /// A handle for lifting the bar off the screen while results print.
    pub fn bar(&self) -> ProgressBar {
        self.bar.clone()
    }

    pub fn refresh(&mut self) {
        let planned = self.training.rounds_planned();
        if !self.enabled || planned == 0 {
            self.bar.finish_and_clear();
        } else if self.first_seen.get_or_insert_with(Instant::now).elapsed() >= SHOW_AFTER {
            if self.bar.is_finished() {
                self.bar.reset();
            }
            self.bar.set_length(planned);
            self.bar.set_position(self.training.rounds_done().min(planned));
            if self.bar.is_hidden() {
                self.bar.set_draw_target(ProgressDrawTarget::stderr());
            }
        }
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
