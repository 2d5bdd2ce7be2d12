//! Matching the arguments of a call to the columns that a model was trained on.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, UInt64Array, new_null_array};
use arrow::compute::{cast, take};
use arrow::datatypes::DataType;

use crate::data::{ColumnSpec, Domain, ValueType, decode, plain_type, sliced};
use crate::error::{Error, Result, input_err, list_names, suggest};
use crate::model::Naming;

pub(crate) struct Arguments {
    pub names: Arc<[String]>,
    /// They may hold other models' rows too, since slicing each for each model is slow. `array` has only these.
    pub arrays: Vec<ArrayRef>,
    pub first_row: usize,
    pub rows: usize,
    /// False for a wildcard, a struct or a batch, which bind by name only if the model has names.
    pub may_bind_by_position: bool,
}

/// Where each of a model's columns is, among arguments that have these names and types.
#[derive(Debug)]
pub(super) struct Binding {
    names: Arc<[String]>,
    types: Vec<DataType>,
    may_bind_by_position: bool,
    positions: Vec<usize>,
    has_lists: bool,
}

impl Binding {
    pub fn fits(&self, arguments: &Arguments) -> bool {
        self.may_bind_by_position == arguments.may_bind_by_position
            && (Arc::ptr_eq(&self.names, &arguments.names) || self.names == arguments.names)
            && self.types.iter().eq(arguments.arrays.iter().map(|array| array.data_type()))
    }

    /// For each column, an array and the place of the first row in it.
    pub fn arrays<'a>(
        &self,
        columns: &[ColumnSpec],
        arguments: &'a Arguments,
    ) -> Result<Vec<(Cow<'a, ArrayRef>, usize)>> {
        let array = |(column, &position): (&ColumnSpec, &usize)| match self.has_lists && column.elements.is_some() {
            true => Ok((Cow::Owned(conform(column, &arguments.array(position))?), 0)),
            false => Ok((Cow::Borrowed(&arguments.arrays[position]), arguments.first_row)),
        };
        columns.iter().zip(&self.positions).map(array).collect()
    }
}

impl Arguments {
    pub fn by_name(names: Arc<[String]>, arrays: Vec<ArrayRef>, rows: usize) -> Self {
        Self { names, arrays, first_row: 0, rows, may_bind_by_position: false }
    }

    pub fn array(&self, position: usize) -> Cow<'_, ArrayRef> {
        sliced(&self.arrays[position], self.first_row..self.first_row + self.rows)
    }

    /// Finds an argument of a fitting type for each of `columns`.
    pub(super) fn bind(&self, columns: &[ColumnSpec], naming: Naming) -> Result<Binding> {
        let positions = self.positions(columns, naming)?;
        columns.iter().zip(&positions).try_for_each(|(column, &at)| conform(column, &self.array(at)).map(drop))?;
        let types = self.arrays.iter().map(|array| array.data_type().clone()).collect();
        let (names, has_lists) = (self.names.clone(), columns.iter().any(|column| column.elements.is_some()));
        Ok(Binding { names, types, may_bind_by_position: self.may_bind_by_position, positions, has_lists })
    }

    /// Adds NULLs for those of `columns` that no argument names, and says which were there.
    pub(super) fn completed(&self, columns: &[ColumnSpec], naming: Naming) -> Result<(Self, Vec<bool>)> {
        let (given, known) = (self.names_in(columns, naming), || columns.iter().map(|column| column.name.as_str()));
        let features: foldhash::HashSet<_> = known().collect();
        if let Some(unknown) = given.iter().find(|name| self.may_bind_by_position && !features.contains(name.as_str()))
        {
            return input_err!("'{unknown}' is not one of the model's features.{}", suggest(unknown, known()));
        }
        let given: foldhash::HashSet<_> = given.iter().map(String::as_str).collect();
        if given.is_disjoint(&features) {
            let (given, known) = (list_names(self.names.iter()), list_names(known()));
            return input_err!("none of {given} is one of the model's features. Pass some of {known}");
        }
        let absent = || known().filter(|name| !given.contains(name));
        let nulls = absent().map(|_| new_null_array(&DataType::Null, self.rows));
        let names = self.names.iter().cloned().chain(absent().map(String::from));
        let arrays = (0..self.arrays.len()).map(|position| self.array(position).into_owned()).chain(nulls);
        let completed = Self::by_name(names.collect(), arrays.collect(), self.rows);
        Ok((completed, known().map(|name| given.contains(name)).collect()))
    }

    fn positions(&self, columns: &[ColumnSpec], naming: Naming) -> Result<Vec<usize>> {
        let names = self.names_in(columns, naming);
        let mut by_name = foldhash::HashMap::default();
        for (position, name) in names.iter().enumerate() {
            by_name.entry(name.as_str()).and_modify(|only| *only = None).or_insert(Some(position));
        }
        let expected = || list_names(columns.iter().map(|column| &column.name));
        let absent: Vec<_> = columns.iter().map(|it| it.name.as_str()).filter(|it| !by_name.contains_key(it)).collect();
        if absent.is_empty() {
            let only = |ColumnSpec { name, .. }: &ColumnSpec| match by_name[name.as_str()] {
                Some(position) => Ok(position),
                None => input_err!("two columns are named '{name}'. Pass one table's columns, as in t.*"),
            };
            return columns.iter().map(only).collect();
        }
        if naming == Naming::Numbered {
            let (features, given) = (columns.len(), names.len());
            if features != given {
                return input_err!(
                    "the model has {features} features with no names, but {given} were given. Pass just those, in the \
                     order in which it was trained"
                );
            }
            return Ok((0..features).collect());
        }
        if !self.may_bind_by_position {
            let (absent, given) = (list_names(absent), list_names(self.names.iter()));
            return input_err!("missing feature {absent}. The model needs {}, and was given {given}", expected());
        }
        if self.names.len() != columns.len() {
            return input_err!(
                "the model has {} features, but {} were given, and none is named {}. Pass {}, or a wildcard",
                columns.len(),
                self.names.len(),
                list_names(absent),
                expected()
            );
        }
        for (home, ColumnSpec { name, .. }) in columns.iter().enumerate() {
            if names[home] != *name
                && let Some(position) = names.iter().position(|given| given == name)
            {
                return input_err!(
                    "feature '{name}' was given in position {}, but belongs in position {}. Pass {} in that order, or \
                     name them all with a struct",
                    position + 1,
                    home + 1,
                    expected()
                );
            }
        }
        Ok((0..columns.len()).collect())
    }

    /// The names as the model would spell them. One that needs no change goes before one that is changed to match it.
    fn names_in(&self, columns: &[ColumnSpec], naming: Naming) -> Cow<'_, [String]> {
        let loose = |name: &str| match naming {
            Naming::Underscored => name.to_lowercase().replace(' ', "_"),
            _ => name.to_lowercase(),
        };
        let given: foldhash::HashSet<_> = self.names.iter().collect();
        let mut wanted = foldhash::HashMap::default();
        for ColumnSpec { name, .. } in columns.iter().filter(|column| !given.contains(&column.name)) {
            wanted.entry(loose(name)).or_insert_with(Vec::new).push(name);
        }
        if wanted.is_empty() {
            return Cow::Borrowed(&self.names);
        }
        let features: foldhash::HashSet<_> = columns.iter().map(|column| &column.name).collect();
        let spell = |name: &String| match wanted.get(&loose(name)).map(Vec::as_slice) {
            _ if features.contains(name) => name.clone(),
            Some([only]) => (*only).clone(),
            Some(_) if naming == Naming::Underscored => name.replace(' ', "_"),
            _ => name.clone(),
        };
        self.names.iter().map(spell).collect()
    }
}

/// Checks that an array's values mean what the model's did, and brings lists to their fixed size.
fn conform(column: &ColumnSpec, array: &ArrayRef) -> Result<ArrayRef> {
    use DataType::*;
    let (name, given) = (&column.name, array.data_type());
    let mismatch = || {
        let trained = &column.value_type.name;
        let trained = column.elements.map_or(trained.clone(), |size| format!("a list of {size} {trained}"));
        Error::Input(format!("feature '{name}' was trained as {trained}, but was given {given}. Cast it"))
    };
    let element = match (column.elements, plain_type(given)) {
        (Some(_), FixedSizeList(element, _) | List(element) | LargeList(element)) => element.data_type(),
        (Some(_), Null) | (None, _) => given,
        (Some(_), _) => return Err(mismatch()),
    };
    let domains = [ValueType::of(element).ok_or_else(mismatch)?.domain, column.value_type.domain];
    if domains[0] != domains[1] && !domains.contains(&Domain::Null) {
        return Err(mismatch());
    }
    let Some(size) = column.elements else { return Ok(array.clone()) };
    let mut array = decode(array)?;
    if let List(_) | LargeList(_) = array.data_type() {
        // Arrow 59 casts a slice of lists as if it began at their first element, which in a copy it does.
        array = take(&array, &UInt64Array::from_iter_values(0..array.len() as u64), None)?;
    }
    let fixed = DataType::new_fixed_size_list(element.clone(), size as i32, true);
    // The cast turns a list of another length into NULL, which would pass for missing values.
    let lists = cast(&array, &fixed).map_err(|_| mismatch())?;
    if lists.null_count() > array.logical_null_count() {
        return input_err!("feature '{name}' was trained on lists of {size} numbers, but a list has another length");
    }
    Ok(lists)
}
