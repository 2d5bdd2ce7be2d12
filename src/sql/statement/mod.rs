//! The SQL that must be read before DataFusion plans it: statements about models, and extra syntax in calls.

pub(super) mod calls;
mod create;
mod except;
mod parse;
mod show;

use std::sync::Arc;

use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{
    DdlStatement, DropTable, LogicalPlan, LogicalPlanBuilder, SetVariable, Statement as Plan,
};
use datafusion::prelude::{DataFrame, SQLOptions, SessionContext};
use datafusion::sql::parser::{self, ParserInput};
use datafusion::sql::sqlparser::ast::Ident;

use self::create::CreateModel;
use super::store::{Name, Store, check_names};
use super::{rewrite, settings};

enum Statement {
    CreateModel(Box<CreateModel>),
    DropModel { name: Name, if_exists: bool },
    ShowModels,
    ShowVersions(Name),
    Other(parser::Statement),
}

/// Runs one statement as `SessionContext::sql` does, in a session that has had [`register_all`](crate::register_all).
///
/// It also takes `CREATE MODEL`, `DROP MODEL`, `SHOW MODELS`, `SHOW VERSIONS IN MODEL` and `RESET gbdt.device`, and
/// `* EXCEPT (...)` and `name => value` in calls of this crate's functions. `CREATE MODEL` trains before it returns.
pub async fn sql(ctx: &SessionContext, text: &str) -> Result<DataFrame> {
    sql_with_options(ctx, text, SQLOptions::new()).await
}

/// [`sql`], restricted as `SessionContext::sql_with_options` is. `CREATE MODEL` and `DROP MODEL` count as DDL.
///
/// `input` is a `&str`, or one statement's tokens, which keep their positions in a longer script for error messages.
pub async fn sql_with_options(
    ctx: &SessionContext,
    input: impl Into<ParserInput<'_>>,
    options: SQLOptions,
) -> Result<DataFrame> {
    let state = ctx.state();
    if !rewrite::is_registered(&state) {
        return plan_err!("this session lacks the gbdt functions. Call datafusion_gbdt::register_all on it first");
    }
    let store = Store::of(&state);
    match parse::statement(input.into(), &state)? {
        Statement::CreateModel(create) => {
            check_ddl(options, "CREATE MODEL")?;
            Box::pin(create.run(&state, &store, options)).await?;
        }
        Statement::DropModel { name, if_exists } => {
            check_ddl(options, "DROP MODEL")?;
            if !store.remove(&name).await? && !if_exists {
                return Err(store.unknown(&name).await);
            }
        }
        Statement::ShowModels => return ctx.read_batch(show::models(&store).await?),
        Statement::ShowVersions(name) => return ctx.read_batch(show::versions(&store, &name).await?),
        Statement::Other(statement) => return run(ctx, plan(&state, statement, options).await?).await,
    }
    Ok(DataFrame::new(state, LogicalPlanBuilder::empty(false).build()?))
}

async fn plan(state: &SessionState, statement: parser::Statement, options: SQLOptions) -> Result<LogicalPlan> {
    let plan = state.statement_to_plan(statement).await?;
    options.verify_plan(&plan)?;
    let rewritten = rewrite::rehearse(&plan, state.config_options())?;
    // DataFusion drops the old table before it plans the new one, and a mistyped name should not cost a table.
    if matches!(&plan, LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(table)) if table.or_replace) {
        check_names(&rewritten, state).await?;
    }
    Ok(plan)
}

async fn run(ctx: &SessionContext, plan: LogicalPlan) -> Result<DataFrame> {
    let is_execute = matches!(plan, LogicalPlan::Statement(Plan::Execute(_)));
    let frame = ctx.execute_logical_plan(reset_as_set(plan)).await?;
    if is_execute {
        rewrite::rehearse(frame.logical_plan(), ctx.copied_config().options())?;
    }
    Ok(frame)
}

/// DataFusion resets only its own settings.
fn reset_as_set(plan: LogicalPlan) -> LogicalPlan {
    if let LogicalPlan::Statement(Plan::ResetVariable(reset)) = &plan
        && let Some(value) = settings::default_value(&reset.variable)
    {
        return LogicalPlan::Statement(Plan::SetVariable(SetVariable { variable: reset.variable.clone(), value }));
    }
    plan
}

/// The options do not tell what they allow, so they are shown a plan that is DDL.
fn check_ddl(options: SQLOptions, statement: &str) -> Result<()> {
    let sample = DropTable { name: "sample".into(), if_exists: true, schema: Arc::new(DFSchema::empty()) };
    let verdict = options.verify_plan(&LogicalPlan::Ddl(DdlStatement::DropTable(sample)));
    verdict.or_else(|_| plan_err!("DDL not supported: {statement}"))
}

/// An identifier's text, folded as the session folds the names of columns.
fn normalized(identifier: &Ident, state: &SessionState) -> String {
    let folds = identifier.quote_style.is_none() && state.config_options().sql_parser.enable_ident_normalization;
    if folds { identifier.value.to_ascii_lowercase() } else { identifier.value.clone() }
}
