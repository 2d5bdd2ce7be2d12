-- Which of three species is this penguin? Run from the repository's root.

-- The file writes a missing value as NA. The shell makes that NULL among numbers, and the casts do so in other programs.
CREATE TABLE penguins AS
SELECT
    species,
    island,
    TRY_CAST(bill_length_mm AS DOUBLE) AS bill_length_mm,
    TRY_CAST(bill_depth_mm AS DOUBLE) AS bill_depth_mm,
    TRY_CAST(flipper_length_mm AS INT) AS flipper_length_mm,
    TRY_CAST(body_mass_g AS INT) AS body_mass_g,
    NULLIF(sex, 'NA') AS sex,
    year
FROM 'sql-examples/data/penguins.csv';

-- A string label with more than two values makes a multiclass model.
CREATE TABLE m AS
SELECT train_gbdt(species, *, {exclude: ['year']}) AS model
FROM penguins
WHERE year < 2009;

CREATE TABLE scored AS
SELECT
    p.species,
    predict_gbdt_class((SELECT model FROM m), p.*) AS predicted,
    predict_gbdt_proba((SELECT model FROM m), p.*) AS probabilities
FROM penguins p
WHERE p.year = 2009;

-- The five birds whose true species the model doubted most.
SELECT species, predicted, probabilities
FROM scored
ORDER BY map_extract(probabilities, species)[1]
LIMIT 5;

SELECT
    round(avg(CAST(predicted = species AS INT)), 3) AS test_accuracy,
    round(log_loss(species, probabilities), 3) AS test_log_loss
FROM scored;
