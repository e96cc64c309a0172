"""Events and configuration as msgspec types. The names in `__all__` are public; the submodules are not."""

from thalweg.schemas.acquisition import AcquisitionConfig, Answer, Query
from thalweg.schemas.budget import Alert, ArmConfig, BudgetCommand, Decision, Outcome, Request, SpendingConfig
from thalweg.schemas.config.decision import DecisionConfig
from thalweg.schemas.config.derived import Definition
from thalweg.schemas.config.file import ConfigError, load_config
from thalweg.schemas.config.kafka import KafkaConfig, SaslConfig, TlsConfig
from thalweg.schemas.config.labelling import LabellingConfig
from thalweg.schemas.config.pipelines import Config, PipelineConfig, TopicNames
from thalweg.schemas.config.registry import RegistryConfig
from thalweg.schemas.config.settings import ChallengerConfig
from thalweg.schemas.events import (
    ArtifactChunk,
    CategoryShare,
    ControlEvent,
    DeadLetter,
    DriftedFeature,
    DriftEvent,
    FeatureEvent,
    Forgetting,
    LabelEvent,
    LabelRequest,
    PathStep,
    Position,
    Prediction,
    Reason,
)
from thalweg.schemas.training import Example, JobRequest, JobStatus, TrainingConfig
from thalweg.schemas.wire.fields import FieldPaths

__all__ = [
    "AcquisitionConfig",
    "Alert",
    "Answer",
    "ArmConfig",
    "ArtifactChunk",
    "BudgetCommand",
    "CategoryShare",
    "ChallengerConfig",
    "Config",
    "ConfigError",
    "ControlEvent",
    "DeadLetter",
    "Decision",
    "DecisionConfig",
    "Definition",
    "DriftEvent",
    "DriftedFeature",
    "Example",
    "FeatureEvent",
    "FieldPaths",
    "Forgetting",
    "JobRequest",
    "JobStatus",
    "KafkaConfig",
    "LabelEvent",
    "LabelRequest",
    "LabellingConfig",
    "Outcome",
    "PathStep",
    "PipelineConfig",
    "Position",
    "Prediction",
    "Query",
    "Reason",
    "RegistryConfig",
    "Request",
    "SaslConfig",
    "SpendingConfig",
    "TlsConfig",
    "TopicNames",
    "TrainingConfig",
    "load_config",
]
