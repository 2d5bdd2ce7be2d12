-- One model of arrival delay, in minutes, for each airport. Run from the repository's root.

CREATE TABLE per_origin AS
SELECT origin, train_gbdt(arr_delay, *, {exclude: ['delayed', 'time_hour', 'is_test'], num_iterations: 100}) AS model
FROM 'sql-examples/data/flights.parquet'
WHERE NOT is_test
GROUP BY origin;

-- The join gives each held-out flight its own airport's model.
SELECT origin, count(arr_delay) AS test_flights, round(rmse(arr_delay, predicted), 2) AS test_rmse
FROM (
    SELECT f.origin, f.arr_delay, predict_gbdt(p.model, f.*) AS predicted
    FROM 'sql-examples/data/flights.parquet' f
    JOIN per_origin p ON p.origin = f.origin
    WHERE f.is_test
)
GROUP BY origin
ORDER BY origin;
