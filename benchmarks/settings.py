"""What every system is asked to train, so that all do the same work."""

from dataclasses import dataclass

ROUNDS = 100
LEARNING_RATE = 0.1
BINS = 255
LEAF_ROWS = 20


@dataclass(frozen=True)
class Settings:
    # 0 for regression.
    classes: int = 2
    leaves: int = 31
    rounds: int = ROUNDS
    leaf_rows: int = LEAF_ROWS
    # Of the features, for each tree.
    share: float = 1.0

    @property
    def objective(self) -> str:
        return {0: "regression", 2: "binary"}.get(self.classes, "multiclass")

    def sql(self, *more: str) -> str:
        """The options of train_gbdt. They turn off the defaults that LightGBM lacks, one of which skips features."""
        options = (
            f"objective: '{self.objective}', num_iterations: {self.rounds}, learning_rate: {LEARNING_RATE}",
            f"num_leaves: {self.leaves}, max_bin: {BINS}, min_data_in_leaf: {self.leaf_rows}",
            f"lambda_l2: 0, path_smooth: 0, feature_fraction: {self.share}, feature_fraction_bynode: 1",
            *more,
        )
        return "{" + ", ".join(options) + "}"

    def lightgbm(self, threads: int) -> dict[str, object]:
        return {
            "objective": self.objective,
            "num_class": self.classes if self.classes > 2 else 1,
            "learning_rate": LEARNING_RATE,
            "num_leaves": self.leaves,
            "max_bin": BINS,
            "min_data_in_leaf": self.leaf_rows,
            "feature_fraction": self.share,
            "num_threads": threads,
            "verbosity": -1,
        }

    def xgboost(self, threads: int) -> dict[str, object]:
        """XGBoost's options, which hessboost shares."""
        # They limit a leaf's hessian, not its rows. This is a row's in the first round, if the classes are of one size.
        share = 1 / max(self.classes, 1)
        objective, hessian = {
            "regression": ("reg:squarederror", 1),
            "binary": ("binary:logistic", share * (1 - share)),
            "multiclass": ("multi:softprob", 2 * share * (1 - share)),
        }[self.objective]
        return {
            "objective": objective,
            **({"num_class": self.classes} if self.classes > 2 else {}),
            "tree_method": "hist",
            "grow_policy": "lossguide",
            "learning_rate": LEARNING_RATE,
            "max_leaves": self.leaves,
            "max_depth": 0,
            "max_bin": BINS,
            "min_child_weight": self.leaf_rows * hessian,
            "reg_lambda": 0,
            "colsample_bytree": self.share,
            "nthread": threads,
        }

    def catboost(self, threads: int) -> dict[str, object]:
        """Symmetric trees are CatBoost's fastest. They take no limit on a leaf's rows."""
        losses = {"regression": "RMSE", "binary": "Logloss", "multiclass": "MultiClass"}
        return {
            "loss_function": losses[self.objective],
            "iterations": self.rounds,
            "learning_rate": LEARNING_RATE,
            "depth": (self.leaves - 1).bit_length(),
            "border_count": BINS - 1,
            # It has no draw for a whole tree, and draws for each level.
            "rsm": self.share,
            # By default it would do more than the others: sample rows, refine leaves and combine categories.
            "boosting_type": "Plain",
            "bootstrap_type": "No",
            "leaf_estimation_iterations": 1,
            "max_ctr_complexity": 1,
            "thread_count": threads,
            "logging_level": "Silent",
            "allow_writing_files": False,
        }
