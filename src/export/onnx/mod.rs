//! An ONNX graph: an input for each column, a matrix of doubles made from them, the trees, and the link.

mod graph;
mod trees;

use self::graph::{Attribute, Element, Graph, Tensor};
use self::trees::Source;
use super::Format;
use super::codes::{Values, check_distinct};
use super::limits::{check_margins_fit_single, limits};
use crate::data::{Domain, NEARLY_ZERO, View};
use crate::error::Result;
use crate::explain::{Feature, features};
use crate::model::Ensemble;
use crate::objective::Link;

const FORMAT: Format = Format::Onnx;

pub(super) fn write(model: &Ensemble, nearest: bool) -> Result<Vec<u8>> {
    check_margins_fit_single(model, 1.0, FORMAT)?;
    let limits = limits(model, FORMAT, nearest)?;
    let branches = model.trees.iter().flat_map(|tree| &tree.branches);
    let mut sources: Vec<_> = branches.map(Source::of).collect();
    // A constant model needs a column too, to count the rows.
    sources.extend(sources.is_empty().then(Source::default));
    sources.sort_unstable();
    sources.dedup();

    let mut graph = Graph::new();
    let matrix = matrix(&mut graph, model, &sources)?;
    let sums = graph.apply_ml("TreeEnsembleRegressor", &matrix, trees::attributes(model, &limits, &sources)?);
    let sums = as_doubles(&mut graph, &sums);
    let intercepts = graph.constant(Tensor::doubles(&model.intercepts));
    let margins = graph.apply("Add", &[&sums, &intercepts], Vec::new());
    outputs(&mut graph, model, &margins)?;
    Ok(graph.into_model())
}

fn across() -> Vec<Attribute> {
    vec![Attribute::integer("axis", 1)]
}

fn as_doubles(graph: &mut Graph, values: &str) -> String {
    graph.apply("Cast", &[values], vec![Attribute::integer("to", Element::Double as i64)])
}

/// Declares the inputs, and makes a column for each source, with NaN where it is missing.
fn matrix(graph: &mut Graph, model: &Ensemble, sources: &[Source]) -> Result<String> {
    let mut inputs = Vec::new();
    for column in &model.columns {
        let element = if column.value_type.domain == Domain::Text { Element::Text } else { Element::Double };
        let input = graph.input(&column.name, element, column.elements.map(|width| width as usize));
        inputs.extend((0..column.feature_count()).map(|element| (input.clone(), column.elements.map(|_| element))));
    }
    let (features, mut columns) = (features(model), Vec::new());
    for own in sources.chunk_by(|a, b| (a.feature, a.view) == (b.feature, b.view)) {
        let Source { feature, view, .. } = own[0];
        let (feature, (input, element)) = (&features[feature as usize], &inputs[feature as usize]);
        let index = graph.constant(Tensor::integers(&[element.map_or(1, |element| element as i64)]));
        let values = match element {
            Some(_) => graph.apply("Gather", &[input, &index], across()),
            None => graph.apply("Unsqueeze", &[input, &index], Vec::new()),
        };
        let values = viewed(graph, values, view);
        let Some(categories) = Values::of(feature) else {
            columns.push(values);
            continue;
        };
        let numbers = graph.apply_ml("LabelEncoder", &values, numbering(feature, categories)?);
        if view.is_code() {
            // An unlisted code is not missing, so it keeps the number 0.
            let numbers = as_doubles(graph, &numbers);
            let is_missing = graph.apply("IsNaN", &[&values], Vec::new());
            columns.push(graph.apply("Where", &[&is_missing, &values, &numbers], Vec::new()));
            continue;
        }
        for source in own {
            let places: Vec<_> = match source.ranking {
                Some(ranking) => model.rankings[ranking as usize].places.iter().map(|&it| it.into()).collect(),
                None => (1..feature.cuts.bins() as u32).collect(),
            };
            let or_missing = |place: u32| if place == 0 { f64::NAN } else { place.into() };
            let table: Vec<_> = [0].into_iter().chain(places).map(or_missing).collect();
            let table = graph.constant(Tensor::doubles(&table));
            columns.push(graph.apply("Gather", &[&table, &numbers], Vec::new()));
        }
    }
    Ok(graph.apply("Concat", &columns.iter().map(String::as_str).collect::<Vec<_>>(), across()))
}

fn viewed(graph: &mut Graph, values: String, view: View) -> String {
    match view {
        View::Plain => values,
        View::ZeroAsMissing => {
            let magnitudes = graph.apply("Abs", &[&values], Vec::new());
            let is_kept = graph.with_number("Greater", &magnitudes, NEARLY_ZERO);
            let missing = graph.constant(Tensor::doubles(&[f64::NAN]));
            graph.apply("Where", &[&is_kept, &values, &missing], Vec::new())
        }
        View::TruncatedCode => {
            let magnitudes = graph.apply("Abs", &[&values], Vec::new());
            let whole = graph.apply("Floor", &[&magnitudes], Vec::new());
            let is_code = graph.with_number("Greater", &values, -1.0);
            graph.apply("Where", &[&is_code, &whole, &values], Vec::new())
        }
        View::FlooredCode => {
            let singles = graph.apply("Cast", &[&values], vec![Attribute::integer("to", Element::Single as i64)]);
            let whole = graph.apply("Floor", &[&singles], Vec::new());
            as_doubles(graph, &whole)
        }
    }
}

/// A `LabelEncoder` that numbers categories from 1, and gives 0 for any other value. It needs at least one key.
fn numbering(feature: &Feature, categories: Values) -> Result<Vec<Attribute>> {
    let doubles = |keys: Vec<f64>| {
        check_distinct(feature, &keys, FORMAT)?;
        Result::<_>::Ok(Attribute::tensor("keys_tensor", Tensor::doubles(if keys.is_empty() { &[0.0] } else { &keys })))
    };
    let keys = match categories {
        Values::Text([]) => Attribute::texts("keys_strings", &[""]),
        Values::Text(keys) => Attribute::texts("keys_strings", keys),
        Values::Integers(keys) => doubles(keys.into_iter().map(|key| key as f64).collect())?,
        Values::Floats(keys) => doubles(keys)?,
    };
    let count = feature.cuts.bins() as i64 - 1;
    let numbers = Attribute::integers("values_int64s", &(count.min(1)..=count).collect::<Vec<_>>());
    Ok(vec![keys, numbers, Attribute::integer("default_int64", 0)])
}

fn link(graph: &mut Graph, model: &Ensemble, margins: &str) -> Result<String> {
    let margins = match model.averaged_rounds() {
        1 => margins.into(),
        rounds => graph.with_number("Div", margins, rounds.into()),
    };
    Ok(match model.link {
        Link::Identity => margins,
        Link::Exp => graph.apply("Exp", &[&margins], Vec::new()),
        Link::Softmax => graph.apply("Softmax", &[&margins], across()),
        Link::Sigmoid(slope) => {
            let scaled = graph.with_number("Mul", &margins, slope);
            graph.apply("Sigmoid", &[&scaled], Vec::new())
        }
        Link::SignedSquare => {
            let magnitudes = graph.apply("Abs", &[&margins], Vec::new());
            graph.apply("Mul", &[&margins, &magnitudes], Vec::new())
        }
        // onnxruntime's own operator takes no doubles.
        Link::Softplus => {
            let powers = graph.apply("Exp", &[&margins], Vec::new());
            let sums = graph.with_number("Add", &powers, 1.0);
            graph.apply("Log", &[&sums], Vec::new())
        }
        Link::Step => {
            let is_positive = graph.with_number("Greater", &margins, 0.0);
            as_doubles(graph, &is_positive)
        }
        Link::Sorted | Link::Ascending => return FORMAT.lacks_link(model),
    })
}

/// One for each `predict_gbdt` function that takes the model.
fn outputs(graph: &mut Graph, model: &Ensemble, margins: &str) -> Result<()> {
    let (width, classes) = (model.intercepts.len(), &model.classes);
    let mut scores = link(graph, model, margins)?;
    if model.has_several_targets() {
        graph.output("prediction", &scores, Element::Double, Some(width));
    } else if !model.objective.is_multiclass() {
        let axis = graph.constant(Tensor::integers(&[1]));
        let prediction = graph.apply("Squeeze", &[&scores, &axis], Vec::new());
        graph.output("prediction", &prediction, Element::Double, None);
    }
    if classes.names.len() > width {
        let one = graph.constant(Tensor::doubles(&[1.0]));
        let rest = graph.apply("Sub", &[&one, &scores], Vec::new());
        let pair = if classes.positive == Some(0) { [&scores, &rest] } else { [&rest, &scores] };
        scores = graph.apply("Concat", &pair.map(String::as_str), across());
    }
    if model.objective.has_classes() {
        let attributes = vec![Attribute::integer("axis", 1), Attribute::integer("keepdims", 0)];
        let likeliest = graph.apply("ArgMax", &[&scores], attributes);
        let names = graph.constant(Tensor::texts(&classes.names));
        let class = graph.apply("Gather", &[&names, &likeliest], Vec::new());
        graph.output("class", &class, Element::Text, None);
        graph.output("probabilities", &scores, Element::Double, Some(classes.names.len()));
    }
    graph.output("margins", margins, Element::Double, Some(width));
    Ok(())
}
