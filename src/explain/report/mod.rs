//! One HTML page about a model, which needs no network and runs no script.

mod chart;
mod text;
mod tree;

use serde_json::Value;

use self::chart::{Chart, Series};
use self::text::{count, counted, escape, figure, percent};
use super::class_of;
use super::feature::{Feature, Importance, features, importances};
use crate::data::Cuts;
use crate::model::{Ensemble, History, ModelId, Tree};

const STYLE: &str = include_str!("style.css");
const MOST_BARS: usize = 12;
const MOST_CLASSES: usize = 30;
const MOST_LISTED_FEATURES: usize = 1_000;

pub(crate) fn report(model: &Ensemble, id: &ModelId) -> String {
    let (features, importances) = (features(model), importances(model));
    let objective = escape(model.origin.as_ref().map_or(model.objective.name(), |origin| &origin.objective));
    let curves = model.history.as_ref().filter(|history| !history.training.is_empty());
    let sections = [
        summary(model),
        format!(
            "<div class=\"pair\">{}{}</div>",
            curves.map_or_else(|| gain_by_tree(model), learning_curves),
            importance_bars(&features, &importances)
        ),
        first_tree(model, &features),
        format!("<div class=\"pair\">{}{}</div>", feature_table(&features, &importances), option_table(model)),
    ];
    format!(
        "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <title>Model {id:.12}</title>\n<style>\n{STYLE}</style>\n</head>\n<body>\n\
         <header><h1>Gradient-boosted trees <span>{objective}</span></h1><code>{id}</code></header>\n\
         {}\n</body>\n</html>",
        sections.join("\n"),
        id = id.to_hex().as_str(),
    )
}

/// `note` and `body` are HTML.
fn card(title: &str, note: &str, body: &str) -> String {
    format!("<section>\n<h2>{title}</h2>\n<p class=\"note\">{note}</p>\n{body}\n</section>")
}

fn summary(model: &Ensemble) -> String {
    let leaves: usize = model.trees.iter().map(|tree| tree.leaves.len()).sum();
    let mut facts = vec![match &model.origin {
        Some(origin) => ("Imported from".to_owned(), escape(&origin.library)),
        None => ("Rows used".to_owned(), count(model.rows_used)),
    }];
    facts.extend((model.rows_skipped > 0).then(|| ("Rows skipped".into(), count(model.rows_skipped))));
    let sizes = [("Features", model.cuts.len()), ("Trees", model.trees.len()), ("Leaves", leaves)];
    facts.extend(sizes.map(|(name, size)| (name.into(), count(size as u64))));
    if let Some(history) = &model.history {
        let (side, values) = match history.validation.is_empty() {
            true => ("Training", &history.training),
            false => ("Validation", &history.validation),
        };
        let round = history.best_round.map_or(values.len(), |round| round as usize);
        let value = round.checked_sub(1).map(|index| values[index]).filter(|value| value.is_finite());
        facts.extend(value.map(|value| (format!("{side} {}", escape(&history.metric)), figure(value, 4))));
    }
    let facts: String = facts.iter().map(|(name, it)| format!("<div><dt>{name}</dt><dd>{it}</dd></div>")).collect();
    format!("<dl>{facts}{}</dl>", classes(model))
}

fn classes(model: &Ensemble) -> String {
    let (names, positive) = (&model.classes.names, model.classes.positive);
    let chip = |(name, class): (&String, u32)| match positive == Some(class) {
        true => format!("<span class=\"positive\">{} (positive)</span>", escape(name)),
        false => format!("<span>{}</span>", escape(name)),
    };
    let mut chips: Vec<_> = names.iter().zip(0..).take(MOST_CLASSES).map(chip).collect();
    match names.len() {
        0 => return String::new(),
        1..=MOST_CLASSES => {}
        all => chips.push(format!("and {} more", count((all - MOST_CLASSES) as u64))),
    }
    format!("<div class=\"classes\"><dt>Classes</dt><dd>{}</dd></div>", chips.join(" "))
}

fn learning_curves(history: &History) -> String {
    let mut series = vec![Series { name: "training", values: &history.training }];
    series
        .extend((!history.validation.is_empty()).then_some(Series { name: "validation", values: &history.validation }));
    let key = |it: &Series| format!(" <span class=\"key {0}\">{0}</span>", it.name);
    let keys: String = series.iter().map(key).collect();
    let best = history.best_round.map(|round| round as usize);
    let chart = Chart { series, unit: "round", first: 1, from_zero: false, best };
    card("Learning curves", &format!("{} after each round{keys}", escape(&history.metric)), &chart.draw())
}

fn gain_by_tree(model: &Ensemble) -> String {
    // A round of a multiclass model grows a tree for each class, and one by one they would draw a saw.
    let gain = |trees: &[Tree]| trees.iter().flat_map(|tree| &tree.branches).map(|branch| branch.gain).sum();
    let gains: Vec<f64> = model.trees.chunks(model.intercepts.len()).map(gain).collect();
    let (title, unit, first) = match model.intercepts.len() {
        1 => ("Gain of each tree", "tree", 0),
        _ => ("Gain of each round's trees", "round", 1),
    };
    let series = vec![Series { name: "training", values: &gains }];
    let note = "This model holds no history. For learning curves, train with the option <code>validation</code> or \
                <code>validation_fraction</code>.";
    card(title, note, &Chart { series, unit, first, from_zero: true, best: None }.draw())
}

fn importance_bars(features: &[Feature], importances: &[Importance]) -> String {
    let used: Vec<_> = importances.iter().filter(|it| it.splits > 0).collect();
    let Some(best) = used.first() else { return card("Importance", "No tree splits on any feature.", "") };
    let total: f64 = used.iter().map(|it| it.gain).sum();
    let bar = |it: &&Importance| {
        format!(
            "<span title=\"{0}\">{0}</span><div><i style=\"width:{1}\"></i></div><b>{2}</b>\n",
            escape(&features[it.feature].name),
            percent(it.gain, best.gain).trim_start_matches("&lt;"),
            percent(it.gain, total)
        )
    };
    let bars: String = used.iter().take(MOST_BARS).map(bar).collect();
    let note = match used.len() {
        ..=MOST_BARS => "Share of the gain from all splits".into(),
        all => format!("Share of the gain from all splits, for the top {MOST_BARS} of {} used", count(all as u64)),
    };
    card("Importance", &note, &format!("<div class=\"bars\">\n{bars}</div>"))
}

fn first_tree(model: &Ensemble, features: &[Feature]) -> String {
    let Some(index) = model.trees.iter().position(|tree| !tree.branches.is_empty()) else {
        return card("Trees", "No tree has a split, so the model predicts a constant.", "");
    };
    let drawn = &model.trees[index];
    let (picture, shown) = tree::draw(model, features, drawn);
    let splits = counted(drawn.branches.len() as u64, "split");
    let extent = if shown < drawn.branches.len() { format!("The top {shown} of its {splits}") } else { splits };
    let class = class_of(model, drawn.output as usize).map(|class| format!(" of class <b>{}</b>", escape(class)));
    let added = match drawn.formulas.is_empty() {
        true => "its value",
        false => "a linear formula (or the value shown, if that lacks a feature)",
    };
    let note = format!(
        "{extent}. A leaf adds {added} to the margin{}. Thicker edges carry more rows.",
        class.unwrap_or_default()
    );
    card(&format!("Tree {index}"), &note, &format!("<div class=\"wide\">{picture}</div>"))
}

fn feature_table(features: &[Feature], importances: &[Importance]) -> String {
    let row = |it: &Importance| {
        let Feature { name, value_type, cuts } = &features[it.feature];
        let kind = match cuts {
            Cuts::Categories(categories) if categories.len() == 1 => ", 1 category".into(),
            Cuts::Categories(categories) => format!(", {} categories", count(categories.len() as u64)),
            _ => String::new(),
        };
        format!(
            "<tr><td>{}</td><td>{}{kind}</td><td class=\"number\">{}</td><td class=\"number\">{}</td></tr>\n",
            escape(name),
            escape(&value_type.name),
            count(it.splits),
            figure(it.gain, 3)
        )
    };
    let rows: String = importances.iter().take(MOST_LISTED_FEATURES).map(row).collect();
    let note = match importances.len() {
        ..=MOST_LISTED_FEATURES => "Best first".into(),
        _ => format!("The best {}. <code>gbdt_importance</code> lists them all", count(MOST_LISTED_FEATURES as u64)),
    };
    let head = "<tr><th>Feature</th><th>Type</th><th class=\"number\">Splits</th><th class=\"number\">Gain</th></tr>";
    card("Features", &note, &format!("<div class=\"long\"><table>\n{head}\n{rows}</table></div>"))
}

fn option_table(model: &Ensemble) -> String {
    let options: serde_json::Map<_, _> = serde_json::from_str(&model.options).unwrap_or_default();
    let row = |(name, value): (&String, &Value)| {
        let value = value.as_str().map_or_else(|| value.to_string(), String::from);
        format!("<tr><td>{}</td><td>{}</td></tr>\n", escape(name), escape(&value))
    };
    let rows: String = options.iter().filter(|(_, value)| !value.is_null()).map(row).collect();
    let table = format!("<div class=\"long\"><table>\n<tr><th>Option</th><th>Value</th></tr>\n{rows}</table></div>");
    card("Options", "As the model records them", &table)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::explain::examples;

    fn page(model: &Ensemble) -> String {
        report(model, &blake3::hash(b""))
    }

    fn history(training: &[f64], validation: &[f64], best_round: Option<u32>) -> Option<History> {
        Some(History { metric: "l2".into(), training: training.into(), validation: validation.into(), best_round })
    }

    #[test]
    fn text_from_the_model_stays_text() {
        const MARKUP: &str = "\"'><script>";
        let mut random = fastrand::Rng::with_seed(1);
        let mut model = examples::model(&mut random, 3, 2);
        model.trees.push(examples::bushy_tree(&mut random, &model, 0, 30));
        model.history = history(&[2.0, 1.0], &[2.0, 1.5], Some(2)).map(|it| History { metric: MARKUP.into(), ..it });
        model.options = json!({MARKUP: [MARKUP], "metric": MARKUP}).to_string();
        let mut texts: Vec<_> = model.classes.names.iter_mut().collect();
        texts.extend(model.columns.iter_mut().flat_map(|column| [&mut column.name, &mut column.value_type.name]));
        for cuts in &mut model.cuts {
            if let Cuts::Categories(categories) = cuts {
                texts.extend(categories);
            }
        }
        texts.into_iter().for_each(|text| text.insert_str(0, MARKUP));
        let page = page(&model);
        assert!(!page.contains("<scr") && !page.contains("\"'") && page.contains("&quot;&#39;&gt;&lt;script&gt;f0"));
    }

    #[test]
    fn any_history_draws_with_finite_coordinates() {
        let mut model = examples::model(&mut fastrand::Rng::with_seed(2), 1, 1);
        let (nan, long) = (f64::NAN, (0..50_000).map(f64::from).collect::<Vec<_>>());
        for (history, phrase) in [
            (None, "holds no history"),
            (history(&[], &[], None), "holds no history"),
            (history(&[0.5], &[], None), "<circle"),
            (history(&[0.0, 0.0], &[nan, nan], Some(0)), "best: 0"),
            (history(&[nan], &[nan], None), "Nothing to draw"),
            (history(&[f64::MAX, f64::INFINITY, f64::MIN], &[1.0, nan, 5e-324], Some(3)), "best: 3"),
            (history(&[5e-324, 1e-323], &[], None), "Learning curves"),
            (history(&[1.0, 1.0 + f64::EPSILON], &[], None), "Learning curves"),
            (history(&long, &long, Some(777)), "best: 777"),
        ] {
            model.history = history;
            let page = page(&model);
            assert!(page.contains(phrase) && page.len() < 40_000, "{page}");
            assert!(!page.contains("NaN") && !page.contains("inf"), "{page}");
        }
    }

    #[test]
    fn a_deep_tree_is_cut_short() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut model = examples::model(&mut random, 3, 1);
        model.trees.push(examples::chain(&mut random, &model, 10_000));
        let page = page(&model);
        assert!(page.contains("The top 5 of its 10,000 splits") && page.contains("9,995 more"), "{page}");
    }
}
