"""The settings sections `training`, `execution` and `nightly`. Unset training values are derived from the data."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class TrainingSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    seed: int = Field(0, ge=0, lt=2**31, description="Seed of every random number generator.")
    ranking: Literal["blend", "lhrm"] = Field(
        "blend", description="`blend` trains a scorer on LHRM's score and other features; `lhrm` ranks by LHRM alone."
    )
    form: Literal["tuned", "paper"] = Field(
        "tuned", description="`paper` trains LHRM as published: logistic loss, fixed tokens, plain mean, no item bias."
    )
    width: int = Field(32, ge=8, le=256, multiple_of=8, description="Dimension of token, user and item vectors.")
    clusters: int | None = Field(
        None, ge=1, description="Number of user clusters. If unset, it is derived from the user count."
    )
    epochs: int | None = Field(None, ge=1, description="Epochs of LHRM training. If unset, early stopping decides.")
    validation_periods: int = Field(
        3, ge=1, le=3, description="Periods that train the scorer, each with its own model. Large data uses one."
    )
    budget_minutes: float = Field(
        10,
        gt=0,
        le=1e6,
        description="CPU minutes per model for skip-gram, the graph and LHRM. With more data than fits, they sample.",
    )
    device: str = Field("cpu", description="Torch device for LHRM, such as `cuda`. If it fails, training uses the CPU.")
    location: bool = Field(True, description="Use location events.")
    shopping: bool = Field(True, description="Use shopping events.")
    user_group: bool = Field(True, description="Use LHRM's user groups.")
    item_group: bool = Field(True, description="Use LHRM's item groups.")
    attention: bool = Field(True, description="Weight a group's members by attention, rather than equally.")


class ExecutionSettings(BaseModel):
    """Where `retrain`, `evaluate` and `export` run their tasks."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    jobs: int | None = Field(None, ge=1, description="Local processes. If unset, one per available core, up to 8.")
    ray: str | None = Field(None, min_length=1, description="Address of a Ray cluster to use instead, or `auto`.")
    ray_train_workers: int = Field(
        1, ge=1, description="Ray Train workers for LHRM; one GPU each if the device is cuda."
    )
    work_directory: str | None = Field(
        None,
        min_length=1,
        description="Path or URL for checkpoints, which hold users' events. If unset, the user's cache directory; "
        "with Ray, `.work` in the data directory.",
    )
    events_per_shard: int = Field(2_000_000, ge=1_000, description="The mean number of events that one task holds.")


class NightlySettings(BaseModel):
    """When a new model may replace the live one."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    min_cases: int = Field(200, ge=2, description="With fewer unseen cases than this, the live model is kept.")
    max_cases: int = Field(20_000, ge=2, description="The check uses at most this many cases of each kind.")
    tolerance: float = Field(
        0.05,
        ge=0,
        le=1,
        description="The largest NDCG regression, as a fraction of the live model's, that passes as noise.",
    )
    keep: int = Field(7, ge=1, description="Bundles retained after a publication, in addition to those in use.")
