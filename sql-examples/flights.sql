-- Will a flight out of New York arrive over 15 minutes late? Run from the repository's root.

-- The star stands for every column but the label and those excluded. arr_delay would give the answer away.
-- With no number of rounds given, training finds one. Add num_iterations: 100 for a quicker, rougher model.
CREATE TABLE m AS
SELECT train_gbdt(delayed, *, {exclude: ['arr_delay', 'time_hour', 'is_test']}) AS model
FROM 'sql-examples/data/flights.parquet'
WHERE NOT is_test;

-- Score the flights that training did not see. Features bind by name, and other columns are ignored.
SELECT roc_auc(delayed, risk) AS test_auc
FROM (
    SELECT f.delayed, predict_gbdt((SELECT model FROM m), f.*) AS risk
    FROM 'sql-examples/data/flights.parquet' f
    WHERE f.is_test
);
