-- Which tree size and leaf size suit December's flights? Run from the repository's root.

CREATE TABLE december AS
SELECT * EXCEPT (arr_delay, time_hour, tailnum) FROM 'sql-examples/data/flights.parquet' WHERE month = 12;

-- A list of values makes an option searched: here six trials of three folds each, from one reading of the rows.
CREATE TABLE search AS
SELECT gbdt_cv(delayed, * EXCEPT (is_test), {
    folds: 3, metric: 'auc', num_iterations: 100, num_leaves: [4, 16, 64], min_data_in_leaf: [10, 200]
}) AS trials
FROM december
WHERE NOT is_test;

SELECT trial['options'] AS options, round(trial['mean'], 4) AS auc, round(trial['stddev'], 4) AS spread
FROM (SELECT unnest(trials) AS trial FROM search)
ORDER BY auc DESC;

-- Train with the best trial's options, and judge the model on rows that the search never saw.
CREATE MODEL tuned OPTIONS (label = 'delayed', num_iterations = 100, num_leaves = 64, min_data_in_leaf = 200) AS
SELECT * EXCEPT (is_test) FROM december WHERE NOT is_test;

SELECT round(roc_auc(delayed, predict_gbdt('tuned', d.*)), 4) AS test_auc FROM december d WHERE is_test;
