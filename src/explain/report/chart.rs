//! A line chart in SVG.

use super::text::{count, figure, width};

const WIDTH: f64 = 520.0;
const HEIGHT: f64 = 270.0;
const RIGHT: f64 = WIDTH - 18.0;
const TOP: f64 = 18.0;
const BOTTOM: f64 = HEIGHT - 38.0;
const LETTER_WIDTH: f64 = 6.8;
/// About one for each pixel.
const MOST_POINTS: usize = 500;
/// A series this short has its points marked.
const MOST_DOTS: usize = 30;
/// Larger values are left out, so that no difference of two overflows.
const LARGEST: f64 = 1e300;

pub(super) struct Series<'a> {
    /// Also its class in the style sheet.
    pub name: &'static str,
    pub values: &'a [f64],
}

pub(super) struct Chart<'a> {
    pub series: Vec<Series<'a>>,
    /// What the horizontal axis counts, and the number of the first value.
    pub unit: &'static str,
    pub first: usize,
    pub from_zero: bool,
    pub best: Option<usize>,
}

/// 1, 2 or 5 times a power of ten, of which a handful cover `span`.
fn round_step(span: f64) -> f64 {
    let least = span / 6.0;
    let power = 10_f64.powf(least.log10().floor());
    [1.0, 2.0, 5.0].map(|it| it * power).into_iter().find(|&step| step >= least).unwrap_or(10.0 * power)
}

/// Round values that enclose the range, with their labels.
fn ticks(low: f64, high: f64) -> Vec<(f64, String)> {
    let size = low.abs().max(high.abs());
    let (low, high) = match high - low {
        _ if size < 1.0 / LARGEST => (0.0, 1.0),
        span if span < size * 1e-6 => (low - size / 10.0, high + size / 10.0),
        _ => (low, high),
    };
    let step = round_step(high - low);
    let tick = |multiple: i64| {
        let value = multiple as f64 * step;
        // Every label ends at the step's digit.
        (value, figure(value, 1 + (value.abs() / 10_f64.powf(step.log10().floor())).max(1.0).log10() as usize))
    };
    ((low / step).floor() as i64..=(high / step).ceil() as i64).map(tick).collect()
}

impl Chart<'_> {
    pub fn draw(&self) -> String {
        let drawable = || self.series.iter().flat_map(|it| it.values).copied().filter(|value| value.abs() < LARGEST);
        let (Some(low), Some(high)) = (drawable().reduce(f64::min), drawable().reduce(f64::max)) else {
            return "<p class=\"note\">Nothing to draw.</p>".into();
        };
        let ticks = ticks(if self.from_zero { low.min(0.0) } else { low }, high);
        let (low, high) = (ticks[0].0, ticks[ticks.len() - 1].0);
        let left = 10.0 + LETTER_WIDTH * ticks.iter().map(|(_, label)| width(label)).fold(0.0, f64::max);
        let last = (self.first + self.series[0].values.len() - 1).max(1);
        let x = |number: usize| left + (RIGHT - left) * (number as f64 / last as f64);
        let y = |value: f64| BOTTOM - (BOTTOM - TOP) * ((value - low) / (high - low));
        let text = |class: &str, x: f64, y: f64, words: &str| {
            format!("<text class=\"{class}\" x=\"{x:.1}\" y=\"{y:.1}\">{words}</text>\n")
        };

        let mut svg = format!("<svg class=\"chart\" role=\"img\" viewBox=\"0 0 {WIDTH} {HEIGHT}\">\n");
        for (value, label) in &ticks {
            svg += &format!("<path class=\"grid\" d=\"M{left:.1} {:.1}H{RIGHT}\"/>", y(*value));
            svg += &text("end", left - 7.0, y(*value) + 4.0, label);
        }
        for number in (0..=last).step_by(round_step(last as f64).round().max(1.0) as usize) {
            svg += &text("middle", x(number), BOTTOM + 17.0, &count(number as u64));
        }
        svg += &text("middle", f64::midpoint(left, RIGHT), HEIGHT - 4.0, self.unit);
        if let Some(best) = self.best {
            svg += &format!("<path class=\"best\" d=\"M{:.1} {}V{BOTTOM}\"/>", x(best), TOP - 4.0);
            let label = format!("best: {}", count(best as u64));
            svg += &text("middle strong", x(best).min(WIDTH - 36.0), TOP - 7.0, &label);
        }
        for Series { name, values } in &self.series {
            let stride = values.len().div_ceil(MOST_POINTS);
            let is_kept =
                |at: usize| at.is_multiple_of(stride) || [Some(last), self.best].contains(&Some(self.first + at));
            let (mut path, mut dots, mut pen) = (String::new(), String::new(), 'M');
            for (at, &value) in values.iter().enumerate().filter(|(at, _)| is_kept(*at)) {
                if value.is_nan() || value.abs() >= LARGEST {
                    pen = 'M';
                    continue;
                }
                let (x, y) = (x(self.first + at), y(value));
                path += &format!("{}{x:.1} {y:.1}", std::mem::replace(&mut pen, 'L'));
                if values.len() <= MOST_DOTS {
                    dots += &format!("<circle cx=\"{x:.1}\" cy=\"{y:.1}\" r=\"2.5\"/>");
                }
            }
            svg += &format!("<g class=\"series {name}\"><path d=\"{path}\"/>{dots}</g>\n");
        }
        svg + "</svg>"
    }
}
