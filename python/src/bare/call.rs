//! A training call in the host, read back from its physical arguments so that the companion can make the same call.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, UInt64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef, UInt64Type};
use datafusion::catalog::MemTable;
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::functions::core::expr_fn::named_struct;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{AggregateUDF, ColumnarValue, Expr, ident, lit};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::prelude::{DataFrame, SessionContext};

use super::{WAY_OUT, decoded};

const GROUP: &str = "group";
/// How the names start that the host's optimizer gives to expressions which it has moved.
const MADE_UP_NAMES: [&str; 2] = ["__common_expr", "__datafusion_extracted"];

#[derive(Debug, PartialEq)]
pub struct Call {
    function: Arc<AggregateUDF>,
    /// Over the columns of `schema`.
    arguments: Vec<Expr>,
    /// For each of those columns, its argument and its field in that.
    sources: Vec<(usize, Option<usize>)>,
    schema: SchemaRef,
}

/// The value of one of the host's expressions, if it is a literal.
pub fn constant(expression: &Arc<dyn PhysicalExpr>, input: &Schema) -> Option<ScalarValue> {
    if !expression.children().is_empty() {
        return None;
    }
    match expression.evaluate(&RecordBatch::new_empty(Arc::new(input.clone()))) {
        Ok(ColumnarValue::Scalar(value)) if !expression.is_volatile_node() => Some(value),
        _ => None,
    }
}

/// The host's expressions show their kind only in how they print: `name@3` for a column.
fn column_name(expression: &Arc<dyn PhysicalExpr>) -> Option<String> {
    let text = expression.children().is_empty().then(|| expression.to_string())?;
    let (name, index) = text.rsplit_once('@')?;
    index.parse::<usize>().is_ok().then(|| name.into())
}

/// Slices of a view or a dictionary would each carry all of its values into an accumulator's state.
fn stored_type(data_type: &DataType) -> DataType {
    match decoded(data_type) {
        DataType::Utf8View => DataType::LargeUtf8,
        plain => plain.clone(),
    }
}

/// Gathers the values that differ from row to row.
struct Columns<'a> {
    call: &'a AccumulatorArgs<'a>,
    sources: Vec<(usize, Option<usize>)>,
    fields: Vec<Field>,
}

impl Columns<'_> {
    fn add(&mut self, source: (usize, Option<usize>), field: &FieldRef) -> Expr {
        let name = format!("{} (value {})", field.name(), self.fields.len());
        self.sources.push(source);
        self.fields.push(Field::new(&name, stored_type(field.data_type()), true));
        ident(name)
    }

    fn add_struct(&mut self, argument: usize, fields: &Fields) -> Result<Expr> {
        let expression = &self.call.exprs[argument];
        let whole = constant(expression, self.call.schema);
        let parts = expression.children();
        let is_spelled_out = parts.len() == 2 * fields.len() && expression.to_string().starts_with("named_struct(");
        let mut pairs = Vec::new();
        for (index, field) in fields.iter().enumerate() {
            let value = match &whole {
                Some(ScalarValue::Struct(row)) => Some(ScalarValue::try_from_array(row.column(index), 0)?),
                _ if is_spelled_out => constant(parts[2 * index + 1], self.call.schema),
                _ => None,
            };
            pairs.extend([lit(field.name()), value.map_or_else(|| self.add((argument, Some(index)), field), lit)]);
        }
        Ok(named_struct(pairs))
    }
}

impl Call {
    pub fn new(function: Arc<AggregateUDF>, call: &AccumulatorArgs) -> Result<Self> {
        let mut columns = Columns { call, sources: Vec::new(), fields: Vec::new() };
        let mut arguments = Vec::new();
        for (index, (expression, field)) in call.exprs.iter().zip(call.expr_fields).enumerate() {
            let is_as_written =
                |name: String| name == *field.name() && !MADE_UP_NAMES.iter().any(|it| name.starts_with(it));
            arguments.push(match field.data_type() {
                _ if index == 0 => columns.add((index, None), field),
                DataType::Struct(fields) => columns.add_struct(index, fields)?,
                _ if column_name(expression).is_some_and(is_as_written) => {
                    columns.add((index, None), field).alias(field.name())
                }
                _ => {
                    return plan_err!(
                        "{} cannot name argument {} here, since it is not a plain column. Pass one struct of \
                         features, as in {{speed: km / h, city: city}}, or {WAY_OUT}",
                        function.name(),
                        index + 1
                    );
                }
            });
        }
        Ok(Self { function, arguments, sources: columns.sources, schema: Arc::new(Schema::new(columns.fields)) })
    }

    pub fn name(&self) -> &str {
        self.function.name()
    }

    /// Finds every fault that needs no rows.
    pub fn check(&self, session: &SessionContext) -> Result<()> {
        let plan = self.query(session, Arc::clone(&self.schema), Vec::new(), Vec::new())?.into_optimized_plan();
        plan.map(drop).or_else(|error| {
            let message = error.find_root().message().into_owned();
            // The host turns a struct that two calls share into a column, constants and all.
            if message.contains("must be a constant") {
                return plan_err!("{message}. If it is one, {WAY_OUT}");
            }
            plan_err!("{message}")
        })
    }

    /// Keeps what training needs from one batch of arguments.
    pub fn read(&self, arguments: &[ArrayRef]) -> Result<RecordBatch> {
        let flattened: Vec<_> = arguments.iter().map(|it| it.as_struct_opt().map(|row| row.flatten().1)).collect();
        let column = |(&(argument, part), field): (&(usize, Option<usize>), &FieldRef)| {
            let array =
                part.zip(flattened[argument].as_ref()).map_or(&arguments[argument], |(part, parts)| &parts[part]);
            cast(array, field.data_type())
        };
        let columns = self.sources.iter().zip(self.schema.fields()).map(column).collect::<Result<_, _>>()?;
        Ok(RecordBatch::try_new(Arc::clone(&self.schema), columns)?)
    }

    fn query(
        &self,
        session: &SessionContext,
        schema: SchemaRef,
        rows: Vec<RecordBatch>,
        keys: Vec<Expr>,
    ) -> Result<DataFrame> {
        let table = session.read_table(Arc::new(MemTable::try_new(schema, vec![rows])?))?;
        table.aggregate(keys, vec![self.function.call(self.arguments.clone()).alias("result")])
    }

    /// The result for all of `rows`, as an array of one.
    pub async fn train(&self, session: &SessionContext, rows: Vec<RecordBatch>) -> Result<Vec<ArrayRef>> {
        let batches = self.query(session, Arc::clone(&self.schema), rows, Vec::new())?.collect().await?;
        Ok(batches.iter().map(|batch| Arc::clone(batch.column(0))).collect())
    }

    /// The result for each numbered group that has rows.
    pub async fn train_groups(
        &self,
        session: &SessionContext,
        groups: Vec<(u64, Vec<RecordBatch>)>,
    ) -> Result<Vec<(u64, ArrayRef)>> {
        let key = Arc::new(Field::new(GROUP, DataType::UInt64, false));
        let schema = Arc::new(Schema::new([&self.schema.fields()[..], &[key]].concat()));
        let mut rows = Vec::new();
        for (group, batches) in groups {
            for batch in batches {
                let key: ArrayRef = Arc::new(UInt64Array::from_value(group, batch.num_rows()));
                rows.push(RecordBatch::try_new(Arc::clone(&schema), [batch.columns(), &[key]].concat())?);
            }
        }
        let mut results = Vec::new();
        for batch in self.query(session, schema, rows, vec![ident(GROUP)])?.collect().await? {
            let groups = batch.column(0).as_primitive::<UInt64Type>().values().iter().enumerate();
            results.extend(groups.map(|(row, &group)| (group, batch.column(1).slice(row, 1))));
        }
        Ok(results)
    }
}
