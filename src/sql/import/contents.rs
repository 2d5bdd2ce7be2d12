//! `import_gbdt(contents [, options])`.

use std::sync::LazyLock;

use arrow::array::AsArray;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, exec_datafusion_err, plan_err};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Documentation, Expr, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility, lit,
};
use datafusion_macros::user_doc;

use super::parse_options;
use crate::data::{decode, plain_type};
use crate::import::import;
use crate::predict::{model_array, model_type};
use crate::sql::arguments::has_parameters;

const NAME: &str = "import_gbdt";

#[user_doc(
    doc_section(label = "Importing"),
    description = "A model from the contents of a file that LightGBM or XGBoost saved. It needs no file access.",
    syntax_example = "import_gbdt(contents[, options])",
    sql_example = "```sql
SELECT predict_gbdt(import_gbdt('tree
version=v4
num_tree_per_iteration=1
max_feature_idx=0
objective=regression
feature_names=distance
feature_infos=[0:5000]
Tree=0
num_leaves=2
num_cat=0
split_feature=0
threshold=1000
decision_type=2
left_child=-1
right_child=-2
leaf_value=9.5 4.5
end of trees'), distance) FROM flights LIMIT 5;
```",
    argument(
        name = "contents",
        description = "LightGBM's text, or XGBoost's JSON or UBJSON, as a string or a binary value. NULL gives NULL."
    ),
    argument(name = "options", description = "A struct of `all_trees` and `categories`.")
)]
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct ImportFunction;

impl ScalarUDFImpl for ImportFunction {
    fn name(&self) -> &str {
        NAME
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.doc()
    }

    fn signature(&self) -> &Signature {
        static SIGNATURE: LazyLock<Signature> = LazyLock::new(|| Signature::variadic_any(Volatility::Immutable));
        &SIGNATURE
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        match arguments {
            [contents] | [contents, _] => match plain_type(contents) {
                it if it.is_string() || it.is_binary() || it.is_null() => Ok(model_type()),
                _ => plan_err!("{NAME} takes a file's contents as a string or a binary value, not {contents}"),
            },
            _ => plan_err!("{NAME} takes a file's contents, and then perhaps a struct of options"),
        }
    }

    /// Changes nothing, but finds a bad option before any row is read.
    fn simplify(&self, arguments: Vec<Expr>, _: &SimplifyContext) -> Result<ExprSimplifyResult> {
        parse_options(NAME, arguments.get(1).filter(|options| !has_parameters(options)))?;
        Ok(ExprSimplifyResult::Original(arguments))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let options = match call.args.get(1) {
            Some(ColumnarValue::Scalar(options)) => Some(lit(options.clone())),
            Some(ColumnarValue::Array(_)) => return plan_err!("{NAME}: the options must be the same for every row"),
            None => None,
        };
        let options = parse_options(NAME, options.as_ref())?;
        let is_constant = matches!(call.args[0], ColumnarValue::Scalar(_));
        let files = decode(&call.args[0].to_array(1)?)?;
        let files = if files.data_type().is_string() { cast(&files, &DataType::LargeUtf8)? } else { files };
        let files = cast(&files, &DataType::LargeBinary)?;
        let model = |contents| import(contents, &options).map_err(|error| exec_datafusion_err!("{NAME}: {error}"));
        let models = files.as_binary::<i64>().iter().map(|contents| contents.map(model).transpose());
        let models = model_array(models.collect::<Result<Vec<_>>>()?);
        Ok(match is_constant {
            true => ColumnarValue::Scalar(ScalarValue::try_from_array(&models, 0)?),
            false => ColumnarValue::Array(models),
        })
    }
}
