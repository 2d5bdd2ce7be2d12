//! One SQL expression over the model's columns.
//!
//! Parsers limit nesting: DataFusion's to 50 levels, DuckDB's to 1,000 with each `+` as one. Here it grows with the
//! logarithm of the trees and of their leaves.

mod condition;
mod literal;

use self::condition::Conditions;
use super::splits::totals;
use super::{Format, Options, join};
use crate::error::{Result, input_err, list_names};
use crate::model::{Child, Ensemble, Formula, Term, Tree};
use crate::objective::Link;

const TERMS_IN_A_SUM: usize = 8;

pub(super) fn write(model: &Ensemble, options: &Options) -> Result<String> {
    let class = options.class.as_deref().map(|name| class_named(model, name, options.raw)).transpose()?;
    let mut margins = margins(model)?;
    if options.raw {
        return Ok(list(margins));
    }
    if model.averaged_rounds() > 1 {
        margins.iter_mut().for_each(|margin| *margin = format!("({margin} / {}e0)", model.averaged_rounds()));
    }
    let linked = |margin: &String| link(model, margin);
    match class {
        Some(class) if model.link == Link::Softmax => Ok(share(margins, class)),
        Some(class) if model.classes.names.len() == margins.len() => linked(&margins[class]),
        Some(class) if model.classes.positive != Some(class as u32) => Ok(format!("(1e0 - {})", linked(&margins[0])?)),
        None if model.has_several_targets() => margins.iter().map(linked).collect::<Result<_>>().map(list),
        None if model.objective.is_multiclass() => {
            // The other links keep the margins' order.
            if model.link == Link::Step {
                margins = margins.iter().map(linked).collect::<Result<_>>()?;
            }
            Ok(likeliest(&margins, &model.classes.names))
        }
        _ => linked(&margins[0]),
    }
}

fn list(items: Vec<String>) -> String {
    format!("[{}]", items.join(",\n"))
}

fn class_named(model: &Ensemble, name: &str, raw: bool) -> Result<usize> {
    let names = &model.classes.names;
    match names.iter().position(|known| known == name) {
        _ if raw => input_err!("the option class asks for a probability, and raw for margins. Give one of them"),
        Some(class) => Ok(class),
        None if names.is_empty() => input_err!("this model has no classes. Leave out the option class"),
        None => input_err!("the model has no class '{name}'. Choose one of {}", list_names(names)),
    }
}

/// One for each output, in parentheses.
fn margins(model: &Ensemble) -> Result<Vec<String>> {
    let mut writer = TreeWriter { conditions: Conditions::new(model)?, text: String::new(), written: 0 };
    let mut terms: Vec<_> = model.intercepts.iter().map(|&intercept| vec![literal::double(intercept)]).collect();
    for tree in &model.trees {
        terms[tree.output as usize].push(writer.tree(tree)?);
    }
    Ok(terms.into_iter().map(sum).collect())
}

fn sum(mut terms: Vec<String>) -> String {
    loop {
        terms = terms.chunks(TERMS_IN_A_SUM).map(|group| format!("({})", group.join("\n+ "))).collect();
        if terms.len() <= 1 {
            return terms.pop().unwrap_or_else(|| literal::double(0.0));
        }
    }
}

fn link(model: &Ensemble, margin: &str) -> Result<String> {
    Ok(match model.link {
        Link::Identity => margin.into(),
        Link::Exp => format!("exp{margin}"),
        Link::Sigmoid(slope) => format!("(1e0 / (1e0 + exp({} * {margin})))", literal::double(-slope)),
        Link::SignedSquare => format!("({margin} * abs{margin})"),
        Link::Softplus => format!("ln(1e0 + exp{margin})"),
        Link::Step => format!("CASE WHEN {margin} > 0 THEN 1e0 ELSE 0e0 END"),
        Link::Softmax | Link::Sorted | Link::Ascending => return Format::Sql.lacks_link(model),
    })
}

/// A class's part of a softmax, in a form that names each margin once.
fn share(margins: Vec<String>, class: usize) -> String {
    let mut powers: Vec<_> = margins.into_iter().map(|margin| format!("exp{margin}")).collect();
    let own = powers.remove(class);
    format!("(1e0 / (1e0 + {} / {own}))", sum(powers))
}

/// Lists compare by their first elements, so each margin carries its class's number and is named once. The number is
/// negated, so that a tie goes to the earlier class.
fn likeliest(margins: &[String], classes: &[String]) -> String {
    let pairs = join(margins.iter().zip(1..).map(|(margin, number)| format!("[{margin}, -{number}e0]")), ",\n");
    let names = join(classes.iter().map(|name| literal::text(name)), ", ");
    format!("([{names}])[CAST(-(greatest({pairs}))[2] AS BIGINT)]")
}

struct TreeWriter<'a> {
    conditions: Conditions<'a>,
    text: String,
    /// The bytes of the trees before this one.
    written: usize,
}

impl TreeWriter<'_> {
    fn tree(&mut self, tree: &Tree) -> Result<String> {
        self.node(tree, &totals(tree, |_| 1.0), Child::root(tree.branches.len()))?;
        self.written += self.text.len();
        Ok(std::mem::take(&mut self.text))
    }

    fn leaf(&self, tree: &Tree, leaf: usize) -> String {
        let value = literal::double(tree.leaves[leaf].value);
        let Some(Formula { constant, terms }) = tree.formulas.get(leaf) else { return value };
        let product =
            |term: &Term| format!("{} * {}", literal::double(term.coefficient), self.conditions.or_null(term.feature));
        let terms = [literal::double(*constant)].into_iter().chain(terms.iter().map(product));
        format!("coalesce({}, {value})", sum(terms.collect()))
    }

    /// The child with fewer leaves nests, and the other goes on with the same `CASE`.
    fn node(&mut self, tree: &Tree, leaves_under: &dyn Fn(Child) -> f64, mut node: Child) -> Result<()> {
        if node.is_leaf() {
            self.text += &self.leaf(tree, node.index());
            return Ok(());
        }
        self.text += "CASE";
        while !node.is_leaf() {
            let branch = &tree.branches[node.index()];
            let [left, right] = branch.children.map(leaves_under);
            let nests_left = if left == right { !branch.missing_left } else { left < right };
            self.text.extend([" WHEN ", &self.conditions.goes(branch, nests_left), " THEN "]);
            Format::Sql.check_size(self.written + self.text.len())?;
            self.node(tree, leaves_under, branch.children[usize::from(!nests_left)])?;
            node = branch.children[usize::from(nests_left)];
        }
        self.text += " ELSE ";
        self.node(tree, leaves_under, node)?;
        self.text += " END";
        Ok(())
    }
}
