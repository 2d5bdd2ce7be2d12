//! A branch's test in SQL.

use super::literal;
use crate::data::{Cuts, Domain, NEARLY_ZERO, View};
use crate::error::Result;
use crate::explain::{Feature, features};
use crate::export::join;
use crate::export::splits::{apart_from_missing, members};
use crate::model::{Branch, Ensemble};

/// A longer set is one string, which an engine plans much faster than that many literals.
const LONGEST_LIST: usize = 8;
const SEPARATORS: &str = "|;,~^#/!";

pub(super) struct Conditions<'a> {
    model: &'a Ensemble,
    columns: Vec<Column<'a>>,
}

struct Column<'a> {
    /// The expression that reads it.
    value: String,
    is_float: bool,
    /// For each threshold or category.
    literals: Vec<String>,
    packing: Option<Packing<'a>>,
}

/// How to look for a value in a string such as `|a|b|`.
struct Packing<'a> {
    categories: &'a [String],
    /// No category contains it.
    separator: char,
    /// The expression for `|value|`.
    needle: String,
}

impl<'a> Conditions<'a> {
    pub fn new(model: &'a Ensemble) -> Result<Self> {
        let values = model.features().map(|(column, element)| match column.elements {
            Some(_) => format!("{}[{}]", literal::identifier(&column.name), element + 1),
            None => literal::identifier(&column.name),
        });
        let columns =
            features(model).iter().zip(values).map(|(it, value)| Column::new(it, value)).collect::<Result<_>>()?;
        Ok(Self { model, columns })
    }

    /// True for the rows that go to one side. For the others it is false or NULL.
    pub fn goes(&self, branch: &Branch, left: bool) -> String {
        let (test, is_for_left) = match branch.view.is_code() {
            true => (self.is_listed_code(branch), true),
            false => (self.goes_apart_from_missing(branch), !branch.missing_left),
        };
        if left == is_for_left { test } else { format!("({test}) IS NOT TRUE") }
    }

    /// A float feature's value, or NULL if it is missing.
    pub fn or_null(&self, feature: u32) -> String {
        let value = &self.columns[feature as usize].value;
        format!("CASE WHEN NOT isnan({value}) THEN {value} END")
    }

    /// The column may hold codes as floats, as the library that trained the model had them.
    fn is_listed_code(&self, branch: &Branch) -> String {
        let Column { value, literals, .. } = &self.columns[branch.feature as usize];
        // The zero is added for the same reason as in `Column::new`.
        let code = match branch.view {
            View::FlooredCode => format!("floor(CAST({value} AS REAL)) + 0"),
            _ => format!("trunc({value}) + 0"),
        };
        let listed = match &members(branch)[..] {
            [] => "false".into(),
            members => format!("{code} IN ({})", join(members.iter().map(|&member| &literals[member]), ", ")),
        };
        if branch.missing_left { format!("{listed} OR {value} IS NULL OR isnan({value})") } else { listed }
    }

    fn goes_apart_from_missing(&self, branch: &Branch) -> String {
        let column = &self.columns[branch.feature as usize];
        if self.model.cuts[branch.feature as usize].is_categorical() {
            return column.is_among(&apart_from_missing(self.model, branch));
        }
        let value = &column.value;
        let test = match (usize::from(branch.bin).checked_sub(1), branch.missing_left) {
            (Some(threshold), true) => format!("{value} > {}", column.literals[threshold]),
            (Some(threshold), false) => format!("{value} <= {}", column.literals[threshold]),
            (None, true) => format!("{value} IS NOT NULL"),
            (None, false) => return "false".into(),
        };
        let test = match branch.view {
            View::ZeroAsMissing => format!("{test} AND abs({value}) > {}", literal::double(NEARLY_ZERO)),
            _ => test,
        };
        // DuckDB sorts NaN above all numbers, and DataFusion above or below them by its sign.
        if column.is_float { format!("{test} AND NOT isnan({value})") } else { test }
    }
}

impl<'a> Column<'a> {
    fn new(feature: &Feature<'a>, value: String) -> Result<Self> {
        let literals = match feature.cuts {
            Cuts::Float(thresholds) => thresholds.iter().map(|&threshold| literal::double(threshold)).collect(),
            Cuts::Exact(thresholds) => {
                thresholds.iter().map(|&it| literal::exact(feature, it)).collect::<Result<_>>()?
            }
            Cuts::Categories(kept) => kept.iter().map(|it| literal::category(feature, it)).collect::<Result<_>>()?,
        };
        let packing = Packing::new(feature, &value);
        let has_float_categories = feature.cuts.is_categorical() && feature.value_type.name.starts_with("Float");
        // Adding zero turns -0 into 0, which a list in DataFusion tells apart.
        let value = if has_float_categories { format!("({value} + 0)") } else { value };
        Ok(Self { value, is_float: matches!(feature.cuts, Cuts::Float(_)), literals, packing })
    }

    fn is_among(&self, members: &[usize]) -> String {
        match (members, &self.packing) {
            ([], _) => "false".into(),
            ([only], _) => format!("{} = {}", self.value, self.literals[*only]),
            (_, Some(Packing { categories, separator, needle })) if members.len() > LONGEST_LIST => {
                let mut packed = String::from(*separator);
                for &member in members {
                    packed += &categories[member];
                    packed.push(*separator);
                }
                format!("strpos({}, {needle}) > 0", literal::text(&packed))
            }
            _ => format!("{} IN ({})", self.value, join(members.iter().map(|&member| &self.literals[member]), ", ")),
        }
    }
}

impl<'a> Packing<'a> {
    /// For strings and integers, which every engine spells as the model does.
    fn new(feature: &Feature<'a>, value: &str) -> Option<Self> {
        let Cuts::Categories(categories) = feature.cuts else { return None };
        let separator = SEPARATORS.chars().find(|&it| !categories.iter().any(|category| category.contains(it)))?;
        let spelled = match feature.value_type.domain {
            // Doubled, a separator in an unseen value cannot match two neighbours at once.
            Domain::Text => format!("replace({value}, '{separator}', '{separator}{separator}')"),
            _ if feature.value_type.name.contains("Int") => format!("CAST({value} AS VARCHAR)"),
            _ => return None,
        };
        Some(Self { categories, separator, needle: format!("'{separator}' || {spelled} || '{separator}'") })
    }
}
