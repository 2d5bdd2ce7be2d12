use datafusion::prelude::*;
use datafusion_gbdt::Model;
use datafusion_gbdt::functions::{predict_gbdt, train_gbdt};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let ctx = SessionContext::new();
    datafusion_gbdt::register_all(&ctx)?;
    let rows = ctx.sql("SELECT value AS x, value >= 150 AS y FROM range(200)").await?;

    // Train with a DataFrame, and keep the model's bytes wherever you like.
    let train = train_gbdt(col("y"), vec![col("x")], vec![("num_leaves", lit(4))]);
    let trained = rows.clone().aggregate(vec![], vec![train])?.collect().await?;
    let bytes = Model::from_column(trained[0].column(0), 0)?.ok_or("no rows")?.as_bytes().to_vec();

    // Score any RecordBatch that has the features' names.
    let model = Model::from_bytes(&bytes)?;
    let batches = ctx.sql("SELECT unnest([3, 900]) AS x").await?.collect().await?;
    let risk = model.predict(&batches[0])?;
    println!("model {} gives {:?}", model.id(), risk.values());
    assert!(risk.value(0) < 0.01 && risk.value(1) > 0.99);

    // Or score inside a query.
    let scored = rows.with_column("risk", predict_gbdt(lit(&model), vec![col("x")]))?;
    assert_eq!(scored.filter(col("risk").gt(lit(0.5)))?.count().await?, 50);
    Ok(())
}
