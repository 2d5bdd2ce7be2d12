/* Calls LGBM_BoosterPredictForMatSingleRowFast on each row, for peer_scoring.py. */
#include <stdint.h>

typedef int (*Predict)(void *config, const void *row, int64_t *outputs, double *score);

int score_each_row(Predict predict, void *config, const float *rows, int count, int width, double *scores) {
    int64_t outputs;
    for (int64_t row = 0; row < count; row++) {
        int status = predict(config, rows + row * width, &outputs, scores + row);
        if (status != 0) return status;
    }
    return 0;
}
